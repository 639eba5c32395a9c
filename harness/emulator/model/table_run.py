"""Models the table of a load test over time: its starting state, auto scaling, and the delay of UpdateTable.

A table is in this mode from the emulator's own operation StartRun on. Any other table applies UpdateTable at once.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf

from harness.dynamodb.decrease_quota import DecreaseQuota
from harness.dynamodb.table_updates import list_index_updates
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import CAPACITY_MEMBERS, DIRECTIONS, get_provisioned_units, get_resources_by_name
from harness.dynamodb.values import Json
from harness.emulator.model.auto_scaling import TargetTracker, TrackingPolicy
from harness.emulator.settings import Settings

# Lazy because that module imports this one.
lazy from harness.emulator.model.table import EmulatedTable

type _UnitsByKey = Mapping[tuple[str, str], float]
"""By resource name and direction."""

_PROVISIONED_NAMES = dict(zip(DIRECTIONS, CAPACITY_MEMBERS["ProvisionedThroughput"], strict=True))


def get_update_delay(request: Json, settings: Settings) -> float:
    """Return the seconds until the UpdateTable `request` of a run takes effect."""
    is_warming = any(change.get("WarmThroughput") for change in (request, *list_index_updates(request, "Update")))
    return settings.warming_seconds if is_warming else settings.update_table_seconds


class TableRun:
    def __init__(self, table: EmulatedTable, policies: Sequence[TrackingPolicy], now: float) -> None:
        self.start_time = now
        self.is_updating = False
        """Whether an UpdateTable request has been accepted and has not taken effect."""
        self.has_auto_scaling = bool(policies)
        self.starting_capacity: dict[str, dict[str, Json]] = {}
        self.changes: list[Json] = []
        """Every change of provisioned units or of a partition count, in order of time."""
        self.indexes = {index.name: index for index in table.global_indexes}
        """Every global index that has existed during the run."""
        self._table = table
        self._settings = settings = table.context.settings
        self._trackers = {(policy.resource, policy.direction): TargetTracker(policy, settings) for policy in policies}
        self._quota = DecreaseQuota()
        self._pending_actions: list[tuple[float, int, Callable[[float], None]]] = []
        self._sequence_numbers = count()
        self._period_end = now + settings.scaling_period_seconds if policies else inf
        self._consumed_units = self._get_consumed_units()
        self._quantities: dict[tuple[str, str], int] = {}
        self.next_event_time = self._period_end

    def set_starting_state(self, demand: _UnitsByKey | None, has_on_demand_peak: bool) -> None:
        """Give the table the capacity and burst capacity that it has after serving `demand` for a long time.

        Without `demand`, the table is new. With `has_on_demand_peak`, it is also the previous peak on demand.
        """
        table, settings, now = self._table, self._settings, self.start_time
        steady_seconds = 0 if demand is None else settings.steady_state_seconds
        demand = defaultdict(float, {key: units / settings.scale for key, units in (demand or {}).items()})
        for key, capacity in get_provisioned_units(table.definition).items():
            if capacity and (tracker := self._trackers.get(key)):
                if steady_seconds:
                    self._set_capacity(key, tracker.compute_target_capacity(demand[key]), now)
                else:
                    self._set_capacity(key, tracker.clamp_capacity(capacity), now)
        capacities = get_provisioned_units(table.definition)
        for name, throughput in table.get_throughputs().items():
            if throughput.is_on_demand:
                if has_on_demand_peak and steady_seconds >= settings.growth_seconds:
                    throughput.grow_to_peak([demand[name, direction] for direction in DIRECTIONS], now)
                continue
            self.starting_capacity[name] = {}
            for direction, bucket in zip(DIRECTIONS, throughput.buckets, strict=True):
                capacity = capacities[name, direction]
                if steady_seconds:
                    unused_seconds = (1 - demand[name, direction] / capacity) * steady_seconds
                    min_seconds = max(settings.bucket_seconds, settings.initial_burst_seconds)
                    bucket.set_balance_seconds(max(unused_seconds, min_seconds), now)
                self.starting_capacity[name][direction] = {
                    "demand": round(demand[name, direction], 2),
                    "provisioned": capacity,
                    "burst_units": round(capacity * max(0.0, bucket.get_balance_seconds(now))),
                }
        self._quantities = self._get_quantities()

    def submit_update(self, request: Json, definition: Json, now: float) -> None:
        """Schedule the valid UpdateTable `request`, which would result in `definition`, or raise DynamoError."""
        self._quota.charge_update(self._table.definition, definition, now - self.start_time)
        self.is_updating = True
        self._schedule_action(now + get_update_delay(request, self._settings), partial(self._apply_update, request))

    def advance(self, now: float) -> None:
        """Process the scaling periods and the updates that are due at `now`, each at its own time."""
        while (time := self.next_event_time) <= now:
            # This keeps the table from calling this method again.
            self.next_event_time = inf
            self._table.advance(time)
            if time == self._period_end:
                self._evaluate_period(time, now)
            while self._pending_actions and self._pending_actions[0][0] <= time:
                heappop(self._pending_actions)[2](time)
            self.next_event_time = min(self._period_end, self._pending_actions[0][0] if self._pending_actions else inf)

    def record_changes(self, cause: str, now: float) -> None:
        """Add to `changes` whatever differs from the previous call."""
        self.indexes |= {index.name: index for index in self._table.global_indexes}
        previous_quantities, self._quantities = self._quantities, self._get_quantities()
        for key in previous_quantities | self._quantities:
            before, after = previous_quantities.get(key, 0), self._quantities.get(key, 0)
            if before != after:
                change = {"cause": cause, "resource": key[0], "quantity": key[1], "before": before, "after": after}
                self.changes.append({"time": round(now - self.start_time, 3), **change})

    def _get_quantities(self) -> dict[tuple[str, str], int]:
        throughputs = self._table.get_throughputs()
        partition_counts = {(name, "partitions"): len(throughputs[name].partitions) for name in throughputs}
        return get_provisioned_units(self._table.definition) | partition_counts

    def _get_consumed_units(self) -> _UnitsByKey:
        return {
            (name, direction): units
            for name, throughput in self._table.get_throughputs().items()
            for direction, units in zip(DIRECTIONS, throughput.get_consumed_units(), strict=True)
        }

    def _schedule_action(self, time: float, action: Callable[[float], None]) -> None:
        heappush(self._pending_actions, (time, next(self._sequence_numbers), action))
        self.next_event_time = min(self.next_event_time, time)

    def _evaluate_period(self, period_end: float, now: float) -> None:
        """Request the scaling steps that the period up to `period_end` calls for. `now` is the current time."""
        table, settings = self._table, self._settings
        period_seconds = settings.scaling_period_seconds
        previous_units, self._consumed_units = self._consumed_units, self._get_consumed_units()
        capacities = get_provisioned_units(table.definition)
        building_names = [index.name for index in table.global_indexes if index.backfill]
        decreased_resources = set()
        is_idle = previous_units == self._consumed_units and not (table.has_pending_updates or building_names)
        for key, tracker in self._trackers.items():
            resource = key[0]
            if not (capacity := capacities.get(key)) or resource in building_names:
                continue
            is_idle &= capacity == tracker.clamp_capacity(0)
            rate = (self._consumed_units[key] - previous_units.get(key, 0)) / period_seconds / settings.scale
            if (requested_capacity := tracker.evaluate_period(rate, capacity)) is None:
                continue
            # One UpdateTable lowers both directions, and counts as one decrease.
            if requested_capacity < capacity and resource not in decreased_resources:
                if not self._quota.try_consume({resource}, period_end - self.start_time):
                    continue
                decreased_resources.add(resource)
            tracker.pending_capacities.append(requested_capacity)
            apply_time = period_end + settings.scaling_alarm_seconds + settings.update_table_seconds
            self._schedule_action(apply_time, partial(self._apply_step, key, capacity))
        # Nothing can change in the periods before `now` of an idle table, and a flow may wait for months.
        period_count = (now - period_end) // period_seconds if is_idle and not self._pending_actions else 1
        self._period_end = period_end + max(1, period_count) * period_seconds

    def _apply_step(self, key: tuple[str, str], capacity_at_request: int, now: float) -> None:
        requested_capacity = self._trackers[key].pending_capacities.popleft()
        capacity = get_provisioned_units(self._table.definition).get(key, 0)
        is_increase = requested_capacity > capacity_at_request
        # An event may have changed the capacity since the request.
        if 0 < capacity < requested_capacity if is_increase else capacity == capacity_at_request:
            self._set_capacity(key, requested_capacity, now)
            self.record_changes("auto_scaling", now)

    def _set_capacity(self, key: tuple[str, str], capacity: int, now: float) -> None:
        resource, direction = key
        table = self._table
        throughput = get_resources_by_name(table.definition)[resource]["ProvisionedThroughput"]
        request: Json = {"ProvisionedThroughput": throughput | {_PROVISIONED_NAMES[direction]: capacity}}
        if resource != BASE_TABLE:
            request = {"GlobalSecondaryIndexUpdates": [{"Update": {"IndexName": resource, **request}}]}
        table.apply_update(request, now)

    def _apply_update(self, request: Json, now: float) -> None:
        self.is_updating = False
        self._table.apply_update(request, now)
        self.record_changes("event", now)
