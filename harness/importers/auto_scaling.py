"""Converts the scaling resources of a table to a scenario's `auto_scaling`, and notes what it assumes or omits."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import ValidationError

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import get_resources_by_name
from harness.dynamodb.values import Json
from harness.importers.scaling_resources import (
    POLICY_CONFIGURATION,
    ScalingResource,
    ScalingResourceType,
    format_table_reference,
    is_other_service,
    is_table_reference,
)
from harness.importers.tables import RawTable, parse_integer, parse_member
from harness.importers.unresolved import UnresolvedValueError, as_bool, as_decimal, as_mapping, as_text, try_evaluate
from harness.scenario.model.capacity import AutoScalingSpec, ScalingPolicy
from harness.scenario.model.table import TableSpec

ASSUMED_MAX_CAPACITY = 40_000
"""The default quota of a table, which is assumed if MaxCapacity is unresolved."""
ASSUMED_TARGET_PERCENTAGE = Decimal(70)
_RESOURCE_ID_PATTERN = re.compile(r"table/(.+?)(?:/index/([^/]+))?")
_DIMENSION_PATTERN = re.compile(r"dynamodb:(?:table|index):(Read|Write)CapacityUnits")


class _Dimension(NamedTuple):
    resource_name: str
    """BASE_TABLE or an index name."""
    direction: str

    def __str__(self) -> str:
        return f"{self.resource_name or 'table'} {self.direction}s"


def parse_auto_scaling(
    raw_table: RawTable, table: TableSpec, table_names: Container[str]
) -> tuple[AutoScalingSpec | None, list[str]]:
    """Return the policies of `raw_table`, which was parsed as `table`, and notes for the user.

    `table_names` are the names of all the tables in the source.
    """
    resources_by_dimension, notes = _group_resources(raw_table, table_names)
    if not table.ProvisionedThroughput:
        return None, ["Auto scaling is left out, because the table is on demand."] if resources_by_dimension else []

    definitions = get_resources_by_name(table.to_definition())
    policies: dict[str, Json] = {name: {} for name in definitions}
    dimensions_by_note: dict[str, list[str]] = defaultdict(list)
    for dimension, resources in sorted(resources_by_dimension.items()):
        if definition := definitions.get(dimension.resource_name):
            declared_units = definition["ProvisionedThroughput"][f"{dimension.direction.title()}CapacityUnits"]
            parser = _PolicyParser(resources)
            if policy := parser.parse_policy(declared_units, raw_table.has_all_policies):
                policies[dimension.resource_name][dimension.direction] = policy
            dimension_notes = parser.notes
        else:
            dimension_notes = ["left out, because the table has no such global index"]
        for note in dict.fromkeys(dimension_notes):
            dimensions_by_note[note].append(str(dimension))
    notes += [f"Auto scaling of {', '.join(labels)}: {note}." for note, labels in dimensions_by_note.items()]

    if not any(policies.values()):
        return None, notes
    table_policies = policies.pop(BASE_TABLE)
    fixed_index_names = [name for name, directions in policies.items() if "write" not in directions]
    if "write" in table_policies and fixed_index_names:
        notes.append(
            f"The table's write capacity scales, but not that of {', '.join(fixed_index_names)}. "
            "An index that lacks capacity throttles the table's writes."
        )
    indexes = {name: directions for name, directions in policies.items() if directions}
    return AutoScalingSpec.model_validate({"table": table_policies or None, "indexes": indexes}), notes


def _group_resources(
    raw_table: RawTable, table_names: Container[str]
) -> tuple[dict[_Dimension, list[ScalingResource]], list[str]]:
    """Return the scaling resources that belong to `raw_table`, and notes about those whose table is undetermined."""
    resources_by_dimension: dict[_Dimension, list[ScalingResource]] = defaultdict(list)
    labels_by_cause: dict[str, dict[str, None]] = defaultdict(dict)
    for resource in raw_table.scaling_resources:
        try:
            if dimension := _find_dimension(resource.members, raw_table, table_names):
                resources_by_dimension[dimension].append(resource)
        except UnresolvedValueError as error:
            labels_by_cause[str(error)][resource.label] = None
    notes = [
        f"Auto scaling in {', '.join(labels)} is left out, assuming that it is not this table's ({cause})."
        for cause, labels in labels_by_cause.items()
    ]
    return resources_by_dimension, notes


def _find_dimension(members: Json, raw_table: RawTable, table_names: Container[str]) -> _Dimension | None:
    """Return what a scaling resource with `members` scales, or None if it belongs to another table or service."""
    if any(is_other_service(members.get(member)) for member in ("ServiceNamespace", "ScalableDimension")):
        return None
    table_id, index_name = _match_member(members, "ResourceId", _RESOURCE_ID_PATTERN).groups()
    if table_id not in (raw_table.name, format_table_reference(raw_table.label)):
        if raw_table.name or is_table_reference(table_id) or table_id in table_names:
            return None
        raise UnresolvedValueError(f"it names the table {table_id}, and the source does not determine this one's name")
    direction = _match_member(members, "ScalableDimension", _DIMENSION_PATTERN)[1]
    return _Dimension(index_name or BASE_TABLE, direction.lower())


def _match_member(members: Json, member: str, pattern: re.Pattern[str]) -> re.Match[str]:
    text = parse_member(members, member, as_text)
    if match := pattern.fullmatch(text):
        return match
    raise UnresolvedValueError(f"{text[:100]!r} is not a {member} of DynamoDB")


class _PolicyParser:
    """Parses the resources of one dimension. `notes` are clauses about what was assumed or omitted."""

    def __init__(self, resources: list[ScalingResource]) -> None:
        self._resources = resources
        self.notes: list[str] = []

    def parse_policy(self, declared_units: int, has_all_policies: bool) -> ScalingPolicy | None:
        """Return the dimension's policy, or None if its capacity stays at `declared_units`."""
        for resource in self._resources:
            if resource.condition_error:
                self.notes.append(f"assumed to be enabled ({resource.condition_error})")
        self.notes += map(_format_scheduled_action, self._list_members(ScalingResourceType.SCHEDULED_ACTION))
        targets = self._list_members(ScalingResourceType.TARGET)
        percentages = list(self._iter_target_percentages())
        if not (targets or percentages):
            return None
        target = targets[0] if targets else {}
        if any(other_target != target for other_target in targets):
            self.notes.append("the source has several scalable targets, and the first is used")

        suspended_state = self._parse_optional(target, "SuspendedState", as_mapping) or {}
        if self._parse_optional(suspended_state, "DynamicScalingOutSuspended", as_bool):
            self.notes.append("scaling up is suspended, so the capacity is fixed")
            return None
        if self._parse_optional(suspended_state, "DynamicScalingInSuspended", as_bool):
            self.notes.append("scaling down is suspended, but a run scales down")
        if not percentages:
            if has_all_policies:
                self.notes.append("the scalable target has no target tracking policy, so the capacity is fixed")
                return None
            self.notes.append(
                f"no target tracking policy was found, so one with a target of {ASSUMED_TARGET_PERCENTAGE}% is "
                "assumed. AWS does not scale on utilization without one, so remove the entry if there is none"
            )
        # With several policies, AWS scales up as soon as any of them asks for it.
        return self._build_policy(target, declared_units, min(percentages, default=ASSUMED_TARGET_PERCENTAGE))

    def _list_members(self, resource_type: ScalingResourceType) -> list[Json]:
        return [resource.members for resource in self._resources if resource.type is resource_type]

    def _build_policy(self, target: Json, declared_units: int, percentage: Decimal) -> ScalingPolicy | None:
        maximum = self._parse_required(target, "MaxCapacity", parse_integer, max(ASSUMED_MAX_CAPACITY, declared_units))
        minimum = self._parse_required(target, "MinCapacity", parse_integer, min(declared_units, maximum))
        try:
            return ScalingPolicy(min_capacity=minimum, max_capacity=maximum, target_utilization=float(percentage / 100))
        except ValidationError:
            self.notes.append(
                f"left out, because {minimum:,} to {maximum:,} units at {float(percentage):g}% is invalid; "
                "a policy needs an ascending range within 1 to 1,000,000 units, and a target of 20 to 90%"
            )
            return None

    def _iter_target_percentages(self) -> Iterator[Decimal]:
        """Yield the TargetValue of each policy that tracks utilization."""
        for policy in self._list_members(ScalingResourceType.POLICY):
            if policy.get("PolicyType") == "StepScaling":
                self.notes.append("a step scaling policy is left out")
                continue
            configuration = try_evaluate(as_mapping, policy.get(POLICY_CONFIGURATION))
            if isinstance(configuration, UnresolvedValueError):
                configuration = {"TargetValue": configuration}
            if configuration.get("CustomizedMetricSpecification"):
                self.notes.append("a policy on a custom metric is left out")
                continue
            for member in ("ScaleOutCooldown", "ScaleInCooldown"):
                if seconds := self._parse_optional(configuration, member, parse_integer):
                    self.notes.append(f"{member} of {seconds:,} s is not modelled")
            if self._parse_optional(configuration, "DisableScaleIn", as_bool):
                self.notes.append("DisableScaleIn is not modelled, so a run scales down")
            yield self._parse_required(configuration, "TargetValue", as_decimal, ASSUMED_TARGET_PERCENTAGE)

    def _parse_required[T](self, parent: Json, member: str, parse: Callable[[Any], T], assumed_value: T) -> T:
        try:
            if parent.get(member) is not None:
                return parse(parent[member])
            cause = "the source does not give it"
        except UnresolvedValueError as error:
            cause = str(error)
        self.notes.append(f"{member} is assumed to be {assumed_value:,} ({cause})")
        return assumed_value

    def _parse_optional[T](self, parent: Json, member: str, parse: Callable[[Any], T]) -> T | None:
        try:
            return None if parent.get(member) is None else parse(parent[member])
        except UnresolvedValueError as error:
            self.notes.append(f"{member} is assumed to be unset ({error})")
            return None


def _format_scheduled_action(action: Json) -> str:
    limits = action.get("ScalableTargetAction")
    values = action | limits if isinstance(limits, dict) else action
    details = [
        f"{member} {text}"
        for member in ("Schedule", "MinCapacity", "MaxCapacity")
        if isinstance(text := try_evaluate(as_text, values.get(member)), str) and text
    ]
    return f"a scheduled action ({', '.join(details) or 'unresolved'}) is left out; `events` can raise capacity on time"
