"""Defines the saved record of a comparison. Its fields are those of comparison.json, and its reports are built from it.

Every design is run once for each seed. A metric is the mean over those runs at full scale, or None if any run did not
measure it. Only `DesignSummary.result` holds counts of the scaled run.
"""

from typing import Any, Literal

from msgspec import Struct

from harness.dynamodb.prices import Prices
from harness.measure.estimates import ConfidenceInterval, QuantilesMs
from harness.measure.findings import Finding
from harness.measure.histogram import MIN_LAG_RESOLUTION_MS
from harness.results.run import FORMAT_VERSION, Result, ThresholdCheck

COMPARISON_FILENAME = "comparison.json"


class MetricRange(Struct, frozen=True):
    """The lowest and the highest value among the runs that had one."""

    low: float
    high: float


class IndexMetrics(Struct, frozen=True, kw_only=True):
    stale_read_rate: float | None
    lag_ms: QuantilesMs
    lag_samples: int
    """The total over all runs."""
    refused_share: float
    """The share of the table's writes that this index throttled."""
    write_units_per_arrival: float | None
    lag_interval_ms: dict[str, ConfidenceInterval] = {}
    """By quantile. Like `stale_read_interval`, it spans the intervals of all runs."""
    stale_read_interval: ConfidenceInterval | None = None
    lag_resolution_ms: float = MIN_LAG_RESOLUTION_MS


class ActivityMetrics(Struct, frozen=True, kw_only=True):
    """The metrics of one flow or reader, per execution."""

    served_share: float | None
    """The share of executions that did not fail."""
    latency_ms: QuantilesMs
    requests: float | None
    """For a reader, its fan-out: shards times pages, and any fetches from the table."""
    scanned: float | None
    returned: float | None
    read_units: float | None
    write_units: float | None


type LimitKind = Literal["partition", "provisioned", "max_capacity", "maximum", "quota", "item"]
"""`max_capacity` is that of an auto scaling policy, and `maximum` that of an on-demand table or index."""


class CapacityLimit(Struct, frozen=True, kw_only=True):
    """The capacity limit that is reached first as the arrival rate rises."""

    kind: LimitKind
    resource: str
    """An index's name, or "" for the table."""
    direction: Literal["read", "write"]
    units_per_second: float
    """The limit of one partition, of the whole index or table, or in transactions of one item, as `kind` says."""
    units_per_arrival: float
    """The units of that limit that one arrival consumes."""
    text: str


class DesignMetrics(Struct, frozen=True, kw_only=True):
    """What follows from the runs of one design alone."""

    name: str
    description: str
    passed: bool
    """Whether every run was valid and met every goal."""
    checks: list[ThresholdCheck]
    """For each goal, the check of the run with the worst outcome."""
    valid: bool
    problems: list[str]

    accepted_share: float | None
    max_rate: float | None
    """The sustainable arrivals per second, as the median over key placements. None if nothing limits the rate."""
    limit: CapacityLimit | None
    stale_read_rate: float | None
    """Like the lags, the value of the worst index. Also None for a design that has no index."""
    lag_p50_ms: float | None
    lag_p99_ms: float | None
    first_throttle_s: float | None
    """Seconds from the start of the load, over the runs that were throttled. None if none was."""
    drain_s: float | None
    """Seconds from the end of the peak until the index backlogs were empty; 0 if there was no backlog."""
    write_amplification: float | None
    """The WCU of the table and its indexes, per WCU of the table."""
    read_fan_out: float | None
    """Requests per read, over all readers. None without readers, as are `read_units` and `read_latency_ms`."""
    read_units: float | None
    read_latency_ms: float | None
    """The slowest reader's p99."""
    flow_latency_ms: float | None
    """The slowest flow's p99, excluding its `wait` steps."""
    cost_per_million: float | None
    """US dollars per million arrivals, including readers and excluding probes."""
    completed_share: float | None = None
    """The share of the finished flows that did not fail. A rejected condition is not a failure."""
    lost_flows: float | None = None
    """The number of flows that failed."""
    conflict_share: float | None = None
    """The share of the non-rejected write attempts that failed because a concurrent transaction held an item."""
    retry_load: float | None = None
    """Retried requests per first attempt."""
    load_cost: float | None = None
    """US dollars for the whole load: its requests, capacity by the second, and warming."""
    counters: dict[str, float]
    spread: dict[str, MetricRange]
    """By the name of a metric above, or "counters.NAME". A metric that no run measured is absent."""

    indexes: dict[str, IndexMetrics]
    flows: dict[str, ActivityMetrics]
    readers: dict[str, ActivityMetrics]
    runs: int
    result: Result
    """The median run by accepted share, for timelines, freshness curves, hot keys and the partition heatmap.

    Divide its counts and rates by `result.target.scale` to show them at full scale.
    """
    findings: list[Finding] = []
    """The problems and warnings of its runs, one for each code and resource."""


