"""Test events and auto scaling through `locust`: against a simulation, against moto, and on forbidden targets."""

import pytest
from moto.server import ThreadedMotoServer
from pytest import approx

import harness
from tests.support.events import EVENTFUL_SECTIONS, SPREAD_PUT_STEP, build_add_index_event, build_event
from tests.support.fault_proxy import FaultProxy
from tests.support.scenarios import build_capacity, build_index_spec, build_table_spec, write_scenario_file

TABLE = build_table_spec(build_index_spec(**build_capacity(200)), **build_capacity(20))
AUTO_SCALING = {"table": {"write": {"min_capacity": 5, "max_capacity": 100, "target_utilization": 0.5}}}


@pytest.mark.live
@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["alone", "two workers"])
def test_a_live_run_with_events_agrees_with_its_simulation(launcher, processes):
    path = write_scenario_file(launcher.directory, SPREAD_PUT_STEP, **EVENTFUL_SECTIONS)
    result = launcher.start_locust("--scenario", path, *processes).assert_completed().result
    simulated_result = harness.simulate_scenario(path)

    assert 0.7 < simulated_result.writes.accepted_share < 0.9
    assert result["writes"]["accepted_share"] == approx(simulated_result.writes.accepted_share, abs=0.03)
    assert all(event["completed_at"] for event in result["events"][:3])
    assert all(index["lag_samples"] > 50 for index in result["indexes"].values())
    assert result["requests"]["errors"] == {}


def test_the_embedded_emulator_starts_in_the_steady_state_and_scales(launcher):
    path = write_scenario_file(
        launcher.directory,
        table=TABLE,
        auto_scaling=AUTO_SCALING,
        load=[{"for": "1s", "rate": 8}, {"for": "5s", "rate": 70}],
        probes={"share": 0},
        emulator={"scaling_period_seconds": 1, "scaling_alarm_seconds": 0, "update_table_seconds": 0},
    )
    result = launcher.start_locust("--scenario", path).assert_completed().result

    assert result["starting_capacity"][""]["write"] == {"demand": 8, "provisioned": 16, "burst_units": 4800}
    assert max(change["after"] for change in result["capacity_changes"] if change["cause"] == "auto_scaling") == 100


@pytest.mark.parametrize("client", ["wire", "boto3"])
def test_events_change_a_disposable_table_on_another_endpoint(launcher, client):
    events = [build_event(0, **build_capacity(500)), build_add_index_event(0, **build_capacity(50))]
    path = write_scenario_file(
        launcher.directory, SPREAD_PUT_STEP, table=TABLE, events=events, rate=2, seconds=4, probes={"share": 0}
    )
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        result = launcher.start_locust("--scenario", path, "-H", url, "--client", client).assert_completed().result
    finally:
        server.stop()

    changes = {(change["resource"], change["quantity"], change["after"]) for change in result["capacity_changes"]}
    assert changes == {("", "write", 500), ("ByOwner", "read", 1000), ("ByOwner", "write", 50)}
    assert result["cost"]["run"]["provisioned_hours"] == approx(750 * 0.00065 + 3000 * 0.00013)


@pytest.mark.parametrize(
    ("sections", "options", "expected_message"),
    [
        ({"auto_scaling": AUTO_SCALING}, (), "auto_scaling: null"),
        ({"events": [build_event(1, **build_capacity(5))]}, ("--table", "Things", "--allow-writes"), "events: null"),
        ({"events": [build_event(1, **build_capacity(9000))]}, ("--max-cost", 1), "above --max-cost"),
    ],
    ids=["auto scaling", "existing table", "cost"],
)
def test_a_run_is_refused_before_it_changes_anything(launcher, emulator, sections, options, expected_message):
    emulator.call("CreateTable", TABLE)
    path = write_scenario_file(launcher.directory, table=TABLE, **sections)
    with FaultProxy(emulator) as proxy:
        locust = launcher.start_locust("--scenario", path, "-H", proxy.url, *options).assert_exit_code(2)
    assert expected_message in locust.error_line
    assert set(proxy.operations) <= {"DescribeTable", "ListTables"}
