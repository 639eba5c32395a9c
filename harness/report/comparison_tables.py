"""Build the tables of a comparison's report, and the view of each design with its charts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from harness.report import run_charts
from harness.report.axes import build_count_axis, build_lag_axis
from harness.report.capacity_charts import CapacitySection, build_capacity_sections
from harness.report.cells import Cell, ReportTable, Row, build_table
from harness.report.comparison_verdict import build_outcome_cell, list_design_statements
from harness.report.cost_text import format_small_dollars
from harness.report.formatting import (
    MISSING_VALUE,
    format_dollars,
    format_duration,
    format_latency,
    format_number,
    format_share,
)
from harness.report.index_cells import (
    NOT_MEASURED,
    QUANTILE_LABELS,
    build_lag_cell,
    build_stale_rate_cell,
    has_few_samples,
    is_observed,
)
from harness.report.load_summary import COMPLETION_METRICS, MIN_DRAIN_SECONDS
from harness.report.statements import Statement
from harness.report.svg import Chart
from harness.results.comparison import ActivityMetrics, Comparison, DesignSummary, ShardSearchResult
from harness.results.flow_limits import format_completed_share
from harness.results.run import Result
from harness.results.scaling import to_full_scale
from harness.scenario.model.retry import RetryPolicy
from harness.units import format_lag, format_ms

METHOD_NOTES = [
    "Designs that meet the goals come first, the cheapest first unless it scans the whole table. The others are "
    "ordered by accepted share, so none can win on lag by having its writes throttled. A difference within the spread "
    "between seeds is a tie.",
    "A sustained rate is that of the middle one of many random key placements, on the partitions that the table starts "
    "with: no buffer, burst capacity, split or on-demand growth counts.",
    "Throttled writes cost nothing, so a throttled design looks cheaper than it would be if it worked.",
]
_TEXT_COLUMNS = (0, 1, 2)
_NAME_COLUMN = 1
_MAX_COUNTER_TABLE_COLUMNS = 6


@dataclass(frozen=True)
class DesignView:
    summary: DesignSummary
    anchor: str
    outcome: Cell
    statements: list[Statement]
    result: Result
    """The median run by accepted share, at full scale."""
    charts: list[Chart]
    capacity: CapacitySection


def has_model_lag(comparison: Comparison) -> bool:
    return all(design.result.lag_source == "model" for design in comparison.designs)


def _format_anchor(design: DesignSummary) -> str:
    return f"design-{design.name.encode().hex()}"


def _format_rate(rate: float | None) -> str:
    return MISSING_VALUE if rate is None else f"{format_number(rate)}/s"


def _format_seed_range(design: DesignSummary, metric: str, format_value: Callable[[float], str]) -> str:
    """Return the range of `metric` over the seeds, or "" if it has none or both ends round to the same text."""
    seed_range = design.spread.get(metric)
    if seed_range is None:
        return ""
    low = format_value(seed_range.low)
    high = format_value(seed_range.high)
    return "" if low == high else f"{low} to {high}"


def _build_metric_cell(
    design: DesignSummary,
    metric: str,
    format_value: Callable[[float], str],
    missing_text: str = MISSING_VALUE,
    bar_max: float = 0,
) -> Cell:
    """Return the cell for the field `metric` of `design`. `bar_max` is the value of a full bar; 0 omits the bar."""
    if (value := getattr(design, metric)) is None:
        return Cell(missing_text)
    return Cell(
        format_value(value),
        _format_seed_range(design, metric, format_value),
        bar_fraction=value / bar_max if bar_max else None,
    )


def _build_worst_lag_cell(design: DesignSummary) -> Cell:
    if not (names := run_charts.sort_indexes_by_lag(design.indexes)):
        return Cell(MISSING_VALUE if design.indexes else "no index")
    if design.lag_p99_ms is None:
        return Cell(NOT_MEASURED)
    slowest_index = design.indexes[names[0]]
    cell = _build_metric_cell(design, "lag_p99_ms", partial(format_lag, resolution_ms=slowest_index.lag_resolution_ms))
    return replace(cell, has_few_samples=has_few_samples(slowest_index.lag_samples, "p99"))


def _build_leading_cells(design: DesignSummary, max_rate: float) -> Row:
    """Return the columns that the full and the compact ranking share. A `max_rate` of 0 omits the rate's bar."""
    missing_stale_rate = NOT_MEASURED if any(map(is_observed, design.indexes.values())) else MISSING_VALUE
    return [
        ("rank", f"{design.rank} (tie)" if design.tied_with else str(design.rank)),
        ("design", Cell(design.name, anchor=_format_anchor(design))),
        ("goals", build_outcome_cell(design)),
        ("writes accepted", _build_metric_cell(design, "accepted_share", format_share, bar_max=1)),
        ("lag p99", _build_worst_lag_cell(design)),
        ("stale reads", _build_metric_cell(design, "stale_read_rate", format_share, missing_text=missing_stale_rate)),
        ("sustains", _build_metric_cell(design, "max_rate", _format_rate, bar_max=max_rate)),
    ]


