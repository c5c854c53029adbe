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
    resources: [secrets, configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [drover-history, drover-uninstall]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [drover-ca]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [drover-agents]
    verbs: [get]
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
    resources: [nodepools, ec2nodeclasses, disruptionpauses, nodeoverlays, commitments]
    verbs: [get, list, watch]
  - apiGroups: [drover.dev]
    resources: [nodeclaims, noderollouts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [drover.dev]
    resources: [nodepools/status, ec2nodeclasses/status, nodeclaims/status, noderollouts/status]
    verbs: [update, patch]
  - apiGroups: [drover.dev]
    resources: [nodeoverlays/status, commitments/status]
    verbs: [patch]
  # Devices, gangs and buffers. A cluster need not serve these kinds.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.volcano.sh, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests, capacitybuffers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status, capacitybuffers/status]
    verbs: [patch]
  # What decides where a pod fits, and whether it may move.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims, podtemplates]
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
  # A toleration, a deletion cost and the leader's label. The policy below allows nothing else.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Restarting a Deployment that asks for its new pod to be Ready before the old one goes.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [patch]
  # For `drover doctor`: which roles may join as nodes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [aws-auth]
    verbs: [get]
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
---
# RBAC cannot limit a patch to some fields, and one that changed an image could run anything.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: drover-coordinator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: coordinator
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:drover-coordinator"
  variables:
    - name: cost
      expression: '"controller.kubernetes.io/pod-deletion-cost"'
    - name: ownCost
      expression: '"drover.dev/pod-deletion-cost"'
    - name: was
      expression: oldObject.metadata.?annotations.orValue({})
    - name: tolerated
      expression: oldObject.spec.?tolerations.orValue([])
    # For each part of the pod: what it is, what it was, and the keys that may differ.
    - name: parts
      expression: >-
        [[dyn(object.spec), dyn(oldObject.spec), dyn(["tolerations"])],
         [dyn(object.metadata), dyn(oldObject.metadata), dyn(["annotations", "labels", "generation", "managedFields"])],
         [dyn(object.metadata.?annotations.orValue({})), dyn(variables.was), dyn([variables.cost, variables.ownCost])],
         [dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({})),
          dyn(request.namespace == "{{ .Release.Namespace }}" ? ["drover.dev/leader"] : [])]]
  validations:
    - expression: >-
        variables.parts.all(it,
          it[0].all(key, key in it[2] || (key in it[1] && it[0][key] == it[1][key])) &&
          it[1].all(key, key in it[2] || key in it[0]))
      message: drover-coordinator may change only a pod's tolerations and deletion cost
    - expression: >-
        variables.tolerated.all(it, it in object.spec.tolerations) &&
        object.spec.?tolerations.orValue([]).all(it, it in variables.tolerated ||
          (it.?key.orValue("") == "drover.dev/reserved" && it.?effect.orValue("") == "NoSchedule"))
      message: drover-coordinator may add only a toleration of drover.dev/reserved
    - expression: >-
        !(variables.cost in variables.was) ||
        variables.was[?variables.cost] == variables.was[?variables.ownCost] ||
        [variables.cost, variables.ownCost].all(key, object.metadata.?annotations[?key] == variables.was[?key])
      message: drover-coordinator may not change a deletion cost that it did not set
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: drover-coordinator
spec:
  policyName: drover-coordinator
  validationActions: [Deny]
