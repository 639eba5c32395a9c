"""Selects and formats the goals that a design must meet, and checks its runs against them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from harness.results.flow_limits import format_completed_share
from harness.results.run import Result, ThresholdCheck
from harness.results.thresholds import check_thresholds
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import IndexThresholds, Thresholds
from harness.units import format_ms, format_percentage

DEFAULT_GOALS = {"accepted_share": 0.999, "served_share": 0.99, "lag": {"p99": "1s"}}


def get_goals(scenario: Scenario) -> tuple[Thresholds, Literal["goals", "thresholds", "defaults"]]:
    """Return the goals of `scenario`, and their source."""
    if scenario.goals:
        return scenario.goals, "goals"
    if scenario.thresholds:
        return scenario.thresholds, "thresholds"
    return Thresholds.model_validate(DEFAULT_GOALS), "defaults"


def _iter_index_goal_texts(limits: IndexThresholds, suffix: str) -> Iterator[str]:
    if limits.stale_read_rate is not None:
        yield f"at most {format_percentage(limits.stale_read_rate)} stale reads{suffix}"
    for quantile, seconds in limits.lag.items():
        yield f"{quantile} lag{suffix} at most {format_ms(seconds * 1000)}"


def _iter_goal_texts(goals: Thresholds) -> Iterator[str]:
    if goals.accepted_share is not None:
        yield f"at least {format_percentage(goals.accepted_share)} of writes accepted"
    if goals.completed_share is not None:
        yield f"at least {format_completed_share(goals.completed_share)} of flows completed"
    for quantile, seconds in goals.flow_latency.items():
        yield f"{quantile} flow latency at most {format_ms(seconds * 1000)}"
    if goals.served_share is not None:
        yield f"at least {format_percentage(goals.served_share)} of reads served"
    yield from _iter_index_goal_texts(goals, "")
    for name, limits in goals.indexes.items():
        yield from _iter_index_goal_texts(limits, f" of {name}")
    if goals.cost_per_million is not None:
        yield f"at most ${goals.cost_per_million:.2f} per million arrivals"
    for name, max_count in goals.counters.items():
        yield f"{name} at most {max_count:,}"


def format_goals(goals: Thresholds) -> str:
    return "; ".join(_iter_goal_texts(goals)) or "a valid run"


def get_worst_checks(results: Sequence[Result], scenario: Scenario) -> list[ThresholdCheck]:
    """Return, for each goal, the check of the worst run among `results`, which are all of one design."""

    def get_severity(check: ThresholdCheck) -> tuple[bool, bool, bool, float]:
        distance = abs((check.value or 0) - check.limit)
        return not check.held, check.is_measured, check.value is None, -distance if check.held else distance

    checks_by_goal: dict[tuple[str | None, str], list[ThresholdCheck]] = defaultdict(list)
    for result in results:
        for check in check_thresholds(result, scenario, get_goals(scenario)[0]):
            checks_by_goal[check.metric, check.name].append(check)
    return [max(checks, key=get_severity) for checks in checks_by_goal.values()]
