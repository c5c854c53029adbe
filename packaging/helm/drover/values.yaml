# The cluster's name, as EKS has it. Required.
clusterName: ""
# The interruption queue: the QueueUrl output of the CloudFormation stack.
queueUrl: ""
# IRSA and Pod Identity both set the region, so this is for other ways of getting credentials.
region: ""
# Whether the cluster gives pods IPv6 addresses.
ipv6: false

image:
  # Where you pushed drover's image. Required.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., which pins the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

serviceAccount:
  # For IRSA, set eks.amazonaws.com/role-arn. Pod Identity needs nothing here.
  annotations: {}

crds:
  # They are upgraded with the chart, and outlive it.
  install: true

# How the agents, which run on the nodes' host network, reach the leader over UDP.
agents:
  port: 7443
  # A fixed address in the cluster's Service range. The default is any free one.
  clusterIP: ""
  # HOST:PORT, if you route to the Service yourself.
  address: ""
  # An internal Network Load Balancer, made by the AWS Load Balancer Controller. For clusters whose
  # hosts cannot reach a cluster IP.
  loadBalancer:
    enabled: false
    annotations: {}
    sourceRanges: []

# The DaemonSets that bring the agent to nodes whose class names no package.
nodeAgent:
  # Their pods are privileged, which the release's namespace may forbid. image.pullSecrets must
  # exist here too.
  namespace: kube-system
  # For the agent in its container, which is how it runs on Bottlerocket.
  extraEnv: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

log:
  format: json
  # RUST_LOG, such as warn,drover=debug.
  filter: warn,drover=info

# Further flags of `drover-coordinator run`, and further environment variables.
extraArgs: []
extraEnv: []

replicas: 2
resources:
  requests: {cpu: 200m, memory: 256Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
podLabels: {}
podAnnotations: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Put on all three, for the selectors of your Prometheus.
  labels: {}
