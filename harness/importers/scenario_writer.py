"""Formats an imported table and its inferred workload as a commented scenario file."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from harness.dynamodb.throughput import drop_rejected_values
from harness.dynamodb.values import Json
from harness.importers.detection import ImportedTable
from harness.importers.load_inference import SPIKE_FACTOR, InferredLoad, LoadType
from harness.importers.tables import INDEX_LIST_MEMBERS
from harness.importers.workload_inference import InferredFlow, InferredWorkload, infer_workload
from harness.scenario.model.capacity import AutoScalingSpec, ResourceScaling
from harness.scenario.model.scenario import FORMAT_VERSION
from harness.scenario.model.table import CapacitySpec, TableSpec
from harness.scenario.schema import SCHEMA_PATH

_MEMBER_ORDER = ("TableName", "IndexName", "BillingMode", "AttributeDefinitions", "KeySchema", "Projection")
_LOAD_COMMENTS = {
    LoadType.DEFAULT: "Raise the rate to your peak to see which index throttles first.",
    LoadType.CAPACITY_LIMITED: "This is close to the limit of the table's capacity, including the probes' reads.",
    LoadType.SPIKE: (
        f"The rate rises {SPIKE_FACTOR}-fold, within max_capacity, for long enough that auto scaling reacts. "
        "Set your own usual and peak rates. `gsi-harness compare` simulates them; `locust` runs them in real time."
    ),
}


def format_scenario(imported_table: ImportedTable, schema_uri: str | None = None) -> str:
    """Return the scenario as YAML. `schema_uri` locates the JSON Schema for editors; the default is the package's."""
    table = imported_table.table
    workload = infer_workload(table, imported_table.samples, imported_table.auto_scaling)
    sections = [
        _format_header(imported_table, schema_uri or SCHEMA_PATH.as_uri()),
        ["table:", *_indent_lines(_format_resource(table.to_dict()))],
        _format_auto_scaling(imported_table.auto_scaling),
        _format_values(workload),
        _format_flows(workload),
        _format_load(workload.load),
        _format_suggestions(table, workload),
        _format_designs(table),
    ]
    section_texts = ["\n".join(lines) for lines in sections]
    return "\n\n".join(filter(None, section_texts)) + "\n"


class _SingleLineDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if re.fullmatch(r"[\w. -]+", value) else '"')


def _format_inline(value: Any) -> str:
    """Return `value` as one line of flow-style YAML."""
    # Dumping a one-element list avoids the document end marker that follows a top-level scalar.
    text = yaml.dump(
        [value], Dumper=_SingleLineDumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**9
    )
    return text.strip()[1:-1]


