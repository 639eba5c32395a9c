"""Classify a run: rank the reasons for its verdict, and derive the verdict's code, label and severity from them.

The reports and the Prometheus metrics both use this classification, so they always agree.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from msgspec.structs import replace

from harness.measure.findings import get_finding_texts
from harness.results.anomalies import find_unchecked_duplicates
from harness.results.run import IndexStats, Result, RootCause, ThresholdCheck
from harness.results.scaling import to_full_scale
from harness.results.thresholds import check_thresholds
from harness.scenario.model.scenario import Scenario

STALE_READ_WARNING_RATE = 0.1
"""Well above the 3.5% that was measured on a healthy index on AWS."""

type VerdictSeverity = Literal["good", "warn", "bad"]


class VerdictCode(Enum):
    PROBLEM = auto()
    INVALID_RUN = auto()
    """The consequence of the PROBLEM reasons before it."""
    STOPPED_EARLY = auto()
    THRESHOLD_FAILED = auto()
    THRESHOLD_NOT_MEASURED = auto()
    THRESHOLD_PASSED = auto()
    ANOMALY = auto()
    GOAL_MISSED = auto()
    GOAL_NOT_MEASURED = auto()
    THROTTLING = auto()
    CONFLICTS = auto()
    LAG = auto()
    STALE_READS = auto()
    WARNING = auto()
    NO_BOTTLENECK = auto()

    @property
    def severity(self) -> VerdictSeverity | None:
        """The severity of a reason with this code, or None if the reason is only informational."""
        return _SEVERITIES[self]


_SEVERITIES: dict[VerdictCode, VerdictSeverity | None] = {
    VerdictCode.PROBLEM: "bad",
    VerdictCode.INVALID_RUN: None,
    VerdictCode.STOPPED_EARLY: "warn",
    VerdictCode.THRESHOLD_FAILED: "bad",
    VerdictCode.THRESHOLD_NOT_MEASURED: "bad",
    VerdictCode.THRESHOLD_PASSED: "good",
    VerdictCode.ANOMALY: "bad",
    VerdictCode.GOAL_MISSED: "bad",
    VerdictCode.GOAL_NOT_MEASURED: "warn",
    VerdictCode.THROTTLING: "warn",
    VerdictCode.CONFLICTS: "warn",
    VerdictCode.LAG: "warn",
    VerdictCode.STALE_READS: "warn",
    VerdictCode.WARNING: "warn",
    VerdictCode.NO_BOTTLENECK: None,
}
_HEADLINE_ORDER = (
    VerdictCode.PROBLEM,
    VerdictCode.THRESHOLD_FAILED,
    VerdictCode.ANOMALY,
    VerdictCode.GOAL_MISSED,
    VerdictCode.THRESHOLD_NOT_MEASURED,
    VerdictCode.THROTTLING,
    VerdictCode.CONFLICTS,
    VerdictCode.LAG,
    VerdictCode.STALE_READS,
    VerdictCode.NO_BOTTLENECK,
)
"""The codes that a run's headline can have, most severe first."""
_RUN_CHECK_CODES = ("invalid_run", "stopped_early", "unfinished_flows")
"""Check codes that apply to every goal alike. The run reports them once, not once for each goal."""


@dataclass(frozen=True)
class VerdictReason:
    code: VerdictCode
    text: str = ""
    """The text of the underlying problem, check, cause or finding. Empty for ANOMALY, STALE_READS and INVALID_RUN."""
    subject: str | None = None
    """The counter of an ANOMALY, or the index whose stale reads go with STALE_READS or NO_BOTTLENECK."""
    limit: float | None = None
    """The goal for the counter of an ANOMALY, if it has one."""


@dataclass(frozen=True)
class RunClassification:
    severity: VerdictSeverity
    label: str
    """A summary such as "Throttled; stale reads". It is exported as a metric label, so it never has an item's key."""
    reasons: list[VerdictReason]
    """In display order, starting with the headline. Never empty."""

    @property
    def code(self) -> VerdictCode:
        return self.reasons[0].code


