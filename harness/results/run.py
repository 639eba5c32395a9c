"""Defines the saved record of one run. Its fields are those of result.json, and every run report is built from it."""

from typing import Any, Literal

from msgspec import Struct

from harness.dynamodb.capacity import MAX_PARTITION_WCU
from harness.dynamodb.prices import Prices
from harness.dynamodb.table_updates import list_index_updates
from harness.measure.capacity_history import CapacityChange, ChangeCause, EventOutcome, StartingCapacity
from harness.measure.cost import CostBreakdown
from harness.measure.counters import Counters
from harness.measure.estimates import ConfidenceInterval, QuantilesMs
from harness.measure.findings import Finding
from harness.measure.histogram import MIN_LAG_RESOLUTION_MS

FORMAT_VERSION = 1


class TargetInfo(Struct, frozen=True, kw_only=True):
    kind: Literal["emulator", "simulation", "endpoint", "aws"]
    table: str
    endpoint: str | None = None
    client: str | None = None
    workers: int = 1
    scale: float = 1.0
    """The factor by which a simulation scaled its load and limits. Counts are those of the scaled run."""


class ArrivalStats(Struct, frozen=True):
    planned: int
    started: int
    dropped: int


class RequestStats(Struct, frozen=True):
    total: int
    by_operation: dict[str, int]
    latency_ms: QuantilesMs
    errors: dict[str, int]
    retried: int = 0
    """The part of `total` that repeated an earlier attempt."""


class WriteStats(Struct, frozen=True):
    """Counts of items, once per attempt, so attempted = accepted + throttled + rejected + conflicted + failed."""

    attempted: int
    accepted: int
    throttled: int
    rejected: int
    """Attempts rejected by their own condition."""
    failed: int
    retried: int
    """Attempts that repeated an earlier one."""
    given_up: int
    """Writes that were still throttled, conflicting or failing at their last attempt."""
    accepted_share: float | None
    """The accepted share of the attempts that were not rejected."""
    conflicted: int = 0
    """Attempts that failed because a concurrent transaction held one of their items."""

    @property
    def non_rejected_count(self) -> int:
        return self.attempted - self.rejected


class CapacityStats(Struct, frozen=True):
    read: float
    write: float


class ThrottleStats(Struct, frozen=True):
    throttled: dict[str, int]
    """Throttle counts by reason, including probe requests."""
    refused_writes: int
    """The number of throttled item writes."""


class ResourceStats(ThrottleStats, frozen=True, kw_only=True):
    consumed: CapacityStats
    """The capacity units that flows and readers consumed."""
    probe_consumed: CapacityStats
    retried: CapacityStats = CapacityStats(0, 0)
    """The capacity units that retries asked for, whether or not they were throttled."""


class HotKey(Struct, frozen=True):
    key: str
    share: float
    """The key's share of the index's WCU."""


class IndexStats(ResourceStats, frozen=True, kw_only=True):
    immediate: dict[str, int]
    stale_read_rate: float | None
    lag_ms: QuantilesMs
    lag_samples: int
    probes: dict[str, int]
    hot_keys: list[HotKey]
    lag_interval_ms: dict[str, ConfidenceInterval] = {}
    """By quantile; empty without samples. A quantile whose `lag_ms` is None still has its lower bound here."""
    stale_read_interval: ConfidenceInterval | None = None
    lag_resolution_ms: float = MIN_LAG_RESOLUTION_MS
    """The upper bound that a lag of 0 stands for: the median round trip, or MIN_LAG_RESOLUTION_MS if that is more."""
    lost_samples: int = 0
    """The number of probes that were right-censored for a reason other than the timeout."""
    probe_share: float | None = None
    """Below the run's share if the index's read capacity limits the probes."""
    true_lag_ms: QuantilesMs | None = None
    """The emulator's lag of the load's writes, minus one round trip. Set if probes ran against an observable model."""
    true_stale_read_rate: float | None = None


class ActivityStats(Struct, frozen=True):
    completed: int
    rejected: int
    failed: int
    latency_ms: QuantilesMs
    """The latency of the executions that did not fail, excluding the flow's `wait` steps."""
    requests: int
    scanned: int
    returned: int
    consumed: CapacityStats

    @property
    def finished_count(self) -> int:
        return self.completed + self.rejected + self.failed


