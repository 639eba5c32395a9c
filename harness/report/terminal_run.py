"""Format a run for the terminal: the progress line while it runs, and the summary at its end."""

import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.measure import histogram
from harness.measure.aggregator import MetricsAggregator
from harness.measure.counters import Counters
from harness.measure.estimates import estimate_stale_read_rate
from harness.measure.histogram import MIN_LAG_RESOLUTION_MS
from harness.report import formatting, index_cells
from harness.report.cells import Cell, get_footnote
from harness.report.cost_text import describe_cost
from harness.report.files import is_saved
from harness.report.formatting import format_latency, format_share
from harness.report.load_summary import list_load_statements
from harness.report.run_settings import format_run_settings
from harness.report.run_verdict import build_run_verdict
from harness.results.builder import compute_accepted_share, compute_write_share
from harness.results.run import IndexStats, Result
from harness.results.verdict import VerdictSeverity
from harness.text import escape_control_characters
from harness.units import format_lag

SEVERITY_STYLES: dict[VerdictSeverity | None, str] = {"good": "green", "warn": "yellow", "bad": "red", None: ""}
_PIPED_WIDTH = 160
_MIN_COLUMN_WIDTHS = (14, 12, 18, 8)
"""For the label, value, interval and true value columns, so that the tables of all indexes align."""


def _estimate_resolution_ms(counters: Counters) -> float:
    latency_counts: Counter[int] = Counter()
    for operation_counts in counters.latency.values():
        latency_counts.update(operation_counts)
    return max(MIN_LAG_RESOLUTION_MS, (histogram.compute_quantile(latency_counts, 0.5) or 0) * 1000)


def format_progress_line(aggregator: MetricsAggregator, index_names: list[str]) -> str:
    """Format the rates of the last few seconds, and the staleness of the index that is furthest behind."""
    recent_counters = aggregator.get_recent_totals()
    seconds = len({snapshot.second for snapshot in aggregator.recent_snapshots}) or 1
    if aggregator.totals.arrivals:
        rate_text = f"{recent_counters.arrivals['started'] / seconds:6,.0f} arrivals/s"
    else:
        rate_text = f"{recent_counters.request_count / seconds:6,.0f} requests/s"
    accepted_text = format_share(compute_accepted_share(recent_counters.writes))
    line = f"{aggregator.elapsed_seconds:4d} s {rate_text} | accepted {accepted_text:>5}"
    if conflicted_count := recent_counters.writes.get("conflicted"):
        line += f" | conflicts {format_share(compute_write_share(conflicted_count, recent_counters.writes)):>5}"
    if not index_names:
        return line

    stale_rates = {name: estimate_stale_read_rate(recent_counters.indexes[name]) for name in index_names}
    worst_index = max(
        index_names, key=lambda name: (int(aggregator.get_max_stale_age(name)), round(stale_rates[name] or 0, 1))
    )
    age_ms = aggregator.get_max_stale_age(worst_index) * 1000
    has_samples = age_ms > 0 or stale_rates[worst_index] is not None
    age_text = format_lag(age_ms, _estimate_resolution_ms(recent_counters)) if has_samples else formatting.MISSING_VALUE
    stale_text = format_share(stale_rates[worst_index])
    return f"{line} | {escape_control_characters(worst_index)} {stale_text:>5} stale, {age_text:>7} behind"


def _list_labeled_cells(index: IndexStats) -> list[tuple[str, Cell]]:
    cells = index_cells.build_index_cells(index)
    lags = [(f"lag {label}", cells.lags[quantile]) for quantile, label in index_cells.QUANTILE_LABELS.items()]
    return [("stale reads", cells.stale_rate), *lags]


def _build_index_table(name: str, result: Result) -> Table:
    rows = _list_labeled_cells(result.indexes[name])
    label_width, *value_widths = _MIN_COLUMN_WIDTHS
    columns = [
        ("from model" if result.lag_source == "model" else "measured", [cell.text for _, cell in rows]),
        ("95% interval", [cell.detail for _, cell in rows]),
        ("true", [cell.true_value for _, cell in rows]),
    ]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(Text(escape_control_characters(name)), overflow="fold", min_width=label_width)
    column_texts = [[label for label, _ in rows]]
    for (heading, texts), width in zip(columns, value_widths, strict=True):
        if any(texts):
            table.add_column(heading, justify="right", no_wrap=True, min_width=width)
            column_texts.append(texts)
    for row in zip(*column_texts, strict=True):
        table.add_row(*map(Text, row))
    return table


