"""Models secondary indexes. A local index changes with its table; a global index is replicated asynchronously."""

from math import inf

from harness.dynamodb.capacity import compute_index_writes, compute_write_units
from harness.dynamodb.schema import IndexSchema
from harness.dynamodb.values import Item, Json, get_item_size
from harness.emulator.model.backfill import Backfill
from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.histogram import LagHistogram
from harness.emulator.model.hooks import IndexUpdateListener, UpdateType
from harness.emulator.model.keyspace import PARTITION_PREFIX_LENGTH, Key, Keyspace
from harness.emulator.model.replication import IndexReplicator, IndexUpdate
from harness.emulator.model.store import Row, RowStore, pack_item
from harness.emulator.model.throughput import Throughput

type ItemVersion = tuple[Item, Row]
"""One version of a table item, decoded and as stored."""
type EntryWrite = tuple[Key, Row | None, int, bool]
"""An entry's key, its new row or None for a delete, the write units, and whether the entry existed before."""


class EmulatedIndex:
    """A local index, which uses its table's `throughput`, and the base class of a global index."""

    def __init__(
        self, schema: IndexSchema, types: dict[str, str], throughput: Throughput, context: EmulatorContext
    ) -> None:
        self.name = schema.name
        self.schema = schema
        self.keyspace = Keyspace(schema.partition_key, schema.sort_key, types, context.salt)
        self.store = RowStore(context, shares_items=schema.projected_attributes is None)
        self.throughput = throughput
        self._may_have_invalid_keys = False

    def build_entry_key(self, entry: Item, table_key: Key) -> Key:
        return self.keyspace.build_key(entry) + table_key[1:]

    def get_partition_values(self, partition_key: str) -> list[str]:
        """Return the attribute values in a `partition_key` that was passed to a listener."""
        return self.keyspace.get_partition_values(partition_key)

    def format_unprojected(self, attributes: frozenset[str]) -> str:
        """Return the `attributes` that the index does not project, separated by commas."""
        return ", ".join(sorted(attributes - (self.schema.projected_attributes or attributes)))

    def compute_writes(self, table_key: Key, old: ItemVersion | None, new: ItemVersion | None) -> list[EntryWrite]:
        """Return the entry writes that result from changing a table item from `old` to `new`."""
        if self._may_have_invalid_keys:
            old = old if old and self.keyspace.has_valid_key(old[0]) else None
            new = new if new and self.keyspace.has_valid_key(new[0]) else None
        projects_all = self.schema.projected_attributes is None
        writes: list[EntryWrite] = []
        for change in compute_index_writes(self.schema, old[0] if old else None, new[0] if new else None):
            old_entry, new_entry = change.old, change.new
            if old_entry is None:
                old_size = 0
            elif projects_all and old:
                old_size = old[1][1]
            else:
                old_size = get_item_size(old_entry)
            if new_entry is not None:
                row = new[1] if projects_all and new else (pack_item(new_entry), get_item_size(new_entry))
                units = compute_write_units(max(old_size, row[1]))
                writes.append((self.build_entry_key(new_entry, table_key), row, units, old_size > 0))
            elif old_entry is not None:
                writes.append((self.build_entry_key(old_entry, table_key), None, compute_write_units(old_size), True))
        return writes

    def drop(self) -> None:
        self.store.drop()


class EmulatedGlobalIndex(EmulatedIndex):
    def __init__(
        self,
        schema: IndexSchema,
        types: dict[str, str],
        arn: str,
        definition: Json,
        context: EmulatorContext,
        now: float,
    ) -> None:
        # A partition boundary never separates entries with equal index keys.
        split_key_length = PARTITION_PREFIX_LENGTH + len(schema.sort_key)
        super().__init__(schema, types, Throughput(arn, definition, split_key_length, context.settings, now), context)
        self.replication = IndexReplicator(self.store, self.throughput, context)
        self.backfill: Backfill | None = None
        self.backfill_units = 0
        self._context = context
        self._recorded_lags: LagHistogram | None = None
        self._recording_start_time = inf

    @property
    def has_pending_updates(self) -> bool:
        """Whether an update is queued or in flight. Held updates do not count."""
        return self.replication.next_event_time < inf

    def get_oldest_commit_time(self) -> float:
        """Return the commit time of the oldest update that is queued or in flight, or infinity if there is none."""
        return self.replication.get_oldest_commit_time()

    def add_update_listener(self, listener: IndexUpdateListener) -> None:
        self.replication.update_listeners.append(listener)

    def start_lag_recording(self, now: float) -> None:
        """Record the lags of the writes that are committed from `now` on, and discard any earlier recording."""
        if self._recorded_lags is None:
            self.add_update_listener(self._record_lag)
        self._recorded_lags = LagHistogram()
        self._recording_start_time = now

    def get_recorded_lags(self, now: float) -> LagHistogram | None:
        """Return the recorded lags, or None without a recording. A queued update counts with its age at `now`."""
        if self._recorded_lags is None:
            return None
        histogram = LagHistogram([self._recorded_lags])
        for commit_time in self.replication.get_backlog_commit_times():
            if commit_time >= self._recording_start_time:
                histogram.add(now - commit_time)
        return histogram

    def _record_lag(
        self, update_type: UpdateType, partition_key: str, units: int, commit_time: float, lag: float
    ) -> None:
        if self._recorded_lags is not None and commit_time >= self._recording_start_time:
            self._recorded_lags.add(lag)

    def replicate_write(
        self, table_key: Key, old: ItemVersion | None, new: ItemVersion | None, now: float, commit_delay: float
    ) -> int:
        """Submit the index updates for a table write, and return the write units that they will consume."""
        context = self._context
        total_units = 0
        lag = None
        is_atomic_move = context.settings.key_moves_together
        for key, row, units, replaces_entry in self.compute_writes(table_key, old, new):
            if lag is None or not is_atomic_move:
                lag = commit_delay + context.index_lag(context.random())
            ordering_key = table_key if is_atomic_move else key
            update = IndexUpdate(key, row, units, ordering_key, now, lag, replaces_entry, commit_delay)
            self.replication.submit_update(update, now)
            total_units += units
        return total_units

    def start_backfill(self, source: RowStore, now: float) -> None:
        # Items written before the index existed may have key attributes of the wrong type. They are not indexed.
        self._may_have_invalid_keys = True
        self.backfill = Backfill(self, source, self._context, now + self._context.settings.create_seconds)

    def advance(self, now: float) -> None:
        if self.backfill is not None and self.backfill.advance(now):
            self.backfill = None
        self.replication.advance(now)

    def drop(self) -> None:
        super().drop()
        self.replication.drop()
        self.backfill = None
