"""Describe a run's starting capacity, capacity changes, events and throttling periods."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from harness.measure.capacity_history import CapacityChange, ChangeCause, EventOutcome, StartingCapacity
from harness.report.formatting import (
    UNIT_NAMES,
    format_duration,
    format_duration_with_seconds,
    format_resource_name,
    join_truncated,
)
from harness.report.scenario_text import describe_table_update
from harness.results.run import Result, ThrottlingPeriod
from harness.scenario.model.capacity import TableUpdate

CAUSE_LABELS: dict[ChangeCause, str] = {
    "auto_scaling": "auto scaling",
    "event": "UpdateTable",
    "split": "a partition split",
    "growth": "on-demand growth",
}
_MAX_DESCRIBED_PERIODS = 3
_MAX_TURNING_POINTS = 4


def _format_change_values(change: CapacityChange) -> str:
    """Format the values before and after `change`. Provisioned units of 0 mean on demand, or no such index."""
    unit = UNIT_NAMES.get(change.quantity) or ("partition" if change.after == 1 else "partitions")
    if not change.after:
        after_text = "none" if change.quantity == "partitions" else "no provisioned capacity"
        return f"from {change.before:,} {unit} to {after_text}"
    return f"from {change.before:,} to {change.after:,} {unit}" if change.before else f"to {change.after:,} {unit}"


def describe_changes(*changes: CapacityChange) -> str:
    """Describe `changes`, which have the same cause and resource."""
    values = " and ".join(map(_format_change_values, changes))
    return f"{CAUSE_LABELS[changes[0].cause]} took {format_resource_name(changes[0].resource)} {values}"


def _join_by_resource(resource_phrases: Iterable[tuple[str, str]]) -> str:
    """Join the distinct phrases, each followed by the names of the resources to which it applies."""
    names_by_phrase = defaultdict(list)
    for resource, phrase in resource_phrases:
        names_by_phrase[phrase].append(format_resource_name(resource))
    return join_truncated([f"{phrase} ({join_truncated(names)})" for phrase, names in names_by_phrase.items()], "; ")


def _describe_starting_state(state: StartingCapacity, direction: str) -> str:
    burst_text = f"{state.burst_units:,.0f} units of burst" if state.burst_units >= 1 else "no burst"
    return f"{state.provisioned:,} {UNIT_NAMES[direction]} with {burst_text}"


def describe_starting_capacity(result: Result) -> str:
    """Return the state of each provisioned resource and direction that the run uses, or "" if there is none."""
    used_keys = {
        (resource, direction)
        for interval in result.timeline
        for resource, rates_by_direction in interval.capacity.items()
        for direction, rates in rates_by_direction.items()
        if rates.demand
    }
    return _join_by_resource(
        (resource, _describe_starting_state(state, direction))
        for resource, states in result.starting_capacity.items()
        for direction, state in states.items()
        if state.provisioned and (resource, direction) in used_keys
    )


def describe_event_update(outcome: EventOutcome) -> str:
    return describe_table_update(TableUpdate.model_validate(outcome.update_table))


def describe_event(outcome: EventOutcome) -> str:
    planned_text = f"at {format_duration(outcome.at)}, {describe_event_update(outcome)}"
    if outcome.sent_at is None:
        return f"{planned_text}: not applied"
    # A live run sends an event a fraction of a second late.
    delay_text = f"sent late, at {format_duration(outcome.sent_at)}; " if outcome.sent_at >= outcome.at + 1 else ""
    if outcome.completed_at is None:
        return f"{planned_text}: {delay_text}not complete when the run ended"
    return f"{planned_text}: {delay_text}complete at {format_duration(outcome.completed_at)}"


def _describe_steps(changes: list[CapacityChange]) -> str:
    """Summarize `changes`, which are of one resource and direction."""
    first_change, last_change = changes[0], changes[-1]
    text = f"from {first_change.before:,}"
    # Each value at which the direction reverses is named, so that a fall before a rise is not hidden.
    turning_points = [
        change
        for change, following in pairwise(changes)
        if (change.after > change.before) != (following.after > following.before)
    ]
    for change in turning_points[:_MAX_TURNING_POINTS]:
        text += f" {'up' if change.after > change.before else 'down'} to {change.after:,},"
    if turning_points:
        direction = "up" if last_change.after > last_change.before else "down"
        text = f"{text.removesuffix(',')} and {'finally ' * (len(turning_points) > _MAX_TURNING_POINTS)}{direction}"
    text += f" to {last_change.after:,} {UNIT_NAMES[last_change.quantity]}"
    first_time, last_time = format_duration(first_change.time), format_duration(last_change.time)
    if len(changes) == 1:
        return f"{text} at {first_time}"
    return f"{text} in {len(changes)} steps between {first_time} and {last_time}"


def describe_auto_scaling(result: Result) -> str:
    """Return a summary of the steps of each resource and direction, or "" if auto scaling made none."""
    changes_by_key = defaultdict(list)
    for change in result.capacity_changes:
        if change.cause == "auto_scaling" and change.quantity != "partitions":
            changes_by_key[change.resource, change.quantity].append(change)
    return _join_by_resource((resource, _describe_steps(changes)) for (resource, _), changes in changes_by_key.items())


def _describe_period_end(period: ThrottlingPeriod) -> str:
    end_time = format_duration_with_seconds(period.end)
    match period.ended_by:
        case "end_of_load":
            return f"lasted to the end of the load, with the last throttle at {end_time}"
        case "lower_load":
            return f"ended at {end_time}, when the load fell"
        case "unknown":
            return f"ended at {end_time}"
    if period.change:
        return f"ended at {end_time}, after {describe_changes(period.change)}"
    return f"ended at {end_time}, after {CAUSE_LABELS[period.ended_by]}"


def _count_throttles(period: ThrottlingPeriod) -> int:
    return sum(period.throttled.values())


def _describe_period(period: ThrottlingPeriod) -> str:
    resources = sorted(period.throttled, key=period.throttled.__getitem__, reverse=True)
    counts = join_truncated([f"{format_resource_name(name)} {period.throttled[name]:,}" for name in resources])
    return f"began at {format_duration(period.start)} and {_describe_period_end(period)}; throttles: {counts}"


def list_throttling_descriptions(periods: list[ThrottlingPeriod]) -> list[str]:
    """Describe the periods with the most throttles in order of time, and then all the others in one phrase."""
    if len(periods) <= _MAX_DESCRIBED_PERIODS + 1:
        return [_describe_period(period) for period in periods]
    main_periods = sorted(periods, key=_count_throttles, reverse=True)[:_MAX_DESCRIBED_PERIODS]
    other_periods = [period for period in periods if period not in main_periods]
    return [
        *(_describe_period(period) for period in periods if period in main_periods),
        f"{len(other_periods):,} more periods between {format_duration(other_periods[0].start)} and "
        f"{format_duration(other_periods[-1].end)}; throttles: {sum(map(_count_throttles, other_periods)):,}",
    ]
