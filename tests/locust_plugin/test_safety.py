"""Test that no failure changes existing items, and that `cleanup` removes every table and item of a run."""

import os
import signal
import time

import psutil
import pytest

from harness.aws.tables import LEASE_TAG, OWNER_TAG, RUN_TAG
from tests.support.fault_proxy import FaultProxy
from tests.support.programs import find_free_port
from tests.support.scenarios import build_put_step, build_table_spec, build_update_step, write_scenario_file

EXISTING_ITEMS = [{"id": {"S": str(n)}, "state": {"S": "REAL"}, "at": {"S": str(n)}} for n in range(0, 200, 4)]
# Generated keys collide with those of EXISTING_ITEMS, in every type of write.
COLLIDING_SECTIONS = {
    "flows": {
        "put": {"steps": [build_put_step(id={"uniform": [0, 200]}), build_update_step(state="DONE")]},
        "update": {"steps": [{"update": {"key": {"id": {"uniform": [0, 200]}}, "set": {"state": "CHANGED"}}}]},
        "delete": {"steps": [{"delete": {"key": {"id": {"uniform": [0, 200]}}}}]},
    },
    "preload": {"count": 10, **build_put_step(id={"sequence": 0})},
}
EXISTING_TABLE_OPTIONS = "--table", "Things", "--allow-writes"


@pytest.fixture
def populated_emulator(emulator):
    emulator.call("CreateTable", build_table_spec(BillingMode="PAY_PER_REQUEST"))
    for item in EXISTING_ITEMS:
        emulator.call("PutItem", {"TableName": "Things", "Item": item})
    return emulator


def scan_items(emulator):
    items = emulator.call("Scan", {"TableName": "Things", "ConsistentRead": True})["Items"]
    return sorted(items, key=lambda item: item["id"]["S"].zfill(40))


def assert_table_unchanged(emulator):
    assert scan_items(emulator) == EXISTING_ITEMS
    assert emulator.call("ListTables", {})["TableNames"] == ["Things"]


