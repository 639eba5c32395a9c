"""Format an index's lag quantiles and stale-read rate as cells, each with its confidence interval and true value."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness.measure.counters import STALE_OUTCOMES
from harness.measure.estimates import ConfidenceInterval
from harness.report.cells import Cell
from harness.report.formatting import MISSING_VALUE, format_share
from harness.results.comparison import IndexMetrics
from harness.results.run import IndexStats, IndexTimelineInterval, Result
from harness.units import QUANTILES, format_lag

NOT_MEASURED = "not measured"
QUANTILE_LABELS = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9"}
MODEL_LAG_NOTE = "Lag and stale reads come from the model, for every index write."
INDEX_SCOPE_NOTE = "An index's figures are for the whole index: all its partitions together."
_TRUE_VALUE_NOTE = "True values are the emulator's own, for all writes of the load."
_LOST_SAMPLES_NOTE = "Lost samples are probes that ended early; they widen the intervals."
_MIN_TAIL_SAMPLES = 10


@dataclass(frozen=True)
class IndexCells:
    stale_rate: Cell
    stale_type_shares: dict[str, str]
    """By the names in STALE_OUTCOMES. Each is MISSING_VALUE unless the stale-read rate is measured."""
    conclusive_count: int
    inconclusive_count: int
    lags: dict[str, Cell]
    """By the names in QUANTILES."""


def is_observed(index: IndexStats | IndexMetrics) -> bool:
    """Return True if any write to `index` was sampled, in which case a value of None means "not measured"."""
    if isinstance(index, IndexStats):
        return bool(index.lag_samples or index.lost_samples or any(index.immediate.values()))
    return bool(index.lag_samples or index.lag_interval_ms or index.stale_read_interval)


def has_intervals(indexes: Mapping[str, IndexStats | IndexMetrics]) -> bool:
    return any(index.lag_interval_ms or index.stale_read_interval for index in indexes.values())


def has_few_samples(sample_count: int, quantile: str) -> bool:
    return round(sample_count * (1 - QUANTILES[quantile]), 6) < _MIN_TAIL_SAMPLES


def _format_lag_interval(interval: ConfidenceInterval, resolution_ms: float) -> str:
    low = format_lag(interval.low, resolution_ms) if interval.low else "0"
    if interval.high is None:
        return f"at least {low}" if interval.low else "no upper bound"
    return f"{low} to {format_lag(interval.high, resolution_ms)}"


def format_min_lag(index: IndexStats | IndexMetrics, quantile: str) -> str:
    """Return the lower confidence bound of the lag at `quantile` as "at least ...", or "" if it is 0 or unknown."""
    interval = index.lag_interval_ms.get(quantile)
    return f"at least {format_lag(interval.low, index.lag_resolution_ms)}" if interval and interval.low else ""


def build_lag_cell(index: IndexStats | IndexMetrics, quantile: str) -> Cell:
    lag_ms = index.lag_ms[quantile]
    interval = index.lag_interval_ms.get(quantile)
    resolution_ms = index.lag_resolution_ms
    true_lag_ms = (index.true_lag_ms or {}).get(quantile) if isinstance(index, IndexStats) else None
    true_value = "" if true_lag_ms is None else format_lag(true_lag_ms, resolution_ms)
    if lag_ms is None:
        value = NOT_MEASURED if is_observed(index) else MISSING_VALUE
        return Cell(value, format_min_lag(index, quantile), true_value=true_value)
    return Cell(
        format_lag(lag_ms, resolution_ms),
        _format_lag_interval(interval, resolution_ms) if interval else "",
        true_value=true_value,
        has_few_samples=has_few_samples(index.lag_samples, quantile),
    )


def build_period_lag_cell(period: IndexTimelineInterval, quantile: str, resolution_ms: float) -> Cell:
    if (lag_ms := period.lag_ms[quantile]) is None:
        return Cell(NOT_MEASURED if period.lag_samples else MISSING_VALUE)
    return Cell(format_lag(lag_ms, resolution_ms), has_few_samples=has_few_samples(period.lag_samples, quantile))


def build_stale_rate_cell(index: IndexStats | IndexMetrics) -> Cell:
    rate = index.stale_read_rate
    interval = index.stale_read_interval
    true_rate = index.true_stale_read_rate if isinstance(index, IndexStats) else None
    detail = ""
    if interval:
        detail = f"{format_share(interval.low)} to {format_share(1 if interval.high is None else interval.high)}"
    return Cell(
        NOT_MEASURED if rate is None and is_observed(index) else format_share(rate),
        detail,
        true_value="" if true_rate is None else format_share(true_rate),
    )


def build_index_cells(index: IndexStats) -> IndexCells:
    inconclusive_count = index.immediate.get("inconclusive", 0)
    conclusive_count = sum(index.immediate.values()) - inconclusive_count
    is_measured = index.stale_read_rate is not None and conclusive_count > 0
    return IndexCells(
        stale_rate=build_stale_rate_cell(index),
        stale_type_shares={
            stale_type: format_share(index.immediate[stale_type] / conclusive_count if is_measured else None)
            for stale_type in STALE_OUTCOMES
        },
        conclusive_count=conclusive_count,
        inconclusive_count=inconclusive_count,
        lags={quantile: build_lag_cell(index, quantile) for quantile in QUANTILES},
    )


def format_immediate_reads(index: IndexStats) -> str:
    """Format the count of conclusive reads, the share of each stale type if measured, and any inconclusive reads."""
    cells = build_index_cells(index)
    text = f"{cells.conclusive_count:,}"
    if index.stale_read_rate is not None:
        shares = ", ".join(f"{share} {stale_type}" for stale_type, share in cells.stale_type_shares.items())
        text += f" ({shares})"
    return f"{text}, {cells.inconclusive_count:,} inconclusive" if cells.inconclusive_count else text


def format_lag_samples(index: IndexStats) -> str:
    return f"{index.lag_samples:,}" + (f" ({index.lost_samples:,} lost)" if index.lost_samples else "")


def list_legend_lines(result: Result) -> list[str]:
    """Return the sentences that explain where the index metrics of `result` come from."""
    indexes = result.indexes.values()
    lines = [INDEX_SCOPE_NOTE] if indexes else []
    if indexes and result.lag_source == "model":
        lines.append(MODEL_LAG_NOTE)
    if any(index.true_lag_ms for index in indexes):
        lines.append(_TRUE_VALUE_NOTE)
    if any(index.lost_samples for index in indexes):
        lines.append(_LOST_SAMPLES_NOTE)
    return lines
