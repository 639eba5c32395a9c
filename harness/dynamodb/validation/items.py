"""Validates items and attribute values from untrusted input, computing their size and canonical form in one pass."""

import re
from base64 import b64decode, b64encode
from decimal import Decimal, InvalidOperation
from typing import Any

from harness.dynamodb.errors import DynamoError, create_parameter_error, create_validation_error
from harness.dynamodb.validation.parameters import create_type_error
from harness.dynamodb.values import (
    MAX_DIGITS,
    MAX_ITEM_BYTES,
    AttributeValue,
    Item,
    get_binary_size,
    get_canonical_number_size,
    get_number_size,
    get_text_size,
    normalize_number,
)

MAX_DEPTH = 32
MAX_NAME_BYTES = 65_535

_is_numeric = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?").fullmatch
_EMPTY_SET_MESSAGES = {
    "SS": "An string set  may not be empty",
    "NS": "An number set  may not be empty",
    "BS": "Binary sets should not be empty",
}
_CONTENT_TYPES: dict[str, Any] = {
    "S": str,
    "N": str,
    "B": str,
    "BOOL": bool,
    "NULL": bool,
    "M": dict,
    "L": list,
    "SS": list,
    "NS": list,
    "BS": list,
}


class ItemTooLargeError(DynamoError):
    def __init__(self, subject: str = "Item size") -> None:
        super().__init__("ValidationException", f"{subject} has exceeded the maximum allowed size")


def normalize_item(item: Item, depth: int = 1, max_bytes: int = MAX_ITEM_BYTES) -> tuple[Item, int]:
    """Return `item` in canonical form and its size in bytes, or raise DynamoError if it is invalid.

    `item` is never modified, and is copied only if one of its values changes.
    """
    normalized_item = item
    size = get_text_size("".join(item))
    if "" in item:
        raise create_parameter_error("Empty attribute name")
    if size > MAX_NAME_BYTES and max(map(get_text_size, item)) > MAX_NAME_BYTES:
        raise create_parameter_error(f"Attribute name is too large, must be less than {MAX_NAME_BYTES + 1} bytes")
    for name, value in item.items():
        # Fast path: most values are ASCII strings or canonical numbers, which need no call to normalize_value.
        if type(value) is dict and len(value) == 1:
            if "S" in value:
                text = value["S"]
                if type(text) is str and text.isascii():
                    size += len(text)
                    continue
            else:
                text = value.get("N")
                if type(text) is str and (value_bytes := get_canonical_number_size(text)):
                    size += value_bytes
                    continue
        if size > max_bytes:
            break
        normalized_value, value_bytes = normalize_value(value, depth)
        size += value_bytes
        if normalized_value is not value:
            if normalized_item is item:
                normalized_item = dict(item)
            normalized_item[name] = normalized_value
    if size > max_bytes:
        raise ItemTooLargeError
    return normalized_item, size


def normalize_value(value: AttributeValue, depth: int = 1) -> tuple[AttributeValue, int]:
    """Return `value` in canonical form and its size in bytes, or raise DynamoError if it is invalid."""
    if type(value) is not dict:
        raise create_type_error("AttributeValue", dict)
    if len(value) != 1:
        return normalize_value(_get_single_member(value), depth)
    ((data_type, content),) = value.items()
    if type(content) is not _CONTENT_TYPES.get(data_type):
        # An unknown type or null content raises a different error, which takes precedence.
        _get_single_member(value)
        raise create_type_error(data_type, _CONTENT_TYPES[data_type])
    if data_type == "BOOL" or (data_type == "NULL" and content):
        return value, 1
    normalized: Any = content
    if data_type == "S":
        size = get_text_size(content)
    elif data_type == "N":
        normalized = validate_number(content)
        size = get_number_size(normalized)
    elif data_type == "B":
        normalized = _normalize_binary(content)
        size = get_binary_size(normalized)
    elif data_type == "M":
        normalized, size = normalize_item(content, _increment_depth(depth, content))
        size += 3 + len(content)
    elif data_type == "L":
        normalized, size = _normalize_list(content, _increment_depth(depth, content))
        size += 3 + len(content)
    elif data_type in _EMPTY_SET_MESSAGES:
        normalized, size = _normalize_set(data_type, content)
    else:
        raise create_parameter_error("Null attribute value types must have the value of true")
    return (value if normalized is content else {data_type: normalized}), size


def validate_number(text: str) -> str:
    """Return the number `text` in canonical form, or raise DynamoError if DynamoDB cannot store it."""
    if text == "0" or get_canonical_number_size(text):
        return text
    if not _is_numeric(text):
        raise create_validation_error(
            f"The parameter cannot be converted to a numeric value: {text[:100]}".removesuffix(": ")
        )
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise create_validation_error(f"The parameter cannot be converted to a numeric value: {text[:100]}") from None
    mantissa = text.lower().partition("e")[0]
    significant_digits = mantissa.replace(".", "").strip("+-0")
    if len(significant_digits) > MAX_DIGITS:
        raise create_validation_error(f"Attempting to store more than {MAX_DIGITS} significant digits in a Number")
    if number and number.adjusted() > 125:
        raise create_validation_error(
            "Number overflow. Attempting to store a number with magnitude larger than supported range"
        )
    if number and number.adjusted() < -130:
        raise create_validation_error(
            "Number underflow. Attempting to store a number with magnitude smaller than supported range"
        )
    return normalize_number(text)


def _get_single_member(value: AttributeValue) -> AttributeValue:
    """Return `value` without its null and unknown members. Raise DynamoError unless exactly one member remains."""
    members = {
        data_type: content
        for data_type, content in value.items()
        if data_type in _CONTENT_TYPES and content is not None
    }
    if len(members) != 1:
        cause = "has more than one datatypes set" if members else "is empty"
        raise create_validation_error(
            f"Supplied AttributeValue {cause}, must contain exactly one of the supported datatypes"
        )
    return members


def _increment_depth(depth: int, content: object) -> int:
    if content and depth >= MAX_DEPTH:
        raise create_validation_error("Nesting Levels have exceeded supported limits")
    return depth + 1


def _normalize_binary(text: str) -> str:
    try:
        return b64encode(b64decode(text, validate=True)).decode()
    except ValueError:
        raise DynamoError("SerializationException", "A binary value is not valid Base64") from None


def _normalize_list(elements: list[AttributeValue], depth: int) -> tuple[list[AttributeValue], int]:
    normalized_elements = []
    size = 0
    for element in elements:
        value, value_bytes = normalize_value(element, depth)
        normalized_elements.append(value)
        size += value_bytes
        if size + len(elements) > MAX_ITEM_BYTES:
            raise ItemTooLargeError
    return normalized_elements, size


def _normalize_set(data_type: str, members: list[str]) -> tuple[list[str], int]:
    if not members:
        raise create_parameter_error(_EMPTY_SET_MESSAGES[data_type])
    if len(members) > MAX_ITEM_BYTES:
        raise ItemTooLargeError
    sized_members = [normalize_value({data_type[0]: member}) for member in members]
    contents = [value[data_type[0]] for value, _ in sized_members]
    if len(set(contents)) < len(contents):
        raise create_parameter_error(f"Input collection [{', '.join(members)[:300]}] contains duplicates.")
    return contents, sum(size for _, size in sized_members)
