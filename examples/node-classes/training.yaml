# GPU training on reserved capacity, with EFA, in a cluster placement group.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: training
spec:
  role: my-node-role
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
  instanceStorePolicy: RAID0
  capacityReservationSelectorTerms:
    - tags: {team: training}
  placementGroupSelector: {name: training}
  networkInterfaces:
    - {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}
    - {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}
    - {networkCardIndex: 1, deviceIndex: 0, interfaceType: efa-only}
