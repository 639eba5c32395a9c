"""Builds the Designs dashboard, which compares live runs, saved runs and the designs of a comparison."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from .panels import (
    UNIT_COUNT,
    UNIT_DOLLARS,
    UNIT_MULTIPLIER,
    UNIT_PER_SECOND,
    UNIT_RATIO,
    UNIT_SECONDS,
    add_rows,
    build_bar_gauge_panel,
    build_label_variable,
    build_last_value_query,
    create_dashboard,
)

RUN_MATCHERS = 'run=~"$run", design=~"$design", table=~"$table"'
# Every legend includes the target, so that a simulated value cannot be mistaken for a measured one.
_RUN_LEGEND = "{{design}} ({{target}}, {{run}})"
_INDEX_LEGEND = "{{design}} {{index}} ({{target}}, {{run}})"


def _build_metric_query(metric: str, *matchers: str) -> str:
    """Return a query for the last value of `metric` by run, design and index, joined with the run's target label."""
    all_matchers = ", ".join((RUN_MATCHERS, *matchers))
    values = build_last_value_query(f"{metric}{{{all_matchers}}}")
    run_info = build_last_value_query(f"gsi_run_info{{{RUN_MATCHERS}}}")
    targets = f"max by (run, design, target) ({run_info})"
    return f"max by (run, design, index) ({values}) * on (run, design) group_left (target) {targets}"


def _build_outcome_panels() -> list[object]:
    index_matcher = 'index=~"$index"'
    lag_p99 = _build_metric_query("gsi_propagation_lag_quantile_seconds", index_matcher, 'quantile="0.99"')
    return [
        build_bar_gauge_panel(
            "Writes accepted",
            "Check this first: lag is measured only for accepted writes, not for throttled ones.",
            UNIT_RATIO,
            f"sort_desc({_build_metric_query('gsi_accepted_ratio')})",
            _RUN_LEGEND,
            {None: "red", 0.99: "orange", 0.999: "green"},
        ),
        build_bar_gauge_panel(
            "Writes throttled by each index",
            "Share of the table's writes that were throttled because of the index.",
            UNIT_RATIO,
            f"sort({_build_metric_query('gsi_refused_ratio', index_matcher)})",
            _INDEX_LEGEND,
        ),
        build_bar_gauge_panel(
            "Lag p99",
            "Time until 99% of accepted writes are visible in the index. Unknown if too many probes are censored.",
            UNIT_SECONDS,
            f"sort({lag_p99})",
            _INDEX_LEGEND,
        ),
        build_bar_gauge_panel(
            "Stale reads",
            "Share of the queries sent immediately after a write that did not reflect the write.",
            UNIT_RATIO,
            f"sort({_build_metric_query('gsi_stale_read_ratio', index_matcher)})",
            _INDEX_LEGEND,
        ),
        build_bar_gauge_panel(
            "Write amplification",
            "Write units of the table and its indexes per write unit of the table. 1 means no index writes.",
            UNIT_MULTIPLIER,
            f"sort({_build_metric_query('gsi_write_amplification_ratio')})",
            _RUN_LEGEND,
        ),
        build_bar_gauge_panel(
            "Cost per million arrivals",
            "Excludes probes. Throttled writes are not billed, so the cost of a throttled design is understated.",
            UNIT_DOLLARS,
            f"sort({_build_metric_query('gsi_cost_per_million_arrivals_dollars')})",
            _RUN_LEGEND,
        ),
        build_bar_gauge_panel(
            "Validity",
            "Exclude invalid runs from the comparison. Unknown until the run has ended.",
            "none",
            _build_metric_query("gsi_run_valid"),
            _RUN_LEGEND,
            {None: "red", 1: "green"},
            value_labels={0: "invalid", 1: "valid"},
        ).span(24),
    ]


def _build_flow_panels() -> list[object]:
    return [
        build_bar_gauge_panel(
            "Flows completed",
            "Share of the finished flows that did not fail, after any retries. A rejected condition is not a failure.",
            UNIT_RATIO,
            f"sort_desc({_build_metric_query('gsi_completed_ratio')})",
            _RUN_LEGEND,
            {None: "red", 0.99: "orange", 0.999: "green"},
        ),
        build_bar_gauge_panel(
            "Flows lost",
            "Flows whose request was still throttled, in conflict or failing at its last attempt, at full scale.",
            UNIT_COUNT,
            f"sort({_build_metric_query('gsi_lost_flows')})",
            _RUN_LEGEND,
            {None: "green", 1: "red"},
        ),
        build_bar_gauge_panel(
            "Flow latency p99",
            "Of the slowest flow, with its retries and without its wait steps. Lost flows are not included.",
            UNIT_SECONDS,
            f"sort({_build_metric_query('gsi_flow_latency_p99_seconds')})",
            _RUN_LEGEND,
        ),
        build_bar_gauge_panel(
            "Cost of the load",
            "Requests, provisioned capacity by the second, and warming, at full scale. Compare it with the flows lost.",
            UNIT_DOLLARS,
            f"sort({_build_metric_query('gsi_load_cost_dollars')})",
            _RUN_LEGEND,
        ),
    ]


def _build_comparison_panels() -> list[object]:
    return [
        build_bar_gauge_panel(
            "Rank",
            "1 is best, and designs that tie share a rank.",
            "none",
            f"sort({_build_metric_query('gsi_design_rank')})",
            _RUN_LEGEND,
        ).span(8),
        build_bar_gauge_panel(
            "Goals",
            "Whether every seed met every goal of the scenario.",
            "none",
            f"sort_desc({_build_metric_query('gsi_design_passed')})",
            _RUN_LEGEND,
            {None: "red", 1: "green"},
            value_labels={0: "missed", 1: "met"},
        ).span(8),
        build_bar_gauge_panel(
            "Highest sustained rate",
            "Arrivals per second. Unknown if the rate search was skipped or found no limit.",
            UNIT_PER_SECOND,
            f"sort_desc({_build_metric_query('gsi_design_max_arrivals_per_second')})",
            _RUN_LEGEND,
        ).span(8),
    ]


def build_dashboard() -> Dashboard:
    description = "Every run in the time range. `gsi-harness dashboards --load` adds saved ones and comparisons."
    builder = (
        create_dashboard("gsi-designs", "GSI: Designs", description, time_range="3h", refresh="5s")
        .with_variable(build_label_variable("run", "gsi_run_info"))
        .with_variable(build_label_variable("design", 'gsi_run_info{run=~"$run"}'))
        .with_variable(build_label_variable("table", 'gsi_run_info{run=~"$run", design=~"$design"}'))
        .with_variable(build_label_variable("index", f"gsi_stale_read_ratio{{{RUN_MATCHERS}}}"))
    )
    return add_rows(
        builder,
        {
            "Runs and designs": _build_outcome_panels(),
            "Flows and cost": _build_flow_panels(),
            "Loaded comparisons only": _build_comparison_panels(),
        },
    )
