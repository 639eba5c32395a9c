"""Finds what ended each period of throttling: a change of capacity or of partitions, or a fall of the load."""

from collections.abc import Iterator, Sequence

from harness.dynamodb.table_updates import list_index_updates
from harness.dynamodb.throttles import UNATTRIBUTED
from harness.measure.aggregator import ThrottledSpan
from harness.measure.capacity_history import CapacityChange
from harness.results.run import RunMeasurements, ThrottlingPeriod
from harness.scenario.model.load import LoadProfile

# Throttles are counted by the second, and become sparse just before they end.
_TOLERANCE_SECONDS = 3
# After a change, retries and a full index buffer can keep the throttling going for this long.
_MAX_RECOVERY_SECONDS = 45


def _is_relief(change: CapacityChange) -> bool:
    """Return True for more capacity or partitions, a switch to on demand, or the drop of an index."""
    return change.after > change.before > 0 or not change.after


def _find_last_load_decrease(profile: LoadProfile, start: float, end: float) -> float | None:
    """Return the latest time between `start` and `end` at which the planned rate was falling, or None."""
    decrease_time = None
    previous_rate = 0.0
    for ramp_start, ramp_end, ramp in profile.iter_timed_ramps():
        if ramp.start_rate < previous_rate and start <= ramp_start <= end:
            decrease_time = ramp_start
        if ramp.end_rate < ramp.start_rate and ramp_start <= end and ramp_end >= start:
            decrease_time = min(ramp_end, end)
        previous_rate = ramp.end_rate
    return decrease_time


def _is_change_decisive(change_time: float, decrease_time: float | None, end: float) -> bool:
    """Return True if a change, not the load's fall at `decrease_time`, explains why throttling ended at `end`."""
    if decrease_time is None:
        return True
    if int(change_time) > end:
        return decrease_time >= change_time
    return decrease_time < change_time or end - change_time <= _TOLERANCE_SECONDS


def _iter_reliefs(span: ThrottledSpan, result: RunMeasurements) -> Iterator[tuple[float, CapacityChange | None]]:
    """Yield the time of each change that could end `span`. Of simultaneous ones, the likeliest cause comes last."""
    # A change of an on-demand maximum is in no CapacityChange.
    for outcome in result.events:
        updates = (outcome.update_table, *list_index_updates(outcome.update_table, "Update"))
        if outcome.completed_at is not None and any(update.get("OnDemandThroughput") for update in updates):
            # Polling sees the completion up to a second late.
            yield outcome.completed_at - 1, None
    for change in sorted(
        result.capacity_changes,
        key=lambda change: (span.counts.get(change.resource, 0), change.quantity != "partitions", change.quantity),
    ):
        is_throttled_resource = change.resource in span.counts or UNATTRIBUTED in span.counts
        if is_throttled_resource and change.quantity in ("partitions", *span.directions) and _is_relief(change):
            yield change.time, change


def _explain_span(span: ThrottledSpan, result: RunMeasurements, profile: LoadProfile) -> ThrottlingPeriod:
    start, end, counts = span.first_second, span.last_second + 1, dict(span.counts)
    if end >= min(profile.seconds or result.seconds, result.seconds) - 1:
        return ThrottlingPeriod(start, end, counts, "end_of_load")
    earliest_time, latest_time = max(start, end - _MAX_RECOVERY_SECONDS), end + _TOLERANCE_SECONDS
    decrease_time = _find_last_load_decrease(profile, start, latest_time)
    reliefs = {time: change for time, change in _iter_reliefs(span, result) if earliest_time <= time <= latest_time}
    if reliefs and _is_change_decisive(max(reliefs), decrease_time, end):
        change = reliefs[max(reliefs)]
        return ThrottlingPeriod(start, end, counts, change.cause if change else "event", change)
    return ThrottlingPeriod(start, end, counts, "unknown" if decrease_time is None else "lower_load")


def find_throttling_periods(
    spans: Sequence[ThrottledSpan], result: RunMeasurements, profile: LoadProfile
) -> list[ThrottlingPeriod]:
    return [_explain_span(span, result, profile) for span in spans]
