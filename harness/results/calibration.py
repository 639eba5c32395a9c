"""Derives the emulator's `lag` setting from the result of a run without throttles or backlog."""

from collections import Counter

from harness.errors import ConfigurationError
from harness.measure.turnbull import LagCdf, estimate
from harness.results.run import Result

EMULATOR_ROUND_TRIP_SECONDS = 0.0003
"""The approximate round trip to the embedded emulator on loopback."""
MIN_SAMPLES = 200

_PROBABILITIES = (0.001, 0.01, *(step / 20 for step in range(1, 20)), 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999)


def calibrate_lag_setting(result: Result) -> str:
    """Return a value for the emulator's `lag` setting under which probes measure the same lag as in `result`.

    The samples of all indexes are pooled. Raise ConfigurationError if the run was invalid, throttled or backlogged, or
    has too few uncensored samples.
    """
    brackets: Counter[int] = Counter()
    for index_counters in result.counts.indexes.values():
        brackets.update(index_counters.brackets)
    cdf = estimate(brackets)
    if error_message := _find_calibration_error(result, cdf):
        raise ConfigurationError(f"cannot calibrate from run {result.run}: {error_message}")
    zero_lag_share = float(cdf.cumulative[0]) if cdf.starts[0] == 0 else 0.0
    # The quantiles of the nonzero lags start just above `zero_lag_share`.
    min_probability = zero_lag_share + 1e-6
    probabilities = [min(1.0, min_probability)]
    probabilities += [probability for probability in _PROBABILITIES if probability > min_probability]
    # The emulator measures lag from the commit and a probe from the acknowledgement; they differ by one round trip.
    lags = {
        probability: lag + EMULATOR_ROUND_TRIP_SECONDS
        for probability in probabilities
        if (lag := cdf.quantile(probability))
    }
    if not lags:
        return "0"
    points = (f"p{probability * 100:.4f}={lag * 1000:.3f}ms" for probability, lag in lags.items())
    return f"quantiles:p{zero_lag_share * 100:.4f}=0,{','.join(points)}"


def _find_calibration_error(result: Result, cdf: LagCdf) -> str | None:
    if not result.valid:
        return f"it is not valid: {'; '.join(result.problems)}"
    if result.first_throttle_s is not None:
        return "it was throttled, so its lag is not a healthy table's; run it again at a lower --rate"
    if _has_backlog(result):
        return "an index fell behind, so its lag is not a healthy table's; run it again at a lower --rate"
    if cdf.sample_count < MIN_SAMPLES:
        return f"it has {cdf.sample_count} lag samples and {MIN_SAMPLES} are needed; run longer, or raise --probe-share"
    if cdf.quantile(0.99) is None:
        return "over 1% of its probes ended before their write was visible; raise probes.timeout"
    return None


def _has_backlog(result: Result) -> bool:
    if result.emulator:
        return any(any(usage.backlog_units) for usage in result.emulator.heat.values())
    return any(cause.kind == "backlog" for cause in result.causes)