class CostSummary(Struct, frozen=True):
    per_million_arrivals: float | None
    """US dollars, for flows and readers: request units on demand, or capacity hours if provisioned."""
    prices: Prices
    run: CostBreakdown | None = None
    """The cost of the whole run, from the table's creation to its deletion. None for a scaled simulation."""
    load: CostBreakdown | None = None
    """What the load would cost in production, at full scale: its requests, capacity by the second, and warming."""


type ThresholdMetric = Literal[
    "accepted_share",
    "completed_share",
    "flow_latency",
    "stale_read_rate",
    "lag",
    "served_share",
    "cost_per_million",
    "counter",
]
type CheckCode = Literal[
    "held",
    "limit_exceeded",
    "invalid_run",
    "stopped_early",
    "unfinished_flows",
    "ineffective_writes",
    "no_samples",
    "too_few_samples",
    "lost_samples",
]
"""Every code after the first two is a reason why the metric is not measured."""


class ThresholdCheck(Struct, frozen=True):
    name: str
    limit: float
    value: float | None
    held: bool
    text: str
    """A full sentence: the value, its interval and the limit, or why the metric is not measured and what to change."""
    code: CheckCode | None = None
    """None, like `metric`, in a file that was saved without it."""
    metric: ThresholdMetric | None = None
    subject: str | None = None
    """The index, flow, reader or counter."""
    interval: ConfidenceInterval | None = None

    @property
    def is_measured(self) -> bool:
        return self.code in ("held", "limit_exceeded") if self.code else self.value is not None


class RootCause(Struct, frozen=True):
    kind: Literal["hot_key", "capacity", "hot_reads", "unknown", "backlog", "conflicts", "none"]
    resource: str
    text: str


class IndexTimelineInterval(Struct, frozen=True):
    lag_ms: QuantilesMs
    """The lag of the writes that were acknowledged in this interval."""
    lag_samples: int
    stale_read_rate: float | None
    oldest_unseen_s: float


class CapacityRates(Struct, frozen=True):
    """The mean units per second of one resource and direction in one interval."""

    demand: float
    """What first attempts asked for. A throttled request counts with the cost of a similar one that was served."""
    retried: float
    """What retries asked for, in addition to `demand`."""
    consumed: float
    provisioned: float | None
    """None on demand, and on an existing table."""


class TimelineInterval(Struct, frozen=True):
    """The counts of one interval of the timeline, which begins `start` seconds into the run."""

    start: int
    seconds: int
    arrivals: int
    dropped: int
    requests: int
    writes_attempted: int
    writes_accepted: int
    throttled: dict[str, int]
    """By resource: an index's name, "" for the table, or "(unattributed)"."""
    indexes: dict[str, IndexTimelineInterval]
    capacity: dict[str, dict[str, CapacityRates]] = {}
    """By resource and direction. A direction that the run never used is absent."""
    writes_retried: int = 0
    writes_conflicted: int = 0


class ThrottlingPeriod(Struct, frozen=True):
    """A period in which requests of flows or readers were throttled, in seconds from the start of the load."""

    start: int
    end: int
    throttled: dict[str, int]
    """Requests by resource."""
    ended_by: ChangeCause | Literal["lower_load", "end_of_load", "unknown"]
    change: CapacityChange | None = None
    """The change that ended it, if a change of capacity or partitions did."""


class PartitionUsage(Struct, frozen=True):
    """The usage of one resource. Each list has one value for each element of `EmulatorStats.times`."""

    backlog_units: list[float]
    write_units_per_second: dict[str, list[float]]
    """By partition: the mean rate since the previous sample."""


class EmulatorStats(Struct, frozen=True):
    assumptions: list[dict[str, Any]]
    stats: dict[str, Any]
    """The emulator's own counts and true lag for the table, including any preload."""
    times: list[float]
    heat: dict[str, PartitionUsage]
    """By resource."""


