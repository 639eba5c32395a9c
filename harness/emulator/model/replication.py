"""Replicates a table's writes to one global index.

An update passes two stages. First it needs write capacity: if its partition or the whole index has none, it waits in
that partition's queue. The queues are the backlog. They cause lag under load, and once they fill the buffer, table
writes are throttled. Then the update is in flight for a lag sampled from the setting `lag`, after which it is visible.

Updates of one entry share a queue, and in-flight updates of one item are applied in order, so the index converges.
There are no timers: `advance` processes the events that are due at the time it is given.
"""

import math
from collections import deque
from heapq import heappop, heappush

import msgspec

from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.hooks import IndexUpdateListener, UpdateType
from harness.emulator.model.keyspace import Key
from harness.emulator.model.partitions import WRITE, Partition
from harness.emulator.model.store import ROW_OVERHEAD_BYTES, Row, RowStore
from harness.emulator.model.throttling import EmulatedThrottle
from harness.emulator.model.throughput import Throughput


class IndexUpdate(msgspec.Struct, gc=False):
    """A put of one index entry, or a delete if `row` is None."""

    key: Key
    row: Row | None
    units: int
    ordering_key: Key
    """Updates with the same ordering key become visible in the order in which they left the backlog."""
    commit_time: float
    lag: float
    replaces_entry: bool = False
    commit_delay: float = 0.0
    """The part of `lag` that passes before a transaction is acknowledged."""


type _UpdateQueue = deque[tuple[IndexUpdate, Partition]]


