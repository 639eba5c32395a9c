"""Infers the structure and value distribution of a table's keys from their names and roles, or from sample items."""

import re
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item

MAX_ENTITY_TYPES = 30
_MAX_CHOICES = 10
_MAX_SEPARATORS = 8
_SEPARATOR = "#"
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORDS = {"at", "time", "timestamp", "ts", "date", "datetime", "created", "updated", "modified", "expires", "ttl"}
_LOW_CARDINALITY_WORDS = {
    "status",
    "state",
    "type",
    "kind",
    "category",
    "stage",
    "priority",
    "region",
    "country",
    "level",
}


class KeyDistribution(Enum):
    UNIQUE = auto()
    UNIFORM = auto()
    SKEWED = auto()
    LOW_CARDINALITY = auto()
    TIMESTAMP = auto()
    DATE = auto()


@dataclass(eq=False)
class KeyVariable:
    """A variable segment of a key. Instances are compared by identity: keys that share one contain the same value."""

    name: str
    distribution: KeyDistribution
    is_numeric: bool
    choices: tuple[str, ...] = ()
    """The distinct values in the samples, if the distribution is LOW_CARDINALITY."""


@dataclass
class EntityType:
    """One type of item. `key_templates` has the literal text and the variables of each of its key attributes."""

    name: str
    key_templates: dict[str, list[str | KeyVariable]]
    non_key_bytes: int | None = None

    def get_variables(self, attributes: tuple[str, ...]) -> list[KeyVariable]:
        return [
            segment for name in attributes for segment in self.key_templates[name] if isinstance(segment, KeyVariable)
        ]

    def has_attributes(self, attributes: tuple[str, ...]) -> bool:
        return all(name in self.key_templates for name in attributes)


def infer_entity_types(schema: TableSchema, samples: dict[str, list[Item]]) -> list[EntityType]:
    """Return the entity types in `samples`, plus a generic one unless each index already contains one of them."""
    groups = _group_samples(schema, samples)
    largest_groups = sorted(groups, key=lambda group: -len(groups[group]))[:MAX_ENTITY_TYPES]
    entities = [
        _infer_entity_type(schema, group.facet, items) for group, items in groups.items() if group in largest_groups
    ]
    covers_all_indexes = all(
        any(entity.has_attributes(index.key) for entity in entities) for index in schema.indexes.values()
    )
    if not entities or not covers_all_indexes:
        entities.append(EntityType("item", {name: [_infer_from_name(schema, name)] for name in schema.attribute_types}))
    for entity in entities:
        _make_primary_key_unique(entity, schema)
    return entities


class _SampleGroup(NamedTuple):
    facet: str
    key_structure: tuple[tuple[str, int, str], ...]
    """The name, segment count and entity prefix of each key attribute."""


def _group_samples(schema: TableSchema, samples: dict[str, list[Item]]) -> dict[_SampleGroup, list[Item]]:
    """Group `samples` by facet and key structure, omitting items that lack a primary key."""
    groups: dict[_SampleGroup, list[Item]] = defaultdict(list)
    for facet, items in samples.items():
        for item in items:
            segments_by_name = _split_key_values(schema, item)
            if all(name in segments_by_name for name in schema.key):
                key_structure = tuple(
                    (name, len(segments), _get_entity_prefix(segments)) for name, segments in segments_by_name.items()
                )
                groups[_SampleGroup(facet, key_structure)].append(item)
    return groups


def _is_in_partition_key(schema: TableSchema, name: str) -> bool:
    return name == schema.key[0] or any(name in index.partition_key for index in schema.global_indexes)


def _infer_id_distribution(schema: TableSchema, name: str) -> KeyDistribution:
    return KeyDistribution.SKEWED if _is_in_partition_key(schema, name) else KeyDistribution.UNIFORM


def _infer_from_name(schema: TableSchema, name: str) -> KeyVariable:
    words = [word.lower() for word in _WORD_PATTERN.findall(name)] or [""]
    is_numeric = schema.attribute_types.get(name) == "N"
    if words[-1] in ("date", "day") and _is_in_partition_key(schema, name):
        distribution = KeyDistribution.DATE
    elif words[-1] in _TIME_WORDS:
        distribution = KeyDistribution.TIMESTAMP
    elif words[-1] in _LOW_CARDINALITY_WORDS or words[0] == "is":
        distribution = KeyDistribution.LOW_CARDINALITY
    else:
        distribution = _infer_id_distribution(schema, name)
    return KeyVariable(name, distribution, is_numeric)


def _split_key_values(schema: TableSchema, item: Item) -> dict[str, list[str]]:
    """Return the "#"-separated segments of each non-empty key attribute of `item`. Only strings are split."""
    segments_by_name = {}
    for name, data_type in schema.attribute_types.items():
        text = str(item.get(name, {}).get(data_type, ""))
        if text:
            segments_by_name[name] = text.split(_SEPARATOR, _MAX_SEPARATORS) if data_type == "S" else [text]
    return segments_by_name


