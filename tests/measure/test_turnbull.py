import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.measure import histogram
from harness.measure.turnbull import estimate


def simulate_probes(lags, rng, get_timeout=lambda: math.inf):
    counts = Counter()
    for lag in lags:
        last_stale_delay = histogram.IMMEDIATE_SECONDS
        query_delay = 0.001 * 2 ** rng.random()
        timeout = get_timeout()
        while query_delay < min(lag, timeout):
            last_stale_delay, query_delay = query_delay, query_delay * 2
        counts[histogram.encode_interval(last_stale_delay, query_delay if query_delay < timeout else None)] += 1
    return counts


LAG_DISTRIBUTIONS = {
    "fixed": lambda rng: 0.2,
    "nearly fixed": lambda rng: rng.gauss(0.2, 0.004),
    "lognormal": lambda rng: rng.lognormvariate(math.log(0.02), 0.8),
    "two peaks": lambda rng: rng.lognormvariate(math.log(0.02 if rng.random() < 0.8 else 1), 0.1),
    "a filling backlog": lambda rng: min(5, rng.uniform(0.01, 8)),
}


@pytest.mark.parametrize("distribution_name", LAG_DISTRIBUTIONS)
@pytest.mark.parametrize("seed", range(3))
def test_quantiles_are_within_five_percent(distribution_name, seed):
    rng = random.Random(seed)
    lags = [LAG_DISTRIBUTIONS[distribution_name](rng) for _ in range(30_000)]
    cdf = estimate(simulate_probes(lags, rng))
    for probability in (0.5, 0.99):
        assert cdf.quantile(probability) == pytest.approx(np.quantile(lags, probability), rel=0.05)


def test_right_censoring_does_not_bias_the_estimate():
    rng = random.Random(1)
    lags = [rng.lognormvariate(0, 0.7) for _ in range(30_000)]
    cdf = estimate(simulate_probes(lags, rng, get_timeout=lambda: rng.expovariate(1 / 3)))
    for probability in (0.5, 0.9):
        assert cdf.quantile(probability) == pytest.approx(np.quantile(lags, probability), rel=0.05)


def test_a_quantile_beyond_the_timeout_is_unknown():
    rng = random.Random(1)
    cdf = estimate(simulate_probes([0.1] * 950 + [99] * 50, rng, get_timeout=lambda: 2))
    assert cdf.get_quantiles_ms() == {
        "p50": pytest.approx(100, rel=0.03),
        "p90": pytest.approx(100, rel=0.03),
        "p99": None,
        "p999": None,
    }


@pytest.mark.parametrize("probe_count", [100, 1000, 10_000])
@pytest.mark.parametrize("seed", range(10))
def test_quantile_in_the_censored_tail_is_none(probe_count, seed):
    rng = random.Random(seed)
    lags = [rng.uniform(0.05, 0.15) if rng.random() < 0.4 else 99 for _ in range(probe_count)]
    brackets = simulate_probes(lags, rng, get_timeout=lambda: 0.15)
    assert estimate(brackets).quantile(0.9) is None


def test_late_first_queries_do_not_give_zero_lag():
    assert estimate({histogram.encode_interval(0, 0.008): 100}).quantile(0.5) == pytest.approx(0.008, rel=0.02)
    assert estimate({histogram.encode_interval(0, histogram.IMMEDIATE_SECONDS): 100}).quantile(0.5) == 0


def test_uninformative_samples_give_no_estimate():
    for brackets in ({}, {histogram.encode_interval(0, None): 5}):
        assert (estimate(brackets).sample_count, estimate(brackets).quantile(0.5)) == (0, None)


SECONDS_STRATEGY = st.floats(0, 3600)


@given(st.floats(0.001, 3600), st.floats(1.2, 4))
def test_encoded_bounds_are_within_half_a_bucket(low, ratio):
    edge_indexes = histogram.decode_interval(histogram.encode_interval(low, low * ratio))
    assert [histogram.EDGES[edge] for edge in edge_indexes] == pytest.approx([low, low * ratio], rel=0.011)


def test_saved_interval_keys_decode_as_scalars_and_as_arrays():
    assert histogram.encode_edges(215, 247) == 215_247
    assert histogram.decode_interval(215_247) == (215, 247)
    lower, upper = histogram.decode_interval(np.array([215_247, 999]))
    assert (lower.tolist(), upper.tolist()) == ([215, 0], [247, histogram.RIGHT_CENSORED])


@given(st.lists(st.tuples(SECONDS_STRATEGY, st.none() | SECONDS_STRATEGY), min_size=1, max_size=40))
def test_cdf_is_monotonic_and_reaches_one(observations):
    cdf = estimate(Counter(histogram.encode_interval(low, width and low + width) for low, width in observations))
    if cdf.sample_count:
        assert np.all(np.diff(cdf.cumulative) >= -1e-12)
        assert cdf.cumulative[-1] == pytest.approx(1)
        quantiles = [quantile for quantile in map(cdf.quantile, (0.01, 0.5, 0.9, 0.999)) if quantile is not None]
        assert quantiles == sorted(quantiles)
