"""Reads the DynamoDB resources of a directory of .tf files, expanding `count`, `for_each` and module calls."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.dynamodb.values import Json
from harness.errors import ConfigurationError
from harness.files import read_text
from harness.importers.context import ImportContext
from harness.importers.documents import read_document
from harness.importers.hcl import SHOW_JSON_HINT, HclEvaluator
from harness.importers.hcl_syntax import HclNode, get_attributes, get_text, iter_blocks, parse_body
from harness.importers.scaling_resources import is_other_service
from harness.importers.terraform_instances import MODULE_TYPE, InstanceResolver
from harness.importers.terraform_resources import (
    RESOURCE_TYPES,
    TABLE_RESOURCE_TYPE,
    TARGET_RESOURCE_TYPE,
    TerraformResource,
)
from harness.importers.terraform_variables import VariableResolver
from harness.importers.unresolved import as_mapping

_MAX_FILE_BYTES = 1_000_000
# Only files that match are parsed. Parsing is slow, and most files of a large directory cannot affect a table.
_RELEVANT_BLOCK_PATTERN = re.compile(rf'resource\s+"?({"|".join(RESOURCE_TYPES)})\b|\b(variable|locals|module)[\s"{{]')
_TFVARS_PATTERNS = ("terraform.tfvars", "terraform.tfvars.json", "*.auto.tfvars*")
"""In ascending order of precedence."""
_REGISTRY_MODULE_SOURCE = "terraform-aws-modules/dynamodb-table/"


class _Block(NamedTuple):
    path: Path
    header: list[str]
    """The block type, followed by the labels."""
    body: HclNode


def iter_file_resources(source: Path, context: ImportContext) -> Iterator[TerraformResource]:
    """Yield the resources of RESOURCE_TYPES in `source`, which is a directory or one .tf file.

    For a file, only its own tables are yielded. Variables, locals and other resources come from its whole directory.
    """
    directory = source if source.is_dir() else source.parent
    blocks = _read_blocks(sorted({*directory.glob("*.tf"), source} - {directory}))
    scope = _build_root_scope(blocks, _read_tfvars(directory, HclEvaluator(context)), context)
    bodies = {}
    selected_keys = []
    for path, header, body in blocks:
        is_selected = source in (path, path.parent)
        match header:
            case ["resource", block_type, label] if block_type in RESOURCE_TYPES:
                is_selected |= block_type != TABLE_RESOURCE_TYPE
            case ["module", label] if _is_table_module(body):
                block_type = MODULE_TYPE
            case ["module", label] if is_selected or TABLE_RESOURCE_TYPE in get_text(body):
                context.skipped_sources.append(f"module.{label} ({SHOW_JSON_HINT})")
                continue
            case _:
                continue
        bodies[block_type, label] = body
        if is_selected:
            selected_keys.append((block_type, label))

    resolver = InstanceResolver(bodies, scope, context)
    for key in selected_keys:
        if not _is_other_service_block(bodies[key], bodies):
            yield from resolver.evaluate_instances(*key).values()


def _is_other_service_block(body: HclNode, bodies: dict[tuple[str, str], HclNode]) -> bool:
    """Return True if the `service_namespace` of `body`, or of the target that it refers to, is not DynamoDB's.

    Such a block is not evaluated, so that the defaults of its variables are not reported.
    """

    def get_namespace_text(block_body: HclNode | None) -> str:
        expression = get_attributes(block_body).get("service_namespace") if block_body else None
        return get_text(expression) if expression else ""

    text = get_namespace_text(body)
    if reference := re.match(rf"{TARGET_RESOURCE_TYPE}\.([\w-]+)", text):
        text = get_namespace_text(bodies.get((TARGET_RESOURCE_TYPE, reference[1])))
    return bool(re.fullmatch("[a-z0-9-]+", text)) and is_other_service(text)


def _read_blocks(paths: list[Path]) -> list[_Block]:
    blocks = []
    for path in paths:
        text = read_text(path, _MAX_FILE_BYTES)
        if not _RELEVANT_BLOCK_PATTERN.search(text):
            continue
        is_override_file = path.stem.split("_")[-1] == "override"
        for header, body in iter_blocks(parse_body(str(path), text)):
            if is_override_file and (header[0] in ("variable", "locals") or set(header) & set(RESOURCE_TYPES)):
                raise ConfigurationError(f"{path}: override files are not merged; {SHOW_JSON_HINT}")
            blocks.append(_Block(path, header, body))
    return blocks


def _read_tfvars(directory: Path, evaluator: HclEvaluator) -> Json:
    values: Json = {}
    for pattern in _TFVARS_PATTERNS:
        for path in sorted(directory.glob(pattern)):
            if path.suffix == ".json":
                values |= as_mapping(read_document(path))
            elif path.suffix == ".tfvars":
                body = parse_body(str(path), read_text(path, _MAX_FILE_BYTES))
                values |= evaluator.evaluate_body(body, {})
    return values


def _build_root_scope(blocks: list[_Block], tfvars: Json, context: ImportContext) -> Json:
    declarations: dict[str, dict[str, HclNode]] = {}
    local_expressions: dict[str, HclNode] = {}
    for _, header, body in blocks:
        if header[0] == "variable":
            declarations[header[-1]] = get_attributes(body)
        elif header[0] == "locals":
            local_expressions |= get_attributes(body)
    context.declare_variables(declarations)
    return VariableResolver(declarations, local_expressions, tfvars, context).scope


def _is_table_module(body: HclNode) -> bool:
    module_source = get_attributes(body).get("source")
    return module_source is not None and _REGISTRY_MODULE_SOURCE in get_text(module_source)
