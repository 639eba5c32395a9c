"""Handles the operations on tables and their tags, and the emulator's own HoldIndex and ReleaseIndex."""

from harness.dynamodb.errors import DynamoError, create_parameter_error, create_validation_error
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.table_updates import (
    apply_table_update,
    create_missing_index_error,
    create_online_index_error,
    list_index_updates,
    validate_throughput_change,
)
from harness.dynamodb.throughput import (
    get_read_write_units,
    get_resources,
    validate_creation,
    validate_warm_update,
)
from harness.dynamodb.validation.parameters import (
    get_enum,
    get_integer,
    get_list,
    get_optional,
    get_required,
    get_resource_name,
    validate_length,
)
from harness.dynamodb.validation.table import validate_table
from harness.dynamodb.values import Json
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.indexes import EmulatedGlobalIndex
from harness.emulator.model.table import EmulatedTable
from harness.emulator.operations.describe import build_table_description
from harness.emulator.settings import Settings

MAX_TABLES = 2500
MAX_TAGS = 50
_UNSUPPORTED_MEMBERS = ("ResourcePolicy", "ReplicaUpdates", "GlobalTableWitnessUpdates", "MultiRegionConsistency")


def create_table(catalog: TableCatalog, request: Json, now: float) -> Json:
    _reject_unsupported_members(request)
    schema = _validate_definition(catalog, request)
    for resource in get_resources(request):
        validate_creation(resource)
    tags = _merge_tags({}, request) if request.get("Tags") is not None else {}
    if schema.name in catalog.tables:
        raise DynamoError("ResourceInUseException", f"Table already exists: {schema.name}")
    if len(catalog.tables) >= MAX_TABLES:
        raise DynamoError(
            "LimitExceededException", f"Subscriber limit exceeded: There is a limit of {MAX_TABLES} tables"
        )
    table = catalog.tables[schema.name] = EmulatedTable(request, schema, catalog.context, now)
    table.tags = tags
    return {"TableDescription": build_table_description(table, now)}


def describe_table(catalog: TableCatalog, request: Json, now: float) -> Json:
    return {"Table": build_table_description(_get_table(catalog, request, now), now)}


def delete_table(catalog: TableCatalog, request: Json, now: float) -> Json:
    table = _get_modifiable_table(catalog, request, now)
    if table.definition.get("DeletionProtectionEnabled"):
        raise create_validation_error(
            "Resource cannot be deleted as it is currently protected against deletion. "
            "Disable deletion protection first."
        )
    table_description = build_table_description(table, now) | {"TableStatus": "DELETING"}
    catalog.tables.pop(table.name).drop()
    return {"TableDescription": table_description}


def list_tables(catalog: TableCatalog, request: Json, now: float) -> Json:
    limit = get_integer(request, "Limit", 1, 100) or 100
    start_name = get_optional(request, "ExclusiveStartTableName", str) or ""
    names = sorted(name for name in catalog.tables if name > start_name)
    response: Json = {"TableNames": names[:limit]}
    if len(names) > limit:
        response["LastEvaluatedTableName"] = names[limit - 1]
    return response


def update_table(catalog: TableCatalog, request: Json, now: float) -> Json:
    _reject_unsupported_members(request)
    table = _get_modifiable_table(catalog, request, now)
    definition = apply_table_update(table.definition, request)
    schema = _validate_definition(catalog, definition)
    _validate_update_against_state(table, request)
    if table.run is None:
        table.update_definition(definition, schema, now)
    else:
        table.run.submit_update(request, definition, now)
    return {"TableDescription": build_table_description(table, now)}


def _validate_update_against_state(table: EmulatedTable, request: Json) -> None:
    deleted_names = [index["IndexName"] for index in list_index_updates(request, "Delete")]
    is_other_index_building = any(index.backfill and index.name not in deleted_names for index in table.global_indexes)
    if is_other_index_building and (deleted_names or list_index_updates(request, "Create")):
        raise create_online_index_error()
    validate_warm_update(request, table.throughput.get_warm_throughput())
    for change in list_index_updates(request, "Update"):
        validate_warm_update(change, _get_global_index(table, change).throughput.get_warm_throughput())
    # A scenario cannot know whether auto scaling has already reached the capacity that its event sets.
    if not (table.run and table.run.has_auto_scaling):
        validate_throughput_change(table.definition, request)


