"""Imports tables from serverless.yml, by resolving its ${...} variables in the CloudFormation template it contains."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.cloudformation import iter_template_tables
from harness.importers.context import ImportContext
from harness.importers.documents import merge_recursively, read_document
from harness.importers.serverless_plugins import read_plugin_scaling
from harness.importers.tables import RawTable
from harness.importers.unresolved import (
    DESCRIBE_TABLE_HINT,
    UnresolvedValueError,
    as_mapping,
    as_text,
    require_resolved,
    try_evaluate,
)

# Matches the innermost variables. ${Name} and ${AWS::Region} have no source prefix, and are left for Fn::Sub.
_VARIABLE_PATTERN = re.compile(r"\$\{\s*((?:\w+\(|\w+:(?!:))[^{}]*)\}")
_ALTERNATIVE_PATTERN = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")
_FILE_PATTERN = re.compile(r"""file\(\s*['"]?(.*?)['"]?\s*\)(?::(.*))?""")
_LITERAL_PATTERN = re.compile(r"""'(.*)'|"(.*)"|(-?[\d.]+|true|false)""")
# A resolved variable is replaced by a placeholder with its offset in a list of values. A value can therefore be a list,
# or the UnresolvedValueError of a fallback that is never used.
_PLACEHOLDER_PATTERN = re.compile("\0(\\d+)\0")


class _UnsetVariableError(UnresolvedValueError):
    """A variable has no value, so the next fallback is used."""


def iter_serverless_tables(path: Path, document: Json, context: ImportContext) -> Iterator[RawTable]:
    """Yield the tables of `document`, the parsed content of the serverless.yml at `path`."""
    context.declare_variables(("stage", "region"))
    resolver = ServerlessResolver(path, document, context)
    for table in iter_template_tables(resolver.get_section, context):
        resources, notes = read_plugin_scaling(resolver.get_setting, table)
        yield replace(table, scaling_resources=table.scaling_resources + resources, notes=table.notes + notes)


class ServerlessResolver:
    def __init__(self, path: Path, document: Json, context: ImportContext) -> None:
        self._directory = path.parent
        self._document = document
        self._context = context
        self._read_document = cache(read_document)

    def get_section(self, name: str) -> Json:
        """Return the section `name` of the template under `resources`, merging them if there is a list of templates."""
        resources = self._expand_variables(self._document["resources"])
        section: Json = {}
        for fragment in resources if isinstance(resources, list) else [resources]:
            # An unresolved fragment is an error, because merging it could add an index to any table.
            template = as_mapping(self._expand_variables(fragment))
            section = merge_recursively(section, as_mapping(self._resolve_node(template.get(name))))
            if name == "Resources":
                section = merge_recursively(section, as_mapping(self._resolve_node(template.get("extensions"))))
        return section

    def get_setting(self, address: str) -> Any:
        """Return the value at the dotted `address`, with its variables resolved, or None."""
        return self._resolve_node(self._lookup_address(self._document, address))

    def _resolve_node(self, node: Any) -> Any:
        node = try_evaluate(self._expand_variables, node)
        if isinstance(node, dict):
            return {key: self._resolve_node(member) for key, member in node.items()}
        return [self._resolve_node(member) for member in node] if isinstance(node, list) else node

    def _expand_variables(self, node: Any) -> Any:
        """Return the string `node` with its variables substituted. Return any other value unchanged."""
        if not isinstance(node, str) or "\0" in node:
            return node
        values: list[Any] = []

        def create_placeholder(match: re.Match[str]) -> str:
            values.append(try_evaluate(self._resolve_alternatives, match[1], values))
            return f"\0{len(values) - 1}\0"

        text = node
        while True:
            self._context.track_expansion(text)
            text, substitution_count = _VARIABLE_PATTERN.subn(create_placeholder, text)
            if substitution_count == 0:
                return self._fill_placeholders(text, values)

    def _fill_placeholders(self, text: str, values: list[Any]) -> Any:
        if full_match := _PLACEHOLDER_PATTERN.fullmatch(text):
            return self._context.track_expansion(require_resolved(values[int(full_match[1])]))
        return _PLACEHOLDER_PATTERN.sub(lambda match: as_text(self._fill_placeholders(match[0], values)), text)

    def _resolve_alternatives(self, alternatives: str, values: list[Any]) -> Any:
        """Return the value of the first of the comma-separated `alternatives` that has one."""
        unset_references: list[str] = []
        for alternative in map(str.strip, _ALTERNATIVE_PATTERN.findall(alternatives)):
            if literal := _LITERAL_PATTERN.fullmatch(alternative):
                value = self._fill_placeholders("".join(literal.groups("")), values)
            elif _PLACEHOLDER_PATTERN.fullmatch(alternative):
                value = try_evaluate(self._fill_placeholders, alternative, values)
            else:
                alternative = self._fill_placeholders(alternative, values)
                value = try_evaluate(self._resolve_reference, alternative)
            if value is not None and not isinstance(value, _UnsetVariableError):
                for reference in unset_references:
                    if not reference.startswith("self:"):
                        self._context.defaulted_variables[reference] = None
                return require_resolved(value)
            unset_references.append(alternative)
        reference = unset_references[0]
        raise _UnsetVariableError(f"${{{reference}}} has no value in the file; set it with --var '{reference}=VALUE'")

    def _resolve_reference(self, reference: str) -> Any:
        source, _, address = reference.partition(":")
        short_names = [address] if source in ("opt", "env", "param", "sls", "aws") else []
        if (override := self._context.lookup_variable(reference, *short_names)) is not None:
            return override
        if file_match := _FILE_PATTERN.fullmatch(reference):
            path = self._directory / file_match[1]
            if path.suffix not in (".yml", ".yaml", ".json") or not path.is_file():
                raise UnresolvedValueError(f"{path} is not a YAML or JSON file that exists; {DESCRIBE_TABLE_HINT}")
            return self._lookup_address(self._read_document(path), file_match[2] or "")
        if reference in ("self:provider.stage", "self:provider.region"):
            declared_value = self._lookup_address(self._document, address)
            if declared_value:
                return declared_value
        match source, address:
            case ("sls", "stage") | ("self", "provider.stage"):
                return self._get_provider_setting("stage", "dev")
            case ("aws", "region") | ("self", "provider.region"):
                return self._get_provider_setting("region", "us-east-1")
            case "self", _:
                return self._lookup_address(self._document, address)
            case "param", _:
                stages = (as_text(self._get_provider_setting("stage", "dev")), "default")
                prefixes = [prefix for stage in stages for prefix in (f"stages.{stage}.params", f"params.{stage}")]
                candidates = (self._lookup_address(self._document, f"{prefix}.{address}") for prefix in prefixes)
                return next((value for value in candidates if value is not None), None)
        return None

    def _get_provider_setting(self, name: str, default: str) -> Any:
        if (override := self._context.lookup_variable(name, f"opt:{name}")) is not None:
            return override
        self._context.defaulted_variables[f"opt:{name}"] = None
        return self._lookup_address(self._document, f"provider.{name}") or default

    def _lookup_address(self, node: Any, address: str) -> Any:
        for key in filter(None, address.split(".")):
            node = self._expand_variables(node)
            if isinstance(node, list):
                node = {str(offset): member for offset, member in enumerate(node)}
            node = node.get(key) if isinstance(node, dict) else None
        return self._expand_variables(node)
