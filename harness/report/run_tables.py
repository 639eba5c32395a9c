"""Build the tables of a run's report, for both the HTML page and the Markdown summary."""

from collections.abc import Mapping
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED
from harness.report import formatting
from harness.report.cells import Cell, ReportTable, Row, build_table
from harness.report.formatting import format_latency, format_resource_name, format_share
from harness.report.index_cells import NOT_MEASURED, QUANTILE_LABELS, build_index_cells, build_lag_cell
from harness.report.run_charts import MAX_LINES, list_sampled_indexes, sort_indexes_by_severity
from harness.results.run import ActivityStats, HotKey, ResourceStats, Result, ThresholdCheck, ThrottleStats
from harness.results.verdict import VerdictCode, classify_threshold_check

_MIN_HOT_KEY_SHARE = 0.01
_COMPACT_QUANTILES = ("p50", "p99", "p999")
_OUTCOME_LABELS = {
    VerdictCode.THRESHOLD_PASSED: "held",
    VerdictCode.THRESHOLD_FAILED: "failed",
    VerdictCode.THRESHOLD_NOT_MEASURED: NOT_MEASURED,
}


def build_index_table(result: Result, is_compact: bool = False) -> ReportTable | None:
    has_lost_samples = any(index.lost_samples for index in result.indexes.values())
    quantiles = _COMPACT_QUANTILES if is_compact else QUANTILE_LABELS

    def build_row(name: str) -> Row:
        index = result.indexes[name]
        cells = build_index_cells(index)
        row: list[tuple[str, str | Cell]] = [
            ("index", name),
            ("table writes accepted", format_share(result.writes.accepted_share)),
            ("stale reads", cells.stale_rate),
            *((f"lag {QUANTILE_LABELS[quantile]}", cells.lags[quantile]) for quantile in quantiles),
            ("lag samples", f"{index.lag_samples:,}"),
        ]
        if has_lost_samples:
            row.append(("lost samples", f"{index.lost_samples:,}"))
        return row

    return build_table(map(build_row, sort_indexes_by_severity(result)))


def build_immediate_read_table(result: Result) -> ReportTable | None:
    def build_row(name: str) -> Row:
        cells = build_index_cells(result.indexes[name])
        row = [("index", name), ("immediate reads", f"{cells.conclusive_count:,}"), *cells.stale_type_shares.items()]
        if result.lag_source == "probes":
            row.append(("inconclusive reads", f"{cells.inconclusive_count:,}"))
        return row

    return build_table(map(build_row, sort_indexes_by_severity(result)))


def build_wait_table(result: Result) -> ReportTable | None:
    """Return the waits of the indexes that the freshness chart shows."""
    indexes = {name: result.indexes[name] for name in list_sampled_indexes(result)[:MAX_LINES]}
    return build_table(
        [("index", name), ("wait for 99%", build_lag_cell(index, "p99")), ("for 99.9%", build_lag_cell(index, "p999"))]
        for name, index in indexes.items()
    )


def build_capacity_table(result: Result) -> ReportTable | None:
    def build_row(name: str, resource: ThrottleStats) -> Row:
        units = probe_units = formatting.MISSING_VALUE
        if isinstance(resource, ResourceStats):
            units = formatting.format_capacity(resource.consumed)
            probe_units = f"{resource.probe_consumed.read:,.0f}"
        row = [
            ("resource", format_resource_name(name)),
            ("throttles", formatting.format_throttles(resource.throttled)),
            ("capacity units", units),
        ]
        if result.lag_source == "probes":
            row.append(("probes' read units", probe_units))
        return row

    resources: dict[str, ThrottleStats] = {name: result.indexes[name] for name in sort_indexes_by_severity(result)}
    resources[BASE_TABLE] = result.table
    if result.unattributed.throttled:
        resources[UNATTRIBUTED] = result.unattributed
    return build_table((build_row(name, resource) for name, resource in resources.items()), text_columns=(0, 1))


def build_activity_table(result: Result) -> ReportTable | None:
    def build_row(name: str, activity_type: str, activity: ActivityStats) -> Row:
        completed = rejected = failed = formatting.MISSING_VALUE
        if finished_count := activity.finished_count:
            completed = f"{format_share(activity.completed / finished_count)} of {finished_count:,}"
            rejected = format_share(activity.rejected / finished_count)
            failed = format_share(activity.failed / finished_count)
        return [
            ("name", Cell(name, activity_type)),
            ("completed", completed),
            ("rejected", rejected),
            ("failed", failed),
            ("latency p50", format_latency(activity.latency_ms["p50"])),
            ("latency p99", format_latency(activity.latency_ms["p99"])),
            ("requests", f"{activity.requests:,}"),
            ("items scanned", f"{activity.scanned:,}"),
            ("returned", f"{activity.returned:,}"),
            ("capacity units", formatting.format_capacity(activity.consumed)),
        ]

    activities_by_type = {"flow": result.flows, "reader": result.readers}
    return build_table(
        build_row(name, activity_type, activity)
        for activity_type, activities in activities_by_type.items()
        for name, activity in activities.items()
    )


def build_counter_table(counters: Mapping[str, float]) -> ReportTable | None:
    return build_table([("counter", name), ("count", f"{count:,.0f}")] for name, count in counters.items())


def build_check_table(checks: list[ThresholdCheck], heading: str) -> ReportTable | None:
    """Return a table of `checks`, with those that did not hold first. `heading` is that of the text column."""

    def build_row(check: ThresholdCheck) -> Row:
        code = classify_threshold_check(check)
        return [("outcome", Cell(_OUTCOME_LABELS[code], severity=code.severity)), (heading, check.text)]

    return build_table(map(build_row, sorted(checks, key=lambda check: check.held)), text_columns=(0, 1))


def build_hot_key_tables(result: Result) -> dict[str, ReportTable | None]:
    """Return a table of hot keys by index name. It is None if no key reaches _MIN_HOT_KEY_SHARE of the write units."""

    def build_row(hot_key: HotKey) -> Row:
        share_cell = Cell(format_share(hot_key.share), bar_fraction=hot_key.share)
        return [("partition key", hot_key.key), ("share of the whole index's write units", share_cell)]

    tables = {}
    for name in sort_indexes_by_severity(result):
        if hot_keys := result.indexes[name].hot_keys:
            tables[name] = build_table(build_row(key) for key in hot_keys if key.share >= _MIN_HOT_KEY_SHARE)
    return tables


def build_assumption_table(assumptions: list[dict[str, Any]]) -> ReportTable | None:
    def format_value(value: object) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:,.10g}" if isinstance(value, int | float) else str(value)

    rows = (
        [
            ("setting", Cell(assumption["name"])),
            ("value", Cell(format_value(assumption["value"]))),
            ("status", Cell(assumption["status"], severity="warn" if assumption["status"] == "assumed" else None)),
            ("meaning", Cell(assumption["meaning"])),
        ]
        for assumption in assumptions
    )
    return build_table(rows, text_columns=(0, 2, 3))
