"""Probes of an index key that many entries share."""

import pytest

from harness.dynamodb.messages import PROBE_LABEL, Request
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.probe_planning import plan_probes
from tests.probes.support import (
    FIXED_LAG_SETTINGS,
    assert_lag_is_accurate,
    build_wait_step,
    get_outcomes,
    measure_index,
)
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)

SINGLE_KEY_TABLE = build_table_spec(build_index_spec(keys=["state"]))
ID_GENERATORS = [{"uuid": "v4"}, {"sequence": 100_000}]


@pytest.mark.parametrize("item_id", ID_GENERATORS, ids=["random", "sequential"])
@pytest.mark.parametrize("round_trip", [0.0003, 0.04])
@pytest.mark.parametrize("lag", ["0", "200ms"])
def test_lag_and_staleness_are_measured_under_one_index_key(item_id, round_trip, lag):
    steps = build_put_step(id=item_id), build_wait_step("1s"), build_update_step(state="DONE")
    index_stats = measure_index(
        *steps, table=SINGLE_KEY_TABLE, seconds=4, settings=Settings(lag=lag), round_trip=round_trip
    )
    assert (index_stats.lost_samples, index_stats.stale_read_rate) == (0, index_stats.true_stale_read_rate)
    assert index_stats.immediate["inconclusive"] < 0.02 * index_stats.lag_samples
    assert_lag_is_accurate(index_stats, ("p50", "p90"))


@pytest.mark.parametrize("key_type", "SNB")
def test_key_updates_of_preloaded_items_are_measured(key_type):
    definition = build_table_spec(build_index_spec(keys=["state"]))
    definition["AttributeDefinitions"][0]["AttributeType"] = key_type
    key_update = {"update": {"key": {"id": {"sequence": 0, "cycle": 1000}}, "set": {"state": "DONE"}}}
    index_stats = measure_index(
        key_update, table=definition, preload={"count": 1000, **build_put_step(id={"sequence": 0})}
    )
    assert get_outcomes(index_stats) == {"missing": 200, "ghost": 200}
    assert_lag_is_accurate(index_stats)


def test_reads_do_not_grow_with_the_number_of_entries():
    def measure_read_units(entry_count):
        preload = {"count": entry_count, **build_put_step(body={"pad": 900})}
        index_stats = measure_index(build_put_step(body={"pad": 900}), table=SINGLE_KEY_TABLE, preload=preload)
        return index_stats.probe_consumed.read

    assert measure_read_units(10_000) == pytest.approx(measure_read_units(1000), rel=0.1)


def ignore_start_key(body):
    return {name: value for name, value in body.items() if name != "ExclusiveStartKey"}


def ignore_direction(body):
    return body | {"ScanIndexForward": True}


def skip_equal_keys(body):
    if "ExclusiveStartKey" not in body:
        return body
    boundary_id = "~" if body.get("ScanIndexForward", True) else "!"
    return body | {"ExclusiveStartKey": body["ExclusiveStartKey"] | {"id": {"S": boundary_id}}}


def corrupt_start_key(body):
    if start_key := body.get("ExclusiveStartKey"):
        return body | {"ExclusiveStartKey": start_key | {"id": {"S": start_key["id"]["S"][::-1]}}}
    return body


class FaultyPagingDriver(SimulationDriver):
    def __init__(self, rewrite_query):
        super().__init__(Emulator(FIXED_LAG_SETTINGS))
        self._rewrite_query = rewrite_query

    def send(self, request, on_response):
        if (request.operation, request.label) == ("Query", PROBE_LABEL):
            request = Request("Query", self._rewrite_query(request.body), PROBE_LABEL)
        super().send(request, on_response)


def run_with_faulty_paging(rewrite_query, **scenario_fields):
    scenario_model = build_scenario(
        table=SINGLE_KEY_TABLE, thresholds={"lag": {"p50": "10s"}, "stale_read_rate": 0.9}, **scenario_fields
    )
    return run_simulation(FaultyPagingDriver(rewrite_query), scenario_model, 1, plan_probes(scenario_model))


@pytest.mark.parametrize("rewrite_query", [ignore_start_key, ignore_direction, skip_equal_keys, corrupt_start_key])
@pytest.mark.parametrize("preload_count", [0, 300])
def test_faulty_pagination_gives_no_estimate(rewrite_query, preload_count):
    result = run_with_faulty_paging(rewrite_query, seconds=5, preload={"count": preload_count, **build_put_step()})
    index_stats = result.indexes["ByState"]
    assert (set(index_stats.lag_ms.values()), index_stats.stale_read_rate) == ({None}, None)
    assert [check.code for check in result.thresholds] == ["lost_samples"] * 2
    assert "paging among equal keys" in result.thresholds[1].text


def test_keys_within_the_read_budget_need_no_paging():
    result = run_with_faulty_paging(skip_equal_keys, probes={"share": 1, "read_budget": 200})
    assert [check.code for check in result.thresholds] == ["limit_exceeded", "held"]
    assert_lag_is_accurate(result.indexes["ByState"])
