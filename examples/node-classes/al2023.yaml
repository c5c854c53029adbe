# The least that a class needs. Security groups default to those tagged with the cluster's name.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: al2023
spec:
  role: my-node-role
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
