"""Estimates the distribution of lag from interval-censored samples, by Turnbull's method.

A probe observes only that a lag lies between the send times of two queries, or after the last one (right-censored).
Turnbull (1976) showed that the maximum-likelihood distribution has all its mass on the innermost intervals, in which a
sample's lower end is directly followed by a sample's upper end. It is found by expectation-maximization: each iteration
divides a sample's count among the innermost intervals that it contains, in proportion to their current mass.

At full convergence the CDF has few, large steps, and its tail is noisy. Starting from a uniform distribution and
stopping at _CONVERGENCE_TOLERANCE gives a smoother and more accurate estimate.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.measure.histogram import EDGES, IMMEDIATE_SECONDS, RIGHT_CENSORED, decode_interval
from harness.units import QUANTILES

_CONVERGENCE_TOLERANCE = 0.01
_BUCKETS_PER_DOUBLING = 32
MAX_SAMPLED_RATIO = 2.2
"""One doubling, plus jitter. An interval whose ends have a larger ratio was not sampled by the probe schedule."""
_MIN_TAIL_SAMPLES = 10
_EDGE_SECONDS = np.array([*EDGES, np.inf])


@dataclass(frozen=True)
class LagCdf:
    """The cumulative distribution function of lag."""

    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    """The innermost intervals, in seconds; the last may end at infinity."""
    cumulative: NDArray[np.float64]
    """The share of writes that are visible by each interval's end."""
    sample_count: int

    @classmethod
    def from_exact_lags(cls, lag_seconds: NDArray[np.float64], weights: NDArray[np.float64] | None = None) -> LagCdf:
        """Return the empirical CDF of `lag_seconds`. `weights` gives the count of each lag, by default 1."""
        lags, inverse = np.unique(lag_seconds, return_inverse=True)
        counts = np.bincount(inverse, weights)
        return cls(lags, lags, np.cumsum(counts) / max(1, counts.sum()), int(counts.sum()))

    def get_quantile_span(self, probability: float) -> tuple[float, float]:
        """Return the ends, in seconds, of the innermost interval that holds the quantile."""
        interval_index = min(int(np.searchsorted(self.cumulative, probability - 1e-9)), len(self.ends) - 1)
        return _to_lag_seconds(self.starts[interval_index]), _to_lag_seconds(self.ends[interval_index])

    def evaluate_cdf(self, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return, for each delay in `seconds`, the share of writes that are certainly visible by then."""
        cdf_values: NDArray[np.float64] = np.concatenate(([0.0], self.cumulative))
        return cdf_values[np.searchsorted(self.ends, seconds, side="right")]

    def quantile(self, probability: float) -> float | None:
        """Return the lag in seconds at `probability`, or None if it lies in the right-censored tail.

        Writes that an immediate query observed have lag 0. For a quantile within an interval that no query sampled,
        return the end of that interval as an upper bound.
        """
        interval_index = int(np.searchsorted(self.cumulative, probability - 1e-9))
        if interval_index == len(self.ends) or np.isinf(self.ends[interval_index]):
            return None
        start, end = self.starts[interval_index], self.ends[interval_index]
        if not 0 < end <= MAX_SAMPLED_RATIO * start:
            return _to_lag_seconds(end)
        previous_cdf = self.cumulative[interval_index - 1] if interval_index else 0.0
        fraction = min(1.0, (probability - previous_cdf) / (self.cumulative[interval_index] - previous_cdf))
        return float(start * (end / start) ** fraction)

    def get_quantiles_ms(self) -> dict[str, float | None]:
        return {name: to_milliseconds(self.quantile(probability)) for name, probability in QUANTILES.items()}

    def get_cdf_points(self) -> list[tuple[float, float]]:
        """Return pairs of a delay in seconds and the probability that a query sent after that delay is fresh."""
        return [
            (_to_lag_seconds(seconds), float(probability))
            for seconds, probability in zip(self.ends, self.cumulative, strict=True)
            if np.isfinite(seconds)
        ]


def to_milliseconds(seconds: float | None) -> float | None:
    return seconds and round(seconds * 1000, 3)


def _to_lag_seconds(seconds: float) -> float:
    return float(seconds) if seconds > IMMEDIATE_SECONDS else 0.0


def _censor_sparse_tail(
    lower: NDArray[np.int64], upper: NDArray[np.int64], counts: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return `upper` with the intervals that end after the last censoring time right-censored, if they are sparse.

    They are sparse if there are fewer than _MIN_TAIL_SAMPLES, and the samples censored in the last doubling outnumber
    them. Without this, one fresh query at the longest delay would make the estimate show every write visible by then.
    """
    is_censored = upper == RIGHT_CENSORED
    if not is_censored.any():
        return upper
    last_censored_edge = lower[is_censored].max()
    is_in_tail = ~is_censored & (upper > last_censored_edge)
    tail_count = counts[is_in_tail].sum()
    late_censored_count = counts[is_censored & (lower > last_censored_edge - _BUCKETS_PER_DOUBLING)].sum()
    if tail_count < min(late_censored_count, _MIN_TAIL_SAMPLES):
        return np.where(is_in_tail, RIGHT_CENSORED, upper)
    return upper


def estimate(brackets: Mapping[int, int], max_iterations: int = 2000) -> LagCdf:
    """Return the lag distribution for `brackets`, which holds sample counts keyed by `histogram.encode_interval`."""
    lower, upper = decode_interval(np.fromiter(brackets, np.int64, len(brackets)))
    counts = np.fromiter(brackets.values(), np.float64, len(brackets))
    is_informative = (counts > 0) & ((lower > 0) | (upper < RIGHT_CENSORED))
    lower, upper, counts = lower[is_informative], upper[is_informative], counts[is_informative]
    if not counts.size:
        return LagCdf(counts, counts, counts, 0)

    upper = _censor_sparse_tail(lower, upper, counts)
    edges = np.union1d(lower, upper)
    is_innermost = np.isin(edges[:-1], lower) & np.isin(edges[1:], upper)
    starts, ends = edges[:-1][is_innermost], edges[1:][is_innermost]
    start_offsets = np.searchsorted(starts, lower)
    end_offsets = np.searchsorted(ends, upper, side="right")

    interval_count = len(starts)
    sample_count = counts.sum()
    mass = np.minimum(ends - starts, _BUCKETS_PER_DOUBLING).astype(np.float64)
    mass /= mass.sum()
    cumulative = np.concatenate(([0.0], np.cumsum(mass)))
    for _ in range(max_iterations):
        weights = counts / np.maximum(cumulative[end_offsets] - cumulative[start_offsets], 1e-15)
        start_weights = np.bincount(start_offsets, weights, interval_count + 1)
        end_weights = np.bincount(end_offsets, weights, interval_count + 1)
        mass *= np.cumsum(start_weights - end_weights)[:interval_count] / sample_count
        previous = cumulative
        cumulative = np.concatenate(([0.0], np.cumsum(mass)))
        # The tolerance is relative to the remaining tail mass; otherwise p99.9 would keep its initial value.
        if np.all(np.abs(cumulative - previous) <= _CONVERGENCE_TOLERANCE * np.maximum(1 - cumulative, 1e-4)):
            break
    return LagCdf(_EDGE_SECONDS[starts], _EDGE_SECONDS[ends], cumulative[1:] / cumulative[-1], int(sample_count))
