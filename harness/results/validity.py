"""Finds the problems that make a run invalid."""

from collections.abc import Iterator, Mapping

from harness.measure import histogram
from harness.measure.counters import ProbeOutcome
from harness.measure.estimates import LagEstimate
from harness.measure.findings import Finding
from harness.results.run import RunMeasurements
from harness.units import QUANTILES, format_lag, format_ms

LATE_THRESHOLD_SECONDS = 0.25
_MAX_LOST_SHARE = 0.001
_MAX_LATE_SHARE = 0.01
_MAX_SKIPPED_SHARE = 0.01
# 99.99%. With a 95% interval for each quantile of each index, many correct runs would be invalid by chance.
_TRUE_LAG_Z_SCORE = 3.9
_LAG_TOLERANCE = 0.05
_LAG_TOLERANCE_MS = 1.0


def _get_lag_tolerance_ms(result: RunMeasurements) -> float | None:
    """Return the harness delay that is negligible against every reported lag, or None if no index has a p50."""
    measured_indexes = [index for index in result.indexes.values() if index.lag_ms["p50"] is not None]
    if not measured_indexes:
        return None
    # Harness delay can itself produce a p50 of 0, so p99 then sets the scale.
    min_lag_ms = min(index.lag_ms["p50"] or index.lag_ms["p99"] or 0.0 for index in measured_indexes)
    return max(_LAG_TOLERANCE_MS, _LAG_TOLERANCE * min_lag_ms)


def describe_errors(result: RunMeasurements, examples: dict[str, str]) -> str:
    errors = result.requests.errors
    most_common_code = max(errors, key=errors.__getitem__)
    summary = f"{sum(errors.values()):,} of {result.requests.total:,} requests failed"
    return f"{summary}, most with {most_common_code}: {examples.get(most_common_code, '')}"


def has_too_many_errors(result: RunMeasurements) -> bool:
    return sum(result.requests.errors.values()) > _MAX_LOST_SHARE * result.requests.total


def _find_load_problems(result: RunMeasurements, error_examples: dict[str, str]) -> Iterator[Finding]:
    arrivals, counts = result.arrivals, result.counts.arrivals
    cause = "because the load generator or the target could not keep up"
    if not result.requests.total:
        yield Finding("no_responses", "problem", "no request was answered")
    if arrivals.dropped > _MAX_LOST_SHARE * arrivals.planned:
        text = f"{arrivals.dropped:,} of {arrivals.planned:,} arrivals were dropped, {cause}"
        yield Finding("dropped_arrivals", "problem", f"{text}; lower the rate or add workers")
    elif counts["late"] > _MAX_LATE_SHARE * arrivals.started:
        delay_text = format_ms(LATE_THRESHOLD_SECONDS * 1000)
        text = f"the load generator started {counts['late']:,} arrivals over {delay_text} late"
        yield Finding("late_arrivals", "problem", text)
    if (dropped_read_count := counts["reads_dropped"]) > _MAX_LOST_SHARE * counts["reads_started"]:
        yield Finding("dropped_reads", "problem", f"{dropped_read_count:,} of the readers' reads were dropped, {cause}")
    if has_too_many_errors(result):
        yield Finding("failed_requests", "problem", describe_errors(result, error_examples))
    for name, index in result.indexes.items():
        if (skipped_count := index.probes.get(ProbeOutcome.SKIPPED, 0)) > _MAX_SKIPPED_SHARE * index.lag_samples:
            text = f"{skipped_count:,} probes of {name} were skipped while too many were waiting; lower --probe-share"
            yield Finding("skipped_probes", "problem", text, name)


def _find_timing_problems(result: RunMeasurements) -> Iterator[Finding]:
    if (tolerance_ms := _get_lag_tolerance_ms(result)) is None:
        return
    # Event-loop delay hides lag twice: it delays the acknowledgement's timestamp, and then the first query.
    loop_delay_ms = 2 * (histogram.compute_quantile(result.counts.loop_delay, 0.5) or 0) * 1000
    round_trip_ms = result.requests.latency_ms["p50"] or 0
    if loop_delay_ms > tolerance_ms:
        text = (
            f"load generator overloaded: event-loop delay hides {format_ms(loop_delay_ms)} of lag, above the "
            f"{format_ms(tolerance_ms)} tolerance; lower the rate or add workers"
        )
        yield Finding("generator_overloaded", "problem", text)
    elif result.target.kind == "emulator" and round_trip_ms > tolerance_ms:
        text = (
            f"the embedded emulator or the load generator was short of CPU: the median round trip hides "
            f"{format_ms(round_trip_ms)} of lag, above the {format_ms(tolerance_ms)} tolerance; lower the rate"
        )
        yield Finding("emulator_overloaded", "problem", text)


def _find_true_lag_mismatch(result: RunMeasurements, name: str, estimate: LagEstimate) -> Iterator[Finding]:
    """Yield a problem for the first quantile whose true lag lies outside the confidence interval of `estimate`."""
    index = result.indexes[name]
    if not (index.true_lag_ms and estimate.sample_count):
        return
    for quantile, true_ms in index.true_lag_ms.items():
        if true_ms is None:
            continue
        low_ms, high_ms = (1000 * seconds for seconds in estimate.get_interval(QUANTILES[quantile], _TRUE_LAG_Z_SCORE))
        tolerance_ms = max(_LAG_TOLERANCE_MS, _LAG_TOLERANCE * true_ms)
        if not low_ms - tolerance_ms <= true_ms <= high_ms + tolerance_ms:
            relation, bound_ms = ("at least", low_ms) if true_ms < low_ms else ("at most", high_ms)
            measured_text = format_lag(bound_ms, index.lag_resolution_ms)
            true_text = format_lag(true_ms, index.lag_resolution_ms)
            text = (
                f"the probes put {name} {quantile} lag at {relation} {measured_text}, but the emulator's true lag is "
                f"{true_text}; lower the rate if the machine was busy"
            )
            yield Finding("lag_disagrees_with_truth", "problem", text, name)
            return


def find_problems(
    result: RunMeasurements, estimates: Mapping[str, LagEstimate], error_examples: dict[str, str]
) -> Iterator[Finding]:
    yield from _find_load_problems(result, error_examples)
    yield from _find_timing_problems(result)
    for name, estimate in estimates.items():
        yield from _find_true_lag_mismatch(result, name, estimate)
