"""Merges the workers' snapshots into totals and a timeline of at most MAX_TIME_BUCKETS buckets."""

from collections import defaultdict, deque
from collections.abc import Iterator
from math import ceil

import msgspec

from harness.dynamodb.messages import WRITE_OPERATIONS
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Json
from harness.measure.capacity_history import CapacityHistory, EventOutcome
from harness.measure.counters import Counters, IntervalSnapshot, create_counter_field, merge_counts, prune_hot_keys
from harness.measure.findings import Finding
from harness.measure.limits import BudgetUsage
from harness.scenario.model.scenario import Scenario

MAX_TIME_BUCKETS = 240
_MAX_HOT_KEYS = 200
_RECENT_WINDOW_SECONDS = 5
# A pause of a tenth of the run so far ends a span, within these limits. Throttles are sparse in a scaled run.
_THROTTLE_PAUSE_SECONDS_RANGE = (3, 20)
_MAX_THROTTLED_SPANS = 50


class TimeBucket(msgspec.Struct):
    """The counts of one timeline interval. `immediate`, `probes` and `brackets` are keyed by index name."""

    arrivals: dict[str, int] = create_counter_field()
    writes: dict[str, int] = create_counter_field()
    throttled: dict[str, int] = create_counter_field()
    immediate: dict[str, dict[str, int]] = create_counter_field(2)
    probes: dict[str, dict[str, int]] = create_counter_field(2)
    brackets: dict[str, dict[int, int]] = create_counter_field(2)
    request_count: int = 0
    units: Counters = msgspec.field(default_factory=Counters)
    """Only the counters of capacity units."""


class ThrottledSpan(msgspec.Struct):
    """A span of seconds in which flows or readers were throttled, with no long pause."""

    first_second: int
    last_second: int
    counts: dict[str, int] = create_counter_field()
    """Throttles by resource."""
    directions: set[str] = set()


