"""Evaluates CloudFormation's parameters, conditions and intrinsic functions."""

import re
from copy import copy
from typing import Any, Self

from harness.dynamodb.values import Json
from harness.errors import ConfigurationError
from harness.importers.context import ImportContext
from harness.importers.unresolved import (
    DESCRIBE_TABLE_HINT,
    UnresolvedValueError,
    as_list,
    as_mapping,
    as_text,
    require_resolved,
    try_evaluate,
)

_NO_VALUE = object()


class TemplateResolver:
    def __init__(self, parameters: Any, conditions: Any, mappings: Any, context: ImportContext) -> None:
        """`parameters`, `conditions` and `mappings` are template sections, and may be None or unresolved."""
        self._parameters = parameters
        self._conditions = conditions
        self._mappings = mappings
        self._context = context
        self._condition_cache: dict[str, bool] = {}
        self._references: Json = {}

    def with_references(self, references: Json) -> Self:
        """Return a resolver that also knows `references`: values by logical ID, or by "LogicalId.Attribute"."""
        resolver = copy(self)
        resolver._references = references
        return resolver

    def resolve(self, node: Any) -> Any:
        """Return `node` with intrinsic functions evaluated and AWS::NoValue removed.

        Each value that cannot be determined is replaced by an UnresolvedValueError.
        """
        return try_evaluate(self._evaluate_node, node)

    def _evaluate_node(self, node: Any) -> Any:
        if isinstance(node, list):
            return [value for child in node if (value := self.resolve(child)) is not _NO_VALUE]
        if isinstance(node, str) and "{{resolve:" in node:
            raise UnresolvedValueError(
                f"a dynamic reference is known only when the stack is deployed; {DESCRIBE_TABLE_HINT}"
            )
        if not isinstance(node, dict):
            return require_resolved(node)
        for name, argument in node.items():
            if name.startswith("Fn::") or (name in ("Ref", "Condition") and len(node) == 1):
                return self._context.track_expansion(self._call_intrinsic(name, require_resolved(argument)))
        return {name: value for name, child in node.items() if (value := self.resolve(child)) is not _NO_VALUE}

    def _evaluate_text(self, node: Any) -> str:
        return as_text(self._evaluate_node(node))

    def _call_intrinsic(self, function: str, argument: Any) -> Any:
        match function.removeprefix("Fn::"), argument:
            case "Ref", name:
                return self._resolve_reference(self._evaluate_text(name))
            case "GetAtt", [str(name), str(attribute)] if f"{name}.{attribute}" in self._references:
                return self._resolve_reference(f"{name}.{attribute}")
            case "GetAtt", str(name) if name in self._references:
                return self._resolve_reference(name)
            case "Condition", name:
                return self._evaluate_condition(self._evaluate_text(name))
            case "If", [name, if_true, if_false]:
                return self._evaluate_node(if_true if self._evaluate_condition(self._evaluate_text(name)) else if_false)
            case "Equals", [first, second]:
                return self._evaluate_text(first) == self._evaluate_text(second)
            case "Not", [operand]:
                return not self._evaluate_bool(operand)
            case "And", [*operands]:
                return all(map(self._evaluate_bool, operands))
            case "Or", [*operands]:
                return any(map(self._evaluate_bool, operands))
            case "Sub", str(text):
                return self._substitute_variables(text, {})
            case "Sub", [text, variables]:
                return self._substitute_variables(self._evaluate_text(text), as_mapping(variables))
            case "Join", [separator, elements]:
                delimiter = self._evaluate_text(separator)
                texts = map(as_text, as_list(self._evaluate_node(elements)))
                return self._context.join_texts(delimiter, texts)
            case "Split", [separator, text] if self._evaluate_text(separator):
                return self._evaluate_text(text).split(self._evaluate_text(separator))
            case "Select", [offset, options]:
                by_offset = {str(number): option for number, option in enumerate(as_list(self._evaluate_node(options)))}
                return require_resolved(_get_entry(by_offset, self._evaluate_text(offset), "the list of Fn::Select"))
            case "FindInMap", [name, first, second, *options]:
                return self._find_in_map([self._evaluate_text(key) for key in (name, first, second)], options)
        raise UnresolvedValueError(f"{function} cannot be evaluated from the template; {DESCRIBE_TABLE_HINT}")

    def _evaluate_bool(self, node: Any) -> bool:
        text = self._evaluate_text(node)
        if text not in ("true", "false"):
            raise UnresolvedValueError(f"{text[:60]!r} is not a condition")
        return text == "true"

    def _evaluate_condition(self, name: str) -> bool:
        if name not in self._condition_cache:
            self._condition_cache[name] = self._evaluate_bool(_get_entry(self._conditions, name, "Conditions"))
        return self._condition_cache[name]

    def _find_in_map(self, keys: list[str], options: list[Any]) -> Any:
        node = self._mappings
        for key in keys:
            if options and key not in as_mapping(node):
                return self._evaluate_node(_get_entry(options[0], "DefaultValue", "Fn::FindInMap"))
            node = _get_entry(node, key, "Mappings")
        return self._evaluate_node(node)

    def _substitute_variables(self, text: str, variables: Json) -> str:
        def replace_match(match: re.Match[str]) -> str:
            name = match[1].strip()
            if name.startswith("!"):
                return f"${{{name[1:]}}}"
            return self._evaluate_text(variables.get(name, {"Ref": name}))

        return re.sub(r"\$\{([^{}]*)\}", replace_match, text)

    def _resolve_reference(self, name: str) -> Any:
        if name == "AWS::NoValue":
            return _NO_VALUE
        if name in self._references:
            return require_resolved(self._references[name])
        parameter = as_mapping(as_mapping(self._parameters).get(name))
        value = self._context.lookup_variable(name)
        parameter_type = as_text(parameter.get("Type", "String"))
        if value is None:
            # The Default of an SSM parameter is its name in Parameter Store, not its value.
            if parameter.get("Default") is None or parameter_type.startswith("AWS::SSM::Parameter::Value"):
                raise UnresolvedValueError(f"{name} has no value in the template; set it with --var {name}=VALUE")
            value = as_text(parameter["Default"])
            self._context.defaulted_variables[name] = None
        is_list = "List" in parameter_type
        values = [element.strip() for element in value.split(",")] if is_list else [value]
        allowed_values = [as_text(element) for element in as_list(parameter.get("AllowedValues"))]
        if allowed_values and name not in self._context.defaulted_variables and not set(values) <= set(allowed_values):
            raise ConfigurationError(f"{self._context.source}: {name} must be one of: {', '.join(allowed_values)}")
        return values if is_list else value


def _get_entry(mapping: Any, key: str, location: str) -> Any:
    entries = as_mapping(mapping)
    if key not in entries:
        raise UnresolvedValueError(f"{location} has no {key!r}")
    return entries[key]
