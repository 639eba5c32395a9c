"""Tracks whether a write can still be in the backlog of its index partition.

A write that was superseded before any read observed it is proved visible by the item's later entry. If that entry has
another partition key, the proof is invalid while the write's own partition has a backlog. Either of two facts rules out
a backlog: the whole index consumed less WCU than one partition serves, or a later write with the same partition key is
already visible.
"""

from collections import OrderedDict
from math import inf

from harness.dynamodb.capacity import MAX_PARTITION_WCU
from harness.probes.history import IndexKey

_BURST_SECONDS = 0.5
_MAX_PARTITION_KEYS = 10_000
_RETENTION_SECONDS = 60
_NO_VISIBLE_WRITES = -inf, (0.0,) * 4


class BacklogTracker:
    def __init__(self) -> None:
        self._bucket_empty_at = -inf
        self._backlog_until = -inf
        self._visible_writes: OrderedDict[IndexKey, tuple[float, tuple[float, ...]]] = OrderedDict()
        """By partition key: when the latest visible write was sent, and the stale delays of the last four."""

    def add_write_units(self, units: float, now: float) -> None:
        """Charge `units` to a token bucket that models the worst case, in which all writes go to one partition."""
        self._bucket_empty_at = max(self._bucket_empty_at, now - _BURST_SECONDS) + units / MAX_PARTITION_WCU
        if self._bucket_empty_at > now:
            self._backlog_until = self._bucket_empty_at

    def is_backlog_possible_since(self, start_time: float) -> bool:
        return self._backlog_until >= start_time

    def record_visible_write(self, partition_key: IndexKey, sent_at: float, stale_delay: float) -> None:
        """Record a visible write. `stale_delay` is the longest query delay at which it was still stale."""
        latest_sent_at, stale_delays = self._visible_writes.pop(partition_key, _NO_VISIBLE_WRITES)
        self._visible_writes[partition_key] = max(sent_at, latest_sent_at), (stale_delay, *stale_delays[:-1])
        oldest_sent_at = next(iter(self._visible_writes.values()))[0]
        if len(self._visible_writes) > _MAX_PARTITION_KEYS or oldest_sent_at < sent_at - _RETENTION_SECONDS:
            self._visible_writes.popitem(last=False)

    def has_later_visible_write(self, partition_key: IndexKey, acknowledged_at: float) -> bool:
        return self._visible_writes.get(partition_key, _NO_VISIBLE_WRITES)[0] >= acknowledged_at

    def get_min_recent_lag(self, partition_key: IndexKey) -> float:
        """Return a lower bound, in seconds, on the lags of the last few probed writes under `partition_key`."""
        return min(self._visible_writes.get(partition_key, _NO_VISIBLE_WRITES)[1])