class MetricsAggregator:
    def __init__(self) -> None:
        self.totals = Counters()
        self.first_errors: dict[str, str] = {}
        self.problems: list[Finding] = []
        self.budget_usages: dict[int, BudgetUsage] = {}
        """The latest usage, by worker index."""
        self.elapsed_seconds = 0
        self.first_throttle_second: int | None = None
        self.throttled_spans: list[ThrottledSpan] = []
        self.bucket_seconds = 1
        self.buckets: dict[int, TimeBucket] = defaultdict(TimeBucket)
        self.max_stale_ages_by_bucket: dict[int, dict[str, float]] = defaultdict(dict)
        self.emulator_samples: list[tuple[float, Json]] = []
        """Pairs of elapsed seconds and the emulator's table statistics; at most about one per time bucket."""
        self.recent_snapshots: deque[IntervalSnapshot] = deque()
        """The snapshots of the last _RECENT_WINDOW_SECONDS, in the order received."""
        self.event_outcomes: list[EventOutcome] = []
        """One for each of the scenario's events, once the load has started."""
        self.units_by_billing_period: dict[int, Counters] = defaultdict(Counters)
        """The consumed units by the first second of a period. Each second around a billing switch is its own period."""
        self.backlog_transitions: list[tuple[float, bool]] = []
        """When the emulator's samples began or ceased to show an index backlog. Unlike those, they are not thinned."""

    def add_snapshot(self, snapshot: IntervalSnapshot) -> None:
        counters = snapshot.counters
        merge_counts(self.totals, counters)
        if any(len(index_counters.key_units) > 2 * _MAX_HOT_KEYS for index_counters in self.totals.indexes.values()):
            prune_hot_keys(self.totals, _MAX_HOT_KEYS)
        self.budget_usages[snapshot.worker_index] = snapshot.budget_usage
        self.first_errors = snapshot.first_errors | self.first_errors
        for problem in snapshot.problems:
            self.add_problem(problem.code, problem.text)
        self.elapsed_seconds = max(self.elapsed_seconds, snapshot.second + 1)
        if counters.throttled and (self.first_throttle_second is None or snapshot.second < self.first_throttle_second):
            self.first_throttle_second = snapshot.second
        if counters.throttled:
            self._extend_throttled_spans(snapshot)
        self.recent_snapshots.append(snapshot)
        while self.recent_snapshots and self.recent_snapshots[0].second < self.elapsed_seconds - _RECENT_WINDOW_SECONDS:
            self.recent_snapshots.popleft()
        while self.elapsed_seconds > MAX_TIME_BUCKETS * self.bucket_seconds:
            self._downsample_timeline()
        self._add_to_timeline(snapshot)
        merge_counts(
            self.units_by_billing_period[self._get_billing_period(snapshot.second)].consumed, counters.consumed
        )

    def add_problem(self, code: str, text: str) -> None:
        if (problem := Finding(code, "problem", text)) not in self.problems:
            self.problems.append(problem)

    def add_emulator_sample(self, elapsed_seconds: float, table_stats: Json) -> None:
        has_backlog = any(index["backlog_units"] for index in table_stats["indexes"].values())
        if not self.backlog_transitions or self.backlog_transitions[-1][1] != has_backlog:
            self.backlog_transitions.append((elapsed_seconds, has_backlog))
        samples = self.emulator_samples
        if len(samples) > 1 and samples[-1][0] - samples[-2][0] < 0.9 * self.bucket_seconds:
            samples.pop()
        samples.append((elapsed_seconds, table_stats))

    def get_max_stale_age(self, index_name: str) -> float:
        """Return the age in seconds of the oldest write that is stale in `index_name`, over all workers."""
        latest_by_worker = {snapshot.worker_index: snapshot for snapshot in self.recent_snapshots}
        ages = [snapshot.max_stale_ages.get(index_name, 0.0) for snapshot in latest_by_worker.values()]
        return max(ages, default=0.0)

    def get_recent_totals(self) -> Counters:
        totals = Counters()
        for snapshot in self.recent_snapshots:
            merge_counts(totals, snapshot.counters)
        return totals

    def get_capacity_history(self, scenario: Scenario) -> CapacityHistory:
        """Return the history so far: the emulator's own log if it is observable, or else what the events imply."""
        if self.emulator_samples and (run_stats := self.emulator_samples[-1][1].get("run")):
            return CapacityHistory.from_emulator(run_stats)
        return CapacityHistory.from_events(scenario.get_table_definitions(), self.event_outcomes)

    def iter_buckets(self) -> Iterator[tuple[int, int, TimeBucket]]:
        """Yield each bucket of the timeline, after its start and its end in seconds."""
        for start in range(0, self.elapsed_seconds, self.bucket_seconds):
            end = min(start + self.bucket_seconds, self.elapsed_seconds)
            yield start, end, self.buckets[start // self.bucket_seconds]

    def _get_billing_period(self, second: int) -> int:
        period = 0
        for outcome in self.event_outcomes:
            if "BillingMode" in outcome.update_table and outcome.at < second + 1:
                period = second if outcome.completed_at is None else min(second, ceil(outcome.completed_at))
        return period

    def _extend_throttled_spans(self, snapshot: IntervalSnapshot) -> None:
        counters, second, spans = snapshot.counters, snapshot.second, self.throttled_spans
        for resource in counters.throttled:
            throttle_count = sum(counters.get_throttles_by_reason(resource).values())
            if not (throttle_count := throttle_count - counters.throttled_probes.get(resource, 0)):
                continue
            min_pause, max_pause = _THROTTLE_PAUSE_SECONDS_RANGE
            has_paused = not spans or second - spans[-1].last_second > min(max(second / 10, min_pause), max_pause)
            if has_paused and len(spans) < _MAX_THROTTLED_SPANS:
                spans.append(ThrottledSpan(second, second))
            # Workers' snapshots can arrive out of order.
            spans[-1].first_second = min(spans[-1].first_second, second)
            spans[-1].last_second = max(spans[-1].last_second, second)
            spans[-1].counts[resource] += throttle_count
            operations = counters.throttled[resource]
            spans[-1].directions.update("write" if name in WRITE_OPERATIONS else "read" for name in operations)

    def _add_to_timeline(self, snapshot: IntervalSnapshot) -> None:
        counters = snapshot.counters
        bucket_index = snapshot.second // self.bucket_seconds
        bucket = self.buckets[bucket_index]
        merge_counts(bucket.arrivals, counters.arrivals)
        merge_counts(bucket.writes, counters.writes)
        merge_counts(bucket.units.consumed, counters.consumed)
        merge_counts(bucket.units.throttled_units, counters.throttled_units)
        merge_counts(bucket.units.retried_units, counters.retried_units)
        for resource in counters.throttled:
            bucket.throttled[resource] += sum(counters.get_throttles_by_reason(resource).values())
        for index_name, index_counters in counters.indexes.items():
            merge_counts(bucket.immediate[index_name], index_counters.immediate)
            merge_counts(bucket.probes[index_name], index_counters.probes)
        bucket.request_count += counters.request_count
        _update_maximums(self.max_stale_ages_by_bucket[bucket_index], snapshot.max_stale_ages)
        for index_name, brackets_by_second in snapshot.brackets.items():
            for second, brackets in brackets_by_second.items():
                merge_counts(self.buckets[second // self.bucket_seconds].brackets[index_name], brackets)

    def _downsample_timeline(self) -> None:
        """Double `bucket_seconds` by merging adjacent pairs of buckets."""
        buckets = self.buckets
        stale_ages = self.max_stale_ages_by_bucket
        self.buckets = defaultdict(TimeBucket)
        self.max_stale_ages_by_bucket = defaultdict(dict)
        for bucket_index, bucket in buckets.items():
            merge_counts(self.buckets[bucket_index // 2], bucket)
            _update_maximums(self.max_stale_ages_by_bucket[bucket_index // 2], stale_ages[bucket_index])
        self.bucket_seconds *= 2
        self.emulator_samples = self.emulator_samples[::2]


def _update_maximums(maximums: dict[str, float], values: dict[str, float]) -> None:
    for name, value in values.items():
        maximums[name] = max(value, maximums.get(name, 0.0))


def get_stats_by_resource(table_stats: Json) -> Json:
    """Return the emulator's `table_stats` keyed by BASE_TABLE and by index name."""
    return {BASE_TABLE: table_stats["table"], **table_stats["indexes"]}
