"""Build the Prometheus metrics of a live or saved run, and of the designs in a comparison."""

from collections.abc import Iterable, Mapping
from itertools import product

from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED
from harness.dynamodb.throughput import DIRECTIONS
from harness.measure.cost import get_workload_units
from harness.measure.counters import ARRIVAL_OUTCOMES, Counters
from harness.measure.estimates import QuantilesMs, estimate_stale_read_rate
from harness.prometheus.builder import MetricsBuilder, add_probe_metrics, add_request_metrics
from harness.results.builder import compute_accepted_share, compute_write_share
from harness.results.comparison import Comparison
from harness.results.run import Result
from harness.results.verdict import classify_run
from harness.scenario.workload.session import FlowOutcome

METRIC_PREFIX = "gsi_"
_SEVERITY_VALUES = {"good": 0, "warn": 1, "bad": 2}


def _add_summary_metrics(
    builder: MetricsBuilder,
    target_type: str,
    is_valid: bool | None,
    accepted_ratio: float | None,
    amplification: float | None,
    cost: float | None,
) -> None:
    builder.add_gauge("run_info", "A run, and the type of target that its metrics come from.", 1, target=target_type)
    builder.add_gauge("run_valid", "1 if the run can be trusted, 0 if not, NaN until it has ended.", is_valid)
    builder.add_gauge("accepted_ratio", "Share of the whole run's writes that were accepted.", accepted_ratio)
    help_text = "Write units of the table and its indexes per write unit of the table."
    builder.add_gauge("write_amplification_ratio", help_text, amplification)
    builder.add_gauge("cost_per_million_arrivals_dollars", "Probes left out; NaN until the run has ended.", cost)


def _add_flow_summary_metrics(
    builder: MetricsBuilder,
    completed_ratio: float | None = None,
    latency_ms: float | None = None,
    lost_count: float | None = None,
    load_cost: float | None = None,
) -> None:
    help_text = "Share of the finished flows that did not fail; NaN until the run has ended."
    builder.add_gauge("completed_ratio", help_text, completed_ratio)
    help_text = "The slowest flow's p99, without its wait steps; NaN until the run has ended."
    builder.add_gauge("flow_latency_p99_seconds", help_text, None if latency_ms is None else latency_ms / 1000)
    builder.add_gauge("lost_flows", "Flows that failed, at full scale; NaN until the run has ended.", lost_count)
    help_text = "What the whole load would cost in production; NaN until the run has ended."
    builder.add_gauge("load_cost_dollars", help_text, load_cost)


def _add_result_flow_metrics(builder: MetricsBuilder, result: Result) -> None:
    _add_flow_summary_metrics(
        builder,
        completed_ratio=result.completed_share,
        latency_ms=result.max_flow_latency_ms,
        lost_count=result.lost_flow_count,
        load_cost=result.cost.load.total if result.cost.load else None,
    )


def _add_flow_counts(builder: MetricsBuilder, counters: Counters, flow_names: Iterable[str]) -> None:
    for flow, outcome in product(flow_names, FlowOutcome):
        activity = counters.activities.get(flow)
        count = activity.endings.get(outcome, 0) if activity else 0
        builder.add_counter(
            "flows", "Flows that ended. A failed flow is lost.", count, flow=flow, outcome=outcome.value
        )


def _add_demand_metrics(builder: MetricsBuilder, counters: Counters, index_names: list[str]) -> None:
    builder.add_counter("retried_requests", "Requests that repeated an earlier attempt.", counters.retried_requests)
    for resource, direction in product((BASE_TABLE, *index_names), DIRECTIONS):
        labels = {"index": resource, "direction": direction}
        help_text = "Capacity units that first attempts asked for, throttled or not, probes included."
        units = counters.get_demand_units(direction, resource)
        builder.add_counter("demand_capacity_units", help_text, units, **labels)
        help_text = "Capacity units that retries asked for, throttled or not."
        units = counters.get_retried_units(direction, resource)
        builder.add_counter("retried_capacity_units", help_text, units, **labels)


