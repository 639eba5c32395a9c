"""Defines the auto scaling resources that every importer yields, in the shape of Application Auto Scaling's API."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Json
from harness.importers.unresolved import UnresolvedValueError, as_list, as_mapping, as_text, try_evaluate

POLICY_CONFIGURATION = "TargetTrackingScalingPolicyConfiguration"
_TABLE_REFERENCE_PREFIX = "<table "


class ScalingResourceType(Enum):
    TARGET = auto()
    POLICY = auto()
    SCHEDULED_ACTION = auto()


class ScalingResource(NamedTuple):
    type: ScalingResourceType
    label: str
    """The resource's identifier in the source."""
    members: Json
    """ResourceId, ScalableDimension and the members of its type. Any value may be an UnresolvedValueError."""
    condition_error: UnresolvedValueError | None = None
    """Set if the condition or the count that creates the resource is unresolved."""


def format_table_reference(label: str) -> str:
    """Return a substitute for the name of the table `label`, for use in a ResourceId. It is not a valid table name."""
    return f"{_TABLE_REFERENCE_PREFIX}{label}>"


def is_table_reference(table_id: str) -> bool:
    return table_id.startswith(_TABLE_REFERENCE_PREFIX)


def is_other_service(namespace_or_dimension: Any) -> bool:
    """Return True if a ServiceNamespace or a ScalableDimension is resolved and is not DynamoDB's."""
    return isinstance(namespace_or_dimension, str) and namespace_or_dimension.partition(":")[0] != "dynamodb"


def build_scaling_resources(
    table_label: str, resource_name: Any, direction: str, minimum: Any, maximum: Any, configuration: Any
) -> list[ScalingResource]:
    """Return the target and the policy for settings that are part of a table's own definition.

    `resource_name` is BASE_TABLE or an index name, and `configuration` is the policy's POLICY_CONFIGURATION.
    """
    resource_id = f"table/{format_table_reference(table_label)}"
    is_table = resource_name == BASE_TABLE
    address = {
        "ResourceId": resource_id
        if is_table
        else try_evaluate(lambda: f"{resource_id}/index/{as_text(resource_name)}"),
        "ScalableDimension": f"dynamodb:{'table' if is_table else 'index'}:{direction.title()}CapacityUnits",
    }
    limits = {"MinCapacity": minimum, "MaxCapacity": maximum}
    return [
        ScalingResource(ScalingResourceType.TARGET, table_label, address | limits),
        ScalingResource(ScalingResourceType.POLICY, table_label, address | {POLICY_CONFIGURATION: configuration}),
    ]


def iter_plan_resources(label: str, instructions: Any) -> Iterator[ScalingResource]:
    """Yield the targets and policies that the ScalingInstructions of the AWS Auto Scaling plan `label` create."""
    for instruction in map(as_mapping, as_list(instructions)):
        yield ScalingResource(ScalingResourceType.TARGET, label, instruction)
        for configuration in as_list(instruction.get("TargetTrackingConfigurations")):
            yield ScalingResource(
                ScalingResourceType.POLICY, label, instruction | {POLICY_CONFIGURATION: configuration}
            )


def collect_resources(label: str, resources: Iterator[ScalingResource]) -> list[ScalingResource]:
    """Return `resources` as a list. If iteration fails, append a resource `label` whose ResourceId is the error."""
    collected_resources = []
    try:
        for resource in resources:
            collected_resources.append(resource)
    except UnresolvedValueError as error:
        collected_resources.append(ScalingResource(ScalingResourceType.TARGET, label, {"ResourceId": error}))
    return collected_resources
