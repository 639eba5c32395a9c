"""Computes the smallest scales at which a simulation resolves scaling steps and partition splits.

Both follow from counts over fixed periods, which a scaled load must still fill with enough requests.
"""

from harness.comparison.demand import CapacityUsage
from harness.comparison.max_rate import MIN_BUCKET_REQUESTS, MaxRateEstimate
from harness.comparison.table_state import get_policies
from harness.emulator.model.table import MAX_SPLIT_CHECK_SECONDS
from harness.scenario.model.scenario import Scenario
from harness.simulation.emulator_settings import build_emulator_settings

# One request more or less in a scaling period then stays below the default `scale_up_margin` of 2%.
_MIN_PERIOD_REQUESTS = 60
# The standard deviation of a period's consumption. With more, chance triggers steps that add noticeable capacity.
_MAX_PERIOD_DEVIATION = 0.03
# A saturated partition then stays about three standard deviations above the default `split_heat_share` of 80%.
_MIN_HEAT_CHECK_REQUESTS = 200


def compute_min_capacity_scale(scenario: Scenario, rate_estimate: MaxRateEstimate) -> float:
    """Return the smallest factor that resolves the lowest capacity of a table that auto scaling or events change.

    A scaling period must measure consumption precisely, and burst capacity must hold MIN_BUCKET_REQUESTS.
    """
    if not (scenario.has_auto_scaling or scenario.events):
        return 0.0
    settings = build_emulator_settings(scenario, 0)
    profile = scenario.load_profile
    lowest_rate = min(min(ramp.start_rate, ramp.end_rate) for ramp in profile.ramps)
    policies = get_policies(scenario)
    factors = [0.0]
    for constraint in (*rate_estimate.start_constraints, *rate_estimate.constraints):
        if constraint.limit_type in ("partition", "item"):
            continue
        if policy := policies.get(constraint.capacity_key):
            min_target_units = policy.min_capacity * policy.target_utilization * settings.scale
            if constraint.compute_demand(profile.peak_rate) > min_target_units / 2:
                units = max(min_target_units, min(constraint.compute_demand(lowest_rate), constraint.capacity))
                usage = rate_estimate.demand.per_arrival.get(constraint.capacity_key, CapacityUsage())
                min_period_units = max(
                    _MIN_PERIOD_REQUESTS * constraint.typical_charge,
                    usage.units * usage.relative_variance / _MAX_PERIOD_DEVIATION**2,
                )
                factors.append(min_period_units / (units * settings.scaling_period_seconds))
        elif constraint.limit_type == "provisioned" and constraint.is_busy(profile.peak_rate):
            burst_units = constraint.capacity * max(settings.burst_seconds, settings.bucket_seconds)
            factors.append(MIN_BUCKET_REQUESTS * constraint.typical_charge / burst_units)
    return min(1.0, max(factors))


def compute_min_split_scale(scenario: Scenario, rate_estimate: MaxRateEstimate) -> float:
    """Return the smallest factor at which an overloaded partition splits on time, or 0 if none depends on chance.

    A partition splits only if it is hot at every check. If keys reach it at random, one low count restarts that wait.
    """
    if not rate_estimate.constraints or (constraint := rate_estimate.constraints[0]).limit_type != "partition":
        return 0.0
    profile = scenario.load_profile
    if max(constraint.units_by_key.values(), default=0) * profile.peak_rate > constraint.capacity:
        # One key keeps its partition saturated.
        return 0.0
    overload_seconds = sum(
        ramp.seconds for ramp in profile.ramps if max(ramp.start_rate, ramp.end_rate) > constraint.max_rate
    )
    if overload_seconds <= build_emulator_settings(scenario, 0).split_after_seconds:
        return 0.0
    check_requests = constraint.capacity * MAX_SPLIT_CHECK_SECONDS / constraint.typical_charge
    return min(1.0, _MIN_HEAT_CHECK_REQUESTS / check_requests)
