"""Derives a design's rate constraints from its demand and from the limits of its table."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from harness.comparison.demand import CapacityDemand, CapacityKey, CapacityUsage
from harness.dynamodb.throttles import BASE_TABLE
from harness.emulator.model.hooks import ResourceLimits
from harness.emulator.model.partitions import WRITE
from harness.results.comparison import CapacityLimit, LimitKind

_RESOURCE_LIMIT_LABELS = {
    "provisioned": "provisioned capacity",
    "max_capacity": "auto scaling max_capacity",
    "maximum": "configured maximum",
    "quota": "account quota",
}
_BUSY_UTILIZATION = 0.25
_MAX_LISTED_KEYS = 3
_MAX_KEY_CHARACTERS = 60


class Limits(NamedTuple):
    """The limits of one resource in one direction."""

    limit_type: LimitKind
    total_units: float
    """Per second. Under auto scaling, the most that the resource can reach."""
    current: ResourceLimits


@dataclass(frozen=True)
class CapacityConstraint:
    """One rate limit, of a resource, of one of its partitions or of one item, and the demand on it."""

    limit_type: LimitKind
    capacity_key: CapacityKey
    capacity: float
    """In units per second; for an item, in transactions per second."""
    typical_charge: float
    partition_count: int
    units_per_arrival: float = 0.0
    reader_units: float = 0.0
    """In units per second."""
    units_by_key: dict[str, float] = field(default_factory=dict)
    """The recurring keys in the partition. Each value adds the flows' units per arrival and the readers' per second."""

    @property
    def max_rate(self) -> float:
        if self.reader_units > self.capacity:
            return 0.0
        return (self.capacity - self.reader_units) / self.units_per_arrival if self.units_per_arrival else inf

    @property
    def keys_text(self) -> str:
        keys = sorted(self.units_by_key, key=lambda key: -self.units_by_key[key])
        names = ", ".join(key[:_MAX_KEY_CHARACTERS] for key in keys[:_MAX_LISTED_KEYS])
        if len(keys) > _MAX_LISTED_KEYS:
            names += " and more"
        return f"the keys {names}" if len(keys) > 1 else f"the key {names}"

    def compute_demand(self, rate: float) -> float:
        return self.reader_units + self.units_per_arrival * rate

    def is_busy(self, rate: float) -> bool:
        return self.compute_demand(rate) > _BUSY_UTILIZATION * self.capacity

    def to_limit(self) -> CapacityLimit:
        resource = self.capacity_key[0]
        direction: Literal["read", "write"] = "write" if self.capacity_key[1] == WRITE else "read"
        resource_name = resource or "the table"
        units_text = f"{self.capacity:,.0f} {direction} units a second"
        if self.limit_type == "item":
            limit_text = f"the item with {self.keys_text} commits at most {self.capacity:,.0f} transactions a second"
            scope = "of them"
        elif self.limit_type != "partition":
            label = _RESOURCE_LIMIT_LABELS[self.limit_type]
            limit_text = f"the {label} of {resource_name} is {units_text} for all its partitions together"
            scope = "in total"
        elif self.units_by_key:
            limit_text = f"the partition of {resource_name} with {self.keys_text} serves {units_text}"
            scope = "from that partition"
        else:
            partitions_text = f"{self.partition_count} partitions that {resource_name} has before any split"
            limit_text = f"each of the {partitions_text} serves {units_text}"
            scope = "from each partition on average"
        consumers = []
        if self.units_per_arrival:
            consumers.append(f"an arrival takes {self.units_per_arrival:.3g} {scope}")
        if self.reader_units:
            consumers.append(f"readers take {self.reader_units:,.0f} a second {scope}")
        return CapacityLimit(
            kind=self.limit_type,
            resource=resource,
            direction=direction,
            units_per_second=self.capacity,
            units_per_arrival=self.units_per_arrival,
            text=f"{limit_text}, and {' while '.join(consumers)}",
        )


def _iter_partition_constraints(
    resource_constraint: CapacityConstraint, limits: ResourceLimits, usages: list[CapacityUsage], seed: int | None
) -> Iterator[CapacityConstraint]:
    """Yield a constraint for each partition that has a recurring key, or one for all partitions if none has.

    `usages` has the flows' usage first, then each reader's.
    """
    keys_by_partition: dict[int, list[tuple[str, CapacityUsage]]] = defaultdict(list)
    uniform_units = []
    for usage in usages:
        recurring_units = 0.0
        if seed is not None:
            recurring_units = sum(usage.units_by_key.values())
            for key in usage.units_by_key:
                keys_by_partition[limits.find_partition_index(key, seed)].append((key, usage))
        uniform_units.append((usage.units - recurring_units) / limits.partition_count)

    for partition_keys in list(keys_by_partition.values()) or [[]]:
        units_per_arrival = uniform_units[0]
        reader_units = sum(uniform_units[1:])
        units_by_key: dict[str, float] = {}
        for key, usage in partition_keys:
            units = usage.units_by_key[key]
            units_by_key[key] = units_by_key.get(key, 0) + units
            if usage is usages[0]:
                units_per_arrival += units
            else:
                reader_units += units
        yield dataclasses.replace(
            resource_constraint,
            limit_type="partition",
            capacity=limits.partition_units_per_second,
            units_per_arrival=units_per_arrival,
            reader_units=reader_units,
            units_by_key=units_by_key,
        )


def compute_constraints(
    demand: CapacityDemand, limits_by_key: dict[CapacityKey, Limits], seed: int | None
) -> list[CapacityConstraint]:
    """Return the constraints for the key placement of `seed`, in ascending order of `max_rate`.

    If `seed` is None, the demand on every key is spread uniformly over all partitions.
    """
    constraints = []
    for capacity_key, limits in limits_by_key.items():
        usages = [source.get(capacity_key, CapacityUsage()) for source in (demand.per_arrival, *demand.per_second)]
        typical_charge = max(usage.typical_charge for usage in usages)
        if not typical_charge:
            continue
        flow_usage, *reader_usages = usages
        resource_constraint = CapacityConstraint(
            limit_type=limits.limit_type,
            capacity_key=capacity_key,
            capacity=limits.total_units,
            typical_charge=typical_charge,
            partition_count=limits.current.partition_count,
            units_per_arrival=flow_usage.units,
            reader_units=sum(usage.units for usage in reader_usages),
        )
        constraints.append(resource_constraint)
        constraints += _iter_partition_constraints(resource_constraint, limits.current, usages, seed)
    return sort_constraints(constraints)


def sort_constraints(constraints: list[CapacityConstraint]) -> list[CapacityConstraint]:
    return sorted(constraints, key=lambda constraint: round(constraint.max_rate, 6))


def compute_item_constraint(demand: CapacityDemand, transaction_seconds: float) -> CapacityConstraint | None:
    """Return the constraint of the item that transactions hold most often, or None if no item recurs."""
    if not demand.transactions_by_item:
        return None
    item_key = max(demand.transactions_by_item, key=demand.transactions_by_item.__getitem__)
    transactions_per_arrival = demand.transactions_by_item[item_key]
    return CapacityConstraint(
        limit_type="item",
        capacity_key=(BASE_TABLE, WRITE),
        capacity=1 / transaction_seconds,
        typical_charge=1,
        partition_count=1,
        units_per_arrival=transactions_per_arrival,
        units_by_key={item_key: transactions_per_arrival},
    )
