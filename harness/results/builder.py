"""Builds a `Result` from the aggregated counters and the metadata of a run."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from harness.dynamodb.messages import PROBE_LABEL
from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED
from harness.dynamodb.throughput import DIRECTIONS
from harness.measure import histogram
from harness.measure.aggregator import MetricsAggregator, get_stats_by_resource
from harness.measure.capacity_history import CapacityHistory
from harness.measure.cost import (
    CostBreakdown,
    compute_backfill_cost,
    compute_capacity_cost,
    compute_on_demand_cost,
    compute_warming_cost,
    get_workload_units,
)
from harness.measure.counters import (
    ARRIVAL_OUTCOMES,
    IMMEDIATE_OUTCOMES,
    WRITE_OUTCOMES,
    Counters,
    IndexCounters,
    merge_counts,
)
from harness.measure.estimates import (
    LagEstimate,
    QuantilesMs,
    estimate_quantiles,
    estimate_stale_read_rate,
    get_stale_read_interval,
)
from harness.measure.findings import get_finding_texts
from harness.measure.turnbull import LagCdf, to_milliseconds
from harness.results import run as saved
from harness.results.capacity_timeline import CapacityByResource, build_capacity_timeline
from harness.results.diagnosis import diagnose_run
from harness.results.drain import compute_drain_seconds
from harness.results.notes import count_lost_samples, iter_notes
from harness.results.thresholds import check_measurements
from harness.results.throttling import find_throttling_periods
from harness.results.validity import find_problems
from harness.scenario.model.scenario import Scenario
from harness.units import QUANTILES

_MAX_HOT_KEYS = 10
_NO_USAGE = {"backlog_units": 0, "partitions": []}


@dataclass
class RunMetadata:
    """The inputs of a result that do not come from the counters."""

    run_id: str
    started_at: str
    scenario: Scenario
    seed: int
    target: saved.TargetInfo
    probe_share: float
    versions: dict[str, str] = field(default_factory=dict)
    assumptions: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: str | None = None
    cost: CostBreakdown | None = None
    overrides: list[str] = field(default_factory=list)
    index_probe_shares: Mapping[str, float] = field(default_factory=dict)
    exact_lags: Mapping[str, NDArray[np.float64]] | None = None
    """By index, in a simulation that sends no probes: the lag in seconds of every index write."""
    true_lags: Mapping[str, list[tuple[float, int]]] = field(default_factory=dict)
    """By index, if probes ran against an observable emulator: lags in seconds from the commit, with their counts."""

    @property
    def limit_factor(self) -> float:
        """The emulator's `scale`, which multiplies provisioned capacity, or 1 for another target."""
        return next((float(row["value"]) for row in self.assumptions if row["name"] == "scale"), 1.0)

    def get_index_names(self, totals: Counters) -> list[str]:
        """Return the scenario's global indexes, and then any other that a response named."""
        declared_names = self.scenario.index_names
        written_names = (name for by_direction in totals.consumed.values() for name in by_direction.get("write", ()))
        undeclared_names = {*totals.throttled, *written_names} - {*declared_names, BASE_TABLE, UNATTRIBUTED}
        return [*declared_names, *sorted(undeclared_names)]


def count_attempted_writes(writes: Mapping[str, int]) -> int:
    return sum(writes.get(outcome, 0) for outcome in WRITE_OUTCOMES)


def compute_write_share(item_count: int, writes: Mapping[str, int]) -> float | None:
    """Return `item_count` as a share of the attempts in `writes` that were not rejected, or None if there are none."""
    non_rejected_count = count_attempted_writes(writes) - writes.get("rejected", 0)
    return item_count / non_rejected_count if non_rejected_count else None


def compute_accepted_share(writes: Mapping[str, int]) -> float | None:
    return compute_write_share(writes.get("accepted", 0), writes)


