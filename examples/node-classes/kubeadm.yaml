# A cluster that is not EKS. The image holds kubeadm, the agent and a script that joins.
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata:
  name: kubeadm
spec:
  instanceProfile: my-nodes
  amiFamily: Custom
  amiSelectorTerms:
    - {name: my-kubeadm-1.34-*, owner: self}
  subnetSelectorTerms:
    - tags: {drover.dev/discovery: my-cluster}
  agent:
    settings:
      kubernetes: {kubeconfig: /etc/kubernetes/kubelet.conf}
  userData: |
    #!/bin/bash
    set -eu
    . /etc/drover/node.env
    echo "KUBELET_EXTRA_ARGS=--cloud-provider=external $KUBELET_EXTRA_ARGS" >/etc/default/kubelet
    /usr/local/bin/join-cluster "$CLUSTER_ENDPOINT"
