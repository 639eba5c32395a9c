"""Models one table: its items, its capacity and its indexes, and commits writes to all of them."""

from functools import partial
from math import inf

from harness.dynamodb.capacity import compute_write_units
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.table_updates import apply_table_update
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.keys import KeyValidator
from harness.dynamodb.values import Item, Json
from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.hooks import CapacityListener, ResourceLimits
from harness.emulator.model.indexes import EmulatedGlobalIndex, EmulatedIndex, ItemVersion
from harness.emulator.model.item_locks import ItemLocks
from harness.emulator.model.keyspace import PARTITION_PREFIX_LENGTH, Key, Keyspace
from harness.emulator.model.partitions import READ, WRITE, Partition
from harness.emulator.model.store import RowStore
from harness.emulator.model.table_run import TableRun
from harness.emulator.model.throttling import EmulatedThrottle
from harness.emulator.model.throughput import Throughput

ARN_PREFIX = "arn:aws:dynamodb:us-east-1:000000000000:table/"
MAX_SPLIT_CHECK_SECONDS = 10

type UnitsByResource = dict[str, float]
"""Capacity units by index name, with the table's own under BASE_TABLE."""


class EmulatedTable:
    def __init__(self, definition: Json, schema: TableSchema, context: EmulatorContext, now: float) -> None:
        self.name = schema.name
        self.arn = ARN_PREFIX + schema.name
        self.context = context
        self.created_at = now
        self.active_from = now + context.settings.create_seconds
        self.tags: dict[str, str] = {}
        self.request_count = self.writes_accepted = self.writes_unchanged = self.unprocessed_count = 0
        self.keyspace = Keyspace(schema.key[:1], schema.key[1:], schema.attribute_types, context.salt)
        self.store = RowStore(context)
        local_schemas = [index for index in schema.indexes.values() if not index.is_global]
        # With a local index, a partition boundary never falls inside an item collection.
        split_key_length = PARTITION_PREFIX_LENGTH if local_schemas else PARTITION_PREFIX_LENGTH + 1
        self.throughput = Throughput(self.arn, definition, split_key_length, context.settings, now)
        self.local_indexes = [
            EmulatedIndex(index, schema.attribute_types, self.throughput, context) for index in local_schemas
        ]
        self.global_indexes: list[EmulatedGlobalIndex] = []
        self._split_check_seconds = min(context.settings.split_after_seconds / 10, MAX_SPLIT_CHECK_SECONDS)
        self._next_split_check = now + self._split_check_seconds
        self._last_split_check = now
        self._warming_end_time = inf
        self.run: TableRun | None = None
        self.item_locks = ItemLocks()
        self._capacity_listener: CapacityListener | None = None
        self._apply_definition(definition, schema, now)

    @property
    def has_pending_updates(self) -> bool:
        """Whether any global index has an update that is queued or in flight."""
        return any(index.has_pending_updates for index in self.global_indexes)

    @property
    def mean_item_size(self) -> float | None:
        """In bytes, as DynamoDB counts them. None if the table is empty."""
        return self.store.size_bytes / self.store.row_count if self.store.row_count else None

    def get_status(self, now: float) -> str:
        if now < self.active_from:
            return "CREATING"
        return "UPDATING" if self.run is not None and self.run.is_updating else "ACTIVE"

    def get_stored_size(self, key: Item) -> int | None:
        """Return the size in bytes of the item with `key`, or None if there is none. This consumes no capacity."""
        row = self.store.get(self.keyspace.build_key(key))
        return row[1] if row else None

    def get_limits(self) -> dict[tuple[str, int], ResourceLimits]:
        """Return the current limits by resource name (BASE_TABLE, then each global index) and direction."""
        return {
            (resource_name, direction): throughput.get_limits(direction)
            for resource_name, throughput in self.get_throughputs().items()
            for direction in (WRITE, READ)
        }

    def set_capacity_listener(self, listener: CapacityListener) -> None:
        """Call `listener` whenever the table or a global index, including one added later, consumes capacity."""
        self._capacity_listener = listener
        for resource_name, throughput in self.get_throughputs().items():
            throughput.capacity_listener = partial(listener, resource_name)

    def get_throughputs(self) -> dict[str, Throughput]:
        return {BASE_TABLE: self.throughput} | {index.name: index.throughput for index in self.global_indexes}

    def apply_update(self, request: Json, now: float) -> None:
        """Put the UpdateTable `request`, which has been validated, into effect."""
        definition = apply_table_update(self.definition, request)
        self.update_definition(definition, TableSchema.parse(definition), now)

    def update_definition(self, definition: Json, schema: TableSchema, now: float) -> None:
        """Change the capacity, and add or drop global indexes, to match `definition`."""
        self.throughput.configure(definition, now)
        previous_indexes = self.global_indexes
        self._apply_definition(definition, schema, now)
        for index in self.global_indexes:
            if index not in previous_indexes:
                index.start_backfill(self.store, now)
        if self._capacity_listener is not None:
            self.set_capacity_listener(self._capacity_listener)
        self._finish_warming(now)

    def _finish_warming(self, now: float) -> None:
        """Apply each warm throughput increase that is due at `now`, and record when the next one is."""
        self.throughput.finish_warming(now)
        for index in self.global_indexes:
            if index.throughput.finish_warming(now):
                index.replication.rebuild_queues(now)
        self._warming_end_time = min(throughput.warming_end_time for throughput in self.get_throughputs().values())

    def _apply_definition(self, definition: Json, schema: TableSchema, now: float) -> None:
        self.definition = definition
        self.schema = schema
        self.key_validator = KeyValidator(schema)
        previous_indexes = {index.name: index for index in self.global_indexes}
        self.global_indexes = []
        for index_definition in definition.get("GlobalSecondaryIndexes") or ():
            name = index_definition["IndexName"]
            index = previous_indexes.pop(name, None)
            if index is None:
                arn = f"{self.arn}/index/{name}"
                index = EmulatedGlobalIndex(
                    schema.indexes[name], schema.attribute_types, arn, index_definition, self.context, now
                )
            else:
                index.throughput.configure(index_definition, now)
                index.replication.rebuild_queues(now)
            self.global_indexes.append(index)
        for dropped_index in previous_indexes.values():
            dropped_index.replication.abandon_backlog()
            dropped_index.drop()
        self.indexes: dict[str, EmulatedIndex] = {
            index.name: index for index in (*self.local_indexes, *self.global_indexes)
        }

    def advance(self, now: float) -> None:
        """Process the events that are due at `now`. Call this before any other use of the table."""
        if self.run is not None and now >= self.run.next_event_time:
            self.run.advance(now)
        for index in self.global_indexes:
            if index.replication.next_event_time <= now or index.backfill is not None:
                index.advance(now)
        if now >= self._warming_end_time:
            self._finish_warming(now)
            self._record_changes("event", now)
        if now >= self._next_split_check:
            self._next_split_check = now + self._split_check_seconds
            if self.context.settings.throttle:
                self._update_partitions(self._last_split_check, now)
            self._last_split_check = now

    def _update_partitions(self, since: float, now: float) -> None:
        partition_counts = [len(index.throughput.partitions) for index in self.global_indexes]
        throughputs = self.get_throughputs().values()
        for throughput in throughputs:
            throughput.split_hot_partitions(since, now)
        self._record_changes("split", now)
        for throughput in throughputs:
            throughput.grow_on_demand_capacity(since, now)
        self._record_changes("growth", now)
        for index, partition_count in zip(self.global_indexes, partition_counts, strict=True):
            if len(index.throughput.partitions) > partition_count:
                index.replication.rebuild_queues(now)

    def _record_changes(self, cause: str, now: float) -> None:
        if self.run is not None:
            self.run.record_changes(cause, now)

    def check_write_throttle(
        self, partition: Partition, key: Key, old: ItemVersion | None, new: ItemVersion | None, now: float
    ) -> EmulatedThrottle | None:
        """Return the limit that would throttle a write at `now`, or None. Back-pressure takes precedence."""
        for index in self.global_indexes:
            replication = index.replication
            if replication.backlog_units >= replication.buffer_units and (
                self.context.settings.refuse_untouched_writes or index.compute_writes(key, old, new)
            ):
                return replication.get_back_pressure_throttle()
        return self.throughput.check_throttle(partition, WRITE, now)

    def commit_write(
        self,
        partition: Partition,
        key: Key,
        old: ItemVersion | None,
        new: ItemVersion | None,
        multiplier: int,
        now: float,
        commit_delay: float,
    ) -> UnitsByResource:
        """Apply an admitted write and return its cost. `multiplier` applies to the table's units, not the indexes'.

        The indexes' lag begins `commit_delay` after `now`, when a transaction is acknowledged.
        """
        context = self.context
        self.writes_accepted += 1
        if old is new or (old and new and old[1][1] == new[1][1] and old[0] == new[0]):
            self.writes_unchanged += 1
        charged_units = multiplier * compute_write_units(max(old[1][1] if old else 0, new[1][1] if new else 0))
        cost: UnitsByResource = {BASE_TABLE: charged_units}
        replica_lag = context.table_replica_lag(context.random())
        self.store.put(key, new[1] if new else None, now, replica_lag)
        for local_index in self.local_indexes:
            for entry_key, row, units, _ in local_index.compute_writes(key, old, new):
                local_index.store.put(entry_key, row, now, replica_lag)
                cost[local_index.name] = cost.get(local_index.name, 0) + units
                charged_units += units
        self.throughput.consume_capacity(partition, WRITE, charged_units, key, now)
        for index in self.global_indexes:
            if units := index.replicate_write(key, old, new, now, commit_delay):
                cost[index.name] = units
        return cost

    def drop(self) -> None:
        self.store.drop()
        for index in self.indexes.values():
            index.drop()
