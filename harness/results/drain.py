"""Computes how long the indexes took to apply their backlog after the peak of the load."""

from collections.abc import Sequence
from statistics import fmean

from harness.results.run import EmulatorStats, RunMeasurements
from harness.scenario.model.scenario import Scenario

_MAX_DRAINED_LAG_SECONDS = 1.0


def _extrapolate_drain_time(emulator_stats: EmulatorStats) -> float | None:
    """Return the time at which the backlog left after the run would be empty, at each partition's final write rate."""
    drain_durations = []
    for name, index in emulator_stats.stats["indexes"].items():
        for partition in index["partitions"]:
            if partition["backlog_units"]:
                write_rate = fmean(emulator_stats.heat[name].write_units_per_second[partition["id"]][-2:])
                if not write_rate:
                    return None
                drain_durations.append(partition["backlog_units"] / write_rate)
    return emulator_stats.times[-1] + max(drain_durations) if drain_durations else None


def compute_drain_seconds(
    result: RunMeasurements, scenario: Scenario, transitions: Sequence[tuple[float, bool]] = ()
) -> float | None:
    """Return the seconds from the end of the peak until no index has a backlog, or None if that is unknown.

    `transitions` are the times at which a backlog began or ended. Without them, the coarser timeline is used.
    """
    peak_end = scenario.load_profile.find_peak_period()[1] or result.seconds
    if transitions:
        backlog_states = list(transitions)
    elif result.emulator:
        backlogs = zip(*(usage.backlog_units for usage in result.emulator.heat.values()), strict=True)
        backlog_states = [(time, any(units)) for time, units in zip(result.emulator.times, backlogs, strict=True)]
    else:
        backlog_states = []
        for period in result.timeline:
            is_lagging = any(index.oldest_unseen_s > _MAX_DRAINED_LAG_SECONDS for index in period.indexes.values())
            backlog_states.append((period.start + period.seconds, is_lagging))
    if not any(has_backlog for _, has_backlog in backlog_states):
        return 0.0
    peak_end_offset = max(0, sum(time <= peak_end for time, _ in backlog_states) - 1)
    states_since_peak = backlog_states[peak_end_offset:]
    drained_at = next((time for time, has_backlog in states_since_peak if not has_backlog), None)
    if drained_at is None and result.emulator:
        drained_at = _extrapolate_drain_time(result.emulator)
    return None if drained_at is None else max(0.0, drained_at - peak_end)
