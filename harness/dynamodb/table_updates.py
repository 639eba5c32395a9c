"""Applies an UpdateTable request to a table definition, which is in CreateTable's shape."""

from harness.dynamodb.errors import DynamoError, create_parameter_error, create_validation_error
from harness.dynamodb.throughput import CAPACITY_MEMBERS, get_read_write_units, validate_creation
from harness.dynamodb.validation.parameters import get_enum, get_list, get_optional, get_required, get_resource_name
from harness.dynamodb.validation.table import BILLING_MODES, validate_table
from harness.dynamodb.values import Json

_GSI_MEMBER = "GlobalSecondaryIndexes"
_UPDATES_MEMBER = "GlobalSecondaryIndexUpdates"
_PASSTHROUGH_MEMBERS = ("DeletionProtectionEnabled", "TableClass", "SSESpecification")
_UPDATABLE_MEMBERS = ("BillingMode", _UPDATES_MEMBER, "StreamSpecification", *CAPACITY_MEMBERS, *_PASSTHROUGH_MEMBERS)


def apply_table_update(definition: Json, request: Json) -> Json:
    """Return `definition` after `request`. Raise DynamoError if it is invalid, whatever state the table is in."""
    changed_members = _list_changed_members(request)
    if not changed_members:
        raise create_validation_error(f"At least one of {', '.join(_UPDATABLE_MEMBERS)} is required")
    billing_mode = get_enum(request, "BillingMode", BILLING_MODES, definition.get("BillingMode") or "PROVISIONED")
    updated = _merge_capacity(definition, request, billing_mode) | {"BillingMode": billing_mode}
    updated |= {member: request[member] for member in _PASSTHROUGH_MEMBERS if member in changed_members}
    updated.pop(_GSI_MEMBER, None)
    if indexes := _apply_index_updates(definition, request, billing_mode):
        updated[_GSI_MEMBER] = indexes
    updated["AttributeDefinitions"] = _merge_attribute_definitions(updated, request)
    validate_table(updated)
    if "WarmThroughput" in changed_members:
        if set(changed_members) - {"WarmThroughput", _UPDATES_MEMBER}:
            raise create_parameter_error("WarmThroughput must be the only operation in the request")
        if list_index_updates(request, "Delete"):
            raise create_parameter_error(
                "Delete global secondary index cannot be specified when updating WarmThroughput"
            )
    for new_index in list_index_updates(request, "Create"):
        validate_creation(new_index)
    return updated


def list_index_updates(request: Json, action: str) -> list[Json]:
    """Return the parameters of each `action` (Create, Update or Delete) in a request that has valid types."""
    return [update[action] for update in request.get(_UPDATES_MEMBER) or () if update.get(action)]


def validate_throughput_change(definition: Json, request: Json) -> None:
    """Raise DynamoError if `request` only sets the provisioned throughput that `definition` already has."""
    units = get_read_write_units(definition, "ProvisionedThroughput")
    is_throughput_only = _list_changed_members(request) == ["ProvisionedThroughput"]
    if is_throughput_only and units == get_read_write_units(request, "ProvisionedThroughput"):
        raise create_validation_error(
            "The provisioned throughput for the table will not change. The requested value equals the current value. "
            f"Current ReadCapacityUnits provisioned for the table: {units[0]}. "
            f"Current WriteCapacityUnits provisioned for the table: {units[1]}."
        )


def create_online_index_error() -> DynamoError:
    return DynamoError(
        "LimitExceededException",
        "Subscriber limit exceeded: Only 1 online index can be created or deleted simultaneously per table",
    )


def create_missing_index_error(table_name: str, index_name: str) -> DynamoError:
    return DynamoError(
        "ResourceNotFoundException", f"Requested resource not found: Index {index_name} for table {table_name}"
    )


def _list_changed_members(request: Json) -> list[str]:
    return [member for member in _UPDATABLE_MEMBERS if request.get(member) is not None]


def _merge_capacity(resource: Json, changes: Json, billing_mode: str) -> Json:
    """Return the table or index definition `resource` with `changes`, without members that `billing_mode` excludes."""
    obsolete_member = "OnDemandThroughput" if billing_mode == "PROVISIONED" else "ProvisionedThroughput"
    merged = {member: value for member, value in resource.items() if member != obsolete_member}
    for member in CAPACITY_MEMBERS:
        if (units := get_optional(changes, member, dict)) is not None:
            merged[member] = (merged.get(member) or {}) | units
    return merged


def _apply_index_updates(definition: Json, request: Json, billing_mode: str) -> list[Json]:
    """Return the definitions of the global indexes after the GlobalSecondaryIndexUpdates of `request`."""
    indexes = {
        index["IndexName"]: _merge_capacity(index, {}, billing_mode) for index in definition.get(_GSI_MEMBER) or ()
    }
    local_names = [index["IndexName"] for index in definition.get("LocalSecondaryIndexes") or ()]

    def get_existing_name(parameters: Json) -> str:
        if (name := get_resource_name(parameters, "IndexName")) not in indexes:
            raise create_missing_index_error(definition["TableName"], name)
        return name

    new_indexes: list[Json] = []
    deleted_names: list[str] = []
    for update in get_list(request, _UPDATES_MEMBER, dict) if request.get(_UPDATES_MEMBER) is not None else ():
        create, change, delete = (get_optional(update, action, dict) for action in ("Create", "Update", "Delete"))
        if create is None and change is None and delete is None:
            raise create_parameter_error("A GlobalSecondaryIndexUpdate must contain one of Create, Update and Delete")
        if create is not None:
            if get_resource_name(create, "IndexName") in (*indexes, *local_names):
                raise create_parameter_error(
                    f"Attempting to create an index which already exists: {create['IndexName']}"
                )
            new_indexes.append(create)
        if change is not None:
            name = get_existing_name(change)
            indexes[name] = _merge_capacity(indexes[name], change, billing_mode)
        if delete is not None:
            deleted_names.append(get_existing_name(delete))
    if len(new_indexes) + len(deleted_names) > 1:
        raise create_online_index_error()
    return [index for name, index in indexes.items() if name not in deleted_names] + new_indexes


def _merge_attribute_definitions(definition: Json, request: Json) -> list[Json]:
    """Return the attribute definitions of `definition` and `request`, except those that no key schema uses."""
    attributes = {attribute["AttributeName"]: attribute for attribute in definition["AttributeDefinitions"]}
    for attribute in get_list(request, "AttributeDefinitions", dict) if request.get("AttributeDefinitions") else ():
        name = get_required(attribute, "AttributeName", str)
        if attributes.setdefault(name, attribute).get("AttributeType") != attribute.get("AttributeType"):
            raise create_parameter_error(f"Cannot change the type of the key attribute {name}")
    resources = (definition, *(definition.get(_GSI_MEMBER) or ()), *(definition.get("LocalSecondaryIndexes") or ()))
    key_names = {
        get_required(key, "AttributeName", str)
        for resource in resources
        for key in get_list(resource, "KeySchema", dict)
    }
    return [attribute for name, attribute in attributes.items() if name in key_names]
