"""Estimates the cost of a run before any request is sent, by simulating the run or a sample of it."""

from collections import Counter
from math import inf, sqrt
from typing import NamedTuple

from harness.dynamodb.capacity import MAX_PARTITION_WCU, compute_index_writes, compute_write_units, get_capacity_limits
from harness.dynamodb.messages import PROBE_LABEL
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Item, get_item_size
from harness.errors import ConfigurationError
from harness.measure.billing_plan import MAX_UPDATE_SECONDS, TEARDOWN_SECONDS, BillingPlan
from harness.measure.cost import CostBreakdown
from harness.measure.counters import INSPECTED_WRITES, Counters
from harness.scenario.flow_analysis import get_max_wait_seconds
from harness.scenario.model.base import ScenarioLineError
from harness.scenario.model.scenario import Scenario
from harness.scenario.shrinking import shrink_scenario
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.simulation.cost_sample import CostSample, simulate_cost_sample
from harness.simulation.probe_planning import simulate_sample

DEFAULT_MAX_COST = 1.0

# An assumption. Creating a table has been measured at about 16 s.
CREATE_TABLE_SECONDS = 30

_PRELOAD_SAMPLE_COUNT = 300
_HOT_KEY_SHARE = 0.05
_SCAN_READ_UNITS_PER_WRITE_UNIT = 0.25
# These limit the size of a sample, so that an estimate takes a few seconds. A work unit is one small request.
_MAX_SAMPLE_WORK = 8000
_WRITE_UNITS_PER_WORK = 20
_MAX_SCANNED_COUNT = 300_000
_MIN_ARRIVALS_PER_FLOW = 30
_READS_PER_READER = 60
_SAMPLE_PROBE_COUNT = 150
_MIN_PROBED_ARRIVALS = 10


class CostEstimate(NamedTuple):
    cost: CostBreakdown
    preload_seconds: float = 0.0
    """The minimum duration of the preload that the write capacity allows."""
    max_item_units: int = 1
    """The size of the largest item in the sample, in WCU."""

    @property
    def total(self) -> float:
        return self.cost.total


class _SampleFactors(NamedTuple):
    """The factors by which a sample multiplies the run's arrivals and its key ranges."""

    load: float
    keys: float


class _PreloadUnits(NamedTuple):
    by_resource: Counter[str]
    max_key_units: float
    """The WCU of the hottest partition key of the table or of a global index."""


def _get_preload_units(scenario: Scenario, seed: int) -> _PreloadUnits:
    """Return the WCU of the preload, extrapolated from an evenly spaced sample of its items."""
    workload = Workload(scenario)
    by_resource: Counter[str] = Counter()
    by_key: Counter[tuple[str, str]] = Counter()
    if workload.build_preload_item is None or not (scenario.preload and scenario.preload.count):
        return _PreloadUnits(by_resource, 0)
    schema = workload.schema
    salt = derive_stream_id(seed, "preload")
    sample_count = min(scenario.preload.count, _PRELOAD_SAMPLE_COUNT)
    factor = scenario.preload.count / sample_count

    def add_units(resource: str, key_names: tuple[str, ...], item: Item, units: int) -> None:
        by_resource[resource] += round(units * factor)
        by_key[resource, repr([item[name] for name in key_names])] += round(units * factor)

    for sample_index in range(sample_count):
        try:
            item = workload.build_preload_item(FlowContext(salt, int(sample_index * factor), lambda: 1.8e9))
        except ScenarioLineError as error:
            location = f" at line {error.line}" if error.line else ""
            raise ConfigurationError(f"the scenario's preload is invalid{location}: {error}") from None
        add_units(BASE_TABLE, schema.key[:1], item, compute_write_units(get_item_size(item)))
        for index in schema.indexes.values():
            for write in compute_index_writes(index, None, item):
                add_units(index.name if index.is_global else BASE_TABLE, index.partition_key, item, write.units)
    hot_key_units = [units for (resource, _), units in by_key.items() if units > _HOT_KEY_SHARE * by_resource[resource]]
    return _PreloadUnits(by_resource, max(hot_key_units, default=0))


def _get_preload_seconds(scenario: Scenario, preload: _PreloadUnits) -> float:
    capacities = get_capacity_limits(scenario.table.to_definition(), "Write")
    resource_seconds = (preload.by_resource[name] / capacity for name, capacity in capacities.items())
    return max([preload.max_key_units / MAX_PARTITION_WCU, *resource_seconds])