def build_result(aggregator: MetricsAggregator, metadata: RunMetadata) -> saved.Result:
    scenario = metadata.scenario
    estimates = _estimate_lags(aggregator.totals, metadata)
    measurements = _build_measurements(aggregator, metadata, estimates)
    findings = [
        *aggregator.problems,
        *find_problems(measurements, estimates, aggregator.first_errors),
        *iter_notes(measurements, scenario, aggregator.first_errors),
    ]
    problems = get_finding_texts(findings, "problem")
    is_valid = not problems
    checks = []
    if scenario.thresholds:
        checks = check_measurements(measurements, scenario, scenario.thresholds, is_valid=is_valid)
    return saved.Result(
        format=saved.FORMAT_VERSION,
        run=metadata.run_id,
        started_at=metadata.started_at,
        scenario=scenario.name,
        design=metadata.scenario.design,
        seed=metadata.seed,
        valid=is_valid,
        problems=problems,
        notes=get_finding_texts(findings, "warning", "note"),
        causes=diagnose_run(measurements),
        thresholds=checks,
        versions=metadata.versions,
        findings=findings,
        overrides=metadata.overrides,
        throttling=find_throttling_periods(aggregator.throttled_spans, measurements, scenario.load_profile),
        drain_s=compute_drain_seconds(measurements, scenario, aggregator.backlog_transitions),
        **asdict(measurements),
    )


def _estimate_lags(totals: Counters, metadata: RunMetadata) -> dict[str, LagEstimate]:
    index_names = metadata.get_index_names(totals)
    if metadata.exact_lags is None:
        return {name: LagEstimate.from_probes(totals.indexes[name]) for name in index_names}
    return {name: LagEstimate.from_exact_lags(metadata.exact_lags.get(name, np.array([]))) for name in index_names}


def _build_measurements(
    aggregator: MetricsAggregator, metadata: RunMetadata, estimates: Mapping[str, LagEstimate]
) -> saved.RunMeasurements:
    totals = aggregator.totals
    scenario = metadata.scenario
    index_names = list(estimates)
    history = aggregator.get_capacity_history(scenario)
    capacity_timeline = build_capacity_timeline(aggregator, history, index_names, metadata.limit_factor)
    return saved.RunMeasurements(
        target=metadata.target,
        stopped_early=metadata.stop_reason,
        seconds=aggregator.elapsed_seconds,
        arrivals=saved.ArrivalStats(*(totals.arrivals[outcome] for outcome in ARRIVAL_OUTCOMES)),
        requests=_build_request_stats(totals),
        writes=build_write_stats(totals),
        first_throttle_s=aggregator.first_throttle_second,
        table=saved.ResourceStats(**_build_resource_fields(totals, BASE_TABLE)),
        unattributed=saved.ThrottleStats(
            totals.get_throttles_by_reason(UNATTRIBUTED), totals.refused_writes.get(UNATTRIBUTED, 0)
        ),
        indexes={name: build_index_stats(totals, name, metadata, estimates[name]) for name in index_names},
        flows={name: _build_activity_stats(totals, name) for name in scenario.flows},
        readers={name: _build_activity_stats(totals, name) for name in scenario.readers},
        counters=dict(totals.counters),
        cost=_build_cost_summary(aggregator, metadata, history),
        probe_share=metadata.probe_share,
        # The user's sample rows may be large and private, so only their files' names are kept.
        resolved_scenario={section: content for section, content in scenario.to_dict().items() if section != "rows"},
        emulator=_build_emulator_stats(aggregator, metadata) if aggregator.emulator_samples else None,
        timeline=[
            _build_timeline_interval(aggregator, metadata, index_names, bucket_index, capacity)
            for bucket_index, capacity in enumerate(capacity_timeline)
        ],
        counts=totals,
        lag_source="probes" if metadata.exact_lags is None else "model",
        starting_capacity=history.starting_capacity,
        capacity_changes=list(history.changes),
        events=aggregator.event_outcomes,
    )


def build_write_stats(totals: Counters) -> saved.WriteStats:
    return saved.WriteStats(
        attempted=count_attempted_writes(totals.writes),
        accepted_share=compute_accepted_share(totals.writes),
        **{outcome: totals.writes[outcome] for outcome in (*WRITE_OUTCOMES, "retried", "given_up")},
    )


def _compute_quantiles_ms(bucket_counts: Mapping[int, int]) -> QuantilesMs:
    return {
        name: to_milliseconds(histogram.compute_quantile(bucket_counts, probability))
        for name, probability in QUANTILES.items()
    }


