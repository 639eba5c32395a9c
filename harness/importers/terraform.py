"""Converts the Terraform AWS provider's DynamoDB resources to tables.

The resources come from `terraform_files` (.tf files) or from `terraform_json` (a plan or the state).
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.context import ImportContext
from harness.importers.scaling_resources import is_table_reference
from harness.importers.tables import RawTable, build_key_schema, validate_index_members
from harness.importers.terraform_resources import (
    GLOBAL_TABLE_RESOURCE_TYPE,
    INDEX_RESOURCE_TYPE,
    KINESIS_RESOURCE_TYPE,
    REPLICA_RESOURCE_TYPE,
    TABLE_ARGUMENT_BY_TYPE,
    TABLE_RESOURCE_TYPE,
    TerraformResource,
    convert_blocks,
    convert_single_block,
    get_table_id,
)
from harness.importers.terraform_scaling import convert_module_scaling, convert_scaling_resources
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_list,
    as_mapping,
    as_text,
    require_resolved,
    try_evaluate,
)
from harness.importers.warm_throughput import WARM_OBSERVED_MARKER


def iter_resource_tables(resources: Iterable[TerraformResource], context: ImportContext) -> Iterator[RawTable]:
    resource_list = list(resources)
    indexes = [resource for resource in resource_list if resource.type == INDEX_RESOURCE_TYPE]
    features = [resource for resource in resource_list if resource.type in TABLE_ARGUMENT_BY_TYPE]
    shared_scaling = convert_scaling_resources(resource_list)
    for table in resource_list:
        if table.type == TABLE_RESOURCE_TYPE:
            members = try_evaluate(_convert_table, table, indexes, features, context.table_names)
            yield RawTable(table.address, members, scaling_resources=convert_module_scaling(table) + shared_scaling)


def _convert_capacity(values: Json) -> Json:
    units = {"ReadCapacityUnits": values.get("read_capacity"), "WriteCapacityUnits": values.get("write_capacity")}
    if "provisioned_throughput" in values:
        units = convert_single_block(values, "provisioned_throughput", "read_capacity_units", "write_capacity_units")
    return {
        "ProvisionedThroughput": units,
        "OnDemandThroughput": convert_single_block(
            values, "on_demand_throughput", "max_read_request_units", "max_write_request_units"
        ),
        "WarmThroughput": convert_single_block(
            values, "warm_throughput", "read_units_per_second", "write_units_per_second"
        ),
        WARM_OBSERVED_MARKER: values.get(WARM_OBSERVED_MARKER),
    }


def _convert_index(values: Json) -> Json:
    keys = convert_blocks(
        values.get("key_schema"),
        lambda key: {"AttributeName": key.get("attribute_name"), "KeyType": key.get("key_type")},
    )
    projection_parent = values if "projection" in values else {"projection": values}
    return _convert_capacity(values) | {
        "IndexName": values.get("index_name", values.get("name")),
        "KeySchema": keys or build_key_schema(values.get("hash_key"), values.get("range_key")),
        "Projection": convert_single_block(projection_parent, "projection", "projection_type", "non_key_attributes"),
    }


def _is_index_of_table(index: TerraformResource, table: TerraformResource, table_names: Container[str]) -> bool:
    table_id = index.values.get("table_name")
    has_name = isinstance(table.values.get("name"), str)
    if isinstance(table_id, str) and (has_name or is_table_reference(table_id) or table_id in table_names):
        return table_id == get_table_id(table)
    raise UnresolvedValueError(f"cannot determine whether {index.address} is an index of this table: {table_id}")


def _convert_features(table: TerraformResource, features: list[TerraformResource]) -> Json:
    """Return the members of `table` that `table_features` reads. `features` are resources of TABLE_ARGUMENT_BY_TYPE."""

    def list_addresses(*resource_types: str) -> list[str]:
        return [
            address
            for resource_type, address, arguments, _ in features
            if resource_type in resource_types
            and as_text(arguments.get(TABLE_ARGUMENT_BY_TYPE[resource_type])).split(":table/")[-1]
            == get_table_id(table)
        ]

    values = table.values
    return {
        "Replicas": values.get("replica")
        or try_evaluate(list_addresses, REPLICA_RESOURCE_TYPE, GLOBAL_TABLE_RESOURCE_TYPE),
        "StreamSpecification": {"StreamEnabled": values.get("stream_enabled")},
        "KinesisStreamSpecification": try_evaluate(list_addresses, KINESIS_RESOURCE_TYPE),
        "TimeToLiveSpecification": convert_single_block(values, "ttl", "enabled"),
        "TableClass": values.get("table_class"),
        "ImportSourceSpecification": values.get("import_table") or values.get("restore_source_name"),
    }


def _convert_table(
    table: TerraformResource,
    separate_indexes: list[TerraformResource],
    features: list[TerraformResource],
    table_names: Container[str],
) -> Json:
    values = table.values
    validate_index_members(values, ("global_secondary_index", "local_secondary_index"))
    attributes = require_resolved(
        convert_blocks(values.get("attribute"), lambda block: _build_attribute(block.get("name"), block.get("type")))
    )
    indexes = convert_blocks(values.get("global_secondary_index"), _convert_index)
    for index in separate_indexes:
        if not _is_index_of_table(index, table, table_names):
            continue
        # In the state, an index that is a separate resource is also listed in its table.
        existing_names = [existing_index["IndexName"] for existing_index in require_resolved(indexes)]
        if index.values.get("index_name") in existing_names:
            continue
        indexes.append(_convert_index(index.values))
        for key in map(as_mapping, as_list(index.values.get("key_schema"))):
            attribute = _build_attribute(key.get("attribute_name"), key.get("attribute_type"))
            if attribute not in attributes:
                attributes.append(attribute)
    return _convert_capacity(values) | {
        **_convert_features(table, features),
        "TableName": values.get("name"),
        "BillingMode": values.get("billing_mode") or "PROVISIONED",
        "AttributeDefinitions": attributes,
        "KeySchema": build_key_schema(values.get("hash_key"), values.get("range_key")),
        "GlobalSecondaryIndexes": indexes,
        "LocalSecondaryIndexes": convert_blocks(
            values.get("local_secondary_index"),
            lambda index: _convert_index(index | {"hash_key": values.get("hash_key")}),
        ),
    }


def _build_attribute(name: Any, data_type: Any) -> Json:
    return {"AttributeName": name, "AttributeType": data_type}
