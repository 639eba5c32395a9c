"""Probes against the emulator, in virtual time, where the true lag is known."""

import pytest

from harness.emulator.settings import Settings
from tests.probes.support import build_wait_step, get_outcomes, measure_index, run_probes
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)

DELETE = {"delete": {}}


@pytest.mark.parametrize(
    "lag", ["200ms", "lognormal:median=20ms,sigma=0.6", "80% lognormal:median=10ms,sigma=0.2 + 20% 1s"]
)
def test_known_lag_is_estimated_accurately(lag):
    result = run_probes(build_scenario(rate=1000, seconds=12), settings=Settings(lag=lag, throttle=False))
    true_lag_ms = result.emulator.stats["indexes"]["ByState"]["true_lag_ms"]
    for quantile in ("p50", "p99"):
        assert result.indexes["ByState"].lag_ms[quantile] == pytest.approx(true_lag_ms[quantile], rel=0.05)


@pytest.mark.parametrize("lag_ms", [300, 310, 320, 5000])
def test_each_timeline_interval_estimates_a_constant_lag(lag_ms):
    result = run_probes(build_scenario(rate=400, seconds=2), settings=Settings(lag=f"{lag_ms}ms", throttle=False))
    for interval in result.timeline[:2]:
        lags = interval.indexes["ByState"].lag_ms
        assert [lags["p50"], lags["p90"], lags["p99"]] == pytest.approx([lag_ms] * 3, rel=0.035)


def test_no_lag_gives_no_stale_read():
    steps = (
        build_put_step(),
        build_wait_step("10ms"),
        build_update_step(note="x"),
        build_wait_step("10ms"),
        build_update_step(state="DONE"),
        build_wait_step("10ms"),
        DELETE,
    )
    index_stats = measure_index(*steps, settings=Settings(lag="0"))
    assert get_outcomes(index_stats) == {"fresh": 1000}
    assert set(index_stats.lag_ms.values()) == {0}


@pytest.mark.parametrize(
    ("write_step", "projection", "expected_outcomes"),
    [
        (build_update_step(note="x"), "ALL", {"missing": 200, "outdated": 200}),
        (build_update_step(note="x"), "KEYS_ONLY", {"missing": 200}),
        (build_update_step(state="NEW"), "ALL", {"missing": 200}),
        (build_update_step(state="DONE"), "KEYS_ONLY", {"missing": 400, "ghost": 200}),
        (build_update_step(state=None), "ALL", {"missing": 200, "ghost": 200}),
        (DELETE, "KEYS_ONLY", {"missing": 200, "ghost": 200}),
        ({"transaction": [build_update_step(state="DONE")]}, "ALL", {"missing": 400, "ghost": 200}),
    ],
)
def test_stale_reads_are_classified_by_write_type(write_step, projection, expected_outcomes):
    index_stats = measure_index(
        build_put_step(),
        build_wait_step("1s"),
        write_step,
        table=build_table_spec(build_index_spec(projection=projection)),
    )
    assert get_outcomes(index_stats) == expected_outcomes
    assert index_stats.lag_ms["p50"] == pytest.approx(200, rel=0.05)


def test_number_format_and_set_order_do_not_cause_stale_reads():
    index_stats = measure_index(
        build_put_step(price={"number": "1.50"}, tags={"set": ["b", "a"]}), settings=Settings(lag="0")
    )
    assert get_outcomes(index_stats) == {"fresh": 200}


@pytest.mark.parametrize("round_trip", [0.002, 0.01, 0.04, 0.08])
@pytest.mark.parametrize("excess_ms", [3, 15])
def test_a_lag_shorter_than_the_round_trip_is_resolved(round_trip, excess_ms):
    settings = Settings(lag=f"{round_trip * 1000 + excess_ms}ms")
    index_stats = run_probes(build_scenario(seconds=3), settings=settings, round_trip=round_trip).indexes["ByState"]
    assert index_stats.lag_ms["p50"] == pytest.approx(excess_ms, rel=0.05)


def test_a_lag_too_short_to_resolve_is_zero_with_the_round_trip_as_its_bound():
    thresholds = {"lag": {"p50": "1s"}}
    result = run_probes(build_scenario(thresholds=thresholds), settings=Settings(lag="10ms"), round_trip=0.02)
    index_stats = result.indexes["ByState"]
    assert (index_stats.lag_ms["p50"], index_stats.lag_resolution_ms) == (0, pytest.approx(20, rel=0.02))
    assert "p50 lag is <20 ms" in result.thresholds[0].text


def test_timed_out_probes_count_as_censored_samples():
    settings = Settings(lag="90% 100ms + 10% 60s", throttle=False)
    index_stats = measure_index(build_put_step(), settings=settings, probes={"share": 1, "timeout": "2s"}, seconds=10)
    assert index_stats.lag_samples == 1000
    assert index_stats.probes["timed_out"] == pytest.approx(100, abs=30)
    assert (index_stats.lag_ms["p50"], index_stats.lag_ms["p99"]) == (pytest.approx(100, rel=0.05), None)


@pytest.mark.parametrize("timeout", ["290ms", "300ms", "310ms", "1s"])
def test_fresh_reads_at_the_timeout_leave_the_tail_censored(timeout):
    settings = Settings(lag="uniform:100ms,2s", throttle=False)
    result = run_probes(build_scenario(probes={"share": 1, "timeout": timeout}), settings=settings)
    assert result.indexes["ByState"].lag_ms["p90"] is None
    assert {interval.indexes["ByState"].lag_ms["p90"] for interval in result.timeline} == {None}


def test_a_throttled_query_is_neither_fresh_nor_stale():
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 10, "WriteCapacityUnits": 1000}}
    index_stats = measure_index(
        build_put_step(),
        settings=Settings(lag="0", steady_state_seconds=0),
        table=build_table_spec(build_index_spec(**capacity), **capacity),
    )
    assert get_outcomes(index_stats).keys() == {"fresh", "inconclusive"}
    assert index_stats.immediate["inconclusive"] > 100
    assert index_stats.stale_read_rate is None
    assert (index_stats.stale_read_interval.low, index_stats.lag_interval_ms["p99"].low) == (0, 0)


@pytest.mark.parametrize("lag", ["0", "2s", "1m"])
@pytest.mark.parametrize("worker_count", [1, 3])
def test_by_default_probes_take_at_most_a_tenth_of_provisioned_read_capacity(lag, worker_count):
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 100, "WriteCapacityUnits": 1000}}
    reader = {"rate": 150, "query": {"index": "ByState", "key": {"state": "none"}}}
    provisioned_scenario = build_scenario(
        seconds=20,
        table=build_table_spec(build_index_spec(**capacity), **capacity),
        probes={},
        readers={"list": reader},
    )
    result = run_probes(provisioned_scenario, settings=Settings(lag=lag), worker_count=worker_count)
    index_stats = result.indexes["ByState"]
    assert 0 < index_stats.probe_consumed.read <= 0.1 * 100 * result.seconds
    assert index_stats.probe_share < result.probe_share == 1
    assert result.readers["list"].failed == 0
    assert "probe_share_limited" in [finding.code for finding in result.findings]


def test_probe_capacity_is_reported_separately():
    index_stats = measure_index(build_put_step(), settings=Settings(lag="0"))
    assert (index_stats.consumed.read, index_stats.consumed.write) == (0, 200)
    assert index_stats.probe_consumed.read == (200 + index_stats.probes["rechecked"]) / 2
