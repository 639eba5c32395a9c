"""Aggregates the runs of one design into its metrics at full scale."""

from collections.abc import Iterable, Sequence
from math import inf
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from harness.comparison.candidates import Candidate
from harness.comparison.contention import mask_unknown_latency
from harness.comparison.extrapolation import (
    compute_per_execution_metrics,
    count_reader_executions,
    extrapolate_reader_metrics,
    extrapolate_result,
)
from harness.comparison.goals import get_goals, get_worst_checks
from harness.comparison.max_rate import MaxRateEstimate
from harness.dynamodb.throttles import BASE_TABLE
from harness.measure.estimates import ConfidenceInterval, QuantilesMs
from harness.measure.findings import Finding, get_finding_texts
from harness.report.formatting import format_number
from harness.results.anomalies import find_unchecked_duplicates
from harness.results.comparison import ActivityMetrics, DesignMetrics, IndexMetrics, MetricRange
from harness.results.drain import compute_drain_seconds
from harness.results.run import Result
from harness.scenario.model.scenario import Scenario
from harness.units import QUANTILES

_ACTIVITY_FIELDS = ("served_share", "requests", "scanned", "returned", "read_units", "write_units")

type _MetricValue = float | None


def _get_complete_values(values: Iterable[_MetricValue]) -> list[float]:
    """Return all of `values`, or an empty list if any of them is None."""
    values = list(values)
    known_values = [value for value in values if value is not None]
    return known_values if len(known_values) == len(values) else []


def _compute_mean(values: Iterable[_MetricValue]) -> _MetricValue:
    known_values = _get_complete_values(values)
    return fmean(known_values) if known_values else None


def _compute_max(values: Iterable[_MetricValue]) -> _MetricValue:
    return max(_get_complete_values(values), default=None)


def _compute_ratio(numerator: float, denominator: float) -> _MetricValue:
    return numerator / denominator if denominator else None


def _compute_run_metrics(
    result: Result, scenario: Scenario, readers: dict[str, ActivityMetrics]
) -> dict[str, _MetricValue]:
    """Return the scalar metrics of one run, by their field name in DesignMetrics."""
    indexes = result.indexes.values()
    table_units = result.table.consumed.write
    index_units = sum(index.consumed.write for index in indexes)
    sampled_indexes = [index for index in indexes if any(index.immediate.values())]
    read_counts = {
        name: count_reader_executions(result, scenario, name)
        for name, reader in readers.items()
        if reader.requests is not None
    }

    def compute_per_read(field_name: str) -> _MetricValue:
        return _compute_ratio(
            sum(getattr(readers[name], field_name) * count for name, count in read_counts.items()),
            sum(read_counts.values()),
        )

    return {
        "accepted_share": result.writes.accepted_share,
        "stale_read_rate": _compute_max(index.stale_read_rate for index in sampled_indexes),
        "lag_p50_ms": _compute_max(index.lag_ms["p50"] for index in sampled_indexes),
        "lag_p99_ms": _compute_max(index.lag_ms["p99"] for index in sampled_indexes),
        "first_throttle_s": result.first_throttle_s,
        # A result of an earlier version has no drain time.
        "drain_s": compute_drain_seconds(result, scenario) if result.drain_s is None else result.drain_s,
        "write_amplification": _compute_ratio(table_units + index_units, table_units),
        "read_fan_out": compute_per_read("requests"),
        "read_units": compute_per_read("read_units"),
        "read_latency_ms": _compute_max(readers[name].latency_ms["p99"] for name in read_counts),
        "flow_latency_ms": result.max_flow_latency_ms,
        "cost_per_million": result.cost.per_million_arrivals,
        "completed_share": result.completed_share,
        "lost_flows": result.lost_flow_count,
        "conflict_share": _compute_ratio(result.writes.conflicted, result.writes.non_rejected_count),
        "retry_load": result.retry_load,
        "load_cost": result.cost.load.total if result.cost.load else None,
    }


def _average_quantiles(runs: Sequence[QuantilesMs]) -> QuantilesMs:
    return {quantile: _compute_mean(run[quantile] for run in runs) for quantile in QUANTILES}


def _average_activity_metrics(runs: Sequence[ActivityMetrics]) -> ActivityMetrics:
    means = {field_name: _compute_mean(getattr(run, field_name) for run in runs) for field_name in _ACTIVITY_FIELDS}
    return ActivityMetrics(latency_ms=_average_quantiles([run.latency_ms for run in runs]), **means)


def _merge_intervals(intervals: Sequence[ConfidenceInterval | None]) -> ConfidenceInterval | None:
    if not (known_intervals := [interval for interval in intervals if interval]):
        return None
    low = min(interval.low for interval in known_intervals)
    high = _compute_max(interval.high for interval in known_intervals)
    return ConfidenceInterval(low, high)


def _summarize_index(results: Sequence[Result], index_name: str) -> IndexMetrics:
    runs = [(result, result.indexes[index_name]) for result in results if index_name in result.indexes]
    intervals = {
        quantile: _merge_intervals([index.lag_interval_ms.get(quantile) for _, index in runs]) for quantile in QUANTILES
    }
    return IndexMetrics(
        stale_read_rate=_compute_mean(index.stale_read_rate for _, index in runs),
        lag_ms=_average_quantiles([index.lag_ms for _, index in runs]),
        lag_samples=sum(index.lag_samples for _, index in runs),
        refused_share=fmean(index.refused_writes / max(1, result.writes.non_rejected_count) for result, index in runs),
        write_units_per_arrival=_compute_mean(
            _compute_ratio(index.consumed.write, result.arrivals.started) for result, index in runs
        ),
        lag_interval_ms={quantile: interval for quantile, interval in intervals.items() if interval},
        stale_read_interval=_merge_intervals([index.stale_read_interval for _, index in runs]),
        lag_resolution_ms=max(index.lag_resolution_ms for _, index in runs),
    )


