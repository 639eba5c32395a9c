"""Defines the counters from which every metric is derived. They are additive, so snapshots merge exactly."""

from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

import msgspec

from harness.measure.findings import Finding
from harness.measure.limits import BudgetUsage

STALE_OUTCOMES = ("missing", "outdated", "ghost")
IMMEDIATE_OUTCOMES = ("fresh", *STALE_OUTCOMES, "inconclusive")
ARRIVAL_OUTCOMES = ("planned", "started", "dropped")
WRITE_OUTCOMES = ("accepted", "throttled", "rejected", "conflicted", "failed")
INSPECTED_WRITES = "inspected"
"""A key of `Counters.writes`: sampled, accepted writes whose old item is known."""
UNCHANGED_WRITES = "unchanged"
"""A key of `Counters.writes`: inspected writes that left the item unchanged."""
AMBIGUOUS_READS = "ambiguous_reads"
"""A key of `IndexCounters.probes`: inconclusive first queries that matched both a stale and a fresh version."""
MAX_KEY_CHARACTERS = 120


class ProbeOutcome(StrEnum):
    """Why a probe ended. The values are saved in results. Every outcome but VISIBLE gives a right-censored sample."""

    VISIBLE = "seen"
    TIMED_OUT = "timed_out"
    READ_FAILED = "unanswered"
    """The probe's last query, or the read of the old item, was throttled or failed."""
    PAGE_TRUNCATED = "crowded"
    """The index key has more entries than one query reads, and the endpoint failed the paging check."""
    REVERTED = "unwitnessed"
    """A write reverted another before any query observed the state between them."""
    OVER_BUDGET = "over_budget"
    """The probes had used their share of the read capacity."""
    SKIPPED = "skipped"
    """MAX_ACTIVE_PROBES probes were already active."""
    CANCELLED = "cut_short"
    """The run ended."""


def create_counter_field(depth: int = 1, leaf_factory: Callable[[], Any] = int) -> Any:
    """Return a struct field whose default is `depth` nested defaultdicts, with leaves from `leaf_factory`."""
    factory = leaf_factory
    for _ in range(depth):
        # Unlike a lambda, a partial can be pickled.
        factory = partial(defaultdict, factory)
    return msgspec.field(default_factory=factory)


class IndexCounters(msgspec.Struct):
    immediate: dict[str, int] = create_counter_field()
    """First queries, by IMMEDIATE_OUTCOMES."""
    probes: dict[str, int] = create_counter_field()
    """Counts by ProbeOutcome, and of AMBIGUOUS_READS and of `rechecked` and `reversed` probes."""
    brackets: dict[int, int] = create_counter_field()
    """Counts of lag intervals, keyed by `histogram.encode_interval`."""
    key_units: dict[str, float] = create_counter_field()
    """WCU by index partition key, in a sample of writes. Only the keys with the most WCU are kept."""
    sampled_units: float = 0
    """Write units of all keys in that sample."""
    cluster_squares: int = 0
    """The sum, over arrivals, of the square of their number of probes. Probes of one arrival are not independent."""
    expected_misreads: float = 0
    """The expected number of probes that read fresh too early, because an earlier write was assumed to be visible."""


class ActivityCounters(msgspec.Struct):
    """The counters of one flow or reader."""

    endings: dict[str, int] = create_counter_field()
    latency: dict[int, int] = create_counter_field()
    """By histogram bucket: the time from start to end, excluding the flow's `wait` steps."""
    requests: int = 0
    scanned: int = 0
    returned: int = 0
    reads: int = 0
    """One read is a page or a lookup, including its fan-out and its retries."""
    failed_reads: int = 0


