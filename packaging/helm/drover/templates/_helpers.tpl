{{/* A cluster has one drover, so names are fixed and do not follow the release's. */}}
{{- define "drover.selector" -}}
app.kubernetes.io/name: drover-coordinator
{{- end }}

{{- define "drover.labels" -}}
{{ include "drover.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "drover.monitoringLabels" -}}
{{ merge (include "drover.labels" . | fromYaml) .Values.monitoring.labels | toYaml }}
{{- end }}

{{- define "drover.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}
