"""Parses DynamoDB's expressions into syntax trees."""

from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken, v_args

from harness.dynamodb.values import get_text_size

MAX_EXPRESSION_BYTES = 4096
MAX_OPERATORS = 300

_GRAMMAR = r"""
?condition: conjunction | condition OR conjunction -> infix
?conjunction: negation | conjunction AND negation -> infix
?negation: predicate | NOT negation -> prefix
?predicate: operand COMPARATOR operand -> infix
    | operand EQUALS operand -> infix
    | operand BETWEEN operand AND operand -> between
    | operand IN "(" operand ("," operand)* ")" -> infix
    | call
    | "(" condition ")" -> parenthesized

update: clause+
clause: SET assignment ("," assignment)*
    | REMOVE removal ("," removal)*
    | (ADD | DELETE) adjustment ("," adjustment)*
assignment: path EQUALS sum
removal: path
adjustment: path value
?sum: term | term SIGN term -> infix
?term: operand | "(" sum ")" -> parenthesized

projection: path ("," path)*

?operand: path | value | call
call: NAME "(" operand ("," operand)* ")"
value: VALUE
path: (NAME | ALIAS) ("." (NAME | ALIAS) | "[" INDEX "]")*

OR: "OR"i
AND: "AND"i
NOT: "NOT"i
BETWEEN: "BETWEEN"i
IN: "IN"i
SET: "SET"i
REMOVE: "REMOVE"i
ADD: "ADD"i
DELETE: "DELETE"i
EQUALS: "="
COMPARATOR: /<>|<=|>=|<|>/
SIGN: /[+-]/
NAME: /[A-Za-z][A-Za-z0-9_]*/
ALIAS: /#[A-Za-z0-9_]+/
VALUE: /:[A-Za-z0-9_]+/
INDEX: /0|[1-9][0-9]{0,9}/
%ignore /[ \t\r\n]+/
"""


class ExpressionError(Exception):
    """An expression is invalid. The caller converts this to a DynamoError that names the request member."""


type DocumentPath = tuple[str | int, ...]


class AttributeNode(NamedTuple):
    path: DocumentPath


class PlaceholderNode(NamedTuple):
    name: str


class OperationNode(NamedTuple):
    """An operator or a function call. `name` is upper case for an operator, and unchanged for a function."""

    name: str
    operands: tuple[ExpressionNode, ...]
    is_call: bool = False
    is_parenthesized: bool = False


type ExpressionNode = AttributeNode | PlaceholderNode | OperationNode


class UpdateAction(NamedTuple):
    keyword: str
    target: AttributeNode
    operand: ExpressionNode | None


@v_args(inline=True)
class _AstBuilder(Transformer[Token, Any]):
    """Builds the syntax tree. Lark calls the method that is named after each rule or alias in _GRAMMAR."""

    def path(self, *segments: Token) -> AttributeNode:
        return AttributeNode(tuple(int(segment) if segment.type == "INDEX" else str(segment) for segment in segments))

    def value(self, name: Token) -> PlaceholderNode:
        return PlaceholderNode(str(name))

    def call(self, name: Token, *operands: ExpressionNode) -> OperationNode:
        return OperationNode(str(name), operands, is_call=True)

    def prefix(self, operator: Token, operand: ExpressionNode) -> OperationNode:
        return OperationNode(operator.upper(), (operand,))

    def infix(self, first: ExpressionNode, operator: Token, *other_operands: ExpressionNode) -> OperationNode:
        return OperationNode(operator.upper(), (first, *other_operands))

    def between(
        self, operand: ExpressionNode, _between: Token, low: ExpressionNode, _and: Token, high: ExpressionNode
    ) -> OperationNode:
        return OperationNode("BETWEEN", (operand, low, high))

    def parenthesized(self, node: ExpressionNode) -> ExpressionNode:
        if not isinstance(node, OperationNode):
            return node
        if node.is_parenthesized:
            raise ExpressionError("The expression has redundant parentheses;")
        return node._replace(is_parenthesized=True)

    def assignment(
        self, target: AttributeNode, _equals: Token, operand: ExpressionNode
    ) -> tuple[AttributeNode, ExpressionNode]:
        return target, operand

    def removal(self, target: AttributeNode) -> tuple[AttributeNode, None]:
        return target, None

    def adjustment(self, target: AttributeNode, operand: PlaceholderNode) -> tuple[AttributeNode, ExpressionNode]:
        return target, operand

    def clause(self, keyword: Token, *actions: tuple[AttributeNode, ExpressionNode | None]) -> list[UpdateAction]:
        return [UpdateAction(keyword.upper(), *action) for action in actions]

    def update(self, *clauses: list[UpdateAction]) -> list[UpdateAction]:
        keywords = [clause[0].keyword for clause in clauses]
        for keyword in keywords:
            if keywords.count(keyword) > 1:
                raise ExpressionError(f'The "{keyword}" section can only be used once in an update expression;')
        return [action for clause in clauses for action in clause]

    def projection(self, *attributes: AttributeNode) -> list[AttributeNode]:
        return list(attributes)


_PARSER = Lark(
    _GRAMMAR, parser="lalr", lexer="basic", start=["condition", "update", "projection"], transformer=_AstBuilder()
)


def parse_condition(text: str) -> ExpressionNode:
    tree: ExpressionNode = _parse_expression(text, "condition")
    _validate_operator_count([tree])
    return tree


def parse_update(text: str) -> list[UpdateAction]:
    actions: list[UpdateAction] = _parse_expression(text, "update")
    _validate_operator_count([action.operand for action in actions if action.operand is not None])
    return actions


def parse_projection(text: str) -> list[AttributeNode]:
    attributes: list[AttributeNode] = _parse_expression(text, "projection")
    return attributes


def _parse_expression(text: str, start_rule: str) -> Any:
    if not text.strip():
        raise ExpressionError("The expression can not be empty;")
    if get_text_size(text) > MAX_EXPRESSION_BYTES:
        raise ExpressionError(
            f"Expression size has exceeded the maximum allowed size; expression size: {get_text_size(text)}"
        )
    try:
        return _PARSER.parse(text, start=start_rule)
    except UnexpectedInput as error:
        raise _create_syntax_error(text, error) from None


def _create_syntax_error(text: str, error: UnexpectedInput) -> ExpressionError:
    offset = error.pos_in_stream or 0
    token = str(error.token) if isinstance(error, UnexpectedToken) else text[offset]
    prefix = (text[:offset] if token else text).rstrip()
    excerpt_start = prefix.rfind(" ") + 1
    excerpt_end = offset + len(token) if token else len(text)
    excerpt = text[excerpt_start:excerpt_end]
    return ExpressionError(f'Syntax error; token: "{token or "<EOF>"}", near: "{excerpt}"')


def _validate_operator_count(nodes: list[ExpressionNode]) -> None:
    """Raise ExpressionError if `nodes` contain more than MAX_OPERATORS operators. This also bounds recursion depth."""
    operator_count = 0
    while nodes:
        node = nodes.pop()
        if isinstance(node, OperationNode):
            operator_count += 1
            nodes.extend(node.operands)
    if operator_count > MAX_OPERATORS:
        raise ExpressionError(f"The expression contains too many operators; operator count: {operator_count}")
