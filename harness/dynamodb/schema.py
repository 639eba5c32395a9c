"""Parses a table's keys and indexes from CreateTable's input or DescribeTable's output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.dynamodb.values import Item, Json, to_comparable


def _get_key_names(definition: Json, key_type: str) -> tuple[str, ...]:
    return tuple(key["AttributeName"] for key in definition["KeySchema"] if key["KeyType"] == key_type)


@dataclass(frozen=True)
class IndexSchema:
    name: str
    partition_key: tuple[str, ...]
    sort_key: tuple[str, ...]
    projected_attributes: frozenset[str] | None
    """Every attribute of an entry, keys included; None when the projection is ALL."""
    is_global: bool

    @classmethod
    def parse(cls, definition: Json, table_key: tuple[str, ...], is_global: bool) -> IndexSchema:
        partition_key = _get_key_names(definition, "HASH")
        sort_key = _get_key_names(definition, "RANGE")
        projection = definition["Projection"]
        projected_attributes = None
        if projection["ProjectionType"] != "ALL":
            non_key_attributes = projection.get("NonKeyAttributes") or ()
            projected_attributes = frozenset((*table_key, *partition_key, *sort_key, *non_key_attributes))
        return cls(definition["IndexName"], partition_key, sort_key, projected_attributes, is_global)

    @cached_property
    def key(self) -> tuple[str, ...]:
        return self.partition_key + self.sort_key

    def project_item(self, item: Item | None) -> Item | None:
        """Return the index entry for `item`, or None if `item` is None or lacks one of the index's key attributes."""
        if item is None:
            return None
        for name in self.key:
            if name not in item:
                return None
        projected_names = self.projected_attributes
        if projected_names is None:
            return item
        return {name: value for name, value in item.items() if name in projected_names}


@dataclass(frozen=True)
class TableSchema:
    name: str
    key: tuple[str, ...]
    """The partition key's name, then the sort key's if there is one."""
    attribute_types: dict[str, str]
    """S, N or B for each key attribute of the table and its indexes."""
    indexes: dict[str, IndexSchema]

    @classmethod
    def parse(cls, definition: Json) -> TableSchema:
        """Return the schema of `definition`, which must be valid. Use `validate_table` for unchecked input."""
        key = _get_key_names(definition, "HASH") + _get_key_names(definition, "RANGE")
        indexes = [
            IndexSchema.parse(index, key, is_global)
            for member, is_global in (("GlobalSecondaryIndexes", True), ("LocalSecondaryIndexes", False))
            for index in definition.get(member) or ()
        ]
        attribute_types = {
            attribute["AttributeName"]: attribute["AttributeType"] for attribute in definition["AttributeDefinitions"]
        }
        return cls(definition["TableName"], key, attribute_types, {index.name: index for index in indexes})

    @cached_property
    def global_indexes(self) -> tuple[IndexSchema, ...]:
        return tuple(index for index in self.indexes.values() if index.is_global)

    def extract_key(self, item: Item) -> Item:
        return {name: item[name] for name in self.key}

    def get_hashable_key(self, item: Item) -> tuple[Any, ...]:
        """Return the primary key of `item` as a tuple that is equal for equal keys."""
        return tuple([to_comparable(item[name]) for name in self.key])
