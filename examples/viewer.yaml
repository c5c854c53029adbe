# All that `drover status`, `explain`, `snapshot` and `plan --live` need. It can change nothing.
#   kubectl create clusterrolebinding drover-viewer --clusterrole=drover-viewer --user=NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-viewer
rules:
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drover-coordinator]
    verbs: [list, watch]
  - apiGroups: [drover.dev]
    resources: [nodepools, ec2nodeclasses, nodeclaims, noderollouts, disruptionpauses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list]
  - apiGroups: [karpenter.sh, karpenter.k8s.aws, eks.amazonaws.com]
    resources: [nodepools, provisioners, ec2nodeclasses, awsnodetemplates, nodeclasses]
    verbs: [list]
