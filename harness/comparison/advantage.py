"""Explains why the first-ranked design beats the runner-up: the deciding criterion, with the values of both."""

from collections.abc import Callable
from math import isfinite

from harness.comparison.advice import format_arrival_rate, format_failures
from harness.comparison.ranking import Ranking
from harness.results.comparison import CriterionCode, DesignMetrics, RankingReason
from harness.units import format_ms, format_percentage

_CRITERION_FORMATS: dict[CriterionCode, tuple[str, Callable[[float], str]]] = {
    "completed_share": ("its share of flows completed is", format_percentage),
    "stored_share": ("its share of writes stored, after any retries, is", format_percentage),
    "accepted_share": ("its share of writes accepted is", format_percentage),
    "served_share": ("its lowest share of reads served is", format_percentage),
    "cost_per_million": ("its cost for a million arrivals is", "${:,.2f}".format),
    "load_cost": ("its cost for the whole load, including any warming, is", "${:,.2f}".format),
    "flow_latency": ("its slowest flow's latency at p99 is", format_ms),
    "max_rate": ("its sustained rate is", format_arrival_rate),
    "counters": ("the counters that the goals limit add up to", "{:,.0f}".format),
    "lag_p99": ("its lag at p99 is", lambda milliseconds: format_ms(milliseconds) if milliseconds else "negligible"),
    "read_units": ("its read units for one read are", "{:,.1f}".format),
}


def _describe_reason(ranking: Ranking, code: CriterionCode, best: DesignMetrics, runner_up: DesignMetrics) -> str:
    """Return the part of the sentence that follows the name of `runner_up`."""
    match code:
        case "goals" if runner_up.valid:
            worst_run_prefix = "in its worst run, " if runner_up.runs > 1 else ""
            return f", which does not meet the goals: {worst_run_prefix}{format_failures(runner_up)}"
        case "goals" | "validity":
            return f", which is not valid: {format_failures(runner_up)}"
        case "whole_scan":
            return ", which has a reader that scans the whole table, so that its cost grows with the table"
        case "effective_writes":
            return ", most of whose writes are rejected or change nothing"
        case "cost_per_million" if runner_up.cost_per_million and not isfinite(ranking.criteria[code](runner_up).value):
            return ", whose cost does not count because it misses the goal for accepted writes or completed flows"
    subject, format_value = _CRITERION_FORMATS[code]
    # A score is the metric's value, negated if higher is better, or infinite if there is no value.
    scores = (abs(ranking.criteria[code](design).value) for design in (best, runner_up))
    missing_text = "unlimited" if code == "max_rate" else "not measured"
    best_text, runner_up_text = (format_value(score) if isfinite(score) else missing_text for score in scores)
    text = f": {subject} {best_text}, against {runner_up_text}"
    if code == "cost_per_million":
        text += _describe_amplification(best.write_amplification, runner_up.write_amplification)
        if best.load_cost and runner_up.load_cost and best.load_cost > runner_up.load_cost:
            text += (
                f"; but with its one-time charges this load costs ${best.load_cost:,.2f}, "
                f"against ${runner_up.load_cost:,.2f}"
            )
    return text


def _describe_amplification(best_ratio: float | None, runner_up_ratio: float | None) -> str:
    """Return a clause with both write amplifications if `best_ratio` is significantly lower, or else ""."""
    if best_ratio and runner_up_ratio and best_ratio < 0.98 * runner_up_ratio:
        return f", with a write amplification of {best_ratio:.2f}x against {runner_up_ratio:.2f}x"
    return ""


def find_advantage(ranking: Ranking) -> RankingReason | None:
    """Return why the first-ranked design is ahead, or None if it is not valid or all designs tie."""
    best = ranking.designs[0]
    code = ranking.deciding_criterion
    if not (best.valid and code):
        return None
    runner_up = next(design for design in ranking.designs if ranking.ranks[design.name] > 1)
    relation = "beats" if best.passed else "ranks above"
    text = f"{best.name} {relation} the runner-up, {runner_up.name}{_describe_reason(ranking, code, best, runner_up)}."
    return RankingReason(runner_up=runner_up.name, criterion=code, text=text)
