"""Format a run as rows of plain text, for the tab in Locust's web UI."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.report import formatting, index_cells
from harness.report.cells import get_footnote
from harness.report.cost_text import describe_cost
from harness.report.load_summary import list_load_statements
from harness.report.run_settings import format_run_settings
from harness.report.run_verdict import build_run_verdict
from harness.results.run import IndexStats, Result, WriteStats
from harness.text import escape_control_characters


class WebTabRow(NamedTuple):
    subject: str
    figure: str
    value: str


def _build_row(*texts: str) -> WebTabRow:
    return WebTabRow(*map(escape_control_characters, texts))


def build_metric_rows(writes: WriteStats, indexes: Mapping[str, IndexStats]) -> Iterator[WebTabRow]:
    """Yield the rows of the metrics that are also available while the run is in progress."""
    yield _build_row("Table", "writes", formatting.format_writes(writes))
    cells_by_index = {name: index_cells.build_index_cells(index) for name, index in indexes.items()}
    for name, index in indexes.items():
        cells = cells_by_index[name]
        yield _build_row(name, "stale reads (95% interval)", cells.stale_rate.format_inline())
        for quantile, label in index_cells.QUANTILE_LABELS.items():
            yield _build_row(name, f"lag {label} (95% interval)", cells.lags[quantile].format_inline())
        yield _build_row(name, "immediate reads", index_cells.format_immediate_reads(index))
        yield _build_row(name, "lag samples", index_cells.format_lag_samples(index))
        yield _build_row(name, "throttles", formatting.format_throttles(index.throttled))
        yield _build_row(name, "capacity units", formatting.format_capacity(index.consumed))
    if footnote := get_footnote(cell for cells in cells_by_index.values() for cell in cells.lags.values()):
        yield _build_row("Legend", "", footnote)


def build_result_rows(result: Result) -> Iterator[WebTabRow]:
    verdict = build_run_verdict(result)
    yield _build_row("Run", "verdict", verdict.label)
    yield _build_row("Run", verdict.headline_statement.label or "headline", verdict.headline)
    for statement in (*verdict.statements, *verdict.passed_thresholds):
        yield _build_row("Run", statement.label or "finding", statement.text)
    yield _build_row("Run", "settings", format_run_settings(result))
    for note in verdict.notes:
        yield _build_row("Run", "note", note)
    yield from build_metric_rows(result.writes, result.indexes)
    for statement in list_load_statements(result):
        yield _build_row("Run", statement.label.lower(), statement.text)
    for name, count in result.counters.items():
        yield _build_row("Counter", name, f"{count:,}")
    if cost := describe_cost(result):
        yield _build_row("Run", "cost", cost)
    for line in index_cells.list_legend_lines(result):
        yield _build_row("Legend", "", line)
