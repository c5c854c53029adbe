# Two pools that share a class but not their kubelet settings, as Karpenter 0.32 to 0.37 take them.
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata:
  name: dense
spec:
  template:
    spec:
      nodeClassRef:
        name: shared
      kubelet:
        maxPods: 200
      requirements:
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["16", "32"]}
      taints:
        - {key: dense, effect: NoSchedule}
  disruption:
    consolidationPolicy: WhenUnderutilized
    expireAfter: 72h
---
apiVersion: karpenter.sh/v1beta1
kind: NodePool
metadata:
  name: plain
spec:
  template:
    spec:
      nodeClassRef:
        apiVersion: karpenter.k8s.aws/v1beta1
        kind: EC2NodeClass
        name: shared
      requirements: []
---
apiVersion: karpenter.k8s.aws/v1beta1
kind: EC2NodeClass
metadata:
  name: shared
spec:
  amiFamily: Bottlerocket
  role: ${NODE_ROLE}
  subnetSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
  securityGroupSelectorTerms:
    - tags: {karpenter.sh/discovery: "${CLUSTER_NAME}"}