def _collect_findings(results: Sequence[Result]) -> list[Finding]:
    """Return one problem or warning for each code and resource. The comparison reports guessed values once."""
    findings = [finding for result in results for finding in result.findings]
    stop_reasons = (result.stopped_early for result in results if result.stopped_early)
    findings += [Finding("stopped_early", "problem", f"a run stopped early: {reason}") for reason in stop_reasons]
    findings_by_key: dict[tuple[str, str, str | None], Finding] = {}
    for finding in findings:
        if finding.severity != "note" and finding.code != "guessed_values":
            findings_by_key.setdefault((finding.severity, finding.code, finding.resource), finding)
    return list(findings_by_key.values())


def _compute_reader_write_ratios(result: Result) -> dict[str, float]:
    """Return, by resource that readers wrote to, their write units for each write unit of the flows."""
    ratios = {}
    for resource in (BASE_TABLE, *result.indexes):
        reader_units, flow_units = (
            sum(result.counts.get_consumed_units("write", resource, name) for name in names)
            for names in (result.readers, result.flows)
        )
        if reader_units and flow_units:
            ratios[resource] = reader_units / flow_units
    return ratios


class DesignEvaluation(NamedTuple):
    candidate: Candidate
    metrics: DesignMetrics
    rate_estimate: MaxRateEstimate

    def with_findings(self, findings: Iterable[Finding]) -> DesignEvaluation:
        return self._replace(metrics=replace(self.metrics, findings=[*self.metrics.findings, *findings]))


def evaluate_design(candidate: Candidate, runs: Sequence[Result], rate_estimate: MaxRateEstimate) -> DesignEvaluation:
    """Aggregate the `runs` of `candidate`, and check them against its goals."""
    scenario = candidate.scenario
    demand = rate_estimate.demand
    reader_write_ratios = _compute_reader_write_ratios(runs[0])
    rate_estimate = rate_estimate.with_reader_writes(reader_write_ratios)
    results = [extrapolate_result(run, scenario, demand) for run in runs]
    readers_by_run = [
        {name: extrapolate_reader_metrics(run, name, scenario, demand) for name in run.readers} for run in runs
    ]
    metrics_by_run = [
        _compute_run_metrics(result, scenario, readers) for result, readers in zip(results, readers_by_run, strict=True)
    ]
    values_by_metric = {name: [metrics[name] for metrics in metrics_by_run] for name in metrics_by_run[0]}
    # A run that was never throttled has no first throttle. That must not make the mean unknown.
    values_by_metric["first_throttle_s"] = [
        seconds for seconds in values_by_metric["first_throttle_s"] if seconds is not None
    ]
    means = {name: _compute_mean(values) for name, values in values_by_metric.items()}

    counters = {name: [result.counters.get(name, 0) for result in results] for name in results[0].counters}
    known_values = {name: [value for value in values if value is not None] for name, values in values_by_metric.items()}
    known_values |= {f"counters.{name}": [*map(float, counts)] for name, counts in counters.items()}
    max_rate = round(rate_estimate.rate, 1) if rate_estimate.rate < inf else None
    if max_rate is not None:
        seed_rates = [round(rate_estimate.get_seed_rate(seed), 1) for seed in rate_estimate.constraint_by_seed]
        known_values["max_rate"] = [max_rate, *seed_rates]
    checks = mask_unknown_latency(get_worst_checks(results, scenario), results)
    findings = _collect_findings(results)
    mean_counters = {name: fmean(counts) for name, counts in counters.items()}
    for name in find_unchecked_duplicates(mean_counters, scenario, get_goals(scenario)[0]):
        text = f"{format_number(mean_counters[name])} {name} in a run, and no goal limits that counter."
        findings.append(Finding("unlimited_duplicates", "warning", text))
    if reader_write_ratios:
        text = (
            "Its sustained rate counts the readers' writes in the same proportion and on the same keys as the flows'. "
            "It is too high if items were left unswept when the load ended."
        )
        findings.append(Finding("reader_writes", "warning", text))
    problems = get_finding_texts(findings, "problem")
    design_metrics = DesignMetrics(
        name=candidate.name,
        description=candidate.description,
        passed=not problems and all(check.held for check in checks),
        checks=checks,
        valid=not problems,
        problems=problems,
        max_rate=max_rate,
        limit=rate_estimate.limit,
        **means,
        counters=mean_counters,
        spread={name: MetricRange(min(values), max(values)) for name, values in known_values.items() if values},
        indexes={name: _summarize_index(results, name) for result in results for name in result.indexes},
        flows={
            name: _average_activity_metrics([compute_per_execution_metrics(run.flows[name]) for run in runs])
            for name in runs[0].flows
        },
        readers={
            name: _average_activity_metrics([readers[name] for readers in readers_by_run]) for name in readers_by_run[0]
        },
        runs=len(runs),
        result=sorted(runs, key=lambda run: run.writes.accepted_share or 0)[len(runs) // 2],
        findings=findings,
    )
    return DesignEvaluation(candidate, design_metrics, rate_estimate)
