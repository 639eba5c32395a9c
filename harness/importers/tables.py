"""Defines RawTable, the output of every importer, and converts it to a scenario's TableSpec."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.throughput import CAPACITY_MEMBERS, get_resources
from harness.dynamodb.validation.table import validate_table
from harness.dynamodb.values import Item, Json
from harness.importers.scaling_resources import ScalingResource
from harness.importers.unresolved import UnresolvedValueError, as_list, as_mapping, as_text, try_evaluate
from harness.importers.warm_throughput import WARM_OBSERVED_MARKER, filter_warm_throughput
from harness.scenario.model.table import TableSpec

INDEX_LIST_MEMBERS = ("GlobalSecondaryIndexes", "LocalSecondaryIndexes")


@dataclass(frozen=True)
class RawTable:
    label: str
    """The table's identifier in the source: a logical ID, a Terraform address or the table's name."""
    members: Any
    """CreateTable's input, not yet validated. Numbers may be strings, and any value may be an UnresolvedValueError."""
    samples: dict[str, list[Item]] = field(default_factory=dict)
    """Sample items by the name of their entity type, which is "" if the source does not name it."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user about the importer's assumptions."""
    scaling_resources: list[ScalingResource] = field(default_factory=list)
    """The auto scaling resources of the source, which may include those of other tables."""
    has_all_policies: bool = False
    """Whether no scaling policy can exist outside `scaling_resources`, as for a live table."""

    @property
    def name(self) -> str | None:
        """The TableName, or None if it is missing, unresolved or invalid."""
        name = try_evaluate(lambda: as_text(as_mapping(self.members).get("TableName")))
        return name if isinstance(name, str) and re.fullmatch(r"[\w.-]{3,255}", name, re.ASCII) else None


def parse_table(raw_table: RawTable) -> tuple[TableSpec, list[str]]:
    """Return the keys, indexes and capacity of `raw_table`, and notes for the user about what was omitted.

    Raise UnresolvedValueError, naming the member, if any value that affects load is unresolved or invalid.
    """
    definition = _parse_definition(raw_table)
    notes = []

    used_names = _get_key_attribute_names(definition)
    attributes = definition.get("AttributeDefinitions", [])
    used_attributes = [attribute for attribute in attributes if attribute["AttributeName"] in used_names]
    unused_names = [attribute["AttributeName"] for attribute in attributes if attribute not in used_attributes]
    if unused_names:
        notes.append(f"No key uses these defined attributes, so an index may be missing: {', '.join(unused_names)}.")
    try:
        validate_table(definition | {"AttributeDefinitions": used_attributes})
    except DynamoError as error:
        raise UnresolvedValueError(f"DynamoDB would reject this table: {error.message}") from None

    for resource in get_resources(definition):
        notes += filter_warm_throughput(resource)
    return TableSpec.model_validate(definition), notes


def _parse_definition(raw_table: RawTable) -> Json:
    members = as_mapping(raw_table.members)
    validate_index_members(members, INDEX_LIST_MEMBERS)
    billing_mode = _parse_billing_mode(members)
    fallback_name = re.sub(r"[^\w.-]+", "-", raw_table.label, flags=re.ASCII)[:200].ljust(3, "_")
    parse_attribute = partial(_parse_text_members, ("AttributeName", "AttributeType"))
    parse_global_index = partial(_parse_index, billing_mode=billing_mode)
    parse_local_index = partial(_parse_index, billing_mode=None)
    definition = {
        "TableName": raw_table.name or fallback_name,
        "BillingMode": billing_mode,
        "AttributeDefinitions": _parse_list(members, "AttributeDefinitions", parse_attribute),
        **_parse_keys_and_capacity(members, billing_mode),
        "GlobalSecondaryIndexes": _parse_list(members, "GlobalSecondaryIndexes", parse_global_index),
        "LocalSecondaryIndexes": _parse_list(members, "LocalSecondaryIndexes", parse_local_index),
    }
    return {member: value for member, value in definition.items() if value}


def _get_key_attribute_names(definition: Json) -> set[str]:
    resources = [*get_resources(definition), *definition.get("LocalSecondaryIndexes", ())]
    return {key["AttributeName"] for resource in resources for key in resource.get("KeySchema", ())}


