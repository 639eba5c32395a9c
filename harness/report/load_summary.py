"""Build the statements that summarize how a load unfolded. Each appears only if it applies to the run."""

from collections import defaultdict
from collections.abc import Iterator

from harness.dynamodb.throughput import DIRECTIONS
from harness.report import capacity_text
from harness.report.cost_text import describe_load_cost
from harness.report.formatting import format_duration_with_seconds, format_latency, format_share
from harness.report.statements import Statement
from harness.results.comparison import Comparison, DesignSummary
from harness.results.flow_limits import format_completed_share
from harness.results.run import Result
from harness.results.scaling import to_full_scale

MIN_DRAIN_SECONDS = 1
"""The backlog is sampled at most once a second, so a shorter time to drain is not reported."""
_MAX_DESCRIBED_EVENTS = 10
COMPLETION_METRICS = ("completed_share", "flow_latency")


def _has_completion_limits(result: Result) -> bool:
    """Return True if the scenario's goals or thresholds limit the completed share or the flow latency."""
    sections = (result.resolved_scenario.get(section) or {} for section in ("goals", "thresholds"))
    return any(section.get(limit) for section in sections for limit in COMPLETION_METRICS)


def format_completion(result: Result) -> str:
    """Format the share of flows that ended without failing. At least one flow of `result` must have ended."""
    return f"{format_completed_share(result.completed_share or 0)} completed"


def _iter_capacity_statements(result: Result) -> Iterator[Statement]:
    if text := capacity_text.describe_starting_capacity(result):
        yield Statement(f"{text}.", "Start")
    # Events that did not complete are listed in any case.
    omitted_events = [outcome for outcome in result.events[_MAX_DESCRIBED_EVENTS:] if outcome.completed_at is not None]
    for outcome in result.events:
        if outcome not in omitted_events:
            text = capacity_text.describe_event(outcome)
            yield Statement(f"{text}.", "Event", "warn" if outcome.completed_at is None else None)
    if omitted_events:
        yield Statement(f"{len(omitted_events)} more completed.", "Events")
    if text := capacity_text.describe_auto_scaling(result):
        yield Statement(f"{text}.", "Scaling steps")
    for text in capacity_text.list_throttling_descriptions(result.throttling):
        yield Statement(f"{text}.", "Throttling", "warn")


def _describe_flows(result: Result) -> str:
    text = f"{format_completion(result)}, {result.lost_flow_count:,} lost"
    latencies_ms = [latency for flow in result.flows.values() if (latency := flow.latency_ms["p99"]) is not None]
    if latencies_ms:
        subject = "the slowest flow's p99 latency" if len(latencies_ms) > 1 else "p99 latency"
        text += f"; {subject} is {format_latency(max(latencies_ms))}"
        text += ", without the lost ones" if result.lost_flow_count else ""
    return f"{text}."


def _describe_retry_load(result: Result) -> str:
    phrases = [f"{format_share(result.retry_load)} to the requests"]
    for direction in DIRECTIONS:
        rates = [
            (rates_by_direction[direction], interval.seconds)
            for interval in result.timeline
            for rates_by_direction in interval.capacity.values()
            if direction in rates_by_direction
        ]
        demand_units = sum(rate.demand * seconds for rate, seconds in rates)
        retried_units = sum(rate.retried * seconds for rate, seconds in rates)
        if demand_units and retried_units:
            phrases.append(f"{format_share(retried_units / demand_units)} to the demand for {direction} units")
    return f"{result.requests.retried:,} retries added {' and '.join(phrases)}."


def _iter_outcome_statements(result: Result) -> Iterator[Statement]:
    writes = result.writes
    if writes.conflicted:
        share = format_share(writes.conflicted / writes.non_rejected_count)
        text = f"{writes.conflicted:,} writes ({share}) failed because a concurrent transaction held an item."
        yield Statement(text, "Transaction conflicts", "warn")
    if result.requests.retried:
        yield Statement(_describe_retry_load(result), "Retry load")
    is_completion_relevant = result.lost_flow_count or result.requests.retried or _has_completion_limits(result)
    if result.finished_flow_count and is_completion_relevant:
        yield Statement(_describe_flows(result), "Flows", "warn" if result.lost_flow_count else None)


def _iter_drain_statements(drain_seconds: float | None) -> Iterator[Statement]:
    if drain_seconds and drain_seconds >= MIN_DRAIN_SECONDS:
        text = f"the index backlog was empty {format_duration_with_seconds(drain_seconds)} after the peak ended."
        yield Statement(text, "Time to drain")


def _iter_cost_statements(result: Result) -> Iterator[Statement]:
    if text := describe_load_cost(result):
        yield Statement(text, "Cost of the load")


def list_load_statements(result: Result) -> list[Statement]:
    """Return the summary of a run. `result` must be as it was saved, not converted to full scale."""
    result = to_full_scale(result)
    return [
        *_iter_capacity_statements(result),
        *_iter_outcome_statements(result),
        *_iter_drain_statements(result.drain_s),
        *_iter_cost_statements(result),
    ]


def _list_design_statements(design: DesignSummary, comparison: Comparison) -> list[Statement]:
    result = to_full_scale(design.result)
    notes = [
        Statement(finding.text, "Note")
        for finding in dict.fromkeys([*design.findings, *result.findings])
        if finding.code == "scaling_delays" and finding not in comparison.findings
    ]
    return [*_iter_capacity_statements(result), *_iter_drain_statements(result.drain_s), *notes]


def _has_full_scale_cost(design: DesignSummary) -> bool:
    """Return False if the median run's cost lacks the reads that the comparison extrapolated to full scale."""
    cost = design.result.cost.load
    cost_range = design.spread.get("load_cost")
    return not cost or not cost_range or cost_range.low * 0.999 <= cost.total <= cost_range.high * 1.001


def build_design_load_statements(comparison: Comparison) -> dict[str, list[Statement]]:
    """Return the summary of each design's median run by design name, or {} if only costs would be listed.

    Completion, conflicts and retries are left to the comparison's tables, which have their means over the seeds.
    """
    statements = {design.name: _list_design_statements(design, comparison) for design in comparison.designs}
    if not any(statements.values()):
        return {}
    for design in comparison.designs:
        if _has_full_scale_cost(design):
            statements[design.name] += _iter_cost_statements(design.result)
    return {name: design_statements for name, design_statements in statements.items() if design_statements}


def merge_equal_designs(statements_by_design: dict[str, list[Statement]]) -> dict[str, tuple[Statement, ...]]:
    """Return each distinct list of statements once, by the joined names of the designs that have it."""
    names_by_statements = defaultdict(list)
    for name, statements in statements_by_design.items():
        names_by_statements[tuple(statements)].append(name)
    return {", ".join(names): statements for statements, names in names_by_statements.items()}
