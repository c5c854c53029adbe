# Two small on-demand nodes, then 70% spot. Try it with:
#   drover plan -f examples/pools/spot-mix.yaml -f examples/workloads/store.yaml
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: general
spec:
  spot:
    percentage: 70
    onDemandBase: 2
    fallbackToOnDemand: true
  limits:
    cpu: 500
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
        # Each launch lets EC2 choose among at least three families.
        - {key: karpenter.k8s.aws/instance-family, operator: Exists, minValues: 3}
