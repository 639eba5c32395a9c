rule_files: [../../dashboards/prometheus/alerts.yml]
evaluation_interval: 10s

tests:
  - name: GsiBackPressure fires only for index write throttles, and resolves
    interval: 10s
    input_series:
      - {series: 'gsi_refused_writes_total{run="r", table="T", index="Hot"}', values: 0 0 5 9 9x40}
      - {series: 'gsi_refused_writes_total{run="r", table="T", index="Cool"}', values: 0x44}
      - {series: 'gsi_refused_writes_total{run="r", table="T"}', values: 0+5x44}
      - {series: 'gsi_refused_writes_total{run="r", table="T", index="(unattributed)"}', values: 0+5x44}
      - {series: 'gsi_canary_throttled_requests_total{table="T", index="Hot", operation="PutItem"}', values: 0 0 1x42}
      - {series: 'gsi_canary_throttled_requests_total{table="T", index="Cool", operation="Query"}', values: 0+1x44}
      - {series: 'gsi_cloudwatch_throttle_events_total{table="T", index="Hot", direction="write"}', values: 70 70 90x42}
      - {series: 'gsi_cloudwatch_throttle_events_total{table="T", index="Cool", direction="read"}', values: 0+1x44}
    alert_rule_test:
      - {alertname: GsiBackPressure, eval_time: 10s}
      - alertname: GsiBackPressure
        eval_time: 30s
        exp_alerts:
          - exp_labels: {severity: warning, source: run, run: r, table: T, index: Hot}
            exp_annotations: {summary: Back-pressure from Hot is throttling writes to T}
          - exp_labels: {severity: critical, source: canary, table: T, index: Hot}
            exp_annotations: {summary: Back-pressure from Hot is throttling writes to T}
          - exp_labels: {severity: critical, source: cloudwatch, table: T, index: Hot}
            exp_annotations: {summary: "Writes to Hot are throttled, so writes to T may be throttled too"}
      - {alertname: GsiBackPressure, eval_time: 7m}

  - name: GsiLagHigh fires for high lag and for lag that is too long to measure
    interval: 10s
    input_series:
      - {series: 'gsi_recent_lag_quantile_seconds{run="r", table="T", index="Slow", quantile="0.9"}', values: 0 2x20}
      - {series: 'gsi_recent_lag_quantile_seconds{run="r", table="T", index="Fine", quantile="0.9"}', values: 0.1x20}
      - {series: 'gsi_recent_lag_quantile_seconds{run="r", table="T", index="Fine", quantile="0.999"}', values: 3x20}
      - {series: 'gsi_oldest_unseen_seconds{run="r", table="T", index="Stuck"}', values: 0+8x20}
      - {series: 'gsi_canary_recent_lag_quantile_seconds{table="T", index="Slow", quantile="0.9"}', values: 2x20}
      - {series: 'gsi_canary_recent_lag_quantile_seconds{table="T", index="Fine", quantile="0.9"}', values: 0x20}
      - {series: 'gsi_canary_recent_lag_samples{table="T", index="Fine"}', values: 9x20}
      - series: gsi_canary_recent_lag_quantile_seconds{table="T", index="Stuck", quantile="0.9"}
        values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN
      - {series: 'gsi_canary_recent_lag_samples{table="T", index="Stuck"}', values: 9x20}
      - series: gsi_canary_recent_lag_quantile_seconds{table="T", index="New", quantile="0.9"}
        values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN
      - {series: 'gsi_canary_recent_lag_samples{table="T", index="New"}', values: 0x20}
    alert_rule_test:
      - {alertname: GsiLagHigh, eval_time: 10s}
      - alertname: GsiLagHigh
        eval_time: 80s
        exp_alerts:
          - exp_labels: {severity: warning, source: run, run: r, table: T, index: Slow}
            exp_annotations: {summary: Slow is more than a second behind T}
          - exp_labels: {severity: warning, source: run, run: r, table: T, index: Stuck}
            exp_annotations: {summary: Stuck is more than a second behind T}
          - exp_labels: {severity: warning, source: canary, table: T, index: Slow}
            exp_annotations: {summary: Slow is more than a second behind T}
          - exp_labels: {severity: warning, source: canary, table: T, index: Stuck}
            exp_annotations: {summary: Stuck is more than a second behind T}

  - name: collector alerts fire for outdated data and for a stopped collector
    interval: 1m
    input_series:
      - {series: 'gsi_collector_data_age_seconds{table="T", source="cloudwatch"}', values: 0+60x20}
      - {series: 'gsi_collector_interval_seconds{table="T", source="cloudwatch"}', values: 60x20}
      - {series: 'gsi_collector_data_age_seconds{table="Rare", source="cloudwatch"}', values: 0+60x20}
      - {series: 'gsi_collector_interval_seconds{table="Rare", source="cloudwatch"}', values: 3600x20}
      - {series: 'gsi_collector_interval_seconds{table="Gone", source="canary"}', values: 5 5 stale}
      - {series: 'gsi_collector_interval_seconds{table="T-gsih-20270104", source="cloudwatch"}', values: 60 60 stale}
    alert_rule_test:
      - {alertname: GsiCollectorStalled, eval_time: 5m}
      - alertname: GsiCollectorStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, source: cloudwatch, table: T}
            exp_annotations: {summary: The collector for T receives no cloudwatch data}
      - {alertname: GsiCollectorGone, eval_time: 3m}
      - alertname: GsiCollectorGone
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, table: Gone}
            exp_annotations: {summary: The collector for Gone has stopped responding}
