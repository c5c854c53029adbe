image:
  # Where you pushed drover's image. Required.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # sha256:..., which pins the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of agent.toml. The chart adds the [kubernetes] table.
config: ""
# aws-node-termination-handler's variables work here.
extraEnv: []
# For the liveness probe. It is opened on the host's network.
healthPort: 9093

# A node must not have two agents, so this leaves out drover's own nodes unless their pool gives
# them the label drover-agent=container and their class gives them no agent.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: drover.dev/nodepool, operator: DoesNotExist}
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate, auto, hybrid]}
        - matchExpressions:
            - {key: drover-agent, operator: In, values: [container]}
            - {key: drover.dev/agent, operator: DoesNotExist}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {operator: Exists}
priorityClassName: system-node-critical
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
podLabels: {}
podAnnotations: {}
