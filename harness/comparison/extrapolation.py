"""Extrapolates the reads, costs and counters of a scaled simulation to full scale."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from harness.comparison.candidates import find_full_scan_readers
from harness.comparison.demand import CapacityDemand
from harness.dynamodb.prices import is_on_demand
from harness.dynamodb.values import Json
from harness.results.comparison import ActivityMetrics
from harness.results.run import ActivityStats, Result
from harness.scenario.model.scenario import Scenario


def compute_per_execution_metrics(activity: ActivityStats) -> ActivityMetrics:
    execution_count = activity.finished_count

    def compute_mean(total: float) -> float | None:
        return total / execution_count if execution_count else None

    return ActivityMetrics(
        served_share=compute_mean(execution_count - activity.failed),
        latency_ms=activity.latency_ms,
        requests=compute_mean(activity.requests),
        scanned=compute_mean(activity.scanned),
        returned=compute_mean(activity.returned),
        read_units=compute_mean(activity.consumed.read),
        write_units=compute_mean(activity.consumed.write),
    )


def extrapolate_reader_metrics(
    result: Result, name: str, scenario: Scenario, demand: CapacityDemand
) -> ActivityMetrics:
    """Return the full-scale metrics of reader `name`. On a scaled table, scans and queries read fewer entries."""
    metrics = compute_per_execution_metrics(result.readers[name])
    factor = result.target.scale
    if factor == 1 or not metrics.requests:
        return metrics
    if name in find_full_scan_readers(scenario):
        # The last page is half full on average, at any scale.
        page_count = (metrics.requests - 0.5) / factor + 0.5
        latency = {quantile: ms and ms * page_count / metrics.requests for quantile, ms in metrics.latency_ms.items()}
        scaled_fields = {
            field_name: getattr(metrics, field_name) / factor for field_name in ("scanned", "returned", "read_units")
        }
        return replace(metrics, requests=page_count, latency_ms=latency, **scaled_fields)
    if name in demand.readers and metrics.served_share == 1:
        full_scale_metrics = compute_per_execution_metrics(demand.readers[name])
        if (full_scale_metrics.read_units or 0) > (metrics.read_units or 0):
            return replace(full_scale_metrics, served_share=metrics.served_share, latency_ms=metrics.latency_ms)
    return metrics


def _iter_table_periods(result: Result, scenario: Scenario) -> Iterator[tuple[float, float, Json]]:
    """Yield the start, the end and the table definition of each period between the completed events of the load."""
    seconds = scenario.load_profile.seconds
    change_times = sorted(min(event.completed_at, seconds) for event in result.events if event.completed_at is not None)
    periods = pairwise([0.0, *change_times, seconds])
    for (start, end), definition in zip(periods, scenario.get_table_definitions(), strict=False):
        yield start, end, definition


def count_reader_executions(result: Result, scenario: Scenario, name: str, *, on_demand_only: bool = False) -> float:
    """Return the full-scale number of reads of reader `name`, which reads only while its index exists."""
    reader = scenario.readers[name]
    read_count = 0.0
    for start, end, definition in _iter_table_periods(result, scenario):
        global_names = [index["IndexName"] for index in definition.get("GlobalSecondaryIndexes") or ()]
        is_readable = reader.read.index in global_names or reader.read.index not in scenario.index_names
        if is_readable and (is_on_demand(definition) or not on_demand_only):
            read_count += reader.count_reads(end) - reader.count_reads(start)
    return read_count


def _compute_missing_read_cost(result: Result, scenario: Scenario, demand: CapacityDemand) -> float:
    """Return the dollars by which the on-demand reads of `result` fall short of their full-scale cost, when scaled."""
    factor, cost = result.target.scale, result.cost
    expected_units = factor * sum(
        count_reader_executions(result, scenario, name, on_demand_only=True)
        * (extrapolate_reader_metrics(result, name, scenario, demand).read_units or 0)
        for name in scenario.readers
    )
    reader_units = sum(reader.consumed.read for reader in result.readers.values())
    billed_dollars = cost.prices.get_request_cost(reader_units, 0) * is_on_demand(scenario.table.to_definition())
    if cost.load and reader_units:
        # Events may switch the billing mode, so only a part of the reads is billed.
        flow_units = sum(flow.consumed.read for flow in result.flows.values())
        billed_dollars = cost.load.reads * factor * reader_units / (reader_units + flow_units)
    return cost.prices.get_request_cost(expected_units, 0) - billed_dollars


def extrapolate_result(result: Result, scenario: Scenario, demand: CapacityDemand) -> Result:
    """Return `result` with its costs and its counters at full scale, for checking goals."""
    factor = result.target.scale
    cost = result.cost
    if factor == 1:
        return result
    missing_dollars = _compute_missing_read_cost(result, scenario, demand)
    if cost.per_million_arrivals is not None:
        per_million_arrivals = cost.per_million_arrivals + missing_dollars / result.arrivals.started * 1e6
        cost = replace(cost, per_million_arrivals=per_million_arrivals)
    if cost.load:
        cost = replace(cost, load=replace(cost.load, reads=cost.load.reads + missing_dollars / factor))
    return replace(result, cost=cost, counters={name: round(count / factor) for name, count in result.counters.items()})
