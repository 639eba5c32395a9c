"""Reads one item's entry from an index, with a bounded number of reads however many entries share its index key.

While every index key has few entries, a lookup reads all entries of the key. After that it seeks. A query that starts
at the entry's own key returns its neighbor, whether or not the entry exists. A short query from that neighbor back
towards the entry then either returns the entry or skips past where it would be. The order of entries with equal index
keys cannot be computed, so the second case is recognized by a *boundary* entry that is known to be on the other side.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache, partial
from math import inf
from random import Random
from typing import Any, NamedTuple

from harness.dynamodb.messages import Response
from harness.dynamodb.schema import IndexSchema, TableSchema
from harness.dynamodb.throttles import is_throttled
from harness.dynamodb.values import Item, Json, get_item_size
from harness.measure.counters import ProbeOutcome
from harness.probes.budget import OVER_BUDGET_ERROR, ReadBudget
from harness.probes.paging_check import check_paging
from harness.scheduler import Task, run_in_lockstep

_MIN_PAGING_CHECK_ENTRIES = 4
_MAX_SEEK_ATTEMPTS = 4
_MAX_PAGING_CHECKS = 5
_PAGING_POLL_SECONDS = 0.01
_MIN_PAGE_SIZE = 2.0
_PAGE_SIZE_DECAY = 0.995
_PAGE_SIZE_GROWTH = 1.5
_READ_UNIT_BYTES = 4096
_MAX_FULL_READ_BYTES = 8 * _READ_UNIT_BYTES
_THROTTLE_COOLDOWN_SECONDS = 1.0
_SHORT_PAGE_SIZE = 4
_MAX_ENTRIES_PER_READ_UNIT = 32


@dataclass(slots=True)
class EntryCursor:
    """Locates one entry among those with the same index key. It stays valid if the entry's neighbors are deleted."""

    key_attributes: Item
    is_located: bool = False
    is_forward: bool = True
    """The direction of the query that looks for the entry."""
    start_key: Item | None = None
    """The key of the neighbor from which that query starts; None for the end of the index key."""
    boundary_keys: set[tuple[Any, ...]] = field(default_factory=set)
    """The table keys of entries on the other side."""


class LookupResult(NamedTuple):
    sent_at: float
    received_at: float
    entry: Item | None = None
    failure: ProbeOutcome | None = None
    """Why the lookup is inconclusive, if it is."""


class _PagingStatus(Enum):
    UNTESTED = auto()
    TESTING = auto()
    CORRECT = auto()
    INCORRECT = auto()


def _build_failed_lookup(response: Response) -> LookupResult:
    failure = ProbeOutcome.OVER_BUDGET if response.error == OVER_BUDGET_ERROR else ProbeOutcome.READ_FAILED
    return LookupResult(response.sent_at, response.received_at, failure=failure)


