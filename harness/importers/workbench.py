"""Imports tables and their sample items from a NoSQL Workbench model."""

from collections.abc import Iterator
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Item, Json
from harness.importers.scaling_resources import ScalingResource, build_scaling_resources, collect_resources
from harness.importers.tables import RawTable
from harness.importers.unresolved import as_list, as_mapping, as_text, try_evaluate


def iter_model_tables(model: Json) -> Iterator[RawTable]:
    for table in map(as_mapping, as_list(model["DataModel"])):
        label = as_text(table.get("TableName", "table"))
        samples = {"": _get_sample_items(table)}
        for facet in map(as_mapping, as_list(table.get("TableFacets"))):
            facet_name = as_text(facet.get("FacetName", ""))
            samples.setdefault(facet_name, []).extend(_get_sample_items(facet))
        notes = []
        if "BillingMode" not in table:
            notes.append("The model has no BillingMode, so PAY_PER_REQUEST is assumed.")
        elif table["BillingMode"] == "PROVISIONED" and table.get("GlobalSecondaryIndexes"):
            notes.append("An index that has no capacity in the model has the capacity and auto scaling of the table.")
        scaling_resources = collect_resources(label, _iter_scaling_resources(label, table))
        yield RawTable(label, try_evaluate(_convert_table, table), samples, notes, scaling_resources)


def _iter_scaling_resources(label: str, table: Json) -> Iterator[ScalingResource]:
    if table.get("BillingMode") != "PROVISIONED":
        return
    for resource in (table, *map(as_mapping, as_list(table.get("GlobalSecondaryIndexes")))):
        capacity = _get_capacity_settings(resource) or _get_capacity_settings(table)
        for direction in DIRECTIONS:
            if settings := as_mapping(capacity.get(f"AutoScaling{direction.title()}")):
                target = as_mapping(settings.get("ScalableTargetRequest"))
                yield from build_scaling_resources(
                    label,
                    resource.get("IndexName", BASE_TABLE),
                    direction,
                    target.get("MinCapacity"),
                    target.get("MaxCapacity"),
                    settings.get("ScalingPolicyConfiguration"),
                )


def _get_sample_items(parent: Json) -> list[Item]:
    items = map(as_mapping, as_list(parent.get("TableData")))
    return [{name: as_mapping(value) for name, value in item.items()} for item in items]


def _get_key_elements(resource: Json) -> list[Json]:
    """Return the keys of `resource`. Each is valid as both a KeySchema and an AttributeDefinitions element."""
    key_attributes = as_mapping(resource.get("KeyAttributes"))
    elements = []
    for key_type, member in (("HASH", "PartitionKey"), ("RANGE", "SortKey")):
        value = key_attributes.get(member)
        keys = value if isinstance(value, list) else [value]
        elements += [as_mapping(key) | {"KeyType": key_type} for key in keys if key]
    return elements


def _get_capacity_settings(resource: Json) -> Json:
    return as_mapping(resource.get("ProvisionedCapacitySettings"))


def _get_throughput(resource: Json) -> Any:
    return _get_capacity_settings(resource).get("ProvisionedThroughput")


def _convert_index(index: Json, table: Json) -> Json:
    return index | {
        "KeySchema": _get_key_elements(index),
        "ProvisionedThroughput": _get_throughput(index) or _get_throughput(table),
    }


def _convert_table(table: Json) -> Json:
    indexes = [_convert_index(as_mapping(index), table) for index in as_list(table.get("GlobalSecondaryIndexes"))]
    keys = [key for resource in (table, *indexes) for key in _get_key_elements(resource)]
    distinct_keys = {(str(key.get("AttributeName")), str(key.get("AttributeType"))): key for key in keys}
    return table | {
        "BillingMode": table.get("BillingMode", "PAY_PER_REQUEST"),
        "ProvisionedThroughput": _get_throughput(table),
        "AttributeDefinitions": list(distinct_keys.values()),
        "KeySchema": _get_key_elements(table),
        "GlobalSecondaryIndexes": indexes,
    }
