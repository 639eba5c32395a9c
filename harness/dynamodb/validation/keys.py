"""Validates the key attributes of a key or an item against a table's schema, with DynamoDB's error messages."""

from collections.abc import Container
from dataclasses import dataclass

from harness.dynamodb.errors import DynamoError, create_parameter_error, create_validation_error
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import AttributeValue, Item, get_value_size

MAX_PARTITION_KEY_BYTES = 2048
MAX_SORT_KEY_BYTES = 1024
_FAST_PATH_MAX_CHARS = MAX_SORT_KEY_BYTES // 4
"""A UTF-8 character has at most 4 bytes, so a value of this length is within both size limits."""
_NOT_VALID_MESSAGE = "One or more parameter values are not valid."


@dataclass(frozen=True, slots=True)
class _KeyRule:
    name: str
    data_type: str
    max_bytes: int
    index_name: str | None


def _build_rules(
    schema: TableSchema, partition_key: tuple[str, ...], sort_key: tuple[str, ...], index_name: str | None
) -> list[_KeyRule]:
    limits = dict.fromkeys(partition_key, MAX_PARTITION_KEY_BYTES) | dict.fromkeys(sort_key, MAX_SORT_KEY_BYTES)
    return [_KeyRule(name, schema.attribute_types[name], max_bytes, index_name) for name, max_bytes in limits.items()]


class KeyValidator:
    def __init__(self, schema: TableSchema) -> None:
        self._table_rules = _build_rules(schema, schema.key[:1], schema.key[1:], index_name=None)
        self._index_rules = [
            rule
            for index in schema.indexes.values()
            for rule in _build_rules(schema, index.partition_key, index.sort_key, index.name)
        ]
        self._all_rules = self._table_rules + self._index_rules

    def validate_key(self, key: Item) -> None:
        for rule in self._table_rules:
            value = key.get(rule.name)
            if value is None or rule.data_type not in value or len(key) != len(self._table_rules):
                raise create_validation_error("The provided key element does not match the schema")
            if not 0 < len(value[rule.data_type]) <= _FAST_PATH_MAX_CHARS:
                _validate_key_value(rule, value)

    def validate_item(self, item: Item) -> None:
        for rule in self._all_rules:
            value = item.get(rule.name)
            if value is None:
                if rule.index_name is None:
                    raise create_parameter_error(f"Missing the key {rule.name} in the item")
            elif not 0 < len(value.get(rule.data_type, "")) <= _FAST_PATH_MAX_CHARS:
                _validate_key_value(rule, value)

    def validate_updated_item(self, item: Item, updated_attributes: Container[str]) -> None:
        """Validate the index keys of `item` that are in `updated_attributes`.

        Other attributes are skipped, because they may have invalid values from before an index was added.
        """
        for rule in self._index_rules:
            if rule.name in updated_attributes and rule.name in item:
                content = item[rule.name].get(rule.data_type)
                if content == "":
                    raise create_validation_error(
                        f"{_NOT_VALID_MESSAGE} The update expression attempted to update a secondary index key "
                        f"to a value that is not supported. {format_empty_key_message(rule.data_type)}"
                    )
                if content is None or len(content) > _FAST_PATH_MAX_CHARS:
                    _validate_key_value(rule, item[rule.name])


def _validate_key_value(rule: _KeyRule, value: AttributeValue) -> None:
    if rule.data_type not in value:
        raise _create_type_mismatch_error(rule, next(iter(value)))
    size = get_value_size(value)
    if size == 0:
        raise _create_empty_key_error(rule)
    if size > rule.max_bytes:
        raise _create_key_size_error(rule, size)


def _create_type_mismatch_error(rule: _KeyRule, actual_type: str) -> DynamoError:
    if rule.index_name is None:
        return create_parameter_error(
            f"Type mismatch for key {rule.name} expected: {rule.data_type} actual: {actual_type}"
        )
    return create_parameter_error(
        f"Type mismatch for Index Key {rule.name} Expected: {rule.data_type} Actual: {actual_type} "
        f"IndexName: {rule.index_name}"
    )


def _create_empty_key_error(rule: _KeyRule) -> DynamoError:
    cause = format_empty_key_message(rule.data_type)
    if rule.index_name is None:
        return create_validation_error(f"{_NOT_VALID_MESSAGE} {cause} Key: {rule.name}")
    return create_validation_error(
        f"{_NOT_VALID_MESSAGE} A value specified for a secondary index key is not supported. {cause} "
        f"IndexName: {rule.index_name}, IndexKey: {rule.name}"
    )


def _create_key_size_error(rule: _KeyRule, size: int) -> DynamoError:
    if rule.index_name is not None:
        return create_parameter_error(
            f"Size limit exceeded for Index Key {rule.name} Actual Size: {size} bytes "
            f"Max Size: {rule.max_bytes} bytes IndexName: {rule.index_name}"
        )
    if rule.max_bytes == MAX_PARTITION_KEY_BYTES:
        return create_parameter_error(f"Size of hashkey has exceeded the maximum size limit of{rule.max_bytes} bytes")
    return create_parameter_error(
        f"Aggregated size of all range keys has exceeded the size limit of {rule.max_bytes} bytes"
    )


def format_empty_key_message(data_type: str) -> str:
    type_name = "string" if data_type == "S" else "binary"
    return f"The AttributeValue for a key attribute cannot contain an empty {type_name} value."
