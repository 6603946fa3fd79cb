# Run with `promtool test rules alerts.test.yml`. Each alert is shown silent, and firing.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a step stops returning
    interval: 1m
    input_series:
      - series: connector_job_state{job="orders",instance="a",state="stuck"}
        values: 0x5 1x10
    alert_rule_test:
      - eval_time: 5m
        alertname: ConnectorJobStuck
      - eval_time: 9m
        alertname: ConnectorJobStuck
        exp_alerts:
          - exp_labels: { job: orders, instance: a, state: stuck, severity: critical }
            exp_annotations:
              summary: A step of orders on a doesn't return.

  - name: the running copy dies, and its standby does not take over
    interval: 1m
    input_series:
      - series: connector_job_state{job="orders",instance="a",state="running"}
        values: 1x10 stale
      - series: connector_job_state{job="orders",instance="b",state="running"}
        values: 0x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConnectorNoCopyRunning
      - eval_time: 17m
        alertname: ConnectorNoCopyRunning
        exp_alerts:
          - exp_labels: { job: orders, severity: critical }
            exp_annotations:
              summary: No copy of orders is running.

  - name: the only copy dies, beside a target of another kind that is down
    interval: 1m
    input_series:
      - series: connector_job_state{job="orders",instance="a",state="running"}
        values: 1x10 stale
      - series: up{job="orders",instance="a"}
        values: 1x10 0x20
      - series: up{job="printer",instance="c"}
        values: 0x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConnectorNoCopyRunning
      - eval_time: 17m
        alertname: ConnectorNoCopyRunning
        exp_alerts:
          - exp_labels: { job: orders, severity: critical }
            exp_annotations:
              summary: No copy of orders is running.

  - name: a split falls behind
    interval: 1m
    input_series:
      - series: connector_lag_seconds{job="orders",instance="a",connector="kafka",source="in",split="in-0"}
        values: 0+60x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConnectorLagging
      - eval_time: 17m
        alertname: ConnectorLagging
        exp_alerts:
          - exp_labels: { job: orders, source: in, severity: warning }
            exp_annotations:
              summary: orders is over 5 minutes behind in, or can't reach it.

  - name: a split is held while the watermark moves, and then while it stands
    interval: 1m
    input_series:
      - series: connector_split_paused{job="orders",instance="a",connector="kafka",source="in",split="in-0"}
        values: 1x40
      - series: connector_watermark_seconds{job="orders",instance="a",connector="kafka",source="in"}
        values: 0+60x15 900x25
    alert_rule_test:
      - eval_time: 15m
        alertname: ConnectorSplitsHeld
      - eval_time: 27m
        alertname: ConnectorSplitsHeld
        exp_alerts:
          - exp_labels: { job: orders, instance: a, severity: warning }
            exp_annotations:
              summary: One split of orders holds the others. The log names it.

  - name: the sink stalls, which is no fault of a split
    interval: 1m
    input_series:
      - series: connector_outstanding_records{job="orders",instance="a",connector="kafka",sink="main"}
        values: 500x40
      - series: connector_records_out_total{job="orders",instance="a",connector="kafka",sink="main"}
        values: 0+100x10 1000x30
      - series: connector_backpressure_seconds_total{job="orders",instance="a",connector="kafka",sink="main"}
        values: 0+6x10 120+60x30
      - series: connector_split_paused{job="orders",instance="a",connector="kafka",source="in",split="in-0"}
        values: 1x40
      - series: connector_watermark_seconds{job="orders",instance="a",connector="kafka",source="in"}
        values: 900x40
    alert_rule_test:
      - eval_time: 10m
        alertname: ConnectorSinkStalled
      - eval_time: 17m
        alertname: ConnectorSinkStalled
        exp_alerts:
          - exp_labels: { job: orders, instance: a, connector: kafka, sink: main, severity: critical }
            exp_annotations:
              summary: The sink main of orders stores nothing.
      - eval_time: 20m
        alertname: ConnectorBackpressure
      - eval_time: 35m
        alertname: ConnectorBackpressure
        exp_alerts:
          - exp_labels: { job: orders, instance: a, connector: kafka, sink: main, severity: warning }
            exp_annotations:
              summary: orders spends its time waiting for the sink main.
      - eval_time: 35m
        alertname: ConnectorSplitsHeld

  - name: a sink with nothing to write is not stalled
    interval: 1m
    input_series:
      - series: connector_outstanding_records{job="orders",instance="a",connector="kafka",sink="main"}
        values: 0x20
      - series: connector_records_out_total{job="orders",instance="a",connector="kafka",sink="main"}
        values: 1000x20
    alert_rule_test:
      - eval_time: 20m
        alertname: ConnectorSinkStalled

  - name: checkpoints fail
    interval: 1m
    input_series:
      - series: connector_checkpoint_age_seconds{job="orders",instance="a"}
        values: 5x10 60+60x30
      - series: connector_checkpoints_failed_total{job="orders",instance="a"}
        values: 0x10 1+1x30
    alert_rule_test:
      - eval_time: 10m
        alertname: ConnectorCheckpointsFailing
      - eval_time: 12m
        alertname: ConnectorCheckpointsFailing
        exp_alerts:
          - exp_labels: { job: orders, instance: a, severity: warning }
            exp_annotations:
              summary: A checkpoint of orders has failed.
      - eval_time: 20m
        alertname: ConnectorCheckpointOld
      - eval_time: 30m
        alertname: ConnectorCheckpointOld
        exp_alerts:
          - exp_labels: { job: orders, instance: a, severity: warning }
            exp_annotations:
              summary: The last checkpoint of orders is over 15 minutes old.

  - name: one record is refused
    interval: 1m
    input_series:
      - series: connector_send_errors_total{job="orders",instance="a",connector="kafka",sink="main"}
        values: 0x10 1x30
    alert_rule_test:
      - eval_time: 12m
        alertname: ConnectorRecordsRefused
        exp_alerts:
          - exp_labels: { job: orders, instance: a, connector: kafka, sink: main, severity: warning }
            exp_annotations:
              summary: The sink main of orders has refused records.
      - eval_time: 30m
        alertname: ConnectorRecordsRefused

  - name: a first loss and a second are each told for a while
    interval: 1m
    input_series:
      - series: connector_data_loss_total{job="orders",instance="a",connector="kafka",source="in",split="in-0"}
        values: _x10 1x30 2x10
    alert_rule_test:
      - eval_time: 5m
        alertname: ConnectorDataLoss
      - eval_time: 12m
        alertname: ConnectorDataLoss
        exp_alerts:
          - exp_labels: { job: orders, source: in, severity: critical }
            exp_annotations:
              summary: orders has skipped records that in no longer had.
      - eval_time: 35m
        alertname: ConnectorDataLoss
      - eval_time: 45m
        alertname: ConnectorDataLoss
        exp_alerts:
          - exp_labels: { job: orders, source: in, severity: critical }
            exp_annotations:
              summary: orders has skipped records that in no longer had.
