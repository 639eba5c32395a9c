import json

import pytest

from harness.cli.main import main
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.results.calibration import calibrate_lag_setting
from harness.results.storage import save_json
from harness.simulation.runner import simulate_design
from tests.comparison.scenarios import write_events_scenario


def simulate_events(directory, rate=150, seed=1, **settings):
    return simulate_design(
        write_events_scenario(directory).resolve().with_load((rate, 10)),
        seed=seed,
        settings=Settings(**settings),
        probe_share=1,
    )


@pytest.mark.parametrize("lag", ["0", "200ms", "lognormal:median=20ms,sigma=0.6", "70% 0 + 30% uniform:10ms,30ms"])
def test_calibrated_simulation_reproduces_the_source_lag(tmp_path, lag):
    source = simulate_events(tmp_path, lag=lag)
    expected = source.indexes["ByTopic"]
    actual = simulate_events(tmp_path, seed=2, lag=calibrate_lag_setting(source)).indexes["ByTopic"]
    assert actual.stale_read_rate == pytest.approx(expected.stale_read_rate, abs=0.03)
    for quantile, tolerance in {"p50": 0.05, "p90": 0.1, "p99": 0.25}.items():
        assert actual.lag_ms[quantile] == pytest.approx(expected.lag_ms[quantile], rel=tolerance)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 10}, "100 lag samples and 200 are needed"),
        ({"rate": 30, "partition_write_units": 10, "index_buffer_units": 5}, "it was throttled"),
        ({"rate": 30, "partition_write_units": 20}, "fell behind"),
        ({"rate": 30, "memory_limit_mb": 0.1}, "it is not valid"),
        ({"rate": 30, "lag": "90% 0 + 10% 5m"}, "probes ended before their write was visible"),
    ],
)
def test_calibration_rejects_an_unhealthy_run(tmp_path, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        calibrate_lag_setting(simulate_events(tmp_path, **settings))


def test_emulator_and_compare_commands_calibrate_from_a_saved_result(tmp_path, capsys):
    save_json(tmp_path / "result.json", simulate_events(tmp_path, rate=30, lag="200ms"))
    assert main(["emulator", "--calibrate", str(tmp_path), "--list-settings"]) == 0
    assert "quantiles:" in capsys.readouterr().out
    options = ["--calibrate", str(tmp_path), "--repeats", "1", "--jobs", "1", "--out", str(tmp_path / "out")]
    assert main(["compare", str(tmp_path / "events.yaml"), *options]) == 0
    (design,) = json.loads((tmp_path / "out/comparison.json").read_text())["designs"]
    assert design["lag_p50_ms"] == pytest.approx(200, rel=0.05)
