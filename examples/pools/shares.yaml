# 60% of the vCPUs on Graviton and 40% on x86, for pods that run on either.
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: graviton
spec:
  share: 60
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [arm64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
---
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: x86
spec:
  share: 40
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