class Counters(msgspec.Struct):
    """The counters of a run or of one snapshot. A resource is an index name, BASE_TABLE or UNATTRIBUTED."""

    arrivals: dict[str, int] = create_counter_field()
    """Counts by ARRIVAL_OUTCOMES, of `late` starts, and of the readers' `reads_started` and `reads_dropped`."""
    writes: dict[str, int] = create_counter_field()
    """Items per attempt, by WRITE_OUTCOMES. Also `retried`, `given_up`, INSPECTED_WRITES and UNCHANGED_WRITES."""
    latency: dict[str, dict[int, int]] = create_counter_field(2)
    """Every request, by operation and histogram bucket."""
    throttled: dict[str, dict[str, dict[str, int]]] = create_counter_field(3)
    """Throttled requests and unprocessed batch entries, by resource, operation and reason."""
    refused_writes: dict[str, int] = create_counter_field()
    """Throttled items by resource."""
    throttled_probes: dict[str, int] = create_counter_field()
    """The part of `throttled` that is probe requests, by resource."""
    errors: dict[str, int] = create_counter_field()
    """Failed requests that were not throttled, rejected by a condition or in conflict, by error code."""
    consumed: dict[str, dict[str, dict[str, float]]] = create_counter_field(3)
    """Capacity units by request label, direction (read or write) and resource, including those of rejected writes."""
    indexes: dict[str, IndexCounters] = create_counter_field(leaf_factory=IndexCounters)
    activities: dict[str, ActivityCounters] = create_counter_field(leaf_factory=ActivityCounters)
    counters: dict[str, int] = create_counter_field()
    loop_delay: dict[int, int] = create_counter_field()
    """Responses by histogram bucket of their event-loop delay: the time until the worker timestamped them."""
    throttled_units: dict[str, dict[str, float]] = create_counter_field(2)
    """An estimate of the capacity units that throttled requests would have consumed, by direction and resource."""
    retried_units: dict[str, dict[str, float]] = create_counter_field(2)
    """The part of `consumed` and `throttled_units` that is from retries, by direction and resource."""
    retried_requests: int = 0

    @property
    def request_count(self) -> int:
        return sum(sum(bucket_counts.values()) for bucket_counts in self.latency.values())

    def get_index_counters(self, name: str) -> IndexCounters:
        """Return the counters of the index `name`. Unlike `indexes[name]`, this inserts no key into a saved record."""
        return self.indexes.get(name) or IndexCounters()

    def get_consumed_units(self, direction: str, resource: str | None = None, label: str | None = None) -> float:
        """Return the capacity units consumed in `direction`. A `resource` or `label` of None matches all."""
        return sum(
            units
            for consumed_label, units_by_direction in self.consumed.items()
            for consumed_resource, units in units_by_direction.get(direction, {}).items()
            if label in (None, consumed_label) and resource in (None, consumed_resource)
        )

    def get_demand_units(self, direction: str, resource: str) -> float:
        """Return the capacity units that first attempts asked for, whether or not they were throttled."""
        throttled_units = self.throttled_units.get(direction, {}).get(resource, 0.0)
        requested_units = self.get_consumed_units(direction, resource) + throttled_units
        return max(0.0, requested_units - self.get_retried_units(direction, resource))

    def get_retried_units(self, direction: str, resource: str) -> float:
        return self.retried_units.get(direction, {}).get(resource, 0.0)

    def get_throttles_by_reason(self, resource: str) -> dict[str, int]:
        """Return the throttle counts of `resource`, summed over operations."""
        totals: dict[str, int] = defaultdict(int)
        for counts_by_reason in self.throttled.get(resource, {}).values():
            merge_counts(totals, counts_by_reason)
        return dict(totals)


def merge_counts(target: Any, source: Any) -> None:
    """Add the struct or dict `source` to `target`, whose dicts must be defaultdicts (decoded ones are not)."""
    if isinstance(target, dict):
        for key, amount in source.items():
            if isinstance(amount, int | float):
                target[key] += amount
            else:
                merge_counts(target[key], amount)
        return
    for name in target.__struct_fields__:
        amount = getattr(source, name)
        if isinstance(amount, int | float):
            setattr(target, name, getattr(target, name) + amount)
        else:
            merge_counts(getattr(target, name), amount)


def prune_hot_keys(counters: Counters, max_key_count: int) -> None:
    """Keep only the `max_key_count` keys with the most WCU in each index's `key_units`."""
    for index_counters in counters.indexes.values():
        key_units = index_counters.key_units
        hottest_first = sorted(key_units, key=key_units.__getitem__, reverse=True)
        for key in hottest_first[max_key_count:]:
            del key_units[key]


class IntervalSnapshot(msgspec.Struct):
    """What one worker counted since its previous snapshot."""

    second: int
    """The second of the run, by the worker's clock."""
    counters: Counters = msgspec.field(default_factory=Counters)
    brackets: dict[str, dict[int, dict[int, int]]] = create_counter_field(3)
    """The lag intervals of `counters`, by index name and by the second in which the write was acknowledged."""
    max_stale_ages: dict[str, float] = {}
    """By index: the age, at its last query, of the oldest write that is still stale."""
    first_errors: dict[str, str] = {}
    """An example message by error code."""
    problems: list[Finding] = []
    budget_usage: BudgetUsage = BudgetUsage()
    """Cumulative since the worker started."""
    worker_index: int = 0
    is_final: bool = False
    was_interrupted: bool = False
    """Whether the worker was stopped by something other than its coordinator."""
