"""Tests that a simulation takes lag and staleness from the emulator's model."""

import pytest

from harness.emulator.settings import Settings
from harness.measure.turnbull import estimate
from harness.simulation.runner import simulate_design
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)


def test_every_index_write_is_counted_exactly_and_no_probe_is_sent():
    steps = build_put_step(), build_update_step(note="x"), build_update_step(state="DONE"), {"delete": {}}
    result = simulate_design(build_scenario(*steps), settings=Settings(lag="200ms"))
    index_stats = result.indexes["ByState"]
    assert (result.lag_source, result.probe_share, result.requests.total) == ("model", 0, 800)
    assert index_stats.immediate == {"fresh": 0, "missing": 400, "outdated": 200, "ghost": 400, "inconclusive": 0}
    assert list(index_stats.lag_ms.values()) == pytest.approx([199.7] * 4, abs=0.001)
    assert index_stats.lag_samples == sum(period.indexes["ByState"].lag_samples for period in result.timeline) == 1000
    assert estimate(result.counts.indexes["ByState"].brackets).quantile(0.95) == pytest.approx(0.1997, rel=0.022)
    assert [(key.key, key.share) for key in index_stats.hot_keys] == [("NEW", 0.6), ("DONE", 0.4)]


def test_model_and_probes_give_the_same_metrics():
    scenario = build_scenario(seconds=20)
    settings = Settings(lag="70% 0 + 30% lognormal:median=80ms,sigma=0.5")
    model_stats, probe_stats = (
        simulate_design(scenario, settings=settings, send_probes=send_probes).indexes["ByState"]
        for send_probes in (False, True)
    )
    assert model_stats.stale_read_rate == pytest.approx(probe_stats.stale_read_rate, abs=0.03)
    assert model_stats.lag_ms["p90"] == pytest.approx(probe_stats.lag_ms["p90"], rel=0.1)


def test_backlog_left_after_the_run_is_measured_until_drained():
    low_capacity_index = build_index_spec(ProvisionedThroughput={"ReadCapacityUnits": 1, "WriteCapacityUnits": 1})
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 1, "WriteCapacityUnits": 1000}}
    result = simulate_design(
        build_scenario(seconds=10, table=build_table_spec(low_capacity_index, **capacity)), settings=Settings(lag="0")
    )
    # Write k of 1,000 is sent after k / 100 s and applied after k s.
    assert result.indexes["ByState"].lag_ms["p99"] == pytest.approx(990 * 0.99 * 1000, rel=0.005)
    assert result.seconds < 60
    assert result.emulator.times[-1] == pytest.approx(1000, rel=0.01)


def test_multi_attribute_hot_key_is_labeled_with_its_values():
    keys = [{"AttributeName": name, "KeyType": "HASH"} for name in ("state", "at")]
    result = simulate_design(
        build_scenario(build_put_step(at="it's"), table=build_table_spec(build_index_spec() | {"KeySchema": keys}))
    )
    assert result.indexes["ByState"].hot_keys[0].key == "NEW, it's"


@pytest.mark.parametrize("wait", [["8m", "10m"], ["1d", "300d"]])
def test_flows_complete_regardless_of_wait_duration(wait):
    result = simulate_design(build_scenario(build_put_step(), {"wait": wait}, build_update_step(state="DONE")))
    assert (result.flows["thing"].completed, result.writes.accepted) == (200, 400)
    assert result.cost.per_million_arrivals == pytest.approx(5 * 0.625)
    assert sum(period.writes_accepted for period in result.timeline) == 400
