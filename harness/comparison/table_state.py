"""Builds the table that a design has at the end of its peak, from its steady state, events and auto scaling."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec

from harness.comparison.constraints import Limits
from harness.comparison.demand import CapacityKey
from harness.dynamodb.throughput import CAPACITY_MEMBERS, DIRECTIONS, get_resources_by_name
from harness.dynamodb.values import Json
from harness.emulator.model.auto_scaling import TargetTracker, TrackingPolicy
from harness.emulator.model.table_run import get_update_delay
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.results.comparison import LimitKind
from harness.scenario.model.capacity import ScalingPolicy
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.table import TableSpec
from harness.simulation.start_request import StartDemand, build_start_request


def get_policies(scenario: Scenario) -> dict[CapacityKey, ScalingPolicy]:
    return {
        (resource, DIRECTIONS.index(direction)): policy
        for (resource, direction), policy in scenario.scaling_policies.items()
    }


def _list_peak_updates(scenario: Scenario, settings: Settings) -> list[Json]:
    """Return the UpdateTable requests of the events that take effect before the peak ends."""
    _, peak_end = scenario.load_profile.find_peak_period()
    requests = []
    effective_time = 0.0
    for event in scenario.events:
        request = event.update_table.to_request(scenario.table.TableName)
        # An event waits until the previous one has taken effect.
        effective_time = max(effective_time, event.at) + get_update_delay(request, settings)
        if effective_time >= peak_end:
            break
        requests.append(request)
    return requests


@dataclass(frozen=True)
class TableState:
    """A design's table in the steady state of its first stage, followed by updates."""

    scenario: Scenario
    settings: Settings
    start_demand: StartDemand | None
    updates: tuple[Json, ...] = ()
    """UpdateTable requests, which apply without delay."""
    scaled_units: Mapping[CapacityKey, int] = field(default_factory=dict)
    """The capacity that auto scaling has set after `updates`."""

    def with_peak_events(self) -> Self:
        return replace(self, updates=tuple(_list_peak_updates(self.scenario, self.settings)))

    def with_scaled_capacity(self, demand: Mapping[CapacityKey, float]) -> Self:
        """Return the state after auto scaling has caught up with `demand`, in units per second."""
        scaled_units = {}
        for (resource, direction), policy in get_policies(self.scenario).items():
            tracking_policy = TrackingPolicy(resource, DIRECTIONS[direction], **policy.model_dump())
            units = demand.get((resource, direction), 0) / self.settings.scale
            tracker = TargetTracker(tracking_policy, self.settings)
            scaled_units[resource, direction] = tracker.compute_target_capacity(units)
        return replace(self, scaled_units=scaled_units)

    def create_emulator(self, settings: Settings) -> Emulator:
        """Return an emulator with `settings` that has the table in this state."""
        # The steady state includes on-demand growth, even if `settings` delay any later growth.
        has_grown = self.settings.steady_state_seconds >= self.settings.growth_seconds
        steady_state_seconds = max(settings.steady_state_seconds, settings.growth_seconds * has_grown)
        emulator = Emulator(
            msgspec.structs.replace(settings, create_seconds=0, steady_state_seconds=steady_state_seconds)
        )
        table_name = self.scenario.table.TableName
        emulator.handle_request("CreateTable", self.scenario.table.to_definition(), 0.0)
        load_scale = settings.scale / self.settings.scale
        start_request = build_start_request(self.scenario, table_name, self.start_demand, load_scale)
        emulator.handle_request("StartRun", start_request, 0.0)
        (table,) = emulator.get_tables(0.0)
        for request in self.updates:
            table.apply_update(request, 0.0)
        if self.scaled_units:
            table.update_definition(self._apply_scaled_units(table.definition), table.schema, 0.0)
        return emulator

    def _apply_scaled_units(self, definition: Json) -> Json:
        """Return a copy of `definition` in which each provisioned resource has at least its `scaled_units`."""
        definition = deepcopy(definition)
        for name, resource in get_resources_by_name(definition).items():
            if throughput := resource.get("ProvisionedThroughput"):
                for direction, member in enumerate(CAPACITY_MEMBERS["ProvisionedThroughput"]):
                    throughput[member] = max(throughput[member], self.scaled_units.get((name, direction), 0))
        return definition

    def to_static_scenario(self) -> Scenario:
        """Return the scenario with this state's table, and with no events or auto scaling."""
        (table,) = self.create_emulator(self.settings).get_tables(0.0)
        changes = {"table": TableSpec.model_validate(table.definition), "events": [], "auto_scaling": None}
        return self.scenario.model_copy(update=changes)

    def get_current_limits(self) -> dict[CapacityKey, Limits]:
        (table,) = self.create_emulator(self.settings).get_tables(0.0)
        return {
            key: Limits(limits.limit_type, limits.total_units_per_second, limits)
            for key, limits in table.get_limits().items()
        }

    def get_limits(self) -> dict[CapacityKey, Limits]:
        """Return the current limits, with each total raised to the most that auto scaling can reach."""
        limits_by_key = self.get_current_limits()
        for key, policy in get_policies(self.scenario).items():
            if (limits := limits_by_key.get(key)) and limits.limit_type == "provisioned":
                max_units = min(policy.max_capacity, self.settings.quota_units)
                if max_units * self.settings.scale >= limits.total_units:
                    limit_type: LimitKind = "max_capacity" if max_units == policy.max_capacity else "quota"
                    limits_by_key[key] = Limits(limit_type, max_units * self.settings.scale, limits.current)
        return limits_by_key

    def count_partitions(self) -> int:
        return sum(limits.current.partition_count for limits in self.get_current_limits().values())