def describe_time_to_live(catalog: TableCatalog, request: Json, now: float) -> Json:
    _get_table(catalog, request, now)
    return {"TimeToLiveDescription": {"TimeToLiveStatus": "DISABLED"}}


def tag_resource(catalog: TableCatalog, request: Json, now: float) -> Json:
    table = _get_table_by_arn(catalog, request, now)
    table.tags = _merge_tags(table.tags, request)
    return {}


def untag_resource(catalog: TableCatalog, request: Json, now: float) -> Json:
    table = _get_table_by_arn(catalog, request, now)
    for key in get_list(request, "TagKeys", str):
        table.tags.pop(key, None)
    return {}


def list_tags_of_resource(catalog: TableCatalog, request: Json, now: float) -> Json:
    table = _get_table_by_arn(catalog, request, now)
    return {"Tags": [{"Key": key, "Value": value} for key, value in table.tags.items()]}


def hold_index(catalog: TableCatalog, request: Json, now: float) -> Json:
    """Withhold the updates of later table writes from the index until ReleaseIndex is called."""
    _get_global_index(_get_table(catalog, request, now), request).replication.hold()
    return {}


def release_index(catalog: TableCatalog, request: Json, now: float) -> Json:
    _get_global_index(_get_table(catalog, request, now), request).replication.release(now)
    return {}


def _get_table(catalog: TableCatalog, request: Json, now: float) -> EmulatedTable:
    return catalog.get_table(get_required(request, "TableName", str), now)


def _get_modifiable_table(catalog: TableCatalog, request: Json, now: float) -> EmulatedTable:
    table = _get_table(catalog, request, now)
    if table.get_status(now) != "ACTIVE":
        action = "created" if now < table.active_from else "updated"
        raise DynamoError(
            "ResourceInUseException",
            f"Attempt to change a resource which is still in use: Table is being {action}: {table.name}",
        )
    return table


def _get_table_by_arn(catalog: TableCatalog, request: Json, now: float) -> EmulatedTable:
    arn = get_required(request, "ResourceArn", str)
    if not arn.startswith("arn:"):
        raise create_validation_error(f"Invalid TableArn: Invalid ResourceArn provided as input {arn[:300]}")
    return catalog.get_table(arn, now)


def _get_global_index(table: EmulatedTable, request: Json) -> EmulatedGlobalIndex:
    name = get_resource_name(request, "IndexName")
    index = table.indexes.get(name)
    if not isinstance(index, EmulatedGlobalIndex):
        raise create_missing_index_error(table.name, name)
    return index


def _reject_unsupported_members(request: Json) -> None:
    if (get_optional(request, "StreamSpecification", dict) or {}).get("StreamEnabled"):
        raise create_validation_error("The emulator does not support Streams: omit StreamSpecification")
    for member in _UNSUPPORTED_MEMBERS:
        if request.get(member) is not None:
            raise create_validation_error(f"The emulator does not support {member}")


def _validate_definition(catalog: TableCatalog, definition: Json) -> TableSchema:
    schema = validate_table(definition)
    get_optional(definition, "DeletionProtectionEnabled", bool)
    get_enum(definition, "TableClass", ("STANDARD", "STANDARD_INFREQUENT_ACCESS"), "STANDARD")
    validate_quota(definition, catalog.context.settings)
    return schema


def validate_quota(definition: Json, settings: Settings) -> None:
    quota = settings.quota_units
    for resource in get_resources(definition):
        for member in ("ProvisionedThroughput", "WarmThroughput"):
            if (units := max(get_read_write_units(resource, member))) > quota:
                raise DynamoError(
                    "LimitExceededException",
                    f"Subscriber limit exceeded: {member} of {units} units is above the quota of {quota} for a table "
                    "or index (the emulator's setting quota_units)",
                )


def _merge_tags(tags: dict[str, str], request: Json) -> dict[str, str]:
    tags = dict(tags)
    for tag in get_list(request, "Tags", dict):
        key, value = get_required(tag, "Key", str), get_required(tag, "Value", str)
        validate_length("Key", key, 1, 128)
        validate_length("Value", value, 0, 256)
        tags[key] = value
    if len(tags) > MAX_TAGS:
        raise create_parameter_error(f"Too many tags: a table can have at most {MAX_TAGS}")
    return tags
