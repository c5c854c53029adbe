# The rights of the agent in its container. As a service, it has the kubelet's.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-node-agent
  namespace: {{ .Values.nodeAgent.namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-node-agent
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-node-agent}
subjects:
  - {kind: ServiceAccount, name: drover-node-agent, namespace: {{ .Values.nodeAgent.namespace | quote }}}
---
# RBAC cannot say "its own node", but a pod's token names its node. An eviction does not name the
# pod's node, so evictions cannot be confined in this way; they do respect budgets.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drover-node-agent
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Values.nodeAgent.namespace }}:drover-node-agent"
  validations:
    - expression: >-
        request.userInfo.extra["authentication.kubernetes.io/node-name"] ==
        [request.operation == "DELETE" ? oldObject.spec.nodeName : oldObject.metadata.name]
      message: drover-node-agent may change only its own node and that node's pods
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drover-node-agent
spec:
  policyName: drover-node-agent
  validationActions: [Deny]
