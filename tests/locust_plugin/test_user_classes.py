"""Test how a locustfile's user classes and Locust's tags define a run."""

import sys

import pytest
import trustme

from tests.support.fault_proxy import FaultProxy
from tests.support.processes import ManagedProcess
from tests.support.scenarios import write_scenario_file

TAGGED_LOCUSTFILE = """
from locust import constant, tag, task
from harness.users import DynamoUser, ScenarioUser

class Scenario(ScenarioUser):
    pass

class Reader(DynamoUser):
    wait_time = constant(0.1)

    @tag("read")
    @task
    def read(self):
        self.count("reads")

class Writer(DynamoUser):
    wait_time = constant(0.1)
    weight = 100

    @tag("write")
    @task
    def write(self):
        self.count("writes")
"""
LOADED_SCENARIO_LOCUSTFILE = """
import harness

SCENARIO = harness.load_scenario("things.yaml")

from harness.users import ScenarioUser

class Scenario(ScenarioUser):
    scenario = SCENARIO
"""


def start_tagged_run(launcher, *options):
    locustfile = launcher.directory / "tagged.py"
    locustfile.write_text(TAGGED_LOCUSTFILE)
    scenario_path = write_scenario_file(launcher.directory, rate=5, seconds=1, probes={"share": 0})
    return launcher.start_locust("--scenario", scenario_path, *options, locustfile=locustfile)


@pytest.mark.parametrize(
    "options",
    [("--tags", "foo"), ("--tags", "foo", "--processes", 1), ("--exclude-tags", "read", "write")],
    ids=["tags", "tags with a worker", "excluded tags"],
)
def test_scenario_runs_to_its_end_if_tags_select_no_task(launcher, options):
    locust = start_tagged_run(launcher, "-u", 3, "-r", 10, *options).assert_completed()
    assert locust.result["writes"]["accepted"] == 5
    assert locust.result["counters"] == {}
    assert "select no task of Reader" in locust.output
    assert "will fail" not in locust.output


def test_users_go_to_the_class_that_has_a_task_left(launcher):
    locust = start_tagged_run(launcher, "--tags", "read", "-t", 2, "-u", 1).assert_completed()
    assert locust.result["counters"].keys() == {"reads"}
    assert locust.result["writes"]["accepted"] == 5


def test_launch_fails_if_tags_leave_no_dynamodb_load(launcher):
    locust = start_tagged_run(launcher, "Writer", "--tags", "read").assert_exit_code(2)
    assert "select no task of Writer" in locust.error_line


def test_loaded_scenario_runs_over_tls(launcher, emulator):
    """TLS fails with RecursionError if `ssl` is imported before gevent patches it."""
    write_scenario_file(launcher.directory, rate=7, seconds=1, probes={"share": 0})
    locustfile = launcher.directory / "loaded.py"
    locustfile.write_text(LOADED_SCENARIO_LOCUSTFILE)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(launcher.directory / "ca.pem")
    with FaultProxy(emulator, authority) as proxy:
        locust = launcher.start_locust("-H", proxy.url, locustfile=locustfile, environment={"AWS_CA_BUNDLE": "ca.pem"})
        assert locust.assert_completed().result["writes"]["accepted"] == 7


def test_importing_harness_first_does_not_import_ssl_before_gevent_patches_it(launcher):
    write_scenario_file(launcher.directory)
    process = ManagedProcess([sys.executable, "-c", LOADED_SCENARIO_LOCUSTFILE], launcher.directory)
    launcher.processes.append(process)
    assert "MonkeyPatchWarning" not in process.assert_exit_code(0).output
