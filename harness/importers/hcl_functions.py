"""Implements the Terraform functions, operators and type conversions that table definitions use."""

import json
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import Any

from harness.importers.unresolved import (
    UnresolvedValueError,
    as_list,
    as_mapping,
    as_text,
)


class EvaluationError(UnresolvedValueError):
    """An expression fails in Terraform too, so `try()` continues with its next argument.

    `try()` must not catch any other UnresolvedValueError, because Terraform would know that value.
    """


def get_entries(collection: Any) -> list[tuple[Any, Any]]:
    """Return the keys and values of the map or list `collection`, in Terraform's iteration order."""
    if isinstance(collection, dict):
        return [(key, collection[key]) for key in sorted(collection)]
    return list(enumerate(as_list(collection)))


def to_set(collection: Any) -> Any:
    """Return the distinct elements of `collection`: a _StringSet if all are strings, otherwise a list."""
    members = get_elements(collection)
    if all(isinstance(member, str) for member in members):
        return _StringSet({member: member for member in members})
    return _remove_duplicates(members)


class _StringSet(dict[str, str]):
    """A set of strings. It maps each member to itself, because for_each uses a member as both key and value."""


def get_elements(collection: Any) -> list[Any]:
    return sorted(collection) if isinstance(collection, _StringSet) else as_list(collection)


def convert_sets_to_lists(value: Any) -> Any:
    """Return `value` with each set, at any depth, replaced by a sorted list."""
    if isinstance(value, _StringSet | list):
        return [convert_sets_to_lists(member) for member in get_elements(value)]
    if isinstance(value, dict):
        return {key: convert_sets_to_lists(member) for key, member in value.items()}
    return value


def _remove_empty(members: Any) -> list[Any]:
    return [member for member in get_elements(members) if member not in (None, "")]


def _find_first_nonempty(*values: Any) -> Any:
    return _remove_empty(list(values))[0]


def _remove_duplicates(members: Any) -> list[Any]:
    members_by_json = {json.dumps(member, sort_keys=True, default=str): member for member in get_elements(members)}
    return list(members_by_json.values())


def _flatten_list(members: Any) -> list[Any]:
    leaves = []
    for member in get_elements(members):
        if isinstance(member, list):
            leaves += _flatten_list(member)
        else:
            leaves.append(member)
    return leaves


def to_number(value: Any) -> Decimal:
    return Decimal(as_text(value))


def to_bool(value: Any) -> bool:
    if as_text(value) not in ("true", "false"):
        raise EvaluationError(f"{value!r} is neither true nor false")
    return as_text(value) == "true"


def _format_string(template: str, *values: Any) -> str:
    if not re.fullmatch("([^%]|%[sdv])*", template):
        raise UnresolvedValueError("format() is supported only with %s, %d and %v")
    return re.sub("%[dv]", "%s", template) % tuple(map(as_text, values))


FUNCTIONS: dict[str, Any] = {
    "coalesce": _find_first_nonempty,
    "compact": _remove_empty,
    "concat": lambda *lists: list(chain.from_iterable(map(get_elements, lists))),
    "contains": lambda members, value: value in get_elements(members),
    "distinct": _remove_duplicates,
    "flatten": _flatten_list,
    "format": _format_string,
    "keys": lambda mapping: sorted(as_mapping(mapping)),
    "length": len,
    "lookup": lambda mapping, key, *default: mapping.get(key, *default) if default else mapping[key],
    "lower": str.lower,
    "max": lambda *values: max(map(to_number, values)),
    "merge": lambda *maps: reduce(operator.or_, map(as_mapping, maps)),
    "min": lambda *values: min(map(to_number, values)),
    "tolist": get_elements,
    "tomap": as_mapping,
    "tonumber": to_number,
    "toset": to_set,
    "tostring": as_text,
    "upper": str.upper,
    "values": lambda mapping: list(map(mapping.get, sorted(mapping))),
}
_NUMERIC_OPERATORS: dict[str, Callable[[Decimal, Decimal], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def evaluate_binary_operator(symbol: str, left: Any, get_right: Callable[[], Any]) -> Any:
    """Apply the operator `symbol`. `get_right` evaluates the right operand, so that && and || can short-circuit."""
    if symbol == "==":
        return left == get_right()
    if symbol == "!=":
        return left != get_right()
    if symbol == "&&":
        return to_bool(left) and to_bool(get_right())
    if symbol == "||":
        return to_bool(left) or to_bool(get_right())
    return _NUMERIC_OPERATORS[symbol](to_number(left), to_number(get_right()))