def _build_request_stats(totals: Counters) -> saved.RequestStats:
    bucket_counts: dict[int, int] = defaultdict(int)
    for operation_counts in totals.latency.values():
        merge_counts(bucket_counts, operation_counts)
    by_operation = {operation: sum(operation_counts.values()) for operation, operation_counts in totals.latency.items()}
    return saved.RequestStats(
        totals.request_count,
        by_operation,
        _compute_quantiles_ms(bucket_counts),
        dict(totals.errors),
        totals.retried_requests,
    )


def _build_resource_fields(totals: Counters, resource: str) -> dict[str, Any]:
    return {
        "throttled": totals.get_throttles_by_reason(resource),
        "refused_writes": totals.refused_writes.get(resource, 0),
        "consumed": saved.CapacityStats(
            get_workload_units(totals, "read", resource), get_workload_units(totals, "write", resource)
        ),
        "probe_consumed": saved.CapacityStats(totals.get_consumed_units("read", resource, PROBE_LABEL), 0),
        "retried": saved.CapacityStats(*(totals.get_retried_units(direction, resource) for direction in DIRECTIONS)),
    }


def build_index_stats(
    totals: Counters, name: str, metadata: RunMetadata | None = None, estimate: LagEstimate | None = None
) -> saved.IndexStats:
    index_counters = totals.indexes[name]
    estimate = estimate or LagEstimate.from_probes(index_counters)
    hot_keys = sorted(index_counters.key_units.items(), key=lambda pair: -pair[1])[:_MAX_HOT_KEYS]
    # A probe's lag starts at the acknowledgement and ends when a query is sent, which leaves out one round trip.
    round_trip_ms = _build_request_stats(totals).latency_ms["p50"] or 0.0
    true_cdf = None
    if metadata and (true_lags := metadata.true_lags.get(name)):
        seconds, counts = np.array(true_lags).T
        true_cdf = LagCdf.from_exact_lags(np.maximum(0, seconds - round_trip_ms / 1000), counts)
    quantiles = QUANTILES if estimate.sample_count else {}
    return saved.IndexStats(
        **_build_resource_fields(totals, name),
        immediate={outcome: index_counters.immediate[outcome] for outcome in IMMEDIATE_OUTCOMES},
        stale_read_rate=estimate_stale_read_rate(index_counters),
        lag_ms=estimate.get_quantiles_ms(),
        lag_samples=estimate.cdf.sample_count,
        probes=dict(index_counters.probes),
        hot_keys=[saved.HotKey(key, units / index_counters.sampled_units) for key, units in hot_keys],
        lag_interval_ms={
            quantile: estimate.get_interval_ms(probability) for quantile, probability in quantiles.items()
        },
        stale_read_interval=get_stale_read_interval(index_counters, estimate.false_fresh_share),
        lag_resolution_ms=max(histogram.MIN_LAG_RESOLUTION_MS, round_trip_ms),
        lost_samples=count_lost_samples(index_counters),
        probe_share=metadata.index_probe_shares.get(name) if metadata else None,
        true_lag_ms=true_cdf.get_quantiles_ms() if true_cdf else None,
        true_stale_read_rate=round(1 - float(true_cdf.evaluate_cdf(np.zeros(1))[0]), 6) if true_cdf else None,
    )


def _build_activity_stats(totals: Counters, name: str) -> saved.ActivityStats:
    activity_counters = totals.activities[name]
    return saved.ActivityStats(
        completed=activity_counters.endings["completed"],
        rejected=activity_counters.endings["rejected"],
        failed=activity_counters.endings["failed"],
        latency_ms=_compute_quantiles_ms(activity_counters.latency),
        requests=activity_counters.requests,
        scanned=activity_counters.scanned,
        returned=activity_counters.returned,
        consumed=saved.CapacityStats(
            totals.get_consumed_units("read", label=name), totals.get_consumed_units("write", label=name)
        ),
    )


