"""Estimates the lag quantiles and the stale-read rate of one index, with confidence intervals and worst cases.

A lag interval (a key of `brackets`) that spans one step of the probe schedule is *regular*: Turnbull's method estimates
its lag without bias. A wider interval or a lost sample may be caused by the lag itself, so nothing is assumed about
where its lag lies. The best case puts all such lags at the lower ends of their intervals, and the worst case at the
upper ends. A confidence interval runs from the best case minus the sampling error to the worst case plus the sampling
error.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import asin, inf, pi, sin, sqrt

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from harness.measure import histogram
from harness.measure.counters import AMBIGUOUS_READS, STALE_OUTCOMES, IndexCounters
from harness.measure.turnbull import MAX_SAMPLED_RATIO, LagCdf, estimate, to_milliseconds
from harness.units import QUANTILES

type QuantilesMs = dict[str, float | None]
"""Milliseconds by quantile name: p50, p90, p99 and p999."""


class ConfidenceInterval(Struct, frozen=True):
    """A 95% confidence interval, widened by the worst case of the lost samples."""

    low: float
    high: float | None
    """None if the samples give no upper bound."""


Z_95 = 1.96

_EDGES = np.array([*histogram.EDGES, np.inf])
_BUCKET_RATIO = histogram.EDGES[2] / histogram.EDGES[1]
# Interval censoring adds a variance of about this factor times v^(4/3) samples, where v is the variance of the number
# of lags below a quantile, among the intervals that contain it. The exponent is that of Turnbull's cube-root
# convergence; the factor is fitted to the errors in benchmarks/sampling.py.
_CENSORING_VARIANCE_FACTOR = 1.3
_MAX_INCONCLUSIVE_SHARE = 0.5
_MAX_AMBIGUOUS_SHARE = 0.01
_MAX_AMBIGUOUS_PER_STALE_READ = 0.25


def compute_binomial_bounds(proportion: float, sample_size: float, z_score: float = Z_95) -> tuple[float, float]:
    """Return bounds around `proportion`, by the arcsine transform with a continuity correction of one sample."""
    angle = asin(sqrt(proportion))
    margin = z_score / (2 * sqrt(sample_size))
    correction = 1 / sample_size
    low = sin(max(0.0, angle - margin)) ** 2
    high = sin(min(pi / 2, angle + margin)) ** 2
    return max(0.0, low - correction), min(1.0, high + correction)


def compute_observed_bounds(min_proportion: float, max_proportion: float, sample_size: float) -> tuple[float, float]:
    """Return 95% bounds around a range of observed proportions, widened by one sample to cover rare events."""
    low = compute_binomial_bounds(max(0.0, min_proportion - 1 / sample_size), sample_size)[0]
    high = compute_binomial_bounds(min(1.0, max_proportion + 1 / sample_size), sample_size)[1]
    return low, high


def _get_design_effect(index_counters: IndexCounters) -> float:
    """Return the factor by which the variance grows if the probes of one arrival are fully correlated."""
    return max(1.0, index_counters.cluster_squares / max(1, sum(index_counters.immediate.values())))


def _estimate_non_monotonic_share(index_counters: IndexCounters) -> float:
    """Return a lower confidence bound on the share of writes that a trailing replica lacks after a fresh read."""
    reversed_count = index_counters.probes.get("reversed", 0)
    rechecked_count = index_counters.probes.get("rechecked", 0)
    return max(0.0, sqrt(reversed_count) - 1) ** 2 / max(1, rechecked_count)


def _count_censored(brackets: Mapping[int, int]) -> int:
    return sum(
        count
        for encoded_interval, count in brackets.items()
        if histogram.decode_interval(encoded_interval)[1] == histogram.RIGHT_CENSORED
    )


def estimate_quantiles(brackets: Mapping[int, int], max_iterations: int = 2000) -> tuple[QuantilesMs, int]:
    """Return the quantiles and the sample count. A quantile that censored samples could determine is None."""
    cdf = estimate(brackets, max_iterations)
    uncensored_share = 1 - _count_censored(brackets) / max(1, sum(brackets.values()))
    lags_ms = cdf.get_quantiles_ms()
    quantiles_ms = {
        name: lags_ms[name] if probability <= uncensored_share + 1e-9 else None
        for name, probability in QUANTILES.items()
    }
    return quantiles_ms, cdf.sample_count


@dataclass(frozen=True)
class LagEstimate:
    """The lag distribution of one index, with its best and worst case. All times are in seconds."""

    cdf: LagCdf
    best_case: LagCdf
    worst_case: LagCdf
    sample_count: int
    """Includes lost samples."""
    design_effect: float = 1.0
    false_fresh_share: float = 0.0
    """The expected share of probes that read fresh too early: from another replica, or by a wrong assumption."""
    regular_brackets: NDArray[np.float64] | None = None
    """Three rows: lower ends, upper ends and counts."""

    @classmethod
    def from_exact_lags(cls, lag_seconds: NDArray[np.float64]) -> LagEstimate:
        cdf = LagCdf.from_exact_lags(lag_seconds)
        return cls(cdf, cdf, cdf, cdf.sample_count)

    @classmethod
    def from_probes(cls, index_counters: IndexCounters) -> LagEstimate:
        brackets = Counter(index_counters.brackets)
        # A format 1 result may have no interval for a probe that ended without an observation.
        unrecorded_count = max(0, sum(index_counters.immediate.values()) - brackets.total())
        brackets[histogram.encode_interval(0, None)] += unrecorded_count
        best_case_counts = Counter[int]()
        worst_case_counts = Counter[int]()
        regular_rows = []
        for encoded_interval, count in (+brackets).items():
            lower, upper = histogram.decode_interval(encoded_interval)
            if _EDGES[upper] <= MAX_SAMPLED_RATIO * max(_EDGES[lower], histogram.INITIAL_POLL_SECONDS):
                best_case_counts[encoded_interval] += count
                worst_case_counts[encoded_interval] += count
                regular_rows.append((_EDGES[lower], _EDGES[upper], count))
                continue
            if _EDGES[lower] <= histogram.IMMEDIATE_SECONDS:
                best_case_counts[histogram.ZERO_LAG_INTERVAL] += count
            else:
                best_case_counts[histogram.encode_edges(lower, lower + 1)] += count
            worst_case_counts[histogram.encode_edges(upper - 1, upper)] += count

        cdf = estimate(brackets)
        has_irregular_samples = best_case_counts != worst_case_counts
        sample_count = brackets.total()
        misread_share = index_counters.expected_misreads / max(1, sample_count)
        return cls(
            cdf=cdf,
            best_case=estimate(best_case_counts) if has_irregular_samples else cdf,
            worst_case=estimate(worst_case_counts) if has_irregular_samples else cdf,
            sample_count=sample_count,
            design_effect=_get_design_effect(index_counters),
            false_fresh_share=min(1.0, misread_share + _estimate_non_monotonic_share(index_counters)),
            regular_brackets=np.array(regular_rows).T if regular_rows else None,
        )

    def get_worst_case(self, probability: float) -> float:
        """Return the quantile if every lost or irregular sample lies at its upper end; inf if that has no bound."""
        probability += self.false_fresh_share
        seconds = self.worst_case.quantile(probability) if probability < 1 else None
        return inf if seconds is None else seconds

    def get_best_case(self, probability: float) -> float:
        return self.best_case.quantile(probability) or 0.0

    def get_quantile(self, probability: float) -> float | None:
        """Return the lag at `probability`, or None if right-censored samples could determine it."""
        if (worst_case := self.get_worst_case(probability)) == inf:
            return None
        seconds = self.cdf.quantile(probability)
        return worst_case if seconds is None else min(max(seconds, self.get_best_case(probability)), worst_case)

    def get_interval(self, probability: float, z_score: float = Z_95) -> tuple[float, float]:
        """Return the confidence interval of a quantile. The upper end is inf if the samples give no bound."""
        variance = self.sample_count * probability * (1 - probability)
        variance_inflation = self.design_effect + self._get_censoring_variance(probability) / variance
        low_probability, high_probability = compute_binomial_bounds(
            probability, self.sample_count / variance_inflation, z_score
        )
        high_probability += self.false_fresh_share
        rounding_factor = 1 if self.regular_brackets is None and self.cdf is self.worst_case else _BUCKET_RATIO
        low = self.best_case.get_quantile_span(low_probability)[0] / rounding_factor if low_probability else 0.0
        high = self.worst_case.get_quantile_span(high_probability)[1] * rounding_factor if high_probability < 1 else inf
        return low, high

    def get_quantiles_ms(self) -> QuantilesMs:
        return {name: to_milliseconds(self.get_quantile(probability)) for name, probability in QUANTILES.items()}

    def get_interval_ms(self, probability: float) -> ConfidenceInterval:
        low, high = self.get_interval(probability)
        return ConfidenceInterval(round(low * 1000, 3), to_milliseconds(high if high < inf else None))

    def _get_censoring_variance(self, probability: float) -> float:
        seconds = self.cdf.quantile(probability)
        if self.regular_brackets is None or not seconds:
            return 0.0
        lower, upper, counts = self.regular_brackets
        contains_quantile = (lower < seconds) & (seconds <= upper)
        lower_cdf = self.cdf.evaluate_cdf(lower[contains_quantile])
        upper_cdf = self.cdf.evaluate_cdf(upper[contains_quantile])
        below_probability = np.clip((probability - lower_cdf) / np.maximum(upper_cdf - lower_cdf, 1e-12), 0, 1)
        count_variance = counts[contains_quantile] @ (below_probability * (1 - below_probability))
        return _CENSORING_VARIANCE_FACTOR * float(count_variance ** (4 / 3))


def _count_stale_reads(index_counters: IndexCounters) -> int:
    return sum(index_counters.immediate.get(outcome, 0) for outcome in STALE_OUTCOMES)


def estimate_stale_read_rate(index_counters: IndexCounters) -> float | None:
    """Return the stale share of the conclusive first queries, or None if too many are inconclusive.

    Stale queries are ambiguous more often than fresh ones, so the limit on ambiguous queries is far lower than the
    limit on late or failed ones.
    """
    read_count = sum(index_counters.immediate.values())
    stale_count = _count_stale_reads(index_counters)
    conclusive_count = read_count - index_counters.immediate.get("inconclusive", 0)
    max_ambiguous = max(_MAX_AMBIGUOUS_SHARE * read_count, _MAX_AMBIGUOUS_PER_STALE_READ * stale_count)
    if (
        conclusive_count <= (1 - _MAX_INCONCLUSIVE_SHARE) * read_count
        or index_counters.probes.get(AMBIGUOUS_READS, 0) > max_ambiguous
    ):
        return None
    return stale_count / conclusive_count


def get_stale_read_bounds(index_counters: IndexCounters, false_fresh_share: float) -> tuple[float, float]:
    """Return the stale-read rate if every inconclusive query was fresh, and if every one was stale."""
    read_count = sum(index_counters.immediate.values())
    stale_count = _count_stale_reads(index_counters)
    max_stale_count = stale_count + index_counters.immediate.get("inconclusive", 0)
    return stale_count / read_count, min(1.0, max_stale_count / read_count + false_fresh_share)


def get_stale_read_interval(index_counters: IndexCounters, false_fresh_share: float) -> ConfidenceInterval | None:
    if not (read_count := sum(index_counters.immediate.values())):
        return None
    best_case, worst_case = get_stale_read_bounds(index_counters, false_fresh_share)
    low, high = compute_observed_bounds(best_case, worst_case, read_count / _get_design_effect(index_counters))
    return ConfidenceInterval(round(low, 6), round(high, 6))
