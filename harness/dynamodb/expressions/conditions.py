"""Compiles condition and filter expressions into functions of an item and the request's values."""

import operator
from collections.abc import Callable
from typing import Any

from harness.dynamodb.expressions.scope import (
    CompiledOperand,
    ExpressionScope,
    ExpressionValues,
    get_data_type,
    validate_call,
)
from harness.dynamodb.expressions.syntax import (
    AttributeNode,
    ExpressionError,
    ExpressionNode,
    OperationNode,
    PlaceholderNode,
)
from harness.dynamodb.values import AttributeValue, Item, get_binary_size, to_comparable

type CompiledCondition = Callable[[Item, ExpressionValues], bool]
type _Predicate = Callable[..., bool]

MAX_IN_OPERANDS = 100
_ORDERED_TYPES = ("S", "N", "B")
_DATA_TYPES = ("B", "NULL", "SS", "BOOL", "L", "BS", "N", "NS", "S", "M")


def _is_equal(first: AttributeValue | None, second: AttributeValue | None) -> bool:
    if first is None or second is None:
        return False
    return first == second or (first.keys() == second.keys() and to_comparable(first) == to_comparable(second))


def _build_comparator(compare: Callable[[Any, Any], bool], data_types: tuple[str, ...] = _ORDERED_TYPES) -> _Predicate:
    def compare_values(first: AttributeValue | None, second: AttributeValue | None) -> bool:
        if first is None or second is None or first.keys() != second.keys() or get_data_type(first) not in data_types:
            return False
        return compare(to_comparable(first), to_comparable(second))

    return compare_values


_is_less_or_equal = _build_comparator(operator.le)
_has_substring = _build_comparator(operator.contains, ("S", "B"))


def _contains_value(container: AttributeValue | None, member: AttributeValue | None) -> bool:
    if container is None or member is None:
        return False
    ((data_type, content),) = container.items()
    if data_type == "L":
        return any(_is_equal(element, member) for element in content)
    if data_type in ("SS", "NS", "BS"):
        return member.get(data_type[0]) in content
    return _has_substring(container, member)


def _evaluate_size(value: AttributeValue | None) -> AttributeValue | None:
    if value is None:
        return None
    ((data_type, content),) = value.items()
    if data_type in ("N", "BOOL", "NULL"):
        return None
    if data_type == "S":
        # DynamoDB counts UTF-16 code units here, though it counts UTF-8 bytes everywhere else.
        return {"N": str(len(content.encode("utf-16-le")) // 2)}
    return {"N": str(get_binary_size(content) if data_type == "B" else len(content))}


_FUNCTIONS: dict[str, _Predicate] = {
    "attribute_exists": lambda value: value is not None,
    "attribute_not_exists": lambda value: value is None,
    "attribute_type": lambda value, data_type: (
        value is not None and data_type is not None and data_type.get("S") in value
    ),
    "begins_with": _build_comparator(lambda value, prefix: value.startswith(prefix), ("S", "B")),
    "contains": _contains_value,
}
_PREDICATES: dict[str, _Predicate] = {
    "=": _is_equal,
    "<>": lambda first, second: not _is_equal(first, second),
    "<": _build_comparator(operator.lt),
    "<=": _is_less_or_equal,
    ">": _build_comparator(operator.gt),
    ">=": _build_comparator(operator.ge),
    "BETWEEN": lambda value, low, high: _is_less_or_equal(low, value) and _is_less_or_equal(value, high),
    "IN": lambda value, *candidates: any(_is_equal(value, candidate) for candidate in candidates),
    **_FUNCTIONS,
}


def compile_condition(node: ExpressionNode, scope: ExpressionScope) -> CompiledCondition:
    assert isinstance(node, OperationNode), "the grammar has no bare operand as a condition"
    if node.name == "NOT":
        operand = compile_condition(node.operands[0], scope)
        return lambda item, values: not operand(item, values)
    if node.name in ("AND", "OR"):
        left = compile_condition(node.operands[0], scope)
        right = compile_condition(node.operands[1], scope)
        if node.name == "AND":
            return lambda item, values: left(item, values) and right(item, values)
        return lambda item, values: left(item, values) or right(item, values)
    return _compile_predicate(node, scope)


def _compile_predicate(node: OperationNode, scope: ExpressionScope) -> CompiledCondition:
    if node.is_call:
        validate_call(node, _FUNCTIONS)
    operands = [_compile_operand(operand, scope) for operand in node.operands]
    _validate_operands(node, scope)
    predicate = _PREDICATES[node.name]
    if len(operands) == 2:
        first, second = operands
        return lambda item, values: predicate(first(item, values), second(item, values))
    return lambda item, values: predicate(*[operand(item, values) for operand in operands])


def _compile_operand(node: ExpressionNode, scope: ExpressionScope) -> CompiledOperand:
    if not isinstance(node, OperationNode):
        return scope.compile_leaf(node)
    validate_call(node, ("size",))
    scope.require_types("size", node.operands, ("S", "B", "SS", "NS", "BS", "L", "M"))
    argument = _compile_operand(node.operands[0], scope)
    return lambda item, values: _evaluate_size(argument(item, values))


def _validate_operands(node: OperationNode, scope: ExpressionScope) -> None:
    first, *other_operands = node.operands
    if len(other_operands) == 1 and isinstance(first, AttributeNode) and isinstance(other_operands[0], AttributeNode):
        path = scope.resolve_path(first)
        if path == scope.resolve_path(other_operands[0]):
            raise ExpressionError(
                "The first operand must be distinct from the remaining operands for this operator or function; "
                f"operator: {node.name}, first operand: [{', '.join(map(str, path))}]"
            )
    if node.name == "IN" and len(other_operands) > MAX_IN_OPERANDS:
        raise ExpressionError(
            f"The IN operator is provided with too many operands; number of operands: {len(other_operands)}"
        )
    if node.name in ("<", "<=", ">", ">=", "BETWEEN"):
        scope.require_types(node.name, node.operands, _ORDERED_TYPES)
    if node.name == "begins_with":
        scope.require_types(node.name, node.operands, ("S", "B"))
    placeholders = [operand.name for operand in other_operands if isinstance(operand, PlaceholderNode)]
    if node.name == "attribute_type" and placeholders:
        scope.require_types(node.name, other_operands, ("S",))
        scope.validators.append(lambda values: _validate_type_name(values[placeholders[0]]["S"]))
    if node.name == "BETWEEN" and len(placeholders) == 2:
        scope.validators.append(lambda values: _validate_bounds(values[placeholders[0]], values[placeholders[1]]))


def _validate_type_name(name: str) -> None:
    if name not in _DATA_TYPES:
        raise ExpressionError(
            f"Invalid attribute type name found; type: {name}, valid types: {{{','.join(_DATA_TYPES)}}}"
        )


def _validate_bounds(low: AttributeValue, high: AttributeValue) -> None:
    if _is_less_or_equal(low, high):
        return
    if low.keys() == high.keys():
        rule = "upper bound to be greater than or equal to lower bound"
    else:
        rule = "same data type for lower and upper bounds"
    raise ExpressionError(
        f"The BETWEEN operator requires {rule}; "
        f"lower bound operand: {_format_operand(low)}, upper bound operand: {_format_operand(high)}"
    )


def _format_operand(value: AttributeValue) -> str:
    data_type = get_data_type(value)
    return f"AttributeValue: {{{data_type}:{value[data_type]}}}"
