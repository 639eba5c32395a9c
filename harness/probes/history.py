"""Records the known states of an item in commit order, and matches index reads against them.

An index applies the writes to one entry in order. A write is visible once the index shows its state or one that
supersedes it. A read is therefore fresh if every matching state is the write's or later, and stale if every one is
earlier. If states on both sides match, as after a write that reverts another, the read is ambiguous.

The order of acknowledgements is taken as the commit order. An old item or a table read that differs from the latest
known state reveals a *foreign* version: a write of another process, or one that is not yet acknowledged.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf, nextafter
from operator import attrgetter
from typing import Any, NamedTuple

from harness.dynamodb.schema import IndexSchema, TableSchema
from harness.dynamodb.values import Item, are_items_equal, to_comparable

type IndexKey = tuple[Any, ...]
"""The comparable values of an index's key attributes."""
type Digests = Mapping[IndexKey, int | None]
"""The results of reads of one item: for each index key that was read, the digest of the entry, or None if absent."""

UNKNOWN_ITEM: Item = {}
"""The state of an item that is not known. Compare by identity."""
MIN_SEARCH_PAGE_SIZE = 4
_UNKNOWN_KEY: IndexKey = ()
_MIN_PRUNED_LENGTH = 64
_RETAINED_VERSIONS = 16
_get_timestamp = attrgetter("timestamp")


def get_index_key(index: IndexSchema, entry: Item) -> IndexKey:
    return tuple([to_comparable(entry[name]) for name in index.key])


def compute_digest(entry: Item) -> int:
    return hash(frozenset([(name, value.get("S") or _to_hashable(value)) for name, value in entry.items()]))


def _to_hashable(value: dict[str, Any]) -> Any:
    ((type_tag, content),) = value.items()
    if type_tag == "N":
        # hash(-1) equals hash(-2), so a number is hashed as the text of its exact ratio.
        return type_tag, str(to_comparable(value).as_integer_ratio())
    if type_tag == "M":
        return type_tag, compute_digest(content)
    if type_tag == "L":
        return type_tag, tuple(map(_to_hashable, content))
    if type_tag == "NS":
        return type_tag, frozenset(_to_hashable({"N": member}) for member in content)
    return to_comparable(value)


@dataclass(slots=True, eq=False)
class EntryVersion:
    """One state of an item in one index."""

    timestamp: float
    """Increases strictly in commit order. For a write of this worker it is the time of the acknowledgement."""
    sent_at: float
    """No response that was received before this time can show the state."""
    writer: object
    """Identifies the arrival that wrote it. None for a foreign version, which unknown states may precede."""
    index_key: IndexKey | None = None
    """None if the item is not in the index."""
    digest: int | None = None
    """None if the item is not in the index, or if the entry's content is not known."""
    key_attributes: Item = field(default_factory=dict)
    """The key attributes of the index and of the table."""

    def matches(self, digests: Digests) -> bool:
        """Return whether an index at this version would give every result in `digests`."""
        for index_key, digest in digests.items():
            if digest is None:
                if self.index_key == index_key:
                    return False
            elif self.digest != digest:
                return False
        return True


class Visibility(Enum):
    FRESH = auto()
    STALE = auto()
    AMBIGUOUS = auto()
    UNRECOGNIZED = auto()
    """No known state matches."""


class VersionMatch(NamedTuple):
    visibility: Visibility
    first_timestamp: float = -inf
    """The timestamp of the earliest matching version."""
    last_timestamp: float = inf
    """The timestamp of the latest matching version."""
    first_fresh_timestamp: float = -inf
    """The timestamp of the earliest matching version that is the write's or later."""


class VersionRead(NamedTuple):
    """A read that showed exactly one known version."""

    sent_at: float
    version: EntryVersion


@dataclass(slots=True)
class SearchState:
    """The state of the searches for an item whose index key changes too often for lookups by exact key."""

    last_sent_at: float = -inf
    suspended_until: float = -inf
    page_size: float = MIN_SEARCH_PAGE_SIZE


class _WatermarkProof(NamedTuple):
    """A read that showed that the index has reached `watermark` under one index key."""

    watermark: float
    sent_at: float
    assumed_watermark: float
    """The watermark that the proof assumes; -inf if it assumes none."""


