"""Makes one observation of an index write: sends its reads, and decides whether they show the write.

The write's own index key is read first. If that is ambiguous because the write has been superseded, the item's entries
under its other index keys decide. An item's writes reach the index in order, unless one's partition has a backlog.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Any

from harness.dynamodb.values import Item
from harness.measure.counters import ProbeOutcome
from harness.probes.context import IndexProbeState, ProbeContext
from harness.probes.history import (
    MIN_SEARCH_PAGE_SIZE,
    Digests,
    EntryHistory,
    EntryVersion,
    IndexKey,
    ItemHistory,
    VersionMatch,
    Visibility,
    compute_digest,
    get_index_key,
)
from harness.probes.index_reader import EntryCursor, LookupResult
from harness.scheduler import Task, run_in_lockstep

_MAX_OTHER_KEY_LOOKUPS = 2
_SEARCH_INTERVAL_RATIO = 1 / 8
_MAX_SEARCH_PAGE_SIZE = 32
_SEARCH_PAGE_SIZE_DECAY = 0.95
_SEARCH_SUSPENSION_SECONDS = 0.5
_VERIFY_STALE_AFTER_SECONDS = 0.05
_VERIFY_RECURRING_AFTER_SECONDS = 0.002
_MIN_POLL_SECONDS = 0.0005
_AMBIGUOUS = VersionMatch(Visibility.AMBIGUOUS)


@dataclass(slots=True)
class Observation:
    sent_at: float
    match: VersionMatch | None = None
    """None if the lookup failed, or while it is in flight."""
    failure: ProbeOutcome | None = None
    has_entry: bool = False
    uses_shared_read: bool = False
    """Whether the reads were ambiguous, and `sent_at` is that of another probe's read."""
    is_search_deferred: bool = False
    """Whether the search for the item was left to its other probes."""

    @property
    def visibility(self) -> Visibility | None:
        return self.match.visibility if self.match else None

    @property
    def should_retry(self) -> bool:
        return self.visibility is Visibility.AMBIGUOUS and not self.is_search_deferred


def get_cursor(entry_history: EntryHistory, entry: Item) -> EntryCursor:
    index_key = get_index_key(entry_history.index, entry)
    if index_key not in entry_history.cursors:
        entry_history.cursors[index_key] = EntryCursor(entry_history.get_key_attributes(entry))
    cursor: EntryCursor = entry_history.cursors[index_key]
    return cursor


def read_baseline(state: IndexProbeState, entry_history: EntryHistory, entry: Item, watermark: float) -> Task[None]:
    """Prove a watermark under the index key of `entry`, just before a write that may restore an earlier state."""
    lookup = yield from state.reader.read_entry(get_cursor(entry_history, entry), is_first_query=True)
    if lookup.failure is None:
        index_key, digest = get_index_key(state.index, entry), _get_digest(lookup)
        match = entry_history.match_read({index_key: digest}, inf, watermark, lookup.received_at)
        entry_history.record_read(index_key, digest, match, watermark, lookup.sent_at)


def _get_digest(lookup: LookupResult) -> int | None:
    return None if lookup.entry is None else compute_digest(lookup.entry)


