# promtool test rules deploy/alerts.test.yaml
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a change of leader is quiet, and a lasting lack of one is not
    interval: 1m
    input_series:
      - series: leader_election_master_status{name="muster-operator", pod="a"}
        values: 1 1 0 0 0 0 0 0 0
      - series: leader_election_master_status{name="muster-operator", pod="b"}
        values: 0 0 0 1 1 0 0 0 0
      - series: leader_election_master_status{name="kube-scheduler"}
        values: 1x8
    alert_rule_test:
      - { alertname: MusterNoLeader, eval_time: 2m }
      - { alertname: MusterNoLeader, eval_time: 4m }
      - alertname: MusterNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: &no-leader
              summary: No Muster operator is leading, so new Nodes keep their taint.
              runbook: docs/runbooks.md#musternoleader

  - name: no pod at all is no leader
    interval: 1m
    input_series:
      - series: leader_election_master_status{name="muster-operator", pod="a"}
        values: 1 1 stale
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, name: muster-operator }
            exp_annotations: *no-leader

  - name: a long scale-up is quiet while no single Node waits long
    interval: 1m
    input_series:
      - series: muster_oldest_wait_seconds{pod="a"}
        values: 20x9 20+60x10
      - series: muster_oldest_wait_seconds{pod="b"}
        values: 0x20
    alert_rule_test:
      - { alertname: MusterNodesStuck, eval_time: 14m }
      - alertname: MusterNodesStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A Node has waited 6m 20s to be initialised.
              runbook: docs/runbooks.md#musternodesstuck

  - name: stuck Nodes page only as a share of the fleet, and never alone
    interval: 1m
    input_series:
      - { series: 'muster_nodes{cluster="few"}', values: 5000x5 }
      - { series: 'muster_nodes_stuck{cluster="few"}', values: 250x5 }
      - { series: 'muster_nodes{cluster="small"}', values: 4x5 }
      - { series: 'muster_nodes_stuck{cluster="small"}', values: 1x5 }
      - { series: 'muster_nodes{cluster="many", pod="leader"}', values: 5000x5 }
      - { series: 'muster_nodes_stuck{cluster="many", pod="leader"}', values: 0 0 500x3 }
      - { series: 'muster_nodes{cluster="many", pod="standby"}', values: 5000x5 }
      - { series: 'muster_nodes_stuck{cluster="many", pod="standby"}', values: 0x5 }
    alert_rule_test:
      - { alertname: MusterFleetStuck, eval_time: 2m }
      - alertname: MusterFleetStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, cluster: many }
            exp_annotations:
              summary: 10% of the Nodes have waited over 5 minutes to be initialised.
              runbook: docs/runbooks.md#musterfleetstuck

  - name: one instance without a Node is a ticket, and a share of all groups pages
    interval: 1m
    input_series:
      - { series: 'muster_group_instances{group="a", stage="launched"}', values: 4990x9 }
      - { series: 'muster_group_instances{group="a", stage="registered"}', values: 1x9 }
      - { series: 'muster_group_overdue_instances{group="a"}', values: 0x4 999x4 }
      - { series: 'muster_group_instances{group="b", stage="launched"}', values: 10x9 }
      - { series: 'muster_group_overdue_instances{group="b"}', values: 0 0 1x7 }
    alert_rule_test:
      - { alertname: MusterInstancesUnregistered, eval_time: 2m }
      - alertname: MusterInstancesUnregistered
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, group: b }
            exp_annotations:
              summary: "Instances of b that have had no Node for 10 minutes: 1."
              runbook: docs/runbooks.md#musterinstancesunregistered
      - { alertname: MusterFleetUnregistered, eval_time: 5m }
      - alertname: MusterFleetUnregistered
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 20% of the instances have had no Node for 10 minutes.
              runbook: docs/runbooks.md#musterfleetunregistered

  - name: throttling that comes and goes is quiet, and lasting throttling is not
    interval: 1m
    input_series:
      - series: muster_throttled_seconds{bucket="auto_scaling"}
        values: 0 60 120 0 60 120 0 60
      - series: muster_throttled_seconds{bucket="describe_instances"}
        values: 0+60x7
    alert_rule_test:
      - { alertname: MusterThrottled, eval_time: 5m }
      - alertname: MusterThrottled
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, bucket: describe_instances }
            exp_annotations:
              summary: AWS has throttled describe_instances for 7m 0s.
              runbook: docs/runbooks.md#musterthrottled

  - name: a mismatch fires once for its own cluster, and only when it lasts
    interval: 1m
    input_series:
      - series: muster_nodes_mismatched{cluster="east", pod="a"}
        values: 0 1 1 0 2x10
      - series: muster_nodes_mismatched{cluster="east", pod="b"}
        values: 0 1 1 0 2x10
      - series: muster_nodes_mismatched{cluster="west", pod="a"}
        values: 0x14
    alert_rule_test:
      - { alertname: MusterNodeMismatch, eval_time: 8m }
      - alertname: MusterNodeMismatch
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, cluster: east }
            exp_annotations:
              summary: "Nodes that contradict what EC2 says of their instance: 2."
              runbook: docs/runbooks.md#musternodemismatch

  - name: deletions that drain within two grace periods are quiet
    interval: 1m
    input_series:
      - series: muster_deletions_held_back{pod="a"}
        values: 20x4 10x4 0x4 40x20
    alert_rule_test:
      - { alertname: MusterDeletionsHeldBack, eval_time: 9m }
      - { alertname: MusterDeletionsHeldBack, eval_time: 29m }
      - alertname: MusterDeletionsHeldBack
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Nodes that look dead, but that Muster does not dare to delete: 40."
              runbook: docs/runbooks.md#musterdeletionsheldback

  - name: a replaced control-plane node is quiet, unless its gateway never starts
    interval: 1m
    input_series:
      - series: muster_gateway_requests_total{action="DescribeInstances", outcome="answered", pod="stays"}
        values: 0x60
      - series: muster_gateway_requests_total{action="DescribeInstances", outcome="answered", pod="first"}
        values: 0x4 stale
      - series: muster_gateway_requests_total{action="DescribeInstances", outcome="answered", pod="second"}
        values: _x15 0x9 stale
    alert_rule_test:
      - { alertname: MusterGatewayDown, eval_time: 14m }
      - { alertname: MusterGatewayDown, eval_time: 22m }
      - { alertname: MusterGatewayDown, eval_time: 39m }
      - alertname: MusterGatewayDown
        eval_time: 41m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Control-plane nodes that have lost their gateway: 1."
              runbook: docs/runbooks.md#mustergatewaydown

  - name: a minute's blackout is quiet, and each lasting way of not answering is not
    interval: 1m
    input_series:
      - series: muster_gateway_requests_total{instance="brief", outcome="abandoned"}
        values: 0 0 0 0 0 900x10
      - series: muster_gateway_oldest_request_age_seconds{instance="brief"}
        values: 0 0 0 0 5 65 0x10
      - series: muster_gateway_requests_total{instance="busy", outcome="answered"}
        values: 0+900x15
      - series: muster_gateway_oldest_request_age_seconds{instance="held"}
        values: 0+60x15
      - series: muster_gateway_requests_total{instance="left", outcome="abandoned"}
        values: 0+4x15
      - series: muster_gateway_requests_total{instance="full", outcome="overloaded"}
        values: 0+4x15
      - series: muster_gateway_requests_total{instance="unserved", action="other", outcome="invalid"}
        values: 0+4x15
    alert_rule_test:
      - { alertname: MusterGatewayNotAnswering, eval_time: 5m }
      - alertname: MusterGatewayNotAnswering
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: held }
            exp_annotations:
              summary: The gateway at held leaves kops-controller without answers.
              runbook: docs/runbooks.md#mustergatewaynotanswering
          - exp_labels: { severity: critical, instance: left }
            exp_annotations:
              summary: The gateway at left leaves kops-controller without answers.
              runbook: docs/runbooks.md#mustergatewaynotanswering
          - exp_labels: { severity: critical, instance: full }
            exp_annotations:
              summary: The gateway at full leaves kops-controller without answers.
              runbook: docs/runbooks.md#mustergatewaynotanswering
          - exp_labels: { severity: critical, instance: unserved }
            exp_annotations:
              summary: The gateway at unserved leaves kops-controller without answers.
              runbook: docs/runbooks.md#mustergatewaynotanswering
