"""Validates a table definition by CreateTable's rules, with DynamoDB's error messages."""

from harness.dynamodb.errors import create_parameter_error, create_validation_error
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.throughput import CAPACITY_MEMBERS
from harness.dynamodb.validation.parameters import (
    create_constraint_error,
    get_enum,
    get_integer,
    get_list,
    get_optional,
    get_required,
    get_resource_name,
    validate_length,
)
from harness.dynamodb.values import Json

BILLING_MODES = ("PROVISIONED", "PAY_PER_REQUEST")
MAX_GLOBAL_INDEXES = 20
MAX_LOCAL_INDEXES = 5
MAX_PROJECTED_ATTRIBUTES = 100
MAX_KEY_ATTRIBUTES = 4


def validate_table(definition: Json) -> TableSchema:
    """Return the schema of `definition`, in CreateTable's shape, or raise the DynamoError that DynamoDB would.

    These rules hold throughout a table's life. `throughput.validate_creation` has those that apply only to a new one.
    """
    get_resource_name(definition, "TableName")
    defined_names = _get_attribute_names(definition)
    is_on_demand = get_enum(definition, "BillingMode", BILLING_MODES, "PROVISIONED") == "PAY_PER_REQUEST"
    table_key = _get_key_names(definition, allow_multi_attribute=False)
    if len(defined_names) < len(table_key):
        raise create_validation_error("Invalid KeySchema: Some index key attribute have no definition")
    _validate_key_defined(table_key, defined_names)
    _validate_capacity(definition, is_on_demand, index_name=None)

    local_indexes, global_indexes = _get_index_lists(definition)
    index_names: set[str] = set()
    used_names = set(table_key)
    for is_global, indexes in ((False, local_indexes), (True, global_indexes)):
        for index in indexes:
            name = get_resource_name(index, "IndexName")
            key = _get_key_names(index, allow_multi_attribute=is_global)
            _validate_key_defined(key, defined_names)
            _validate_projection(get_required(index, "Projection", dict))
            if is_global:
                _validate_capacity(index, is_on_demand, name)
            else:
                _validate_local_index_key(name, key, table_key)
            if name in index_names:
                raise create_parameter_error(f"Duplicate index name: {name}")
            index_names.add(name)
            used_names.update(key)

    _validate_attributes_used(defined_names, used_names, has_indexes=bool(index_names))
    projected_count = sum(
        len(index["Projection"].get("NonKeyAttributes") or ()) for index in local_indexes + global_indexes
    )
    if projected_count > MAX_PROJECTED_ATTRIBUTES:
        raise create_parameter_error(
            f"Number of projected attributes in all indexes exceeds limit of {MAX_PROJECTED_ATTRIBUTES}, "
            f"number of projected attributes:{projected_count}"
        )
    return TableSchema.parse(definition)


def _get_attribute_names(definition: Json) -> list[str]:
    names = []
    for attribute in get_list(definition, "AttributeDefinitions", dict):
        names.append(_get_attribute_name(attribute))
        get_enum(attribute, "AttributeType", ("B", "N", "S"))
    if len(set(names)) < len(names):
        raise create_validation_error("Cannot have two attributes with the same name")
    return names


def _get_attribute_name(element: Json) -> str:
    name = get_required(element, "AttributeName", str)
    validate_length("AttributeName", name, 1, 255)
    return name


def _get_key_names(resource: Json, allow_multi_attribute: bool) -> list[str]:
    elements = get_list(resource, "KeySchema", dict, 1, 2 * MAX_KEY_ATTRIBUTES if allow_multi_attribute else 2)
    names = [_get_attribute_name(element) for element in elements]
    key_types = [get_enum(element, "KeyType", ("HASH", "RANGE")) for element in elements]
    if key_types[0] != "HASH":
        raise create_validation_error("Invalid KeySchema: The first KeySchemaElement is not a HASH key type")
    if not allow_multi_attribute and key_types[1:] == ["HASH"]:
        raise create_validation_error("Invalid KeySchema: The second KeySchemaElement is not a RANGE key type")
    if key_types != sorted(key_types):
        raise create_validation_error("Invalid KeySchema: All HASH key attributes must precede RANGE key attributes")
    for key_type in ("HASH", "RANGE"):
        if key_types.count(key_type) > MAX_KEY_ATTRIBUTES:
            raise create_validation_error(
                f"Invalid KeySchema: A key can have at most {MAX_KEY_ATTRIBUTES} {key_type} attributes"
            )
    if len(set(names)) < len(names):
        raise create_validation_error("Both the Hash Key and the Range Key element in the KeySchema have the same name")
    return names


def _validate_key_defined(key: list[str], defined_names: list[str]) -> None:
    if not set(key) <= set(defined_names):
        raise create_parameter_error(
            "Some index key attributes are not defined in AttributeDefinitions. "
            f"Keys: [{', '.join(key)}], AttributeDefinitions: [{', '.join(defined_names)}]"
        )


