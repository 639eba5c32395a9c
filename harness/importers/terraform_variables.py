"""Resolves the `var.*`, `local.*` and `terraform.*` references of a Terraform configuration."""

from functools import cache
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.context import ImportContext
from harness.importers.hcl import HclEvaluator
from harness.importers.hcl_functions import to_bool, to_number, to_set
from harness.importers.hcl_syntax import HclNode, get_attributes, get_children, get_text, parse_body
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_list,
    as_mapping,
    as_text,
    require_resolved,
)


class VariableResolver:
    def __init__(
        self,
        declarations: dict[str, dict[str, HclNode]],
        local_expressions: dict[str, HclNode],
        tfvars: Json,
        context: ImportContext,
    ) -> None:
        """`declarations` has the arguments of each `variable` block, by variable name."""
        self._declarations = declarations
        self._locals = local_expressions
        self._tfvars = tfvars
        self._context = context
        self._evaluator = HclEvaluator(context)
        self.scope: Json = {
            "var": cache(self._resolve_variable),
            "local": cache(self._resolve_local),
            "terraform": self._resolve_terraform_value,
        }

    def _resolve_terraform_value(self, name: str) -> str:
        reference = f"terraform.{name}"
        override = self._context.lookup_variable(reference)
        if override is None:
            raise UnresolvedValueError(f"{reference} has no value in the files; set it with --var {reference}=VALUE")
        return override

    def _resolve_local(self, name: str) -> Any:
        reference = f"local.{name}"
        override = self._context.lookup_variable(reference)
        if override is not None:
            return override
        if name not in self._locals:
            raise UnresolvedValueError(f"{reference} has no value in the files; set it with --var {reference}=VALUE")
        return self._evaluator.evaluate(self._locals[name], self.scope)

    def _resolve_variable(self, name: str) -> Any:
        """Return the value of `var.NAME` from --var, a .tfvars file or its default, in that order of precedence."""
        declaration = self._declarations.get(name, {})
        override = self._context.lookup_variable(name)
        if override is not None:
            value = self._parse_override(name, override)
        elif name in self._tfvars:
            value = require_resolved(self._tfvars[name])
        elif "default" in declaration:
            value = self._evaluator.evaluate(declaration["default"], {})
            self._context.defaulted_variables[name] = None
        else:
            raise UnresolvedValueError(f"var.{name} has no value in the files; set it with --var {name}=VALUE")
        return self._convert_to_type(value, declaration["type"]) if "type" in declaration else value

    def _parse_override(self, name: str, text: str) -> Any:
        """Return the --var value `text`, evaluated as HCL if it is a list or an object."""
        if not text.lstrip().startswith(("[", "{")):
            return text
        body = parse_body(f"--var {name}", f"value = {text}")
        return self._evaluator.evaluate(get_attributes(body)["value"], {})

    def _convert_to_type(self, value: Any, constraint: HclNode) -> Any:
        """Return `value` converted to the type `constraint`, with the defaults of optional attributes filled in."""
        name, *argument_lists = get_children(get_children(constraint)[0]) or [constraint]
        arguments = get_children(argument_lists[0]) if argument_lists else []
        if get_text(name) == "optional" and value is None and len(arguments) == 2:
            value = self._evaluator.evaluate(arguments[1], {})
        if value is None:
            return None
        match get_text(name), arguments:
            case "string", _:
                return as_text(value)
            case "number", _:
                return to_number(value)
            case "bool", _:
                return to_bool(value)
            case "optional", [inner_type, *_]:
                return self._convert_to_type(value, inner_type)
            case "list", [inner_type]:
                return [self._convert_to_type(member, inner_type) for member in as_list(value)]
            case "set", [inner_type]:
                return to_set([self._convert_to_type(member, inner_type) for member in as_list(value)])
            case "map", [inner_type]:
                return {key: self._convert_to_type(member, inner_type) for key, member in as_mapping(value).items()}
            case "object", [object_type]:
                attribute_nodes = get_children(get_children(object_type)[0])
                types = {
                    self._evaluator.evaluate_key(key, {}): inner_type
                    for key, inner_type in map(get_children, attribute_nodes)
                }
                return {
                    key: self._convert_to_type(as_mapping(value).get(key), inner_type)
                    for key, inner_type in types.items()
                }
        return value