def _estimate_capacity_cost(
    scenario: Scenario, plan: BillingPlan, preload: _PreloadUnits, preload_seconds: float
) -> float:
    """Return the cost of the billed hours from the table's creation to its deletion."""
    if not plan.has_provisioned_period:
        return 0.0
    definitions = scenario.get_table_definitions()
    profile = scenario.load_profile
    is_warmed = scenario.effective_prices.get_warm_throughput_cost(definitions[0]) > 0
    load_offset = CREATE_TABLE_SECONDS + is_warmed * MAX_UPDATE_SECONDS + preload_seconds
    seconds = load_offset + profile.seconds + get_max_wait_seconds(scenario)
    seconds += plan.pending_update_seconds + TEARDOWN_SECONDS
    if scenario.duplicates and (capacity := definitions[-1].get("ProvisionedThroughput")):
        counters = simulate_sample(scenario, 0)
        sample_units = counters.get_consumed_units("write", BASE_TABLE)
        offered_units = sample_units * profile.arrival_count / (counters.arrivals["started"] or 1)
        max_wcu = max(get_capacity_limits(definition, "Write").get(BASE_TABLE, inf) for definition in definitions)
        written_units = preload.by_resource[BASE_TABLE] + min(offered_units, profile.seconds * max_wcu)
        seconds += written_units * _SCAN_READ_UNITS_PER_WRITE_UNIT / capacity["ReadCapacityUnits"]
    # The earliest start of the load bills the events' capacity for the most hours.
    return plan.get_capacity_cost(seconds, load_offset=0)


def _choose_sample_factors(scenario: Scenario, pilot_counters: Counters, preload: _PreloadUnits) -> _SampleFactors:
    """Return the factors that limit the sample to _MAX_SAMPLE_WORK, given the work per arrival in `pilot_counters`."""
    arrival_count = scenario.load_profile.arrival_count
    pilot_count = pilot_counters.arrivals["started"] or 1
    flows = [pilot_counters.activities[name] for name in scenario.flows]
    work = (
        sum(flow.requests for flow in flows)
        + pilot_counters.writes["accepted"]
        + pilot_counters.get_consumed_units("write") / _WRITE_UNITS_PER_WORK
    )
    max_count = _MAX_SAMPLE_WORK * pilot_count / (work or 1)
    if scanned_count := sum(flow.scanned for flow in flows):
        # Each read may evaluate more entries as the table grows.
        max_count = min(max_count, pilot_count * sqrt(_MAX_SCANNED_COUNT / scanned_count))
    load_factor = min(1.0, max(max_count, pilot_count) / (arrival_count or 1))
    preload_work = 2 * (scenario.preload.count if scenario.preload else 0)
    preload_work += preload.by_resource.total() // _WRITE_UNITS_PER_WORK
    key_factor = min(load_factor, _MAX_SAMPLE_WORK / (preload_work or 1))
    # If the key ranges were scaled down much more than the load, keys would collide more often than in the run.
    load_factor = min(load_factor, max(key_factor, pilot_count / (arrival_count or 1)))
    return _SampleFactors(load_factor, key_factor)


def _simulate_scaled_sample(
    scenario: Scenario, factors: _SampleFactors, seed: int, is_existing_table: bool, size_ratio: float = 1.0
) -> tuple[CostSample, float]:
    """Return a sample scaled by `factors` times `size_ratio`, and the size of its table relative to the run's."""
    sample, table_factor = shrink_scenario(scenario, factors.load * size_ratio, factors.keys * size_ratio, size_ratio)
    profile = sample.load_profile
    if factors.load < 1 and sample.flows:
        # A rare flow may be an expensive one. Each flow's cost is scaled by its own count.
        total_weight = sum(flow.weight for flow in sample.flows.values())
        min_weight = total_weight * min(0.02, _MIN_ARRIVALS_PER_FLOW / profile.arrival_count)
        for flow in sample.flows.values():
            flow.weight = flow.weight and max(flow.weight, min_weight)
    for name, reader in sample.readers.items():
        read_count = min(_READS_PER_READER, reader.count_reads(scenario.load_profile.seconds))
        sample.readers[name] = reader.with_rate(read_count / (profile.seconds or 1))
    return simulate_cost_sample(sample, seed, is_existing_table), table_factor


def _get_activity_factors(scenario: Scenario, sample: CostSample, load_factor: float) -> dict[str, float]:
    """Return, for each flow and reader, its executions in the whole run for each one in the sample."""
    profile = scenario.load_profile
    result = sample.result
    total_weight = sum(flow.weight for flow in scenario.flows.values())
    factors = dict.fromkeys(scenario.flows, 1.0)
    if load_factor != 1:
        for name, flow in scenario.flows.items():
            expected_count = profile.arrival_count * flow.weight / total_weight
            factors[name] = expected_count / (result.flows[name].finished_count or 1)
    for name, reader in scenario.readers.items():
        factors[name] = reader.count_reads(profile.seconds) / (result.readers[name].finished_count or 1)
    return factors


