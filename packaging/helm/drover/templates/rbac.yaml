# The sandbox applies this file without Helm, so the namespace is its only template expression.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-coordinator
  namespace: "{{ .Release.Namespace }}"
rules:
  # RBAC cannot limit `create` to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drover-coordinator]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [drover-ca]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [drover-agents]
    verbs: [get]
  # The leader labels its pod for that Service.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-coordinator
  namespace: "{{ .Release.Namespace }}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-coordinator}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: "{{ .Release.Namespace }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-coordinator
rules:
  # Users own the specs of pools and classes, and pauses.
  - apiGroups: [drover.dev]
    resources: [nodepools, ec2nodeclasses, disruptionpauses]
    verbs: [get, list, watch]
  - apiGroups: [drover.dev]
    resources: [nodeclaims, noderollouts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [drover.dev]
    resources: [nodepools/status, ec2nodeclasses/status, nodeclaims/status, noderollouts/status]
    verbs: [update, patch]
  # What decides where a pod fits, and whether it may move.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Labels, taints and cordons, and removing a Node once its instance is gone.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  # A pod is deleted only when its node's deadline leaves no time to wait for a budget.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Nominating the node that was launched for a pending pod.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Restarting a Deployment that asks for its new pod to be Ready before the old one goes.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-coordinator}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: "{{ .Release.Namespace }}"}
