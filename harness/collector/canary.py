"""Sans-I/O tasks that write a canary item at a fixed rate, probe an index for it, and delete it.

The schedule is an open loop: if it waited for earlier canaries, a slow index would be sampled less than a fast one.
Only the put is probed. An entry's absence after a delete proves nothing unless the entry had been visible, and
selecting deletes by that would bias the sample towards short lags.

Each canary probes one index, in round-robin order. The SDK needs about a millisecond per request, so the first queries
to several indexes would delay each other, and a lag of a few milliseconds would be measured as zero.
"""

from collections import Counter, deque
from dataclasses import replace
from itertools import cycle
from math import ceil, log2
from random import Random

from harness.aws.transport.responses import REQUEST_TIMEOUT_SECONDS
from harness.aws.write_guard import RUN_ID_ATTRIBUTE, OwnershipGuard
from harness.collector.canary_items import CanaryItemFactory, PendingCanaries
from harness.collector.health import SourceHealth
from harness.dynamodb.capacity import compute_write_units
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.prices import Prices
from harness.dynamodb.throttles import is_condition_failure
from harness.dynamodb.values import Item, get_item_size
from harness.errors import HarnessError
from harness.measure.counters import Counters, IntervalSnapshot, ProbeOutcome, merge_counts, prune_hot_keys
from harness.measure.estimates import estimate_quantiles
from harness.measure.recorder import MetricsRecorder
from harness.probes.context import ProbeConfig, ProbeContext
from harness.probes.manager import ProbeManager
from harness.prometheus.builder import MetricsBuilder, add_probe_metrics, add_request_metrics
from harness.scenario.model.scenario import ProbeSpec
from harness.scheduler import Scheduler, Task

METRIC_PREFIX = "gsi_canary_"
WINDOW_SECONDS = 600
MAX_UNDELETED_CANARIES = 100
"""No canary is written while this many are waiting for a successful delete."""

_REQUEST_LABEL = "(canary)"
_POLL_INTERVAL_SECONDS = 0.05
_SNAPSHOT_INTERVAL_SECONDS = 1.0
_TIME_BUCKET_SECONDS = 10
_MAX_DELETE_BACKOFF_SECONDS = 60
_OPERATIONS = ("PutItem", "DeleteItem", "Query")
_READ_BUDGET = ProbeSpec().read_budget


def estimate_canary_cost(item_factory: CanaryItemFactory, run_id: str, timeout: float) -> float:
    """Return a canary's on-demand cost in dollars, if its probe reaches `timeout` and reads no other item's entries."""
    item = item_factory.create_item() | {RUN_ID_ATTRIBUTE: {"S": run_id}}
    # The put and the delete each write to the table and to every index.
    write_count = 2 * (1 + len(item_factory.schema.indexes))
    total_write_units = write_count * compute_write_units(get_item_size(item))
    # An immediate query, one for each doubling of the delay from 1 ms, one at the timeout, and one to confirm.
    query_count = 3 + ceil(log2(timeout / 0.001))
    return Prices().get_request_cost(0.5 * query_count, total_write_units)


