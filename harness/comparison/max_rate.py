"""Estimates the highest constant arrival rate that a design sustains with no throttles and no growing backlog.

At that rate the demand on some limit equals its capacity, so buffers and burst capacity are irrelevant. The table is
the one that the design has at the end of its peak, once auto scaling has caught up. Splits and on-demand growth during
the run do not count, because they follow a long overload.

Which keys share a partition depends on the hash seed. The demand per key is therefore measured once and evaluated for
PLACEMENT_COUNT seeds, and the estimate is the median. A simulation slightly below that rate verifies it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from harness.comparison.constraints import (
    CapacityConstraint,
    compute_constraints,
    compute_item_constraint,
    sort_constraints,
)
from harness.comparison.contention import detect_contention
from harness.comparison.demand import CapacityDemand, cap_wait_times, measure_demand
from harness.comparison.table_state import TableState
from harness.emulator.model.partitions import WRITE
from harness.emulator.settings import Settings
from harness.probes.sampling import NO_PROBES
from harness.results.comparison import CapacityLimit
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.emulator_settings import build_emulator_settings
from harness.simulation.start_request import StartDemand
from harness.simulation.steady_state import estimate_start_demand

PLACEMENT_COUNT = 101
MIN_BUCKET_REQUESTS = 50
"""A token bucket that holds this many requests rarely throttles one by chance, at up to 90% of its rate."""

_VERIFICATION_RATE_RATIO = 0.9
_VERIFICATION_BUCKET_PERIODS = 12
_MAX_VERIFICATION_ARRIVALS = 100_000
_MAX_BISECTION_STEPS = 10
_CONVERGENCE_RATIO = 0.95
_NOISE_TOLERANCE = 0.005
_DISABLED_DELAY_SECONDS = 1e9


@dataclass(frozen=True)
class MaxRateEstimate:
    demand: CapacityDemand
    constraints: list[CapacityConstraint]
    """The constraints of the median key placement, in ascending order of `max_rate`."""
    constraint_by_seed: dict[int, CapacityConstraint]
    """The binding constraint for each requested seed."""
    placement_rates: list[float]
    """The maximum rate of each key placement."""
    uniform_constraint: CapacityConstraint | None
    """The binding constraint if the demand were spread uniformly over the partitions."""
    verified_ratio: float = 1.0
    """The fraction of the calculated rate that simulation confirmed."""
    start_demand: StartDemand | None = None
    """The demand of the first stage, from which every run of the design starts."""
    start_constraints: list[CapacityConstraint] = field(default_factory=list)
    """The constraints before any event or scaling step."""
    has_contention: bool = False
    """Whether transactions conflict at the peak rate."""

    @classmethod
    def create_unlimited(cls, demand: CapacityDemand) -> MaxRateEstimate:
        return cls(demand, [], {}, [inf], None)

    @property
    def rate(self) -> float:
        """The maximum arrivals per second; infinite if no limit applies."""
        return self.constraints[0].max_rate * self.verified_ratio if self.constraints else inf

    @property
    def limit(self) -> CapacityLimit | None:
        if self.rate == inf:
            return None
        limit = self.constraints[0].to_limit()
        if self.verified_ratio < 1:
            caveat = "on average, but simulation shows that the demand is uneven or rises with the rate"
            return replace(limit, text=f"{limit.text} {caveat}")
        return limit

    def with_reader_writes(self, ratios: Mapping[str, float]) -> MaxRateEstimate:
        """Return a copy in which each resource in `ratios` gets that many more write units for each unit of the flows.

        The sample is too short for a sweeper's items to become due, so its writes are taken from whole runs.
        """

        def add_writes(constraint: CapacityConstraint) -> CapacityConstraint:
            resource, direction = constraint.capacity_key
            if direction != WRITE or constraint.limit_type == "item":
                return constraint
            factor = 1 + ratios.get(resource, 0)
            units_by_key = {key: units * factor for key, units in constraint.units_by_key.items()}
            return dataclasses.replace(
                constraint, units_per_arrival=constraint.units_per_arrival * factor, units_by_key=units_by_key
            )

        if not (ratios and 0 < self.rate < inf):
            return self
        constraints = sort_constraints(list(map(add_writes, self.constraints)))
        rate_ratio = constraints[0].max_rate / self.constraints[0].max_rate
        return dataclasses.replace(
            self,
            constraints=constraints,
            constraint_by_seed={seed: add_writes(constraint) for seed, constraint in self.constraint_by_seed.items()},
            placement_rates=[rate * rate_ratio for rate in self.placement_rates],
            uniform_constraint=self.uniform_constraint and add_writes(self.uniform_constraint),
        )

    def get_seed_rate(self, seed: int) -> float:
        return self.constraint_by_seed[seed].max_rate * self.verified_ratio

    def get_sustain_probability(self, rate: float) -> float:
        """Return the fraction of key placements that sustain `rate`."""
        sustaining_count = sum(max_rate * self.verified_ratio >= rate for max_rate in self.placement_rates)
        return sustaining_count / len(self.placement_rates)

    def get_non_partition_limit(self, rate: float) -> CapacityLimit | None:
        """Return the limit that `rate` would exceed even with uniformly distributed keys, or None."""
        if self.uniform_constraint and self.uniform_constraint.max_rate < rate:
            return self.uniform_constraint.to_limit()
        return None

    def get_min_request_rate(self, rate: float) -> float:
        """Return the lowest capacity, in requests per second, among the limits that are busy at `rate`.

        The lower it is, the more throttles arrival jitter causes.
        """
        # Provisioned capacity that the run later replaces has a bucket of `burst_seconds`, which jitter does not empty.
        start_constraints = (
            constraint for constraint in self.start_constraints if constraint.limit_type != "provisioned"
        )
        busy_constraints = [
            constraint
            for constraint in (*self.constraints, *start_constraints)
            if constraint.limit_type != "item" and constraint.is_busy(rate)
        ]
        return min((constraint.capacity / constraint.typical_charge for constraint in busy_constraints), default=inf)


def _is_rate_sustainable(table: TableState, settings: Settings, rate: float, request_rate: float, scale: float) -> bool:
    """Return True if a simulation at `rate`, without burst capacity, stays within _NOISE_TOLERANCE.

    The tolerance applies to the fraction of requests that are throttled and to the fraction of write units left in the
    backlog. Also return True, without simulating, if the number of arrivals would be out of range.
    """
    bucket_seconds = max(1.0, MIN_BUCKET_REQUESTS / (request_rate * scale))
    seconds = _VERIFICATION_BUCKET_PERIODS * bucket_seconds
    if not 1 <= rate * scale * seconds <= _MAX_VERIFICATION_ARRIVALS:
        return True
    flows_only = (
        cap_wait_times(table.to_static_scenario(), 1).model_copy(update={"readers": {}}).with_load((rate, seconds))
    )
    strict_settings = replace(
        settings,
        bucket_seconds=bucket_seconds,
        burst_seconds=0,
        initial_burst_seconds=0,
        scale=settings.scale * scale,
        split_after_seconds=_DISABLED_DELAY_SECONDS,
        growth_seconds=_DISABLED_DELAY_SECONDS,
        transaction_seconds=0,
    )
    driver = SimulationDriver(table.create_emulator(strict_settings))
    result = run_simulation(driver, flows_only, settings.seed, NO_PROBES, scale)
    assert result.emulator
    last_sample_index = sum(time <= seconds for time in result.emulator.times) - 1
    backlog_units = sum(usage.backlog_units[last_sample_index] for usage in result.emulator.heat.values())
    throttle_count = sum(
        sum(result.counts.get_throttles_by_reason(resource).values()) for resource in result.counts.throttled
    )
    return (
        throttle_count <= _NOISE_TOLERANCE * result.requests.total
        and backlog_units <= _NOISE_TOLERANCE * result.counts.get_consumed_units("write")
    )


def _find_verified_ratio(table: TableState, settings: Settings, rate: float, request_rate: float) -> float:
    """Return 1 if simulation confirms `rate`, or else the fraction of it that is sustainable, found by bisection."""
    # A scaled-down run can confirm the rate, but only a full-scale run can refute it: scaling distorts bursts to a key.
    for scale in sorted({min(1.0, MIN_BUCKET_REQUESTS / request_rate), 1.0}):
        if _is_rate_sustainable(table, settings, rate * _VERIFICATION_RATE_RATIO, request_rate, scale):
            return 1.0
    low, high = 0.0, _VERIFICATION_RATE_RATIO
    for _ in range(_MAX_BISECTION_STEPS):
        midpoint = (low + high) / 2
        if _is_rate_sustainable(table, settings, rate * midpoint, request_rate, 1.0):
            low = midpoint
        else:
            high = midpoint
        if low >= _CONVERGENCE_RATIO * high:
            break
    return low


def _estimate_for_table(
    table: TableState, demand: CapacityDemand, seeds: Sequence[int], item_constraint: CapacityConstraint | None
) -> tuple[MaxRateEstimate, int]:
    """Return the unverified estimate for `table`, and the seed of its median key placement."""
    limits = table.get_limits()

    def get_constraints(seed: int) -> list[CapacityConstraint]:
        return sort_constraints([*compute_constraints(demand, limits, seed), *filter(None, [item_constraint])])

    placement_rates = [get_constraints(seed)[0].max_rate for seed in range(PLACEMENT_COUNT)]
    median_seed = sorted(range(PLACEMENT_COUNT), key=placement_rates.__getitem__)[PLACEMENT_COUNT // 2]
    estimate = MaxRateEstimate(
        demand=demand,
        constraints=get_constraints(median_seed),
        # A seed in the scenario's emulator settings takes precedence over the run's seed.
        constraint_by_seed={
            seed: get_constraints(build_emulator_settings(table.scenario, seed).seed)[0] for seed in seeds
        },
        placement_rates=placement_rates,
        uniform_constraint=compute_constraints(demand, limits, seed=None)[0],
    )
    return estimate, median_seed


def _estimate_at_peak(
    start_table: TableState, demand: CapacityDemand, seeds: Sequence[int], has_contention: bool, verify: bool
) -> MaxRateEstimate:
    settings = start_table.settings
    item_constraint = compute_item_constraint(demand, settings.transaction_seconds) if has_contention else None
    table = start_table.with_peak_events()
    estimate, median_seed = _estimate_for_table(table, demand, seeds, item_constraint)
    # Auto scaling follows what is consumed, which adds partitions, which can allow a higher rate.
    while table.scenario.has_auto_scaling and estimate.rate < inf:
        partition_count = table.count_partitions()
        table = table.with_scaled_capacity(demand.get_total_units(estimate.rate))
        if table.count_partitions() <= partition_count:
            break
        estimate, median_seed = _estimate_for_table(table, demand, seeds, item_constraint)
    if verify and 0 < estimate.rate < inf:
        request_rate = estimate.get_min_request_rate(estimate.rate)
        verified_ratio = _find_verified_ratio(table, replace(settings, seed=median_seed), estimate.rate, request_rate)
        estimate = dataclasses.replace(estimate, verified_ratio=verified_ratio)
    start_constraints = compute_constraints(demand, start_table.get_current_limits(), median_seed)
    return dataclasses.replace(estimate, start_constraints=start_constraints)


def estimate_max_rate(scenario: Scenario, seeds: Sequence[int], verify: bool = True) -> MaxRateEstimate:
    """Return the maximum rate of `scenario`, overall and for each of `seeds`. With `verify`, check it by simulation."""
    demand = measure_demand(scenario, seeds[0])
    settings = build_emulator_settings(scenario, seeds[0])
    start_demand = estimate_start_demand(scenario)
    has_contention = detect_contention(scenario, seeds[0])
    estimate = MaxRateEstimate.create_unlimited(demand)
    if settings.throttle and demand.per_arrival:
        start_table = TableState(scenario, settings, start_demand)
        estimate = _estimate_at_peak(start_table, demand, seeds, has_contention, verify)
    return dataclasses.replace(estimate, start_demand=start_demand, has_contention=has_contention)
