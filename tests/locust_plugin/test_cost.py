"""Test --max-cost through `locust`, against the emulator's consumed capacity just before the table is deleted."""

import json

import pytest

from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.support.fault_proxy import FaultProxy
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_put_step,
    build_table_spec,
    write_scenario_file,
)

LARGE_ITEMS = {
    "values": {"n": {"sequence": 1, "cycle": 5}},
    "preload": {"count": 5, "put": {"id": "d{n}", "body": {"pad": 100_000}}},
}
FAILING_CONDITIONAL_PUT = {"put": {"id": "d{n}"}, "condition": {"id": {"exists": False}}}
CONDITIONAL_PUT_LOCUSTFILE = """
from botocore.exceptions import ClientError
from locust import constant, task
from harness.users import DynamoUser

class Claimer(DynamoUser):
    wait_time = constant(0.01)

    @task
    def claim(self):
        try:
            self.table.put_item(Item={"id": "d1"}, ConditionExpression="attribute_not_exists(id)")
        except ClientError as error:
            assert "Item" not in error.response
"""
SHORT_HOURS_PATCH = """
from harness.measure import billing_plan, cost_tracker
from harness.simulation import cost_estimate as estimate

billing_plan.SECONDS_PER_HOUR = cost_tracker.SECONDS_PER_HOUR = 15
cost_tracker.TEARDOWN_SECONDS = estimate.TEARDOWN_SECONDS = estimate.CREATE_TABLE_SECONDS = 0
"""


@pytest.fixture
def endpoint():
    """A proxy whose `dollars` lists what each deleted table had cost."""
    with EmulatorProcess(Settings(throttle=False)) as emulator, FaultProxy(emulator) as proxy:

        def record_cost(operation, headers, body):
            if operation == "DeleteTable":
                statistics = emulator.stats()["tables"][json.loads(body)["TableName"]]
                consumed_units = [
                    resource["consumed"] for resource in (statistics["table"], *statistics["indexes"].values())
                ]
                proxy.dollars.append(
                    sum(units["write"] * 0.625e-6 + units["read"] * 0.125e-6 for units in consumed_units)
                )

        proxy.dollars = []
        proxy.intercept = record_cost
        yield proxy


def test_failed_conditions_are_estimated_and_metered_at_the_stored_size(launcher, endpoint):
    scenario_path = write_scenario_file(launcher.directory, FAILING_CONDITIONAL_PUT, rate=20, seconds=1, **LARGE_ITEMS)
    expected_dollars = (5 + 20) * 98 * 0.625e-6
    options = "--scenario", scenario_path, "-H", endpoint.url
    rejected_run = launcher.start_locust(*options, "--max-cost", 0.001).assert_exit_code(2)
    assert f"the estimated cost, ${expected_dollars:.4f}" in rejected_run.error_line
    assert not endpoint.operations

    cost = launcher.start_locust(*options, "--max-cost", 0.01).assert_completed().result["cost"]
    assert cost["per_million_arrivals"] == pytest.approx(98 * 0.625)
    assert [sum(cost["run"].values())] == pytest.approx(endpoint.dollars)


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["one process", "two workers"])
def test_max_cost_is_enforced_for_python_users_with_failing_conditions(launcher, endpoint, processes):
    locustfile = launcher.directory / "claimer.py"
    locustfile.write_text(CONDITIONAL_PUT_LOCUSTFILE)
    scenario_path = write_scenario_file(launcher.directory, **LARGE_ITEMS)
    options = "--scenario", scenario_path, "-H", endpoint.url, "--max-cost", 0.005
    locust = launcher.start_locust(*options, "-u", 4, "-r", 4, *processes, locustfile=locustfile).assert_exit_code(3)
    assert "--max-cost" in locust.result["problems"][0]
    assert 0.001 < endpoint.dollars[0] <= 0.005


@pytest.mark.parametrize(
    ("sections", "expected_text"),
    [
        (
            {
                "table": build_table_spec(build_index_spec(**build_capacity(5)), **build_capacity(5)),
                "preload": {"count": 200_000, **build_put_step()},
            },
            f"${12 * (10 * 0.00065 + 2000 * 0.00013):.4f} (largest component: provisioned hours)",
        ),
        (
            {
                "table": build_table_spec(
                    build_index_spec(**build_capacity(5)),
                    **build_capacity(100),
                    WarmThroughput={"WriteUnitsPerSecond": 4000},
                )
            },
            f"warm throughput ${3900 * 0.00065:.4f}",
        ),
        (
            {"table": build_table_spec(WarmThroughput={"WriteUnitsPerSecond": 50_000})},
            f"warm throughput ${46_000 * 0.00065:.4f}",
        ),
    ],
    ids=["slow preload", "provisioned warming", "warming above the default quota"],
)
def test_setup_cost_above_max_cost_is_rejected(launcher, endpoint, sections, expected_text):
    locust = launcher.start_locust(
        "--scenario", write_scenario_file(launcher.directory, **sections), "-H", endpoint.url, "--max-cost", 1
    )
    assert "nothing was written" in locust.assert_exit_code(2).error_line
    assert expected_text in locust.output
    assert not endpoint.operations


def test_the_load_waits_for_the_embedded_emulators_table(launcher):
    locust = launcher.start_locust(
        "--scenario", write_scenario_file(launcher.directory, seconds=1), "--emulator", "create_seconds=2"
    )
    assert locust.assert_completed().result["requests"]["errors"] == {}


@pytest.mark.parametrize(("create_seconds", "expected_exit_code"), [(0, 3), (600, 2)], ids=["load", "creation"])
def test_provisioned_table_is_deleted_before_next_hour_exceeds_max_cost(launcher, create_seconds, expected_exit_code):
    locustfile = launcher.directory / "short_hours.py"
    locustfile.write_text(CONDITIONAL_PUT_LOCUSTFILE + SHORT_HOURS_PATCH)
    scenario_path = write_scenario_file(
        launcher.directory, table=build_table_spec(build_index_spec(**build_capacity(100)), **build_capacity(100))
    )
    options = "--scenario", scenario_path, "--max-cost", 0.5, "--emulator", f"create_seconds={create_seconds}"
    locust = launcher.start_locust(*options, locustfile=locustfile).assert_exit_code(expected_exit_code)
    assert "another provisioned hour would exceed --max-cost" in locust.output
