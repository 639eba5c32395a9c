"""Measures a design's capacity demand per partition key in a short simulation without throttling.

Every flow runs to completion, so units divided by arrivals is the steady-state demand, however long flows wait.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, variance

from msgspec.structs import replace

from harness.comparison.candidates import reads_all_pages
from harness.dynamodb.item_writes import get_item_writes, get_transaction_actions
from harness.dynamodb.messages import UNMEASURED_LABEL, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.schema import TableSchema
from harness.emulator.model.partitions import READ
from harness.emulator.model.table import EmulatedTable
from harness.emulator.service import Emulator
from harness.probes.sampling import NO_PROBES
from harness.results.run import ActivityStats
from harness.scenario.flow_analysis import find_steps
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import WaitStep
from harness.scenario.model.values import ShardSpec, iter_value_specs
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.emulator_settings import build_emulator_settings

_MIN_SAMPLE_ARRIVALS = 2000
_MAX_SAMPLE_ARRIVALS = 20_000
_ARRIVALS_PER_SHARD = 20
# High enough that time-based keys stay constant during the sample, as they would at a rate near the limits.
_MIN_SAMPLE_RATE = 1000
_READ_COUNT_RANGE = (40, 1000)
_MAX_WAIT_SECONDS = 10
_MAX_FLOW_SECONDS = 60

# A count of 2,500 has a sampling error of 2%.
_TARGET_CHARGE_COUNT = 2500
_HOT_KEY_SHARE = 0.05
_MIN_CHARGES_PER_KEY = 8
# The variance in units among equally loaded keys is their sum of squared charges, multiplied by the number of
# charges that one arrival makes to one key. This is an upper bound on that number.
_SAMPLING_VARIANCE_FACTOR = 6
_DIGITS_PATTERN = re.compile(r"\d+")

type CapacityKey = tuple[str, int]
"""A resource name (BASE_TABLE or a global index) and a direction (READ or WRITE)."""


@dataclass(frozen=True)
class CapacityUsage:
    """The capacity units that one resource consumes in one direction."""

    units: float = 0.0
    units_by_key: dict[str, float] = field(default_factory=dict)
    """The units of each recurring partition key. The other keys are numerous and light, so they spread uniformly."""
    typical_charge: float = 0.0
    """The mean units per charge, weighted by units."""
    relative_variance: float = 0.0
    """Of a flow's usage: a lower bound on the variance of one arrival's units, divided by the square of their mean."""


@dataclass(frozen=True)
class CapacityDemand:
    per_arrival: dict[CapacityKey, CapacityUsage]
    per_second: list[dict[CapacityKey, CapacityUsage]]
    """One entry per reader, except for readers of all pages, whose demand has no steady state."""
    readers: dict[str, ActivityStats]
    """The statistics of the same readers, on a table populated at full scale."""
    has_overwrites: bool
    """Whether two puts wrote the same key."""
    transactions_by_item: dict[str, float] = field(default_factory=dict)
    """For each recurring item, the transactions per arrival that hold it."""

    def get_total_units(self, rate: float) -> dict[CapacityKey, float]:
        """Return the units per second of the flows at the arrival rate `rate`, and of the readers at their peaks."""
        totals: dict[CapacityKey, float] = defaultdict(float)
        for usages, factor in ((self.per_arrival, rate), *((usages, 1) for usages in self.per_second)):
            for capacity_key, usage in usages.items():
                totals[capacity_key] += usage.units * factor
        return totals


@dataclass(slots=True)
class _ChargeStats:
    count: int = 0
    units: float = 0.0
    sum_of_squares: float = 0.0

    def add_charge(self, units: float) -> None:
        self.count += 1
        self.units += units
        self.sum_of_squares += units * units


type _ChargesByKey = dict[CapacityKey, dict[str, _ChargeStats]]


class _DemandRecorder(SimulationDriver):
    """Attributes each capacity charge to the flows or to a reader.

    Without throttling an index is charged during the table write, so every charge belongs to the current request.
    """

    def __init__(self, emulator: Emulator, reader_names: Iterable[str]) -> None:
        super().__init__(emulator)
        self.flow_charges = _create_charge_map()
        self.reader_charges = {name: _create_charge_map() for name in reader_names}
        self.item_holds: dict[str, _ChargeStats] = defaultdict(_ChargeStats)
        """By item key. Each transaction that commits is a charge of 1."""
        self.has_overwrites = False
        self._current_charges: _ChargesByKey | None = None
        self._table: EmulatedTable | None = None
        self._written_keys: set[object] = set()

    def send(self, request: Request, on_response: Callable[[Response], None]) -> None:
        if self._table is None:
            (self._table,) = self.emulator.get_tables(self.server_time)
            self._table.set_capacity_listener(self._record_charge)
        if request.label == UNMEASURED_LABEL:
            self._current_charges = None
        else:
            self._current_charges = self.reader_charges.get(request.label, self.flow_charges)
        if request.operation in WRITE_OPERATIONS:
            for write in get_item_writes(request, self._table.name):
                if write.action == "Put":
                    item_key = self._table.schema.get_hashable_key(write.item_or_key)
                    self.has_overwrites |= item_key in self._written_keys
                    self._written_keys.add(item_key)
        if request.operation == "TransactWriteItems":
            on_response = partial(self._record_transaction, request, self._table.schema, on_response)
        super().send(request, on_response)

    def _record_transaction(
        self, request: Request, schema: TableSchema, on_response: Callable[[Response], None], response: Response
    ) -> None:
        for action in () if response.error else get_transaction_actions(request.body):
            key_values = (value for name in schema.key for value in action.item_or_key[name].values())
            self.item_holds[" / ".join(map(str, key_values))].add_charge(1)
        on_response(response)

    def _record_charge(self, resource_name: str, direction: int, units: float, partition_key: str) -> None:
        if self._current_charges is not None:
            self._current_charges[resource_name, direction][partition_key].add_charge(units)


def _create_charge_map() -> _ChargesByKey:
    return defaultdict(lambda: defaultdict(_ChargeStats))


def _has_uniform_load(key_stats: Collection[_ChargeStats]) -> bool:
    """Return True if sampling error explains the variance in units among `key_stats`."""
    if len(key_stats) == 1:
        return True
    max_variance = _SAMPLING_VARIANCE_FACTOR * fmean(stats.sum_of_squares for stats in key_stats)
    return variance(stats.units for stats in key_stats) <= max_variance


def _group_similar_keys(charges_by_key: dict[str, _ChargeStats]) -> list[dict[str, _ChargeStats]]:
    """Group the keys that differ only in their digits and whose loads differ only by chance, as shards do.

    Otherwise the key with the highest sampled load would count as the hottest, and bias the maximum rate downward.
    """
    groups_by_pattern: dict[str, dict[str, _ChargeStats]] = defaultdict(dict)
    for key, charges in charges_by_key.items():
        groups_by_pattern[_DIGITS_PATTERN.sub("0", key)][key] = charges
    groups = []
    for group in groups_by_pattern.values():
        if _has_uniform_load(group.values()):
            groups.append(group)
        else:
            groups += [{key: charges} for key, charges in group.items()]
    return groups


def _compute_usage(
    charges_by_key: dict[str, _ChargeStats], factor: float, arrival_count: int
) -> tuple[CapacityUsage, float]:
    """Return the usage, multiplied by `factor`, and the sample growth.

    The sample growth is the factor by which `arrival_count` must grow for the hottest key to get _TARGET_CHARGE_COUNT
    charges, or 0 if no key is hot.
    """
    total_units = sum(charges.units for charges in charges_by_key.values())
    total_count = sum(charges.count for charges in charges_by_key.values())
    typical_charge = sum(charges.sum_of_squares for charges in charges_by_key.values()) / total_units
    # Both the size of a charge and the number of charges in an arrival can vary.
    charges_per_arrival = total_count * factor
    fraction = charges_per_arrival % 1
    relative_variance = (typical_charge * total_count / total_units - 1) / charges_per_arrival
    relative_variance += fraction * (1 - fraction) / charges_per_arrival**2
    units_by_key: dict[str, float] = {}
    max_key_units = _HOT_KEY_SHARE * total_units
    sample_growth = 0.0
    for group in _group_similar_keys(charges_by_key):
        charge_count = sum(stats.count for stats in group.values())
        mean_units = fmean(stats.units for stats in group.values())
        if charge_count >= _MIN_CHARGES_PER_KEY * len(group) and mean_units >= 2 * total_units / arrival_count:
            units_by_key |= dict.fromkeys(group, mean_units * factor)
            if mean_units > max_key_units:
                max_key_units = mean_units
                sample_growth = _TARGET_CHARGE_COUNT / charge_count
    return CapacityUsage(total_units * factor, units_by_key, typical_charge, relative_variance), sample_growth


def cap_wait_times(scenario: Scenario, max_wait_seconds: float) -> Scenario:
    """Return a copy of `scenario` in which no wait exceeds `max_wait_seconds`.

    The copy omits what does not affect steady-state demand: readers of all pages, duplicate scans and thresholds.
    """
    readers = {name: reader for name, reader in scenario.readers.items() if not reads_all_pages(reader)}
    changes = {"readers": readers, "duplicates": {}, "thresholds": None}
    capped_scenario = scenario.model_copy(update=changes).model_copy(deep=True)
    wait_steps = find_steps(capped_scenario, WaitStep)
    for step in wait_steps:
        cap_seconds = min(max_wait_seconds, _MAX_FLOW_SECONDS / len(wait_steps))
        step.wait = (min(step.wait[0], cap_seconds), min(step.wait[1], cap_seconds))
    return capped_scenario


def build_sample_scenario(scenario: Scenario, rate: float, seconds: float) -> Scenario:
    """Return `scenario` with a flat load, short waits and a static table, for a sample without throttling."""
    return cap_wait_times(scenario.with_static_table(), _MAX_WAIT_SECONDS).with_load((rate, seconds))


def measure_demand(scenario: Scenario, seed: int) -> CapacityDemand:
    """Return the demand of `scenario`, from a second, larger sample if the first is too small for its hottest key."""
    shard_count = max((spec.shard for _, spec in iter_value_specs(scenario) if isinstance(spec, ShardSpec)), default=0)
    arrival_count = max(_MIN_SAMPLE_ARRIVALS, _ARRIVALS_PER_SHARD * shard_count)
    demand, sample_growth = _sample_demand(scenario, seed, arrival_count)
    if sample_growth > 1.5 and arrival_count < _MAX_SAMPLE_ARRIVALS:
        demand, _ = _sample_demand(scenario, seed, min(_MAX_SAMPLE_ARRIVALS, round(arrival_count * sample_growth)))
    return demand


def _sample_demand(scenario: Scenario, seed: int, arrival_count: int) -> tuple[CapacityDemand, float]:
    """Simulate `arrival_count` arrivals, and return the demand and the largest sample growth (see _compute_usage)."""
    rate = max(scenario.load_profile.peak_rate, _MIN_SAMPLE_RATE)
    seconds = arrival_count / rate
    sample = build_sample_scenario(scenario, rate, seconds)
    for name, reader in sample.readers.items():
        read_count = min(max(reader.peak_rate * seconds, _READ_COUNT_RANGE[0]), _READ_COUNT_RANGE[1])
        sample.readers[name] = reader.with_rate(read_count / seconds)
    settings = replace(build_emulator_settings(scenario, seed), throttle=False, transaction_seconds=0)
    recorder = _DemandRecorder(Emulator(settings), sample.readers)
    result = run_simulation(recorder, sample, seed, NO_PROBES)

    flow_usages = {
        capacity_key: _compute_usage(by_key, 1 / result.arrivals.started, arrival_count)
        for capacity_key, by_key in recorder.flow_charges.items()
    }
    sample_growth = max((sample_growth for _, sample_growth in flow_usages.values()), default=0)
    per_second = []
    for name, charges in recorder.reader_charges.items():
        factor = scenario.readers[name].peak_rate / max(1, result.readers[name].completed)
        per_second.append(
            {
                capacity_key: _compute_usage(by_key, factor, arrival_count)[0]
                for capacity_key, by_key in charges.items()
                # A reader's writes follow the arrivals, and `MaxRateEstimate.with_reader_writes` adds them.
                if capacity_key[1] == READ
            }
        )
    per_arrival = {capacity_key: usage for capacity_key, (usage, _) in flow_usages.items()}
    transactions_by_item = {}
    if holds := recorder.item_holds:
        transactions_by_item = _compute_usage(holds, 1 / result.arrivals.started, arrival_count)[0].units_by_key
    demand = CapacityDemand(per_arrival, per_second, result.readers, recorder.has_overwrites, transactions_by_item)
    return demand, sample_growth
