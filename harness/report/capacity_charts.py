"""Build the charts of demand, consumed and provisioned capacity, one for each resource and direction."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise

from harness.dynamodb.throttles import BASE_TABLE
from harness.measure.capacity_history import CapacityKey
from harness.report import run_charts
from harness.report.axes import build_count_axis
from harness.report.chart_markers import list_all_markers, list_resource_markers
from harness.report.formatting import MISSING_VALUE, format_number, format_resource_name
from harness.report.svg import Chart, ChartLine, ChartMarker, LineStyle
from harness.results.run import CapacityRates, Result, TimelineInterval

_IDLE_RATES = CapacityRates(demand=0, retried=0, consumed=0, provisioned=None)
_MIN_READ_UTILIZATION = 0.5
"""Reads get a chart once their demand reaches this share of the provisioned RCU in some interval."""
_MIN_SHORTFALL_SHARE = 0.01
"""A smaller difference between demand and consumed units does not affect the order of the charts."""


@dataclass(frozen=True)
class CapacitySection:
    charts: list[Chart]
    """The most relevant first."""
    markers: list[ChartMarker]
    """Every event and change, in order of time."""


def _list_rates(timeline: list[TimelineInterval], key: CapacityKey) -> list[CapacityRates]:
    resource, direction = key
    return [interval.capacity.get(resource, {}).get(direction, _IDLE_RATES) for interval in timeline]


def _is_read_chart_relevant(result: Result, resource: str) -> bool:
    """Return True if reads of `resource` were throttled, retried, rescaled, or a large part of its load or capacity."""
    reads = _list_rates(result.timeline, (resource, "read"))
    if not any(rates.demand for rates in reads):
        return False
    stats = result.table if resource == BASE_TABLE else result.indexes.get(resource)
    return (
        bool(stats and stats.consumed.read > stats.consumed.write)
        or any(rates.retried or rates.demand > rates.consumed * (1 + _MIN_SHORTFALL_SHARE) for rates in reads)
        or any(rates.provisioned and rates.demand >= rates.provisioned * _MIN_READ_UTILIZATION for rates in reads)
        or any(
            (change.resource, change.quantity, change.cause) == (resource, "read", "auto_scaling")
            for change in result.capacity_changes
        )
    )


def _compute_shortfall_share(result: Result, key: CapacityKey) -> float:
    """Return the highest share of the requested units that was not consumed in an interval, or 0 if negligible."""
    shares = (
        1 - rates.consumed / (rates.demand + rates.retried)
        for rates in _list_rates(result.timeline, key)
        if rates.demand
    )
    return max((share for share in shares if share >= _MIN_SHORTFALL_SHARE), default=0)


def _list_chart_keys(results: list[Result]) -> list[CapacityKey]:
    """Return the keys to chart: the table's writes, then those with a shortfall or a change, then the others."""
    ranks: dict[CapacityKey, tuple[bool, float, bool]] = {}
    for result in results:
        changed_keys = {(change.resource, change.quantity) for change in result.capacity_changes}
        for resource in (BASE_TABLE, *run_charts.sort_indexes_by_severity(result)):
            has_writes = any(rates.demand for rates in _list_rates(result.timeline, (resource, "write")))
            for direction, is_relevant in (("write", has_writes), ("read", _is_read_chart_relevant(result, resource))):
                if is_relevant:
                    key = (resource, direction)
                    rank = (key == (BASE_TABLE, "write"), _compute_shortfall_share(result, key), key in changed_keys)
                    ranks[key] = max(rank, ranks.get(key, rank))
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def _build_provisioned_line(result: Result, key: CapacityKey, timeline: list[TimelineInterval]) -> ChartLine | None:
    """Return the provisioned units with a step at the time of each change, or None if `key` never has any."""
    end = timeline[-1].start + timeline[-1].seconds
    changes = [change for change in result.capacity_changes if (change.resource, change.quantity) == key]
    if changes:
        initial_units = changes[0].before
    else:
        initial_units = round(max(rates.provisioned or 0 for rates in _list_rates(timeline, key)))
    changes = [change for change in changes if change.time < end]
    step_units = [initial_units, *(change.after for change in changes)]
    if not any(step_units):
        return None
    change_times = [max(0.0, change.time) for change in changes]

    def format_interval_units(start: float, stop: float) -> str:
        offsets = (bisect_right(change_times, start), bisect_left(change_times, stop))
        texts = (f"{step_units[offset]:,}" if step_units[offset] else MISSING_VALUE for offset in offsets)
        return " to ".join(dict.fromkeys(texts))

    texts = [format_interval_units(*span) for span in pairwise([*(interval.start for interval in timeline), end])]
    values: list[float | None] = [units or None for units in step_units]
    return ChartLine("provisioned", "color1", values, texts, "thick", edges=[0, *change_times, end])


def _build_capacity_chart(result: Result, key: CapacityKey) -> Chart | None:
    timeline = run_charts.trim_idle_tail(result)
    resource, direction = key
    if not any(direction in interval.capacity.get(resource, ()) for interval in timeline):
        return None
    all_rates = _list_rates(timeline, key)

    def build_line(name: str, color: str, values: list[float], line_style: LineStyle) -> ChartLine:
        return ChartLine(name, color, [*values], [format_number(value) for value in values], line_style)

    lines = [build_line("demand", "foreground", [rates.demand for rates in all_rates], "solid")]
    if any(rates.retried for rates in all_rates):
        lines.append(
            build_line("with retries", "warn", [rates.demand + rates.retried for rates in all_rates], "dashed")
        )
    lines.append(build_line("consumed", "good", [rates.consumed for rates in all_rates], "area"))
    if provisioned_line := _build_provisioned_line(result, key, timeline):
        lines.append(provisioned_line)
    title = f"{direction.capitalize()} units a second: {format_resource_name(resource)}"
    chart = run_charts.build_time_chart(title, timeline, lines, build_count_axis)
    return replace(chart, markers=list_resource_markers(result, resource, direction))


def build_capacity_sections(results: list[Result], seconds: float) -> list[CapacitySection]:
    """Return a section for each of `results`, which must be at full scale.

    All charts have a time axis of `seconds`, and those of one resource and direction share their y axis.
    """
    charts_by_key = [
        run_charts.apply_shared_axes(
            [_build_capacity_chart(result, key) for result in results], build_count_axis, seconds
        )
        for key in _list_chart_keys(results)
    ]
    return [
        CapacitySection([chart for charts in charts_by_key if (chart := charts[offset])], list_all_markers(result))
        for offset, result in enumerate(results)
    ]