def classify_run(result: Result) -> RunClassification:
    """Return the classification of `result`, which must be as it was saved, not converted to full scale."""
    scenario = Scenario.model_validate(result.resolved_scenario)
    counters = to_full_scale(result).counters
    goal_checks = _check_goals(replace(result, counters=counters), scenario)
    anomalies = _find_anomalies(counters, scenario, goal_checks)
    ranked_reasons = _rank_reasons(result, goal_checks, anomalies)

    # Caveats follow the problems of an invalid run. Otherwise they follow the headline and the other "bad" reasons.
    if result.problems:
        offset = len(result.problems)
    else:
        offset = 1 + sum(reason.code.severity == "bad" for reason in ranked_reasons[1:])
    reasons = [*ranked_reasons[:offset], *_iter_caveats(result, goal_checks), *ranked_reasons[offset:]]

    if not result.valid:
        return RunClassification("bad", "Not valid", reasons)
    codes = [reason.code for reason in reasons]
    return RunClassification(_get_max_severity(codes), _format_label(result, goal_checks, codes), reasons)


def classify_threshold_check(check: ThresholdCheck) -> VerdictCode:
    if check.held:
        return VerdictCode.THRESHOLD_PASSED
    return VerdictCode.THRESHOLD_FAILED if check.is_measured else VerdictCode.THRESHOLD_NOT_MEASURED


def get_min_stale_read_rate(index: IndexStats) -> float:
    """Return the lower confidence bound of the stale-read rate, or the rate itself if it has no interval."""
    if index.stale_read_interval:
        return index.stale_read_interval.low
    return index.stale_read_rate or 0


def format_warning_count(count: int) -> str:
    """Return "1 warning" or "N warnings", or "" if `count` is 0."""
    if not count:
        return ""
    return "1 warning" if count == 1 else f"{count} warnings"


def _check_goals(result: Result, scenario: Scenario) -> list[ThresholdCheck]:
    """Return the checks of `scenario.goals`, except those that repeat a threshold."""
    if not scenario.goals:
        return []
    thresholds = {(check.name, check.limit) for check in result.thresholds}
    checks = check_thresholds(result, scenario, scenario.goals)
    return [check for check in checks if (check.name, check.limit) not in thresholds]


def _find_anomalies(
    counters: dict[str, int], scenario: Scenario, goal_checks: list[ThresholdCheck]
) -> list[VerdictReason]:
    """Return a reason for each counter above its goal, and for each nonzero duplicate counter that has no limit.

    Duplicates come first, because they stay in the table. The others follow by descending count.
    """
    limits: dict[str, float | None] = dict.fromkeys(
        find_unchecked_duplicates(counters, scenario, scenario.goals, scenario.thresholds)
    )
    for check in goal_checks:
        if check.metric == "counter" and check.code == "limit_exceeded" and check.subject is not None:
            limits[check.subject] = check.limit
    names = sorted(limits, key=lambda name: (name not in scenario.duplicates, -counters[name]))
    return [VerdictReason(VerdictCode.ANOMALY, subject=name, limit=limits[name]) for name in names]


def _find_stalest_index(result: Result) -> str | None:
    """Return the index with the highest measured stale-read rate, or None if no rate is measured."""
    rates = {name: index.stale_read_rate for name, index in result.indexes.items() if index.stale_read_rate is not None}
    return max(rates, key=rates.__getitem__, default=None)


def _find_stale_warning_index(result: Result, checks: list[ThresholdCheck]) -> str | None:
    """Return the stalest index that reaches STALE_READ_WARNING_RATE and has no measured check in `checks`, or None.

    The lower confidence bound is compared, so that a few samples cannot cause a warning.
    """
    checked_names = {check.subject for check in checks if check.metric == "stale_read_rate" and check.is_measured}
    rates = {name: get_min_stale_read_rate(index) for name, index in result.indexes.items()}
    names = [name for name, rate in rates.items() if rate >= STALE_READ_WARNING_RATE and name not in checked_names]
    return max(names, key=rates.__getitem__, default=None)


def _classify_cause(cause: RootCause) -> VerdictCode:
    codes = {"none": VerdictCode.NO_BOTTLENECK, "backlog": VerdictCode.LAG, "conflicts": VerdictCode.CONFLICTS}
    return codes.get(cause.kind, VerdictCode.THROTTLING)


def _iter_cause_reasons(result: Result, checks: list[ThresholdCheck]) -> Iterator[VerdictReason]:
    """Yield any stale-read warning, then each cause. Without a warning, NO_BOTTLENECK names the stalest index."""
    warning_index = _find_stale_warning_index(result, checks)
    if warning_index:
        yield VerdictReason(VerdictCode.STALE_READS, subject=warning_index)
    for cause in result.causes:
        code = _classify_cause(cause)
        subject = _find_stalest_index(result) if code is VerdictCode.NO_BOTTLENECK and not warning_index else None
        yield VerdictReason(code, cause.text, subject)


