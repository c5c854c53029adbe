# Room for a tenth more of what is running, and a GPU that is always ready.
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: general
spec:
  minNodes: 2
  headroom:
    - percentage: 10
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: gpu
spec:
  headroom:
    - units: 1
      requests: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
  limits:
    nvidia.com/gpu: 8
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [g5, g6]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
      taints:
        - {key: nvidia.com/gpu, effect: NoSchedule}
