"""Resolves the name and value placeholders that a request's expressions share, and records which are used."""

from collections.abc import Callable, Collection

from harness.dynamodb.expressions.paths import get_value_at_path
from harness.dynamodb.expressions.reserved import RESERVED_WORDS
from harness.dynamodb.expressions.syntax import (
    AttributeNode,
    DocumentPath,
    ExpressionError,
    ExpressionNode,
    OperationNode,
    PlaceholderNode,
)
from harness.dynamodb.validation.items import MAX_DEPTH
from harness.dynamodb.values import AttributeValue, Item

type ExpressionValues = dict[str, AttributeValue]
type CompiledOperand = Callable[[Item, ExpressionValues], AttributeValue | None]
type ValuesValidator = Callable[[ExpressionValues], None]

_ARITY_BY_FUNCTION = {
    "attribute_exists": 1,
    "attribute_not_exists": 1,
    "attribute_type": 2,
    "begins_with": 2,
    "contains": 2,
    "size": 1,
    "if_not_exists": 2,
    "list_append": 2,
}
_PATH_FUNCTIONS = ("attribute_exists", "attribute_not_exists", "if_not_exists")


def get_data_type(value: AttributeValue) -> str:
    return next(iter(value))


class ExpressionScope:
    def __init__(self, names: dict[str, str], values: Collection[str]) -> None:
        self._names = names
        self._values = values
        self.used_placeholders: set[str] = set()
        self.attributes: set[str] = set()
        """The top-level attributes that the current expression refers to."""
        self.validators: list[ValuesValidator] = []
        """Checks of the current expression's placeholder values. The values vary, so they run for every request."""

    def start_expression(self) -> None:
        """Reset `attributes` and `validators` before the next expression is compiled."""
        self.attributes = set()
        self.validators = []

    def resolve_path(self, attribute: AttributeNode) -> DocumentPath:
        if len(attribute.path) > MAX_DEPTH:
            raise ExpressionError(
                f"The document path has too many nesting levels; nesting levels: {len(attribute.path)}"
            )
        path = tuple(self._resolve_name(segment) if isinstance(segment, str) else segment for segment in attribute.path)
        self.attributes.add(str(path[0]))
        return path

    def resolve_placeholder(self, node: PlaceholderNode) -> str:
        if node.name not in self._values:
            raise ExpressionError(
                f"An expression attribute value used in expression is not defined; attribute value: {node.name}"
            )
        self.used_placeholders.add(node.name)
        return node.name

    def compile_leaf(self, node: AttributeNode | PlaceholderNode) -> CompiledOperand:
        if isinstance(node, PlaceholderNode):
            name = self.resolve_placeholder(node)
            return lambda item, values: values[name]
        path = self.resolve_path(node)
        if len(path) == 1:
            attribute = str(path[0])
            return lambda item, values: item.get(attribute)
        return lambda item, values: get_value_at_path(item, path)

    def require_types(self, operator: str, operands: Collection[ExpressionNode], data_types: Collection[str]) -> None:
        """Add a validator that requires each placeholder among `operands` to have one of `data_types`."""
        names = [node.name for node in operands if isinstance(node, PlaceholderNode)]

        def validate_types(values: ExpressionValues) -> None:
            for name in names:
                if get_data_type(values[name]) not in data_types:
                    raise ExpressionError(
                        "Incorrect operand type for operator or function; "
                        f"operator or function: {operator}, operand type: {get_data_type(values[name])}"
                    )

        if names:
            self.validators.append(validate_types)

    def _resolve_name(self, name: str) -> str:
        if not name.startswith("#"):
            if name.upper() in RESERVED_WORDS:
                raise ExpressionError(f"Attribute name is a reserved keyword; reserved keyword: {name}")
            return name
        if name not in self._names:
            raise ExpressionError(
                f"An expression attribute name used in the document path is not defined; attribute name: {name}"
            )
        self.used_placeholders.add(name)
        return self._names[name]


def validate_call(call: OperationNode, allowed_functions: Collection[str]) -> None:
    """Raise ExpressionError if the function of `call` is not in `allowed_functions`, or its operands are invalid."""
    if call.name not in _ARITY_BY_FUNCTION:
        raise ExpressionError(f"Invalid function name; function: {call.name}")
    if call.name not in allowed_functions:
        raise ExpressionError(
            f"The function is not allowed to be used this way in an expression; function: {call.name}"
        )
    if len(call.operands) != _ARITY_BY_FUNCTION[call.name]:
        raise ExpressionError(
            "Incorrect number of operands for operator or function; "
            f"operator or function: {call.name}, number of operands: {len(call.operands)}"
        )
    if call.name in _PATH_FUNCTIONS and not isinstance(call.operands[0], AttributeNode):
        raise ExpressionError(f"Operator or function requires a document path; operator or function: {call.name}")