class RunMeasurements(Struct, frozen=True, kw_only=True):
    """The measured fields of a result, from which its findings, root causes and threshold checks are derived."""

    target: TargetInfo
    stopped_early: str | None
    seconds: int
    arrivals: ArrivalStats
    requests: RequestStats
    writes: WriteStats
    first_throttle_s: int | None
    table: ResourceStats
    unattributed: ThrottleStats
    indexes: dict[str, IndexStats]
    flows: dict[str, ActivityStats]
    readers: dict[str, ActivityStats]
    counters: dict[str, int]
    cost: CostSummary
    probe_share: float
    resolved_scenario: dict[str, Any]
    emulator: EmulatorStats | None
    timeline: list[TimelineInterval]
    counts: Counters
    lag_source: Literal["probes", "model"] = "probes"
    """With "model", lag and stale reads are the simulation's exact values for every index write."""
    starting_capacity: dict[str, dict[str, StartingCapacity]] = {}
    """By provisioned resource and direction, if the run began in the steady state of its first stage."""
    capacity_changes: list[CapacityChange] = []
    events: list[EventOutcome] = []

    @property
    def finished_flow_count(self) -> int:
        return sum(flow.finished_count for flow in self.flows.values())

    @property
    def completed_share(self) -> float | None:
        """The share of the finished flows that did not fail."""
        finished_count = self.finished_flow_count
        failed_count = sum(flow.failed for flow in self.flows.values())
        return (finished_count - failed_count) / finished_count if finished_count else None

    @property
    def max_flow_latency_ms(self) -> float | None:
        """The slowest flow's p99, or None if that of any flow is unknown."""
        latencies = [flow.latency_ms["p99"] for flow in self.flows.values() if flow.requests]
        known_latencies = [latency for latency in latencies if latency is not None]
        return max(known_latencies, default=None) if known_latencies == latencies else None

    @property
    def retry_load(self) -> float | None:
        """The retries per first attempt of flows and readers, which leaves out probes."""
        activities = (*self.flows.values(), *self.readers.values())
        # Python users are not flows, and their requests are only in the total.
        request_count = sum(activity.requests for activity in activities) if self.flows else self.requests.total
        first_attempt_count = request_count - self.requests.retried
        return self.requests.retried / first_attempt_count if first_attempt_count > 0 else None

    @property
    def lost_flow_count(self) -> int:
        """The number of flows that failed, at full scale."""
        return round(sum(flow.failed for flow in self.flows.values()) / self.target.scale)

    @property
    def unbuilt_index_names(self) -> list[str]:
        """The indexes that an event was to add, and that did not become active during the run."""
        incomplete_updates = (outcome.update_table for outcome in self.events if outcome.completed_at is None)
        return [index["IndexName"] for update in incomplete_updates for index in list_index_updates(update, "Create")]

    @property
    def unfinished_flow_count(self) -> int:
        return self.arrivals.started - self.finished_flow_count

    @property
    def limit_scale(self) -> float:
        """The factor on every rate limit at full scale: 1, unless the emulator's `scale` differs from the load's."""
        return self.get_emulator_setting("scale", self.target.scale) / self.target.scale

    @property
    def partition_write_limit(self) -> float:
        """The WCU per second that one partition of the target serves, at full scale."""
        return self.get_emulator_setting("partition_write_units", MAX_PARTITION_WCU) * self.limit_scale

    def get_emulator_setting(self, name: str, default: float) -> float:
        """Return the emulator's setting `name`, or `default` for any other target."""
        if not self.emulator:
            return default
        settings: dict[str, float] = {row["name"]: row["value"] for row in self.emulator.assumptions}
        return settings[name]


# These fields are not keyword-only, so msgspec orders them before the inherited ones, at the top of result.json.
class Result(RunMeasurements, frozen=True):
    """The identity, verdict and measurements of one run."""

    format: int
    run: str
    started_at: str
    scenario: str
    design: str
    seed: int
    valid: bool
    problems: list[str]
    notes: list[str]
    """The warnings and notes, which do not make the run invalid."""
    causes: list[RootCause]
    """Never empty. Write throttles that name a resource come first, by descending count."""
    thresholds: list[ThresholdCheck]
    versions: dict[str, str]
    findings: list[Finding] = []
    """`problems` and `notes` as typed records."""
    overrides: list[str] = []
    """The options that changed the scenario or the emulator, each as it would be typed: `--rate 50`."""
    throttling: list[ThrottlingPeriod] = []
    drain_s: float | None = None
    """Seconds from the end of the peak until the index backlogs were empty; 0 if there was none, None if unknown."""
