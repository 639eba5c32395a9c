"""Stores the rows of one table or index in key order, with the stale versions that its trailing replica still has.

Items are stored as JSON. That takes a fifth of the memory of nested dicts, gives the garbage collector nothing to
traverse, and lets a query respond without decoding them.
"""

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush

import msgspec
from sortedcontainers import SortedList

from harness.dynamodb.values import Item
from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.keyspace import HASH_SPACE_SIZE, Key, KeyRange

type Row = tuple[bytes, int]
"""An item's JSON, and its size as DynamoDB counts it."""

ROW_OVERHEAD_BYTES = 400
"""The approximate memory of a row's key and of its entries in the store's containers."""

# The store is sharded because resizing a dict of a million keys would stall the server and be measured as lag.
_SHARD_COUNT = 256
_SHARD_WIDTH = HASH_SPACE_SIZE // _SHARD_COUNT
_MAX_UNSORTED_KEYS = 1024
_EMPTY_ROW: Row = b"", 0

unpack_item: Callable[[bytes], Item] = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def pack_item(item: Item) -> bytes:
    # The encoder over-allocates its result. A copy has the exact size.
    return bytes(memoryview(_encode(item)))


class _RowShard(dict[Key, Row | None]):
    """Rows by key. New keys are sorted only when a range is read or more than _MAX_UNSORTED_KEYS are unsorted."""

    __slots__ = ("_sorted_keys", "unsorted_keys")

    def __init__(self) -> None:
        self.unsorted_keys: dict[Key, None] = {}
        self._sorted_keys: SortedList[Key] = SortedList()

    def sort_keys(self) -> SortedList[Key]:
        if self.unsorted_keys:
            self._sorted_keys.update(self.unsorted_keys)
            self.unsorted_keys.clear()
        return self._sorted_keys

    def remove(self, key: Key) -> None:
        del self[key]
        if key in self.unsorted_keys:
            del self.unsorted_keys[key]
        else:
            self._sorted_keys.remove(key)


class RowStore:
    def __init__(self, context: EmulatorContext, shares_items: bool = False) -> None:
        """Create an empty store. With `shares_items`, rows reference the table's JSON, which is not counted again."""
        self.row_count = 0
        self.size_bytes = 0
        self._context = context
        self._shares_items = shares_items
        self._memory_bytes = 0
        self._shards: dict[int, _RowShard] = {}
        self._stale_versions: dict[Key, deque[tuple[float, Row | None]]] = {}
        """By key, the expiry time and the row of each version that the trailing replica returns, oldest first.

        A deleted key stays in its shard, with the row None, while it has stale versions.
        """
        self._expiry_heap: list[tuple[float, Key]] = []

    def get(self, key: Key) -> Row | None:
        shard = self._shards.get(key[0] // _SHARD_WIDTH)
        return None if shard is None else shard.get(key)

    def get_eventually_consistent(self, key: Key, now: float) -> Row | None:
        if self._should_read_stale_replica(now) and key in self._stale_versions:
            return self._stale_versions[key][0][1]
        return self.get(key)

    def put(self, key: Key, row: Row | None, now: float, replica_lag: float) -> None:
        """Store `row`, or delete `key` if it is None. The trailing replica applies it `replica_lag` seconds later."""
        shard = self._shards.get(key[0] // _SHARD_WIDTH)
        if shard is None:
            shard = self._shards[key[0] // _SHARD_WIDTH] = _RowShard()
        old_row = shard.get(key)
        if replica_lag:
            self._expire_stale_versions(now)
            self._stale_versions.setdefault(key, deque()).append((now + replica_lag, old_row))
            heappush(self._expiry_heap, (now + replica_lag, key))
        if row is not None or key in self._stale_versions:
            key_count = len(shard)
            shard[key] = row
            if len(shard) > key_count:
                shard.unsorted_keys[key] = None
                if len(shard.unsorted_keys) > _MAX_UNSORTED_KEYS:
                    shard.sort_keys()
        elif old_row is not None:
            shard.remove(key)
        row_delta = (row is not None) - (old_row is not None)
        item_json, size = row or _EMPTY_ROW
        old_item_json, old_size = old_row or _EMPTY_ROW
        memory_delta = row_delta * ROW_OVERHEAD_BYTES
        if not self._shares_items:
            memory_delta += len(item_json) - len(old_item_json)
        self.row_count += row_delta
        self.size_bytes += size - old_size
        self._memory_bytes += memory_delta
        self._context.memory_used += memory_delta

    def iter_rows(self, key_range: KeyRange, forward: bool, consistent: bool, now: float) -> Iterator[tuple[Key, Row]]:
        """Yield the rows in `key_range`, all from one replica. The store must not change during the iteration."""
        stale_versions = self._stale_versions if not consistent and self._should_read_stale_replica(now) else None
        low, high = key_range
        shard_indexes = range(low[0] // _SHARD_WIDTH, high[0] // _SHARD_WIDTH + 1)
        for shard_index in shard_indexes if forward else reversed(shard_indexes):
            shard = self._shards.get(shard_index)
            if shard:
                for key in shard.sort_keys().irange(low, high, (True, False), not forward):
                    row = stale_versions[key][0][1] if stale_versions and key in stale_versions else shard[key]
                    if row is not None:
                        yield key, row

    def drop(self) -> None:
        self._context.memory_used -= self._memory_bytes
        self._shards.clear()

    def _should_read_stale_replica(self, now: float) -> bool:
        if not self._stale_versions:
            return False
        self._expire_stale_versions(now)
        return self._context.random() < self._context.stale_replica_probability

    def _expire_stale_versions(self, now: float) -> None:
        while self._expiry_heap and self._expiry_heap[0][0] <= now:
            key = heappop(self._expiry_heap)[1]
            versions = self._stale_versions.get(key)
            if versions is None:
                continue
            while versions and versions[0][0] <= now:
                versions.popleft()
            if not versions:
                del self._stale_versions[key]
                if self.get(key) is None:
                    self._shards[key[0] // _SHARD_WIDTH].remove(key)
