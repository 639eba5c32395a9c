"""Test that Locust's statistics on the master include every request, even if the master or a worker is delayed."""

import json

import pytest

from tests.support.scenarios import write_scenario_file

LOCUSTFILE = """
import time
from locust import events, runners
from harness.users import ScenarioUser

# A periodic report that falls just after the load would hide a lost final one.
runners.WORKER_REPORT_INTERVAL = 600

class User(ScenarioUser):
    pass

@events.init.add_listener
def add_slow_listener(environment, **_):
    if type(environment.runner).__name__ == "{role}Runner":
        events.{event}.add_listener(lambda **_: time.sleep({seconds}))
"""


@pytest.mark.parametrize(
    ("role", "event", "seconds"),
    [("Master", "test_start", 0.5), ("Worker", "request", 0.1), ("Worker", "test_stop", 1)],
)
def test_stats_include_every_request_with_slow_listener(launcher, role, event, seconds):
    locustfile = launcher.directory / "slow.py"
    locustfile.write_text(LOCUSTFILE.format(role=role, event=event, seconds=seconds))
    scenario_path = write_scenario_file(launcher.directory, rate=10, seconds=1)
    options = "--scenario", scenario_path, "--lag", "1ms", "--processes", 1, "--json-file", "stats"
    result = launcher.start_locust(*options, locustfile=locustfile).assert_completed().result
    locust_stats = json.loads((launcher.directory / "stats.json").read_text())
    assert sum(entry["num_requests"] for entry in locust_stats) == result["requests"]["total"] >= 20
