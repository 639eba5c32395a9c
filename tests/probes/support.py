"""Runs the real probes in virtual time, where the true lag is known."""

from functools import partial

import pytest

from harness.emulator.settings import Settings
from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_scenario

FIXED_LAG_SETTINGS = Settings(lag="200ms", throttle=False)

run_probes = partial(simulate_design, send_probes=True)


def build_wait_step(duration):
    return {"wait": duration}


def measure_index(*steps, settings=FIXED_LAG_SETTINGS, round_trip=0.0003, worker_count=1, **scenario_fields):
    result = run_probes(
        build_scenario(*steps, **scenario_fields), settings=settings, round_trip=round_trip, worker_count=worker_count
    )
    assert result.valid, result.problems
    return result.indexes["ByState"]


def get_outcomes(index_stats):
    return {outcome: count for outcome, count in index_stats.immediate.items() if count}


def assert_lag_is_accurate(index_stats, quantiles=("p50", "p99"), tolerance=0.06):
    for quantile in quantiles:
        assert index_stats.lag_ms[quantile] == pytest.approx(index_stats.true_lag_ms[quantile], rel=tolerance), quantile
