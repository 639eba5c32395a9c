"""Detects the format of a source, runs its importer and selects one table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from harness.dynamodb.values import Item, Json
from harness.errors import ConfigurationError, format_suggestion
from harness.importers.auto_scaling import parse_auto_scaling
from harness.importers.cloudformation import iter_template_tables
from harness.importers.context import ImportContext
from harness.importers.descriptions import parse_description, parse_live_table
from harness.importers.documents import read_document
from harness.importers.serverless import iter_serverless_tables
from harness.importers.table_features import iter_feature_notes
from harness.importers.tables import RawTable, parse_table
from harness.importers.terraform import iter_resource_tables
from harness.importers.terraform_json import read_json_resources
from harness.importers.unresolved import UnresolvedValueError
from harness.importers.workbench import iter_model_tables
from harness.scenario.model.capacity import AutoScalingSpec
from harness.scenario.model.table import TableSpec

# Loading the HCL parser takes as long as the rest of an import.
lazy from harness.importers.terraform_files import iter_file_resources

_SUPPORTED_FORMATS = (
    "describe-table output, create-table input, a CloudFormation or SAM template, serverless.yml, Terraform files, "
    "`terraform show -json` output or a NoSQL Workbench model"
)


@dataclass(frozen=True)
class ImportedTable:
    source: str
    table: TableSpec
    samples: dict[str, list[Item]]
    notes: list[str]
    """Messages for the user about the defaults, assumptions and omissions of the import."""
    auto_scaling: AutoScalingSpec | None = None


def import_file(path: Path, selector: str | None, variables: Mapping[str, str]) -> ImportedTable:
    """Import one table from the file or Terraform directory `path`, or raise ConfigurationError.

    `selector` is the table's name, logical ID or Terraform label, and may be None if there is only one table.
    `variables` has the `--var` values.
    """
    context = ImportContext(str(path), variables)
    try:
        raw_tables = list(_read_tables(path, context))
    except UnresolvedValueError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigurationError(f"{path}: nested too deeply, or a value is defined in terms of itself") from None
    context.validate_variables()
    context.table_names.update(table.name for table in raw_tables if table.name)
    return _build_imported_table(_select_table(raw_tables, selector, context), context)


def import_description(
    description: Json,
    source: str,
    scaling: Mapping[str, list[Json]] | None = None,
    errors: Mapping[str, str] | None = None,
) -> ImportedTable:
    """Import a live table. `source` is its name in messages, and `parse_live_table` takes the other parameters."""
    raw_table = parse_live_table(description, scaling or {}, errors or {})
    return _build_imported_table(raw_table, ImportContext(source, {}))


def _read_tables(path: Path, context: ImportContext) -> Iterable[RawTable]:
    if path.is_dir() or path.suffix.lower() == ".tf":
        return iter_resource_tables(iter_file_resources(path, context), context)
    document = read_document(path)
    match document:
        case {"Table": dict(description)} | {"TableDescription": dict(description)}:
            return [parse_description(description)]
        case {"KeySchema": _}:
            return [parse_description(document, has_wrapper=False)]
        case {"Resources": _}:
            return iter_template_tables(document.get, context)
        case {"resources": _, "service": _} | {"resources": _, "provider": _}:
            return iter_serverless_tables(path, document, context)
        case {"DataModel": _}:
            return iter_model_tables(document)
        case {"format_version": _}:
            return iter_resource_tables(read_json_resources(document), context)
    raise ConfigurationError(f"{path}: unsupported format; expected {_SUPPORTED_FORMATS}")


def _select_table(raw_tables: list[RawTable], selector: str | None, context: ImportContext) -> RawTable:
    skipped_note = ""
    if context.skipped_sources:
        skipped_note = f"; these parts could not be read: {', '.join(context.skipped_sources)}"
    if not raw_tables:
        raise ConfigurationError(f"{context.source}: it defines no DynamoDB table{skipped_note}")

    candidates = raw_tables
    if selector is not None:
        candidates = _find_matching_tables(raw_tables, selector)
        if not candidates:
            names = [name for table in raw_tables for name in (table.label, table.name) if name]
            suggestion = format_suggestion(selector, names)
            raise ConfigurationError(f"{context.source}: it has no table {selector!r}; {suggestion}{skipped_note}")
    if len(candidates) > 1:
        labels = ", ".join(table.label for table in candidates)
        raise ConfigurationError(
            f"{context.source}: it defines {len(candidates)} tables; choose one with --table: {labels}"
        )
    return candidates[0]


def _find_matching_tables(raw_tables: list[RawTable], selector: str) -> list[RawTable]:
    """Return the tables whose label matches `selector`, or if there are none, those whose name equals it."""
    # The selector "orders" matches the labels orders, aws_dynamodb_table.orders and module.orders[eu].
    label_pattern = re.compile(rf"(^|\.){re.escape(selector)}(\[[^.]*)?$")
    label_matches = [table for table in raw_tables if label_pattern.search(table.label)]
    return label_matches or [table for table in raw_tables if table.name == selector]


def _build_imported_table(raw_table: RawTable, context: ImportContext) -> ImportedTable:
    try:
        table, table_notes = parse_table(raw_table)
    except UnresolvedValueError as error:
        raise ConfigurationError(f"{context.source}: {raw_table.label}: {error}") from None
    notes = []
    if not table.GlobalSecondaryIndexes:
        notes.append("The table has no global secondary index, so a run has no lag or stale reads to measure.")
    auto_scaling, scaling_notes = parse_auto_scaling(raw_table, table, context.table_names)
    if auto_scaling:
        notes.append(
            "With `auto_scaling`, the scenario runs only in simulation and on the embedded emulator. "
            "For any other target, remove that section or use the design on_demand."
        )
    notes += [*raw_table.notes, *scaling_notes, *table_notes, *iter_feature_notes(raw_table.members)]
    if raw_table.name is None:
        notes.append(f"The source does not determine the table's name, so {table.TableName} is used.")
    if context.defaulted_variables:
        notes.append(f"Default values were used (override with --var): {', '.join(context.defaulted_variables)}.")
    if context.skipped_sources:
        notes.append(f"Not searched for tables or auto scaling: {', '.join(context.skipped_sources)}.")
    return ImportedTable(context.source, table, raw_table.samples, notes, auto_scaling)
