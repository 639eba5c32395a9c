"""Builds the Live run dashboard, which shows the verdict, timeline, capacity and load generator health of one run."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode

from .live_capacity import build_capacity_annotations, build_capacity_panels
from .panels import (
    UNIT_COUNT,
    UNIT_PER_SECOND,
    UNIT_RATIO,
    UNIT_SECONDS,
    ColorThresholds,
    add_rows,
    build_label_variable,
    build_lag_heatmap_panel,
    build_last_value_query,
    build_stat_panel,
    build_time_series_panel,
    create_dashboard,
    label_table_series,
)
from .run_queries import INDEX_MATCHERS, RUN_MATCHER, build_rate_query

_RED_IF_NONZERO: ColorThresholds = {None: "green", 1: "red"}


def _build_summary_panels() -> list[object]:
    severity = build_last_value_query(f"gsi_run_severity{{{RUN_MATCHER}}}")
    accepted_ratio = build_last_value_query(f"gsi_accepted_ratio{{{RUN_MATCHER}}}")
    stale_read_ratio = build_last_value_query(f"gsi_stale_read_ratio{{{INDEX_MATCHERS}}}")
    lag_p99 = build_last_value_query(f'gsi_propagation_lag_quantile_seconds{{{INDEX_MATCHERS}, quantile="0.99"}}')
    throttled_requests = build_last_value_query(f"gsi_throttled_requests_total{{{INDEX_MATCHERS}}}")
    dropped_arrivals = build_last_value_query(f'gsi_arrivals_total{{{RUN_MATCHER}, outcome="dropped"}}')
    lost_flows = build_last_value_query(f'gsi_flows_total{{{RUN_MATCHER}, outcome="failed"}}')
    is_valid = build_last_value_query(f"gsi_run_valid{{{RUN_MATCHER}}}")
    return [
        build_stat_panel(
            "Verdict",
            "Available when the run ends. The terminal summary and the report list the reasons.",
            "none",
            f"max by (verdict) ({severity})",
            {None: "green", 1: "orange", 2: "red"},
            legend="{{verdict}}",
        )
        .text_mode(BigValueTextMode.NAME)
        .color_mode(BigValueColorMode.BACKGROUND)
        .no_value("not ended")
        .span(20)
        .height(3),
        build_stat_panel(
            "Run",
            "Available when the run ends. For an invalid run, `problems` in result.json lists the reasons.",
            "none",
            f"max({is_valid})",
            {None: "red", 1: "text"},
            value_labels={0: "invalid", 1: "valid"},
            nan_label="not ended",
        ).height(3),
        build_stat_panel(
            "Writes accepted",
            "Share of writes that the table accepted, over the whole run. Lag is not measured for throttled writes.",
            UNIT_RATIO,
            f"max({accepted_ratio})",
            {None: "red", 0.99: "orange", 0.999: "green"},
        ),
        build_stat_panel(
            "Stale reads",
            "Share of the queries sent immediately after a write that did not reflect the write, over the whole run.",
            UNIT_RATIO,
            f"max by (index) ({stale_read_ratio})",
            {None: "green", 0.1: "orange", 0.5: "red"},
            legend="{{index}}",
        ),
        build_stat_panel(
            "Lag p99",
            "Time until 99% of writes are visible, over the whole run. Unknown if too many probes are censored.",
            UNIT_SECONDS,
            f"max by (index) ({lag_p99})",
            {None: "green", 0.25: "orange", 1: "red"},
            legend="{{index}}",
        ),
        build_stat_panel(
            "Throttled requests",
            "Total for the run, including probes. The throttles panel below breaks it down by index and reason.",
            UNIT_COUNT,
            f"sum(max by (index, operation, reason) ({throttled_requests}))",
            _RED_IF_NONZERO,
        ),
        build_stat_panel(
            "Arrivals dropped",
            "Arrivals that the load generator did not start. If above zero, the load was lower than planned.",
            UNIT_COUNT,
            f"max({dropped_arrivals})",
            _RED_IF_NONZERO,
        ),
        build_stat_panel(
            "Flows lost",
            "Total for the run: flows whose request was still throttled, in conflict or failing at its last attempt.",
            UNIT_COUNT,
            f"sum(max by (flow) ({lost_flows}))",
            _RED_IF_NONZERO,
        ),
    ]


def _build_timeline_panels() -> list[object]:
    stale_reads = f'gsi_immediate_reads_total{{{INDEX_MATCHERS}, outcome=~"missing|outdated|ghost"}}'
    conclusive_reads = f'gsi_immediate_reads_total{{{INDEX_MATCHERS}, outcome!="inconclusive"}}'
    throttles = build_rate_query(f"gsi_throttled_requests_total{{{INDEX_MATCHERS}}}", "index, reason")
    ever_throttled = f"sum by (index, reason) (gsi_throttled_requests_total{{{INDEX_MATCHERS}}}) > 0"
    return [
        build_time_series_panel(
            "Offered and accepted load",
            "Accepted writes should equal attempted writes. The rest were throttled, rejected, in conflict or failed.",
            UNIT_PER_SECOND,
            {
                "arrivals offered": build_rate_query(f'gsi_arrivals_total{{{RUN_MATCHER}, outcome="planned"}}'),
                "writes attempted": build_rate_query(f"gsi_writes_total{{{RUN_MATCHER}}}"),
                "writes accepted": build_rate_query(f'gsi_writes_total{{{RUN_MATCHER}, outcome="accepted"}}'),
            },
        ),
        build_time_series_panel(
            "Throttles by index and reason",
            "A reason that starts with IndexWrite is back-pressure: the index caused a table write to be throttled.",
            UNIT_PER_SECOND,
            {
                "all": build_rate_query(f"gsi_throttled_requests_total{{{INDEX_MATCHERS}}}"),
                "{{index}} {{reason}}": label_table_series(f"({throttles}) and ({ever_throttled})"),
            },
        ),
        build_time_series_panel(
            "Lag quantiles",
            "From probes that ended in the preceding 5 seconds. Too low while lag grows; see the oldest unseen write.",
            UNIT_SECONDS,
            {"{{index}} {{quantile}}": f'gsi_recent_lag_quantile_seconds{{{INDEX_MATCHERS}, quantile!="0.999"}}'},
        ),
        build_lag_heatmap_panel(
            "Lag heatmap",
            "Probes completed per second, in lag buckets that double. A second band indicates a hot key or slow index.",
            build_rate_query(f"gsi_propagation_lag_seconds_bucket{{{INDEX_MATCHERS}}}", "le"),
        ),
        build_time_series_panel(
            "Oldest unseen write",
            "The earliest indicator of a backlog: it rises while an index falls behind, before any write is throttled.",
            UNIT_SECONDS,
            {"{{index}}": f"max by (index) (gsi_oldest_unseen_seconds{{{INDEX_MATCHERS}}})"},
        ),
        build_time_series_panel(
            "Stale reads by type",
            "Missing: a new entry is absent. Outdated: an entry has old content. Ghost: a removed entry is returned.",
            UNIT_RATIO,
            {
                "{{index}} {{outcome}}": f"sum by (index, outcome) (delta({stale_reads}[$__rate_interval]))"
                f" / on (index) group_left sum by (index) (delta({conclusive_reads}[$__rate_interval]))"
            },
        ),
    ]


def _build_flow_panels() -> list[object]:
    lost_flows = f'gsi_flows_total{{{RUN_MATCHER}, outcome="failed"}}'
    return [
        build_time_series_panel(
            "Lost flows",
            "Flows whose request was still throttled, in conflict or failing at its last attempt.",
            UNIT_PER_SECOND,
            {"{{flow}}": build_rate_query(lost_flows, "flow")},
            span=8,
        ),
        build_time_series_panel(
            "Retry load",
            "Requests that repeated an earlier attempt. The capacity panels show the units that they ask for.",
            UNIT_PER_SECOND,
            {
                "all requests, with probes": build_rate_query(f"gsi_request_duration_seconds_count{{{RUN_MATCHER}}}"),
                "retries": build_rate_query(f"gsi_retried_requests_total{{{RUN_MATCHER}}}"),
            },
            span=8,
        ),
        build_time_series_panel(
            "Transaction conflicts",
            "Item writes that failed because a concurrent transaction held an item. More capacity does not help.",
            UNIT_PER_SECOND,
            {"writes in conflict": build_rate_query(f'gsi_writes_total{{{RUN_MATCHER}, outcome="conflicted"}}')},
            span=8,
        ),
    ]


def _build_worker_health_panels() -> list[object]:
    duration_sum = f"sum(delta(gsi_request_duration_seconds_sum{{{RUN_MATCHER}}}[$__rate_interval]))"
    request_count = f"sum(delta(gsi_request_duration_seconds_count{{{RUN_MATCHER}}}[$__rate_interval]))"
    return [
        build_time_series_panel(
            "Measurement delays",
            "A lag must be well above both series to be distinguishable from the harness's own delay.",
            UNIT_SECONDS,
            {
                "event-loop delay, median": f"max(gsi_generator_delay_seconds{{{RUN_MATCHER}}})",
                "round trip, mean": f"{duration_sum} / {request_count}",
            },
        ),
        build_time_series_panel(
            "Dropped arrivals and failed requests",
            "Both should stay at zero. Throttles and transaction conflicts are not counted here.",
            UNIT_PER_SECOND,
            {
                "arrivals dropped": build_rate_query(f'gsi_arrivals_total{{{RUN_MATCHER}, outcome="dropped"}}'),
                "requests failed": build_rate_query(f"gsi_failed_requests_total{{{RUN_MATCHER}}}"),
            },
        ),
    ]


def build_dashboard() -> Dashboard:
    description = "Real-time metrics of one gsi-harness run."
    run_series = 'gsi_run_seconds_total{design=~"$design", table=~"$table"}'
    builder = (
        create_dashboard("gsi-live-run", "GSI: Live run", description, time_range="5m", refresh="2s")
        .with_variable(build_label_variable("design", "gsi_run_seconds_total"))
        .with_variable(build_label_variable("table", 'gsi_run_seconds_total{design=~"$design"}'))
        .with_variable(build_label_variable("run", run_series, is_multi_value=False))
        .with_variable(build_label_variable("index", f"gsi_stale_read_ratio{{{RUN_MATCHER}}}"))
        .annotations(build_capacity_annotations())
    )
    return add_rows(
        builder,
        {
            "Verdict": _build_summary_panels(),
            "Timeline": _build_timeline_panels(),
            "Capacity": build_capacity_panels(),
            "Flows and retries": _build_flow_panels(),
            "Load generator health": _build_worker_health_panels(),
        },
    )
