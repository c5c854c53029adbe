# A Provisioner with its provider inline, as Karpenter took it before 0.32.
apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata:
  name: batch
spec:
  labels:
    workload: batch
  requirements:
    - key: karpenter.sh/capacity-type
      operator: In
      values: [spot]
  kubeletConfiguration:
    containerRuntime: containerd
    maxPods: 30
  limits:
    resources:
      cpu: 64
  ttlSecondsAfterEmpty: 90
  provider:
    amiFamily: bottlerocket
    instanceProfile: ${NODE_ROLE}
    subnetSelector:
      karpenter.sh/discovery: ${CLUSTER_NAME}
    securityGroupSelector:
      aws-ids: sg-0a1, sg-0b2
    tags:
      cost-centre: 4711
      karpenter.sh/provisioner-name: batch
