"""Build the heatmap of each emulated partition's write rate over time, as a share of the partition limit."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import groupby, pairwise

from msgspec.structs import replace

from harness.report.axes import Axis, build_time_axis
from harness.report.formatting import format_duration, format_number, format_resource_name
from harness.results.run import EmulatorStats, PartitionUsage, Result

UTILIZATION_LEVELS = {
    0.0: "idle",
    0.25: "up to 25%",
    0.5: "25 to 50%",
    0.75: "50 to 75%",
    0.95: "75 to 95%",
    1.0: "over 95%",
}
"""The label of each level, by its highest share of the limit. The last level has no upper bound."""
_MAX_RESOURCES = 6
_MAX_PARTITIONS = 6
_MAX_SAMPLE_DELAY_SECONDS = 2


@dataclass(frozen=True)
class Segment:
    level: int
    seconds: float
    text: str


@dataclass(frozen=True)
class HeatmapRow:
    name: str
    peak_rate: float
    segments: list[Segment]


@dataclass(frozen=True)
class HeatmapSection:
    name: str
    partitions: list[HeatmapRow]
    """At most _MAX_PARTITIONS, the busiest first."""
    caption: str


@dataclass(frozen=True)
class Heatmap:
    partition_limit: float
    time_axis: Axis
    resources: list[HeatmapSection]
    omitted_resource_count: int
    omits_drain: bool
    """Whether index writes continued after the last period that is drawn."""


def _build_partition_row(name: str, rates: list[float], spans: list[tuple[float, float]], limit: float) -> HeatmapRow:
    """Return the row of one partition. Adjacent `spans` with the same utilization level become one segment."""
    level_bounds = list(UTILIZATION_LEVELS)[:-1]
    levels = [bisect_left(level_bounds, rate / limit) for rate in rates]
    segments = []
    for level, group in groupby(range(len(spans)), key=levels.__getitem__):
        offsets = list(group)
        start, _ = spans[offsets[0]]
        _, end = spans[offsets[-1]]
        peak_rate = max(rates[offset] for offset in offsets)
        period_text = f"{format_duration(start)} to {format_duration(end)}"
        text = f"{period_text}: up to {format_number(peak_rate)} units a second on this partition"
        segments.append(Segment(level, round(end - start, 2), text))
    return HeatmapRow(name, max(rates), segments)


def _build_resource_section(
    name: str, usage: PartitionUsage, spans: list[tuple[float, float]], limit: float
) -> HeatmapSection:
    rates = usage.write_units_per_second
    active_partitions = sorted(
        (partition for partition in rates if any(rates[partition])),
        key=lambda partition: sum(rates[partition]),
        reverse=True,
    )
    caption = f"{len(active_partitions):,} of {len(rates):,} partitions took writes"
    if len(active_partitions) > _MAX_PARTITIONS:
        caption += f"; the busiest {_MAX_PARTITIONS} are shown"
    if backlog := max(usage.backlog_units, default=0):
        caption += f"; the backlog of the whole index reached {backlog:,.0f} write units"
    partitions = [
        _build_partition_row(partition, rates[partition], spans, limit)
        for partition in active_partitions[:_MAX_PARTITIONS]
    ]
    return HeatmapSection(format_resource_name(name), partitions, caption)


def _get_peak_rate(usage: PartitionUsage) -> float:
    return max(map(max, usage.write_units_per_second.values()), default=0)


def _get_last_write_time(emulator_stats: EmulatorStats) -> float:
    """Return the time of the last sample in which any partition was written to, or 0 if there is none."""
    write_times = (
        time
        for usage in emulator_stats.heat.values()
        for rates in usage.write_units_per_second.values()
        for time, rate in zip(emulator_stats.times, rates, strict=True)
        if rate
    )
    return max(write_times, default=0)


def _drop_drain_sample(emulator_stats: EmulatorStats, run_seconds: float) -> EmulatorStats:
    """Drop the last sample if it was taken after the run, once the backlog had drained.

    Its rates are averages over the whole drain, which can be many times as long as the run.
    """
    if len(emulator_stats.times) < 2 or emulator_stats.times[-1] <= run_seconds + _MAX_SAMPLE_DELAY_SECONDS:
        return emulator_stats
    usage_by_resource = {
        name: PartitionUsage(
            usage.backlog_units, {key: rates[:-1] for key, rates in usage.write_units_per_second.items()}
        )
        for name, usage in emulator_stats.heat.items()
    }
    return replace(emulator_stats, times=emulator_stats.times[:-1], heat=usage_by_resource)


def build_heatmap(result: Result) -> Heatmap | None:
    """Return the heatmap of `result`, which must be at full scale, or None if it has no partition with any writes."""
    if not result.emulator:
        return None
    emulator_stats = _drop_drain_sample(result.emulator, result.seconds)
    if not (end := _get_last_write_time(emulator_stats)):
        return None
    limit = result.partition_write_limit
    spans = [span for span in pairwise([0.0, *emulator_stats.times]) if span[1] <= end]
    ranked_usage = sorted(emulator_stats.heat.items(), key=lambda pair: _get_peak_rate(pair[1]), reverse=True)
    resources = [_build_resource_section(name, usage, spans, limit) for name, usage in ranked_usage[:_MAX_RESOURCES]]
    return Heatmap(
        partition_limit=limit,
        time_axis=build_time_axis(end),
        resources=resources,
        omitted_resource_count=len(ranked_usage) - len(resources),
        omits_drain=_get_last_write_time(result.emulator) > end,
    )
