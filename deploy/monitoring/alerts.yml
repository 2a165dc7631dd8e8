# Every replica reports the same tasks, links, agents and controllers, so those are taken once for each job.
groups:
  - name: spanlease-broker
    rules:
      - alert: SpanleaseNoBroker
        expr: max by (job) (up{job=~"spanlease-broker.*"}) == 0 or absent(up{job=~"spanlease-broker.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No broker answers.
      - alert: SpanleaseReplicaDown
        expr: up{job=~"spanlease-broker.*"} == 0 and on (job) max by (job) (up) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} does not answer.
      - alert: SpanleaseDatabaseDown
        expr: spanlease_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The replica {{ $labels.instance }} cannot use its database.
      # Steps, and not the leader's flag, so that a leader that is stuck counts too.
      - alert: SpanleaseNotPlanning
        expr: sum by (job) (rate(spanlease_planning_steps_total[2m])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is planning.
      # The operation "other" takes in the health checks.
      - alert: SpanleaseApiErrors
        expr: |
          sum by (job) (rate(spanlease_http_requests_total{operation!="other", status=~"5.."}[5m]))
            / sum by (job) (rate(spanlease_http_requests_total{operation!="other"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests to the API fail.'
      # Listing files waits for an agent and its storage.
      - alert: SpanleaseApiSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(
            spanlease_http_request_duration_seconds_bucket{operation=~"(get|list)_.*", operation!="list_files"}[5m]
          ))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of the API's reads take over a second.
      - alert: SpanleaseOverloaded
        expr: max by (job) (spanlease_planning_lag_seconds) > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The broker is behind with its work, and refuses new tasks.
      - alert: SpanleaseWebhookBacklog
        expr: max by (job) (spanlease_webhook_deliveries_pending) > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} webhook deliveries are still being tried.'

  - name: spanlease-network
    rules:
      - alert: SpanleaseTasksAtRisk
        expr: max by (job) (spanlease_tasks_at_risk) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Tasks whose promise is not guaranteed: {{ $value }}.'
      - alert: SpanleaseTransfersLate
        expr: max by (job) (spanlease_tasks_late) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Transfers that are past their deadline: {{ $value }}.'
      - alert: SpanleaseTasksSetAside
        expr: max by (job) (spanlease_tasks_set_aside) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Tasks that are set aside, because their records cannot be read: {{ $value }}.'
      - alert: SpanleaseControllerDown
        expr: max by (job, controller) (spanlease_controller_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The controller {{ $labels.controller }} does not answer.
      - alert: SpanleaseLinkDown
        expr: max by (job, link) (spanlease_link_down) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The link {{ $labels.link }} is down, by its controller's report.
      - alert: SpanleaseLinkSuspect
        expr: max by (job, link) (spanlease_link_suspect) == 1 unless max by (job, link) (spanlease_link_down) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Agents get nothing over the link {{ $labels.link }}, which nobody has reported down.
      - alert: SpanleaseAgentsOffline
        expr: max by (job) (spanlease_agents{state="offline"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Enrolled agents that are offline: {{ $value }}.'

  - name: spanlease-agent
    rules:
      - alert: SpanleaseAgentDisconnected
        expr: spanlease_agent_connected == 0 or up{job=~"spanlease-agent.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} is down, or has no connection to the broker.
      # An agent that sends only heartbeats loses a large part of them on one dead path.
      - alert: SpanleasePacketLoss
        expr: |
          rate(spanlease_agent_lost_packets_total[5m]) / rate(spanlease_agent_sent_packets_total[5m]) > 0.05
            and spanlease_agent_send_bits_per_second > 1e6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent {{ $labels.instance }} loses {{ $value | humanizePercentage }} of its packets.
      - alert: SpanleasePathsFlapping
        expr: increase(spanlease_agent_path_failures_total[15m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The paths of the agent {{ $labels.instance }} keep failing.
