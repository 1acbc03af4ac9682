# Prometheus alerting rules. Each has a section of the same name in docs/runbooks.md.
groups:
  - name: muster
    rules:
      - alert: MusterNoLeader
        expr: |
          max by (cluster) (leader_election_master_status{name="muster-operator"}) == 0
          or absent(leader_election_master_status{name="muster-operator"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No Muster operator is leading, so new Nodes keep their taint.
          runbook: docs/runbooks.md#musternoleader
      - alert: MusterNodesStuck
        expr: max by (cluster) (muster_oldest_wait_seconds) > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A Node has waited {{ $value | humanizeDuration }} to be initialised.
          runbook: docs/runbooks.md#musternodesstuck
      - alert: MusterFleetStuck
        # A single Node is no outage, however small the fleet.
        expr: |
          max by (cluster) (muster_nodes_stuck) / max by (cluster) (muster_nodes) > 0.05
          and max by (cluster) (muster_nodes_stuck) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the Nodes have waited over 5 minutes to be initialised."
          runbook: docs/runbooks.md#musterfleetstuck
      - alert: MusterInstancesUnregistered
        expr: max by (cluster, group) (muster_group_overdue_instances) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Instances of {{ $labels.group }} that have had no Node for 10 minutes: {{ $value }}."
          runbook: docs/runbooks.md#musterinstancesunregistered
      - alert: MusterFleetUnregistered
        expr: |
          sum by (cluster) (max by (cluster, group) (muster_group_overdue_instances))
          / sum by (cluster) (max by (cluster, group) (muster_group_instances{stage="launched"})) > 0.05
          and sum by (cluster) (max by (cluster, group) (muster_group_overdue_instances)) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the instances have had no Node for 10 minutes."
          runbook: docs/runbooks.md#musterfleetunregistered
      - alert: MusterThrottled
        expr: max by (cluster, bucket) (muster_throttled_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: AWS has throttled {{ $labels.bucket }} for {{ $value | humanizeDuration }}.
          runbook: docs/runbooks.md#musterthrottled
      - alert: MusterNodeMismatch
        expr: max by (cluster) (muster_nodes_mismatched) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that contradict what EC2 says of their instance: {{ $value }}."
          runbook: docs/runbooks.md#musternodemismatch
      - alert: MusterDeletionsHeldBack
        # Longer than the default grace period, in which a deletion is held back as a matter of course.
        expr: max by (cluster) (muster_deletions_held_back) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that look dead, but that Muster does not dare to delete: {{ $value }}."
          runbook: docs/runbooks.md#musterdeletionsheldback
      - alert: MusterGatewayDown
        # A pod that never starts has no series, so this compares with how many there have been.
        # The series counted is one that each pod has, and only while it serves a gateway.
        expr: |
          max_over_time(count by (cluster) (muster_gateway_requests_total{action="DescribeInstances",outcome="answered"})[6h:1m])
          - count by (cluster) (muster_gateway_requests_total{action="DescribeInstances",outcome="answered"}) > 0
        # Longer than it takes to replace a control-plane node.
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "Control-plane nodes that have lost their gateway: {{ $value }}."
          runbook: docs/runbooks.md#mustergatewaydown
      - alert: MusterGatewayNotAnswering
        # A booting node hangs up after 15 s, and only kops's node controller waits for longer.
        expr: |
          max by (cluster, instance) (muster_gateway_oldest_request_age_seconds) > 60
          or sum by (cluster, instance) (rate(muster_gateway_requests_total{outcome="abandoned"}[3m])) > 0
          or sum by (cluster, instance) (rate(muster_gateway_requests_total{outcome="overloaded"}[3m])) > 0
          or sum by (cluster, instance) (rate(muster_gateway_requests_total{action="other"}[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The gateway at {{ $labels.instance }} leaves kops-controller without answers.
          runbook: docs/runbooks.md#mustergatewaynotanswering
