# A pool and a class of EKS Auto Mode.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: managed
spec:
  template:
    spec:
      nodeClassRef: {group: eks.amazonaws.com, kind: NodeClass, name: managed}
      requirements:
        - {key: eks.amazonaws.com/instance-family, operator: In, values: [m6i, m7i]}
---
apiVersion: eks.amazonaws.com/v1
kind: NodeClass
metadata:
  name: managed
spec:
  role: ${NODE_ROLE}
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  ephemeralStorage:
    size: 160Gi
  snatPolicy: Random
