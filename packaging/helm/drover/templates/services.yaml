{{- $balancer := .Values.agents.loadBalancer }}
apiVersion: v1
kind: Service
metadata:
  name: drover-agents
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.labels" . | nindent 4 }}
  annotations:
    {{- /* Its address is in the user data of every running node, so it outlives the release. */}}
    {{- $annotations := dict "helm.sh/resource-policy" "keep" }}
    {{- if $balancer.enabled }}
    {{- /* The one target is in one zone, and a load balancer cannot check health over UDP. */}}
    {{- range $key, $value := dict "scheme" "internal" "nlb-target-type" "ip" "attributes" "load_balancing.cross_zone.enabled=true" "healthcheck-protocol" "http" "healthcheck-port" "8080" "healthcheck-path" "/readyz" "healthcheck-interval" "5" "healthcheck-timeout" "4" "healthcheck-healthy-threshold" "2" }}
    {{- $_ := set $annotations (print "service.beta.kubernetes.io/aws-load-balancer-" $key) $value }}
    {{- end }}
    {{- $annotations = mergeOverwrite $annotations $balancer.annotations }}
    {{- end }}
    {{- toYaml $annotations | nindent 4 }}
spec:
  {{- if $balancer.enabled }}
  type: LoadBalancer
  loadBalancerClass: service.k8s.aws/nlb
  allocateLoadBalancerNodePorts: false
  loadBalancerSourceRanges: {{ toJson $balancer.sourceRanges }}
  {{- end }}
  {{- with .Values.agents.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector:
    {{- include "drover.selector" . | nindent 4 }}
    drover.dev/leader: "true"
  ports:
    - {name: agents, port: {{ .Values.agents.port }}, targetPort: agents, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata:
  name: drover-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "drover.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http, protocol: TCP}
