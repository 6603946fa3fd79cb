# Prometheus alert rules. They take the label `job` to stand for one job, and `instance` for one
# copy of it. Change the thresholds to what your job promises.
groups:
  - name: connector
    rules:
      - alert: ConnectorJobStuck
        expr: connector_job_state{state="stuck"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A step of {{ $labels.job }} on {{ $labels.instance }} doesn't return.

      # The second half covers a job whose copies can't be scraped, for a day after the last could.
      - alert: ConnectorNoCopyRunning
        expr: |
          max by (job) (connector_job_state{state="running"}) == 0
          or
          (
            max by (job) (up) == 0
            and on (job) last_over_time(connector_job_state{state="running"}[1d])
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No copy of {{ $labels.job }} is running.

      - alert: ConnectorLagging
        expr: max by (job, source) (connector_lag_seconds) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is over 5 minutes behind {{ $labels.source }}, or can't reach it."

      - alert: ConnectorSplitsHeld
        expr: |
          max by (job, instance) (connector_split_paused) == 1
          and
          max by (job, instance) (changes(connector_watermark_seconds[5m])) == 0
          unless
          max by (job, instance) (connector_outstanding_records) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: One split of {{ $labels.job }} holds the others. The log names it.

      - alert: ConnectorSinkStalled
        expr: connector_outstanding_records > 0 and rate(connector_records_out_total[2m]) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: The sink {{ $labels.sink }} of {{ $labels.job }} stores nothing.

      - alert: ConnectorBackpressure
        expr: rate(connector_backpressure_seconds_total[5m]) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} spends its time waiting for the sink {{ $labels.sink }}."

      - alert: ConnectorCheckpointOld
        expr: connector_checkpoint_age_seconds > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The last checkpoint of {{ $labels.job }} is over 15 minutes old.

      - alert: ConnectorCheckpointsFailing
        expr: increase(connector_checkpoints_failed_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A checkpoint of {{ $labels.job }} has failed.

      - alert: ConnectorRecordsRefused
        expr: increase(connector_send_errors_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The sink {{ $labels.sink }} of {{ $labels.job }} has refused records.

      # This series begins with the first loss, which `increase` would miss.
      - alert: ConnectorDataLoss
        expr: |
          count by (job, source) (
            connector_data_loss_total
            unless connector_data_loss_total == connector_data_loss_total offset 15m
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has skipped records that {{ $labels.source }} no longer had."
