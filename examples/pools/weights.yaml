# Use the 8 vCPUs of m6i that a savings plan pays for, and only then spot.
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: committed
spec:
  weight: 100
  limits:
    cpu: 8
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m6i]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: overflow
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
