"""Infers a workload that writes to every index of a table: its values, its flows and their load."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.dynamodb.capacity import compute_write_units
from harness.dynamodb.schema import IndexSchema, TableSchema
from harness.dynamodb.values import Item, Json
from harness.importers.key_inference import EntityType, KeyDistribution, KeyVariable, infer_entity_types
from harness.importers.load_inference import InferredLoad, infer_load
from harness.scenario.model.capacity import AutoScalingSpec
from harness.scenario.model.table import TableSpec

_DEFAULT_NON_KEY_BYTES = 200
_KEY_ATTRIBUTE_BYTES = 50
_MAX_PADDING_BYTES = 100_000


class InferredValue(NamedTuple):
    spec: Json
    reason: str


@dataclass(frozen=True)
class InferredFlow:
    put_item: Json
    key_updates: Json
    """New values for index keys."""
    attribute_updates: Json
    """New values for projected attributes."""


@dataclass(frozen=True)
class InferredWorkload:
    values: dict[str, InferredValue]
    flows: dict[str, InferredFlow]
    load: InferredLoad


def infer_workload(
    table: TableSpec, samples: dict[str, list[Item]], auto_scaling: AutoScalingSpec | None
) -> InferredWorkload:
    schema = TableSchema.parse(table.to_definition())
    entities = infer_entity_types(schema, samples)
    values: dict[str, InferredValue] = {}
    flows: dict[str, InferredFlow] = {}
    for entity in entities:
        name = _make_unique_name(_to_identifier(entity.name), flows)
        flows[name] = _InferredFlowBuilder(entity, schema, values).build_flow()

    non_key_bytes = max(entity.non_key_bytes or _DEFAULT_NON_KEY_BYTES for entity in entities)
    item_units = compute_write_units(non_key_bytes + _KEY_ATTRIBUTE_BYTES * len(schema.attribute_types))
    return InferredWorkload(values, flows, infer_load(table, auto_scaling, item_units))


def _to_identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")[:60] or "key"


def _make_unique_name(name: str, used_names: Container[str]) -> str:
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, 10_000))
    return next(candidate for candidate in candidates if candidate not in used_names)


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _infer_value(variable: KeyVariable, is_update: bool) -> InferredValue:
    match variable.distribution:
        case KeyDistribution.UNIQUE:
            return InferredValue({"sequence": 1} if variable.is_numeric else {"uuid": "v4"}, "unique for each item")
        case KeyDistribution.UNIFORM:
            return InferredValue({"uniform": [1, 1_000_000]}, "1,000,000 values, uniformly distributed")
        case KeyDistribution.SKEWED:
            return InferredValue({"zipf": 10_000}, "10,000 values; the hottest receives 10% of the writes")
        case KeyDistribution.TIMESTAMP:
            return InferredValue({"timestamp": "millis" if variable.is_numeric else "iso"}, "the time of the write")
        case KeyDistribution.DATE:
            date_spec = {"bucket": "1d", "format": "%Y%m%d" if variable.is_numeric else "%Y-%m-%d"}
            return InferredValue(date_spec, "today's date, so one hot key")
    if variable.choices:
        sample_choices = [_escape_braces(choice) for choice in variable.choices]
        return InferredValue({"choice": sample_choices}, "the sample values, uniformly distributed")
    choices: list[Any] = [0, 1, 2, 3] if variable.is_numeric else ["OPEN", "HELD", "DONE", "CANCELLED"]
    # An update uses different values from the put, so that it always changes the key.
    choices = choices[2:] if is_update else choices[:2]
    return InferredValue({"choice": choices, "weights": [80, 20]}, "few values, so hot keys")


class _InferredFlowBuilder:
    def __init__(self, entity: EntityType, schema: TableSchema, values: dict[str, InferredValue]) -> None:
        self._entity = entity
        self._schema = schema
        self._values = values
        self._value_names: dict[tuple[KeyVariable, bool], str] = {}

    def build_flow(self) -> InferredFlow:
        entity = self._entity
        key_names = self._schema.attribute_types.keys()
        indexes = [index for index in self._schema.indexes.values() if entity.has_attributes(index.key)]
        projected_names = {name for index in indexes for name in index.projected_attributes or ()}
        non_key_names = sorted(projected_names - key_names)

        payload_name = _make_unique_name("payload", [*key_names, *non_key_names])
        rounded_bytes = round(entity.non_key_bytes or _DEFAULT_NON_KEY_BYTES, -2) or 100
        padding = InferredValue({"pad": min(rounded_bytes, _MAX_PADDING_BYTES)}, "their size in bytes")
        padding_name = self._register_value("other_attributes", padding)
        put_item = {name: self._build_template(name, []) for name in entity.key_templates}
        put_item |= dict.fromkeys(non_key_names, "first")
        put_item[payload_name] = f"{{{padding_name}}}"

        updated_variables = self._select_updated_variables(indexes)
        key_updates = {
            name: self._build_template(name, updated_variables)
            for name in entity.key_templates
            if set(entity.get_variables((name,))) & set(updated_variables)
        }
        attribute_updates: Json = dict.fromkeys(non_key_names, "second")
        if any(index.projected_attributes is None for index in indexes):
            revision_name = _make_unique_name("revision", [*put_item, *key_names])
            attribute_updates[revision_name] = 2
        return InferredFlow(put_item, key_updates, attribute_updates)

    def _select_updated_variables(self, indexes: list[IndexSchema]) -> list[KeyVariable]:
        """Return variables whose update changes the key of each global index in `indexes`, where that is possible."""
        primary_key_variables = self._entity.get_variables(self._schema.key)
        updated_variables: list[KeyVariable] = []
        for index in indexes:
            mutable_variables = [
                variable
                for variable in self._entity.get_variables(index.key)
                if variable not in primary_key_variables and variable.distribution is not KeyDistribution.DATE
            ]
            is_already_updated = any(variable in updated_variables for variable in mutable_variables)
            if not index.is_global or not mutable_variables or is_already_updated:
                continue
            low_cardinality_variables = [
                variable for variable in mutable_variables if variable.distribution is KeyDistribution.LOW_CARDINALITY
            ]
            candidates = low_cardinality_variables or mutable_variables
            updated_variables.append(candidates[-1])
        return updated_variables

    def _register_value(self, preferred_name: str, value: InferredValue) -> str:
        """Add `value` to the workload and return its name. Flows share a value if its name and spec are the same."""
        conflicting_names = [name for name, other_value in self._values.items() if other_value != value]
        name = _make_unique_name(_to_identifier(preferred_name), {*conflicting_names, *self._value_names.values()})
        self._values[name] = value
        return name

    def _build_template(self, attribute: str, updated_variables: list[KeyVariable]) -> str:
        fragments = []
        for segment in self._entity.key_templates[attribute]:
            if isinstance(segment, str):
                fragments.append(_escape_braces(segment))
                continue
            is_update = segment in updated_variables
            if (segment, is_update) not in self._value_names:
                preferred_name = f"next_{segment.name}" if is_update else segment.name
                value = _infer_value(segment, is_update)
                self._value_names[segment, is_update] = self._register_value(preferred_name, value)
            fragments.append(f"{{{self._value_names[segment, is_update]}}}")
        return "".join(fragments)
