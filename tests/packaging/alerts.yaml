# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../packaging/helm/drover/files/alerts.yaml]
tests:
  - name: a healthy cluster, through a failover
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 1x20 0x39}
      - {series: 'drover_leader{pod="b"}', values: 0x21 1x38}
      - {series: 'drover_last_round_timestamp_seconds{pod="a"}', values: 0+60x20 stale}
      - {series: 'drover_last_round_timestamp_seconds{pod="b"}', values: _x22 1320+60x38}
      - {series: 'drover_pool_condition{pool="web",condition="Ready",reason="Ready"}', values: 1x60}
      - {series: 'drover_pool_condition{pool="web",condition="RepairAllowed",reason="Disabled"}', values: 0x60}
      - {series: 'drover_pods{state="unschedulable"}', values: 0x60}
      - {series: 'drover_pods{state="awaiting_node"}', values: 9x60}
      - {series: 'drover_departures_total{reason="Empty"}', values: 0+1x60}
      - {series: 'drover_longest_departure_seconds{pool="web"}', values: 90x60}
      - {series: 'drover_agents{state="healthy"}', values: 99x60}
      - {series: 'drover_agents{state="missing"}', values: 1x60}
      - {series: 'drover_actions_total{action="drain_node",result="error"}', values: 0x30 1x29}
    promql_expr_test:
      - expr: &firing count by (alertname, pool, action, commitment) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []

  - name: one coordinator, which does not lead
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="DroverHasNoLeader"}', value: 1}
          - {labels: '{alertname="DroverHasNoStandby"}', value: 1}

  - name: a leader that has stopped planning
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 1x60}
      - {series: 'drover_leader{pod="b"}', values: 0x60}
      - {series: 'drover_last_round_timestamp_seconds', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="DroverIsNotPlanning"}', value: 1}

  - name: a pool in trouble
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 1x60}
      - {series: 'drover_leader{pod="b"}', values: 0x60}
      - {series: 'drover_pool_condition{pool="web",condition="Ready",reason="LaunchFailed"}', values: 0x60}
      - {series: 'drover_pool_condition{pool="web",condition="RepairAllowed",reason="TooManyUnhealthy"}', values: 0x60}
      - {series: 'drover_longest_departure_seconds{pool="web"}', values: 3000+60x60}
      - {series: 'drover_pods{state="unschedulable"}', values: 2x60}
      - {series: 'drover_pods{state="refused"}', values: 1x60}
      - {series: drover_unreadable_objects, values: 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DroverPodsAreRefused"}', value: 1}
          - {labels: '{alertname="DroverCannotReadAnObject"}', value: 1}
          - {labels: '{alertname="DroverPoolIsNotReady",pool="web"}', value: 1}
          - {labels: '{alertname="DroverRepairIsHeld",pool="web"}', value: 1}
          - {labels: '{alertname="DroverNodeIsStuckLeaving",pool="web"}', value: 1}
          - {labels: '{alertname="DroverPodsFitNowhere"}', value: 1}

  - name: nodes that cannot reach the coordinator, and a missing right
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 1x60}
      - {series: 'drover_leader{pod="b"}', values: 0x60}
      - {series: 'drover_departures_total{reason="NeverStarted"}', values: 0x10 4x49}
      - {series: 'drover_agents{state="healthy"}', values: 8x60}
      - {series: 'drover_agents{state="missing"}', values: 2x60}
      - {series: 'drover_actions_total{action="terminate_instance",result="error"}', values: 0+2x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DroverNodesFailToStart"}', value: 1}
          - {labels: '{alertname="DroverAgentsAreMissing"}', value: 1}
          - {labels: '{alertname="DroverActionsKeepFailing",action="terminate_instance"}', value: 1}

  - name: an idle commitment and a failed roll, beside one in use and one under way
    interval: 1m
    input_series:
      - {series: 'drover_leader{pod="a"}', values: 1x90}
      - {series: 'drover_leader{pod="b"}', values: 0x90}
      - {series: 'drover_commitment_used_ratio{commitment="idle"}', values: 0.5x90}
      - {series: 'drover_commitment_used_ratio{commitment="used"}', values: 0.99x90}
      - {series: 'drover_pool_condition{pool="web",condition="RolledOut",reason="RolloutFailed"}', values: 0x90}
      - {series: 'drover_pool_condition{pool="api",condition="RolledOut",reason="Rolling"}', values: 0x90}
      - {series: 'drover_rollout_paused{pool="api"}', values: 1x90}
      - {series: 'drover_rollout_paused{pool="web"}', values: 0x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="DroverCommitmentIsUnused",commitment="idle"}', value: 1}
          - {labels: '{alertname="DroverRolloutHasFailed",pool="web"}', value: 1}
          - {labels: '{alertname="DroverRolloutIsPaused",pool="api"}', value: 1}
