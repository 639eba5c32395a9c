import pytest

from tests.comparison.scenarios import build_provisioned, compare_designs, write_events_scenario


def test_lag_cause_is_listed_first_and_guessed_values_are_reported_once(tmp_path):
    scenario_file = write_events_scenario(
        tmp_path,
        table=build_provisioned(1000),
        index=build_provisioned(5),
        values={"id": {"uuid": "v4", "guessed": True}},
        probes={"timeout": "2s"},
    )
    comparison = compare_designs(scenario_file, seeds=(1,))
    # Of 500 writes in 10 s, 5 a second are applied, and the first 5 at once.
    assert comparison.designs[0].lag_p99_ms == pytest.approx((495 - 5) / 5 * 1000 - 9900, rel=0.01)
    assert "at the peak ByTopic as a whole needs 50 write units a second, and has 5" in comparison.advice[1]
    assert sum("are guesses" in sentence for sentence in (*comparison.advice, *comparison.notes)) == 1
