"""Represents keys as sortable tuples: (seeded hash of the partition key, partition key, *sort key).

A partition is a range of these tuples, as in DynamoDB, so its boundary can fall inside an item collection. An index
entry's key is followed by the table's key, which makes it unique.
"""

import sys
from ast import literal_eval
from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from hashlib import blake2s
from typing import Any

import msgspec

from harness.dynamodb.errors import create_parameter_error, create_validation_error
from harness.dynamodb.expressions import ExpressionValues, KeyConditionTerm, order_key_terms
from harness.dynamodb.validation.keys import format_empty_key_message
from harness.dynamodb.values import Item

type Key = tuple[Any, ...]
type KeyRange = tuple[Key, Key]
"""An inclusive lower bound and an exclusive upper bound."""

HASH_SPACE_SIZE = 2**32
PARTITION_PREFIX_LENGTH = 2
"""The number of leading elements that all keys with one partition key value share."""


class _MaxSentinel:
    """A value that sorts after every element of a key."""

    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other is not self


_MAX_SENTINEL = _MaxSentinel()


def get_upper_bound(prefix: Key) -> Key:
    """Return the exclusive upper bound of the keys that start with `prefix`."""
    last = prefix[-1]
    # A string has an exact successor, which compares much faster than _MAX_SENTINEL does.
    return (*prefix[:-1], last + "\0") if type(last) is str else (*prefix, _MAX_SENTINEL)


def get_segment_range(segment: int, total_segments: int) -> KeyRange:
    return (HASH_SPACE_SIZE * segment // total_segments,), (HASH_SPACE_SIZE * (segment + 1) // total_segments,)


@lru_cache
def derive_salt(seed: int) -> bytes:
    """Return the salt of the partition key hash for the setting `seed`."""
    return blake2s(msgspec.json.encode(seed), digest_size=8).digest()


def hash_partition_key(salt: bytes, text: str) -> Key:
    """Return the prefix of all keys whose partition key is `text`."""
    return int.from_bytes(blake2s(salt + text.encode()).digest()[:4]), text


def _parse_number(text: str) -> int | Decimal:
    return Decimal(text) if "." in text else int(text)


def _increment_prefix(prefix: str | bytes) -> Any:
    """Return the smallest value that sorts after all values that start with `prefix`."""
    if isinstance(prefix, bytes):
        data = prefix.rstrip(b"\xff")
        return data[:-1] + bytes([data[-1] + 1]) if data else _MAX_SENTINEL
    text = prefix.rstrip(chr(sys.maxunicode))
    return text[:-1] + chr(ord(text[-1]) + 1) if text else _MAX_SENTINEL


_SORT_KEY_DECODERS: dict[str, Callable[[str], Any]] = {"S": str, "N": _parse_number, "B": b64decode}


class Keyspace:
    """Builds the keys of one table or index from attribute values in canonical form."""

    def __init__(
        self, partition_key: tuple[str, ...], sort_key: tuple[str, ...], types: dict[str, str], salt: bytes
    ) -> None:
        self.partition_key = partition_key
        self.sort_key = sort_key
        self.types = {name: types[name] for name in partition_key + sort_key}
        self._partition_attributes = [(name, types[name]) for name in partition_key]
        self._sort_attributes = [(name, types[name], _SORT_KEY_DECODERS[types[name]]) for name in sort_key]
        # Hot keys and recently written keys recur. The cache also makes their tuples share one string object.
        self._hash_partition_key = lru_cache(maxsize=256)(partial(hash_partition_key, salt))

    def build_key(self, item: Item, include_sort_key: bool = True) -> Key:
        """Return the key of `item`, or only its hash and partition key if `include_sort_key` is False."""
        if len(self._partition_attributes) == 1:
            name, type_name = self._partition_attributes[0]
            text = item[name][type_name]
        else:
            text = repr([item[name][type_name] for name, type_name in self._partition_attributes])
        key = self._hash_partition_key(text)
        if include_sort_key:
            for name, type_name, decode in self._sort_attributes:
                key += (item[name][type_name] if type_name == "S" else decode(item[name][type_name]),)
        return key

    def get_partition_values(self, key_text: str) -> list[str]:
        """Return the values of the partition key attributes, given `key_text`, the second element of a key."""
        return [key_text] if len(self._partition_attributes) == 1 else list(literal_eval(key_text))

    def has_valid_key(self, item: Item) -> bool:
        return all(name in item and item[name].get(type_name) for name, type_name in self.types.items())

    def get_key_range(self, terms: tuple[KeyConditionTerm, ...], values: ExpressionValues) -> KeyRange:
        """Return the range of keys that the key condition `terms` selects."""
        terms = order_key_terms(terms, self.partition_key, self.sort_key)
        key_values = {}
        for name, _, placeholders in terms:
            for placeholder in placeholders:
                key_values[name] = values[placeholder]
                if not values[placeholder].get(self.types[name]):
                    raise self._build_bound_error(name, values[placeholder])
        prefix = self.build_key(key_values, include_sort_key=False)
        sort_terms = terms[len(self._partition_attributes) :]
        for (_, operator, placeholders), (_, type_name, decode) in zip(sort_terms, self._sort_attributes, strict=False):
            bound = (*prefix, decode(values[placeholders[0]][type_name]))
            if operator == "=":
                prefix = bound
            elif operator == "BETWEEN":
                return bound, get_upper_bound((*prefix, decode(values[placeholders[1]][type_name])))
            elif operator == "begins_with":
                return bound, (*prefix, _increment_prefix(bound[-1]))
            elif operator == "<":
                return prefix, bound
            elif operator == "<=":
                return prefix, get_upper_bound(bound)
            elif operator == ">=":
                return bound, get_upper_bound(prefix)
            else:
                return get_upper_bound(bound), get_upper_bound(prefix)
        return prefix, get_upper_bound(prefix)

    def _build_bound_error(self, name: str, value: dict[str, Any]) -> Exception:
        if self.types[name] not in value:
            return create_parameter_error("Condition parameter type does not match schema type")
        return create_validation_error(
            f"One or more parameter values are not valid. {format_empty_key_message(self.types[name])} Key: {name}"
        )