def _format_index_details(index: IndexStats, has_probes: bool) -> Iterator[str]:
    if index_cells.is_observed(index):
        yield f"immediate reads: {index_cells.format_immediate_reads(index)}"
    yield f"lag samples: {index_cells.format_lag_samples(index)}"
    yield f"throttles: {formatting.format_throttles(index.throttled)}"
    probe_units = f"; probes: {index.probe_consumed.read:,.0f} read" if has_probes else ""
    yield f"capacity units: {formatting.format_capacity(index.consumed)}{probe_units}"


def _format_run_details(result: Result) -> Iterator[str]:
    units = formatting.format_capacity(result.table.consumed)
    throttles = formatting.format_throttles(result.table.throttled)
    yield f"Table: {units} units; throttles: {throttles}"
    if result.unattributed.throttled:
        yield f"Unattributed throttles: {formatting.format_throttles(result.unattributed.throttled)}"
    for name, activity in (result.flows | result.readers).items():
        counts = f"{activity.completed:,} completed"
        counts += f", {activity.rejected:,} rejected" if activity.rejected else ""
        counts += f", {activity.failed:,} failed" if activity.failed else ""
        items = f"; scanned {activity.scanned:,} items to return {activity.returned:,}" if activity.scanned else ""
        yield f"{name}: {counts}; p99 {format_latency(activity.latency_ms['p99'])}{items}"
    for name, count in result.counters.items():
        yield f"{name}: {count:,}"
    yield formatting.format_arrivals(result)
    if cost := describe_cost(result):
        yield cost


def print_summary(result: Result, report_path: Path, to_stderr: bool = False) -> None:
    console = Console(highlight=False, stderr=to_stderr)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH

    def print_line(text: str = "", style: str = "") -> None:
        """Print `text`, wrapped at spaces on a terminal. Piped output keeps each statement on one line, for grep."""
        text = escape_control_characters(text)
        if console.is_terminal:
            text = textwrap.fill(
                text, console.width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        console.print(Text(text, style), soft_wrap=True)

    print_line()
    print_line(f"{result.scenario}, design {result.design}, on {formatting.format_target(result.target)}", "bold")
    print_line(format_run_settings(result))
    print_line(formatting.format_writes(result.writes), "bold")
    for name, index in result.indexes.items():
        print_line()
        if index_cells.is_observed(index) or index.true_lag_ms:
            console.print(_build_index_table(name, result))
        else:
            print_line(name, "bold")
        for line in _format_index_details(index, result.lag_source == "probes"):
            print_line(line)
    footnote = get_footnote(cell for index in result.indexes.values() for _, cell in _list_labeled_cells(index))
    if legend := list(filter(None, [footnote, *index_cells.list_legend_lines(result)])):
        print_line()
        for line in legend:
            print_line(line, "dim")
    print_line()
    for line in _format_run_details(result):
        print_line(line)
    for statement in list_load_statements(result):
        print_line(statement.format_with_label(), SEVERITY_STYLES[statement.severity])

    verdict = build_run_verdict(result)
    for note in verdict.notes:
        print_line(f"Note: {note}")
    print_line()
    # The most severe statement comes last, so that it stays on the screen.
    for statement in (*verdict.passed_thresholds, *reversed(verdict.statements)):
        print_line(statement.format_with_label(), SEVERITY_STYLES[statement.severity])
    print_line(verdict.headline_statement.format_with_label(), f"bold {SEVERITY_STYLES[verdict.severity]}")
    print_line(f"Verdict: {verdict.label.lower()}", f"bold {SEVERITY_STYLES[verdict.severity]}")
    if is_saved(result):
        print_line(f"Report: {report_path}, with result.json beside it", "dim")
