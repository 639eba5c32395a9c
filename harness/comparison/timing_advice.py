"""Advises on capacity that arrives late: through auto scaling, an event, a partition split or on-demand growth."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.comparison.demand import CapacityKey
from harness.comparison.max_rate import MaxRateEstimate
from harness.comparison.table_state import get_policies
from harness.dynamodb.throughput import DIRECTIONS, get_provisioned_units
from harness.measure.capacity_history import CapacityChange, CapacityHistory
from harness.report.capacity_text import CAUSE_LABELS
from harness.report.formatting import (
    UNIT_NAMES,
    format_duration,
    format_duration_with_seconds,
    format_resource_name,
    join_truncated,
)
from harness.results.comparison import DesignMetrics
from harness.results.run import Result, ThrottlingPeriod
from harness.scenario.model.scenario import Scenario
from harness.simulation.emulator_settings import build_emulator_settings
from harness.units import format_percentage


class _LatePolicy(NamedTuple):
    text: str
    is_max_sufficient: bool


def find_repartitioned_resources(result: Result) -> set[str]:
    """Return the resources whose last throttles a partition split or on-demand growth ended."""
    causes_by_resource = {name: period.ended_by for period in result.throttling for name in period.throttled}
    return {name for name, cause in causes_by_resource.items() if cause in ("split", "growth")}


def _format_lost_flows(design: DesignMetrics) -> str:
    if not design.lost_flows:
        served_shares = [reader.served_share for reader in design.readers.values() if reader.served_share is not None]
        failed_share = 1 - min(served_shares, default=1)
        return f"{format_percentage(failed_share)} of a reader's reads fail" if failed_share else "no flow is lost"
    if design.result.target.scale == 1:
        return f"{design.lost_flows:,.0f} flows are lost"
    return f"about {float(f'{design.lost_flows:.2g}'):,.0f} flows are lost"


def _get_recovered_period(result: Result) -> ThrottlingPeriod | None:
    """Return the last period of throttling, if a change of capacity or partitions ended it."""
    periods = result.throttling
    return periods[-1] if periods and periods[-1].ended_by in CAUSE_LABELS else None


def _describe_recovery(period: ThrottlingPeriod) -> str:
    label = next(label for cause, label in CAUSE_LABELS.items() if cause == period.ended_by)
    return f"{label[0].upper()}{label[1:]} ends the throttling at {format_duration_with_seconds(period.end)}."


def _is_short_of_provisioned_capacity(result: Result, resource: str) -> bool:
    stats = result.indexes.get(resource, result.table)
    has_backlog = any(cause.kind == "backlog" and cause.resource == resource for cause in result.causes)
    return has_backlog or any(reason.endswith("ProvisionedThroughputExceeded") for reason in stats.throttled)


def _get_capacity_at(result: Result, scenario: Scenario, time: float) -> dict[CapacityKey, int]:
    """Return the provisioned units at `time`; 0 for a resource that is on demand."""
    initial_units = get_provisioned_units(scenario.table.to_definition()) | {
        (resource, direction): state.provisioned
        for resource, states in result.starting_capacity.items()
        for direction, state in states.items()
    }
    units = CapacityHistory(initial_units, result.capacity_changes).get_final_units(time)
    return {(resource, DIRECTIONS.index(direction)): value for (resource, direction), value in units.items()}


def _find_late_policies(result: Result, scenario: Scenario, estimate: MaxRateEstimate) -> list[_LatePolicy]:
    """Return the policies that the load outran while they were still below their max_capacity."""
    policies = get_policies(scenario)
    if not any(_is_short_of_provisioned_capacity(result, resource) for resource, _ in policies):
        return []
    profile = scenario.load_profile
    peak_start, peak_end = profile.find_peak_period()
    shortage_start = min(peak_start, result.throttling[0].start) if result.throttling else peak_start
    start_units = _get_capacity_at(result, scenario, shortage_start)
    end_units = _get_capacity_at(result, scenario, peak_end)
    limit_scale = build_emulator_settings(scenario, 0).scale
    demand = {key: units / limit_scale for key, units in estimate.demand.get_total_units(profile.peak_rate).items()}
    return [
        _LatePolicy(
            f"{format_resource_name(key[0])} needs {demand[key]:,.0f} {UNIT_NAMES[DIRECTIONS[key[1]]]} and goes from "
            f"{start_units[key]:,} to {end_units.get(key, 0):,}",
            demand[key] <= policy.max_capacity,
        )
        for key, policy in policies.items()
        if 0 < start_units.get(key, 0) < min(demand.get(key, 0), policy.max_capacity)
    ]


def _find_undoing_step(result: Result) -> CapacityChange | None:
    """Return the scaling step that lowered capacity which an event had raised, if throttling began afterwards."""
    raised_keys = set()
    for change in result.capacity_changes:
        key = change.resource, change.quantity
        if change.cause == "event" and change.after > change.before:
            raised_keys.add(key)
        elif change.cause == "auto_scaling" and change.after < change.before and key in raised_keys:
            later_periods = (period for period in result.throttling if period.start >= change.time)
            if any(change.resource in period.throttled for period in later_periods):
                return change
    return None


def iter_timing_advice(design: DesignMetrics, scenario: Scenario, estimate: MaxRateEstimate) -> Iterator[str]:
    """Yield what is lost until capacity arrives, what ends the throttling, and how to have the capacity in time."""
    period = _get_recovered_period(design.result)
    recovery_text = f" {_describe_recovery(period)}" if period else ""
    late_policies = _find_late_policies(design.result, scenario, estimate)
    if period and period.ended_by == "event":
        yield (
            f"Capacity arrives late, and {_format_lost_flows(design)}.{recovery_text} Send that event at least "
            f"{format_duration(period.end - period.start)} earlier."
        )
    elif late_policies:
        policies_text = join_truncated([policy.text for policy in late_policies], "; ")
        yield (
            f"Auto scaling falls behind, and {_format_lost_flows(design)}. It follows consumed capacity, late and in "
            f"steps: by the end of the peak, {policies_text}.{recovery_text}"
        )
        if step := _find_undoing_step(design.result):
            yield (
                f"The event comes too early: at {format_duration(step.time)} auto scaling lowers "
                f"{format_resource_name(step.resource)} from {step.before:,} to {step.after:,} "
                f"{UNIT_NAMES[step.quantity]} again. Send it less than 15 minutes before the load rises."
            )
            return
        text = "Scale ahead with an event that takes effect shortly before the load rises, or raise min_capacity."
        if all(policy.is_max_sufficient for policy in late_policies):
            text += " A higher max_capacity would not help."
        yield text
    elif period:
        yield f"{_describe_recovery(period)} Until then, {_format_lost_flows(design)}."
