"""Builds the Table health dashboard, which shows the collector's and the emulator's metrics for one table."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from .panels import (
    UNIT_CAPACITY,
    UNIT_CAPACITY_PER_SECOND,
    UNIT_COUNT,
    UNIT_PER_SECOND,
    UNIT_RATIO,
    UNIT_SECONDS,
    add_rows,
    build_label_variable,
    build_time_series_panel,
    create_dashboard,
    label_table_series,
)

TABLE_MATCHER = 'table="$table"'
INDEX_MATCHERS = f'{TABLE_MATCHER}, index=~"$index"'


def _build_increase_query(series: str, group_by: str) -> str:
    return f"round(sum by ({group_by}) (increase({series}[5m])))"


def _build_capacity_panel(direction: str) -> object:
    selector = f'{{{INDEX_MATCHERS}, direction="{direction}"}}'
    return build_time_series_panel(
        f"{direction.title()} capacity",
        "1-minute mean, delayed by several minutes. Throttles well below provisioned capacity indicate a hot key.",
        UNIT_CAPACITY_PER_SECOND,
        {
            "{{index}} consumed": label_table_series(
                f"max by (index) (gsi_cloudwatch_consumed_units_per_second{selector})"
            ),
            "{{index}} provisioned": label_table_series(
                f"max by (index) (gsi_cloudwatch_provisioned_capacity_units{selector})"
            ),
        },
    )


def _build_cloudwatch_panels() -> list[object]:
    requests = f"gsi_cloudwatch_throttled_requests_total{{{TABLE_MATCHER}}}"
    causes = f"gsi_cloudwatch_throttle_events_by_cause_total{{{INDEX_MATCHERS}}}"
    events = f"gsi_cloudwatch_throttle_events_total{{{INDEX_MATCHERS}}}"
    return [
        build_time_series_panel(
            "Throttled requests per 5 minutes",
            "From CloudWatch, delayed by several minutes. This metric does not identify the index that caused them.",
            UNIT_COUNT,
            {
                "all": _build_increase_query(requests, ""),
                "{{operation}}": _build_increase_query(requests, "operation") + " > 0",
            },
        ),
        build_time_series_panel(
            "Throttle events by index and cause per 5 minutes",
            "Write events on an index are back-pressure. KeyRangeThroughput is a hot key; more capacity won't help.",
            UNIT_COUNT,
            {
                "{{index}} {{direction}}": label_table_series(_build_increase_query(events, "index, direction")),
                "{{index}} {{direction}} {{cause}}": label_table_series(
                    _build_increase_query(causes, "index, direction, cause") + " > 0"
                ),
            },
        ),
        _build_capacity_panel("write"),
        _build_capacity_panel("read"),
    ]


def _build_canary_panels() -> list[object]:
    def build_reads_query(outcome_matcher: str) -> str:
        reads = f"gsi_canary_immediate_reads_total{{{INDEX_MATCHERS}, {outcome_matcher}}}"
        return f"sum by (index) (increase({reads}[10m]))"

    missing_reads = build_reads_query('outcome="missing"')
    conclusive_reads = build_reads_query('outcome!="inconclusive"')
    lag_quantiles = f'gsi_canary_recent_lag_quantile_seconds{{{INDEX_MATCHERS}, quantile=~"0.5|0.9"}}'
    oldest_unseen = f"gsi_canary_oldest_unseen_seconds{{{INDEX_MATCHERS}}}"
    return [
        build_time_series_panel(
            "Canary lag",
            "Over the last 10 minutes, and only for the partitions that canaries are written to. A gap means unknown.",
            UNIT_SECONDS,
            {"{{index}} {{quantile}}": lag_quantiles},
        ),
        build_time_series_panel(
            "Oldest unseen canary",
            "Rises as soon as an index falls behind, up to the probe timeout.",
            UNIT_SECONDS,
            {"{{index}}": f"max by (index) (max_over_time({oldest_unseen}[$__rate_interval]))"},
        ),
        build_time_series_panel(
            "Canary stale reads",
            "Share of the last 10 minutes' canaries that a query sent immediately after the write did not return.",
            UNIT_RATIO,
            {"{{index}}": f"{missing_reads} / {conclusive_reads}"},
            span=8,
        ),
        build_time_series_panel(
            "Canary writes per 5 minutes",
            "Puts and deletes. When they are throttled, the application's writes to the table are throttled too.",
            UNIT_COUNT,
            {"{{outcome}}": _build_increase_query(f"gsi_canary_writes_total{{{TABLE_MATCHER}}}", "outcome")},
            span=8,
        ),
        build_time_series_panel(
            "Age of the collector's data",
            "A sawtooth is normal. If a series keeps rising, the panels of that source are out of date.",
            UNIT_SECONDS,
            {"{{source}}": f"max by (source) (gsi_collector_data_age_seconds{{{TABLE_MATCHER}}})"},
            span=8,
        ),
    ]


def _build_emulator_panels() -> list[object]:
    write_rate = (
        f'rate(gsi_emulator_consumed_capacity_units_total{{{INDEX_MATCHERS}, direction="write"}}[$__rate_interval])'
    )
    limit = 'gsi_emulator_partition_limit_units{direction="write"}'
    throttles = f"rate(gsi_emulator_partition_throttles_total{{{INDEX_MATCHERS}}}[$__rate_interval])"
    return [
        build_time_series_panel(
            "Partition heat",
            "WCU as a share of the partition limit. One partition at 100% while others are idle indicates a hot key.",
            UNIT_RATIO,
            {
                "{{index}} {{partition}}": label_table_series(
                    f"max by (index, partition) ({write_rate} / on (instance) group_left {limit})"
                )
            },
            span=8,
        ),
        build_time_series_panel(
            "Index backlog",
            "Write units queued for an index. Lag grows with the backlog; a full buffer throttles table writes.",
            UNIT_CAPACITY,
            {
                "{{index}}": f"sum by (index) (gsi_emulator_backlog_units{{{INDEX_MATCHERS}}})",
                "{{index}} buffer": f"max by (index) (gsi_emulator_buffer_units{{{INDEX_MATCHERS}}})",
            },
            span=8,
        ),
        build_time_series_panel(
            "Throttles counted by the emulator",
            "The reference value for the throttle counts of a run or of the canaries.",
            UNIT_PER_SECOND,
            {"{{index}}": label_table_series(f"sum by (index) ({throttles})")},
            span=8,
        ),
    ]


def build_dashboard() -> Dashboard:
    description = "One table's metrics from `gsi-harness collect` and the emulator. A row without a source is empty."
    metric_name_matcher = (
        '__name__=~"gsi_cloudwatch_throttle_events_total|gsi_canary_recent_lag_samples|gsi_emulator_partitions"'
    )
    builder = (
        create_dashboard("gsi-table-health", "GSI: Table health", description, time_range="30m", refresh="5s")
        .with_variable(build_label_variable("table", f"{{{metric_name_matcher}}}", is_multi_value=False))
        .with_variable(build_label_variable("index", f"{{{metric_name_matcher}, {TABLE_MATCHER}}}"))
    )
    return add_rows(
        builder,
        {
            "CloudWatch": _build_cloudwatch_panels(),
            "Canaries": _build_canary_panels(),
            "Emulator": _build_emulator_panels(),
        },
    )
