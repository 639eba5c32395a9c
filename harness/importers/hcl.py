"""Evaluates the subset of Terraform's expressions and blocks that table definitions use."""

import json
from collections.abc import Container, Iterator, Mapping
from decimal import Decimal
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.context import ImportContext
from harness.importers.hcl_functions import (
    FUNCTIONS,
    EvaluationError,
    convert_sets_to_lists,
    evaluate_binary_operator,
    get_elements,
    get_entries,
    to_bool,
    to_number,
)
from harness.importers.hcl_syntax import HclNode, get_attributes, get_children, get_text, iter_blocks
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_list,
    as_text,
    require_resolved,
    try_evaluate,
)

SHOW_JSON_HINT = "import the output of `terraform show -json`"

type VariableScope = Mapping[str, Any]
"""Values by name. A callable represents a lazily evaluated object, and is called with an attribute's name."""


class HclEvaluator:
    def __init__(self, context: ImportContext) -> None:
        self._context = context

    def evaluate(self, node: HclNode, scope: VariableScope) -> Any:
        """Return the value of the expression `node` in `scope`, or raise UnresolvedValueError."""
        try:
            return self._context.track_expansion(self._evaluate_node(node, scope))
        except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
            raise EvaluationError(f"the expression on line {node.meta.line} is invalid") from None

    def evaluate_body(self, body: HclNode, scope: VariableScope, skipped_names: Container[str] = ()) -> Json:
        """Return the attributes and blocks of `body` as in `terraform show -json`, with a list for each block type.

        Each value that cannot be determined is replaced by an UnresolvedValueError. The attributes in `skipped_names`
        are omitted.
        """
        values = {
            name: convert_sets_to_lists(try_evaluate(self.evaluate, expression, scope))
            for name, expression in get_attributes(body).items()
            if name not in skipped_names
        }
        for header, block_body in iter_blocks(body):
            name = header[-1]
            if header[0] == "dynamic":
                new_blocks = try_evaluate(self._expand_dynamic_block, name, block_body, scope)
            else:
                new_blocks = [self.evaluate_body(block_body, scope)]
            values[name] = try_evaluate(_concatenate_blocks, values.get(name), new_blocks)
        return values

    def iter_for_each_scopes(
        self, collection: HclNode, iterator_name: str, scope: VariableScope
    ) -> Iterator[tuple[Any, VariableScope]]:
        """Yield the key of each entry of `collection`, and `scope` with `iterator_name` bound to that entry."""
        for key, value in get_entries(self.evaluate(collection, scope)):
            yield key, {**scope, iterator_name: {"key": key, "value": value}}

    def _expand_dynamic_block(self, name: str, body: HclNode, scope: VariableScope) -> list[Json]:
        arguments = get_attributes(body)
        contents = [content for _, content in iter_blocks(body)]
        if "for_each" not in arguments or len(contents) != 1:
            raise UnresolvedValueError("a dynamic block requires for_each and one content block")
        iterator_name = get_text(arguments["iterator"]) if "iterator" in arguments else name
        scopes = self.iter_for_each_scopes(arguments["for_each"], iterator_name, scope)
        return [self.evaluate_body(contents[0], entry_scope) for _, entry_scope in scopes]

    def _evaluate_node(self, node: HclNode, scope: VariableScope) -> Any:
        def evaluate_child(child: HclNode) -> Any:
            return self._evaluate_node(child, scope)

        match node.data, get_children(node):
            case (("expr_term" | "interpolation" | "braces_index" | "for_cond" | "string_part"), [inner]):
                return evaluate_child(inner)
            case (("int_lit" | "float_lit" | "short_index"), _):
                return Decimal(get_text(node).lstrip("."))
            case "literal_value", _:
                return json.loads(get_text(node))
            case "string", segments:
                if len(segments) == 1:
                    return evaluate_child(segments[0])
                return "".join(as_text(self.evaluate(segment, scope)) for segment in segments)
            case "string_part", []:
                return json.loads(f'"{get_text(node)}"', strict=False).replace("$${", "${").replace("%%{", "%{")
            case "tuple", members:
                return [self.evaluate(member, scope) for member in members]
            case "object", members:
                return {
                    self.evaluate_key(key, scope): self.evaluate(member, scope)
                    for key, member in map(get_children, members)
                }
            case "identifier", _:
                identifier = get_text(node)
                if identifier not in scope:
                    raise UnresolvedValueError(f"{identifier}.* can be evaluated only by Terraform; {SHOW_JSON_HINT}")
                return require_resolved(scope[identifier])
            case "get_attr", [name]:
                return get_text(name)
            case (("get_attr_expr_term" | "index_expr_term"), [parent, accessor]):
                return self._get_member(evaluate_child(parent), evaluate_child(accessor), node)
            case "conditional", [condition, if_true, if_false]:
                return evaluate_child(if_true if to_bool(evaluate_child(condition)) else if_false)
            case "unary_op", [operand] if node.children[0] == "-":
                return -to_number(evaluate_child(operand))
            case "unary_op", [operand]:
                return not to_bool(evaluate_child(operand))
            case "binary_op", [left, term]:
                symbol, right = get_children(term)
                return evaluate_binary_operator(get_text(symbol), evaluate_child(left), lambda: evaluate_child(right))
            case "function_call", [name, arguments] if "..." not in arguments.children:
                return self._call_function(get_text(name), get_children(arguments), scope)
            case (("for_tuple_expr" | "for_object_expr"), [for_clause, *body]) if "..." not in node.children:
                is_object = node.data == "for_object_expr"
                return self._evaluate_for_expression(is_object, get_children(for_clause), body, scope)
        raise UnresolvedValueError(f"the expression on line {node.meta.line} is not supported; {SHOW_JSON_HINT}")

    def evaluate_key(self, node: HclNode, scope: VariableScope) -> str:
        """Return the key `node` of an object's member. A bare identifier is a literal key, not a reference."""
        token_count = len(list(node.scan_values(bool)))
        if token_count == 1:
            return get_text(node)
        return as_text(self.evaluate(get_children(node)[0], scope))

    @staticmethod
    def _get_member(parent: Any, key: Any, node: HclNode) -> Any:
        if callable(parent):
            return parent(key)
        members = parent
        if isinstance(parent, list):
            members = {str(offset): element for offset, element in enumerate(parent)}
        if not isinstance(members, dict) or as_text(key) not in members:
            raise EvaluationError(f"on line {node.meta.line}, there is no member {as_text(key)!r}")
        return require_resolved(members[as_text(key)])

    def _call_function(self, name: str, arguments: list[HclNode], scope: VariableScope) -> Any:
        if name == "try":
            for argument in arguments[:-1]:
                try:
                    return self.evaluate(argument, scope)
                except EvaluationError:
                    continue
            return self.evaluate(arguments[-1], scope)
        values = [self.evaluate(argument, scope) for argument in arguments]
        if name == "join":
            return self._context.join_texts(values[0], map(as_text, get_elements(values[1])))
        if name not in FUNCTIONS:
            raise UnresolvedValueError(f"the function {name}() is not supported; {SHOW_JSON_HINT}")
        return FUNCTIONS[name](*values)

    def _evaluate_for_expression(
        self, is_object: bool, for_clause: list[HclNode], body: list[HclNode], scope: VariableScope
    ) -> Any:
        *names, collection = for_clause
        condition = body.pop() if body[-1].data == "for_cond" else None
        results = []
        for entry in get_entries(self.evaluate(collection, scope)):
            # `for k, v in ...` binds the key and the value; `for v in ...` binds only the value.
            bindings = zip(map(get_text, names), entry[-len(names) :], strict=True)
            loop_scope = {**scope, **dict(bindings)}
            if condition is None or to_bool(self.evaluate(condition, loop_scope)):
                results.append([self.evaluate(expression, loop_scope) for expression in body])
        if is_object:
            return {as_text(key): value for key, value in results}
        return [element for (element,) in results]


def _concatenate_blocks(existing_blocks: Any, new_blocks: Any) -> list[Any]:
    return as_list(existing_blocks) + as_list(new_blocks)
