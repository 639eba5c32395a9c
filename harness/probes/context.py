"""Holds the configuration and state that the probes of one worker share."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import Protocol

from harness.dynamodb.schema import IndexSchema, TableSchema
from harness.dynamodb.throttles import BASE_TABLE
from harness.measure.recorder import MetricsRecorder
from harness.probes.backlog import BacklogTracker
from harness.probes.budget import ReadBudget
from harness.probes.history import ItemHistory
from harness.probes.index_reader import IndexReader
from harness.scheduler import Task

_RECENT_PROBE_COUNT = 200
_HORIZON_QUANTILE = 0.98
_HORIZON_FACTOR = 1.5
_MIN_HORIZON_SECONDS = 0.02
_LAG_CACHE_SECONDS = 0.1


@dataclass(frozen=True)
class ProbeConfig:
    timeout: float
    max_page_size: int
    worker_count: int = 1
    read_units_per_second: Mapping[str, float] = field(default_factory=dict)
    """The budget of all workers together, by resource."""
    load_seconds: float = 0.0
    max_pipelined_lookups: int = 400
    """With this many lookups in flight, a probe waits for its previous response before it sends another query."""


class ActiveProbe(Protocol):
    acknowledged_at: float
    last_stale_delay: float

    def cancel(self) -> None: ...


class IndexProbeState:
    def __init__(self, index: IndexSchema, reader: IndexReader) -> None:
        self.index = index
        self.reader = reader
        self.is_active = True
        """Whether new writes are probed. False until an event has added the index, and once one is about to drop it."""
        self.backlog = BacklogTracker()
        self.active_probes: set[ActiveProbe] = set()
        self.recent_lag_bounds: deque[float] = deque(maxlen=_RECENT_PROBE_COUNT)
        """For each recently ended probe: the delay of its first fresh query, or its duration if it was censored."""
        self.max_stale_delay = 0.0
        self._sorted_lag_bounds: list[float] = []
        self._sorted_at = -inf

    def get_visibility_horizon(self, now: float) -> float:
        """Return the age in seconds above which an unprobed write is assumed to be visible."""
        lag_bounds = self._get_sorted_lag_bounds(now)
        return max(_MIN_HORIZON_SECONDS, _HORIZON_FACTOR * lag_bounds[int(_HORIZON_QUANTILE * len(lag_bounds))])

    def estimate_pending_probability(self, age: float, now: float) -> float:
        """Return the probability that a write of this age is not yet visible."""
        lag_bounds = self._get_sorted_lag_bounds(now)
        return 1 - bisect_right(lag_bounds, age) / len(lag_bounds)

    def _get_sorted_lag_bounds(self, now: float) -> list[float]:
        """Return upper bounds on recent lags, in ascending order.

        Lower bounds would confirm a wrong assumption, because ambiguous reads keep stale delays short.
        """
        if now - self._sorted_at > _LAG_CACHE_SECONDS:
            lag_bounds = [0.0, *self.recent_lag_bounds, *(now - probe.acknowledged_at for probe in self.active_probes)]
            self._sorted_lag_bounds = sorted(lag_bounds)
            self._sorted_at = now
        return self._sorted_lag_bounds


class ProbeContext:
    def __init__(
        self,
        schema: TableSchema,
        config: ProbeConfig,
        recorder: MetricsRecorder,
        clock: Callable[[], float],
        spawn: Callable[[Task[None]], None],
        rng: Random,
    ) -> None:
        self.schema = schema
        self.config = config
        self.recorder = recorder
        self.clock = clock
        self.spawn = spawn
        self.rng = rng
        self.is_load_finished = False
        self.has_shared_items = False
        """Set once an arrival writes an item that it did not create. From then on every write is recorded."""
        self.lookups_in_flight = 0
        rates = {resource: units / config.worker_count for resource, units in config.read_units_per_second.items()}
        self._budget = ReadBudget(rates, config.load_seconds, clock)
        self.indexes = {
            index.name: IndexProbeState(
                index, IndexReader(schema, index, self._budget, config.max_page_size, rng, clock, spawn)
            )
            for index in schema.global_indexes
        }

    @property
    def has_other_writers(self) -> bool:
        return self.has_shared_items and self.config.worker_count > 1

    def read_items(self, histories: list[ItemHistory]) -> Task[None]:
        """Record the items' current states from a consistent table read. A failed read records nothing."""
        schema = self.schema
        keys = {"Keys": [history.key for history in histories], "ConsistentRead": True}
        response = yield from self._budget.send_read(BASE_TABLE, "BatchGetItem", {"RequestItems": {schema.name: keys}})
        if response.error or response.body.get("UnprocessedKeys"):
            return
        items = {schema.get_hashable_key(item): item for item in response.body["Responses"].get(schema.name, ())}
        for history in histories:
            history.record_table_read(items.get(history.identity), response.sent_at, response.received_at)
