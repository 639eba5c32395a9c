"""Copies a table's items to a new global index.

As AWS describes it, the backfill reads the table free of charge, and more write capacity on the index does not shorten
it. So it proceeds at its own pace, and leaves the index's capacity to the live writes. The exception is a narrow index
key: its entries cannot be spread, so they take part of one partition's limit, and live writes may then be throttled.
"""

from functools import lru_cache

from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.keyspace import Key, get_segment_range, get_upper_bound
from harness.emulator.model.partitions import WRITE, TokenBucket
from harness.emulator.model.store import Row, RowStore, unpack_item

# Lazy because that module imports this one.
lazy from harness.emulator.model.indexes import EmulatedGlobalIndex

_MAX_TRACKED_KEYS = 1024


class Backfill:
    def __init__(
        self, index: EmulatedGlobalIndex, source: RowStore, context: EmulatorContext, start_time: float
    ) -> None:
        self.start_time = start_time
        self._index = index
        self._source = source
        self._settings = settings = context.settings
        self._clock = start_time
        self._remaining_range = get_segment_range(0, 1)
        key_rate = settings.backfill_partition_share * settings.partition_write_units * settings.scale
        depth = settings.bucket_seconds
        self._get_key_bucket = lru_cache(_MAX_TRACKED_KEYS)(lambda _: TokenBucket(key_rate, depth, start_time, depth))

    def advance(self, now: float) -> bool:
        """Copy the items that are due by `now`. Return True if the whole table has been copied.

        The table has not changed since the previous call, so its current rows are valid for any time in between.
        """
        settings, replication = self._settings, self._index.replication
        if replication.is_held:
            self._clock = max(self._clock, now)
            return False
        if self._clock > now:
            return False
        for key, row in self._source.iter_rows(self._remaining_range, forward=True, consistent=True, now=now):
            while self._clock <= now:
                replication.advance(self._clock)
                if replication.backlog_units < replication.buffer_units * settings.backfill_buffer_share:
                    break
                self._clock = replication.next_event_time
            if self._clock > now:
                return False
            self._copy_item(key, row)
            self._remaining_range = get_upper_bound(key), self._remaining_range[1]
        return True

    def _copy_item(self, table_key: Key, row: Row) -> None:
        """Write the item's entry, if it has one, and advance the clock to when the next item is due.

        The entry may overtake queued updates of the item. The last of those has the same state, so the index converges.
        """
        index, settings, now = self._index, self._settings, self._clock
        if settings.throttle:
            self._clock += 1 / (settings.backfill_items_per_second * settings.scale)
        for entry_key, entry, units, _ in index.compute_writes(table_key, None, (unpack_item(row[0]), row)):
            index.store.put(entry_key, entry, now, 0.0)
            index.backfill_units += units
            key_bucket = self._get_key_bucket(entry_key[1])
            key_bucket.consume(units, now)
            if settings.throttle and key_bucket.empty_at > now:
                index.throughput.get_partition(entry_key).buckets[WRITE].consume(units, now)
                self._clock = max(self._clock, key_bucket.empty_at)
