"""Reads the members of a request, raising DynamoDB's errors for a wrong type or a violated constraint."""

import re
from collections.abc import Collection
from typing import Any

from harness.dynamodb.errors import DynamoError, create_validation_error
from harness.dynamodb.values import Json

_RESOURCE_NAME_PATTERN = re.compile(r"[a-zA-Z0-9_.-]+")
_JSON_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean", list: "list", dict: "map"}
_MAX_QUOTED_CHARS = 300


def create_type_error(location: str, expected_type: type) -> DynamoError:
    return DynamoError(
        "SerializationException", f"Unexpected value at {location}: expected a {_JSON_TYPE_NAMES[expected_type]}"
    )


def create_constraint_error(member: str, value: object, constraint: str) -> DynamoError:
    quoted_value = "null" if value is None else f"'{str(value)[:_MAX_QUOTED_CHARS]}'"
    return create_validation_error(
        f"1 validation error detected: Value {quoted_value} at '{member[:1].lower()}{member[1:]}' "
        f"failed to satisfy constraint: Member must {constraint}"
    )


def get_optional[T](parent: Json, member: str, expected_type: type[T]) -> T | None:
    value = parent.get(member)
    if value is not None and type(value) is not expected_type:
        raise create_type_error(member, expected_type)
    return value


def get_required[T](parent: Json, member: str, expected_type: type[T]) -> T:
    value = parent.get(member)
    if type(value) is not expected_type:
        if value is None:
            raise create_constraint_error(member, None, "not be null")
        raise create_type_error(member, expected_type)
    return value


def get_list(
    parent: Json, member: str, element_type: type, min_length: int = 0, max_length: int | None = None
) -> list[Any]:
    """Return the required list `member`, after validating its length and that every element has `element_type`."""
    elements = get_required(parent, member, list)
    if any(type(element) is not element_type for element in elements):
        raise create_type_error(f"an element of {member}", element_type)
    validate_length(member, elements, min_length, max_length)
    return elements


def validate_length(member: str, value: Collection[object], min_length: int, max_length: int | None) -> None:
    if len(value) < min_length:
        raise create_constraint_error(member, value, f"have length greater than or equal to {min_length}")
    if max_length is not None and len(value) > max_length:
        raise create_constraint_error(member, value, f"have length less than or equal to {max_length}")


def get_integer(parent: Json, member: str, minimum: int, maximum: int = 2**63 - 1) -> int | None:
    value = get_optional(parent, member, int)
    if value is not None and value < minimum:
        raise create_constraint_error(member, value, f"have value greater than or equal to {minimum}")
    if value is not None and value > maximum:
        raise create_constraint_error(member, value, f"have value less than or equal to {maximum}")
    return value


def get_enum(parent: Json, member: str, allowed_values: tuple[str, ...], default: str | None = None) -> str:
    """Return the value of `member`, which must be in `allowed_values`. The member is required if `default` is None."""
    value = parent.get(member)
    if value is None and default is not None:
        return default
    if value not in allowed_values:
        raise create_constraint_error(
            member, get_required(parent, member, str), f"satisfy enum value set: [{', '.join(allowed_values)}]"
        )
    return str(value)


def get_resource_name(parent: Json, member: str) -> str:
    """Return the required `member`, which must be a valid table or index name."""
    name = get_required(parent, member, str)
    if name and not _RESOURCE_NAME_PATTERN.fullmatch(name):
        raise create_constraint_error(
            member, name, f"satisfy regular expression pattern: {_RESOURCE_NAME_PATTERN.pattern}"
        )
    validate_length(member, name, 3, 255)
    return name
