"""Records the lag, staleness and hot keys of every index update from the emulator's model, instead of with probes."""

from array import array
from collections import defaultdict
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from harness.emulator.model.hooks import UpdateType
from harness.emulator.model.indexes import EmulatedGlobalIndex
from harness.emulator.model.table import EmulatedTable
from harness.measure import histogram
from harness.measure.counters import INSPECTED_WRITES, MAX_KEY_CHARACTERS, UNCHANGED_WRITES, IntervalSnapshot
from harness.measure.recorder import MAX_KEYS_PER_SNAPSHOT

_BUCKET_EDGES = np.array(histogram.EDGES)
_STALE_OUTCOMES: dict[UpdateType, str] = {"insert": "missing", "replace": "outdated", "delete": "ghost"}
_BUCKET_COUNT = len(histogram.EDGES)


def _encode_bucket(bucket_index: int) -> int:
    """Return the encoded interval between the edges of a bucket. Bucket 0 holds only lags of exactly 0."""
    return histogram.encode_edges(bucket_index, bucket_index + 1) if bucket_index else histogram.ZERO_LAG_INTERVAL


class _IndexLagRecorder:
    def __init__(self, index: EmulatedGlobalIndex, round_trip: float) -> None:
        self.index = index
        self.lags = array("d")
        """In seconds, as a client observes them: from the write's acknowledgement to the sending of a fresh query."""
        self._round_trip = round_trip
        self._reported_count = 0
        self._commit_times = array("d")
        self._outcomes: dict[str, int] = defaultdict(int)
        self._key_units: dict[str, int] = defaultdict(int)
        index.add_update_listener(self._record_update)

    def _record_update(
        self, update_type: UpdateType, partition_key: str, units: int, commit_time: float, lag: float
    ) -> None:
        lag -= self._round_trip
        if lag <= histogram.IMMEDIATE_SECONDS:
            lag, outcome = 0.0, "fresh"
        else:
            outcome = _STALE_OUTCOMES[update_type]
        self.lags.append(lag)
        self._commit_times.append(commit_time)
        self._outcomes[outcome] += 1
        self._key_units[partition_key] += units

    def add_to_snapshot(self, snapshot: IntervalSnapshot, started_at: float, now: float) -> None:
        name = self.index.name
        snapshot.max_stale_ages[name] = max(0.0, now - self.index.get_oldest_commit_time())
        if not self._commit_times:
            return
        index_counters = snapshot.counters.indexes[name]
        lags = np.array(self.lags[self._reported_count :])
        bucket_indexes = np.searchsorted(_BUCKET_EDGES, lags, side="right") - 1
        seconds = (np.array(self._commit_times) - started_at).astype(np.int64)
        packed_keys, counts = np.unique(seconds * _BUCKET_COUNT + bucket_indexes, return_counts=True)
        for packed_key, count in zip(packed_keys, counts, strict=True):
            second, bucket_index = divmod(int(packed_key), _BUCKET_COUNT)
            interval_code = _encode_bucket(bucket_index)
            index_counters.brackets[interval_code] += int(count)
            snapshot.brackets[name][second][interval_code] += int(count)
        index_counters.immediate.update(self._outcomes)
        index_counters.sampled_units += sum(self._key_units.values())
        for key in nlargest(MAX_KEYS_PER_SNAPSHOT, self._key_units, key=self._key_units.__getitem__):
            text = ", ".join(self.index.get_partition_values(key))
            index_counters.key_units[text[:MAX_KEY_CHARACTERS]] += self._key_units[key]
        self._reported_count = len(self.lags)
        self._outcomes.clear()
        self._key_units.clear()
        del self._commit_times[:]


class ModelLagRecorder:
    """Records the writes from its construction on. `table` must have no backlog at that time."""

    def __init__(self, table: EmulatedTable, round_trip: float, started_at: float) -> None:
        self._table = table
        self._started_at = started_at
        self._round_trip = round_trip
        self._index_recorders = [_IndexLagRecorder(index, round_trip) for index in table.global_indexes]
        self._reported_accepted_count = table.writes_accepted
        self._reported_unchanged_count = table.writes_unchanged

    def add_index(self, name: str) -> None:
        """Start recording the index `name`, which has been added to the table."""
        index = next(index for index in self._table.global_indexes if index.name == name)
        self._index_recorders.append(_IndexLagRecorder(index, self._round_trip))

    @property
    def has_pending_writes(self) -> bool:
        return any(recorder.index.has_pending_updates for recorder in self._index_recorders)

    def add_to_snapshot(self, snapshot: IntervalSnapshot, now: float) -> None:
        """Add the writes since the previous call to `snapshot`. The table must have been advanced to `now`."""
        table = self._table
        snapshot.counters.writes[INSPECTED_WRITES] = table.writes_accepted - self._reported_accepted_count
        snapshot.counters.writes[UNCHANGED_WRITES] = table.writes_unchanged - self._reported_unchanged_count
        self._reported_accepted_count = table.writes_accepted
        self._reported_unchanged_count = table.writes_unchanged
        for recorder in self._index_recorders:
            recorder.add_to_snapshot(snapshot, self._started_at, now)

    def get_lags(self) -> dict[str, NDArray[np.float64]]:
        return {recorder.index.name: np.array(recorder.lags) for recorder in self._index_recorders}
