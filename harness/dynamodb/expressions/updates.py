"""Compiles update expressions. An updated item shares its unchanged values with the old item."""

from collections.abc import Callable
from decimal import Decimal
from operator import itemgetter
from typing import Any

from harness.dynamodb.errors import create_validation_error
from harness.dynamodb.expressions.paths import PathProjection, get_value_at_path
from harness.dynamodb.expressions.scope import (
    CompiledOperand,
    ExpressionScope,
    ExpressionValues,
    get_data_type,
    validate_call,
)
from harness.dynamodb.expressions.syntax import DocumentPath, ExpressionNode, OperationNode, UpdateAction
from harness.dynamodb.validation.items import ItemTooLargeError, validate_number
from harness.dynamodb.values import EXACT_CONTEXT, MAX_ITEM_BYTES, AttributeValue, Item

_SET_TYPES = ("SS", "NS", "BS")

type _RequiredOperand = Callable[[Item, ExpressionValues], AttributeValue]


class CompiledUpdate:
    def __init__(self, actions: list[UpdateAction], scope: ExpressionScope) -> None:
        compiled_actions = [(scope.resolve_path(action.target), _compile_action(action, scope)) for action in actions]
        self.updated_paths = PathProjection(path for path, _ in compiled_actions)
        self.attributes = self.updated_paths.attributes
        self._top_level_actions = [(str(path[0]), evaluate) for path, evaluate in compiled_actions if len(path) == 1]
        nested_actions = [(path, evaluate) for path, evaluate in compiled_actions if len(path) > 1]
        self._nested_actions = sorted(nested_actions, key=itemgetter(0))

    def __call__(self, old_item: Item, values: ExpressionValues) -> Item:
        """Return the updated item. Every operand and list offset refers to `old_item`, not to a partial result."""
        new_item = dict(old_item)
        for name, evaluate in self._top_level_actions:
            value = evaluate(old_item, values)
            if value is None:
                new_item.pop(name, None)
            else:
                new_item[name] = value
        return self._apply_nested_actions(old_item, new_item, values) if self._nested_actions else new_item

    def _apply_nested_actions(self, old_item: Item, new_item: Item, values: ExpressionValues) -> Item:
        changes = []
        for path, evaluate in self._nested_actions:
            parent = get_value_at_path(old_item, path[:-1])
            parent_type = "M" if isinstance(path[-1], str) else "L"
            if parent is None or parent_type not in parent:
                raise create_validation_error(
                    "The document path provided in the update expression is invalid for update"
                )
            changes.append((path, evaluate(old_item, values)))
        writes = [(path, value) for path, value in changes if value is not None]
        # Removing a list element shifts the later ones, so removals are applied last and in descending path order.
        removals = [
            (path, None) for path, value in reversed(changes) if value is None and get_value_at_path(old_item, path)
        ]
        document: AttributeValue = {"M": new_item}
        for path, value in (*writes, *removals):
            document = _replace_at_path(document, path, value)
        updated_item: Item = document["M"]
        return updated_item


def _replace_at_path(container: AttributeValue, path: DocumentPath, value: AttributeValue | None) -> AttributeValue:
    ((data_type, content),) = container.items()
    segment = path[0]
    copy = content.copy()
    if len(path) > 1:
        copy[segment] = _replace_at_path(content[segment], path[1:], value)
    elif value is None:
        del copy[segment]
    elif isinstance(segment, int) and segment >= len(copy):
        copy.append(value)
    else:
        copy[segment] = value
    return {data_type: copy}


def _compile_action(action: UpdateAction, scope: ExpressionScope) -> CompiledOperand:
    """Return a function that computes the new value at the target of `action`, or None to remove the target."""
    if action.operand is None:
        return lambda item, values: None
    operand = _compile_operand(action.operand, scope)
    if action.keyword == "SET":
        return operand
    is_add = action.keyword == "ADD"
    scope.require_types(action.keyword, [action.operand], ("N", *_SET_TYPES) if is_add else _SET_TYPES)
    get_current = scope.compile_leaf(action.target)
    apply_action = _apply_add if is_add else _apply_delete
    return lambda item, values: apply_action(get_current(item, values), operand(item, values))


def _compile_operand(node: ExpressionNode, scope: ExpressionScope) -> _RequiredOperand:
    if not isinstance(node, OperationNode):
        leaf = scope.compile_leaf(node)
        return lambda item, values: leaf(item, values) or _raise_missing_attribute()
    if node.is_call:
        validate_call(node, ("if_not_exists", "list_append"))
    left, right = node.operands
    if node.name == "if_not_exists":
        assert not isinstance(left, OperationNode), "validate_call requires a document path as the first operand"
        get_existing = scope.compile_leaf(left)
        get_fallback = _compile_operand(right, scope)
        return lambda item, values: get_existing(item, values) or get_fallback(item, values)
    get_first = _compile_operand(left, scope)
    get_second = _compile_operand(right, scope)
    data_type, combine = _BINARY_OPERATIONS[node.name]
    scope.require_types(node.name, node.operands, (data_type,))

    def evaluate_operation(item: Item, values: ExpressionValues) -> AttributeValue:
        first = _unwrap_value(get_first(item, values), data_type)
        second = _unwrap_value(get_second(item, values), data_type)
        return {data_type: combine(first, second)}

    return evaluate_operation


def _raise_missing_attribute() -> AttributeValue:
    raise create_validation_error("The provided expression refers to an attribute that does not exist in the item")


def _unwrap_value(value: AttributeValue, data_type: str) -> Any:
    if data_type not in value:
        raise create_validation_error("An operand in the update expression has an incorrect data type")
    return value[data_type]


def _add_numbers(first: str, second: str) -> str:
    return validate_number(str(EXACT_CONTEXT.add(Decimal(first), Decimal(second))))


def _subtract_numbers(first: str, second: str) -> str:
    return validate_number(str(EXACT_CONTEXT.subtract(Decimal(first), Decimal(second))))


def _concatenate_lists(first: list[AttributeValue], second: list[AttributeValue]) -> list[AttributeValue]:
    if len(first) + len(second) > MAX_ITEM_BYTES:
        raise ItemTooLargeError("Item size to update")
    return first + second


_BINARY_OPERATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "+": ("N", _add_numbers),
    "-": ("N", _subtract_numbers),
    "list_append": ("L", _concatenate_lists),
}


def _apply_add(current: AttributeValue | None, addend: AttributeValue) -> AttributeValue | None:
    if current is None:
        return addend
    data_type = get_data_type(addend)
    if data_type == "N":
        return {"N": _add_numbers(_unwrap_value(current, data_type), addend[data_type])}
    return {data_type: list(dict.fromkeys(_unwrap_value(current, data_type) + addend[data_type]))}


def _apply_delete(current: AttributeValue | None, operand: AttributeValue) -> AttributeValue | None:
    if current is None:
        return None
    data_type = get_data_type(operand)
    deleted_members = set(operand[data_type])
    remaining_members = [member for member in _unwrap_value(current, data_type) if member not in deleted_members]
    return {data_type: remaining_members} if remaining_members else None
