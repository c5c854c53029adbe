apiVersion: v1
kind: Secret
metadata:
  name: drover-agent
  namespace: {{ .Release.Namespace | quote }}
data:
  # The image lacks the kubelet's credential plugin, so the agent uses its service account.
  agent.toml: {{ print .Values.config "\n[kubernetes]\nin_cluster = true\n" | b64enc }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: drover-agent
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: drover-agent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "drover-agent") .Values.podLabels | toJson }}
      annotations: {{ merge (dict "drover.dev/config-sha256" (sha256sum .Values.config)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: drover-agent
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # The metadata service answers one hop only, and the kubelet's health port is on loopback.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      affinity: {{ toJson .Values.affinity }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: agent
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [drover-agent, run, --host-root, /host, --config, /etc/drover/agent.toml]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: ENABLE_PROBES_SERVER, value: "true"}
            - {name: PROBES_SERVER_PORT, value: {{ quote .Values.healthPort }}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: {{ .Values.healthPort }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # No other container may open the kernel log or the accelerators' devices.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /host/var/lib/drover}
            - {name: config, mountPath: /etc/drover, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /}}
        - {name: state, hostPath: {path: /var/lib/drover, type: DirectoryOrCreate}}
        - {name: config, secret: {secretName: drover-agent}}
