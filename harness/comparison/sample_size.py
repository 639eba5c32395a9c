"""Decides whether a scaled simulation had enough events to give the same verdict as a full-scale one."""

from collections.abc import Sequence
from math import inf, sqrt

from harness.engine.retry import is_quota_enlarged
from harness.measure.estimates import compute_observed_bounds
from harness.results.run import Result, ThresholdCheck
from harness.results.thresholds import count_reads
from harness.scenario.model.retry import RetryPolicy

_MIN_FLOW_COUNT = 30
_COST_TOLERANCE = 0.03
# A scaled backlog holds fewer writes, so it fluctuates by more than the sampling error of its lags shows.
_BACKLOG_TOLERANCE = 0.1


def _get_value_range(check: ThresholdCheck, value: float, result: Result, run_count: int) -> tuple[float, float]:
    """Return the range in which the full-scale value of `check` is expected."""
    if check.interval:
        high = inf if check.interval.high is None else check.interval.high
        return check.interval.low * (1 - _BACKLOG_TOLERANCE), high * (1 + _BACKLOG_TOLERANCE)
    if check.metric == "accepted_share":
        # If this run had no throttle, the other seeds are further evidence: each must pass the same check.
        write_count = result.writes.non_rejected_count * (run_count if value == 1 else 1)
        return compute_observed_bounds(value, value, write_count)
    if check.metric == "completed_share":
        return compute_observed_bounds(value, value, result.finished_flow_count * (run_count if value == 1 else 1))
    if check.metric == "served_share" and check.subject:
        # Capacity, not chance, decides whether a reader with its steady rate is throttled at all.
        if value == 1 and check.subject in result.readers:
            return inf, inf
        return compute_observed_bounds(value, value, count_reads(result, check.subject)[0])
    if check.metric == "counter":
        scale = result.target.scale
        # This approximates a Poisson confidence interval for the count in the scaled run.
        count_root = sqrt(value * scale)
        return max(0.0, count_root - 1) ** 2 / scale, (count_root + 2) ** 2 / scale
    return value * (1 - _COST_TOLERANCE), value * (1 + _COST_TOLERANCE)


def _has_excess_retries(result: Result) -> bool:
    """Return True if the run may have retried requests that the retry quota denies at full scale."""
    policy = RetryPolicy.model_validate(result.resolved_scenario.get("retry", {}))
    return result.requests.retried > 0 and is_quota_enlarged(policy, result.target.scale)


def _is_check_conclusive(check: ThresholdCheck, result: Result, run_count: int) -> bool:
    if (
        check.held
        and check.metric in ("completed_share", "flow_latency", "served_share")
        and _has_excess_retries(result)
    ):
        return False
    if check.metric == "flow_latency" and check.value is None and check.interval:
        # Failed flows made the latency unbounded, but the share that failed may be too high by chance.
        return check.interval.low > check.limit
    if not check.is_measured or check.value is None:
        return check.code not in ("no_samples", "too_few_samples")
    low, high = _get_value_range(check, check.value, result, run_count)
    return not low <= check.limit <= high


def is_verdict_conclusive(runs: Sequence[tuple[Result, list[ThresholdCheck]]], flow_names: Sequence[str]) -> bool:
    """Return True if a check fails conclusively, or if all checks are conclusive and every flow ran often enough.

    `runs` are those of one design, with their checks at full scale. `flow_names` are the flows that can occur.
    """
    outcomes = [
        (check.held, _is_check_conclusive(check, result, len(runs))) for result, checks in runs for check in checks
    ]
    if any(is_conclusive and not is_met for is_met, is_conclusive in outcomes):
        return True
    has_rare_flow = any(
        result.flows[name].finished_count < _MIN_FLOW_COUNT for result, _ in runs for name in flow_names
    )
    return not has_rare_flow and all(is_conclusive for _, is_conclusive in outcomes)