def _add_index_summary_metrics(
    builder: MetricsBuilder, index: str, lag_ms: QuantilesMs, stale_ratio: float | None, throttled_ratio: float | None
) -> None:
    help_text = "Lag over the whole run, by Turnbull's estimator; NaN where too few probes saw their write to tell."
    builder.add_quantiles("propagation_lag_quantile_seconds", help_text, lag_ms, index=index)
    help_text = "Share of the whole run's immediate reads that were stale."
    builder.add_gauge("stale_read_ratio", help_text, stale_ratio, index=index)
    help_text = "Share of the table's writes that were throttled because of this index."
    builder.add_gauge("refused_ratio", help_text, throttled_ratio, index=index)


def add_run_metrics(
    builder: MetricsBuilder,
    counters: Counters,
    seconds: int,
    target_type: str,
    flow_names: Iterable[str],
    lag_ms: Mapping[str, QuantilesMs],
    max_stale_ages: Mapping[str, float],
    result: Result | None = None,
) -> None:
    """Add the metrics of a run. `lag_ms` must have every index of the table; `result` is None until the run ends."""
    index_names = list(lag_ms)
    table_units = get_workload_units(counters, "write", BASE_TABLE)
    _add_summary_metrics(
        builder,
        target_type,
        is_valid=result.valid if result else None,
        accepted_ratio=compute_accepted_share(counters.writes),
        amplification=get_workload_units(counters, "write") / table_units if table_units else None,
        cost=result.cost.per_million_arrivals if result else None,
    )
    if result:
        verdict = classify_run(result)
        help_text = "The verdict of a run that has ended: 0 green, 1 amber, 2 red."
        builder.add_gauge("run_severity", help_text, _SEVERITY_VALUES[verdict.severity], verdict=verdict.label)
        _add_result_flow_metrics(builder, result)
    else:
        _add_flow_summary_metrics(builder)
    builder.add_counter("run_seconds", "Seconds of the run that the other counters cover.", seconds)
    for outcome in ARRIVAL_OUTCOMES:
        count = counters.arrivals.get(outcome, 0)
        builder.add_counter("arrivals", "Planned = started + dropped.", count, outcome=outcome)
    _add_flow_counts(builder, counters, flow_names)
    add_request_metrics(builder, counters, index_names)
    _add_demand_metrics(builder, counters, index_names)
    for resource in (BASE_TABLE, *index_names, UNATTRIBUTED):
        help_text = "Items throttled, by the index or table that caused it."
        builder.add_counter("refused_writes", help_text, counters.refused_writes.get(resource, 0), index=resource)
    for index in index_names:
        add_probe_metrics(builder, counters, index, max_stale_ages.get(index, 0.0))
        stale_ratio = estimate_stale_read_rate(counters.get_index_counters(index))
        throttled_ratio = compute_write_share(counters.refused_writes.get(index, 0), counters.writes)
        _add_index_summary_metrics(builder, index, lag_ms[index], stale_ratio, throttled_ratio)


def add_result_metrics(builder: MetricsBuilder, result: Result) -> None:
    builder.labels = {"run": result.run, "scenario": result.scenario, "design": result.design}
    builder.labels["table"] = result.target.table
    lag_ms = {name: index.lag_ms for name, index in result.indexes.items()}
    add_run_metrics(builder, result.counts, result.seconds, result.target.kind, result.flows, lag_ms, {}, result)


def add_comparison_metrics(builder: MetricsBuilder, comparison: Comparison) -> None:
    """Add each design's means over the seeds. Counters are left out, because they can be those of a scaled-down run."""
    for design in comparison.designs:
        builder.labels = {"run": comparison.run, "scenario": comparison.scenario, "design": design.name}
        builder.labels["table"] = design.result.target.table
        summary_values = (design.accepted_share, design.write_amplification, design.cost_per_million)
        _add_summary_metrics(builder, comparison.target, design.valid, *summary_values)
        flow_values = (design.completed_share, design.flow_latency_ms, design.lost_flows, design.load_cost)
        _add_flow_summary_metrics(builder, *flow_values)
        builder.add_gauge("design_rank", "Rank in a comparison, from 1.", design.rank)
        builder.add_gauge("design_passed", "1 if the design met every goal of the comparison.", design.passed)
        help_text = "The highest rate that the design sustains."
        builder.add_gauge("design_max_arrivals_per_second", help_text, design.max_rate)
        for name, index in design.indexes.items():
            _add_index_summary_metrics(builder, name, index.lag_ms, index.stale_read_rate, index.refused_share)
