"""Infers a load that fits the capacity of a table, and that makes its auto scaling act if it has any."""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import get_read_write_units, get_resources_by_name
from harness.scenario.model.capacity import AutoScalingSpec, ScalingPolicy
from harness.scenario.model.table import TableSpec

SPIKE_FACTOR = 4
_DEFAULT_ARRIVALS_PER_SECOND = 50
_MAX_SPIKE_ARRIVALS_PER_SECOND = 400
"""About what one process can send to the embedded emulator."""
_MAX_PROBES_PER_SECOND = 500
_BASELINE_SECONDS = 60
_SPIKE_SECONDS = 600
"""Longer than one scaling step takes with the emulator's default delays."""
_MIN_SCALING_FACTOR = 2
"""The units per arrival are upper bounds, so a spike must exceed the scaling threshold by this factor."""
_TABLE_WRITES_PER_ARRIVAL = 2
# The second table write may change an index key, which takes two index writes.
_INDEX_WRITES_PER_ARRIVAL = 3
_TARGET_UTILIZATION = 0.7


class LoadType(Enum):
    DEFAULT = auto()
    CAPACITY_LIMITED = auto()
    SPIKE = auto()


class InferredStage(NamedTuple):
    seconds: int
    rate: float
    """Arrivals per second."""


class InferredLoad(NamedTuple):
    type: LoadType
    stages: list[InferredStage]
    scaling_rate: float | None = None
    """The approximate rate above which write capacity scales up from its minimum, if it has a policy."""


class _Limit(NamedTuple):
    """The read or write capacity of the table or of one index."""

    is_write: bool
    units_per_arrival: int
    declared_units: int
    policy: ScalingPolicy | None

    @property
    def max_rate(self) -> float:
        if self.policy:
            return self.policy.target_utilization * self.policy.max_capacity / self.units_per_arrival
        return _TARGET_UTILIZATION * self.declared_units / self.units_per_arrival


def infer_load(table: TableSpec, auto_scaling: AutoScalingSpec | None, item_units: int) -> InferredLoad:
    """Return the load for `table`, if a write of one item takes `item_units` WCU."""
    limits = list(_iter_limits(table, auto_scaling, item_units))
    probes_per_arrival = _INDEX_WRITES_PER_ARRIVAL * len(table.GlobalSecondaryIndexes)
    default_rate = min(_DEFAULT_ARRIVALS_PER_SECOND, _MAX_PROBES_PER_SECOND // (probes_per_arrival or 1))

    write_limits = [limit for limit in limits if limit.is_write]
    scaling_rates = [
        policy.target_utilization * policy.min_capacity / limit.units_per_arrival
        for limit in write_limits
        if (policy := limit.policy)
    ]
    scaling_rate = _round_rate(min(scaling_rates)) if scaling_rates else None
    if scaling_rate:
        # Read capacity does not limit a spike: it is long enough for a small share of arrivals to be probed.
        max_write_rate = min(limit.max_rate for limit in write_limits)
        peak_rate = min(max(default_rate, SPIKE_FACTOR * scaling_rate), max_write_rate, _MAX_SPIKE_ARRIVALS_PER_SECOND)
        if peak_rate >= _MIN_SCALING_FACTOR * scaling_rate:
            baseline = InferredStage(_BASELINE_SECONDS, _round_rate(peak_rate / SPIKE_FACTOR))
            spike = InferredStage(_SPIKE_SECONDS, _round_rate(peak_rate))
            return InferredLoad(LoadType.SPIKE, [baseline, spike], scaling_rate)

    max_rate = min((limit.max_rate for limit in limits), default=inf)
    rate = _round_rate(min(default_rate, max_rate))
    load_type = LoadType.CAPACITY_LIMITED if max_rate < default_rate else LoadType.DEFAULT
    return InferredLoad(load_type, [InferredStage(20 if rate >= 2 else 50, rate)], scaling_rate)


def _round_rate(rate: float) -> float:
    return float(f"{rate:.2g}")


def _iter_limits(table: TableSpec, auto_scaling: AutoScalingSpec | None, item_units: int) -> Iterator[_Limit]:
    """Yield each limited capacity that an arrival consumes."""
    entries = auto_scaling.iter_policies() if auto_scaling else ()
    policies = {(name, direction): policy for name, direction, policy in entries}
    member = "ProvisionedThroughput" if table.ProvisionedThroughput else "OnDemandThroughput"
    table_write_count = _TABLE_WRITES_PER_ARRIVAL + _INDEX_WRITES_PER_ARRIVAL * len(table.LocalSecondaryIndexes)
    for name, resource in get_resources_by_name(table.to_definition()).items():
        read_units, write_units = get_read_write_units(resource, member)
        write_count = table_write_count if name == BASE_TABLE else _INDEX_WRITES_PER_ARRIVAL
        if write_units:
            yield _Limit(True, write_count * item_units, write_units, policies.get((name, "write")))
        # The probe of each index write is assumed to take one RCU.
        if read_units and name != BASE_TABLE:
            yield _Limit(False, _INDEX_WRITES_PER_ARRIVAL, read_units, policies.get((name, "read")))
