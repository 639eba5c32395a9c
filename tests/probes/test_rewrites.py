"""Probes of writes that later writes supersede or revert."""

import gc

import pytest

from harness.emulator.settings import Settings
from harness.probes.history import ItemHistory, compute_digest
from tests.probes.support import (
    FIXED_LAG_SETTINGS,
    assert_lag_is_accurate,
    build_wait_step,
    get_outcomes,
    measure_index,
    run_probes,
)
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)

DELETE = {"delete": {}}
REJECTED_UPDATE = build_update_step(note="x") | {"condition": {"id": {"exists": False}}}
LARGE_PUT = build_put_step(at={"timestamp": "iso"}, body={"pad": 15_000})
COUNTER_UPDATE = {
    "update": {"key": {"id": {"uniform": [1, 3]}}, "set": {"state": "NEW", "at": "x"}, "add": {"sold": 1}}
}
KEY_CHANGING_PUT = build_put_step(id={"uniform": [1, 3]}, at={"timestamp": "iso"})


@pytest.mark.parametrize("delay", ["0", "2ms", "50ms", "150ms"])
@pytest.mark.parametrize(
    "second_write",
    [
        build_update_step(note="x"),
        build_update_step(state="DONE"),
        build_update_step(at="later"),
        build_update_step(state="NEW"),
        REJECTED_UPDATE,
    ],
    ids=["rewrite", "move", "move within the key", "no change", "rejected"],
)
def test_a_second_write_neither_adds_nor_hides_lag(second_write, delay):
    index_stats = measure_index(build_put_step(), build_wait_step(delay), second_write)
    assert (index_stats.lost_samples, index_stats.stale_read_rate) == (0, 1)
    assert_lag_is_accurate(index_stats)


@pytest.mark.parametrize(
    "second_write", [REJECTED_UPDATE, build_update_step(state="NEW"), build_update_step(state="DONE"), DELETE], ids=str
)
def test_a_second_write_does_not_hide_the_backlog_of_a_hot_key(second_write):
    flows = {
        "hot": {"steps": [LARGE_PUT, build_wait_step("300ms"), second_write]},
        "cold": {"steps": [build_put_step(state="COLD")]},
    }
    result = run_probes(
        build_scenario(flows=flows, rate=200, seconds=6, probes={"share": 0.5}), settings=Settings(lag="50ms")
    )
    index_stats = result.indexes["ByState"]
    assert index_stats.true_lag_ms["p90"] > 100
    assert index_stats.lag_ms["p90"] == pytest.approx(index_stats.true_lag_ms["p90"], rel=0.25)


def test_new_entry_does_not_prove_deletion_from_a_backlogged_key():
    steps = LARGE_PUT, build_update_step(state={"uuid": "v4"})
    result = run_probes(build_scenario(*steps, rate=60, seconds=6, thresholds={"lag": {"p90": "200ms"}}))
    assert result.indexes["ByState"].true_lag_ms["p90"] > 1000
    assert not result.thresholds[0].held


@pytest.mark.parametrize("delay", ["50ms", "150ms", "1s"])
def test_a_delete_before_the_put_is_visible_is_measured(delay):
    index_stats = measure_index(build_put_step(), build_wait_step(delay), DELETE)
    assert get_outcomes(index_stats) == {"missing": 200, "ghost": 200}
    assert_lag_is_accurate(index_stats)


@pytest.mark.parametrize("attribute", ["note", "state"])
def test_reverted_update_gives_no_false_fresh_read(attribute):
    first_update, reverting_update = build_update_step(**{attribute: "OTHER"}), build_update_step(**{attribute: "NEW"})
    index_stats = measure_index(
        build_put_step(note="NEW"), build_wait_step("1s"), first_update, build_wait_step("50ms"), reverting_update
    )
    assert "fresh" not in get_outcomes(index_stats)
    assert index_stats.lag_interval_ms["p50"].low > 150
    assert_lag_is_accurate(index_stats)


@pytest.mark.parametrize("lag", ["200ms", "published"])
def test_unobservable_entry_gives_no_estimate_and_fails_checks(lag):
    thresholds = {"lag": {"p99": "10s"}, "stale_read_rate": 0.02}
    result = run_probes(
        build_scenario(build_put_step(), DELETE, seconds=6, thresholds=thresholds), settings=Settings(lag=lag)
    )
    index_stats = result.indexes["ByState"]
    assert (index_stats.stale_read_rate, index_stats.lag_ms["p99"]) == (None, None)
    interval = index_stats.stale_read_interval
    assert interval.low <= index_stats.true_stale_read_rate <= interval.high
    assert [check.code for check in result.thresholds] == ["lost_samples"] * 2
    assert "undid another" in result.thresholds[1].text


