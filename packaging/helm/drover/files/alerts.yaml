# Each expression drops the pod's labels, so that a failover does not restart an alert.
groups:
  - name: drover
    rules:
      - alert: DroverHasNoLeader
        expr: absent(drover_leader == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No drover coordinator leads, so no node is launched or replaced.
          description: Agents still drain their own nodes. Read the log of deployment/drover-coordinator.
      - alert: DroverIsNotPlanning
        expr: time() - max(drover_last_round_timestamp_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The drover leader has stopped making decisions.
          description: It cannot see all of the cluster or of AWS. Its /readyz and its log say what it lacks.
      - alert: DroverHasNoStandby
        expr: count(drover_leader) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Only one drover coordinator runs.
          description: Each replica needs a node of its own that drover does not run.
      - alert: DroverPoolIsNotReady
        expr: min by (pool) (drover_pool_condition{condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} cannot launch nodes.
          description: "`drover status` gives the cause."
      - alert: DroverCannotReadAnObject
        expr: max(drover_unreadable_objects) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: drover cannot read {{ $value }} of its objects, and leaves their nodes alone.
          description: "`drover status` names each, and the field."
      - alert: DroverRepairIsHeld
        expr: min by (pool) (drover_pool_condition{condition="RepairAllowed",reason="TooManyUnhealthy"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: drover is not repairing the nodes of the pool {{ $labels.pool }}.
          description: So many nodes are unhealthy that the cause is probably shared. The pool's RepairAllowed condition has the count.
      - alert: DroverPodsFitNowhere
        expr: max(drover_pods{state="unschedulable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No pool can give a node to {{ $value }} pods.
          description: Each pod has a NoNodePossible event with the reason.
      - alert: DroverPodsAreRefused
        expr: max(drover_pods{state="refused"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The scheduler keeps {{ $value }} pods off the nodes that drover has for them.
          description: Each pod has a RefusedByScheduler event with the scheduler's reason, and `drover status` lists them.
      - alert: DroverNodesFailToStart
        expr: sum(increase(drover_departures_total{reason=~"NeverStarted|FailedHardwareCheck"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: New instances keep being terminated before they take pods.
          description: Suspect the image, the user data, the node role's access to the cluster, or the agents' route to the coordinator.
      - alert: DroverNodeIsStuckLeaving
        expr: max by (pool) (drover_longest_departure_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node of the pool {{ $labels.pool }} has been leaving for over an hour.
          description: "`kubectl get nodeclaims.drover.dev -o wide` shows what it waits for."
      - alert: DroverAgentsAreMissing
        expr: max(drover_agents{state="missing"}) / sum(max by (state) (drover_agents)) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of drover's agents are not connected.
          description: Check that nodes reach the Service drover-agents over UDP, and `journalctl -u drover-agent` on one of them.
      - alert: DroverActionsKeepFailing
        expr: sum by (action) (rate(drover_actions_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: drover keeps failing to {{ $labels.action }}.
          description: The coordinator's log has the error. A missing IAM or RBAC right is the usual cause.
      - alert: DroverCommitmentIsUnused
        expr: max by (commitment) (drover_commitment_used_ratio) < 0.9
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The commitment {{ $labels.commitment }} is paid for and only {{ $value | humanizePercentage }} used.
          description: The pods need less than it covers, or their pools allow no on-demand node that it covers. `drover cost` shows what holds the fleet.
      - alert: DroverRolloutHasFailed
        expr: max by (pool) (drover_pool_condition{condition="RolledOut", reason="RolloutFailed"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The nodes of the pool {{ $labels.pool }} do not match its spec, as a rollout has failed or was undone.
          description: "`drover rollout status` says why. Correct or revert the pool or its class."
      - alert: DroverRolloutIsPaused
        expr: max by (pool) (drover_rollout_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The rollout of the pool {{ $labels.pool }} has been paused for an hour, with old and new nodes side by side.
          description: "`drover rollout status` says why. Resume, abort or undo it."
