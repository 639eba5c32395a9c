"""Generates canary items, and tracks the keys of those that may be in the table."""

import secrets
from base64 import b64encode
from collections.abc import Iterable

from harness.aws.journal import Journal
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.validation.items import normalize_value
from harness.dynamodb.values import AttributeValue, Item
from harness.errors import ConfigurationError, RunError, format_suggestion

_MAX_KEY_BYTES = 1024
_MAX_KEYS_PER_JOURNAL = 100


def _generate_key_value(attribute_type: str) -> AttributeValue:
    if attribute_type == "N":
        # Negative, to avoid real ids and timestamps. 32 bits, so that any reader of the table can parse it.
        return {"N": str(-1 - secrets.randbelow(2**31))}
    text = f"gsi-harness-canary-{secrets.token_hex(8)}"
    return {attribute_type: text if attribute_type == "S" else b64encode(text.encode()).decode()}


class CanaryItemFactory:
    """Creates items that have a key in every global index.

    Each key attribute gets a random value, unless `key_overrides` sets it with a string ATTRIBUTE=VALUE.
    """

    def __init__(self, schema: TableSchema, key_overrides: Iterable[str]) -> None:
        if not schema.global_indexes:
            raise ConfigurationError(f"the table {schema.name} has no global secondary index for a canary to measure")
        self.schema = schema
        keys = (schema.key, *(index.key for index in schema.global_indexes))
        self._key_types = {name: schema.attribute_types[name] for key in keys for name in key}
        self._fixed_values: Item = {}
        for key_override in key_overrides:
            self._add_key_override(key_override)
        if self._fixed_values.keys() >= set(schema.key):
            raise ConfigurationError(f"--canary-key: omit {schema.key[-1]}, so that each canary has a unique key")

    def create_item(self) -> Item:
        random_values = {name: _generate_key_value(attribute_type) for name, attribute_type in self._key_types.items()}
        return random_values | self._fixed_values

    def _add_key_override(self, key_override: str) -> None:
        name, _, text = key_override.partition("=")
        if not text:
            raise ConfigurationError(f"--canary-key {key_override}: expected ATTRIBUTE=VALUE")
        if name not in self._key_types:
            raise ConfigurationError(
                f"--canary-key: {name!r} is not a key attribute; {format_suggestion(name, self._key_types)}"
            )
        if name in self._fixed_values:
            raise ConfigurationError(f"--canary-key: {name} is given twice; start a collector for each value")
        try:
            self._fixed_values[name], size = normalize_value({self._key_types[name]: text})
        except (DynamoError, UnicodeError) as error:
            raise ConfigurationError(f"--canary-key: {name} is of type {self._key_types[name]}: {error}") from None
        if size > _MAX_KEY_BYTES:
            raise ConfigurationError(f"--canary-key: the value of {name} is longer than {_MAX_KEY_BYTES:,} bytes")


class PendingCanaries:
    """The keys of the canaries that may be in the table. It owns `journal`, and rotates it to bound its size."""

    def __init__(self, schema: TableSchema, journal: Journal) -> None:
        self.journal_header = journal.header
        self.keys: dict[object, Item] = {}
        self._schema = schema
        self._journal = journal
        self._appended_count = 0

    def add_key(self, key: Item) -> None:
        if self._appended_count == _MAX_KEYS_PER_JOURNAL:
            self._rotate_journal()
        self._journal.append_key(key)
        self._appended_count += 1
        self.keys[self._schema.get_hashable_key(key)] = key

    def _rotate_journal(self) -> None:
        # The new journal is complete before the old one is deleted, so a kill at any moment loses no key.
        journal = Journal.create(self.journal_header)
        try:
            for pending_key in self.keys.values():
                journal.append_key(pending_key)
        except RunError:
            journal.discard()
            raise
        self._journal.discard()
        self._journal = journal
        self._appended_count = 0

    def remove_key(self, key: Item) -> None:
        self.keys.pop(self._schema.get_hashable_key(key), None)

    def close(self) -> None:
        """Keep the journal for `gsi-harness cleanup` if a key is still pending, and delete it otherwise."""
        if self.keys:
            self._journal.close()
        else:
            self._journal.discard()