def _estimate_probe_units(scenario: Scenario, pilot_counters: Counters) -> float:
    """Return the read units of probing every write of the load."""
    max_probe_count = pilot_counters.writes["accepted"] * len(scenario.table.GlobalSecondaryIndexes)
    if not max_probe_count:
        return 0
    arrival_count = pilot_counters.arrivals["started"]
    share = min(1.0, max(_SAMPLE_PROBE_COUNT / max_probe_count, _MIN_PROBED_ARRIVALS / arrival_count))
    counters = simulate_sample(scenario, share)
    sampled_share = counters.writes[INSPECTED_WRITES] / (counters.writes["accepted"] or 1) or share
    units_per_arrival = counters.get_consumed_units("read", label=PROBE_LABEL) / sampled_share / arrival_count
    return units_per_arrival * scenario.load_profile.arrival_count


def estimate_cost(scenario: Scenario, probe_share: float, is_existing_table: bool, seed: int = 1) -> CostEstimate:
    """Return the cost of running `scenario` if no request of the load is throttled.

    Requests to an existing table are priced as on demand: on a provisioned table they may trigger auto scaling.
    If an event switches the billing mode, the estimate has both the hours and all requests.
    """
    prices = scenario.effective_prices
    plan = BillingPlan(scenario)
    preload = _get_preload_units(scenario, seed)
    preload_seconds = _get_preload_seconds(scenario, preload)
    capacity_dollars = _estimate_capacity_cost(scenario, plan, preload, preload_seconds)
    if not plan.has_on_demand_period:
        cost = CostBreakdown(provisioned_hours=capacity_dollars, warm_throughput=plan.warm_throughput_dollars)
        return CostEstimate(cost, preload_seconds)

    scenario = scenario.with_static_table()
    pilot_counters = simulate_sample(scenario, 0)
    factors = _choose_sample_factors(scenario, pilot_counters, preload)
    sample, table_factor = _simulate_scaled_sample(scenario, factors, seed, is_existing_table)
    counters = sample.result.counts
    sample_cost = sample.result.cost.run
    assert sample_cost is not None
    half_sample = None
    if table_factor < 1 and any(signature.label in counters.activities for signature in sample.paged_reads):
        half_sample, _ = _simulate_scaled_sample(scenario, factors, seed, is_existing_table, size_ratio=0.5)
    table_units = index_units = read_units = 0.0
    for name, factor in _get_activity_factors(scenario, sample, factors.load).items():
        sample_table_units = counters.get_consumed_units("write", BASE_TABLE, name)
        write_factor = factor
        if name in scenario.readers and scenario.readers[name].each:
            write_factor = sample.get_item_factor(name, factor, 1 / min(factors.load, table_factor))
        table_units += write_factor * sample_table_units
        index_units += write_factor * (counters.get_consumed_units("write", label=name) - sample_table_units)
        added_units = sample.get_added_read_units(half_sample, name, 1 / table_factor) if half_sample else 0
        sample_read_units = counters.get_consumed_units("read", label=name)
        read_units += max(factor * (sample_read_units + added_units), write_factor * sample_read_units)

    preload_factor = 1.0
    if scenario.preload and sample.scenario.preload and sample.scenario.preload.count:
        preload_factor = scenario.preload.count / sample.scenario.preload.count
    cleanup_dollars = sample_cost.cleanup / table_factor
    if is_existing_table:
        preloaded_units, other_units = sample.delete_items()
        other_factor = 1 / max(factors.load, table_factor)
        cleanup_dollars = prices.get_request_cost(0, preloaded_units * preload_factor + other_units * other_factor)
    probe_units = _estimate_probe_units(scenario, pilot_counters) * probe_share if probe_share else 0
    cost = CostBreakdown(
        table_writes=prices.get_request_cost(0, table_units),
        index_writes=prices.get_request_cost(0, index_units),
        reads=prices.get_request_cost(read_units, 0),
        probes=prices.get_request_cost(probe_units, 0),
        preload=sample_cost.preload * preload_factor,
        cleanup=cleanup_dollars,
        provisioned_hours=capacity_dollars,
        warm_throughput=plan.warm_throughput_dollars,
        backfill=plan.backfill_count * prices.get_request_cost(0, table_units + preload.by_resource[BASE_TABLE]),
    )
    return CostEstimate(cost, preload_seconds, sample.max_item_units)
