"""Measures `completed_share` and `flow_latency`, the limits on what the application's users experience.

A flow that its own condition rejects has an answer, so it counts as completed, with its latency. A flow that fails has
none, so it counts as slower than any limit: otherwise a policy that gives up early would pass a limit on latency.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import floor, inf, log10

from harness.measure import histogram
from harness.measure.estimates import ConfidenceInterval, compute_binomial_bounds
from harness.measure.turnbull import to_milliseconds
from harness.results.checks import (
    SCALE_SUGGESTION,
    Measurement,
    UnmeasuredReason,
    build_share_measurement,
    get_dropped_share,
    get_required_sample_count,
)
from harness.results.run import RunMeasurements
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import Thresholds
from harness.units import QUANTILES, format_ms, format_percentage

_NO_FLOWS_REASON: UnmeasuredReason = (
    "no_samples",
    "no flow ran; it applies only to a scenario's flows, not to readers or Python users",
)
# The ratio of a histogram bucket's upper edge to its midpoint.
_HALF_BUCKET_RATIO = (histogram.EDGES[2] / histogram.EDGES[1]) ** 0.5


def format_completed_share(share: float) -> str:
    """Format `share` as a percentage, rounded down, with enough decimals to tell 99.99% from 99.95% and from 100%."""
    decimal_count = max(1, -floor(log10(1 - share)) - 1) if share < 1 else 0
    factor = 10**decimal_count
    return f"{floor(round(share * 100 * factor, 6)) / factor:.12g}%"


def _measure_completed_share(result: RunMeasurements, limit: float) -> Measurement:
    measurement = build_share_measurement(
        "completed_share", "completed share", None, limit, result.completed_share, get_dropped_share(result)
    )
    reason = None if result.finished_flow_count else _NO_FLOWS_REASON
    return replace(measurement, format_value=format_completed_share, reason=reason)


def _measure_flow_latency(result: RunMeasurements, name: str, quantile: str, limit_ms: float) -> Measurement:
    flow = result.flows[name]
    flow_count = flow.finished_count
    probability = QUANTILES[quantile]
    measurement = Measurement("flow_latency", f"{quantile} latency of {name}", limit_ms, None, format_ms, name)
    if not flow_count:
        return replace(measurement, reason=("no_samples", f"{name} never ran; run longer, or raise its weight"))

    def compute_latency_ms(flow_share: float) -> float:
        """Return the time within which `flow_share` of all executions ended without failing, or inf if fewer did."""
        answered_count = flow_count - flow.failed
        rank = flow_share * flow_count - 1e-6
        if rank > answered_count or not answered_count:
            return inf
        seconds = histogram.compute_quantile(result.counts.activities[name].latency, rank / answered_count)
        return to_milliseconds(seconds) or 0.0

    latency_ms = compute_latency_ms(probability)
    low_share, high_share = compute_binomial_bounds(probability, flow_count)
    low_ms = compute_latency_ms(low_share) if low_share else 0.0
    high_ms = compute_latency_ms(high_share) if high_share < 1 else inf
    interval = ConfidenceInterval(low_ms, high_ms if high_ms < inf else None) if low_ms < inf else None
    failed_text = f"{format_percentage(flow.failed / flow_count)} of its executions failed"
    if latency_ms == inf:
        value_text = f"unbounded, because {failed_text}"
        if (answered_ms := flow.latency_ms[quantile]) is not None:
            value_text += f" ({quantile} of the others: {format_ms(answered_ms)})"
        return replace(measurement, interval=interval, bounds=(inf, inf), value_text=value_text)

    started_share = 1 - get_dropped_share(result)
    worst_case_ms = compute_latency_ms(probability / started_share)
    lost_samples_text = "dropped arrivals could change the outcome; lower the rate or add workers"
    if worst_case_ms <= limit_ms:
        lost_samples_text = f"at {format_ms(latency_ms)} it is within the histogram's 2.2% resolution of the limit"
    reason: UnmeasuredReason | None = None
    if result.target.scale < 1 and flow_count < (required_count := get_required_sample_count(1 - probability)):
        reason = "too_few_samples", f"it needs {required_count:,} samples and has {flow_count:,}; {SCALE_SUGGESTION}"
    return replace(
        measurement,
        value=latency_ms,
        interval=interval,
        bounds=(latency_ms, worst_case_ms * _HALF_BUCKET_RATIO),
        lost_samples_text=lost_samples_text,
        reason=reason,
        value_text=f"{format_ms(latency_ms)} ({failed_text} and count as slowest)" if flow.failed else None,
    )


def iter_flow_measurements(
    result: RunMeasurements, scenario: Scenario, thresholds: Thresholds
) -> Iterator[Measurement]:
    if thresholds.completed_share is not None:
        yield _measure_completed_share(result, thresholds.completed_share)
    for quantile, seconds in thresholds.flow_latency.items():
        if not result.finished_flow_count:
            name = f"{quantile} flow latency"
            yield Measurement("flow_latency", name, seconds * 1000, None, format_ms, reason=_NO_FLOWS_REASON)
            continue
        for name, flow in scenario.flows.items():
            if flow.weight:
                yield _measure_flow_latency(result, name, quantile, seconds * 1000)
