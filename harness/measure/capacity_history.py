"""Records how a table's capacity changed during a run. Times are in seconds from the start of the load."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from typing import Any, Literal

from msgspec import Struct, convert

from harness.dynamodb.throughput import get_provisioned_units
from harness.dynamodb.values import Json

type CapacityKey = tuple[str, str]
"""A resource, which is BASE_TABLE or an index name, and a direction."""
type ChangeCause = Literal["auto_scaling", "event", "split", "growth"]
"""A split is of a hot partition. Growth is that of an on-demand table, to twice its previous peak."""


class CapacityChange(Struct, frozen=True):
    time: float
    """When the change took effect."""
    cause: ChangeCause
    resource: str
    quantity: Literal["read", "write", "partitions"]
    """Provisioned RCU or WCU, as DescribeTable shows them, or the number of partitions."""
    before: int
    after: int
    """Provisioned units are 0 on demand, and for an index that does not exist."""


class EventOutcome(Struct, frozen=True):
    """What became of one of the scenario's `events`."""

    at: float
    update_table: dict[str, Any]
    sent_at: float | None = None
    """When UpdateTable was accepted: later than `at` if the table was busy, and None if it never was."""
    completed_at: float | None = None
    """When DescribeTable first showed the change as complete, which includes a backfill."""


class StartingCapacity(Struct, frozen=True):
    """The state of one resource and direction at the start of the load, before any scaling of a simulation."""

    demand: float
    """The units per second of the first stage."""
    provisioned: int
    burst_units: float


class CapacityHistory(Struct, frozen=True):
    initial_units: dict[CapacityKey, int]
    changes: list[CapacityChange]
    """In order of time."""
    starting_capacity: dict[str, dict[str, StartingCapacity]] = {}
    """By provisioned resource and direction, if the table was put into a steady state."""
    backfill_units: dict[str, float] | None = None
    """The WCU of each added index's backfill, if the target reports them."""

    @classmethod
    def from_emulator(cls, run_stats: Json) -> CapacityHistory:
        """Return the history in `run_stats`, the member `run` of the emulator's statistics of a table."""
        starting_capacity = convert(run_stats["start"], dict[str, dict[str, StartingCapacity]])
        initial_units = {
            (resource, direction): state.provisioned
            for resource, states in starting_capacity.items()
            for direction, state in states.items()
        }
        changes = convert(run_stats["changes"], list[CapacityChange])
        return cls(initial_units, changes, starting_capacity, run_stats["backfill_units"])

    @classmethod
    def from_events(cls, definitions: list[Json], outcomes: list[EventOutcome]) -> CapacityHistory:
        """Return the history of a table that only events change. `definitions` precede and follow each event."""
        changes = []
        for outcome, (before, after) in zip(outcomes, pairwise(map(get_provisioned_units, definitions)), strict=False):
            # An event that adds an index is complete only after the backfill, and later events do not wait for that.
            time = outcome.sent_at if after.keys() - before.keys() else outcome.completed_at
            for resource, direction in before | after:
                old_units, new_units = before.get((resource, direction), 0), after.get((resource, direction), 0)
                if time is not None and old_units != new_units:
                    quantity: Any = direction
                    changes.append(CapacityChange(time, "event", resource, quantity, old_units, new_units))
        return cls(get_provisioned_units(definitions[0]), changes)

    def iter_periods(self, start: float, end: float) -> Iterator[tuple[float, float, dict[CapacityKey, int]]]:
        """Yield the start, the end and the provisioned units of each period of constant capacity in the range."""
        units = self.initial_units
        for change in self.changes:
            if change.time >= end:
                break
            if change.quantity == "partitions":
                continue
            if change.time > start:
                yield start, change.time, units
                start = change.time
            units = units | {(change.resource, change.quantity): change.after}
        yield start, end, units

    def get_mean_units(self, key: CapacityKey, start: float, end: float) -> float | None:
        """Return the mean over the part of the range in which `key` is provisioned, or None if there is none."""
        periods = [(to - since, units[key]) for since, to, units in self.iter_periods(start, end) if units.get(key)]
        if not periods:
            return None
        return sum(seconds * units for seconds, units in periods) / sum(seconds for seconds, _ in periods)

    def get_on_demand_share(self, start: float, end: float) -> float:
        """Return the share of the range in which the table is on demand."""
        periods = self.iter_periods(start, end)
        return sum(to - since for since, to, units in periods if not any(units.values())) / (end - start)

    def get_final_units(self, end: float = inf) -> dict[CapacityKey, int]:
        """Return the provisioned units after the latest change before `end`."""
        *_, (_, _, units) = self.iter_periods(0, end)
        return units
