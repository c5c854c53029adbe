# Bottlerocket takes TOML. Its nodes run no agent, so the coordinator drains them.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: bottlerocket
spec:
  role: my-node-role
  amiSelectorTerms:
    - alias: bottlerocket@latest
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
  instanceStorePolicy: RAID0
  userData: |
    [settings.kubernetes]
    shutdown-grace-period = "30s"
