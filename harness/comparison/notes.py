"""Builds the notes and warnings of a comparison that apply to simulated, live and saved runs alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.comparison.advice import join_names
from harness.comparison.aggregation import DesignEvaluation
from harness.comparison.candidates import reads_all_pages
from harness.comparison.goals import format_goals, get_goals
from harness.measure.findings import Finding
from harness.report.formatting import format_duration
from harness.results.notes import find_guessed_values


def _iter_goal_findings(evaluations: Sequence[DesignEvaluation]) -> Iterator[Finding]:
    """Yield a warning if a design's goals differ from those of the first, which the comparison shows."""
    baseline, *other_candidates = (evaluation.candidate for evaluation in evaluations)
    baseline_goals, _ = get_goals(baseline.scenario)
    names_by_goals = defaultdict(list)
    for candidate in other_candidates:
        goals, _ = get_goals(candidate.scenario)
        if goals.model_dump() != baseline_goals.model_dump():
            names_by_goals[format_goals(goals)].append(candidate.name)
    for goals_text, names in names_by_goals.items():
        text = f"The goals shown are those of {baseline.name}. For {join_names(names)} they differ: {goals_text}."
        yield Finding("goals_differ", "warning", text)


def _iter_load_findings(evaluations: Sequence[DesignEvaluation]) -> Iterator[Finding]:
    """Yield a warning for auto scaling or events that the load does not exercise, as after --rate or --time."""
    candidates = [evaluation.candidate for evaluation in evaluations]
    profile = candidates[0].scenario.load_profile
    steady_names = [
        candidate.name
        for candidate, metrics, _ in evaluations
        if candidate.scenario.has_auto_scaling
        and any(state.demand for states in metrics.result.starting_capacity.values() for state in states.values())
        and not metrics.result.capacity_changes
    ]
    if steady_names and profile.start_rate == profile.peak_rate:
        text = (
            f"The load starts at its peak, so {join_names(steady_names)} ran with the capacity that auto scaling "
            "reaches at that rate. To see it catch up, give the scenario a lower first stage."
        )
        yield Finding("scaled_from_start", "warning", text)
    late_names = [
        candidate.name
        for candidate in candidates
        if any(event.at >= profile.seconds for event in candidate.scenario.events)
    ]
    if late_names:
        text = f"Events of {join_names(late_names)} were not sent: the load ends at {format_duration(profile.seconds)}."
        yield Finding("events_after_load", "warning", text)


def iter_findings(evaluations: Sequence[DesignEvaluation]) -> Iterator[Finding]:
    scenarios = [evaluation.candidate.scenario for evaluation in evaluations]
    designs = [evaluation.metrics for evaluation in evaluations]
    yield from find_guessed_values(*scenarios)
    yield from _iter_goal_findings(evaluations)
    yield from _iter_load_findings(evaluations)
    if any(design.runs == 1 for design in designs):
        yield Finding("single_run", "note", "One run of a design shows no spread, so a difference may be random.")
    if any(design.passed and 0 in design.counters.values() for design in designs):
        text = "A count of 0 shows only that it did not happen in these runs; a rare race needs a longer one to show."
        yield Finding("zero_count", "warning", text)
    unbounded_readers = {
        name for scenario in scenarios for name, reader in scenario.readers.items() if reads_all_pages(reader)
    }
    if unbounded_readers:
        names_text = join_names([repr(name) for name in sorted(unbounded_readers)])
        text = f"Sustained rates leave out {names_text} in designs where it reads every page."
        yield Finding("unbounded_reader", "note", text)
    warm_throughput_cost = max(
        scenario.effective_prices.get_warm_throughput_cost(*scenario.get_table_definitions()) for scenario in scenarios
    )
    text = f"Costs are at the prices of {scenarios[0].effective_prices.as_of}. They leave out storage and any probes."
    if warm_throughput_cost:
        text += (
            f" A one-time charge of up to ${warm_throughput_cost:,.2f} for warm throughput counts in the cost of the "
            "whole load, but not in that of a million arrivals."
        )
    if any(scenario.has_auto_scaling or scenario.events for scenario in scenarios):
        text += " Provisioned capacity is counted by the second until the load ends, although it may stay raised."
    yield Finding("prices", "note", text)