def start_colliding_run(launcher, url, *options, seconds=60):
    scenario_path = write_scenario_file(launcher.directory, rate=60, seconds=seconds, **COLLIDING_SECTIONS)
    return launcher.start_locust("--scenario", scenario_path, "-H", url, *options)


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["alone", "two workers"])
def test_existing_table_is_unchanged_after_run(launcher, populated_emulator, processes):
    with FaultProxy(populated_emulator) as proxy:
        locust = start_colliding_run(launcher, proxy.url, *EXISTING_TABLE_OPTIONS, *processes, seconds=2)
        result = locust.assert_completed().result
    assert result["writes"]["rejected"] > 10
    assert result["writes"]["accepted"] > 60
    assert set(proxy.operations) <= {"DescribeTable", "PutItem", "UpdateItem", "DeleteItem", "Query", "BatchGetItem"}
    assert_table_unchanged(populated_emulator)
    assert not list((launcher.directory / "state").rglob("*.journal"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_removes_its_items(launcher, populated_emulator, signal_number):
    locust = start_colliding_run(launcher, populated_emulator.url, *EXISTING_TABLE_OPTIONS, "--processes", 2)
    locust.wait_for_output("arrivals/s")
    os.killpg(locust.popen.pid, signal_number)
    assert locust.assert_completed().result["stopped_early"]
    assert_table_unchanged(populated_emulator)


@pytest.mark.parametrize("table_options", [(), EXISTING_TABLE_OPTIONS], ids=["disposable", "existing"])
def test_cleanup_skips_active_run_and_cleans_up_killed_run(launcher, populated_emulator, table_options):
    locust = start_colliding_run(launcher, populated_emulator.url, *table_options, "--processes", 2)
    locust.wait_for_output("arrivals/s")
    assert "still active" in launcher.run_cleanup(populated_emulator.url).output
    locust.popen.kill()
    locust.assert_exit_code(-signal.SIGKILL)
    assert "would" in launcher.run_cleanup(populated_emulator.url, "--dry-run").output
    if table_options:
        assert scan_items(populated_emulator) != EXISTING_ITEMS
    else:
        assert len(populated_emulator.call("ListTables", {})["TableNames"]) == 2
    launcher.run_cleanup(populated_emulator.url)
    assert_table_unchanged(populated_emulator)


def test_a_killed_worker_makes_the_run_invalid_and_its_items_are_removed(launcher, populated_emulator):
    locust = start_colliding_run(launcher, populated_emulator.url, *EXISTING_TABLE_OPTIONS, "--processes", 2)
    locust.wait_for_output("arrivals/s")
    psutil.Process(locust.popen.pid).children()[0].kill()
    assert any("was lost" in problem for problem in locust.assert_exit_code(3).result["problems"])
    assert_table_unchanged(populated_emulator)


@pytest.mark.parametrize(
    "fault", ["reset", "stall", (500, "InternalServerError", "oops")], ids=["reset", "stall", "500"]
)
def test_endpoint_failure_stops_run_and_is_not_counted_as_throttling_or_lag(launcher, populated_emulator, fault):
    with FaultProxy(populated_emulator) as proxy:
        locust = start_colliding_run(launcher, proxy.url, *EXISTING_TABLE_OPTIONS).wait_for_output("arrivals/s")
        proxy.intercept = lambda operation, headers, body: fault if b"ReturnConsumedCapacity" in body else None
        result = locust.assert_exit_code(3).result
    assert "the run was aborted" in result["problems"][0]
    assert result["writes"]["failed"] > 0 == result["writes"]["throttled"]
    assert (result["indexes"]["ByState"]["lag_ms"]["p90"] or 0) < 600
    assert_table_unchanged(populated_emulator)


@pytest.mark.parametrize("table_options", [(), EXISTING_TABLE_OPTIONS], ids=["disposable", "existing"])
def test_cleanup_succeeds_after_endpoint_outage(launcher, populated_emulator, table_options):
    with FaultProxy(populated_emulator) as proxy:
        locust = start_colliding_run(launcher, proxy.url, *table_options).wait_for_output("arrivals/s")
        proxy.intercept = lambda *_: "reset"
        assert f"gsi-harness cleanup -H {proxy.url}" in locust.assert_exit_code(3).output
        proxy.intercept = lambda *_: None
        launcher.run_cleanup(proxy.url)
    assert_table_unchanged(populated_emulator)


def test_invalid_key_does_not_block_deletion_of_other_items(launcher, populated_emulator):
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(id={"choice": ["", {"uuid": "v4"}], "weights": [1, 4]}), seconds=1
    )
    locust = launcher.start_locust("--scenario", scenario_path, "-H", populated_emulator.url, *EXISTING_TABLE_OPTIONS)
    result = locust.assert_exit_code(3).result
    assert result["requests"]["errors"]["ValidationException"] > 5
    assert_table_unchanged(populated_emulator)


def test_table_deletion_failure_is_printed_last_and_exits_2(launcher, populated_emulator):
    with FaultProxy(populated_emulator) as proxy:
        proxy.intercept = lambda operation, *_: (
            (400, "AccessDeniedException", "no") if operation == "DeleteTable" else None
        )
        locust = launcher.start_locust(
            "--scenario", write_scenario_file(launcher.directory, rate=10, seconds=1), "-H", proxy.url
        ).assert_exit_code(2)
    assert "gsi-harness cleanup" in locust.output.splitlines()[-1]


def test_master_reports_remote_worker_that_did_not_clean_up(launcher, populated_emulator):
    port = find_free_port()
    worker_environment = {"XDG_STATE_HOME": launcher.directory / "remote-state"}
    master = start_colliding_run(
        launcher, populated_emulator.url, *EXISTING_TABLE_OPTIONS, "--master", "--master-bind-port", port
    )
    worker = launcher.start_locust("--worker", "--master-port", port, headless=False, environment=worker_environment)
    master.wait_for_output("arrivals/s")
    worker.popen.kill()
    master.assert_exit_code(3)
    assert "On its machine, run: AWS_DEFAULT_REGION=us-east-1 gsi-harness cleanup" in master.error_line
    launcher.start_process(
        "gsi-harness", "cleanup", "-H", populated_emulator.url, environment=worker_environment
    ).assert_exit_code(0)
    assert_table_unchanged(populated_emulator)


def test_items_are_found_by_a_scan_when_their_journal_is_lost(launcher, populated_emulator):
    for name, owner in (("scanned-run", "run-1"), ("other-run", "run-2")):
        populated_emulator.call(
            "PutItem", {"TableName": "Things", "Item": {"id": {"S": name}, "gsi_harness_run": {"S": owner}}}
        )
    cleanup = launcher.run_cleanup(populated_emulator.url, "--table", "Things", "--scan-for", "run-1")
    assert "removed 1 items" in cleanup.output
    assert [item["id"]["S"] for item in scan_items(populated_emulator) if item not in EXISTING_ITEMS] == ["other-run"]


def test_cleanup_deletes_only_tables_with_matching_tags_and_expired_lease(launcher, emulator):
    def create_table(name, lease_seconds=None, run_tag="20270104-120000-0123abcd"):
        definition = build_table_spec(TableName=name, BillingMode="PAY_PER_REQUEST")
        if lease_seconds:
            tags = {RUN_TAG: run_tag, OWNER_TAG: "other-machine/1", LEASE_TAG: str(int(time.time() + lease_seconds))}
            definition["Tags"] = [{"Key": key, "Value": value} for key, value in tags.items()]
        emulator.call("CreateTable", definition)
        return name

    suffix = "-gsih-20270104-120000-0123abcd"
    create_table(f"abandoned{suffix}", lease_seconds=-10)
    expected_tables = [
        create_table(f"in-use{suffix}", lease_seconds=100),
        create_table(f"untagged{suffix}"),
        create_table(f"mistagged{suffix}", lease_seconds=-10, run_tag="another"),
        create_table("restored-copy", lease_seconds=-10),
    ]
    launcher.run_cleanup(emulator.url)
    assert emulator.call("ListTables", {})["TableNames"] == sorted(expected_tables)


def test_throttling_an_existing_table_stops_the_run(launcher, populated_emulator):
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(body={"pad": 60_000}), seconds=60, probes={"share": 0}
    )
    locust = launcher.start_locust("--scenario", scenario_path, "-H", populated_emulator.url, *EXISTING_TABLE_OPTIONS)
    result = locust.assert_exit_code(3).result
    assert "--max-throttles" in result["problems"][0]
    assert result["seconds"] < 10
    assert_table_unchanged(populated_emulator)