def _build_cost_summary(
    aggregator: MetricsAggregator, metadata: RunMetadata, history: CapacityHistory
) -> saved.CostSummary:
    totals, scenario, scale = aggregator.totals, metadata.scenario, metadata.target.scale
    prices = scenario.effective_prices
    seconds = min(aggregator.elapsed_seconds, scenario.load_profile.seconds or inf)
    recurring_cost = replace(
        compute_on_demand_cost(aggregator, history, prices),
        probes=0.0,
        provisioned_hours=compute_capacity_cost(history, prices, seconds) * scale,
    )
    load_cost = replace(
        recurring_cost.multiply(1 / scale),
        warm_throughput=compute_warming_cost(aggregator, scenario),
        backfill=metadata.cost.backfill
        if metadata.cost
        else compute_backfill_cost(aggregator, history, scenario) / scale,
    )
    started_count = totals.arrivals["started"]
    finished_count = sum(sum(totals.activities[name].endings.values()) for name in scenario.flows)
    per_million_arrivals = None
    # Unfinished flows would understate the cost by their remaining steps.
    if started_count and finished_count == started_count:
        per_million_arrivals = recurring_cost.total / started_count * 1e6
    return saved.CostSummary(per_million_arrivals, prices, metadata.cost, load_cost)


def _build_timeline_interval(
    aggregator: MetricsAggregator,
    metadata: RunMetadata,
    index_names: list[str],
    bucket_index: int,
    capacity: CapacityByResource,
) -> saved.TimelineInterval:
    bucket = aggregator.buckets[bucket_index]
    start = bucket_index * aggregator.bucket_seconds

    def build_index_interval(name: str) -> saved.IndexTimelineInterval:
        brackets = bucket.brackets[name]
        lag_ms, sample_count = estimate_quantiles(brackets, max_iterations=100)
        if metadata.exact_lags is None:
            stale_read_rate = estimate_stale_read_rate(IndexCounters(bucket.immediate[name], bucket.probes[name]))
        else:
            # The model reports a lag when the write leaves the backlog. Only `brackets` is keyed by the write's time.
            stale_read_rate = 1 - brackets.get(histogram.ZERO_LAG_INTERVAL, 0) / sample_count if sample_count else None
        max_stale_age = round(aggregator.max_stale_ages_by_bucket[bucket_index].get(name, 0.0), 3)
        return saved.IndexTimelineInterval(lag_ms, sample_count, stale_read_rate, max_stale_age)

    return saved.TimelineInterval(
        start=start,
        seconds=min(aggregator.bucket_seconds, aggregator.elapsed_seconds - start),
        arrivals=bucket.arrivals["planned"],
        dropped=bucket.arrivals["dropped"],
        requests=bucket.request_count,
        writes_attempted=count_attempted_writes(bucket.writes),
        writes_accepted=bucket.writes["accepted"],
        throttled=dict(bucket.throttled),
        indexes={name: build_index_interval(name) for name in index_names},
        capacity=capacity,
        writes_retried=bucket.writes["retried"],
        writes_conflicted=bucket.writes["conflicted"],
    )


def _build_emulator_stats(aggregator: MetricsAggregator, metadata: RunMetadata) -> saved.EmulatorStats:
    samples = [(seconds, get_stats_by_resource(stats)) for seconds, stats in aggregator.emulator_samples]
    intervals = [(before, after) for before, after in pairwise(samples) if after[0] > before[0]]
    usage_by_resource = {resource: saved.PartitionUsage([], {}) for resource in samples[-1][1]}
    for interval_index, ((start, before), (end, after)) in enumerate(intervals):
        for resource, usage in usage_by_resource.items():
            # An index may have been added during the run.
            previous = before.get(resource, _NO_USAGE)
            current = after.get(resource, _NO_USAGE)
            usage.backlog_units.append(round(current["backlog_units"], 1))
            previous_units = {partition["id"]: partition["write"] for partition in previous["partitions"]}
            for partition in current["partitions"]:
                rates = usage.write_units_per_second.setdefault(partition["id"], [0.0] * len(intervals))
                units = max(0, partition["write"] - previous_units.get(partition["id"], 0))
                rates[interval_index] = round(units / (end - start), 1)
    times = [round(after[0], 2) for _, after in intervals]
    return saved.EmulatorStats(metadata.assumptions, aggregator.emulator_samples[-1][1], times, usage_by_resource)