def _build_cost_cells(design: DesignSummary, comparison: Comparison) -> Row:
    row = [("a million arrivals", _build_metric_cell(design, "cost_per_million", format_dollars))]
    if any(summary.load_cost for summary in comparison.designs):
        row.append(("whole load", _build_metric_cell(design, "load_cost", format_small_dollars)))
    return row


def _is_completion_relevant(design: DesignSummary) -> bool:
    """Return True if `design` lost flows or may retry requests, or has a goal for completion or flow latency."""
    if design.completed_share is None:
        return False
    retry_policy = RetryPolicy.model_validate(design.result.resolved_scenario.get("retry", {}))
    has_goal = any(check.metric in COMPLETION_METRICS for check in design.checks)
    return has_goal or bool(design.lost_flows) or retry_policy.max_attempts > 1


def _build_flow_cells(design: DesignSummary, comparison: Comparison) -> Row:
    """Return the cells of `design` for completion, conflicts and retries, each if it applies to any design."""
    designs = comparison.designs
    row = []
    if any(map(_is_completion_relevant, designs)):
        row += [
            ("flows completed", _build_metric_cell(design, "completed_share", format_completed_share)),
            ("flows lost", _build_metric_cell(design, "lost_flows", format_number)),
            ("completed flows' p99", _build_metric_cell(design, "flow_latency_ms", format_ms)),
        ]
    if any(summary.conflict_share for summary in designs):
        row.append(("transaction conflicts", _build_metric_cell(design, "conflict_share", format_share)))
    if any(summary.retry_load for summary in designs):
        row.append(("retries add", _build_metric_cell(design, "retry_load", format_share)))
    return row


def _build_drain_cells(design: DesignSummary) -> Row:
    return [("time to drain", _build_metric_cell(design, "drain_s", format_duration))]


def _build_counter_cells(design: DesignSummary, comparison: Comparison) -> Row:
    """Return a cell of `design` for every counter that any design of `comparison` has."""
    row = []
    for name in dict.fromkeys(name for summary in comparison.designs for name in summary.counters):
        seed_range = _format_seed_range(design, f"counters.{name}", format_number)
        row.append((f"count of {name}", Cell(format_number(design.counters.get(name, 0)), seed_range)))
    return row


def build_ranking_table(comparison: Comparison) -> ReportTable | None:
    max_rate = max((design.max_rate or 0 for design in comparison.designs), default=0)
    rows = (
        [
            *_build_leading_cells(design, max_rate),
            ("first throttle", _build_metric_cell(design, "first_throttle_s", format_duration, missing_text="never")),
            *_build_drain_cells(design),
        ]
        for design in comparison.designs
    )
    return build_table(rows, _TEXT_COLUMNS, _NAME_COLUMN)


def build_flow_table(comparison: Comparison) -> ReportTable | None:
    """Return the table of completion, conflicts and retries, or None if none of them applies to any design."""
    return build_table(
        [("design", design.name), *cells]
        for design in comparison.designs
        if (cells := _build_flow_cells(design, comparison))
    )


def build_cost_table(comparison: Comparison) -> ReportTable | None:
    return build_table(
        [
            ("design", design.name),
            ("write amplification", _build_metric_cell(design, "write_amplification", "{:.2f}x".format)),
            ("read fan-out", _build_metric_cell(design, "read_fan_out", format_number)),
            ("units a read", _build_metric_cell(design, "read_units", format_number)),
            ("read p99", _build_metric_cell(design, "read_latency_ms", format_ms)),
            ("completed flows' p99", _build_metric_cell(design, "flow_latency_ms", format_ms)),
            *_build_cost_cells(design, comparison),
        ]
        for design in comparison.designs
    )