def _rank_reasons(
    result: Result, goal_checks: list[ThresholdCheck], anomalies: list[VerdictReason]
) -> list[VerdictReason]:
    """Return the reasons that can be the headline, most severe first."""
    missed_goals = [check for check in goal_checks if check.code == "limit_exceeded" and check.metric != "counter"]
    reasons = [
        *(VerdictReason(VerdictCode.PROBLEM, problem) for problem in result.problems),
        *(VerdictReason(classify_threshold_check(check), check.text) for check in result.thresholds if not check.held),
        *anomalies,
        *(VerdictReason(VerdictCode.GOAL_MISSED, check.text) for check in missed_goals),
        *_iter_cause_reasons(result, [*result.thresholds, *goal_checks]),
    ]
    reasons.sort(key=lambda reason: _HEADLINE_ORDER.index(reason.code))

    is_mainly_throttled = (
        _classify_cause(result.causes[0]) is VerdictCode.THROTTLING and result.writes.throttled > result.writes.failed
    )
    missed_accepted_share = any(check.metric == "accepted_share" for check in missed_goals)
    codes = [reason.code for reason in reasons]
    if codes[0] is VerdictCode.GOAL_MISSED and missed_accepted_share and is_mainly_throttled:
        # The main cause is the better headline: it states the same shortfall as the goal, and also explains it.
        reasons.insert(0, reasons.pop(codes.index(VerdictCode.THROTTLING)))
    return reasons


def _iter_caveats(result: Result, goal_checks: list[ThresholdCheck]) -> Iterator[VerdictReason]:
    """Yield the reasons that qualify the verdict but are never its headline."""
    if not result.valid:
        yield VerdictReason(VerdictCode.INVALID_RUN)
    if result.stopped_early:
        yield VerdictReason(VerdictCode.STOPPED_EARLY, result.stopped_early)
    for check in goal_checks:
        if not check.is_measured and check.code not in _RUN_CHECK_CODES:
            yield VerdictReason(VerdictCode.GOAL_NOT_MEASURED, check.text)
    for text in get_finding_texts(result.findings, "warning"):
        yield VerdictReason(VerdictCode.WARNING, text)


def _get_max_severity(codes: list[VerdictCode]) -> VerdictSeverity:
    severities = {code.severity for code in codes}
    if "bad" in severities:
        return "bad"
    return "warn" if "warn" in severities else "good"


def _format_label(result: Result, goal_checks: list[ThresholdCheck], codes: list[VerdictCode]) -> str:
    """Return the label of a valid run: a phrase for each type of failure in `codes`, then what passed, then caveats."""
    failed_count = sum(not check.held for check in result.thresholds)
    failed_phrase = f"{failed_count} of {len(result.thresholds)} thresholds failed"
    if unmeasured_threshold_count := codes.count(VerdictCode.THRESHOLD_NOT_MEASURED):
        failed_phrase += f" ({unmeasured_threshold_count} not measured)"
    missed_count = sum(check.code == "limit_exceeded" for check in goal_checks)
    missed_phrase = f"{missed_count} of {len(goal_checks)} goals missed" if missed_count else ""
    phrases_by_code = {
        VerdictCode.THRESHOLD_FAILED: [failed_phrase],
        VerdictCode.THRESHOLD_NOT_MEASURED: [failed_phrase],
        VerdictCode.ANOMALY: ["anomalies", missed_phrase],
        VerdictCode.GOAL_MISSED: [missed_phrase],
        VerdictCode.THROTTLING: ["throttled"],
        VerdictCode.CONFLICTS: ["transaction conflicts"],
        VerdictCode.LAG: ["lagging"],
        VerdictCode.STALE_READS: ["stale reads"],
    }
    phrases = [phrase for code in codes for phrase in phrases_by_code.get(code, [])] or ["valid"]
    if result.thresholds and not failed_count:
        phrases.append("thresholds held")
    if goal_checks and all(check.held for check in goal_checks):
        phrases.append("goals met")
    if unmeasured_goal_count := codes.count(VerdictCode.GOAL_NOT_MEASURED):
        phrases.append(f"{unmeasured_goal_count} of {len(goal_checks)} goals not measured")
    if result.stopped_early:
        phrases.append("stopped early")
    phrases.append(format_warning_count(codes.count(VerdictCode.WARNING)))
    return "; ".join(dict.fromkeys(filter(None, phrases))).capitalize()
