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
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A Node has waited 6m 20s to be initialised.
              runbook: docs/runbooks.md#musternodesstuck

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
