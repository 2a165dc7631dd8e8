# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one replica that is down is a warning, and all of them an outage
    interval: 1m
    input_series:
      - series: up{job="spanlease-broker", instance="a"}
        values: 1x10 0x10
      - series: up{job="spanlease-broker", instance="b"}
        values: 0x21
    alert_rule_test:
      - {eval_time: 4m, alertname: SpanleaseReplicaDown, exp_alerts: []}
      - eval_time: 10m
        alertname: SpanleaseReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker, instance: b}
            exp_annotations: {summary: "The replica b does not answer."}
      - {eval_time: 10m, alertname: SpanleaseNoBroker, exp_alerts: []}
      - eval_time: 13m
        alertname: SpanleaseNoBroker
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker}
            exp_annotations: {summary: "No broker answers."}
      - {eval_time: 13m, alertname: SpanleaseReplicaDown, exp_alerts: []}

  - name: brokers that have left service discovery are an outage too
    interval: 1m
    input_series:
      - series: up{job="spanlease-agent", instance="hq"}
        values: 1x5
    alert_rule_test:
      - eval_time: 2m
        alertname: SpanleaseNoBroker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No broker answers."}

  - name: a database that is back at the next scrape raises nothing
    interval: 1m
    input_series:
      - series: spanlease_database_up{job="spanlease-broker", instance="a"}
        values: 1 0 1 0 0
    alert_rule_test:
      - {eval_time: 1m, alertname: SpanleaseDatabaseDown, exp_alerts: []}
      - eval_time: 4m
        alertname: SpanleaseDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker, instance: a}
            exp_annotations: {summary: "The replica a cannot use its database."}

  - name: a takeover raises nothing, and a leader that is stuck does
    interval: 1m
    input_series:
      - series: spanlease_planning_steps_total{job="spanlease-broker", instance="a"}
        values: 0+300x3 0x12
      - series: spanlease_planning_steps_total{job="spanlease-broker", instance="b"}
        values: 0x3 300+300x4 1500x7
    alert_rule_test:
      - {eval_time: 8m, alertname: SpanleaseNotPlanning, exp_alerts: []}
      - eval_time: 12m
        alertname: SpanleaseNotPlanning
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker}
            exp_annotations: {summary: "No replica is planning."}

  - name: failed requests count, and refusals and health checks do not
    interval: 1m
    input_series:
      - series: spanlease_http_requests_total{job="spanlease-broker", instance="a", operation="other", status="503"}
        values: 0+600x40
      - series: spanlease_http_requests_total{job="spanlease-broker", instance="a", operation="get_task", status="404"}
        values: 0+90x40
      - series: spanlease_http_requests_total{job="spanlease-broker", instance="b", operation="get_task", status="500"}
        values: 0x20 10+10x19
    alert_rule_test:
      - {eval_time: 20m, alertname: SpanleaseApiErrors, exp_alerts: []}
      - eval_time: 40m
        alertname: SpanleaseApiErrors
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "10% of the requests to the API fail."}

  - name: slow reads count, and a slow listing of files does not
    interval: 1m
    input_series:
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="list_files", le="1.0"}
        values: 0x40
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="list_files", le="10.0"}
        values: 0+50x40
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="list_files", le="+Inf"}
        values: 0+50x40
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="get_task", le="1.0"}
        values: 0+100x20 2090+90x19
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="get_task", le="10.0"}
        values: 0+100x40
      - series: spanlease_http_request_duration_seconds_bucket{job="spanlease-broker", instance="a", operation="get_task", le="+Inf"}
        values: 0+100x40
    alert_rule_test:
      - {eval_time: 20m, alertname: SpanleaseApiSlow, exp_alerts: []}
      - eval_time: 40m
        alertname: SpanleaseApiSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "More than 1% of the API's reads take over a second."}

  - name: a backlog is not multiplied by the replicas
    interval: 1m
    input_series:
      - series: spanlease_webhook_deliveries_pending{job="spanlease-broker", instance="a"}
        values: 600x35 1200x35
      - series: spanlease_webhook_deliveries_pending{job="spanlease-broker", instance="b"}
        values: 600x35 1200x35
    alert_rule_test:
      - {eval_time: 35m, alertname: SpanleaseWebhookBacklog, exp_alerts: []}
      - eval_time: 70m
        alertname: SpanleaseWebhookBacklog
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "1200 webhook deliveries are still being tried."}

  - name: a broker that stays behind is overloaded
    interval: 1m
    input_series:
      - series: spanlease_planning_lag_seconds{job="spanlease-broker", instance="a"}
        values: 0 5 0 5x5
    alert_rule_test:
      - {eval_time: 3m, alertname: SpanleaseOverloaded, exp_alerts: []}
      - eval_time: 6m
        alertname: SpanleaseOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "The broker is behind with its work, and refuses new tasks."}

  - name: a risk has time to pass, and a missed deadline has none
    interval: 1m
    input_series:
      - series: spanlease_tasks_at_risk{job="spanlease-broker", instance="a"}
        values: 0 2x10
      - series: spanlease_tasks_at_risk{job="spanlease-broker", instance="b"}
        values: 0 2x10
      - series: spanlease_tasks_late{job="spanlease-broker", instance="a"}
        values: 0x9 1
      - series: spanlease_tasks_late{job="spanlease-broker", instance="b"}
        values: 0x9 1
    alert_rule_test:
      - {eval_time: 5m, alertname: SpanleaseTasksAtRisk, exp_alerts: []}
      - eval_time: 7m
        alertname: SpanleaseTasksAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "Tasks whose promise is not guaranteed: 2."}
      - {eval_time: 9m, alertname: SpanleaseTransfersLate, exp_alerts: []}
      - eval_time: 10m
        alertname: SpanleaseTransfersLate
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker}
            exp_annotations: {summary: "Transfers that are past their deadline: 1."}

  - name: a task that is set aside is counted once
    interval: 1m
    input_series:
      - series: spanlease_tasks_set_aside{job="spanlease-broker", instance="a"}
        values: 0 0 1
      - series: spanlease_tasks_set_aside{job="spanlease-broker", instance="b"}
        values: 0 0 1
    alert_rule_test:
      - {eval_time: 1m, alertname: SpanleaseTasksSetAside, exp_alerts: []}
      - eval_time: 2m
        alertname: SpanleaseTasksSetAside
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker}
            exp_annotations: {summary: "Tasks that are set aside, because their records cannot be read: 1."}

  - name: a controller that does not answer is named once
    interval: 1m
    input_series:
      - series: spanlease_controller_up{job="spanlease-broker", instance="a", controller="carrier"}
        values: 1 0x5
      - series: spanlease_controller_up{job="spanlease-broker", instance="b", controller="carrier"}
        values: 1 0x5
      - series: spanlease_controller_up{job="spanlease-broker", instance="a", controller="campus"}
        values: 1x6
    alert_rule_test:
      - {eval_time: 2m, alertname: SpanleaseControllerDown, exp_alerts: []}
      - eval_time: 4m
        alertname: SpanleaseControllerDown
        exp_alerts:
          - exp_labels: {severity: critical, job: spanlease-broker, controller: carrier}
            exp_annotations: {summary: "The controller carrier does not answer."}

  - name: a link that is reported down is not suspect as well
    interval: 1m
    input_series:
      - series: spanlease_link_down{job="spanlease-broker", instance="a", link="north"}
        values: 0 1x5
      - series: spanlease_link_suspect{job="spanlease-broker", instance="a", link="north"}
        values: 0 1x5
      - series: spanlease_link_down{job="spanlease-broker", instance="a", link="south"}
        values: 0x6
      - series: spanlease_link_suspect{job="spanlease-broker", instance="a", link="south"}
        values: 0 1x5
      - series: spanlease_link_down{job="spanlease-broker", instance="a", link="east"}
        values: 0x6
      - series: spanlease_link_suspect{job="spanlease-broker", instance="a", link="east"}
        values: 0x6
    alert_rule_test:
      - {eval_time: 1m, alertname: SpanleaseLinkDown, exp_alerts: []}
      - {eval_time: 2m, alertname: SpanleaseLinkSuspect, exp_alerts: []}
      - eval_time: 5m
        alertname: SpanleaseLinkDown
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker, link: north}
            exp_annotations: {summary: "The link north is down, by its controller's report."}
      - eval_time: 5m
        alertname: SpanleaseLinkSuspect
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker, link: south}
            exp_annotations: {summary: "Agents get nothing over the link south, which nobody has reported down."}

  - name: a gateway has time to reboot
    interval: 1m
    input_series:
      - series: spanlease_agents{job="spanlease-broker", instance="a", state="online"}
        values: 5 4x15
      - series: spanlease_agents{job="spanlease-broker", instance="a", state="offline"}
        values: 0 1x15
    alert_rule_test:
      - {eval_time: 10m, alertname: SpanleaseAgentsOffline, exp_alerts: []}
      - eval_time: 12m
        alertname: SpanleaseAgentsOffline
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-broker}
            exp_annotations: {summary: "Enrolled agents that are offline: 1."}

  - name: an agent is missed whether it is cut off or dead
    interval: 1m
    input_series:
      - series: up{job="spanlease-agent", instance="hq"}
        values: 1x10
      - series: spanlease_agent_connected{job="spanlease-agent", instance="hq"}
        values: 1 0x9
      - series: up{job="spanlease-agent", instance="aidc"}
        values: 1 0x9
      - series: up{job="spanlease-agent", instance="lab"}
        values: 1x10
      - series: spanlease_agent_connected{job="spanlease-agent", instance="lab"}
        values: 1x10
    alert_rule_test:
      - {eval_time: 5m, alertname: SpanleaseAgentDisconnected, exp_alerts: []}
      - eval_time: 7m
        alertname: SpanleaseAgentDisconnected
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-agent, instance: aidc}
            exp_annotations: {summary: "The agent aidc is down, or has no connection to the broker."}
          - exp_labels: {severity: warning, job: spanlease-agent, instance: hq}
            exp_annotations: {summary: "The agent hq is down, or has no connection to the broker."}

  - name: loss counts only if it is heavy and data is being sent
    interval: 1m
    input_series:
      - series: spanlease_agent_sent_packets_total{job="spanlease-agent", instance="hq"}
        values: 0+100000x20
      - series: spanlease_agent_lost_packets_total{job="spanlease-agent", instance="hq"}
        values: 0+10000x20
      - series: spanlease_agent_send_bits_per_second{job="spanlease-agent", instance="hq"}
        values: 20000000x20
      - series: spanlease_agent_sent_packets_total{job="spanlease-agent", instance="aidc"}
        values: 0+100000x20
      - series: spanlease_agent_lost_packets_total{job="spanlease-agent", instance="aidc"}
        values: 0+1000x20
      - series: spanlease_agent_send_bits_per_second{job="spanlease-agent", instance="aidc"}
        values: 20000000x20
      - series: spanlease_agent_sent_packets_total{job="spanlease-agent", instance="idle"}
        values: 0+100000x20
      - series: spanlease_agent_lost_packets_total{job="spanlease-agent", instance="idle"}
        values: 0+50000x20
      - series: spanlease_agent_send_bits_per_second{job="spanlease-agent", instance="idle"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 5m, alertname: SpanleasePacketLoss, exp_alerts: []}
      - eval_time: 20m
        alertname: SpanleasePacketLoss
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-agent, instance: hq}
            exp_annotations: {summary: "The agent hq loses 10% of its packets."}

  - name: one cut that takes many paths is no flapping
    interval: 1m
    input_series:
      - series: spanlease_agent_path_failures_total{job="spanlease-agent", instance="hq"}
        values: 0+2x40
      - series: spanlease_agent_path_failures_total{job="spanlease-agent", instance="aidc"}
        values: 0x15 40x25
    alert_rule_test:
      - {eval_time: 15m, alertname: SpanleasePathsFlapping, exp_alerts: []}
      - eval_time: 25m
        alertname: SpanleasePathsFlapping
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-agent, instance: hq}
            exp_annotations: {summary: "The paths of the agent hq keep failing."}
      - eval_time: 32m
        alertname: SpanleasePathsFlapping
        exp_alerts:
          - exp_labels: {severity: warning, job: spanlease-agent, instance: hq}
            exp_annotations: {summary: "The paths of the agent hq keep failing."}