def build_counter_tables(comparison: Comparison) -> list[ReportTable]:
    """Return the counters, split into as many tables as are needed to fit the width of a printed page."""
    if not any(design.counters for design in comparison.designs):
        return []
    rows = ([("design", design.name), *_build_counter_cells(design, comparison)] for design in comparison.designs)
    table = build_table(rows)
    return table.split_columns(_MAX_COUNTER_TABLE_COLUMNS) if table else []


def build_compact_table(comparison: Comparison) -> ReportTable | None:
    has_backlog = any((design.drain_s or 0) >= MIN_DRAIN_SECONDS for design in comparison.designs)
    rows = (
        [
            *_build_leading_cells(design, 0),
            *(_build_drain_cells(design) if has_backlog else ()),
            *_build_flow_cells(design, comparison),
            *_build_cost_cells(design, comparison),
            *_build_counter_cells(design, comparison),
        ]
        for design in comparison.designs
    )
    return build_table(rows, _TEXT_COLUMNS, _NAME_COLUMN)


def build_shard_table(search: ShardSearchResult) -> ReportTable | None:
    max_rate = max((trial.max_rate or 0 for trial in search.trials), default=0)
    rows: list[Row] = []
    for trial in search.trials:
        bar_fraction = trial.max_rate / max_rate if trial.max_rate else trial.max_rate
        rows.append(
            [
                ("shards", f"{trial.shards:,}"),
                ("outcome", Cell("passed", severity="good") if trial.passed else Cell("failed", severity="bad")),
                ("sustains", Cell(_format_rate(trial.max_rate), bar_fraction=bar_fraction)),
                ("finding", trial.text),
            ]
        )
    return build_table(rows, text_columns=(0, 1, 3))


def build_index_table(design: DesignSummary) -> ReportTable | None:
    return build_table(
        [
            ("index", name),
            ("writes throttled", format_share(index.refused_share)),
            ("stale reads", build_stale_rate_cell(index)),
            *((f"lag {label}", build_lag_cell(index, quantile)) for quantile, label in QUANTILE_LABELS.items()),
            ("lag samples", f"{index.lag_samples:,}"),
            ("write units an arrival", format_number(index.write_units_per_arrival)),
        ]
        for name, index in design.indexes.items()
    )


def build_activity_table(design: DesignSummary) -> ReportTable | None:
    def build_row(name: str, activity_type: str, activity: ActivityMetrics) -> Row:
        return [
            ("each time it ran", Cell(name, activity_type)),
            ("served", format_share(activity.served_share)),
            ("latency p99", format_latency(activity.latency_ms["p99"])),
            ("requests", format_number(activity.requests)),
            ("items scanned", format_number(activity.scanned)),
            ("returned", format_number(activity.returned)),
            ("read units", format_number(activity.read_units)),
            ("write units", format_number(activity.write_units)),
        ]

    activities_by_type = {"flow": design.flows, "reader": design.readers}
    return build_table(
        build_row(name, activity_type, activity)
        for activity_type, activities in activities_by_type.items()
        for name, activity in activities.items()
    )


def build_design_views(comparison: Comparison) -> list[DesignView]:
    """Return a view of each design. Charts of the same type share their axes, so that they can be compared."""
    results = [to_full_scale(design.result) for design in comparison.designs]
    colors = run_charts.assign_resource_colors(reversed(results))
    load_charts = [run_charts.build_load_and_throttle_chart(result) for result in results]
    lag_charts = [run_charts.build_oldest_stale_write_chart(result, colors) for result in results]
    seconds = max((chart.edges[-1] for chart in load_charts), default=0)
    charts_by_design = zip(
        run_charts.apply_shared_axes(load_charts, build_count_axis, seconds),
        run_charts.apply_shared_axes(lag_charts, build_lag_axis, seconds),
        run_charts.build_freshness_charts(results, colors),
        strict=True,
    )
    capacity_sections = build_capacity_sections(results, seconds)
    return [
        DesignView(
            summary=design,
            anchor=_format_anchor(design),
            outcome=build_outcome_cell(design),
            statements=list_design_statements(design),
            result=result,
            charts=[chart for chart in charts if chart],
            capacity=capacity,
        )
        for design, result, charts, capacity in zip(
            comparison.designs, results, charts_by_design, capacity_sections, strict=True
        )
    ]