@pytest.mark.parametrize("worker_count", [1, 2, 4])
@pytest.mark.parametrize(
    "write",
    [COUNTER_UPDATE, {"transaction": [COUNTER_UPDATE]}, KEY_CHANGING_PUT],
    ids=["counter", "transaction", "moving entry"],
)
def test_frequently_updated_hot_items_are_measured(write, worker_count):
    settings = Settings(lag="lognormal:median=60ms,sigma=0.5", throttle=False)
    index_stats = measure_index(write, rate=450, seconds=4, probes={}, settings=settings, worker_count=worker_count)
    assert index_stats.stale_read_rate == pytest.approx(1, abs=0.02)
    interval = index_stats.lag_interval_ms["p50"]
    assert interval.low < index_stats.true_lag_ms["p50"] < interval.high
    assert_lag_is_accurate(index_stats, ("p90",), tolerance=0.12)


@pytest.mark.parametrize("worker_count", [1, 3])
@pytest.mark.parametrize("item_generator", [{"zipf": 200}, {"uniform": [1, 30]}, {"uniform": [1, 3000]}], ids=str)
def test_unprobed_writes_and_other_workers_do_not_bias_the_lag(item_generator, worker_count):
    rewrite = build_put_step(id="{item}", at="{item}", note={"uuid": "v4"})
    index_stats = measure_index(
        rewrite, values={"item": item_generator}, seconds=8, probes={"share": 0.4}, worker_count=worker_count
    )
    assert index_stats.probes.keys() <= {"seen", "rechecked", "reversed", "ambiguous_reads"}
    assert_lag_is_accurate(index_stats)


def test_check_passes_if_the_worst_case_is_within_the_limit():
    result = run_probes(build_scenario(build_put_step(), DELETE, seconds=6, thresholds={"stale_read_rate": 0.5}))
    (check,) = result.thresholds
    assert (check.code, result.indexes["ByState"].stale_read_rate) == ("held", None)
    assert check.value == pytest.approx(result.indexes["ByState"].true_stale_read_rate, abs=0.015)
    assert " is between " in check.text


def test_hot_items_that_return_to_the_same_states_are_not_measured():
    toggle = build_put_step(id={"uniform": [1, 3]}, at="x", state={"choice": ["A", "B"]})
    result = run_probes(
        build_scenario(toggle, rate=200, probes={"share": 0.3}, thresholds={"lag": {"p50": "50ms"}}),
        settings=FIXED_LAG_SETTINGS,
    )
    assert result.indexes["ByState"].lag_ms["p50"] is None
    assert not result.thresholds[0].held


def test_a_write_that_an_index_does_not_project_has_no_probe():
    index_stats = measure_index(
        build_put_step(),
        build_wait_step("50ms"),
        build_update_step(note="x"),
        table=build_table_spec(build_index_spec(projection="KEYS_ONLY")),
    )
    assert index_stats.probes["seen"] == index_stats.lag_samples == 200


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ({"N": "-1"}, {"N": "-2"}, False),
        ({"L": [{"N": "-1"}]}, {"L": [{"N": "-2"}]}, False),
        ({"N": "1"}, {"S": "1"}, False),
        ({"N": "1.50"}, {"N": "15E-1"}, True),
        ({"NS": ["1", "2.0"]}, {"NS": ["2", "1"]}, True),
    ],
)
def test_digests_are_equal_only_for_equal_values(first, second, is_equal):
    assert (compute_digest({"value": first}) == compute_digest({"value": second})) == is_equal


def test_finished_probes_are_freed_without_a_garbage_collection():
    """A live run makes full collections rare, so reference cycles would accumulate."""
    gc.collect()
    gc.disable()
    try:
        run_probes(
            build_scenario(build_put_step(), build_wait_step("50ms"), build_update_step(state="DONE")),
            settings=FIXED_LAG_SETTINGS,
        )
        remaining_count = sum(isinstance(instance, ItemHistory) for instance in gc.get_objects())
    finally:
        gc.enable()
    # The scheduler still holds the last timers of probes that have ended.
    assert remaining_count < 100