class DesignSummary(DesignMetrics, frozen=True):
    """A design's metrics, and how it compares with the other designs."""

    rank: int
    """Starts at 1. Designs that tie share a rank."""
    tied_with: list[str]
    advice: list[str]
    """Sentences that say what limited this design, each with its measured value."""
    key_design: str = ""
    """The keys, projections and capacity that distinguish it from the other designs, in words."""


type CriterionCode = Literal[
    "goals",
    "validity",
    "effective_writes",
    "whole_scan",
    "completed_share",
    "stored_share",
    "accepted_share",
    "served_share",
    "cost_per_million",
    "load_cost",
    "flow_latency",
    "max_rate",
    "counters",
    "lag_p99",
    "read_units",
]


class RankingReason(Struct, frozen=True, kw_only=True):
    """Why the first-ranked design is ahead of the best design that does not tie with it."""

    runner_up: str
    criterion: CriterionCode
    text: str


class ShardTrial(Struct, frozen=True, kw_only=True):
    shards: int
    passed: bool
    max_rate: float | None
    text: str
    """Why it failed, or that it passed."""


class ShardSearchResult(Struct, frozen=True, kw_only=True):
    design: str
    value: str
    """The name of the scenario's `shard` value whose count was varied."""
    target_rate: float
    shards: int | None
    """The smallest count that meets the goals with every seed; None if no count does."""
    limit: CapacityLimit | None
    """The limit that prevents the goals from being met, if more shards cannot raise it."""
    trials: list[ShardTrial]
    """In ascending order of shard count."""
    text: str


class Comparison(Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    run: str
    started_at: str
    scenario: str
    description: str
    target: Literal["emulator", "simulation", "endpoint", "aws"]
    """For a simulation or the emulator the metrics come from a model, and reports must say so."""
    seeds: list[int]
    scale: float
    """The factor by which load and limits were scaled; 1 for a full-scale run."""
    peak_rate: float
    """Arrivals per second, at full scale."""
    seconds: float
    """The duration of the load profile."""
    goals: dict[str, Any]
    """The goals in the syntax of a scenario file."""
    goals_from: Literal["goals", "thresholds", "defaults"]
    goals_text: str
    verdict: str
    """The recommendation, in one or two sentences."""
    winners: list[str]
    """The best design that passed, and any that tie with it; empty if none passed."""
    advice: list[str]
    designs: list[DesignSummary]
    """Best first."""
    shard_search: ShardSearchResult | None
    notes: list[str]
    """Notes on the method: scaling, ranking, and what was not measured."""
    prices: Prices
    assumptions: list[dict[str, Any]]
    """The emulator's settings, as in a result; empty for a real target."""
    versions: dict[str, str]
    findings: list[Finding] = []
    """`notes` as typed records."""
    advantage: RankingReason | None = None
    overrides: list[str] = []
    """The options that changed the scenario or the emulator, as in `Result.overrides`."""
