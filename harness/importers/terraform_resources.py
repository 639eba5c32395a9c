"""Defines the Terraform resources that the importer reads, and converts their blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from harness.dynamodb.values import Json
from harness.importers.scaling_resources import format_table_reference
from harness.importers.unresolved import UnresolvedValueError, as_list, as_mapping, try_evaluate

TABLE_RESOURCE_TYPE = "aws_dynamodb_table"
INDEX_RESOURCE_TYPE = "aws_dynamodb_global_secondary_index"
REPLICA_RESOURCE_TYPE = "aws_dynamodb_table_replica"
GLOBAL_TABLE_RESOURCE_TYPE = "aws_dynamodb_global_table"
KINESIS_RESOURCE_TYPE = "aws_dynamodb_kinesis_streaming_destination"
TARGET_RESOURCE_TYPE = "aws_appautoscaling_target"
POLICY_RESOURCE_TYPE = "aws_appautoscaling_policy"
SCHEDULE_RESOURCE_TYPE = "aws_appautoscaling_scheduled_action"
PLAN_RESOURCE_TYPE = "aws_autoscalingplans_scaling_plan"
SCALING_RESOURCE_TYPES = (TARGET_RESOURCE_TYPE, POLICY_RESOURCE_TYPE, SCHEDULE_RESOURCE_TYPE, PLAN_RESOURCE_TYPE)
TABLE_ARGUMENT_BY_TYPE = {
    REPLICA_RESOURCE_TYPE: "global_table_arn",
    GLOBAL_TABLE_RESOURCE_TYPE: "name",
    KINESIS_RESOURCE_TYPE: "table_name",
}
"""The argument that has the name or the ARN of the table, for each resource type that adds a feature to one."""
RESOURCE_TYPES = (TABLE_RESOURCE_TYPE, INDEX_RESOURCE_TYPE, *TABLE_ARGUMENT_BY_TYPE, *SCALING_RESOURCE_TYPES)


class TerraformResource(NamedTuple):
    type: str
    address: str
    values: Json
    instance_error: UnresolvedValueError | None = None
    """Set if `count` or `for_each` is unresolved, so that the resource may not exist."""


def get_table_id(table: TerraformResource) -> str:
    """Return the name of `table`, or a reference to its address if the name is unresolved."""
    name = table.values.get("name")
    return name if isinstance(name, str) else format_table_reference(table.address)


def convert_blocks(blocks: Any, convert: Callable[[Json], Json]) -> Any:
    """Return the list of `convert` applied to each of `blocks`, or an UnresolvedValueError."""
    return try_evaluate(lambda: [convert(as_mapping(block)) for block in as_list(blocks)])


def rename_members(values: Json, *members: str) -> Json:
    """Return the `members` of `values` under the API's names, such as MinCapacity for min_capacity."""
    return {member.title().replace("_", ""): values.get(member) for member in members}


def convert_single_block(values: Json, name: str, *members: str) -> Any:
    """Return the `members` of the non-repeated block `name` under the API's names, or an UnresolvedValueError."""
    raw_block = values.get(name)
    block = next(iter(raw_block), None) if isinstance(raw_block, list) else raw_block
    return try_evaluate(lambda: rename_members(as_mapping(block), *members))
