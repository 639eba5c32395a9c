import msgspec
import pytest
from msgspec.structs import replace

from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError, CostLimitError, EndpointError, ExitCode
from harness.measure.aggregator import MAX_TIME_BUCKETS
from harness.measure.cost_tracker import CostTracker
from harness.results.storage import load_result, reserve_output_directory, save_json
from harness.results.thresholds import get_exit_code
from harness.results.validity import find_problems
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_capacity, build_index_spec, build_put_step, build_scenario, build_table_spec

SMALL_BUFFER = Settings(index_buffer_units=200)
LARGE_PUT_STEP = build_put_step(body={"pad": 9000})


def test_hot_key_is_reported_and_throttle_counts_match_emulator():
    result = simulate_design(build_scenario(LARGE_PUT_STEP, rate=200, seconds=10), settings=SMALL_BUFFER)
    assert result.indexes["ByState"].throttled == result.emulator.stats["indexes"]["ByState"]["throttled"]
    assert result.writes.accepted == result.emulator.stats["writes_accepted"]
    # 1,000 units a second, a second's burst and the buffer, against 200 writes of 9 units.
    assert result.writes.accepted_share == pytest.approx((10_000 + 1000 + 200) / 18_000, abs=0.03)
    assert result.causes[0].text.endswith("of table writes: 100% of its writes went to the key NEW.")
    assert get_exit_code(result) == ExitCode.OK


def test_underprovisioned_index_is_not_attributed_to_hot_key():
    underprovisioned_table = build_table_spec(build_index_spec(**build_capacity(10)), **build_capacity(1000))
    result = simulate_design(build_scenario(table=underprovisioned_table, seconds=10), settings=SMALL_BUFFER)
    assert (result.causes[0].kind, result.causes[0].resource) == ("capacity", "ByState")


def test_backlog_is_attributed_to_write_capacity_not_probes():
    underprovisioned_table = build_table_spec(
        build_index_spec(ProvisionedThroughput={"ReadCapacityUnits": 100, "WriteCapacityUnits": 20}),
        **build_capacity(1000),
    )
    scenario = build_scenario(table=underprovisioned_table, rate=60, seconds=4, emulator={"steady_state_seconds": 0})
    result = simulate_design(scenario, send_probes=True)
    (cause,) = result.causes
    assert cause.text.endswith("it needed 60 write units a second, and has 20.")
    assert "throttled_probes" in [finding.code for finding in result.findings]


@pytest.mark.parametrize(("lag", "is_valid"), [("5ms", False), ("200ms", True), ("1m", True)])
def test_slow_embedded_emulator_invalidates_only_short_lags(lag, is_valid):
    result = simulate_design(
        build_scenario(probes={"timeout": "1s"}), settings=Settings(lag=lag), round_trip=0.002, send_probes=True
    )
    result = replace(result, target=replace(result.target, kind="emulator"))
    assert (not list(find_problems(result, {}, {}))) == is_valid


def test_a_slow_target_does_not_lower_the_offered_rate():
    result = simulate_design(build_scenario(rate=100, seconds=10), round_trip=2)
    assert (result.arrivals.planned, result.arrivals.started) == (1000, 1000)
    assert [interval.arrivals for interval in result.timeline[:10]] == [100] * 10


def test_arrivals_above_max_in_flight_are_dropped_and_invalidate_run():
    driver = SimulationDriver(Emulator(Settings(throttle=False)), round_trip=1)
    result = run_simulation(driver, build_scenario(rate=2000, seconds=3), 1)
    assert (result.arrivals.planned, result.arrivals.dropped) == (6000, pytest.approx(3000, abs=5))
    assert get_exit_code(result) == ExitCode.INVALID_RUN
    assert "dropped" in result.problems[0]


def test_retries_and_final_failures_are_counted_separately():
    retry = {"attempts": 3, "backoff": "100ms"}
    result = simulate_design(build_scenario(LARGE_PUT_STEP, rate=200, seconds=5, retry=retry), settings=SMALL_BUFFER)
    writes = result.writes
    assert writes.attempted == 1000 + writes.retried == writes.accepted + writes.throttled
    assert 0 < writes.given_up == 1000 - writes.accepted == result.flows["thing"].failed


@pytest.mark.parametrize(
    ("thresholds", "expected_exit_code"),
    [
        ({"lag": {"p99": "250ms"}, "accepted_share": 1, "cost_per_million": 1.26}, ExitCode.OK),
        ({"lag": {"p99": "150ms"}}, ExitCode.THRESHOLD_FAILED),
        ({"lag": {"p99": "150ms"}, "indexes": {"ByState": {"lag": {"p99": "1s"}}}}, ExitCode.OK),
        ({"stale_read_rate": 0.5}, ExitCode.THRESHOLD_FAILED),
        ({"cost_per_million": 1.24}, ExitCode.THRESHOLD_FAILED),
    ],
)
def test_thresholds_set_exit_code(thresholds, expected_exit_code):
    result = simulate_design(build_scenario(thresholds=thresholds), settings=Settings(lag="200ms"))
    assert get_exit_code(result) == expected_exit_code


def test_a_lag_that_was_not_measured_does_not_pass_a_threshold():
    result = simulate_design(build_scenario(thresholds={"lag": {"p50": "1h"}}), probe_share=0)
    assert get_exit_code(result) == ExitCode.THRESHOLD_FAILED


def test_long_timeline_is_bounded_and_sums_to_totals():
    result = simulate_design(build_scenario(rate=2, seconds=1500))
    assert MAX_TIME_BUCKETS / 2 <= len(result.timeline) <= MAX_TIME_BUCKETS
    assert sum(interval.writes_accepted for interval in result.timeline) == result.writes.accepted == 3000
    assert sum(interval.indexes["ByState"].lag_samples for interval in result.timeline) == 3000


def test_preload_is_excluded_from_metrics():
    result = simulate_design(build_scenario(preload={"count": 500, **build_put_step()}), settings=Settings(lag="0"))
    assert (result.writes.accepted, result.emulator.stats["writes_accepted"]) == (200, 700)


def test_preload_above_max_cost_raises_cost_limit_error():
    scenario = build_scenario(preload={"count": 500, **build_put_step()})
    driver = SimulationDriver(Emulator(Settings()))
    with pytest.raises(CostLimitError, match="--max-cost during the preload"):
        run_simulation(driver, scenario, 1, cost_tracker=CostTracker(scenario, driver.get_time, 0.0001))


def test_preload_that_the_endpoint_rejects_raises_endpoint_error():
    scenario = build_scenario(preload={"count": 500, **build_put_step(body={"pad": 9000})})
    with pytest.raises(EndpointError, match="the preload failed"):
        simulate_design(scenario, settings=Settings(memory_limit_mb=0.1))


def test_saved_result_round_trips_and_is_never_overwritten(tmp_path):
    result = simulate_design(build_scenario(LARGE_PUT_STEP, rate=200), settings=SMALL_BUFFER)
    save_json(tmp_path / "result.json", result)
    reloaded_json = msgspec.json.encode(load_result(tmp_path))
    assert msgspec.json.decode(reloaded_json) == msgspec.json.decode(msgspec.json.encode(result))
    with pytest.raises(ConfigurationError, match="never overwritten"), reserve_output_directory(tmp_path):
        pass