def _format_comment(text: str) -> list[str]:
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(printable_text, 116, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _indent_lines(lines: Iterable[str], width: int = 2) -> list[str]:
    return [" " * width + line for line in lines]


def _format_mapping(members: Json) -> list[str]:
    return [f"{_format_inline(name)}: {_format_inline(value)}" for name, value in members.items()]


def _format_header(imported_table: ImportedTable, schema_uri: str) -> Iterator[str]:
    yield f"# yaml-language-server: $schema={schema_uri}"
    yield from _format_comment(f"Imported from {imported_table.source}. The workload is a guess; edit it as needed.")
    for note in imported_table.notes:
        for paragraph in note.split("\n"):
            yield from _format_comment(paragraph)
    yield from _format_mapping({"format": FORMAT_VERSION, "name": imported_table.table.TableName[:100]})


def _get_member_sort_key(member: str) -> tuple[bool, int]:
    """Return a key that sorts _MEMBER_ORDER first and the index lists last."""
    rank = _MEMBER_ORDER.index(member) if member in _MEMBER_ORDER else len(_MEMBER_ORDER)
    return member in INDEX_LIST_MEMBERS, rank


def _format_resource(resource: Json) -> Iterator[str]:
    for member in sorted(resource, key=_get_member_sort_key):
        if not isinstance(resource[member], list):
            yield from _format_mapping({member: resource[member]})
            continue
        yield f"{member}:"
        for element in resource[member]:
            if member in INDEX_LIST_MEMBERS:
                first_line, *remaining_lines = _format_resource(element)
                yield f"  - {first_line}"
                yield from _indent_lines(remaining_lines, 4)
            else:
                yield f"  - {_format_inline(element)}"


def _format_auto_scaling(auto_scaling: AutoScalingSpec | None) -> Iterator[str]:
    if auto_scaling is None:
        return
    yield "auto_scaling:"
    if auto_scaling.table:
        yield from _indent_lines(_format_policies("table", auto_scaling.table))
    if auto_scaling.indexes:
        yield "  indexes:"
    for name, scaling in auto_scaling.indexes.items():
        yield from _indent_lines(_format_policies(name, scaling), 4)


def _format_policies(key: str, scaling: ResourceScaling) -> list[str]:
    return [f"{_format_inline(key)}:", *_indent_lines(_format_mapping(scaling.model_dump(exclude_none=True)))]


def _format_values(workload: InferredWorkload) -> Iterator[str]:
    yield "# A table definition does not show which keys are hot. Correct each guess, then remove its `guessed` key."
    yield "values:"
    for name, value in workload.values.items():
        yield f"  {_format_inline(name)}: {_format_inline(value.spec | {'guessed': True})}  # guess: {value.reason}"


def _format_flows(workload: InferredWorkload) -> Iterator[str]:
    yield "# Each arrival writes a new item and then changes it once. The weights are guesses too."
    yield "flows:"
    for name, flow in workload.flows.items():
        yield f"  {_format_inline(name)}:"
        yield "    steps:"
        yield from _indent_lines(_format_steps(flow), 6)


def _format_steps(flow: InferredFlow) -> Iterator[str]:
    yield "- put:"
    yield from _indent_lines(_format_mapping(flow.put_item), 4)
    yield "- wait: [1s, 2s]"
    yield "- branch:"
    if flow.key_updates:
        yield from _format_update_branch(flow.key_updates, "moves index entries")
    if flow.attribute_updates:
        yield from _format_update_branch(flow.attribute_updates, "changes index entries in place")
    yield "    - weight: 20"
    yield "      steps:"
    yield "        - delete: {}"


def _format_update_branch(updates: Json, comment: str) -> Iterator[str]:
    yield f"    - weight: 40  # {comment}"
    yield "      steps:"
    yield "        - update:"
    yield "            set:"
    yield from _indent_lines(_format_mapping(updates), 14)


def _format_load(load: InferredLoad) -> Iterator[str]:
    yield from _format_comment(f"Arrivals per second. {_LOAD_COMMENTS[load.type]}")
    if load.scaling_rate and load.type is not LoadType.SPIKE:
        yield f"# Auto scaling acts only after several minutes above about {load.scaling_rate:g} arrivals per second."
    yield "load:"
    for seconds, rate in load.stages:
        duration = f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"
        yield f"  - {{for: {duration}, rate: {rate:g}}}"


def _format_suggestions(table: TableSpec, workload: InferredWorkload) -> Iterator[str]:
    readers = {}
    for index in table.GlobalSecondaryIndexes:
        names = [key.AttributeName for key in index.KeySchema if key.KeyType == "HASH"]
        put = next(flow.put_item for flow in workload.flows.values() if flow.put_item.keys() >= set(names))
        query = {"index": index.IndexName, "key": {name: put[name] for name in names}, "limit": 25}
        readers[f"read {index.IndexName}"[:100]] = {"rate": 5, "query": query}
    if readers:
        yield "# readers:"
        yield from (f"#   {line}" for line in _format_mapping(readers))
        yield "# thresholds: {accepted_share: 0.999, lag: {p99: 500ms}}"


def _format_designs(table: TableSpec) -> Iterator[str]:
    if table.ProvisionedThroughput:
        yield "designs:"
        yield "  provisioned:"
        yield "    description: The table as it is defined."
        yield "  on_demand:"
        yield "    description: The same keys without the provisioned limits, for trying higher rates."
        yield f"    table: {_format_inline({'BillingMode': 'PAY_PER_REQUEST'} | _get_on_demand_overrides(table))}"
        indexes = {index.IndexName: _get_on_demand_overrides(index) for index in table.GlobalSecondaryIndexes}
        yield f"    indexes: {_format_inline(indexes)}"


def _get_on_demand_overrides(capacity: CapacitySpec) -> Json:
    """Return the overrides that make `capacity` on demand, dropping WarmThroughput values below that mode's minimum."""
    overrides: Json = {"ProvisionedThroughput": None}
    if capacity.WarmThroughput:
        on_demand_resource = drop_rejected_values({"WarmThroughput": capacity.WarmThroughput.to_dict()})
        overrides["WarmThroughput"] = on_demand_resource.get("WarmThroughput")
    return overrides
