# Alerts for rillway. Name this file under `rule_files` in Prometheus's configuration, and fit the thresholds to the job.
groups:
  - name: rillway
    rules:
      - alert: RillwayQueryFailed
        expr: rillway_query_failed == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.query }} has failed"
          description: Its page and its log have the error.

      - alert: RillwayQueryKeepsFailing
        expr: increase(rillway_failures_total[15m]) > 3
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.query }} fails again after each restart"
          description: Its page and its log have the error.

      # The age of the checkpoint also grows while a query has no input, which is no fault.
      - alert: RillwayCommitsStalled
        expr: rillway_pending_age_seconds > 300 + 2 * rillway_period_seconds
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.query }} has work under way and commits nothing"
          description: Look in its log for a source, sink or checkpoint that cannot be reached.

      - alert: RillwayBacklogGrowing
        expr: min_over_time(rillway_source_backlog[15m]) > 0 and deriv(rillway_source_backlog[15m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.query }} falls behind {{ $labels.source }}"
          description: Input comes faster than it is read. The epoch's phases show where the time goes.

      - alert: RillwayWatermarkHeld
        expr: >
          rillway_source_silence_seconds > 600 and rillway_source_holds_watermark == 1
          and on (job, instance, query) rillway_input_rate > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The silent source {{ $labels.source }} holds back the watermark of {{ $labels.query }}"
          description: No window closes until it has a row. Set idle_timeout on it.

      - alert: RillwayWatermarkHeldByPartition
        expr: >
          rillway_partition_silence_seconds > 600 and rillway_partition_holds_watermark == 1
          and on (job, instance, query) rillway_input_rate > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.source }} holds back the watermark of {{ $labels.query }}"
          description: No window closes until it has a row. Set idle_timeout on its source.

      - alert: RillwayWatermarkInFuture
        expr: rillway_watermark_lag_seconds < -3600
        labels:
          severity: critical
        annotations:
          summary: "A row from the future has moved the watermark of {{ $labels.query }}"
          description: Rows of the present are now late. Reset the watermark, and set max_future on the source.

      - alert: RillwayLateRows
        expr: >
          sum without (node, operator) (rate(rillway_late_rows_total[10m])) > 0.01 * rate(rillway_input_rows_total[10m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.query }} drops more than 1% of its rows as late"
          description: A longer DELAY takes such rows in, and a late_rows sink keeps them.

      - alert: RillwayBadRows
        expr: rate(rillway_source_bad_rows_total[10m]) > 0.01 * rate(rillway_source_rows_total[10m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.query }} skips more than 1% of the records of {{ $labels.source }}"
          description: A dead_letter sink keeps each with the reason.

      - alert: RillwayStateGrowing
        expr: >
          min_over_time(rillway_state_bytes[1h]) > 1.5 * max_over_time(rillway_state_bytes[1h] offset 1d)
          and rillway_state_bytes > 1e9
        labels:
          severity: warning
        annotations:
          summary: "The state of {{ $labels.query }} has grown by half in a day"
          description: "`rillway explain` says what frees the state of {{ $labels.operator }}."
