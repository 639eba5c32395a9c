"""Test HTTP users in the same run as a scenario: -H is their host, and their failures set the exit status."""

import pytest

from tests.support.processes import is_overloaded, wait_until
from tests.support.scenarios import build_put_step, write_scenario_file

LOCUSTFILE = """
from locust import HttpUser, constant, events, task
from harness.users import DynamoUser, ScenarioUser

class Scenario(ScenarioUser):
    pass

class Visitor(HttpUser):
    wait_time = constant(0.2)

    @task
    def visit(self):
        self.client.get("{path}")
        if "{path}" == "/raise":
            # A request type of the user's own that is also a DynamoDB operation.
            events.request.fire(request_type="Query", name="cart", response_time=1, response_length=0, exception="no")
            raise KeyError("cart")

class Writer(DynamoUser):
    wait_time = constant(0.2)

    @task
    def write(self):
        self.table.put_item(Item=dict(id="a"), ConditionExpression="attribute_exists(id)")
"""
WORKER_OPTIONS = "--processes", 1


def start_locust(launcher, path, *options):
    locustfile = launcher.directory / "mixed.py"
    locustfile.write_text(LOCUSTFILE.format(path=path))
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(body={"pad": 100_000}), rate=20, seconds=60, probes={"share": 0}
    )
    return launcher.start_locust(
        "--scenario", scenario_path, "--exit-code-on-error", 7, *options, locustfile=locustfile
    )


def stop_locust(locust, expected_exit_code):
    locust.popen.terminate()
    exit_code = locust.popen.wait(90)
    assert exit_code == (3 if is_overloaded(locust.result["findings"]) else expected_exit_code), locust.output


@pytest.mark.parametrize(
    ("path", "options", "expected_message"),
    [
        ("/broken", (), "failed outside the DynamoDB load"),
        ("/raise", WORKER_OPTIONS, "failed and a user raised an exception"),
    ],
)
def test_http_user_failure_sets_exit_code(launcher, http_server, path, options, expected_message):
    locust = start_locust(launcher, path, "-H", http_server.url, *options, "Scenario", "Visitor")
    wait_until(lambda: len(http_server.requests) >= 2)
    stop_locust(locust, 7)
    assert expected_message in locust.error_line
    assert set(http_server.requests) == {f"GET {path}"}
    assert locust.result["target"]["kind"] == "emulator"
    assert "-H sets the host of Visitor, not of DynamoDB" in locust.output


@pytest.mark.parametrize(
    "options", [("Scenario", "Visitor"), WORKER_OPTIONS], ids=["alone", "a worker and Python users"]
)
def test_dynamodb_errors_do_not_set_exit_code(launcher, emulator, http_server, options):
    locust = start_locust(
        launcher, "/", "-H", http_server.url, "--endpoint-url", emulator.url, "-u", 2, "-r", 10, *options
    )
    wait_until(lambda: http_server.requests)
    if options == WORKER_OPTIONS:
        locust.wait_for_output("botocore.errorfactory")
    wait_until(lambda: any(table["indexes"]["ByState"]["throttled"] for table in emulator.stats()["tables"].values()))
    stop_locust(locust, 0)
    assert "outside the DynamoDB load" not in locust.output
    assert locust.result["indexes"]["ByState"]["throttled"]
    assert locust.result["target"]["endpoint"] == emulator.url
    assert set(http_server.requests) == {"GET /"}


def test_aws_is_rejected_as_http_user_host(launcher):
    locust = start_locust(launcher, "/", "-H", "aws", "--endpoint-url", "http://127.0.0.1:1")
    assert "give --endpoint-url aws" in locust.assert_exit_code(2).error_line
