"""Build the charts of a run: load, lag and throttles over time, and the probability of a fresh read."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf, isfinite, log10

from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED
from harness.measure.turnbull import LagCdf, estimate
from harness.report.axes import (
    Axis,
    build_count_axis,
    build_lag_axis,
    build_percentile_axis,
    build_time_axis,
    build_wait_axis,
)
from harness.report.chart_markers import list_event_markers
from harness.report.formatting import format_duration, format_number, format_resource_name
from harness.report.index_cells import NOT_MEASURED, build_period_lag_cell, is_observed
from harness.report.svg import Chart, ChartLine, LineStyle
from harness.results.comparison import IndexMetrics
from harness.results.run import IndexStats, IndexTimelineInterval, Result, TimelineInterval
from harness.units import QUANTILES, format_lag, format_ms

MAX_LINES = 6
"""The number of index colors in report.css."""
_WAITS_PER_DECADE = 24

type ColorMap = Mapping[str, str]
"""The CSS color class of each resource."""


def sort_indexes_by_lag(indexes: Mapping[str, IndexStats | IndexMetrics]) -> list[str]:
    """Return the observed indexes by descending p99 lag. One whose p99 is not measured comes first."""
    lags = {name: index.lag_ms["p99"] for name, index in indexes.items() if is_observed(index)}
    return sorted(lags, key=lambda name: inf if (lag := lags[name]) is None else lag, reverse=True)


def sort_indexes_by_severity(result: Result) -> list[str]:
    """Return the names of all indexes, by descending count of throttled writes and then by descending lag."""
    names = dict.fromkeys([*sort_indexes_by_lag(result.indexes), *result.indexes])
    return sorted(names, key=lambda name: result.indexes[name].refused_writes, reverse=True)


def assign_resource_colors(results: Iterable[Result]) -> ColorMap:
    names = dict.fromkeys(name for result in results for name in sort_indexes_by_severity(result))
    index_colors = {name: f"color{offset % MAX_LINES}" for offset, name in enumerate(names)}
    return {BASE_TABLE: "foreground", UNATTRIBUTED: "grey"} | index_colors


def trim_idle_tail(result: Result) -> list[TimelineInterval]:
    """Return the timeline without the idle intervals at its end, in which the run only waited for its last probes."""
    active_offsets = [
        offset
        for offset, interval in enumerate(result.timeline)
        if interval.arrivals or interval.writes_attempted or interval.throttled
    ]
    return result.timeline[: active_offsets[-1] + 1] if active_offsets else result.timeline


def _build_rate_line(
    name: str,
    color: str,
    timeline: list[TimelineInterval],
    get_count: Callable[[TimelineInterval], int],
    line_style: LineStyle,
) -> ChartLine:
    rates = [get_count(interval) / interval.seconds for interval in timeline]
    return ChartLine(name, color, [*rates], [format_number(rate) for rate in rates], line_style)


def _get_max_value(lines: Iterable[ChartLine]) -> float:
    return max((value for line in lines for value in line.values if value and isfinite(value)), default=0)


def build_time_chart(
    title: str,
    timeline: list[TimelineInterval],
    lines: list[ChartLine],
    build_axis: Callable[[float], Axis],
    caption: str = "",
) -> Chart:
    end_times = [interval.start + interval.seconds for interval in timeline]
    headings = [
        f"{format_duration(interval.start)} to {format_duration(end)}"
        for interval, end in zip(timeline, end_times, strict=True)
    ]
    return Chart(
        title,
        build_time_axis(max(end_times, default=0)),
        build_axis(_get_max_value(lines)),
        [0, *end_times],
        headings,
        lines,
        caption,
    )


def _build_write_lines(timeline: list[TimelineInterval]) -> list[ChartLine]:
    lines = [
        _build_rate_line("writes offered", "foreground", timeline, lambda interval: interval.writes_attempted, "solid"),
        _build_rate_line("writes accepted", "good", timeline, lambda interval: interval.writes_accepted, "area"),
    ]
    optional_lines = (
        _build_rate_line("retried writes", "color2", timeline, lambda interval: interval.writes_retried, "dashed"),
        _build_rate_line("conflicts", "color4", timeline, lambda interval: interval.writes_conflicted, "solid"),
    )
    return [*lines, *(line for line in optional_lines if any(line.values))]


def _build_marked_load_chart(result: Result, timeline: list[TimelineInterval], lines: list[ChartLine]) -> Chart:
    chart = build_time_chart("Load, a second", timeline, lines, build_count_axis)
    return replace(chart, markers=list_event_markers(result))


def build_load_chart(result: Result) -> Chart:
    timeline = trim_idle_tail(result)
    lines = [
        *_build_write_lines(timeline),
        _build_rate_line("arrivals", "grey", timeline, lambda interval: interval.arrivals, "dashed"),
    ]
    if result.arrivals.dropped:
        lines.append(
            _build_rate_line("arrivals dropped", "warn", timeline, lambda interval: interval.dropped, "dashed")
        )
    return _build_marked_load_chart(result, timeline, lines)


def build_load_and_throttle_chart(result: Result) -> Chart:
    timeline = trim_idle_tail(result)
    throttle_line = _build_rate_line(
        "throttles", "bad", timeline, lambda interval: sum(interval.throttled.values()), "solid"
    )
    return _build_marked_load_chart(result, timeline, [*_build_write_lines(timeline), throttle_line])


def build_throttle_chart(result: Result, colors: ColorMap) -> Chart | None:
    timeline = trim_idle_tail(result)
    totals = {name: sum(interval.throttled.get(name, 0) for interval in timeline) for name in colors}
    throttled_names = sorted(filter(totals.__getitem__, totals), key=totals.__getitem__, reverse=True)

    def build_line(name: str) -> ChartLine:
        return _build_rate_line(
            format_resource_name(name), colors[name], timeline, lambda interval: interval.throttled.get(name, 0), "area"
        )

    lines = [build_line(name) for name in throttled_names[:MAX_LINES]]
    caption = _format_truncation_note(len(throttled_names))
    return build_time_chart("Throttles, a second", timeline, lines, build_count_axis, caption) if lines else None


def _format_truncation_note(line_count: int) -> str:
    return f"The worst {MAX_LINES} of {line_count} are drawn. " if line_count > MAX_LINES else ""


def list_sampled_indexes(result: Result) -> list[str]:
    return [name for name in sort_indexes_by_severity(result) if result.indexes[name].lag_samples]


def _build_lag_lines(
    name: str, color: str, intervals: list[IndexTimelineInterval], resolution_ms: float
) -> list[ChartLine]:
    def build_line(quantile: str, line_style: LineStyle) -> ChartLine:
        texts = [build_period_lag_cell(interval, quantile, resolution_ms).text for interval in intervals]
        lags_ms = [interval.lag_ms[quantile] for interval in intervals]
        return ChartLine(f"{name} {quantile}", color, lags_ms, texts, line_style)

    unmeasured_values = [
        inf if interval.lag_samples and interval.lag_ms["p99"] is None else None for interval in intervals
    ]
    unmeasured_line = ChartLine(f"{name} p99 {NOT_MEASURED}", color, unmeasured_values, [], "off-scale")
    return [build_line("p90", "solid"), build_line("p99", "thin"), unmeasured_line]


def build_lag_chart(result: Result, colors: ColorMap) -> Chart | None:
    names = list_sampled_indexes(result)
    if not names:
        return None
    timeline = trim_idle_tail(result)
    lines = []
    for name in names[:MAX_LINES]:
        intervals = [interval.indexes[name] for interval in timeline]
        lines += _build_lag_lines(name, colors[name], intervals, result.indexes[name].lag_resolution_ms)
    caption = f"{_format_truncation_note(len(names))}By the time of the write."
    if result.lag_source == "probes":
        caption += " One period has few probes, so its p99 is rough."
    chart = build_time_chart("Lag of accepted writes", timeline, lines, build_lag_axis, caption)
    if any(value is not None and isfinite(value) for line in lines for value in line.values):
        return chart
    # Without a measured value the scale is arbitrary, and its top label would be misread as the off-scale line's lag.
    return replace(chart, y_axis=replace(chart.y_axis, labels={0: "0"}))


def build_oldest_stale_write_chart(result: Result, colors: ColorMap) -> Chart | None:
    """Chart the age of the oldest stale write: exact if it comes from the model, a lower bound if from probes."""
    timeline = trim_idle_tail(result)

    def build_line(name: str) -> ChartLine:
        ages_ms = [interval.indexes[name].oldest_unseen_s * 1000 for interval in timeline]
        texts = [format_lag(age_ms, result.indexes[name].lag_resolution_ms) for age_ms in ages_ms]
        return ChartLine(name, colors[name], [*ages_ms], texts)

    lines = [build_line(name) for name in list_sampled_indexes(result)[:MAX_LINES]]
    return build_time_chart("Lag of the oldest unseen write", timeline, lines, build_lag_axis) if lines else None


def _get_max_observed_wait_ms(curve: LagCdf) -> float:
    """Return the last censoring time of `curve` if its last interval is right-censored, and otherwise infinity."""
    return inf if isfinite(curve.ends[-1]) else float(curve.starts[-1]) * 1000


def _get_max_measured_share(index: IndexStats) -> float:
    """Return the share of the last quantile before the first one that is not measured, or 1 if all are measured."""
    max_share = 0.0
    for quantile, share in QUANTILES.items():
        if index.lag_ms[quantile] is None:
            return max_share
        max_share = share
    return 1.0


def _format_probability(probability: float) -> str:
    return f"{int(probability * 1e4 + 1e-6) / 100:g}%"


def _build_freshness_line(name: str, color: str, curve: LagCdf, index: IndexStats, waits_ms: list[float]) -> ChartLine:
    max_wait_ms = _get_max_observed_wait_ms(curve)
    max_share = _get_max_measured_share(index)
    # Each point is at the upper end of its interval, so the line never overstates the probability at a given wait.
    points = curve.get_cdf_points()
    point_waits_ms = [seconds * 1000 for seconds, _ in points]
    probabilities = [0.0, *(probability for _, probability in points)]
    values: list[float | None] = [None] * len(waits_ms)
    texts = [NOT_MEASURED] * len(waits_ms)
    for offset, wait_ms in enumerate(waits_ms):
        if wait_ms > max_wait_ms:
            break
        probability = probabilities[bisect_right(point_waits_ms, wait_ms)]
        if probability > max_share + 1e-9:
            if max_share:
                values[offset] = max_share
                texts[offset:] = [f"at least {_format_probability(max_share)}"] * (len(waits_ms) - offset)
            break
        values[offset] = probability
        texts[offset] = _format_probability(probability)
    return ChartLine(name, color, values, texts)


def _estimate_lag_curves(result: Result) -> dict[str, LagCdf]:
    return {name: estimate(result.counts.indexes[name].brackets) for name in list_sampled_indexes(result)[:MAX_LINES]}


def build_freshness_charts(results: list[Result], colors: ColorMap) -> list[Chart | None]:
    """Return a chart for each of `results`, all on the same axes. A result without lag samples gets None."""
    curves_by_result = [_estimate_lag_curves(result) for result in results]
    edges = [
        edge
        for index_curves in curves_by_result
        for curve in index_curves.values()
        for edge in (curve.starts[-1], curve.ends[-1])
    ]
    x_axis = build_wait_axis(max(filter(isfinite, edges), default=0) * 1000 * 1.2)
    decade_count = round(log10(max(x_axis.labels)))
    steps = range(-_WAITS_PER_DECADE, decade_count * _WAITS_PER_DECADE + 1)
    waits_ms = [0, *(10 ** (step / _WAITS_PER_DECADE) for step in steps)]
    headings = [f"after {format_ms(wait_ms)}" if wait_ms else "at once" for wait_ms in waits_ms[:-1]]

    def build_chart(result: Result, curves_by_index: dict[str, LagCdf]) -> Chart:
        lines = [
            _build_freshness_line(name, colors[name], curve, result.indexes[name], waits_ms[:-1])
            for name, curve in curves_by_index.items()
        ]
        caption = _format_truncation_note(len(list_sampled_indexes(result)))
        if any(None in line.values for line in lines):
            caption += "A line ends where the lag is no longer measured."
        return Chart(
            "Chance of a fresh read, by the wait", x_axis, build_percentile_axis(), waits_ms, headings, lines, caption
        )

    return [
        build_chart(result, index_curves) if index_curves else None
        for result, index_curves in zip(results, curves_by_result, strict=True)
    ]


def apply_shared_axes(
    charts: Sequence[Chart | None], build_axis: Callable[[float], Axis], seconds: float
) -> list[Chart | None]:
    """Return `charts` with a time axis of `seconds`, and with one y axis that fits all their values."""
    y_axis = build_axis(_get_max_value(line for chart in charts if chart for line in chart.lines))
    return [chart and replace(chart, x_axis=build_time_axis(seconds), y_axis=y_axis) for chart in charts]
