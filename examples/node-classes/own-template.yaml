# Your own launch template supplies the image, user data, security groups and instance profile.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: own-template
spec:
  launchTemplate: my-nodes
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
