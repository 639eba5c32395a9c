groups:
  - name: gsi-back-pressure
    rules:
      - alert: GsiBackPressure
        expr: sum by (run, table, index) (increase(gsi_refused_writes_total{index!="", index!="(unattributed)"}[30s])) > 0
        labels: {severity: warning, source: run}
        annotations:
          summary: "Back-pressure from {{ $labels.index }} is throttling writes to {{ $labels.table }}"

      - alert: GsiBackPressure
        expr: >-
          sum by (table, index) (increase(
            gsi_canary_throttled_requests_total{index!="", index!="(unattributed)", operation!="Query"}[5m]
          )) > 0
        labels: {severity: critical, source: canary}
        annotations:
          summary: "Back-pressure from {{ $labels.index }} is throttling writes to {{ $labels.table }}"

      - alert: GsiBackPressure
        expr: sum by (table, index) (increase(gsi_cloudwatch_throttle_events_total{index!="", direction="write"}[5m])) > 0
        labels: {severity: critical, source: cloudwatch}
        annotations:
          summary: "Writes to {{ $labels.index }} are throttled, so writes to {{ $labels.table }} may be throttled too"

  - name: gsi-lag
    rules:
      # No probe completes while an index is stalled, so only gsi_oldest_unseen_seconds detects a stall.
      - alert: GsiLagHigh
        expr: >-
          max by (run, table, index) (gsi_recent_lag_quantile_seconds{quantile="0.9"}) > 1
          or max by (run, table, index) (gsi_oldest_unseen_seconds) > 10
        for: 10s
        labels: {severity: warning, source: run}
        annotations:
          summary: "{{ $labels.index }} is more than a second behind {{ $labels.table }}"

      # A quantile is NaN if too many probes are censored, which means the lag is too long to measure. x != x matches NaN.
      - alert: GsiLagHigh
        expr: >-
          max by (table, index) (gsi_canary_recent_lag_quantile_seconds{quantile="0.9"}) > 1
          or max by (table, index) (
            gsi_canary_recent_lag_quantile_seconds{quantile="0.9"} != gsi_canary_recent_lag_quantile_seconds
            and ignoring (quantile) gsi_canary_recent_lag_samples > 0
          )
        for: 1m
        labels: {severity: warning, source: canary}
        annotations:
          summary: "{{ $labels.index }} is more than a second behind {{ $labels.table }}"

  - name: gsi-collector
    rules:
      - alert: GsiCollectorStalled
        expr: max by (table, source) (gsi_collector_data_age_seconds > 3 * gsi_collector_interval_seconds + 120)
        labels: {severity: warning}
        annotations:
          summary: "The collector for {{ $labels.table }} receives no {{ $labels.source }} data"

      # Disposable tables are excluded: they are deleted after their run, and their collector is expected to stop.
      - alert: GsiCollectorGone
        expr: >-
          count by (table) (last_over_time(gsi_collector_interval_seconds{table!~".+-gsih-.+"}[1h]))
          unless count by (table) (gsi_collector_interval_seconds)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The collector for {{ $labels.table }} has stopped responding"
