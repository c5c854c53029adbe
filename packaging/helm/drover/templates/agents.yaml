{{- define "drover.agent.service" -}}
nodeSelector: {drover.dev/agent: service}
automountServiceAccountToken: false
# systemctl speaks only to a systemd of its own PID namespace.
hostPID: true
initContainers:
  - name: install
    {{- include "drover.image" . | nindent 4 }}
    command: [drover-agent, install, /host]
    resources:
      requests: {memory: 8Mi}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
    volumeMounts:
      - {name: host, mountPath: /host}
containers:
  - name: pause
    {{- include "drover.image" . | nindent 4 }}
    command: [drover-agent, pause]
    resources:
      requests: {memory: 8Mi}
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
volumes:
  - {name: host, hostPath: {path: /}}
{{- end }}

{{- define "drover.agent.container" -}}
# No kubelet may set this label, and so fetch the account's token.
nodeSelector: {node-restriction.kubernetes.io/drover-agent: container}
serviceAccountName: drover-node-agent
containers:
  - name: agent
    {{- include "drover.image" . | nindent 4 }}
    command: [drover-agent, run, --host-root, /host, --config-from-user-data]
    env: {{ toJson .Values.nodeAgent.extraEnv }}
    resources: {{ toJson .Values.nodeAgent.resources }}
    terminationMessagePolicy: FallbackToLogsOnError
    # No other container may open the kernel log or the accelerators' devices.
    securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
    volumeMounts:
      - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      - {name: state, mountPath: /host/var/lib/drover}
volumes:
  - {name: host, hostPath: {path: /}}
  - {name: state, hostPath: {path: /var/lib/drover, type: DirectoryOrCreate}}
{{- end }}

{{- range $form := list "service" "container" }}
{{- $name := print "drover-agent-" $form }}
{{- $pod := include (print "drover.agent." $form) $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Values.nodeAgent.namespace | quote }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  # The coordinator deletes the outdated pods, as it knows whether their agents come back.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        drover.dev/agent-revision: {{ print $pod $.Values.image.pullSecrets | sha256sum | trunc 16 | quote }}
    spec:
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      # It starts before the node has a pod network, and the metadata service answers one hop only.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- $pod | nindent 6 }}
{{- end }}
