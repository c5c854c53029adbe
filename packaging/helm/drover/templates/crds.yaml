{{- /* Helm never upgrades what is in crds/, and an old schema would silently drop new fields. */}}
{{- if .Values.crds.install }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $crd := fromYaml . }}
{{- /* Deleting a CRD deletes its claims, which terminates their instances. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
