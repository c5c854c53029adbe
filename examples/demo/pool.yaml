# A pool of spot nodes that falls back to on-demand, and the class that says how EC2 builds them.
# For your own cluster, change the role and the two tags.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: default
spec:
  role: node
  amiSelectorTerms:
    - alias: al2023@latest
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: sandbox}
  securityGroupSelectorTerms:
    - tags: {drover.dev/discovery: sandbox}
---
apiVersion: drover.dev/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      nodeClassRef: {group: drover.dev, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["4"]}
  limits:
    cpu: 100
