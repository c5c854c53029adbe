apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: NodePool
    plural: nodepools
    shortNames:
    - dnp
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.resources.cpu
      name: CPU
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A set of nodes that drover may launch for pending pods.
        properties:
          spec:
            properties:
              disruption:
                default: {}
                description: When drover may voluntarily disrupt the pool's nodes.
                properties:
                  budgets:
                    description: |-
                      Disruption budgets: how many nodes may be disrupted or not ready at once. The most
                      restrictive active budget applies, and with none active there is no limit. Unset: one budget
                      of 10%.
                    items:
                      description: A limit on how many nodes are disrupted at once.
                      properties:
                        duration:
                          description: How long it then stays active.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]+[dhms])+$
                          type: string
                        nodes:
                          default: 10%
                          description: "A count, or a percentage of the pool's nodes, rounded up. Unset: 10%."
                          maximum: 999999999.0
                          minimum: 0.0
                          nullable: true
                          pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                          x-kubernetes-int-or-string: true
                        reasons:
                          description: "The reasons that it limits. Unset: all but `Unhealthy`."
                          items:
                            description: The reason for a disruption.
                            enum:
                            - Drifted
                            - Empty
                            - Underutilized
                            - Expired
                            - Unhealthy
                            type: string
                          type: array
                        schedule:
                          description: "When the budget becomes active: five cron fields, or a name such as `@daily`. Unset: always."
                          maxLength: 256
                          nullable: true
                          type: string
                        timeZone:
                          description: "The schedule's IANA time zone. Unset: UTC."
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: schedule and duration go together; set both, or neither
                        rule: has(self.schedule) == has(self.duration)
                    maxItems: 50
                    nullable: true
                    type: array
                  consolidateAfter:
                    description: |-
                      How long after a pod is added to or removed from a node the node may be consolidated, or
                      `Never`. Unset: `0s`.
                    maxLength: 32
                    nullable: true
                    pattern: ^(([0-9]+[dhms])+|Never)$
                    type: string
                  consolidationPolicy:
                    description: |-
                      Which nodes are consolidated. `WhenEmpty` removes only empty nodes. `Balanced` also requires
                      a saving, for each evicted pod, of half the pool's average cost per pod. Unset:
                      `WhenEmptyOrUnderutilized`.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    - null
                    nullable: true
                    type: string
                  minSavingPercentage:
                    description: |-
                      The minimum saving of a consolidation, as a percentage of the price of the nodes that it
                      removes. The minimum can be higher while the pool's load is changing. Unset: 5.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  windows:
                    description: |-
                      Maintenance windows. If any window lists a reason, nodes are disrupted for that reason only
                      while one of those windows is open.
                    items:
                      description: A recurring period in which nodes may be disrupted.
                      properties:
                        duration:
                          description: How long it stays open.
                          maxLength: 32
                          pattern: ^([0-9]+[dhms])+$
                          type: string
                        reasons:
                          description: "The reasons that it applies to. Unset: all but `Unhealthy`."
                          items:
                            description: The reason for a disruption.
                            enum:
                            - Drifted
                            - Empty
                            - Underutilized
                            - Expired
                            - Unhealthy
                            type: string
                          type: array
                        schedule:
                          description: "When it opens: five cron fields, or a name such as `@daily`."
                          maxLength: 256
                          type: string
                        timeZone:
                          description: "The schedule's IANA time zone. Unset: UTC."
                          nullable: true
                          type: string
                      required:
                      - duration
                      - schedule
                      type: object
                    maxItems: 50
                    type: array
                type: object
              headroom:
                description: Spare capacity that is kept free for future pods. The entries add up.
                items:
                  description: "Spare capacity: either `units` of `requests`, or a `percentage`."
                  properties:
                    duration:
                      description: How long it then stays in force.
                      maxLength: 32
                      nullable: true
                      pattern: ^([0-9]+[dhms])+$
                      type: string
                    percentage:
                      description: |-
                        Spare capacity as a percentage of what the pool's pods request, in units the size of the
                        average pod.
                      format: uint32
                      maximum: 1000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    requests:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                        x-kubernetes-int-or-string: true
                      description: >-
                        The size of a unit, such as `cpu`, `memory` and `nvidia.com/gpu`. It must fit
                        on one node.
                      type: object
                    schedule:
                      description: "When this entry comes into force: five cron fields, or a name such as `@daily`. Unset: always."
                      maxLength: 256
                      nullable: true
                      type: string
                    timeZone:
                      description: "The schedule's IANA time zone. Unset: UTC."
                      nullable: true
                      type: string
                    units:
                      description: How many more pods of `requests` must fit.
                      format: uint32
                      maximum: 100000.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  type: object
                  x-kubernetes-validations:
                  - message: set units and requests together, or percentage alone
                    rule: "has(self.percentage) ? !has(self.units) && !has(self.requests) : has(self.units) && has(self.requests)"
                maxItems: 50
                type: array
              limits:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The maximum total capacity of the pool's nodes, by resource. `nodes` limits
                  their number.
                type: object
              minNodes:
                description: >-
                  The pool keeps at least this many nodes, even empty ones. The maximum is
                  `limits.nodes`.
                format: uint32
                maximum: 10000.0
                minimum: 0.0
                nullable: true
                type: integer
              repair:
                description: "Whether nodes with a fault are rebooted or replaced. Unset: they are."
                nullable: true
                properties:
                  enabled:
                    description: |-
                      Whether nodes are repaired. Setting it to false also cancels repairs in progress. Unset:
                      true.
                    nullable: true
                    type: boolean
                  maxUnhealthy:
                    description: |-
                      No repair starts while more nodes than this are faulty, not Ready or under repair: a count,
                      or a percentage of the pool's nodes, rounded up. Unset: 20%.
                    maximum: 999999999.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                type: object
              replicas:
                description: |-
                  The pool has exactly this many nodes. Pods are scheduled on them, but pending pods launch no
                  more.
                format: uint32
                maximum: 10000.0
                minimum: 0.0
                nullable: true
                type: integer
              rollout:
                description: How drifted nodes are replaced.
                nullable: true
                properties:
                  bakeTime:
                    description: |-
                      How long the new nodes and the evicted workloads must stay healthy for a batch to pass. The
                      old nodes are kept, empty, until then. Unset: 5m.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+[dhms])+$
                    type: string
                  maxSurge:
                    description: |-
                      How many nodes of a batch are drained only after their replacements are initialized: a
                      count, or a percentage of the pool, rounded up. Disruption budgets apply as well. Unset:
                      25%.
                    maximum: 999999999.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: |-
                      How many more are drained without waiting for a replacement: a count, or a percentage,
                      rounded down (but to 1 if maxSurge is 0). Unset: 0.
                    maximum: 999999999.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  minHealthyPercentage:
                    description: |-
                      The percentage of a batch's new nodes that must be healthy for it to pass. The canary always
                      needs 100. Unset: 100.
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  onFailure:
                    description: |-
                      What to do when a batch fails. `Rollback` replaces the new nodes with ones of the last good
                      class. `Pause` leaves them until the rollout is resumed. Unset: `Rollback`.
                    enum:
                    - Rollback
                    - Pause
                    - null
                    nullable: true
                    type: string
                  respectDoNotDisrupt:
                    description: "If false, drift and expiry ignore do-not-disrupt on nodes and pods. Unset: true."
                    nullable: true
                    type: boolean
                  respectPodDisruptionBudgets:
                    description: |-
                      If false, drift and expiry delete pods whose eviction a PodDisruptionBudget blocks. Unset:
                      true.
                    nullable: true
                    type: boolean
                  trigger:
                    description: |-
                      With `Manual`, drifted nodes are not replaced until `drover rollout start`. Unset:
                      `Automatic`.
                    enum:
                    - Automatic
                    - Manual
                    - null
                    nullable: true
                    type: string
                type: object
              scheduledMinNodes:
                description: Higher minimums for recurring periods. The highest that is in force counts.
                items:
                  description: A least number of nodes for a recurring period.
                  properties:
                    duration:
                      description: How long it lasts.
                      maxLength: 32
                      pattern: ^([0-9]+[dhms])+$
                      type: string
                    nodes:
                      description: The pool keeps at least this many nodes during the period.
                      format: uint32
                      maximum: 10000.0
                      minimum: 0.0
                      type: integer
                    schedule:
                      description: "When it begins: five cron fields, or a name such as `@daily`."
                      maxLength: 256
                      type: string
                    timeZone:
                      description: "The schedule's IANA time zone. Unset: UTC."
                      nullable: true
                      type: string
                  required:
                  - duration
                  - nodes
                  - schedule
                  type: object
                maxItems: 50
                type: array
              share:
                description: |-
                  Pools of equal weight that set this split their total vCPUs in proportion to it, such as 60
                  to 40.
                format: uint32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
              shutdownHours:
                description: |-
                  Recurring periods in which the pool launches nothing and its nodes are drained, whatever its
                  budgets and minimums. PodDisruptionBudgets, do-not-disrupt and a pause still hold.
                items:
                  description: A recurring period.
                  properties:
                    duration:
                      description: How long it lasts.
                      maxLength: 32
                      pattern: ^([0-9]+[dhms])+$
                      type: string
                    schedule:
                      description: "When it begins: five cron fields, or a name such as `@daily`."
                      maxLength: 256
                      type: string
                    timeZone:
                      description: "The schedule's IANA time zone. Unset: UTC."
                      nullable: true
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 50
                type: array
              spot:
                description: How the pool mixes spot and on-demand nodes, where its requirements allow both.
                nullable: true
                properties:
                  fallbackToOnDemand:
                    description: "Whether to launch on-demand nodes while spot capacity is unavailable. Unset: true."
                    nullable: true
                    type: boolean
                  onDemandBase:
                    description: How many of the pool's nodes are on-demand before any is spot.
                    format: uint32
                    maximum: 10000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  onRebalance:
                    description: |-
                      What to do on an EC2 rebalance recommendation. `Cordon` taints the node so that it gets no
                      new pods. `Replace` launches a replacement, then drains the node. Unset: `Ignore`.
                    enum:
                    - Ignore
                    - Cordon
                    - Replace
                    - null
                    nullable: true
                    type: string
                  percentage:
                    description: |-
                      The percentage of the pool's vCPUs that is spot, not counting the onDemandBase nodes. Unset:
                      spot wherever it is allowed.
                    format: uint32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  returnToSpot:
                    description: "Whether consolidation may replace on-demand nodes with spot ones. Unset: true."
                    nullable: true
                    type: boolean
                type: object
              template:
                description: What every node of the pool has in common.
                properties:
                  metadata:
                    default: {}
                    description: Labels and annotations for its nodes.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Put on every node.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Put on every node. Pods can select the pool by them.
                        type: object
                    type: object
                  spec:
                    description: How its nodes are built and which instances they may be.
                    properties:
                      expireAfter:
                        description: |-
                          The maximum age of a node, or `Never`. A node is replaced shortly before that age, or in the
                          last windows for `Expired` before it. At that age it is drained regardless of disruption
                          budgets and windows. Unset: `30d`.
                        maxLength: 32
                        nullable: true
                        pattern: ^(([0-9]+[dhms])+|Never)$
                        type: string
                      nodeClassRef:
                        description: The EC2NodeClass that builds the pool's nodes.
                        properties:
                          group:
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: set group to drover.dev
                              rule: self == 'drover.dev'
                          kind:
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: set kind to EC2NodeClass
                              rule: self == 'EC2NodeClass'
                          name:
                            description: The EC2NodeClass's name.
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      requirements:
                        default: []
                        description: |-
                          A node must meet all of these. A well-known label that none of them names may take any
                          value.
                        items:
                          description: A condition on one node label.
                          properties:
                            key:
                              description: A node label.
                              maxLength: 317
                              minLength: 1
                              type: string
                            minValues:
                              description: >-
                                Each launch must offer EC2 instance types that span at least this many values
                                of the key.
                              format: uint32
                              maximum: 50.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            operator:
                              description: How the label's value is compared with `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                              type: string
                            values:
                              description: None for `Exists` and `DoesNotExist`, and one whole number for a comparison.
                              items:
                                maxLength: 63
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: operator In needs at least one value
                            rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                          - message: operators Gt, Lt, Gte and Lte take one whole number, in quotes
                            rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                          - message: minValues is larger than the number of values; add values or lower it
                            rule: >-
                              self.operator != 'In' || !has(self.minValues) || (has(self.values) &&
                              size(self.values) >= self.minValues)
                        maxItems: 100
                        type: array
                      startupTaints:
                        description: >-
                          Put on every node at boot, for something else to remove. Pods need not tolerate
                          them.
                        items:
                          description: Keeps pods that do not tolerate it off a node.
                          properties:
                            effect:
                              description: What it does to pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            value:
                              description: The taint's value.
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      taints:
                        description: Put on every node. Only pods that tolerate them cause a launch.
                        items:
                          description: Keeps pods that do not tolerate it off a node.
                          properties:
                            effect:
                              description: What it does to pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                              type: string
                            value:
                              description: The taint's value.
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      terminationGracePeriod:
                        description: |-
                          The longest that a drain may take. Pods that a PodDisruptionBudget or do-not-disrupt still
                          blocks are deleted early enough to stop by then. It does not apply to consolidation. Unset:
                          no limit.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]+[dhms])+$
                        type: string
                    required:
                    - nodeClassRef
                    type: object
                required:
                - spec
                type: object
              warmPool:
                description: Stopped instances that can be started instead of launching new ones.
                nullable: true
                properties:
                  instanceTypes:
                    description: "The types to keep warm, in order of preference. Unset: the cheapest that the pool allows."
                    items:
                      type: string
                    maxItems: 60
                    type: array
                  maxSize:
                    description: |-
                      The target for nodes plus warm instances: drover keeps maxSize minus the pool's nodes, and
                      at least minSize.
                    format: uint32
                    maximum: 1000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  minSize:
                    description: The minimum number of warm instances, however many nodes the pool has.
                    format: uint32
                    maximum: 1000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set minSize, maxSize or both
                  rule: has(self.minSize) || has(self.maxSize)
                - message: minSize is above maxSize
                  rule: "!has(self.minSize) || !has(self.maxSize) || self.minSize <= self.maxSize"
              weight:
                description: |-
                  The pool's priority. A pod gets a node from the highest-weight pool that can run it, even if
                  a lower-weight pool is cheaper. Unset counts as 0.
                format: uint32
                maximum: 100.0
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: >-
                replicas fixes the number of nodes; remove weight, share, minNodes and
                headroom, or remove replicas
              rule: "!has(self.replicas) || !(has(self.weight) || has(self.share) || has(self.minNodes) || has(self.headroom))"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: At most one condition of each type.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              consolidating:
                description: >-
                  The consolidation steps that are in progress, or whose saving is not yet
                  measured.
                items:
                  description: |-
                    One consolidation step: nodes of one pool that are disrupted together, to save money or to
                    restore a spot percentage or the pools' shares.
                  properties:
                    ended:
                      description: When the last of its pods was evicted, or it was cancelled.
                      format: date-time
                      nullable: true
                      type: string
                    evicted:
                      default: false
                      description: Whether eviction has begun.
                      type: boolean
                    expectedSaving:
                      description: |-
                        In US dollars an hour. It can be negative for a step that restores a spot percentage or the
                        pools' shares.
                      format: double
                      type: number
                    nodes:
                      additionalProperties:
                        format: double
                        type: number
                      description: The NodeClaims that it removes, each with its price in US dollars an hour.
                      type: object
                    ratioExcess:
                      description: |-
                        How many vCPUs the pools were off their spot percentages and shares when it started, beyond
                        the tolerance of 10%.
                      format: double
                      type: number
                    since:
                      description: When the step started.
                      format: date-time
                      type: string
                    workloads:
                      description: |-
                        The workloads whose pods it evicts, as NAMESPACE/NAME. The price of a node launched for one
                        of them is subtracted from its saving. With more than 200, the list is empty and a launch
                        for any workload counts.
                      items:
                        type: string
                      type: array
                  required:
                  - expectedSaving
                  - nodes
                  - since
                  type: object
                type: array
              lastConsolidation:
                description: The measured result of the last consolidation step.
                nullable: true
                properties:
                  evicted:
                    default: false
                    description: Whether it evicted any pod.
                    type: boolean
                  expectedSaving:
                    description: The expected saving, in US dollars an hour.
                    format: double
                    type: number
                  failures:
                    default: 0
                    description: |-
                      How many consecutive steps have failed, by saving under half of what was expected or by
                      moving the pools further from their spot percentages and shares.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  firstFrom:
                    description: When the first of those failed steps started.
                    format: date-time
                    nullable: true
                    type: string
                  from:
                    description: When the step started.
                    format: date-time
                    type: string
                  poolGenerations:
                    description: >-
                      The sum of all pools' generations at `until`. An edit to any pool ends the
                      back-off.
                    format: int64
                    nullable: true
                    type: integer
                  retryAt:
                    description: |-
                      The end of the back-off after a failed step. Until then, a step must save an extra 2 x
                      (expectedSaving - saving). If this step evicted pods, the back-off also lasts until the pool
                      has a new pod.
                    format: date-time
                    nullable: true
                    type: string
                  saving:
                    description: The measured saving, in US dollars an hour.
                    format: double
                    type: number
                  until:
                    description: When its saving was measured.
                    format: date-time
                    type: string
                required:
                - from
                - until
                type: object
              lastGood:
                description: |-
                  A copy of the last EC2NodeClass that produced working nodes for this pool. New nodes are
                  launched from it until a changed class has passed its canary.
                nullable: true
                properties:
                  name:
                    description: The class's name.
                    type: string
                  revision:
                    description: A hash of the settings and resolved resources that affect a node.
                    type: string
                  spec:
                    description: Its spec at the time.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  status:
                    description: What its selectors resolved to.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
                - revision
                - spec
                - status
                type: object
              lastGoodTemplate:
                description: |-
                  The last template that all of the pool's nodes matched. New nodes get its labels,
                  annotations and taints until a changed template has passed its canary.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              nodes:
                default: 0
                description: How many nodes the pool has, including those in flight or being disrupted.
                format: uint32
                minimum: 0.0
                type: integer
              previousGood:
                description: The previous value of lastGood, which `drover rollout undo` returns to.
                nullable: true
                properties:
                  name:
                    description: The class's name.
                    type: string
                  revision:
                    description: A hash of the settings and resolved resources that affect a node.
                    type: string
                  spec:
                    description: Its spec at the time.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  status:
                    description: What its selectors resolved to.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - name
                - revision
                - spec
                - status
                type: object
              resources:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                default: {}
                description: The capacity of those nodes together.
                type: object
              spotInterruptions:
                description: |-
                  The pool's latest spot interruptions, up to 100 from the last 7 days. Each makes its offering
                  weigh as more expensive, in every pool.
                items:
                  properties:
                    at:
                      description: When drover heard of it.
                      format: date-time
                      type: string
                    instanceType:
                      description: The instance's type.
                      type: string
                    zone:
                      description: The instance's zone.
                      type: string
                  required:
                  - at
                  - instanceType
                  - zone
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodePool
        type: object
        x-kubernetes-validations:
        - message: the name becomes a node label, so keep it to 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: EC2NodeClass
    plural: ec2nodeclasses
    shortNames:
    - dec2nc
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.amis[0].id
      name: Image
      type: string
    - jsonPath: .status.instanceProfile
      name: Profile
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: How the instances of a pool are built and where they run.
        properties:
          spec:
            description: How the instances of a pool are built and where they run.
            properties:
              agent:
                description: Where drover-agent comes from, and its settings.
                nullable: true
                properties:
                  enabled:
                    description: False leaves the agent out, and the coordinator drains these nodes.
                    nullable: true
                    type: boolean
                  packages:
                    description: |-
                      What to install. With a package for one architecture only, no node of the other is launched.
                      With none, the agent comes from drover's container image, unless the machine image has one.
                    nullable: true
                    properties:
                      amd64:
                        description: For x86-64 nodes.
                        nullable: true
                        properties:
                          sha256:
                            description: The file's SHA-256, in hexadecimal.
                            type: string
                          url:
                            description: An `https://` or `http://` URL of a `.rpm`, a `.deb` or the bare executable.
                            type: string
                        required:
                        - sha256
                        - url
                        type: object
                      arm64:
                        description: For Graviton nodes.
                        nullable: true
                        properties:
                          sha256:
                            description: The file's SHA-256, in hexadecimal.
                            type: string
                          url:
                            description: An `https://` or `http://` URL of a `.rpm`, a `.deb` or the bare executable.
                            type: string
                        required:
                        - sha256
                        - url
                        type: object
                    type: object
                  settings:
                    description: >-
                      Keys for the agent's config file. The cluster's name and the coordinator's CA
                      are always drover's.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              amiFamily:
                description: Decides the format of user data and the default disks. An alias implies it.
                enum:
                - AL2023
                - AL2
                - Bottlerocket
                - Ubuntu
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
                - null
                nullable: true
                type: string
              amiMinimumAge:
                description: |-
                  A new image is not used until it is this old, such as `7d`. Until then the newest that is
                  old enough is used, or the one already in use.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+[dhms])+$
                type: string
              amiSelectorTerms:
                description: |-
                  The images to boot. Of those that any term matches, each architecture gets the newest that
                  is not deprecated.
                items:
                  description: Selects images. `alias`, `id` and `ssmParameter` each stand alone in their term.
                  properties:
                    alias:
                      description: |-
                        The EKS-optimised images of a family, as `FAMILY@VERSION`. The families are `al2023`, `al2`,
                        `bottlerocket`, `ubuntu2204`, `ubuntu2404`, `windows2019`, `windows2022` and `windows2025`.
                        The version is `latest` or a release such as `v20240807`; Windows has only `latest`.
                      nullable: true
                      type: string
                    id:
                      description: The image's id.
                      nullable: true
                      type: string
                    name:
                      description: The image's name, with the wildcards `*` and `?`.
                      nullable: true
                      type: string
                    owner:
                      description: |-
                        An account id, `self` or `amazon`. With `name`, the default is `self` and `amazon`, so that
                        a stranger's image of the same name is never chosen.
                      nullable: true
                      type: string
                    ssmParameter:
                      description: An SSM parameter that holds the image's id.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the image must have. Values take wildcards; an empty one matches any.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set one of alias, id and ssmParameter, or select by name and tags
                    rule: "[has(self.alias), has(self.id), has(self.ssmParameter), has(self.name) || has(self.tags)].filter(x, x).size() == 1"
                maxItems: 30
                type: array
              associatePublicIPAddress:
                description: Whether instances get a public IPv4 address. Unset, the subnet decides.
                nullable: true
                type: boolean
              blockDeviceMappings:
                description: The EBS volumes. Without any, the family's defaults apply.
                items:
                  description: One volume of an instance.
                  properties:
                    deviceName:
                      description: The device name, such as `/dev/xvda`.
                      type: string
                    ebs:
                      description: The EBS volume behind it.
                      nullable: true
                      properties:
                        deleteOnTermination:
                          description: Whether the volume is deleted with its instance. The default is true.
                          nullable: true
                          type: boolean
                        encrypted:
                          description: Whether the volume is encrypted.
                          nullable: true
                          type: boolean
                        iops:
                          description: Provisioned operations a second, for `gp3`, `io1` and `io2`.
                          format: int32
                          nullable: true
                          type: integer
                        kmsKeyID:
                          description: The KMS key to encrypt with. The coordinator's role needs a grant on it.
                          nullable: true
                          type: string
                        maxVolumeSize:
                          description: |-
                            If set, the volume grows up to this size to hold the `ephemeral-storage` requests of the pods
                            that a node is launched for. Only for the kubelet's volume.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                          x-kubernetes-int-or-string: true
                        snapshotID:
                          description: The snapshot to start from.
                          nullable: true
                          type: string
                        throughput:
                          description: Provisioned MiB a second, for `gp3`.
                          format: int32
                          nullable: true
                          type: integer
                        volumeInitializationRate:
                          description: MiB a second at which the snapshot is fetched.
                          format: int32
                          maximum: 300.0
                          minimum: 100.0
                          nullable: true
                          type: integer
                        volumeSize:
                          description: The size, such as `100Gi`. It is rounded up to whole GiB.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                          x-kubernetes-int-or-string: true
                        volumeSizePerVCPU:
                          description: >-
                            Added to `volumeSize` for each of the instance's vCPUs. Only for the kubelet's
                            volume.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                          x-kubernetes-int-or-string: true
                        volumeType:
                          description: The volume type.
                          enum:
                          - gp2
                          - gp3
                          - io1
                          - io2
                          - sc1
                          - st1
                          - standard
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set volumeSize, snapshotID or both
                        rule: has(self.volumeSize) || has(self.snapshotID)
                    rootVolume:
                      description: >-
                        Marks the volume that holds the kubelet's data, whose size is the node's
                        ephemeral storage.
                      nullable: true
                      type: boolean
                  required:
                  - deviceName
                  type: object
                maxItems: 50
                type: array
              capacityReservationSelectorTerms:
                description: Capacity reservations to launch into, as capacity type `reserved`.
                items:
                  description: Selects active capacity reservations. Every field that is set must match.
                  properties:
                    id:
                      description: The reservation's id.
                      nullable: true
                      type: string
                    instanceMatchCriteria:
                      description: >-
                        Whether the reservation is `open` to any matching instance or must be
                        `targeted`.
                      enum:
                      - open
                      - targeted
                      - null
                      nullable: true
                      type: string
                    ownerID:
                      description: The account that owns the reservation.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: >-
                        Tags that the reservation must have. Values take the wildcards `*` and `?`; an
                        empty one matches any.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set tags, id or instanceMatchCriteria
                    rule: >-
                      has(self.id) || has(self.instanceMatchCriteria) || (has(self.tags) &&
                      size(self.tags) > 0)
                maxItems: 30
                type: array
              connectionTracking:
                description: How long security groups track idle connections.
                nullable: true
                properties:
                  tcpEstablishedTimeout:
                    description: For established TCP connections.
                    format: int32
                    maximum: 432000.0
                    minimum: 60.0
                    nullable: true
                    type: integer
                  udpStreamTimeout:
                    description: For UDP flows with more than one exchange.
                    format: int32
                    maximum: 180.0
                    minimum: 60.0
                    nullable: true
                    type: integer
                  udpTimeout:
                    description: For other UDP flows.
                    format: int32
                    maximum: 60.0
                    minimum: 30.0
                    nullable: true
                    type: integer
                type: object
              context:
                description: Passed to `CreateFleet` as `Context`.
                nullable: true
                type: string
              cpuOptions:
                description: Processor settings. Types that lack what they ask for are not launched.
                nullable: true
                properties:
                  amdSevSnp:
                    description: AMD's encryption of the instance's memory.
                    enum:
                    - enabled
                    - disabled
                    - null
                    nullable: true
                    type: string
                  nestedVirtualization:
                    description: Lets the instance run virtual machines.
                    enum:
                    - enabled
                    - disabled
                    - null
                    nullable: true
                    type: string
                  threadsPerCore:
                    description: |-
                      1 turns off simultaneous multithreading, which halves the vCPUs of most x86 types at the same
                      price. Bare metal cannot have it.
                    format: uint32
                    maximum: 1.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              detailedMonitoring:
                description: Turns on CloudWatch metrics at one-minute intervals.
                nullable: true
                type: boolean
              enclaveOptions:
                description: Nitro Enclaves. Types that lack them are not launched.
                nullable: true
                properties:
                  enabled:
                    description: |-
                      Whether instances can run enclaves. Reserve the enclaves' CPU and memory in
                      `kubelet.systemReserved`.
                    type: boolean
                required:
                - enabled
                type: object
              instanceProfile:
                description: |-
                  The name of an existing instance profile. With neither this nor `role`, the coordinator's
                  default profile is used.
                nullable: true
                type: string
              instanceStorePolicy:
                description: "`RAID0` makes the local NVMe disks the node's ephemeral storage."
                enum:
                - RAID0
                - null
                nullable: true
                type: string
              ipPrefixCount:
                description: >-
                  The number of address prefixes, of the cluster's IP family, on the primary
                  interface.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              kubelet:
                description: |-
                  Kubelet settings. Planning takes them into account. With family `Custom` or a
                  `launchTemplate` they only describe what your own user data sets.
                nullable: true
                properties:
                  address:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  allowedUnsafeSysctls:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: string
                    type: array
                  authentication:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  authorization:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  cgroupDriver:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  cgroupRoot:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  cgroupsPerQOS:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  clusterDNS:
                    description: The addresses of the cluster's DNS service.
                    items:
                      type: string
                    type: array
                  clusterDomain:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  configMapAndSecretChangeDetectionStrategy:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  containerLogMaxFiles:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  containerLogMaxSize:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  containerLogMaxWorkers:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  containerLogMonitorInterval:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  containerRuntimeEndpoint:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  contentType:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  cpuCFSQuota:
                    description: Whether CPU limits are enforced.
                    nullable: true
                    type: boolean
                  cpuCFSQuotaPeriod:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  cpuManagerPolicy:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  cpuManagerPolicyOptions:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  cpuManagerReconcilePeriod:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  crashLoopBackOff:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  enableContentionProfiling:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableControllerAttachDetach:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableDebugFlagsHandler:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableDebuggingHandlers:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableProfilingHandler:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableServer:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableSystemLogHandler:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enableSystemLogQuery:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  enforceNodeAllocatable:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: string
                    type: array
                  eventBurst:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  eventRecordQPS:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  evictionHard:
                    additionalProperties:
                      type: string
                    description: |-
                      Signals, such as `memory.available`, and the quantity or percentage at which pods are
                      evicted.
                    type: object
                  evictionMaxPodGracePeriod:
                    description: The most seconds that a pod gets to stop in a soft eviction.
                    format: int32
                    nullable: true
                    type: integer
                  evictionMinimumReclaim:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  evictionPressureTransitionPeriod:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  evictionSoft:
                    additionalProperties:
                      type: string
                    description: Thresholds that evict once they have been crossed for their grace period.
                    type: object
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    description: The grace period, such as `1m30s`, of each signal in `evictionSoft`.
                    type: object
                  failCgroupV1:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  failSwapOn:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  featureGates:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  fileCheckFrequency:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  hairpinMode:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  healthzBindAddress:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  healthzPort:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  httpCheckFrequency:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  imageGCHighThresholdPercent:
                    description: The disk use above which unused images are removed.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  imageGCLowThresholdPercent:
                    description: The disk use down to which they are removed.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  imageMaximumGCAge:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  imageMinimumGCAge:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  imagePullCredentialsVerificationPolicy:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  imageServiceEndpoint:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  iptablesDropBit:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  iptablesMasqueradeBit:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  kernelMemcgNotification:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  kubeAPIBurst:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  kubeAPIQPS:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      maxLength: 1024
                      minimum: 0.0
                      x-kubernetes-int-or-string: true
                    description: The same for the kubelet and containerd. Each key replaces its default.
                    type: object
                  kubeReservedCgroup:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  kubeletCgroups:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  localStorageCapacityIsolation:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  logging:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  makeIPTablesUtilChains:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  maxOpenFiles:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  maxParallelImagePulls:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  maxPods:
                    description: |-
                      The most pods on a node. The default is what the type's network interfaces can address,
                      and 110 on Windows. It may be a CEL expression over `vcpus`, `memory_mib`, `default_enis`,
                      `ips_per_eni`, `max_pods` and `instance_type`.
                    maxLength: 1024
                    minimum: 0.0
                    nullable: true
                    x-kubernetes-int-or-string: true
                  memoryManagerPolicy:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  memorySwap:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  memoryThrottlingFactor:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: number
                  mergeDefaultEvictionSettings:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  nodeLeaseDurationSeconds:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  nodeStatusMaxImages:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  nodeStatusReportFrequency:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  nodeStatusUpdateFrequency:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  oomScoreAdj:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  podCIDR:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  podLogsDir:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  podPidsLimit:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  podsPerCore:
                    description: The most pods for each vCPU; 0 means no limit. Not on Bottlerocket.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  port:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  preloadedImagesVerificationAllowlist:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: string
                    type: array
                  protectKernelDefaults:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  qosReserved:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  readOnlyPort:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  registryBurst:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  registryPullQPS:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: integer
                  reservedMemory:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  reservedSystemCPUs:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  resolvConf:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  rotateCertificates:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  runtimeRequestTimeout:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  seccompDefault:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  serializeImagePulls:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  serverTLSBootstrap:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  showHiddenMetricsForVersion:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  shutdownGracePeriod:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  shutdownGracePeriodByPodPriority:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  shutdownGracePeriodCriticalPods:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  singleProcessOOMKill:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: boolean
                  staticPodPath:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  staticPodURL:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  staticPodURLHeader:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  streamingConnectionIdleTimeout:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  syncFrequency:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  systemCgroups:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  systemReserved:
                    additionalProperties:
                      maxLength: 1024
                      minimum: 0.0
                      x-kubernetes-int-or-string: true
                    description: |-
                      The `cpu`, `memory`, `ephemeral-storage` and `pid` reserved for the operating system. Each may be
                      an expression as for `maxPods`, in millicores, MiB, GiB or processes.
                    type: object
                  systemReservedCgroup:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  tlsCertFile:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  tlsCipherSuites:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    items:
                      type: string
                    type: array
                  tlsMinVersion:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  tlsPrivateKeyFile:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  topologyManagerPolicy:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  topologyManagerPolicyOptions:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  topologyManagerScope:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  tracing:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  userNamespaces:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volumePluginDir:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                  volumeStatsAggPeriod:
                    description: Passed to the kubelet as it is. Only on AL2023.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                  rule: "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent"
              launchTemplate:
                description: |-
                  The name of your own launch template, whose latest version is used in place of a generated
                  one. It supplies the user data, security groups, instance profile and disks, and the image
                  unless `amiSelectorTerms` is set.
                nullable: true
                type: string
              metadataOptions:
                description: >-
                  Access to the instance metadata service. The default is IMDSv2 only, from the
                  host only.
                nullable: true
                properties:
                  httpEndpoint:
                    description: Whether the service answers. The default is `enabled`, which the agent needs.
                    enum:
                    - enabled
                    - disabled
                    - null
                    nullable: true
                    type: string
                  httpProtocolIPv6:
                    description: >-
                      Whether it answers over IPv6. The default is `enabled` in an IPv6 cluster, else
                      `disabled`.
                    enum:
                    - enabled
                    - disabled
                    - null
                    nullable: true
                    type: string
                  httpPutResponseHopLimit:
                    description: |-
                      How many hops a token travels. The default, 1, shuts out pods that are not on the host
                      network.
                    format: int32
                    maximum: 64.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  httpTokens:
                    description: The default, `required`, allows IMDSv2 only.
                    enum:
                    - required
                    - optional
                    - null
                    nullable: true
                    type: string
                type: object
              networkInterfaces:
                description: |-
                  The interfaces attached at launch, for EFA. One must be a plain interface at card 0,
                  device 0.
                items:
                  description: A network interface attached at launch.
                  properties:
                    deviceIndex:
                      description: The position on that card, from 0.
                      format: int32
                      minimum: 0.0
                      type: integer
                    interfaceType:
                      description: "`interface` carries IP traffic; `efa-only` is an EFA device with no address."
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      description: The network card, from 0. Instance types without it are not launched.
                      format: int32
                      minimum: 0.0
                      type: integer
                  required:
                  - deviceIndex
                  - interfaceType
                  - networkCardIndex
                  type: object
                maxItems: 150
                type: array
              node:
                description: Files, sysctls, systemd hooks and containerd settings.
                nullable: true
                properties:
                  containerd:
                    description: Settings of the container runtime.
                    nullable: true
                    properties:
                      configOverride:
                        description: A whole `config.toml`, used in place of the image's.
                        nullable: true
                        type: string
                      registryMirrors:
                        additionalProperties:
                          items:
                            type: string
                          type: array
                        description: >-
                          For each registry host, or `*` for all, the URLs of mirrors to try first, in
                          order.
                        type: object
                    type: object
                  files:
                    description: >-
                      Files to write. Anyone who can read user data can read them, so keep secrets
                      out.
                    items:
                      description: A file on the host, owned by root.
                      properties:
                        content:
                          description: The text of the file.
                          type: string
                        mode:
                          description: Permissions in octal, as a string. The default is `"0644"`.
                          nullable: true
                          type: string
                        path:
                          description: The absolute path. Missing folders are made.
                          type: string
                      required:
                      - content
                      - path
                      type: object
                    type: array
                  hooks:
                    description: systemd services to run on every boot.
                    items:
                      description: A systemd service.
                      properties:
                        before:
                          description: Units, such as `kubelet.service`, that wait for the hook.
                          items:
                            type: string
                          type: array
                        manifest:
                          description: The lines of the `[Service]` section, such as `Type=oneshot` and `ExecStart=`.
                          type: string
                        name:
                          description: The unit's name. `.service` is added if it is missing.
                          type: string
                        requires:
                          description: Units that must have started first. The hook does not run if one fails.
                          items:
                            type: string
                          type: array
                        useRawManifest:
                          description: Makes `manifest` the whole unit file. It excludes `requires` and `before`.
                          nullable: true
                          type: boolean
                      required:
                      - manifest
                      - name
                      type: object
                    type: array
                  sysctls:
                    additionalProperties:
                      type: string
                    description: "Kernel parameters, such as `net.core.somaxconn: \"4096\"`. They outlast a reboot."
                    type: object
                type: object
              placementGroupSelector:
                description: The placement group to launch into.
                nullable: true
                properties:
                  id:
                    description: The group's id.
                    nullable: true
                    type: string
                  name:
                    description: The group's name.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set either name or id
                  rule: has(self.id) != has(self.name)
              prefixDelegation:
                description: |-
                  Set it if the VPC CNI runs with `ENABLE_PREFIX_DELEGATION`. Nitro types then get as many
                  pods as their prefixes can address, up to 110, or 250 from 30 vCPUs.
                nullable: true
                type: boolean
              reservedENIs:
                description: |-
                  How many network interfaces give pods no address: 1 for custom networking, and 1 for the
                  trunk of security groups for pods. The pod limit is lowered to match.
                format: uint32
                maximum: 15.0
                minimum: 0.0
                nullable: true
                type: integer
              role:
                description: The name of the nodes' IAM role. drover makes an instance profile for it.
                nullable: true
                type: string
              securityGroupSelectorTerms:
                description: |-
                  The security groups to attach: every group that any term matches. Without terms, EKS's
                  cluster security group or, off EKS, the one group tagged `kubernetes.io/cluster/CLUSTER`.
                items:
                  description: Selects security groups in the subnets' VPC. Every field that is set must match.
                  properties:
                    id:
                      description: The group's id.
                      nullable: true
                      type: string
                    name:
                      description: The group's name, not its `Name` tag, with wildcards.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: >-
                        Tags that the group must have. Values take the wildcards `*` and `?`; an empty
                        one matches any.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set tags, name or id
                    rule: has(self.id) || has(self.name) || (has(self.tags) && size(self.tags) > 0)
                maxItems: 30
                type: array
              subnetSelectorTerms:
                description: |-
                  The subnets to launch in. A subnet is selected when any term matches it. In each zone, the
                  one with the most free addresses is used.
                items:
                  description: Selects subnets. Every field that is set must match.
                  properties:
                    id:
                      description: The subnet's id.
                      nullable: true
                      type: string
                    name:
                      description: The subnet's `Name` tag, with wildcards.
                      nullable: true
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: >-
                        Tags that the subnet must have. Values take the wildcards `*` and `?`; an empty
                        one matches any.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set tags, name or id
                    rule: has(self.id) || has(self.name) || (has(self.tags) && size(self.tags) > 0)
                maxItems: 30
                minItems: 1
                type: array
              tags:
                additionalProperties:
                  type: string
                description: |-
                  Tags for instances, volumes and network interfaces. `Name` replaces drover's default; the
                  keys by which drover and Karpenter recognise their instances are refused.
                type: object
              userData:
                description: >-
                  Your user data, merged with what drover generates. Where they disagree,
                  drover's wins.
                nullable: true
                type: string
            required:
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: set role or instanceProfile, not both
              rule: "!(has(self.role) && has(self.instanceProfile))"
            - message: "add amiSelectorTerms, such as [{alias: al2023@latest}], or name a launchTemplate"
              rule: >-
                has(self.launchTemplate) || (has(self.amiSelectorTerms) &&
                size(self.amiSelectorTerms) > 0)
            - message: "set amiFamily: without an alias, drover cannot tell what user data the image needs"
              rule: >-
                has(self.launchTemplate) || has(self.amiFamily) || !has(self.amiSelectorTerms)
                || self.amiSelectorTerms.all(t, has(t.alias))
            - message: an alias must be the only term of amiSelectorTerms
              rule: "!has(self.amiSelectorTerms) || size(self.amiSelectorTerms) <= 1 || !self.amiSelectorTerms.exists(t, has(t.alias))"
            - message: only one of blockDeviceMappings may be the rootVolume
              rule: "!has(self.blockDeviceMappings) || self.blockDeviceMappings.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1"
          status:
            description: >-
              What the class resolves to in AWS. While AWS is unreachable, the last results
              are kept.
            nullable: true
            properties:
              amis:
                default: []
                description: The images in use. An instance type boots the first whose requirements it meets.
                items:
                  description: An image, and the instance types that can boot it.
                  properties:
                    creationTime:
                      description: When the image was made.
                      format: date-time
                      nullable: true
                      type: string
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    family:
                      description: The family that it was selected as.
                      enum:
                      - AL2023
                      - AL2
                      - Bottlerocket
                      - Ubuntu
                      - Windows2019
                      - Windows2022
                      - Windows2025
                      - Custom
                      - null
                      nullable: true
                      type: string
                    id:
                      description: The image's id.
                      type: string
                    name:
                      default: ""
                      description: The image's name.
                      type: string
                    requirements:
                      default: []
                      description: What the labels of an instance type must meet.
                      items:
                        description: A condition on one node label.
                        properties:
                          key:
                            description: A node label.
                            maxLength: 317
                            minLength: 1
                            type: string
                          minValues:
                            description: >-
                              Each launch must offer EC2 instance types that span at least this many values
                              of the key.
                            format: uint32
                            maximum: 50.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          operator:
                            description: How the label's value is compared with `values`.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            - Gt
                            - Lt
                            - Gte
                            - Lte
                            type: string
                          values:
                            description: None for `Exists` and `DoesNotExist`, and one whole number for a comparison.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: operator In needs at least one value
                          rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                        - message: operators Gt, Lt, Gte and Lte take one whole number, in quotes
                          rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                        - message: minValues is larger than the number of values; add values or lower it
                          rule: >-
                            self.operator != 'In' || !has(self.minValues) || (has(self.values) &&
                            size(self.values) >= self.minValues)
                      type: array
                    snapshotGiB:
                      additionalProperties:
                        format: int32
                        type: integer
                      description: >-
                        The size in GiB of each of its snapshots, by device. No volume is made smaller
                        than that.
                      type: object
                  required:
                  - id
                  type: object
                type: array
              capacityReservations:
                default: []
                description: The selected reservations that are active.
                items:
                  description: An active capacity reservation.
                  properties:
                    availabilityZone:
                      description: Its availability zone.
                      type: string
                    availableInstanceCount:
                      default: 0
                      description: How many more instances it could take when last checked.
                      format: int32
                      type: integer
                    capacityBlock:
                      description: Whether it is a Capacity Block, whose instances EC2 terminates when it ends.
                      type: boolean
                    endTime:
                      description: When it ends.
                      format: date-time
                      nullable: true
                      type: string
                    id:
                      description: The reservation's id.
                      type: string
                    instanceType:
                      description: The instance type that it reserves.
                      type: string
                  required:
                  - availabilityZone
                  - id
                  - instanceType
                  type: object
                type: array
              conditions:
                default: []
                description: "`Ready`, and one condition for each thing that is looked up."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              instanceProfile:
                description: The name of the instance profile that nodes get.
                nullable: true
                type: string
              launchTemplate:
                description: The version of `spec.launchTemplate` in use.
                nullable: true
                properties:
                  name:
                    description: The template's name.
                    type: string
                  version:
                    description: The version's number.
                    format: int64
                    type: integer
                required:
                - name
                - version
                type: object
              placementGroup:
                description: The selected placement group.
                nullable: true
                properties:
                  id:
                    description: The group's id.
                    type: string
                  strategy:
                    default: ""
                    description: "`cluster`, `partition` or `spread`."
                    type: string
                required:
                - id
                type: object
              securityGroups:
                default: []
                description: The selected security groups.
                items:
                  description: A security group that instances get.
                  properties:
                    id:
                      description: The group's id.
                      type: string
                    name:
                      default: ""
                      description: The group's name.
                      type: string
                  required:
                  - id
                  type: object
                type: array
              subnets:
                default: []
                description: The selected subnets, by zone.
                items:
                  description: A subnet that instances may be launched in.
                  properties:
                    id:
                      description: The subnet's id.
                      type: string
                    publicIPv4:
                      description: Whether it gives each instance a public IPv4 address.
                      type: boolean
                    zone:
                      description: Its availability zone.
                      type: string
                    zoneID:
                      default: ""
                      description: The zone's id, which is the same in every account.
                      type: string
                  required:
                  - id
                  - zone
                  type: object
                type: array
              waitingAmis:
                description: Newer images that are not yet used because of `amiMinimumAge`.
                items:
                  description: An image, and the instance types that can boot it.
                  properties:
                    creationTime:
                      description: When the image was made.
                      format: date-time
                      nullable: true
                      type: string
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    family:
                      description: The family that it was selected as.
                      enum:
                      - AL2023
                      - AL2
                      - Bottlerocket
                      - Ubuntu
                      - Windows2019
                      - Windows2022
                      - Windows2025
                      - Custom
                      - null
                      nullable: true
                      type: string
                    id:
                      description: The image's id.
                      type: string
                    name:
                      default: ""
                      description: The image's name.
                      type: string
                    requirements:
                      default: []
                      description: What the labels of an instance type must meet.
                      items:
                        description: A condition on one node label.
                        properties:
                          key:
                            description: A node label.
                            maxLength: 317
                            minLength: 1
                            type: string
                          minValues:
                            description: >-
                              Each launch must offer EC2 instance types that span at least this many values
                              of the key.
                            format: uint32
                            maximum: 50.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          operator:
                            description: How the label's value is compared with `values`.
                            enum:
                            - In
                            - NotIn
                            - Exists
                            - DoesNotExist
                            - Gt
                            - Lt
                            - Gte
                            - Lte
                            type: string
                          values:
                            description: None for `Exists` and `DoesNotExist`, and one whole number for a comparison.
                            items:
                              maxLength: 63
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                        x-kubernetes-validations:
                        - message: operator In needs at least one value
                          rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                        - message: operators Gt, Lt, Gte and Lte take one whole number, in quotes
                          rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                        - message: minValues is larger than the number of values; add values or lower it
                          rule: >-
                            self.operator != 'In' || !has(self.minValues) || (has(self.values) &&
                            size(self.values) >= self.minValues)
                      type: array
                    snapshotGiB:
                      additionalProperties:
                        format: int32
                        type: integer
                      description: >-
                        The size in GiB of each of its snapshots, by device. No volume is made smaller
                        than that.
                      type: object
                  required:
                  - id
                  type: object
                type: array
            type: object
        required:
        - spec
        title: EC2NodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: NodeClaim
    plural: nodeclaims
    shortNames:
    - dclaim
    singular: nodeclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodePool
      name: Pool
      type: string
    - jsonPath: .status.instanceType
      name: Type
      type: string
    - jsonPath: .spec.capacityType
      name: Capacity
      type: string
    - jsonPath: .status.zone
      name: Zone
      type: string
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.instanceId
      name: Instance
      priority: 1
      type: string
    - jsonPath: .status.waitingOn.message
      name: Waiting
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          One EC2 instance that drover launched. Deleting it waits for replacement
          capacity, drains the node and terminates the instance.
        properties:
          spec:
            properties:
              agent:
                default: false
                description: |-
                  Whether the node runs drover-agent. If so, it is not initialized until it passes the agent's
                  hardware check.
                type: boolean
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for its Node.
                type: object
              builtFrom:
                description: Hashes of the NodePool and EC2NodeClass at launch, used to detect drift.
                nullable: true
                properties:
                  classRevision:
                    description: "The class's revision: its settings, and what its selectors resolved to."
                    type: string
                  requirements:
                    description: A hash of the pool's requirements.
                    type: string
                  securityGroups:
                    default: []
                    description: The ids of its security groups.
                    items:
                      type: string
                    type: array
                  selectsSecurityGroups:
                    description: |-
                      Whether the class selected those with securityGroupSelectorTerms, instead of using the
                      default.
                    type: boolean
                  settings:
                    description: A hash of the class's settings, without its selectors.
                    type: string
                  template:
                    description: A hash of the pool's labels, annotations and taints.
                    type: string
                required:
                - classRevision
                - requirements
                - settings
                - template
                type: object
              capacityType:
                description: An instance's capacity type.
                enum:
                - reserved
                - spot
                - on-demand
                type: string
              devices:
                description: |-
                  The extended resources, such as `nvidia.com/gpu`, that it was launched for. The node is not
                  initialized until each is allocatable.
                items:
                  type: string
                type: array
              expireAfter:
                description: |-
                  The pool's expireAfter at launch. If the pool's value is shortened later, this node is still
                  disrupted only within the budgets and windows until it reaches this age.
                maxLength: 32
                nullable: true
                pattern: ^(([0-9]+[dhms])+|Never)$
                type: string
              gang:
                description: |-
                  The gang that it was launched for, as NAMESPACE/KIND/NAME. It is terminated if the gang
                  cannot have all of its nodes.
                nullable: true
                type: string
              labels:
                additionalProperties:
                  type: string
                description: >-
                  The node's labels, apart from those that follow from the offering that EC2
                  chooses.
                type: object
              launchToken:
                description: >-
                  The client token of the CreateFleet call. NodeClaims that share it are launched
                  together.
                maxLength: 63
                minLength: 1
                type: string
              nodeClass:
                description: The EC2NodeClass that it is launched from.
                type: string
              nodePool:
                description: The NodePool that it belongs to.
                type: string
              offerings:
                description: The instance types and zones that EC2 may choose from, in order of preference.
                items:
                  description: An instance type in a zone.
                  properties:
                    instanceType:
                      description: The instance type.
                      type: string
                    pricePerHour:
                      description: In US dollars, when the launch was planned.
                      format: double
                      type: number
                    zone:
                      description: The availability zone.
                      type: string
                  required:
                  - instanceType
                  - pricePerHour
                  - zone
                  type: object
                minItems: 1
                type: array
              plannedPods:
                additionalProperties:
                  format: uint32
                  minimum: 0.0
                  type: integer
                description: >-
                  The pods that the node was launched for, as a count for each group of
                  equivalent pods.
                type: object
              replaces:
                description: The NodeClaims that it was launched to replace.
                items:
                  type: string
                type: array
              startupTaints:
                items:
                  description: Keeps pods that do not tolerate it off a node.
                  properties:
                    effect:
                      description: What it does to pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The taint's value.
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              taints:
                items:
                  description: Keeps pods that do not tolerate it off a node.
                  properties:
                    effect:
                      description: What it does to pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      maxLength: 317
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    value:
                      description: The taint's value.
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              terminationGracePeriod:
                description: |-
                  The pool's terminationGracePeriod at launch: the longest that a drain may take. Unset: no
                  limit.
                maxLength: 32
                nullable: true
                pattern: ^([0-9]+[dhms])+$
                type: string
            required:
            - capacityType
            - launchToken
            - nodeClass
            - nodePool
            - offerings
            type: object
            x-kubernetes-validations:
            - message: a claim cannot change; delete it to have its node replaced
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              allocatable:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: As the node reports it.
                type: object
              calledOff:
                description: |-
                  The last voluntary disruption that was cancelled because the node's pods could not be
                  rescheduled, and the back-off that follows it.
                nullable: true
                properties:
                  message:
                    description: Why its pods could not be rescheduled.
                    type: string
                  poolGeneration:
                    description: The pool's generation at the time. Editing the pool ends the back-off.
                    format: int64
                    nullable: true
                    type: integer
                  times:
                    description: |-
                      How many disruptions of this node were cancelled this way. The back-off starts at 1 hour and
                      doubles each time, up to 24 hours.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  until:
                    description: The end of the back-off, after which the node may be disrupted again.
                    format: date-time
                    type: string
                required:
                - message
                - times
                - until
                type: object
              capacity:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: As the node reports it.
                type: object
              conditions:
                default: []
                description: At most one condition of each type.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              consoleOutput:
                description: >-
                  The end of the instance's console output, if it is slow to join or its agent to
                  report.
                nullable: true
                type: string
              departure:
                description: Why the node is being disrupted or terminated. Unset unless it is.
                nullable: true
                properties:
                  agentDrains:
                    default: false
                    description: |-
                      Whether the node's agent does the drain. The coordinator drains if the agent is disconnected
                      or late.
                    type: boolean
                  deadline:
                    description: When the instance will stop whether or not it has been drained.
                    format: date-time
                    nullable: true
                    type: string
                  expectedSaving:
                    description: "For a consolidation: this node's share of the step's expected saving, in US dollars an hour."
                    format: double
                    nullable: true
                    type: number
                  message:
                    description: The reason as a human-readable message.
                    type: string
                  priceCeiling:
                    description: |-
                      For a consolidation: this node's share of the price limit for the replacement nodes, in US
                      dollars an hour.
                    format: double
                    nullable: true
                    type: number
                  reason:
                    description: One word in CamelCase.
                    type: string
                  replaceFirst:
                    default: false
                    description: >-
                      Whether the drain waits until initialized nodes have capacity for the node's
                      pods.
                    type: boolean
                  since:
                    description: When drover decided to disrupt the node.
                    format: date-time
                    type: string
                required:
                - message
                - reason
                - since
                type: object
              devicesMissingSince:
                description: |-
                  Since when the Node has had fewer allocatable accelerators than its capacity, or none of a
                  kind that it was launched for.
                format: date-time
                nullable: true
                type: string
              drainingSince:
                description: When eviction of the node's pods began.
                format: date-time
                nullable: true
                type: string
              emptySince:
                description: Since when the node has run nothing but DaemonSet and static pods.
                format: date-time
                nullable: true
                type: string
              fleet:
                description: |-
                  The exact CreateFleet request. It is set on one NodeClaim of a launch, from just before the
                  call until the result is recorded.
                nullable: true
                properties:
                  allOrNothing:
                    description: Whether EC2 is to launch all of them or none.
                    type: boolean
                  allocationStrategy:
                    description: How EC2 chooses among the offerings.
                    type: string
                  capacityType:
                    description: Their capacity type.
                    enum:
                    - reserved
                    - spot
                    - on-demand
                    type: string
                  context:
                    description: The class's `context`.
                    nullable: true
                    type: string
                  count:
                    description: How many instances are asked for.
                    format: int32
                    type: integer
                  subnets:
                    additionalProperties:
                      type: string
                    description: The subnet to use in each zone.
                    type: object
                  tags:
                    additionalProperties:
                      type: string
                    description: Tags for the instances, their volumes and interfaces, and the fleet.
                    type: object
                  templates:
                    description: The launch templates, each with the offerings that it serves.
                    items:
                      description: A launch template, and the offerings that may be launched from it.
                      properties:
                        capacityBlock:
                          description: Whether that reservation is a Capacity Block.
                          type: boolean
                        capacityReservationID:
                          description: The capacity reservation that the template targets.
                          nullable: true
                          type: string
                        imageID:
                          description: The image that these offerings boot.
                          type: string
                        name:
                          description: The template's name.
                          type: string
                        offerings:
                          additionalProperties:
                            additionalProperties:
                              format: int32
                              type: integer
                            type: object
                          description: The priority of each instance type in each zone. Lower goes first.
                          type: object
                        version:
                          description: The version's number.
                          format: int64
                          type: integer
                      required:
                      - imageID
                      - name
                      - offerings
                      - version
                      type: object
                    type: array
                  token:
                    description: The client token, which instances also carry in the tag `drover.dev/launch`.
                    type: string
                required:
                - allocationStrategy
                - capacityType
                - count
                - subnets
                - tags
                - templates
                - token
                type: object
                x-kubernetes-map-type: atomic
              imageId:
                description: The image that the instance booted.
                nullable: true
                type: string
              instanceId:
                description: Its instance, once launched.
                nullable: true
                type: string
              instanceType:
                description: The type that EC2 chose.
                nullable: true
                type: string
              lastReboot:
                description: The last time that drover rebooted the instance to repair it.
                nullable: true
                properties:
                  at:
                    description: When the reboot was requested.
                    format: date-time
                    type: string
                  bootId:
                    description: The kernel's boot id before the reboot.
                    type: string
                required:
                - at
                - bootId
                type: object
              nodeName:
                description: Its Node, once that has registered.
                nullable: true
                type: string
              notices:
                description: The interruption notices that AWS has issued for the instance.
                items:
                  description: An event that AWS has announced for an instance.
                  properties:
                    code:
                      description: The action, the new state or the kind of maintenance, in AWS's words.
                      nullable: true
                      type: string
                    deadline:
                      description: When AWS will interrupt the instance.
                      format: date-time
                      nullable: true
                      type: string
                    eventId:
                      description: The id of the maintenance event.
                      nullable: true
                      type: string
                    kind:
                      description: The kind of notice.
                      enum:
                      - SpotInterruption
                      - CapacityReservationInterruption
                      - StateChange
                      - ScheduledMaintenance
                      - RebalanceRecommendation
                      type: string
                  required:
                  - kind
                  type: object
                type: array
              phase:
                default: Launching
                description: The lifecycle phase of a NodeClaim.
                enum:
                - Launching
                - Booting
                - Starting
                - Running
                - Draining
                - Rebooting
                - Terminating
                type: string
              poolDisruption:
                description: |-
                  A copy of its pool's disruption budgets and windows, which still apply if the pool is
                  deleted.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              pricePerHour:
                description: In US dollars, when the launch was planned.
                format: double
                nullable: true
                type: number
              strandedSince:
                description: |-
                  While the node is being disrupted: since when one of its pods has fit on no other node,
                  existing or new.
                format: date-time
                nullable: true
                type: string
              subnetId:
                description: The instance's subnet.
                nullable: true
                type: string
              waitingOn:
                description: What the NodeClaim is waiting for in its current phase.
                nullable: true
                properties:
                  message:
                    description: The reason as a human-readable message.
                    type: string
                  reason:
                    description: One word in CamelCase.
                    type: string
                required:
                - message
                - reason
                type: object
              zone:
                description: The zone that EC2 chose.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: NodeClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderollouts.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: NodeRollout
    plural: noderollouts
    shortNames:
    - droll
    singular: noderollout
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodePool
      name: Pool
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.replaced
      name: Replaced
      type: integer
    - jsonPath: .status.remaining
      name: Remaining
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          One rollout of a pool's nodes. drover creates one when nodes drift, and `drover
          rollout start` does on request.
        properties:
          spec:
            properties:
              all:
                description: Replace every node that is older than the rollout, drifted or not.
                type: boolean
              attempt:
                default: 0
                description: Increase this to resume after a failure has paused the rollout.
                format: uint32
                minimum: 0.0
                type: integer
              comment:
                description: A note that is shown in the rollout history.
                maxLength: 1024
                type: string
              nodePool:
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a rollout cannot move to another pool; create a new one
                  rule: self == oldSelf
              nodes:
                description: Replace exactly these nodes, drifted or not. Node or NodeClaim names.
                items:
                  type: string
                maxItems: 5000
                type: array
              rollback:
                description: >-
                  Set by drover on a rollout that returns to the last good class after a failure
                  or an undo.
                type: boolean
              state:
                default: Running
                description: |-
                  The desired state. `Aborted` stops the rollout permanently and leaves the nodes as they are.
                  `Undone` also returns the pool to its previous class, even after the rollout has succeeded.
                enum:
                - Running
                - Paused
                - Aborted
                - Undone
                type: string
            required:
            - nodePool
            type: object
          status:
            nullable: true
            properties:
              attempt:
                default: 0
                description: The `spec.attempt` that this status is about.
                format: uint32
                minimum: 0.0
                type: integer
              batch:
                description: The batch in progress.
                nullable: true
                properties:
                  drainedAt:
                    description: When the last pod left the old nodes.
                    format: date-time
                    nullable: true
                    type: string
                  fullyReady:
                    description: Those workloads whose pods were all ready.
                    items:
                      type: string
                    type: array
                  healthySince:
                    description: Since when the new nodes and the workloads have all been healthy.
                    format: date-time
                    nullable: true
                    type: string
                  passed:
                    default: false
                    description: Whether the batch has passed. Its old nodes are then terminated.
                    type: boolean
                  replacements:
                    additionalProperties:
                      type: string
                    default: {}
                    description: >-
                      The replacement NodeClaims, each with the reason that it failed, or an empty
                      string.
                    type: object
                  startedAt:
                    description: When its nodes were chosen.
                    format: date-time
                    type: string
                  surged:
                    default: []
                    description: >-
                      The old NodeClaims that are drained only after their replacements are
                      initialized.
                    items:
                      type: string
                    type: array
                  unsurged:
                    default: []
                    description: The old NodeClaims that are drained without waiting for a replacement.
                    items:
                      type: string
                    type: array
                  workloads:
                    additionalProperties:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    default: {}
                    description: How many pods of each workload on the old nodes were ready, by `NAMESPACE/NAME`.
                    type: object
                required:
                - startedAt
                type: object
              batches:
                default: 0
                description: How many batches have begun.
                format: uint32
                minimum: 0.0
                type: integer
              canaryPassed:
                default: false
                description: Whether a node of that class has passed as the canary.
                type: boolean
              changesClass:
                default: false
                description: |-
                  Whether that class revision is new to the pool. If so, it is rejected if the rollout fails
                  or is undone.
                type: boolean
              changesTemplate:
                description: |-
                  A hash of the pool's template, if that is new to the pool. It is then rejected if the
                  rollout fails or is undone.
                type: string
              classRevision:
                default: ""
                description: The revision of the node class that it rolls out.
                type: string
              conditions:
                default: []
                description: "`Complete` is true once it has succeeded."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              failure:
                description: Why a batch failed. It is cleared when `spec.attempt` is increased.
                nullable: true
                type: string
              finishedAt:
                description: When it ended.
                format: date-time
                nullable: true
                type: string
              message:
                default: ""
                description: What it is doing or waiting for, or why it ended.
                type: string
              phase:
                default: Pending
                description: The rollout's phase.
                enum:
                - Pending
                - Canary
                - Rolling
                - Paused
                - Succeeded
                - Failed
                - Aborted
                - Undone
                - Superseded
                type: string
              remaining:
                default: 0
                description: How many nodes it has yet to replace.
                format: uint32
                minimum: 0.0
                type: integer
              replaced:
                default: 0
                description: How many nodes it has replaced.
                format: uint32
                minimum: 0.0
                type: integer
              templateRevision:
                default: ""
                description: The revision of the pool's template that it rolls out.
                type: string
            type: object
        required:
        - spec
        title: NodeRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionpauses.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: DisruptionPause
    plural: disruptionpauses
    singular: disruptionpause
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodePool
      name: Pool
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Stops rollouts, expiry, consolidation and scale-down. Launches, interruptions
          and repair continue.
        properties:
          spec:
            properties:
              nodePool:
                description: "The pool whose voluntary disruptions are paused. Unset: every pool."
                nullable: true
                type: string
              reason:
                description: Why disruption is paused, as a note for other operators.
                maxLength: 500
                minLength: 1
                type: string
              until:
                description: "When the pause ends. Unset: it lasts until it is deleted."
                format: date-time
                nullable: true
                type: string
            required:
            - reason
            type: object
        required:
        - spec
        title: DisruptionPause
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - doverlay
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.weight
      name: Weight
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Changes the price, or declares extended resources, of the nodes that meet its
          requirements.
        properties:
          spec:
            properties:
              capacity:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,4})?$
                  x-kubernetes-int-or-string: true
                description: |-
                  Extended resources and huge pages that such a node will offer. What a node of the same pool
                  and type has reported counts instead.
                type: object
              price:
                description: The instance's price in US dollars an hour, such as `"0.25"`.
                maxLength: 32
                nullable: true
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              priceAdjustment:
                description: >-
                  A change to the instance's price, such as `"-15%"` or `"+0.10"`. A price never
                  falls below 0.
                maxLength: 32
                nullable: true
                pattern: ^[+-][0-9]*\.?[0-9]+%?$
                type: string
              requirements:
                default: []
                description: |-
                  The overlay applies to a node that meets all of these. For `capacity`, requirements on the
                  zone and the capacity type are taken to be met.
                items:
                  description: A condition on one node label.
                  properties:
                    key:
                      description: A node label.
                      maxLength: 317
                      minLength: 1
                      type: string
                    minValues:
                      description: >-
                        Each launch must offer EC2 instance types that span at least this many values
                        of the key.
                      format: uint32
                      maximum: 50.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    operator:
                      description: How the label's value is compared with `values`.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: None for `Exists` and `DoesNotExist`, and one whole number for a comparison.
                      items:
                        maxLength: 63
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: operator In needs at least one value
                    rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                  - message: operators Gt, Lt, Gte and Lte take one whole number, in quotes
                    rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                  - message: minValues is larger than the number of values; add values or lower it
                    rule: >-
                      self.operator != 'In' || !has(self.minValues) || (has(self.values) &&
                      size(self.values) >= self.minValues)
                maxItems: 100
                type: array
              weight:
                description: |-
                  Where overlays disagree on the price or on a resource, the highest weight wins, and then the
                  first name in the alphabet. Unset counts as 0.
                format: uint32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
            type: object
            x-kubernetes-validations:
            - message: set price or priceAdjustment, not both
              rule: "!has(self.price) || !has(self.priceAdjustment)"
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false while the overlay has a mistake, and is therefore not applied."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NodeOverlay
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commitments.drover.dev
spec:
  group: drover.dev
  names:
    categories:
    - drover
    kind: Commitment
    plural: commitments
    shortNames:
    - dcommit
    singular: commitment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.usedPercentage
      name: Used%
      type: integer
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          The part of a Savings Plan or of Reserved Instances that this cluster may count
          on. drover fills it before it buys anything else.
        properties:
          spec:
            properties:
              count:
                description: How many Reserved Instances.
                format: uint32
                maximum: 100000.0
                minimum: 1.0
                nullable: true
                type: integer
              discountPercentage:
                description: |-
                  How far its rates are below the on-demand prices, where the plan's own are not known.
                  Unset: 0.
                format: double
                maximum: 99.0
                minimum: 0.0
                nullable: true
                type: number
              dollarsPerHour:
                description: |-
                  For a Savings Plan: the amount, in US dollars an hour at the plan's rates. For Reserved
                  Instances: what they cost together. Unset for those: the list price less
                  `discountPercentage`.
                format: double
                maximum: 1000000.0
                minimum: 0.0
                nullable: true
                type: number
              family:
                description: The instance family of an `EC2InstanceSavingsPlan`, such as `m6i`.
                nullable: true
                type: string
              instanceType:
                description: The type of Reserved Instances.
                nullable: true
                type: string
              savingsPlanID:
                description: >-
                  A Savings Plan's id. With it, the coordinator reads the plan's true rates from
                  AWS.
                maxLength: 128
                minLength: 1
                nullable: true
                type: string
              type:
                description: The kind of commitment.
                enum:
                - ReservedInstances
                - EC2InstanceSavingsPlan
                - ComputeSavingsPlan
                type: string
              until:
                description: "When it ends. Unset: it lasts until it is deleted."
                format: date-time
                nullable: true
                type: string
              zone:
                description: |-
                  The zone of zonal Reserved Instances, which cover only their own type there. Unset: they
                  cover any size of their family in any zone, or their own type if it has an accelerator.
                nullable: true
                type: string
            required:
            - type
            type: object
            x-kubernetes-validations:
            - message: >-
                ReservedInstances need instanceType and count, and a Savings Plan needs
                dollarsPerHour
              rule: "self.type == 'ReservedInstances' ? has(self.instanceType) && has(self.count) : has(self.dollarsPerHour)"
            - message: an EC2InstanceSavingsPlan needs a family, and no other type takes one
              rule: (self.type == 'EC2InstanceSavingsPlan') == has(self.family)
          status:
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready` is false once it has ended, or while it has a mistake. It is then not counted on."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: A human-readable cause and fix.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition was computed from.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: A machine-readable reason in CamelCase.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              rates:
                additionalProperties:
                  format: double
                  type: number
                description: >-
                  The plan's rate for each instance type, in US dollars an hour, as last read
                  from AWS.
                type: object
                x-kubernetes-map-type: atomic
              usedPercentage:
                description: How much of it drover's nodes use.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: Commitment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