def validate_index_members(members: Json, expected_members: tuple[str, ...]) -> None:
    """Raise UnresolvedValueError if a key of `members` looks like an index list and is not in `expected_members`.

    Other unknown members are ignored, because most do not affect load.
    """
    for member in members:
        if member not in expected_members and re.search("secondary.?ind", member, re.IGNORECASE):
            raise UnresolvedValueError(f"{member} is misspelled or misplaced, so its indexes would be omitted")


def parse_member(parent: Json, member: str, parse: Callable[[Any], Any]) -> Any:
    """Return `parse(parent.get(member))`, adding `member` to the message of any UnresolvedValueError."""
    try:
        return parse(parent.get(member))
    except UnresolvedValueError as error:
        raise UnresolvedValueError(f"{member}: {error}" if member in parent else f"{member} is missing") from None


def _parse_list(parent: Json, member: str, parse_element: Callable[[Any], Any]) -> list[Any]:
    elements = parse_member(parent, member, as_list)
    elements_by_location = {f"{member}[{offset}]": element for offset, element in enumerate(elements)}
    return [parse_member(elements_by_location, location, parse_element) for location in elements_by_location]


def _parse_text_members(members: tuple[str, ...], parent: Any) -> Json:
    return {member: parse_member(as_mapping(parent), member, as_text) for member in members}


def parse_integer(value: Any) -> int:
    if value is None:
        return 0
    text = as_text(value)
    match = re.fullmatch(r"\s*(-?\d{1,12})(\.0*)?\s*", text)
    if not match:
        raise UnresolvedValueError(f"{text[:60]!r} is not an integer")
    return int(match[1])


def _parse_units(resource: Json, member: str) -> dict[str, int]:
    """Return the positive values under `member`. DescribeTable and Terraform use 0 or -1 for an unset value."""

    def parse_throughput(throughput: Any) -> dict[str, int]:
        return {name: parse_member(as_mapping(throughput), name, parse_integer) for name in CAPACITY_MEMBERS[member]}

    units_by_name = parse_member(resource, member, parse_throughput)
    return {name: units for name, units in units_by_name.items() if units > 0}


def _parse_billing_mode(members: Json) -> str:
    for parent in (members, parse_member(members, "BillingModeSummary", as_mapping)):
        if parent.get("BillingMode") is not None:
            return str(parse_member(parent, "BillingMode", as_text))
    has_zero_throughput = "ProvisionedThroughput" in members and not _parse_units(members, "ProvisionedThroughput")
    return "PAY_PER_REQUEST" if has_zero_throughput else "PROVISIONED"


def _parse_keys_and_capacity(resource: Json, billing_mode: str | None) -> Json:
    parse_key_element = partial(_parse_text_members, ("AttributeName", "KeyType"))
    members: Json = {"KeySchema": _parse_list(resource, "KeySchema", parse_key_element)}
    if billing_mode is None:
        return members
    capacity_member = "OnDemandThroughput" if billing_mode == "PAY_PER_REQUEST" else "ProvisionedThroughput"
    for member in (capacity_member, "WarmThroughput"):
        members[member] = _parse_units(resource, member)
    members[WARM_OBSERVED_MARKER] = resource.get(WARM_OBSERVED_MARKER)
    return {member: value for member, value in members.items() if value}


def _parse_projection(raw_projection: Any) -> Json:
    non_key_attributes = _parse_list(as_mapping(raw_projection), "NonKeyAttributes", as_text)
    projection = _parse_text_members(("ProjectionType",), raw_projection)
    if non_key_attributes:
        projection["NonKeyAttributes"] = non_key_attributes
    return projection


def _parse_index(raw_index: Any, billing_mode: str | None) -> Json:
    """Return an index definition. `billing_mode` is None for a local index, which has no capacity of its own."""
    index = as_mapping(raw_index)
    projection = parse_member(index, "Projection", _parse_projection)
    return {
        "IndexName": parse_member(index, "IndexName", as_text),
        **_parse_keys_and_capacity(index, billing_mode),
        "Projection": projection,
    }


def build_key_schema(partition_key: Any, sort_key: Any) -> list[Json]:
    keys = ((partition_key, "HASH"), (sort_key, "RANGE"))
    return [{"AttributeName": name, "KeyType": key_type} for name, key_type in keys if name not in (None, "")]