class CanaryRunner:
    def __init__(
        self,
        scheduler: Scheduler,
        item_factory: CanaryItemFactory,
        pending: PendingCanaries,
        health: SourceHealth,
        timeout: float,
    ) -> None:
        schema = item_factory.schema
        clock = scheduler.clock
        self._scheduler = scheduler
        self._item_factory = item_factory
        self._pending = pending
        self._health = health
        self._index_names = [index.name for index in schema.global_indexes]
        self._guard = OwnershipGuard(schema, pending.journal_header.run, pending.add_key)
        self._recorder = MetricsRecorder(schema, clock())
        index_schemas = [replace(schema, indexes={index.name: index}) for index in schema.global_indexes]
        config = ProbeConfig(timeout, _READ_BUDGET)
        self._managers = [
            ProbeManager(
                ProbeContext(index_schema, config, self._recorder, clock, scheduler.spawn, Random()),
                dict.fromkeys(index_schema.indexes, 1),
            )
            for index_schema in index_schemas
        ]
        self._manager_cycle = cycle(self._managers)
        self._probing_count = 0
        self._total_counters = Counters()
        self._recent_buckets: deque[tuple[float, Counters]] = deque()
        scheduler.response_listeners.append(self._recorder.record_response)
        scheduler.on_error = self._report_error

    def _report_error(self, error: Exception) -> None:
        message = str(error) if isinstance(error, HarnessError) else f"a canary task raised {error!r}"
        self._health.record_failure(type(error).__name__, message)

    def start(self, interval: float) -> None:
        """Write a canary every `interval` seconds, until the scheduler halts."""
        self._scheduler.spawn(self._schedule_canaries(interval))
        self._scheduler.spawn(self._schedule_snapshots())

    def _schedule_canaries(self, interval: float) -> Task[None]:
        while True:
            if len(self._pending.keys) - self._probing_count < MAX_UNDELETED_CANARIES:
                self._scheduler.spawn(self._run_canary(self._item_factory.create_item()))
            yield interval

    def _schedule_snapshots(self) -> Task[None]:
        while True:
            yield _SNAPSHOT_INTERVAL_SECONDS
            snapshot = self._recorder.take_snapshot()
            self._add_counters(snapshot.counters)
            self._update_health(snapshot)

    def _build_request(self, operation: str, **parameters: Item) -> Request:
        body = {"TableName": self._item_factory.schema.name, "ReturnConsumedCapacity": "INDEXES", **parameters}
        return self._guard(Request(operation, body, _REQUEST_LABEL))

    def _run_canary(self, item: Item) -> Task[None]:
        key = self._item_factory.schema.extract_key(item)
        manager = next(self._manager_cycle)
        self._probing_count += 1
        try:
            response = yield from manager.send_write(self._build_request("PutItem", Item=item), 0.0)
            while manager.is_probing(key):
                yield _POLL_INTERVAL_SECONDS
        finally:
            self._probing_count -= 1
        if not 400 <= response.status < 500:
            if response.error:
                # A put without a definite response may still be in flight, and must not be applied after the delete.
                yield REQUEST_TIMEOUT_SECONDS
            yield from self._delete_canary(key)
        self._pending.remove_key(key)

    def _delete_canary(self, key: Item) -> Task[None]:
        backoff_seconds = 1.0
        while True:
            response: Response = yield self._build_request("DeleteItem", Key=key)
            if not response.error or is_condition_failure(response):
                return
            yield backoff_seconds
            backoff_seconds = min(2 * backoff_seconds, _MAX_DELETE_BACKOFF_SECONDS)

    def _add_counters(self, counters: Counters) -> None:
        now = self._scheduler.clock()
        prune_hot_keys(counters, 0)
        merge_counts(self._total_counters, counters)
        if not self._recent_buckets or self._recent_buckets[-1][0] < now - _TIME_BUCKET_SECONDS:
            self._recent_buckets.append((now, Counters()))
        merge_counts(self._recent_buckets[-1][1].indexes, counters.indexes)
        while self._recent_buckets[0][0] < now - WINDOW_SECONDS:
            self._recent_buckets.popleft()

    def _update_health(self, snapshot: IntervalSnapshot) -> None:
        counters = snapshot.counters
        for code, count in counters.errors.items():
            self._health.record_failure(code, f"{code}: {snapshot.first_errors[code]}", count)
        for name, index_counters in counters.indexes.items():
            if index_counters.probes[ProbeOutcome.PAGE_TRUNCATED]:
                self._health.warn_once(
                    f"over {_READ_BUDGET} entries share the canary's key in {name}, and the endpoint failed the check "
                    "of paging among equal keys, so its lag is not measured"
                )
        has_lag_sample = any(
            index_counters.probes[ProbeOutcome.VISIBLE] or index_counters.probes[ProbeOutcome.TIMED_OUT]
            for index_counters in counters.indexes.values()
        )
        # A throttled write is a finding about the table, not a failure of the collector.
        if (has_lag_sample or counters.writes["throttled"]) and not counters.errors:
            self._health.record_success()

    def add_metrics(self, builder: MetricsBuilder) -> None:
        """Add the metrics as of the latest snapshot to `builder`, without changing any state."""
        add_request_metrics(builder, self._total_counters, self._index_names, _OPERATIONS)
        builder.add_gauge("items", "Canary items that may be in the table now.", len(self._pending.keys))
        for index, manager in zip(self._index_names, self._managers, strict=True):
            add_probe_metrics(builder, self._total_counters, index, manager.get_max_stale_ages().get(index, 0.0))
            lag_intervals: Counter[int] = Counter()
            for _, counters in self._recent_buckets:
                lag_intervals.update(counters.get_index_counters(index).brackets)
            lag_ms, sample_count = estimate_quantiles(lag_intervals)
            help_text = "Lag of the canaries of the last 10 minutes, by Turnbull's estimator; NaN if undetermined."
            builder.add_quantiles("recent_lag_quantile_seconds", help_text, lag_ms, index=index)
            builder.add_gauge("recent_lag_samples", "Sample count of the lag quantiles.", sample_count, index=index)