class IndexReader:
    def __init__(
        self,
        schema: TableSchema,
        index: IndexSchema,
        budget: ReadBudget,
        max_page_size: int,
        rng: Random,
        clock: Callable[[], float],
        spawn: Callable[[Task[None]], None],
    ) -> None:
        self._schema = schema
        self._index = index
        self._budget = budget
        self._max_page_size = max_page_size
        self._rng = rng
        self._clock = clock
        self._spawn = spawn
        self._last_throttled_at = -inf
        self._paging_status = _PagingStatus.UNTESTED
        self._paging_check_count = 0
        self._has_large_key = False
        self._has_truncated_key = False
        self._entry_bytes = _READ_UNIT_BYTES
        self._page_size = _MIN_PAGE_SIZE
        """The `Limit` of a probe's first query. It grows when entries are inserted between a cursor and its entry."""

    @property
    def is_seeking(self) -> bool:
        return self._paging_status is _PagingStatus.CORRECT or (
            self._paging_status is _PagingStatus.TESTING and self._has_large_key
        )

    @property
    def is_lookup_expensive(self) -> bool:
        """Whether a lookup that finds nothing still reads more than the smallest unit of capacity."""
        return self.is_seeking and self._entry_bytes > _READ_UNIT_BYTES

    @property
    def is_throttled(self) -> bool:
        return self._clock() - self._last_throttled_at < _THROTTLE_COOLDOWN_SECONDS

    def locate_cursor(self, cursor: EntryCursor, limit: int = 1, was_forward: bool = True) -> Task[Response | None]:
        """Move `cursor` to the entry's current neighbors.

        Return the page of up to `limit` entries beyond the entry in the direction `was_forward`, or None on an error.
        """
        key_attributes = cursor.key_attributes
        forward_limit, reverse_limit = (limit, 1) if was_forward else (1, limit)
        reads = [
            self._query_entries(key_attributes, forward_limit, key_attributes, is_forward=True),
            self._query_entries(key_attributes, reverse_limit, key_attributes, is_forward=False),
        ]
        forward_page, reverse_page = yield from run_in_lockstep(reads)
        if forward_page.error or reverse_page.error:
            return None
        # Start from the empty side, if there is one: new entries may be arriving on the other.
        cursor.is_forward = bool(forward_page.body["Items"]) or not reverse_page.body["Items"]
        start_page, boundary_page = (reverse_page, forward_page) if cursor.is_forward else (forward_page, reverse_page)
        neighbors = start_page.body["Items"]
        cursor.start_key = {name: neighbors[0][name] for name in key_attributes} if neighbors else None
        cursor.is_located = True
        cursor.boundary_keys = self._get_table_keys(boundary_page)
        return forward_page if was_forward else reverse_page

    def read_entry(self, cursor: EntryCursor, is_first_query: bool = False) -> Task[LookupResult]:
        if not (self.is_seeking and (cursor.is_located or self._has_truncated_key)):
            lookup = yield from self._read_all_entries(cursor)
            if lookup.failure is not ProbeOutcome.PAGE_TRUNCATED or not self.is_seeking:
                return lookup
        if not cursor.is_located:
            yield from self.locate_cursor(cursor)
        lookup = yield from self._seek_entry(cursor, is_first_query)
        while self._paging_status is _PagingStatus.TESTING:
            yield _PAGING_POLL_SECONDS
        is_usable = self._paging_status is _PagingStatus.CORRECT or lookup.failure
        return lookup if is_usable else lookup._replace(entry=None, failure=ProbeOutcome.READ_FAILED)

    def search_partition(self, key_attributes: Item, is_forward: bool, limit: int) -> Task[LookupResult]:
        """Query one end of the partition key for the item, under any sort key. A miss does not prove absence."""
        body = self._build_query(key_attributes, self._index.partition_key)
        body |= {
            "Limit": min(self._max_page_size, max(limit, self._get_entries_per_read_unit())),
            "ScanIndexForward": is_forward,
        }
        response = yield from self._send_query(body)
        if response.error:
            return _build_failed_lookup(response)
        lookup = self._find_entry(response, key_attributes)
        is_beyond_page = lookup.entry is None and response.body.get("LastEvaluatedKey")
        return lookup._replace(failure=ProbeOutcome.PAGE_TRUNCATED) if is_beyond_page else lookup

    def _read_all_entries(self, cursor: EntryCursor) -> Task[LookupResult]:
        response = yield from self._query_entries(cursor.key_attributes, self._max_page_size + 1, None, True)
        if response.error:
            return _build_failed_lookup(response)
        entries, is_truncated = response.body["Items"], bool(response.body.get("LastEvaluatedKey"))
        is_expensive = len(entries) > 1 and len(entries) * get_item_size(entries[0]) > _MAX_FULL_READ_BYTES
        is_large = is_truncated or is_expensive or len(entries) > max(1, self._max_page_size // 2)
        self._has_large_key |= is_large
        self._has_truncated_key |= is_truncated
        if self._paging_status is _PagingStatus.UNTESTED and entries:
            is_first_check = not self._paging_check_count and len(entries) >= _MIN_PAGING_CHECK_ENTRIES
            if is_large or is_first_check:
                entry_keys = [{name: entry[name] for name in cursor.key_attributes} for entry in entries]
                self._spawn(self._check_paging(entry_keys))
        # A truncated page can prove presence but not absence. Using only the hits would bias the estimate.
        if is_truncated:
            return LookupResult(response.sent_at, response.received_at, failure=ProbeOutcome.PAGE_TRUNCATED)
        return self._find_entry(response, cursor.key_attributes)

    def _seek_entry(self, cursor: EntryCursor, is_first_query: bool) -> Task[LookupResult]:
        page_size = round(self._page_size) if is_first_query else 1
        entries_per_read_unit = self._get_entries_per_read_unit()
        if cursor.start_key is None:
            page_size = max(page_size, entries_per_read_unit)
        else:
            page_size = max(page_size, min(entries_per_read_unit, _SHORT_PAGE_SIZE))
        for attempt in range(_MAX_SEEK_ATTEMPTS):
            limit = min(self._max_page_size, page_size * 4**attempt)
            lookup, is_resolved = yield from self._read_page(cursor, limit)
            if lookup.failure:
                return lookup
            if is_first_query and not attempt:
                factor = _PAGE_SIZE_DECAY if is_resolved else _PAGE_SIZE_GROWTH
                self._page_size = max(_MIN_PAGE_SIZE, min(self._max_page_size, self._page_size * factor))
            if is_resolved:
                return lookup
        return lookup._replace(failure=ProbeOutcome.READ_FAILED)

    def _read_page(self, cursor: EntryCursor, limit: int) -> Task[tuple[LookupResult, bool]]:
        """Read towards the entry, and return the lookup and whether it is conclusive. If it is not, move `cursor`."""
        key_attributes = cursor.key_attributes
        boundary_keys = cursor.boundary_keys
        is_forward = cursor.is_forward
        reads = [self._query_entries(key_attributes, limit, cursor.start_key, is_forward)]
        if cursor.start_key is None and boundary_keys:
            # At an end of the index key the neighbors change quickly, so the one beyond is read at the same time.
            reads.append(self._query_entries(key_attributes, 1, key_attributes, is_forward))
        page, *neighbor_pages = yield from run_in_lockstep(reads)
        if page.error:
            return _build_failed_lookup(page), False
        lookup = self._find_entry(page, key_attributes)
        table_keys = self._get_table_keys(page)
        is_at_end = not page.body.get("LastEvaluatedKey")
        if lookup.entry or is_at_end or table_keys & boundary_keys.union(*map(self._get_table_keys, neighbor_pages)):
            return lookup, True
        boundary_page = yield from self.locate_cursor(cursor, limit, is_forward)
        if boundary_page is None:
            return lookup._replace(failure=ProbeOutcome.READ_FAILED), False
        return lookup, bool(table_keys & self._get_table_keys(boundary_page))

    def _get_entries_per_read_unit(self) -> int:
        """Return how many entries fit in the smallest unit of read capacity."""
        return min(_MAX_ENTRIES_PER_READ_UNIT, _READ_UNIT_BYTES // self._entry_bytes or 1)

    def _get_table_keys(self, response: Response) -> set[tuple[Any, ...]]:
        return set(map(self._schema.get_hashable_key, response.body.get("Items", ())))

    def _check_paging(self, entry_keys: list[Item]) -> Task[None]:
        table_only_attributes = [name for name in self._schema.key if name not in self._index.key]
        self._paging_status = _PagingStatus.TESTING
        start_time = self._clock()
        read_neighbor = partial(self._query_entries, entry_keys[0], 1)
        outcome = None
        if table_only_attributes:
            outcome = yield from check_paging(read_neighbor, entry_keys, table_only_attributes[-1], self._rng)
        # A throttled check says nothing about the endpoint, so it does not count towards _MAX_PAGING_CHECKS.
        self._paging_check_count += self._last_throttled_at < start_time
        if outcome is None and self._paging_check_count < _MAX_PAGING_CHECKS:
            self._paging_status = _PagingStatus.UNTESTED
        else:
            self._paging_status = _PagingStatus.CORRECT if outcome else _PagingStatus.INCORRECT

    def _find_entry(self, response: Response, key_attributes: Item) -> LookupResult:
        get_identity = self._schema.get_hashable_key
        identity = get_identity(key_attributes)
        entry = next((entry for entry in response.body["Items"] if get_identity(entry) == identity), None)
        if response.body["Items"] and self._paging_status is not _PagingStatus.UNTESTED:
            self._entry_bytes = get_item_size(response.body["Items"][0])
        return LookupResult(response.sent_at, response.received_at, entry)

    def _query_entries(
        self, key_attributes: Item, limit: int, start_key: Item | None, is_forward: bool
    ) -> Task[Response]:
        body = self._build_query(key_attributes, self._index.key) | {"Limit": limit}
        if start_key:
            body["ExclusiveStartKey"] = start_key
        if not is_forward:
            body["ScanIndexForward"] = False
        return self._send_query(body)

    def _send_query(self, body: Json) -> Task[Response]:
        response = yield from self._budget.send_read(self._index.name, "Query", body)
        if response.error and is_throttled(response):
            self._last_throttled_at = response.received_at
        return response

    def _build_query(self, key_attributes: Item, attribute_names: tuple[str, ...]) -> Json:
        placeholders, query = _get_query_template(self._schema.name, self._index.name, attribute_names)
        return query | {"ExpressionAttributeValues": {key: key_attributes[name] for key, name in placeholders}}


@lru_cache(maxsize=256)
def _get_query_template(
    table_name: str, index_name: str, attribute_names: tuple[str, ...]
) -> tuple[list[tuple[str, str]], Json]:
    """Return (value placeholder, name) for each of `attribute_names`, and an equality query without its values."""
    placeholders = [(f":k{offset}", name) for offset, name in enumerate(attribute_names)]
    query = {
        "TableName": table_name,
        "IndexName": index_name,
        "KeyConditionExpression": " AND ".join(f"#k{offset} = :k{offset}" for offset in range(len(attribute_names))),
        "ExpressionAttributeNames": {f"#k{offset}": name for offset, name in enumerate(attribute_names)},
    }
    return placeholders, query
