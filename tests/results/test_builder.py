"""The record that `build_result` returns."""

import pickle

import msgspec

from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_scenario


def test_simulated_result_survives_pickling():
    result = simulate_design(build_scenario(seconds=1, thresholds={"lag": {"p50": "1s"}}), send_probes=True)
    restored = pickle.loads(pickle.dumps(result))
    assert restored == result
    assert restored.counts.indexes["Absent"].brackets[0] == 0


def test_identity_and_verdict_precede_the_measurements_in_json():
    field_names = list(msgspec.to_builtins(simulate_design(build_scenario(seconds=1))))
    assert field_names[:2] == ["format", "run"]
    assert {"valid", "problems"} <= set(field_names[:8])