def _validate_attributes_used(defined_names: list[str], used_names: set[str], has_indexes: bool) -> None:
    if len(defined_names) == len(used_names):
        return
    if has_indexes:
        raise create_parameter_error(
            f"Some AttributeDefinitions are not used. AttributeDefinitions: [{', '.join(defined_names)}], "
            f"keys used: [{', '.join(sorted(used_names))}]"
        )
    raise create_parameter_error(
        "Number of attributes in KeySchema does not exactly match number of attributes defined in AttributeDefinitions"
    )


def _get_index_lists(definition: Json) -> tuple[list[Json], list[Json]]:
    local_indexes = _get_index_list(definition, "LocalSecondaryIndexes")
    global_indexes = _get_index_list(definition, "GlobalSecondaryIndexes")
    if len(local_indexes) > MAX_LOCAL_INDEXES:
        raise create_parameter_error(f"Number of LocalSecondaryIndexes exceeds per-table limit of {MAX_LOCAL_INDEXES}")
    if len(global_indexes) > MAX_GLOBAL_INDEXES:
        raise create_parameter_error(f"GlobalSecondaryIndex count exceeds the per-table limit of {MAX_GLOBAL_INDEXES}")
    return local_indexes, global_indexes


def _get_index_list(definition: Json, member: str) -> list[Json]:
    if definition.get(member) == []:
        raise create_parameter_error(f"List of {member} is empty")
    return [] if definition.get(member) is None else get_list(definition, member, dict)


def _validate_local_index_key(index_name: str, key: list[str], table_key: list[str]) -> None:
    if len(table_key) < 2:
        raise create_parameter_error(
            "Table KeySchema does not have a range key, which is required when specifying a LocalSecondaryIndex"
        )
    if len(key) < 2:
        raise create_parameter_error(f"Index KeySchema does not have a range key for index: {index_name}")
    if key[0] != table_key[0]:
        raise create_parameter_error(
            f"Index KeySchema does not have the same leading hash key as table KeySchema for index: {index_name}. "
            f"index hash key: {key[0]}, table hash key: {table_key[0]}"
        )


def _validate_projection(projection: Json) -> None:
    if projection.get("ProjectionType") is None:
        raise create_parameter_error("Unknown ProjectionType: null")
    projection_type = get_enum(projection, "ProjectionType", ("ALL", "INCLUDE", "KEYS_ONLY"))
    if projection.get("NonKeyAttributes") is None:
        if projection_type == "INCLUDE":
            raise create_parameter_error("ProjectionType is INCLUDE, but NonKeyAttributes is not specified")
        return
    for name in get_list(projection, "NonKeyAttributes", str, 1, 20):
        validate_length("NonKeyAttributes", name, 1, 255)
    if projection_type != "INCLUDE":
        raise create_parameter_error(f"ProjectionType is {projection_type}, but NonKeyAttributes is specified")


def _validate_capacity(resource: Json, is_on_demand: bool, index_name: str | None) -> None:
    provisioned_throughput = get_optional(resource, "ProvisionedThroughput", dict)
    if provisioned_throughput is not None:
        for member in CAPACITY_MEMBERS["ProvisionedThroughput"]:
            if get_integer(provisioned_throughput, member, 1) is None:
                raise create_constraint_error(
                    f"ProvisionedThroughput.{member[0].lower()}{member[1:]}", None, "not be null"
                )
    if is_on_demand and provisioned_throughput is not None:
        if index_name:
            raise create_parameter_error(
                f"ProvisionedThroughput should not be specified for index: {index_name} "
                "when BillingMode is PAY_PER_REQUEST"
            )
        raise create_parameter_error(
            "Neither ReadCapacityUnits nor WriteCapacityUnits can be specified when BillingMode is PAY_PER_REQUEST"
        )
    if not is_on_demand and provisioned_throughput is None:
        if index_name:
            raise create_parameter_error(f"ProvisionedThroughput must be specified for index: {index_name}")
        raise create_parameter_error(
            "ReadCapacityUnits and WriteCapacityUnits must both be specified when BillingMode is PROVISIONED"
        )

    max_throughput = get_optional(resource, "OnDemandThroughput", dict) or {}
    for member in CAPACITY_MEMBERS["OnDemandThroughput"]:
        if max_throughput.get(member) == -1:  # -1 means no maximum.
            continue
        max_units = get_integer(max_throughput, member, 1)
        if max_units is not None and not is_on_demand:
            raise create_parameter_error(
                f"{member} for OnDemandThroughput cannot be specified when BillingMode is PROVISIONED"
            )
    warm_throughput = get_optional(resource, "WarmThroughput", dict) or {}
    for member in CAPACITY_MEMBERS["WarmThroughput"]:
        get_integer(warm_throughput, member, 1)
