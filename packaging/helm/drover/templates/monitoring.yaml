{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: drover-coordinator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: drover
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.monitoringLabels" . | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: drover-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "drover.monitoringLabels" . | fromYaml) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  drover.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
