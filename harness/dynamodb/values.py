"""Computes the size and equality of attribute values in their wire format, such as {"S": "text"}.

Binary values remain Base64 text, as in the JSON protocol.
"""

from base64 import b64decode
from decimal import Context, Decimal
from typing import Any

type Json = dict[str, Any]
type AttributeValue = dict[str, Any]
type Item = dict[str, AttributeValue]

MAX_ITEM_BYTES = 409_600
MAX_DIGITS = 38
EXACT_CONTEXT = Context(prec=400)


def normalize_number(text: str) -> str:
    """Return the number `text` in DynamoDB's canonical form: no exponent, and no redundant zeros."""
    number = Decimal(text)
    return format(number.normalize(EXACT_CONTEXT), "f") if number else "0"


def get_text_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def get_binary_size(text: str) -> int:
    return len(text.rstrip("=")) * 3 // 4


def get_canonical_number_size(text: str) -> int:
    """Return the size of `text` if it is a number of at least 1 in canonical form, as most are; otherwise return 0."""
    integer, point, fraction = text.partition(".")
    if not (integer.isdigit() and text.isascii()) or integer[0] == "0" or len(text) > MAX_DIGITS:
        return 0
    if not point:
        return (len(integer) + 3) // 2 - (len(integer) - len(integer.rstrip("0"))) // 2
    if fraction.isdigit() and fraction[-1] != "0":
        return (len(integer) + 3) // 2 + (len(fraction) + 1) // 2
    return 0


def get_number_size(text: str) -> int:
    """Return the size of the number `text` in bytes.

    Each byte stores two digits, aligned on the decimal point, and leading and trailing pairs of zeros are omitted.
    The exponent takes one more byte, and so does a minus sign.
    """
    if size := get_canonical_number_size(text):
        return size
    sign, digits, exponent = Decimal(text).normalize(EXACT_CONTEXT).as_tuple()
    if digits == (0,):
        return 1
    min_exponent = int(exponent)
    return 1 + sign + (min_exponent + len(digits) - 1) // 2 - min_exponent // 2 + 1


_SCALAR_SIZE_FUNCTIONS = {"S": get_text_size, "N": get_number_size, "B": get_binary_size}


def get_value_size(value: AttributeValue) -> int:
    ((data_type, content),) = value.items()
    if data_type in _SCALAR_SIZE_FUNCTIONS:
        return _SCALAR_SIZE_FUNCTIONS[data_type](content)
    if data_type == "M":
        return 3 + len(content) + get_item_size(content)
    if data_type == "L":
        return 3 + len(content) + sum(map(get_value_size, content))
    if data_type in ("SS", "NS", "BS"):
        return sum(map(_SCALAR_SIZE_FUNCTIONS[data_type[0]], content))
    return 1


def get_item_size(item: Item) -> int:
    # Most of an item is names and strings. Joining them takes one call to get_text_size instead of one for each.
    texts = list(item)
    size = 0
    for value in item.values():
        if "S" in value:
            texts.append(value["S"])
        else:
            size += get_value_size(value)
    return size + get_text_size("".join(texts))


def to_comparable(value: AttributeValue) -> Any:
    """Return a hashable form of `value` that is equal for equal values. Scalars of one type sort as in DynamoDB."""
    ((data_type, content),) = value.items()
    if data_type == "S":
        return content
    if data_type == "N":
        return Decimal(content)
    if data_type == "B":
        return b64decode(content)
    if data_type == "M":
        return data_type, frozenset((name, to_comparable(member)) for name, member in content.items())
    if data_type == "L":
        return data_type, tuple(map(to_comparable, content))
    if data_type in ("SS", "NS", "BS"):
        return data_type, frozenset(to_comparable({data_type[0]: member}) for member in content)
    return data_type, content


def are_items_equal(first: Item, second: Item) -> bool:
    """Return True if the items are equal, ignoring the notation of numbers and the order of set members."""
    return first == second or (
        first.keys() == second.keys()
        and all(
            value == second[name] or to_comparable(value) == to_comparable(second[name])
            for name, value in first.items()
        )
    )
