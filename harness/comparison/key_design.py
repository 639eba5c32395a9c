"""Describes a design's keys, projections and capacity in text, from the scenario as it was run."""

from collections.abc import Iterator, Sequence

from harness.comparison.advice import join_names
from harness.comparison.capacity_design import describe_capacity_designs
from harness.scenario.flow_analysis import find_steps
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import BatchWriteStep, PutStep, UpdateSpec
from harness.scenario.model.table import GlobalIndexSpec, KeySchemaElement
from harness.scenario.model.values import BaseValueSpec, ShardSpec, TemplateSpec, TimeBucketSpec, iter_value_specs

_MAX_RESOURCES = 3


def _list_written_values(scenario: Scenario, attribute: str) -> list[BaseValueSpec]:
    attribute_maps = [
        *(step.put for step in find_steps(scenario, PutStep)),
        *(step.put or {} for step in find_steps(scenario, BatchWriteStep)),
        *(update.assign for update in find_steps(scenario, UpdateSpec)),
    ]
    return [attributes[attribute] for attributes in attribute_maps if attribute in attributes]


def _find_components(scenario: Scenario, values: Sequence[BaseValueSpec]) -> Iterator[BaseValueSpec]:
    """Yield `values` and their components. The value that a shard number hashes is not a component of the key."""
    pending_values = list(values)
    visited_names: set[str] = set()
    while pending_values:
        value = pending_values.pop(0)
        yield value
        if isinstance(value, TemplateSpec):
            names = [name for name in value.list_value_names() if name not in visited_names]
            visited_names.update(names)
            pending_values += [scenario.values[name] for name in names if name in scenario.values]
        elif not isinstance(value, ShardSpec):
            pending_values += [spec for _, spec in iter_value_specs(value) if spec is not value]


def _describe_partition_attribute(scenario: Scenario, attribute: str) -> str:
    qualifiers: dict[str, None] = {}
    for value in _find_components(scenario, _list_written_values(scenario, attribute)):
        if isinstance(value, ShardSpec):
            method = "hashed" if value.of else "random"
            noun = "shard" if value.shard == 1 else "shards"
            qualifiers[f"{value.shard:,} {method} {noun}"] = None
        elif isinstance(value, TimeBucketSpec):
            qualifiers["a time bucket"] = None
    return f"{attribute} (with {join_names([*qualifiers])})" if qualifiers else attribute


def _describe_key(scenario: Scenario, key_schema: Sequence[KeySchemaElement]) -> str:
    partition_attributes = [
        _describe_partition_attribute(scenario, key.AttributeName) for key in key_schema if key.KeyType == "HASH"
    ]
    sort_attributes = [key.AttributeName for key in key_schema if key.KeyType == "RANGE"]
    text = f"partition key {' + '.join(partition_attributes)}"
    if sort_attributes:
        text += f" and sort key {' + '.join(sort_attributes)}"
    return text


def _is_sparse(scenario: Scenario, index: GlobalIndexSpec) -> bool:
    """Return True if a flow removes one of the key attributes of `index`, or leaves it out of some items."""
    names = {key.AttributeName for key in index.KeySchema}
    removed_names = {name for update in find_steps(scenario, UpdateSpec) for name in update.remove}
    values = [value for name in names for value in _list_written_values(scenario, name)]
    return bool(names & removed_names) or any(value.absent for value in _find_components(scenario, values))


def _describe_index(scenario: Scenario, index: GlobalIndexSpec) -> str:
    projection_text = {
        "ALL": "all attributes",
        "KEYS_ONLY": "only keys",
        "INCLUDE": join_names(["keys", *(index.Projection.NonKeyAttributes or [])]),
    }[index.Projection.ProjectionType]
    index_type = "Sparse index" if _is_sparse(scenario, index) else "Index"
    key_text = _describe_key(scenario, index.KeySchema)
    return f"{index_type} {index.IndexName} has {key_text}, and projects {projection_text}."


def _describe_resources(scenario: Scenario, index_names: Sequence[str]) -> list[str]:
    """Return a sentence for each of `index_names`, then one for the table."""
    indexes = {
        index.IndexName: _describe_index(scenario, index) for index in scenario.full_table.GlobalSecondaryIndexes
    }
    table = f"The table has {_describe_key(scenario, scenario.table.KeySchema)}."
    return [*(indexes.get(name, f"There is no index {name}.") for name in index_names), table]


def describe_key_designs(scenarios: Sequence[Scenario]) -> list[str]:
    """Describe, for each scenario, the keys and the capacity that differ among `scenarios`, or else all keys."""
    index_names = list(dict.fromkeys(name for scenario in scenarios for name in scenario.index_names))
    sentences_by_scenario = [_describe_resources(scenario, index_names) for scenario in scenarios]
    # Each row is one resource, with a sentence for each scenario.
    all_rows = list(zip(*sentences_by_scenario, strict=True))
    rows = [row for row in all_rows if len(set(row)) > 1]
    capacity_texts = describe_capacity_designs(scenarios)
    if not rows and all(capacity_texts):
        return capacity_texts
    rows = rows or all_rows
    omitted_count = len(rows) - _MAX_RESOURCES
    suffix = f" ({omitted_count} more are not listed.)" if omitted_count > 0 else ""
    key_texts = [" ".join(sentences) + suffix for sentences in zip(*rows[:_MAX_RESOURCES], strict=True)]
    return [" ".join(filter(None, texts)) for texts in zip(key_texts, capacity_texts, strict=True)]
