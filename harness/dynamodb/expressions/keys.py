"""Compiles key condition expressions, the subset of the condition language that selects a range of keys."""

from functools import lru_cache
from typing import NamedTuple

from harness.dynamodb.errors import create_validation_error
from harness.dynamodb.expressions.conditions import compile_condition
from harness.dynamodb.expressions.scope import ExpressionScope
from harness.dynamodb.expressions.syntax import AttributeNode, ExpressionNode, OperationNode, PlaceholderNode

_REFLECTED_OPERATORS = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class KeyConditionTerm(NamedTuple):
    attribute: str
    operator: str
    placeholders: tuple[str, ...]


def compile_key_condition(tree: ExpressionNode, scope: ExpressionScope) -> tuple[KeyConditionTerm, ...]:
    # The result is unused: compiling applies the validation rules that all conditions share.
    compile_condition(tree, scope)
    terms = _extract_terms(tree, scope)
    if len({term.attribute for term in terms}) < len(terms):
        raise create_validation_error("KeyConditionExpressions must only contain one condition per key")
    return terms


def _extract_terms(node: ExpressionNode, scope: ExpressionScope) -> tuple[KeyConditionTerm, ...]:
    assert isinstance(node, OperationNode), "the grammar has no bare operand as a condition"
    operator = node.name
    operands = node.operands
    if operator == "AND":
        return _extract_terms(operands[0], scope) + _extract_terms(operands[1], scope)
    if operator not in (*_REFLECTED_OPERATORS, "BETWEEN", "begins_with"):
        raise create_validation_error(f"Invalid operator used in KeyConditionExpression: {operator}")
    if any(isinstance(operand, OperationNode) for operand in operands):
        raise create_validation_error("KeyConditionExpressions cannot contain nested operations")
    if operator in _REFLECTED_OPERATORS and isinstance(operands[0], PlaceholderNode):
        operator = _REFLECTED_OPERATORS[operator]
        operands = operands[::-1]
    key_operand, *bounds = operands
    attribute_count = sum(isinstance(operand, AttributeNode) for operand in operands)
    if attribute_count != 1:
        cause = "Multiple attribute names used in one condition" if attribute_count else "No key attribute specified"
        raise create_validation_error(f"Invalid condition in KeyConditionExpression: {cause}")
    if not isinstance(key_operand, AttributeNode):
        raise create_validation_error(
            f"Invalid condition in KeyConditionExpression: {operator} operator must have the key attribute "
            "as its first operand"
        )
    name, *nested_path = scope.resolve_path(key_operand)
    if nested_path:
        raise create_validation_error("KeyConditionExpressions cannot have conditions on nested attributes")
    placeholders = tuple(bound.name for bound in bounds if isinstance(bound, PlaceholderNode))
    return (KeyConditionTerm(str(name), operator, placeholders),)


@lru_cache(maxsize=1024)
def order_key_terms(
    terms: tuple[KeyConditionTerm, ...], partition_key: tuple[str, ...], sort_key: tuple[str, ...]
) -> tuple[KeyConditionTerm, ...]:
    """Return `terms` in key order, or raise DynamoError if they do not match `partition_key` and `sort_key`.

    Every returned term is an equality, except that the last may be any condition on a sort key attribute.
    """
    terms_by_name = {term.attribute: term for term in terms}
    for name in partition_key:
        if name not in terms_by_name:
            raise create_validation_error(f"Query condition missed key schema element: {name}")
        if terms_by_name[name].operator != "=":
            raise create_validation_error("Query key condition not supported")
    used_names = [name for name in sort_key if name in terms_by_name]
    if len(partition_key) + len(used_names) < len(terms):
        unused_names = [name for name in sort_key if name not in terms_by_name]
        if unused_names:
            raise create_validation_error(f"Query condition missed key schema element: {unused_names[0]}")
        raise create_validation_error("Query key condition not supported")
    leading_names = sort_key[: sort_key.index(used_names[-1])] if used_names else ()
    non_equality_names = [
        name for name in leading_names if name not in terms_by_name or terms_by_name[name].operator != "="
    ]
    if non_equality_names:
        raise create_validation_error(
            f"RANGE key attributes {', '.join(non_equality_names)} must have equality conditions specified "
            f"in the query because a condition is present on key attribute {used_names[-1]}"
        )
    return tuple(terms_by_name[name] for name in (*partition_key, *used_names))
