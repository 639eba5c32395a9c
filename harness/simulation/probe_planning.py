"""Chooses the probe share of each index before a run."""

from collections import Counter
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from harness.dynamodb.capacity import get_capacity_limits
from harness.dynamodb.messages import PROBE_LABEL, UNMEASURED_LABEL
from harness.dynamodb.throttles import BASE_TABLE
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.measure.counters import Counters
from harness.probes.sampling import SamplingPlan
from harness.scenario.model.load import LoadProfile
from harness.scenario.model.scenario import Scenario
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from harness.simulation.driver import SimulationDriver, run_simulation

READ_CAPACITY_SHARE = 0.1
"""The maximum share of a table's or index's read capacity that probes consume by default."""
SAMPLE_SETTINGS = Settings(throttle=False, quota_units=1_000_000, transaction_seconds=0)
"""The emulator settings for samples. The quota is high because the target account's may be above the default."""

_SAMPLE_SECONDS = 10
_MIN_SAMPLE_COUNT = 10
_MAX_SAMPLE_ARRIVALS = 300
_MAX_SAMPLE_PRELOAD = 1000
_MAX_SAMPLE_BYTES = 30_000_000
_PROBED_ARRIVALS_PER_SECOND = 100
_MIN_INSPECTED_SHARE = 0.005
_PLANNED_BUDGET_SHARE = 0.8
# Probes cost more the longer they wait, so the sample runs against an index with a long lag.
_SAMPLE_LAG = "2s"


def _build_uniform_plan(scenario: Scenario, share: float, inspected_share: float) -> SamplingPlan:
    index_shares = dict.fromkeys(scenario.index_names, share)
    return SamplingPlan(share, index_shares, inspected_share)


def simulate_sample(scenario: Scenario, probe_share: float, max_arrivals: int = _MAX_SAMPLE_ARRIVALS) -> Counters:
    """Return the counters of up to `max_arrivals` and of one read a second for each reader, none throttled."""
    bytes_by_label: Counter[str] = Counter()
    for request in dry_run_workload(Workload(scenario), 1):
        bytes_by_label[request.label] += len(msgspec.json.encode(request.body))

    def get_sample_count(max_count: int, size: int) -> int:
        return max(_MIN_SAMPLE_COUNT, min(max_count, _MAX_SAMPLE_BYTES // max(1, size)))

    total_weight = sum(flow.weight for flow in scenario.flows.values())
    arrival_size = sum(bytes_by_label[name] * flow.weight / total_weight for name, flow in scenario.flows.items())
    arrival_count = get_sample_count(max_arrivals, round(arrival_size))
    sample = scenario.with_static_table().with_load((arrival_count / _SAMPLE_SECONDS, _SAMPLE_SECONDS))
    sample.readers = {name: reader.with_rate(1) for name, reader in scenario.readers.items()}
    if preload := scenario.preload:
        preload_count = get_sample_count(_MAX_SAMPLE_PRELOAD, bytes_by_label[UNMEASURED_LABEL])
        sample.preload = preload.model_copy(update={"count": min(preload.count, preload_count)})
    driver = SimulationDriver(Emulator(replace(SAMPLE_SETTINGS, lag=_SAMPLE_LAG)))
    sampling = _build_uniform_plan(scenario, probe_share, probe_share)
    return run_simulation(driver, sample, seed=1, sampling=sampling).counts


def _get_min_read_capacities(scenario: Scenario) -> dict[str, float]:
    """Return the lowest RCU limit that each resource has during the run, if it has one."""
    capacities: dict[str, float] = {}
    for definition in scenario.get_table_definitions():
        for resource, units in get_capacity_limits(definition, "Read").items():
            capacities[resource] = min(units, capacities.get(resource, units))
    for (resource, direction), policy in scenario.scaling_policies.items():
        if direction == "read":
            capacities[resource] = policy.min_capacity
    return capacities


def plan_probes(
    scenario: Scenario,
    requested_share: float | None = None,
    read_capacities: Mapping[str, float] | None = None,
    scale: float = 1.0,
) -> SamplingPlan:
    """Return the probe share of each index, limited so that probes stay within READ_CAPACITY_SHARE.

    `requested_share`, or else the scenario's `probes.share`, is used unchanged. `read_capacities` are RCU by resource,
    and replace those of the scenario's table.
    """
    peak_rate = LoadProfile.from_stages(scenario.load, scale).peak_rate
    share = min(1.0, _PROBED_ARRIVALS_PER_SECOND / max(peak_rate, 1))
    inspected_share = max(share, _MIN_INSPECTED_SHARE)
    explicit_share = scenario.probes.share if requested_share is None else requested_share
    if explicit_share is not None:
        return _build_uniform_plan(scenario, explicit_share, inspected_share)
    if read_capacities is None:
        read_capacities = _get_min_read_capacities(scenario)
    plan = _build_uniform_plan(scenario, share, inspected_share)
    budget = {resource: READ_CAPACITY_SHARE * units * scale for resource, units in read_capacities.items()}
    counters = simulate_sample(scenario, 1) if budget and plan.index_shares and scenario.flows else Counters()

    def get_max_share(resource: str) -> float:
        probe_units = counters.get_consumed_units("read", resource, PROBE_LABEL)
        units_per_second = probe_units / (counters.arrivals["started"] or 1) * peak_rate
        if not units_per_second or resource not in budget:
            return 1
        return _PLANNED_BUDGET_SHARE * budget[resource] / units_per_second

    index_shares = {name: min(share, *map(get_max_share, (name, BASE_TABLE))) for name in plan.index_shares}
    return SamplingPlan(share, index_shares, inspected_share, budget)
