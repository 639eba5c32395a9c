import math
from collections import Counter
from random import Random

import numpy as np
import pytest

from harness.measure import histogram
from harness.measure.counters import IndexCounters
from harness.measure.estimates import LagEstimate, estimate_quantiles, get_stale_read_interval
from harness.measure.turnbull import estimate
from tests.measure.test_turnbull import simulate_probes

CENSORED_INTERVAL = histogram.encode_interval(0, None)


def estimate_lag(brackets, **fields):
    return LagEstimate.from_probes(IndexCounters(brackets=brackets, **fields))


def generate_intervals(sample_count, rng, sigma=0.6):
    return simulate_probes([rng.lognormvariate(math.log(0.05), sigma) for _ in range(sample_count)], rng)


@pytest.mark.parametrize(("probability", "normal_quantile"), [(0.5, 0), (0.9, 1.2816), (0.99, 2.3263)])
def test_intervals_cover_the_true_quantile_with_bounded_width(probability, normal_quantile):
    rng, true_quantile = Random(1), 0.05 * math.exp(0.6 * normal_quantile)
    intervals = [estimate_lag(generate_intervals(1500, rng)).get_interval(probability) for _ in range(60)]
    assert sum(low <= true_quantile <= high for low, high in intervals) >= 57
    assert np.median([high / low for low, high in intervals]) < (1.8 if probability == 0.99 else 1.3)


@pytest.mark.parametrize(("rate", "sample_count"), [(0.002, 1000), (0.035, 300), (0.5, 40), (0.99, 300)])
def test_stale_read_intervals_cover_the_true_rate(rate, sample_count):
    stale_counts = np.random.default_rng(1).binomial(sample_count, rate, 400).tolist()
    intervals = [
        get_stale_read_interval(IndexCounters({"missing": stale_count, "fresh": sample_count - stale_count}), 0)
        for stale_count in stale_counts
    ]
    assert sum(interval.low <= rate <= interval.high for interval in intervals) >= 0.95 * 400


def test_too_few_samples_give_no_upper_bound():
    assert estimate_lag(generate_intervals(200, Random(1))).get_interval(0.99)[1] == math.inf


def test_correlated_samples_widen_the_interval():
    brackets = generate_intervals(2000, Random(1))
    low, high = estimate_lag(brackets).get_interval(0.5)
    wide_low, wide_high = estimate_lag(brackets, immediate={"missing": 2000}, cluster_squares=50_000).get_interval(0.5)
    assert wide_low < low < high < wide_high


def test_quantiles_that_depend_on_lost_samples_are_none():
    brackets = generate_intervals(980, Random(1)) + Counter({CENSORED_INTERVAL: 20})
    lag_estimate = estimate_lag(brackets)
    assert lag_estimate.get_best_case(0.9) < lag_estimate.get_quantile(0.9) < lag_estimate.get_worst_case(0.9)
    assert lag_estimate.get_worst_case(0.9) < math.inf
    assert (lag_estimate.get_quantile(0.99), lag_estimate.get_interval(0.99)[1]) == (None, math.inf)
    assert [name for name, value in estimate_quantiles(brackets)[0].items() if value is None] == ["p99", "p999"]


def test_worst_case_uses_the_upper_bound_of_a_wide_interval():
    lag_estimate = estimate_lag(
        generate_intervals(900, Random(1)) + Counter({histogram.encode_interval(0.001, 8): 100})
    )
    assert lag_estimate.get_quantile(0.95) < 1
    assert lag_estimate.get_worst_case(0.95) == pytest.approx(8, rel=0.03)


def test_unsampled_interval_is_not_interpolated():
    cdf = estimate({histogram.encode_interval(histogram.IMMEDIATE_SECONDS, 0.02): 100})
    assert cdf.quantile(0.5) == pytest.approx(0.02, rel=0.02)
