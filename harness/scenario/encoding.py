"""Encodes the values of scenario files and sample data in DynamoDB's wire format."""

from base64 import b64encode
from decimal import Decimal
from typing import Any

from harness.dynamodb.values import AttributeValue


def format_number(number: Decimal) -> str:
    """Return `number` without an exponent, or raise ValueError if it exceeds DynamoDB's precision or range."""
    if len(number.as_tuple().digits) > 38 or not -130 <= number.adjusted() <= 125:
        raise ValueError("DynamoDB's numbers have at most 38 digits; put the value in quotes to store a string")
    return f"{number:f}"


def to_attribute_value(value: Any) -> AttributeValue:
    """Return the attribute value for the parsed JSON `value`, or raise ValueError if DynamoDB cannot store it."""
    match value:
        case None:
            return {"NULL": True}
        case bool():
            return {"BOOL": value}
        case int() | Decimal():
            return {"N": format_number(Decimal(value))}
        case str():
            return {"S": value.encode().decode()}  # Raises UnicodeEncodeError for an unpaired surrogate.
        case list():
            return {"L": [to_attribute_value(member) for member in value]}
        case dict():
            return {"M": {name: to_attribute_value(member) for name, member in value.items()}}
    raise ValueError(f"DynamoDB cannot store {value!r}")


def encode_base64(text: str) -> str:
    return b64encode(text.encode()).decode()
