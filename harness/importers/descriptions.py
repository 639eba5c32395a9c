"""Imports a table from DescribeTable's output or CreateTable's input, and a live table with its auto scaling."""

from collections.abc import Mapping
from dataclasses import replace

from harness.dynamodb.values import Json
from harness.importers.scaling_resources import ScalingResource, ScalingResourceType
from harness.importers.tables import RawTable
from harness.importers.warm_throughput import WARM_OBSERVED_MARKER

# Members of a table, an index or their capacity that DescribeTable returns and CreateTable does not accept.
_OUTPUT_ONLY_MEMBERS = {
    "BillingModeSummary",
    "CreationDateTime",
    "IndexArn",
    "IndexStatus",
    "ItemCount",
    "NumberOfDecreasesToday",
    "Status",
    "TableArn",
    "TableId",
    "TableStatus",
}
_SCALING_TYPE_BY_MEMBER = {
    "ScalableTargets": ScalingResourceType.TARGET,
    "ScalingPolicies": ScalingResourceType.POLICY,
    "ScheduledActions": ScalingResourceType.SCHEDULED_ACTION,
}
_SCALING_NOT_DESCRIBED_NOTE = (
    "DescribeTable's output does not show auto scaling, so the capacity is fixed at the described values. "
    "Import the live table with -H to read it."
)


def parse_description(description: Json, has_wrapper: bool = True) -> RawTable:
    """Return the table in `description`, after setting WARM_OBSERVED_MARKER on it and on its global indexes.

    `has_wrapper` means that it was under a Table or TableDescription key, as only DynamoDB's output is. Otherwise its
    members determine whether it is output or input.
    """
    resources = [description]
    indexes = description.get("GlobalSecondaryIndexes")
    if isinstance(indexes, list):
        resources += [index for index in indexes if isinstance(index, dict)]
    is_output = has_wrapper or any(map(_has_output_members, resources))
    for resource in resources:
        resource[WARM_OBSERVED_MARKER] = is_output
    throughput = description.get("ProvisionedThroughput")
    may_scale = is_output and isinstance(throughput, dict) and throughput.get("WriteCapacityUnits")
    notes = [_SCALING_NOT_DESCRIBED_NOTE] if may_scale else []
    return RawTable(str(description.get("TableName") or "table"), description, notes=notes)


def parse_live_table(description: Json, scaling: Mapping[str, list[Json]], errors: Mapping[str, str]) -> RawTable:
    """Return a live table. The parameters are the fields of `aws.table_settings.TableSettings`."""
    return replace(
        parse_description(description),
        notes=[f"Not imported: the table's {name} could not be read ({error})." for name, error in errors.items()],
        scaling_resources=[
            ScalingResource(_SCALING_TYPE_BY_MEMBER[member], member, entry)
            for member, entries in scaling.items()
            for entry in entries
        ],
        has_all_policies="ScalingPolicies" in scaling,
    )


def _has_output_members(resource: Json) -> bool:
    mappings = [value for value in (resource, *resource.values()) if isinstance(value, dict)]
    # DescribeTable reports 0 provisioned units for an on-demand table, which CreateTable rejects.
    return any(mapping.keys() & _OUTPUT_ONLY_MEMBERS or mapping.get("ReadCapacityUnits") == 0 for mapping in mappings)
