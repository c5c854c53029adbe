apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
  strategy:
    # With one replica to a node, there may be no node left for a surge.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- merge (include "drover.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: drover-coordinator
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # The cluster's DNS may be waiting for a node that drover has yet to launch.
      dnsPolicy: Default
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: drover.dev/nodepool, operator: DoesNotExist}
                  # Karpenter's nodes go away in a migration.
                  - {key: karpenter.sh/nodepool, operator: DoesNotExist}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "drover.selector" . | nindent 18 }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "drover.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Makes the projected AWS token readable.
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          {{- include "drover.image" . | nindent 10 }}
          args:
            - run
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: DROVER_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: DROVER_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - {name: DROVER_CLUSTER_NAME, value: {{ quote .Values.clusterName }}}
            {{- with .Values.agents.address }}
            - {name: DROVER_AGENT_ADDRESS, value: {{ quote . }}}
            {{- else }}
            - {name: DROVER_AGENT_SERVICE, value: drover-agents}
            {{- end }}
            {{- if .Values.ipv6 }}
            - {name: DROVER_AGENT_LISTEN, value: "[::]:7443"}
            - {name: DROVER_HTTP_LISTEN, value: "[::]:8080"}
            {{- end }}
            {{- with .Values.queueUrl }}
            - {name: DROVER_QUEUE_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            # It must never act with the role of the node that it happens to run on.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            - {name: DROVER_LOG_FORMAT, value: {{ .Values.log.format }}}
            - {name: RUST_LOG, value: {{ quote .Values.log.filter }}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: agents, containerPort: 7443, protocol: UDP}
            - {name: http, containerPort: 8080, protocol: TCP}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Quick to pass, as agents wait for it after a failover, and slow to fail.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 15
          resources: {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
