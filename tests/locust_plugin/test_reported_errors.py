"""Test that a failed headless run fires `errors_reported` with typed errors, which `run_load_test` raises."""

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.programs import find_free_port
from tests.support.scenarios import build_table_spec, write_scenario_file

LOCUSTFILE = """
from harness.locust_plugin.master_hooks import errors_reported
from harness.users import ScenarioUser

class Scenario(ScenarioUser):
    pass

@errors_reported.add_listener
def print_error_classes(errors, **_):
    print("REPORTED", *(type(error).__name__ for error in errors), flush=True)
"""
RESTART_WITHOUT_SCENARIO = """
import os, gevent
from locust import events

@events.init.add_listener
def add_restart(environment, **_):
    def restart():
        environment.runner.stop()
        os.remove("things.yaml")
        environment.runner.start(1, 1)

    def schedule_restart(**_):
        gevent.spawn(restart)

    events.spawning_complete.add_listener(schedule_restart)
"""
BROKEN_RESULT_BUILDER = """
from harness.locust_plugin import coordinator

coordinator.build_result = None
"""


def start_locust(launcher, *options, extra_source="", seconds=1):
    locustfile = launcher.directory / "reporting.py"
    locustfile.write_text(LOCUSTFILE + extra_source)
    scenario_path = write_scenario_file(launcher.directory, rate=5, seconds=seconds, probes={"share": 0})
    return launcher.start_locust("--scenario", scenario_path, *options, locustfile=locustfile)


def get_reported_classes(locust):
    (line,) = [line for line in locust.output.splitlines() if line.startswith("REPORTED")]
    return line.split()[1:]


@pytest.mark.parametrize(
    ("options", "denied_operation", "expected_class"),
    [
        (("--table", "Things"), None, "ConfigurationError"),
        (("--max-cost", 0), None, "CostLimitError"),
        ((), "CreateTable", "EndpointError"),
        ((), "DeleteTable", "CleanupError"),
    ],
)
def test_error_of_each_phase_has_its_class(launcher, emulator, options, denied_operation, expected_class):
    with FaultProxy(emulator) as proxy:
        denial = 400, "AccessDeniedException", "denied"
        proxy.intercept = lambda operation, *_: denial if operation == denied_operation else None
        locust = start_locust(launcher, "-H", proxy.url, *options).assert_exit_code(2)
    assert get_reported_classes(locust) == [expected_class]


def test_worker_error_keeps_its_class(launcher, emulator):
    emulator.call("CreateTable", build_table_spec(BillingMode="PAY_PER_REQUEST"))
    port = find_free_port()
    with FaultProxy(emulator) as proxy:
        # Only the worker has a session token.
        missing_table = 400, "ResourceNotFoundException", "no such table"
        proxy.intercept = lambda operation, headers, body: missing_table if headers["X-Amz-Security-Token"] else None
        table_options = "-H", proxy.url, "--table", "Things", "--allow-writes"
        master = start_locust(launcher, *table_options, "--master", "--master-bind-port", port)
        launcher.start_locust("--worker", "--master-port", port, headless=False, environment={"AWS_SESSION_TOKEN": "x"})
        master.assert_exit_code(2)
    assert get_reported_classes(master) == ["EndpointError"]
    assert "the master's table Things was not found" in master.error_line
    assert "PutItem" not in proxy.operations


def test_planning_error_at_test_start_is_reported_and_ends_locust(launcher):
    locust = start_locust(launcher, extra_source=RESTART_WITHOUT_SCENARIO, seconds=600)
    locust.assert_exit_code(2, 3)
    assert (locust.popen.returncode == 2) == locust.result["valid"]
    assert get_reported_classes(locust) in (["ConfigurationError"], ["ScenarioError"])
    assert "things.yaml" in locust.error_line


def test_unexpected_exception_is_reported_as_run_error_after_cleanup(launcher, emulator):
    locust = start_locust(launcher, "-H", emulator.url, extra_source=BROKEN_RESULT_BUILDER)
    assert locust.popen.wait(90) == 3
    assert get_reported_classes(locust) == ["RunError"]
    assert "unexpected error: TypeError" in locust.error_line
    assert emulator.call("ListTables", {})["TableNames"] == []