class EntryHistory:
    """The versions of one item in one index. A *watermark* is the timestamp of a version that the index has reached."""

    def __init__(self, index: IndexSchema, table_key: tuple[str, ...]) -> None:
        self.index = index
        self.versions: list[EntryVersion] = []
        self.probe_watermarks: list[float] = []
        """One for each active probe. Versions at or above the lowest are not pruned."""
        self.cursors: dict[IndexKey, Any] = {}
        self._key_names = (*index.key, *table_key)
        self.search = SearchState()
        self.version_reads: list[VersionRead] = []
        self.observed_keys: set[IndexKey] = set()
        """The index keys under which a read has found an entry of the item."""
        self._has_inexact_keys = False
        self._proofs: dict[IndexKey, _WatermarkProof] = {}
        self._first_observed_at: dict[int, float] = {}
        """By digest of an unrecognized entry: when the first response that showed it was received."""
        self._pruned_length = _MIN_PRUNED_LENGTH

    def get_key_attributes(self, entry: Item) -> Item:
        return {name: entry[name] for name in self._key_names}

    def append_state(
        self, item: Item | None, sent_at: float, acknowledged_at: float, writer: object, is_exact: bool
    ) -> EntryVersion:
        """Append and return a version for `item`, or return the latest version if the entry is unchanged."""
        latest_version = self.versions[-1] if self.versions else None
        if latest_version is None:
            version = EntryVersion(-inf, -inf, None)
        elif writer is None:
            version = EntryVersion(nextafter(latest_version.timestamp, inf), latest_version.sent_at, None)
        else:
            version = EntryVersion(max(acknowledged_at, nextafter(latest_version.timestamp, inf)), sent_at, writer)
        if item is UNKNOWN_ITEM:
            version.index_key = _UNKNOWN_KEY
        elif (entry := self.index.project_item(item)) is not None:
            version.index_key = get_index_key(self.index, entry)
            version.digest = compute_digest(entry)
            version.key_attributes = self.get_key_attributes(entry)
        is_unknown_write = item is UNKNOWN_ITEM and writer is not None
        if (
            latest_version
            and latest_version.index_key == version.index_key
            and latest_version.digest == version.digest
            and not is_unknown_write
        ):
            return latest_version
        if not is_exact:
            version.digest = None
            self._has_inexact_keys = True
        self.versions.append(version)
        return version

    def get_versions_from(self, timestamp: float) -> list[EntryVersion]:
        return self.versions[bisect_left(self.versions, timestamp, key=_get_timestamp) :]

    def get_versions_before(self, timestamp: float) -> list[EntryVersion]:
        """Return the versions before `timestamp`, latest first."""
        return self.versions[: bisect_left(self.versions, timestamp, key=_get_timestamp)][::-1]

    def get_proven_watermark(self, index_key: IndexKey, assumed_watermark: float, read_sent_at: float = inf) -> float:
        """Return the proven watermark of `index_key`, or -inf if there is none.

        The proof must come from a read sent no later than `read_sent_at`, and assume at most `assumed_watermark`.
        """
        proof = self._proofs.get(index_key)
        if proof and proof.sent_at <= read_sent_at and proof.assumed_watermark <= assumed_watermark:
            return proof.watermark
        return -inf

    def match_read(self, digests: Digests, timestamp: float, watermark: float, received_at: float) -> VersionMatch:
        """Return whether `digests` show the write at `timestamp`, given that the index has reached `watermark`."""
        for index_key, digest in digests.items():
            if digest is not None and self._has_inexact_keys:
                self._infer_digest(index_key, digest)
        timestamps = [
            version.timestamp
            for version in self.get_versions_from(watermark)
            if version.matches(digests) and version.sent_at < received_at
        ]
        # A trailing replica can show a version below the watermark.
        timestamps = timestamps or [
            version.timestamp for version in self.get_versions_before(watermark)[::-1] if version.matches(digests)
        ]
        if not timestamps:
            return VersionMatch(Visibility.UNRECOGNIZED)
        if timestamps[-1] < timestamp:
            return VersionMatch(Visibility.STALE, timestamps[0], timestamps[-1])
        visibility = Visibility.FRESH if timestamps[0] >= timestamp else Visibility.AMBIGUOUS
        return VersionMatch(visibility, timestamps[0], timestamps[-1], timestamps[bisect_left(timestamps, timestamp)])

    def _infer_digest(self, index_key: IndexKey, digest: int) -> None:
        """Assign `digest` to the only version that has `index_key`, if that version's content is unknown."""
        versions = [version for version in self.versions if version.index_key == index_key]
        if len(versions) == 1 and versions[0].digest is None:
            versions[0].digest = digest

    def record_read(
        self, index_key: IndexKey, digest: int | None, match: VersionMatch, assumed_watermark: float, sent_at: float
    ) -> None:
        """Record what one read of `index_key` proves, for the other probes of the item."""
        if digest is not None:
            self.observed_keys.add(index_key)
        if match.visibility is Visibility.UNRECOGNIZED:
            return
        if digest is not None:
            matching_versions = [version for version in self.versions if version.digest == digest]
            if len(matching_versions) == 1:
                self.version_reads.append(VersionRead(sent_at, matching_versions[0]))
                assumed_watermark = -inf
        proof = self._proofs.get(index_key)
        if match.first_timestamp > (proof.watermark if proof else -inf):
            self._proofs[index_key] = _WatermarkProof(match.first_timestamp, sent_at, assumed_watermark)

    def is_recurring(self, digest: int | None) -> bool:
        """Return whether a write could plausibly restore the entry with `digest`, or the entry's absence."""
        return digest is None or sum(version.digest == digest for version in self.versions) > 1

    def has_digest(self, digest: int) -> bool:
        return any(version.digest == digest for version in self.versions)

    def was_observed_before(self, digest: int, received_at: float, deadline: float) -> bool:
        """Record an unrecognized entry, and return True if a response received before `deadline` showed it."""
        return self._first_observed_at.setdefault(digest, received_at) < deadline

    def has_foreign_versions(self, timestamp: float, received_at: float) -> bool:
        """Return whether a response at `received_at` can show a foreign write that is later than `timestamp`."""
        return any(
            version.writer is None and version.sent_at < received_at
            for version in self.get_versions_from(timestamp)[1:]
        )

    def has_inexact_versions(self, timestamp: float) -> bool:
        return any(
            version.digest is None and version.index_key is not None for version in self.get_versions_from(timestamp)
        )

    def confirm_state(self, item: Item | None) -> None:
        """Record that the table holds the state that was derived for the latest version."""
        if self.versions[-1].digest is None and (entry := self.index.project_item(item)) is not None:
            self.versions[-1].digest = compute_digest(entry)

    def prune_versions(self, min_timestamp: float) -> None:
        """Drop versions before `min_timestamp` that no active probe needs, in amortized constant time."""
        if len(self.versions) + len(self._first_observed_at) + len(self.version_reads) < 2 * self._pruned_length:
            return
        offset = bisect_left(self.versions, min([min_timestamp, *self.probe_watermarks]), key=_get_timestamp)
        del self.versions[: max(0, offset - _RETAINED_VERSIONS)]
        index_keys = {version.index_key for version in self.versions}
        self._proofs = {key: proof for key, proof in self._proofs.items() if key in index_keys}
        self.observed_keys &= index_keys
        self.cursors = {key: cursor for key, cursor in self.cursors.items() if key in index_keys}
        self._first_observed_at = dict(list(self._first_observed_at.items())[-_RETAINED_VERSIONS:])
        self.version_reads = [
            version_read for version_read in self.version_reads if version_read.sent_at >= self.versions[0].timestamp
        ]
        self._pruned_length = max(_MIN_PRUNED_LENGTH, len(self.versions) + len(self.version_reads))