def test_table_with_stream_is_rejected(launcher, populated_emulator):
    with FaultProxy(populated_emulator) as proxy:
        description = populated_emulator.call("DescribeTable", {"TableName": "Things"})
        description["Table"]["StreamSpecification"] = {"StreamEnabled": True}
        proxy.intercept = lambda operation, *_: description if operation == "DescribeTable" else None
        locust = start_colliding_run(launcher, proxy.url, *EXISTING_TABLE_OPTIONS).assert_exit_code(2)
    assert "--allow-streams" in locust.error_line
    assert set(proxy.operations) == {"DescribeTable"}


def test_estimate_above_default_max_cost_is_rejected_before_any_write(launcher, populated_emulator):
    with FaultProxy(populated_emulator) as proxy:
        scenario_path = write_scenario_file(launcher.directory, rate=1000, seconds=1000)
        locust = launcher.start_locust(
            "--scenario", scenario_path, "-H", "aws", environment={"AWS_ENDPOINT_URL_DYNAMODB": proxy.url}
        )
        assert "above --max-cost 1;" in locust.assert_exit_code(2).error_line
    assert "region us-east-1, disposable table Things-gsih-" in locust.output
    assert proxy.operations == []


def test_max_cost_is_enforced_across_workers_and_report_is_written(launcher, populated_emulator):
    locustfile = launcher.directory / "spender.py"
    locustfile.write_text(
        "import uuid\n"
        "from locust import constant, task\n"
        "from harness.users import DynamoUser\n"
        "class Spender(DynamoUser):\n"
        "    wait_time = constant(0.01)\n"
        "    @task\n"
        "    def spend(self):\n"
        "        self.table.put_item(Item={'id': str(uuid.uuid4()), 'body': 'x' * 1500})\n"
    )
    options = "--scenario", write_scenario_file(launcher.directory), "-H", populated_emulator.url, "--max-cost", 0.0005
    locust = launcher.start_locust(*options, "-u", 4, "-r", 4, "--processes", 2, locustfile=locustfile)
    locust.assert_exit_code(3)
    assert "--max-cost" in locust.result["problems"][0]
    assert 0.0002 < locust.result["table"]["consumed"]["write"] * 0.625e-6 <= 0.0005
    assert (locust.output_directory / "report.html").exists()
    assert_table_unchanged(populated_emulator)
