"""Builds the check of one metric against its limit.

A check holds only if its metric was measured across the whole load and stays within the limit when every lost sample is
counted against it. A metric that was measured beyond the limit fails. Any other is not measured, and also fails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

from harness.measure.estimates import ConfidenceInterval
from harness.results.run import CheckCode, RunMeasurements, ThresholdCheck, ThresholdMetric
from harness.units import format_percentage

SCALE_SUGGESTION = "raise --scale, or shorten --time so that less scaling is needed"

# The rule of three: if n samples show no event, its probability is below 3/n with 95% confidence.
MIN_EXPECTED_EVENTS = 3
_MIN_SAMPLES = 30
_MAX_REQUIRED_SAMPLES = 3000

type UnmeasuredReason = tuple[CheckCode, str]
"""Why a metric is not measured. The text also says what to change."""


@dataclass(frozen=True)
class Measurement:
    """One metric's value and limit, from which a ThresholdCheck is built."""

    metric: ThresholdMetric
    name: str
    limit: float
    value: float | None
    format_value: Callable[[float], str]
    subject: str | None = None
    is_minimum: bool = False
    """Whether `limit` is a lower limit."""
    interval: ConfidenceInterval | None = None
    bounds: tuple[float, float] | None = None
    """The best and the worst value that the lost samples allow."""
    lost_samples_text: str = ""
    reason: UnmeasuredReason | None = None
    """Why the metric is not measured. It is ignored if the value is beyond the limit."""
    value_text: str | None = None
    """Replaces the formatted value and its interval in the check's text."""

    def is_within_limit(self, value: float) -> bool:
        return value >= self.limit if self.is_minimum else value <= self.limit


def _format_measurement(measurement: Measurement, is_exceeded: bool) -> str:
    format_value, interval = measurement.format_value, measurement.interval
    if measurement.value is None:
        best_case, worst_case = measurement.bounds or (0, inf)
        if is_exceeded:
            return f"at least {format_value(best_case)}"
        return f"between {format_value(best_case)} and {format_value(worst_case)}"
    if interval is None or interval.high == 0:
        return format_value(measurement.value)
    low_text = format_value(interval.low) if interval.low else "0"
    if interval.high is None:
        interval_text = f"from {low_text}, with no upper bound"
    else:
        interval_text = f"{low_text} to {format_value(interval.high)}"
    return f"{format_value(measurement.value)} (95% interval {interval_text})"


def build_check(measurement: Measurement, run_reason: UnmeasuredReason | None) -> ThresholdCheck:
    best_case, worst_case = measurement.bounds or (measurement.value, measurement.value)
    compared_value = best_case if measurement.value is None else measurement.value
    is_exceeded = compared_value is not None and not measurement.is_within_limit(compared_value)
    reason = None if is_exceeded else run_reason or measurement.reason
    if not (is_exceeded or reason) and (worst_case is None or not measurement.is_within_limit(worst_case)):
        reason = "lost_samples", measurement.lost_samples_text
    limit_text = measurement.format_value(measurement.limit) if measurement.limit else "0"
    requirement_text = f"at {'least' if measurement.is_minimum else 'most'} {limit_text}"
    if reason:
        code, reason_text = reason
        text = f"{measurement.name} must be {requirement_text}, but is not measured: {reason_text}"
    else:
        code = "limit_exceeded" if is_exceeded else "held"
        value_text = measurement.value_text or _format_measurement(measurement, is_exceeded)
        text = f"{measurement.name} is {value_text}, and must be {requirement_text}"
    return ThresholdCheck(
        name=measurement.name,
        limit=measurement.limit,
        value=worst_case if code == "held" and measurement.value is None else measurement.value,
        held=code == "held",
        text=text,
        code=code,
        metric=measurement.metric,
        subject=measurement.subject,
        interval=measurement.interval,
    )


def get_dropped_share(result: RunMeasurements) -> float:
    return result.arrivals.dropped / max(1, result.arrivals.planned)


def get_required_sample_count(tail_share: float) -> int:
    """Return the number of samples that a limit needs if `tail_share` of the population may exceed it."""
    required_count = ceil(MIN_EXPECTED_EVENTS / max(tail_share, 1e-9) - 1e-6)
    return min(_MAX_REQUIRED_SAMPLES, max(_MIN_SAMPLES, required_count))


def build_share_measurement(
    metric: ThresholdMetric, name: str, subject: str | None, limit: float, value: float | None, dropped_share: float
) -> Measurement:
    return Measurement(
        metric,
        name,
        limit,
        value,
        format_percentage,
        subject,
        is_minimum=True,
        bounds=None if value is None else (value, value * (1 - dropped_share)),
        lost_samples_text="dropped requests could change the outcome; lower the rate or add workers",
        reason=("no_samples", "no request that counts towards it was recorded; run longer") if value is None else None,
    )