class WriteObserver:
    def __init__(
        self,
        context: ProbeContext,
        state: IndexProbeState,
        history: ItemHistory,
        version: EntryVersion,
        entry: Item,
        watermark: float,
    ) -> None:
        """`entry` has the index key that the write puts or deletes. The index is assumed to be at `watermark`."""
        self._context = context
        self._state = state
        self._history = history
        self._entry_history = history.entries[state.index.name]
        self._version = version
        self._cursor = get_cursor(self._entry_history, entry)
        self._index_key = get_index_key(state.index, entry)
        self._partition_key = self._get_partition_key(self._index_key)
        self._assumed_watermark = self._watermark = watermark
        self._acknowledged_at = context.clock()
        self._is_own_key_fresh = False

    def observe_write(self, observation: Observation, is_first_query: bool) -> Task[None]:
        """Send the reads of one observation, and store their result in `observation`."""
        context, history, entry_history = self._context, self._history, self._entry_history
        proven_watermark = entry_history.get_proven_watermark(self._index_key, self._assumed_watermark)
        # Concurrent observations can raise self._watermark while this one's reads are in flight.
        watermark = max(self._watermark, proven_watermark)
        self._watermark = watermark
        other_reads = self._plan_other_reads(observation)
        reads: list[Task[Any]] = [self._state.reader.read_entry(self._cursor, is_first_query), *other_reads.values()]
        if is_first_query and context.has_other_writers and history.is_contended:
            # A state that another worker wrote is recognized only if the table is read while it holds that state.
            reads.append(context.read_items([history]))
        lookup, *other_results = yield from run_in_lockstep(reads)
        observation.sent_at = lookup.sent_at
        observation.has_entry = lookup.entry is not None
        if lookup.failure:
            observation.failure = lookup.failure
            return

        proven_watermark = entry_history.get_proven_watermark(self._index_key, self._assumed_watermark, lookup.sent_at)
        watermark = max(watermark, proven_watermark)
        digest = _get_digest(lookup)
        match = yield from self._match_read({self._index_key: digest}, watermark, lookup.sent_at, lookup.received_at)
        has_other_proof = bool(other_reads) or observation.is_search_deferred
        if digest is None and match.visibility is Visibility.FRESH and self._may_precede_foreign_put(has_other_proof):
            match = _AMBIGUOUS
        entry_history.record_read(self._index_key, digest, match, self._assumed_watermark, lookup.sent_at)
        self._is_own_key_fresh |= match.visibility is Visibility.FRESH
        if match.visibility is Visibility.AMBIGUOUS:
            other_lookups = dict(zip(other_reads, other_results, strict=False))
            match = (yield from self._match_other_entries(observation, lookup, other_lookups, watermark)) or match
        observation.match = match

    def record_lag(self, stale_delay: float) -> None:
        """Report an ended probe to the backlog tracker. `stale_delay` is the lower end of its lag interval."""
        if self._is_own_key_fresh:
            self._state.backlog.record_visible_write(self._partition_key, self._version.sent_at, stale_delay)

    def get_round_trip(self) -> float:
        return self._acknowledged_at - self._version.sent_at if self._version.writer is not None else 0.0

    def get_min_recent_lag(self) -> float:
        return self._state.backlog.get_min_recent_lag(self._partition_key)

    def get_version_reads(self, start_time: float) -> list[tuple[float, bool]]:
        """Return (send time, whether it shows this write) for each read of a known version after `start_time`."""
        return [
            (sent_at, version.timestamp >= self._version.timestamp)
            for sent_at, version in self._entry_history.version_reads
            if sent_at > start_time and self._is_ordered_with(version.index_key or ())
        ]

    def get_state_lifetime(self) -> float:
        """Return the seconds from the first to the last unproved change under the write's index key; inf if none.

        The index passes through the states that are not ambiguous in about that time.
        """
        change_timestamps = [
            later.timestamp
            for earlier, later in pairwise(self._entry_history.get_versions_from(self._watermark))
            if self._index_key in (earlier.index_key, later.index_key)
        ]
        return change_timestamps[-1] - change_timestamps[0] if len(change_timestamps) > 1 else inf

    def _get_partition_key(self, index_key: IndexKey) -> IndexKey:
        return index_key[: len(self._state.index.partition_key)]

    def _is_ordered_with(self, index_key: IndexKey) -> bool:
        """Return whether the item's writes under `index_key` and under the write's own key are applied in order."""
        is_same_partition = self._get_partition_key(index_key) == self._partition_key
        return is_same_partition or not self._state.backlog.is_backlog_possible_since(self._version.sent_at)

    def _may_precede_foreign_put(self, has_other_proof: bool) -> bool:
        """Return whether an absent entry may mean that the index has yet to show another worker's put of it.

        If this write is the next one and nothing else could prove it visible, that put is assumed to be visible.
        """
        if not self._context.has_other_writers or self._index_key in self._entry_history.observed_keys:
            return False
        first_version, *later_versions = self._entry_history.get_versions_from(self._watermark)
        is_next_delete = self._version in later_versions[:1] and self._version.index_key != self._index_key
        return (
            first_version.writer is None
            and first_version.index_key == self._index_key
            and (has_other_proof or not is_next_delete)
        )

    def _plan_other_reads(self, observation: Observation) -> dict[IndexKey | None, Task[LookupResult]]:
        """Return reads of the item's other entries by index key, if they may be needed. None is the key of a search."""
        history, entry_history, reader = self._history, self._entry_history, self._state.reader
        versions = [
            version
            for version in entry_history.get_versions_from(self._watermark)
            if version.index_key != self._index_key
        ]
        other_versions = {version.index_key: version for version in versions if version.index_key}
        if not other_versions:
            return {}
        is_hot = (
            len(other_versions) > _MAX_OTHER_KEY_LOOKUPS or history.is_contended or len(history.pending_send_times) > 1
        )
        is_absence_ambiguous = versions[0].timestamp < self._version.timestamp <= versions[-1].timestamp
        if not (is_hot or is_absence_ambiguous or self._may_precede_foreign_put(has_other_proof=True)):
            return {}
        if not self._state.backlog.has_later_visible_write(self._partition_key, self._acknowledged_at):
            other_versions = {key: version for key, version in other_versions.items() if self._is_ordered_with(key)}
        reads: dict[IndexKey | None, Task[LookupResult]] = {}
        if len(other_versions) <= _MAX_OTHER_KEY_LOOKUPS:
            reads = {
                key: reader.read_entry(get_cursor(entry_history, version.key_attributes))
                for key, version in other_versions.items()
            }
        if is_hot and other_versions:
            latest_version = max(other_versions.values(), key=lambda version: version.timestamp)
            latest_key = latest_version.index_key or ()
            earlier_keys = [
                version.index_key
                for version in entry_history.versions
                if version.index_key and version.index_key != latest_key
            ]
            partition_key = self._get_partition_key(latest_key)
            first_key = next((key for key in earlier_keys if self._get_partition_key(key) == partition_key), None)
            if first_key is not None and self._context.clock() >= entry_history.search.suspended_until:
                observation.is_search_deferred = not self._try_acquire_search()
                if not observation.is_search_deferred:
                    # An item whose sort key increases is near the end of its partition key, and the reverse.
                    reads[None] = self._search_item(latest_version.key_attributes, is_forward=latest_key < first_key)
        return reads

    def _try_acquire_search(self) -> bool:
        """Return True if this probe may search now, or False if a recent search is sufficient.

        A search reads many entries, and all probes of the item can use its result.
        """
        now, entry_history = self._context.clock(), self._entry_history
        current_lag = 0.0
        for sent_at, version in entry_history.version_reads[-1:]:
            pending_versions = (
                later_version
                for later_version in entry_history.get_versions_from(version.timestamp)[1:]
                if later_version.writer is not None
            )
            current_lag = next((sent_at - later_version.timestamp for later_version in pending_versions), 0.0)
        min_interval = _SEARCH_INTERVAL_RATIO * max(now - self._acknowledged_at, current_lag)
        if now - entry_history.search.last_sent_at < min_interval:
            return False
        entry_history.search.last_sent_at = now
        return True

    def _search_item(self, key_attributes: Item, is_forward: bool) -> Task[LookupResult]:
        search = self._entry_history.search
        limit = round(search.page_size)
        lookup = yield from self._state.reader.search_partition(key_attributes, is_forward, limit)
        if lookup.failure is ProbeOutcome.PAGE_TRUNCATED and limit == _MAX_SEARCH_PAGE_SIZE:
            search.suspended_until = lookup.received_at + _SEARCH_SUSPENSION_SECONDS
        factor = 2 if lookup.failure is ProbeOutcome.PAGE_TRUNCATED else _SEARCH_PAGE_SIZE_DECAY
        search.page_size = max(MIN_SEARCH_PAGE_SIZE, min(_MAX_SEARCH_PAGE_SIZE, search.page_size * factor))
        return lookup

    def _match_other_entries(
        self,
        observation: Observation,
        lookup: LookupResult,
        other_lookups: dict[IndexKey | None, LookupResult],
        watermark: float,
    ) -> Task[VersionMatch | None]:
        """Return what the item's other entries prove, or None. May set `observation.sent_at` to that of the proof."""
        entry_history = self._entry_history
        digests = {self._index_key: _get_digest(lookup)}
        for index_key, other_lookup in other_lookups.items():
            if other_lookup.entry is not None:
                index_key = get_index_key(self._state.index, other_lookup.entry)
                digest = _get_digest(other_lookup)
                digests[index_key] = digest
                match = entry_history.match_read({index_key: digest}, inf, watermark, other_lookup.received_at)
                entry_history.record_read(index_key, digest, match, self._assumed_watermark, other_lookup.sent_at)
            elif index_key is not None and not other_lookup.failure:
                digests[index_key] = None
        if len(digests) > 1:
            lookups = [lookup, *other_lookups.values()]
            sent_at = max(read.sent_at for read in lookups)
            match = yield from self._match_read(digests, watermark, sent_at, max(read.received_at for read in lookups))
            if match.visibility is Visibility.FRESH and any(digest is not None for digest in digests.values()):
                observation.sent_at = sent_at
                return match
            if match.visibility is Visibility.STALE and all(map(self._is_ordered_with, digests)):
                return match
        for sent_at, is_fresh in self.get_version_reads(self._acknowledged_at):
            if is_fresh:
                observation.sent_at = sent_at
                observation.uses_shared_read = True
                return VersionMatch(Visibility.FRESH)
        return None

    def _match_read(self, digests: Digests, watermark: float, sent_at: float, received_at: float) -> Task[VersionMatch]:
        """Return whether `digests` show the write, reading the table first if a foreign write could explain them."""
        context = self._context
        history = self._history
        entry_history = self._entry_history
        version = self._version

        def match_read() -> VersionMatch:
            return entry_history.match_read(digests, version.timestamp, watermark, received_at)

        match = match_read()
        if match.visibility is Visibility.FRESH:
            return match
        if (yield from self._wait_for_writes(received_at, received_at - sent_at)):
            match = match_read()
        entry_digests = [digest for digest in digests.values() if digest is not None]
        digest = entry_digests[0] if entry_digests else None
        if match.visibility is Visibility.UNRECOGNIZED:
            if len(digests) > 1 and (len(entry_digests) != 1 or entry_history.has_digest(entry_digests[0])):
                # The two halves of a move are applied separately, so reads can find both entries or neither.
                return _AMBIGUOUS
            if digest is not None and entry_history.was_observed_before(digest, received_at, version.sent_at):
                return VersionMatch(Visibility.STALE)
        elif match.visibility is not Visibility.STALE or not (history.is_contended or context.has_other_writers):
            return match

        # A write that this process does not know of may have made, or restored, the state that the read shows.
        is_recurring = entry_history.is_recurring(digest)
        if is_recurring and entry_history.has_foreign_versions(version.timestamp, received_at):
            return _AMBIGUOUS
        verify_after_seconds = _VERIFY_RECURRING_AFTER_SECONDS if is_recurring else _VERIFY_STALE_AFTER_SECONDS
        if match.visibility is Visibility.STALE and sent_at - self._acknowledged_at < verify_after_seconds:
            return match
        if history.verified_at < sent_at:
            yield from context.read_items([history])
        match = match_read()
        if match.visibility in (Visibility.FRESH, Visibility.AMBIGUOUS):
            return match
        if history.verified_at < sent_at:
            return _AMBIGUOUS
        has_foreign_versions = entry_history.has_foreign_versions(version.timestamp, received_at)
        if match.visibility is Visibility.STALE:
            return _AMBIGUOUS if is_recurring and has_foreign_versions else match
        if not (has_foreign_versions or entry_history.has_inexact_versions(version.timestamp)):
            return VersionMatch(Visibility.STALE)
        previous_versions = entry_history.get_versions_before(version.timestamp)[:1]
        proven_watermark = entry_history.get_proven_watermark(self._index_key, self._assumed_watermark, sent_at)
        was_caught_up = (
            previous_versions and digest is not None and proven_watermark >= previous_versions[0].timestamp > -inf
        )
        return VersionMatch(Visibility.FRESH) if was_caught_up else _AMBIGUOUS

    def _wait_for_writes(self, received_at: float, round_trip: float) -> Task[bool]:
        """Wait for unacknowledged writes that a response at `received_at` may show. Return whether there were any."""
        has_waited = False
        while any(sent_at < received_at for sent_at in self._history.pending_send_times):
            has_waited = True
            yield max(_MIN_POLL_SECONDS, round_trip / 2)
        return has_waited