class IndexReplicator:
    def __init__(self, store: RowStore, throughput: Throughput, context: EmulatorContext) -> None:
        self.next_event_time = math.inf
        """The earliest time at which `advance` has an update to process; infinite if none is queued or in flight."""
        self.backlog_units = 0
        self.buffer_units = context.settings.index_buffer_units * context.settings.scale
        self.update_listeners: list[IndexUpdateListener] = []
        self._store = store
        self._throughput = throughput
        self._context = context
        self._is_queue_shared = context.settings.shared_backlog
        self._queues: dict[Partition | None, _UpdateQueue] = {}
        self._clock = -math.inf
        """No queued update is dispatched before this time, even if its token buckets had capacity earlier."""
        self._in_flight: list[tuple[float, int, IndexUpdate, float]] = []
        """A heap of (apply time, dispatch sequence number, update, replica lag)."""
        self._dispatch_count = 0
        self._last_apply_time: dict[Key, float] = {}
        self._held_updates: list[IndexUpdate] | None = None
        self._memory_bytes = 0

    def submit_update(self, update: IndexUpdate, now: float) -> None:
        """Dispatch, queue or hold `update`. The caller must have called `advance(now)`."""
        if self._held_updates is not None:
            self._held_updates.append(update)
            self._track_memory(update, 1)
            return
        partition = self._throughput.get_partition(update.key)
        queue_key = None if self._is_queue_shared else partition
        if queue_key not in self._queues:
            ready_time = max(partition.buckets[WRITE].empty_at, self._throughput.buckets[WRITE].empty_at)
            if ready_time <= now:
                self._dispatch_update(update, partition, now)
                return
            self._queues[queue_key] = deque()
            self.next_event_time = min(self.next_event_time, ready_time)
        self._queues[queue_key].append((update, partition))
        partition.backlog_units += update.units
        self.backlog_units += update.units

    def advance(self, now: float) -> None:
        next_dispatch_time = self._drain_queues(now) if self._queues else math.inf
        in_flight = self._in_flight
        while in_flight and in_flight[0][0] <= now:
            apply_time, _, update, replica_lag = heappop(in_flight)
            if self._last_apply_time.get(update.ordering_key) == apply_time:
                del self._last_apply_time[update.ordering_key]
            self._track_memory(update, -1)
            self._store.put(update.key, update.row, apply_time, replica_lag)
        self.next_event_time = min(next_dispatch_time, in_flight[0][0]) if in_flight else next_dispatch_time

    def get_backlog_commit_times(self) -> list[float]:
        return [update.commit_time for queue in self._queues.values() for update, _ in queue]

    def get_oldest_commit_time(self) -> float:
        """Return when the oldest write that is queued or in flight was committed; inf if there is none."""
        updates = [queue[0][0] for queue in self._queues.values()]
        updates += [update for _, _, update, _ in self._in_flight]
        return min((update.commit_time for update in updates), default=math.inf)

    def get_back_pressure_throttle(self) -> EmulatedThrottle:
        """Return the limit that causes the backlog. The backlog must not be empty."""
        largest_queue = max(self._queues.values(), key=lambda queue: queue[0][1].backlog_units)
        return self._throughput.get_limiting_throttle(largest_queue[0][1], WRITE)

    def rebuild_queues(self, now: float) -> None:
        """Redistribute the backlog to the queues after a change of partitions or capacity."""
        queued_updates = [update for queue in self._queues.values() for update, _ in queue]
        self._queues = {}
        self.backlog_units = 0
        self._clock = now
        for partition in self._throughput.partitions:
            partition.backlog_units = 0
        # Updates that were queued before a hold are not held.
        held_updates = self._held_updates
        self._held_updates = None
        for update in sorted(queued_updates, key=lambda update: update.commit_time):
            self.submit_update(update, now)
        self._held_updates = held_updates

    @property
    def is_held(self) -> bool:
        return self._held_updates is not None

    def hold(self) -> None:
        self._held_updates = self._held_updates or []

    def release(self, now: float) -> None:
        held_updates = self._held_updates or []
        self._held_updates = None
        for update in held_updates:
            self._track_memory(update, -1)
            self.submit_update(update, now)

    def abandon_backlog(self) -> None:
        """Discard the pending updates of an index that is being dropped.

        Each queued one is reported with the lag that it would have had, because leaving them out would hide the worst.
        """
        partitions = self._throughput.partitions
        consumed_units = [partition.consumed_units.copy() for partition in partitions]
        self._drain_queues(math.inf)
        for partition, units in zip(partitions, consumed_units, strict=True):
            partition.consumed_units = units
        self._in_flight = []
        self.next_event_time = math.inf

    def drop(self) -> None:
        self._context.memory_used -= self._memory_bytes

    def _track_memory(self, update: IndexUpdate, sign: int) -> None:
        """Add (`sign` 1) or subtract (-1) the memory of a held or in-flight `update`, which no buffer bounds."""
        delta_bytes = sign * (ROW_OVERHEAD_BYTES + (len(update.row[0]) if update.row else 0))
        self._memory_bytes += delta_bytes
        self._context.memory_used += delta_bytes

    def _drain_queues(self, now: float) -> float:
        """Dispatch the updates that got capacity by `now`, oldest first on ties. Return the next dispatch time."""
        index_bucket = self._throughput.buckets[WRITE]
        while self._queues:
            earliest_time = max(index_bucket.empty_at, self._clock)
            min_priority, next_queue_key = (math.inf, math.inf), None
            for queue_key, queue in self._queues.items():
                update, partition = queue[0]
                priority = (max(partition.buckets[WRITE].empty_at, earliest_time), update.commit_time)
                if priority < min_priority:
                    min_priority, next_queue_key = priority, queue_key
            dispatch_time = min_priority[0]
            if dispatch_time > now:
                return dispatch_time
            update, partition = self._queues[next_queue_key].popleft()
            if not self._queues[next_queue_key]:
                del self._queues[next_queue_key]
            partition.backlog_units -= update.units
            self.backlog_units -= update.units
            self._clock = dispatch_time
            self._dispatch_update(update, partition, dispatch_time)
        return math.inf

    def _dispatch_update(self, update: IndexUpdate, partition: Partition, now: float) -> None:
        context = self._context
        self._throughput.consume_capacity(partition, WRITE, update.units, update.key, now)
        previous_apply_time = self._last_apply_time.get(update.ordering_key) if self._last_apply_time else None
        apply_time = now + update.lag if previous_apply_time is None else max(now + update.lag, previous_apply_time)
        replica_lag = context.index_replica_lag(context.random())
        # A reader observes the replica lag only if it happens to read the trailing replica.
        is_stale_replica = replica_lag and context.random() < context.stale_replica_probability
        lag = apply_time + (replica_lag if is_stale_replica else 0.0) - update.commit_time
        if update.commit_delay:
            lag = max(0.0, round(lag - update.commit_delay, 9))
        partition.lag_histogram.add(lag)
        if self.update_listeners:
            update_type: UpdateType = "replace" if update.replaces_entry else "insert"
            if update.row is None:
                update_type = "delete"
            for listener in self.update_listeners:
                listener(update_type, update.key[1], update.units, update.commit_time, lag)
        if previous_apply_time is None and not update.lag:
            self._store.put(update.key, update.row, now, replica_lag)
        else:
            self._dispatch_count += 1
            self._track_memory(update, 1)
            heappush(self._in_flight, (apply_time, self._dispatch_count, update, replica_lag))
            self._last_apply_time[update.ordering_key] = apply_time
            self.next_event_time = min(self.next_event_time, apply_time)