def _get_entity_prefix(segments: list[str]) -> str:
    """Return the first of `segments` if it names the entity type, as ORDER does in ORDER#1; otherwise return ""."""
    return segments[0] if len(segments) > 1 and re.fullmatch(r"\D*", segments[0]) else ""


def _infer_entity_type(schema: TableSchema, facet: str, items: list[Item]) -> EntityType:
    samples = [_split_key_values(schema, item) for item in items]
    prefixes = dict.fromkeys(_get_entity_prefix(samples[0][name]) for name in schema.key)
    entity_name = facet or " ".join(filter(None, prefixes)) or "item"
    non_key_bytes = max(_estimate_non_key_bytes(schema, item) for item in items)
    return EntityType(entity_name, _infer_key_templates(schema, samples), non_key_bytes)


def _estimate_non_key_bytes(schema: TableSchema, item: Item) -> int:
    non_key_attributes = {name: value for name, value in item.items() if name not in schema.attribute_types}
    return len(str(non_key_attributes))


def _infer_key_templates(
    schema: TableSchema, samples: list[dict[str, list[str]]]
) -> dict[str, list[str | KeyVariable]]:
    """Return the template of each key attribute. All `samples` must have the same key structure.

    A segment's label is the literal segment before it, such as ORDER for the 1 in ORDER#1. Segments that are equal in
    every sample share one KeyVariable, unless they have different labels.
    """
    templates = {}
    variables_by_values: dict[tuple[object, ...], dict[str, KeyVariable]] = defaultdict(dict)
    for name, first_segments in samples[0].items():
        segments: list[str | KeyVariable] = []
        for offset in range(len(first_segments)):
            sample_values = tuple(sample[name][offset] for sample in samples)
            label = first_segments[offset - 1] if segments and isinstance(segments[-1], str) else ""
            is_prefix = offset < len(first_segments) - 1 and not label
            segment = _infer_segment(schema, name, label, sample_values, is_prefix)
            if isinstance(segment, KeyVariable):
                variables_by_label = variables_by_values[segment.is_numeric, *sample_values]
                segment = _find_compatible_variable(variables_by_label, label) or segment
                variables_by_label[label] = segment
            segments.append(segment)
        templates[name] = [token for segment in segments for token in (_SEPARATOR, segment)][1:]
    return templates


def _find_compatible_variable(variables_by_label: dict[str, KeyVariable], label: str) -> KeyVariable | None:
    for other_label, variable in variables_by_label.items():
        if not label or not other_label or label == other_label:
            return variable
    return None


def _infer_segment(
    schema: TableSchema, name: str, label: str, sample_values: tuple[str, ...], is_prefix: bool
) -> str | KeyVariable:
    """Return the literal text or the variable for the segment of the key attribute `name` that has `sample_values`."""
    distinct_values = tuple(dict.fromkeys(sample_values))

    def matches_all(pattern: str) -> bool:
        return all(re.fullmatch(pattern, text) for text in distinct_values)

    if schema.attribute_types[name] != "S":
        return _infer_from_name(schema, name)
    if len(distinct_values) == 1 and matches_all(r"\D*" if is_prefix else "[A-Z_]*"):
        return distinct_values[0]
    if matches_all(r"\d{4}-\d\d-\d\d[T ]\d.*"):
        return KeyVariable("time", KeyDistribution.TIMESTAMP, False)
    if matches_all(r"\d{4}-\d\d-\d\d"):
        return KeyVariable("day", KeyDistribution.DATE, False)
    has_enum_name = _infer_from_name(schema, label or name).distribution is KeyDistribution.LOW_CARDINALITY
    if len(distinct_values) <= _MAX_CHOICES and (has_enum_name or matches_all("[A-Z_]+")):
        return KeyVariable(label or name, KeyDistribution.LOW_CARDINALITY, False, distinct_values)
    return KeyVariable(f"{label}_id" if label else name, _infer_id_distribution(schema, name), False)


def _make_primary_key_unique(entity: EntityType, schema: TableSchema) -> None:
    """Modify `entity` so that each arrival writes an item with a distinct primary key."""
    if not entity.get_variables(schema.key):
        entity.key_templates[schema.key[0]] += [_SEPARATOR, KeyVariable(schema.key[0], KeyDistribution.UNIQUE, False)]
    variables = entity.get_variables(schema.key)
    has_timestamp = any(variable.distribution is KeyDistribution.TIMESTAMP for variable in variables)
    if has_timestamp and len(variables) > 1:
        return

    index_partition_variables = [
        variable
        for index in schema.global_indexes
        if entity.has_attributes(index.key)
        for variable in entity.get_variables(index.partition_key)
    ]

    def get_priority(variable: KeyVariable) -> tuple[bool, bool]:
        # A unique variable cannot be hot, so prefer one that is not expected to cause a hot partition.
        has_few_values = variable.distribution in (KeyDistribution.LOW_CARDINALITY, KeyDistribution.DATE)
        return not has_few_values, variable not in index_partition_variables

    unique_variable = max(reversed(variables), key=get_priority)
    unique_variable.distribution = KeyDistribution.UNIQUE
