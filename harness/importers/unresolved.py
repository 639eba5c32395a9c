"""Represents values that an importer cannot determine, and converts parsed values to the expected types.

An UnresolvedValueError is stored in the parsed data in place of the value. It is raised only when the value is used, so
an unsupported expression in a tag or in another resource does not prevent an import.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

DESCRIBE_TABLE_HINT = "import the output of `aws dynamodb describe-table`"


class UnresolvedValueError(Exception):
    """A value is invalid, or cannot be determined from the source files."""


def try_evaluate(evaluate: Callable[..., Any], *arguments: Any) -> Any:
    """Return `evaluate(*arguments)`, or the UnresolvedValueError that it raises."""
    try:
        return evaluate(*arguments)
    except UnresolvedValueError as error:
        return error


def require_resolved(value: Any) -> Any:
    """Return `value`, or raise it if it is an UnresolvedValueError."""
    if isinstance(value, UnresolvedValueError):
        raise value
    return value


def as_text(value: Any) -> str:
    if not isinstance(require_resolved(value), str | int | Decimal):
        raise UnresolvedValueError("expected a string or a number")
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_bool(value: Any) -> bool:
    """Return `value` as a boolean. None is false."""
    text = "false" if value is None else as_text(value).lower()
    if text not in ("true", "false"):
        raise UnresolvedValueError(f"{text[:60]!r} is neither true nor false")
    return text == "true"


def as_decimal(value: Any) -> Decimal:
    text = str(value) if isinstance(value, float) else as_text(value)
    if not re.fullmatch(r"\s*-?(\d{1,12}(\.\d*)?|\.\d+)\s*", text):
        raise UnresolvedValueError(f"{text[:60]!r} is not a number")
    return Decimal(text)


def as_mapping(value: Any) -> dict[str, Any]:
    if not isinstance(require_resolved(value), dict | None):
        raise UnresolvedValueError("expected a mapping")
    return dict(value or {})


def as_list(value: Any) -> list[Any]:
    if not isinstance(require_resolved(value), list | None):
        raise UnresolvedValueError("expected a list")
    return list(value or ())