class _RecordedState(NamedTuple):
    item: Item | None
    received_at: float
    is_foreign: bool
    versions: dict[str, EntryVersion]


def is_same_state(first: Item | None, second: Item | None) -> bool:
    return first is second or (bool(first) and bool(second) and are_items_equal(first or {}, second or {}))


class ItemHistory:
    """The known states of one item, with an EntryHistory for each global index."""

    def __init__(self, schema: TableSchema, key: Item) -> None:
        self.key = key
        self.identity = schema.get_hashable_key(key)
        self.entries = {index.name: EntryHistory(index, schema.key) for index in schema.global_indexes}
        self.item: Item | None = UNKNOWN_ITEM
        """The latest known state."""
        self.pending_send_times: list[float] = []
        """When each unacknowledged write was sent."""
        self.is_contended = False
        """Whether the commit order may differ from the recorded one."""
        self.verified_at = -inf
        """When the latest table read was sent."""
        self._recent_states: deque[_RecordedState] = deque(maxlen=_RETAINED_VERSIONS)

    @property
    def is_in_use(self) -> bool:
        return bool(self.pending_send_times) or any(entry.probe_watermarks for entry in self.entries.values())

    def record_write(
        self,
        old_item: Item | None,
        new_item: Item | None,
        sent_at: float,
        received_at: float,
        writer: object,
        is_exact: bool = True,
    ) -> dict[str, EntryVersion]:
        """Record a write and return its version by index name.

        `is_exact` is False if `new_item` was derived from a read that may be outdated.
        """
        if not self._recent_states or not is_same_state(old_item, self.item):
            for state in self._recent_states:
                if state.is_foreign and state.received_at >= sent_at and is_same_state(new_item, state.item):
                    return state.versions
            self._record_foreign_state(old_item, received_at)
        return self._append_state(new_item, sent_at, received_at, writer, is_exact)

    def record_table_read(self, item: Item | None, sent_at: float, received_at: float) -> None:
        self.verified_at = max(self.verified_at, sent_at)
        # A write that was acknowledged after `sent_at` may have superseded the state that was read.
        previous = None
        for state in self._recent_states:
            if previous and state.received_at > sent_at and is_same_state(item, previous.item):
                return
            previous = state
        self._record_foreign_state(item, received_at)

    def _record_foreign_state(self, item: Item | None, received_at: float) -> None:
        if self.item is not UNKNOWN_ITEM and is_same_state(item, self.item):
            for entry in self.entries.values():
                entry.confirm_state(item)
            return
        self.is_contended |= self.item is not UNKNOWN_ITEM
        self._append_state(item, received_at, received_at, None, is_exact=True)

    def _append_state(
        self, item: Item | None, sent_at: float, received_at: float, writer: object, is_exact: bool
    ) -> dict[str, EntryVersion]:
        versions = {
            name: entry.append_state(item, sent_at, received_at, writer, is_exact)
            for name, entry in self.entries.items()
        }
        self.item = item
        self._recent_states.append(_RecordedState(item, received_at, writer is None, versions))
        return versions
