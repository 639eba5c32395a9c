"""Test the verdicts of real `locust` processes."""

import json
import signal
import threading
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from tests.support.fault_proxy import FaultProxy
from tests.support.processes import wait_until_listening
from tests.support.programs import find_free_port
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_table_spec,
    build_update_step,
    write_scenario_file,
)

LAG_SECONDS = 1.0
SHARED_INDEX_KEY_SECTIONS = {
    "table": build_table_spec(build_index_spec(keys=["state"])),
    "preload": {"count": 200, **build_put_step()},
    "rate": 15,
    "seconds": 6,
}
THRESHOLDS = {"lag": {"p50": "30s"}}


@pytest.fixture
def dynalite(launcher):
    """dynalite behind a proxy that acknowledges each put at once and forwards it LAG_SECONDS later."""
    port = find_free_port()
    timers = []
    launcher.start_process(
        "dynalite", "--host", "127.0.0.1", "--port", port, "--createTableMs", 0, "--deleteTableMs", 0
    )
    wait_until_listening(port)

    def forward_request(headers, body):
        connection = HTTPConnection("127.0.0.1", port)
        forwarded_headers = {name: headers[name] for name in headers if name.lower() != "content-length"}
        connection.request("POST", "/", body, forwarded_headers)
        response = connection.getresponse()
        content = json.load(response)
        connection.close()
        return content if response.status == 200 else (response.status, content["__type"].split("#")[1], "")

    def handle_request(operation, headers, body):
        if operation == "PutItem":
            timer = threading.Timer(LAG_SECONDS, forward_request, [headers, body])
            timers.append(timer)
            timer.start()
            return {}
        if operation == "Query":
            body = json.dumps(proxy.rewrite_query(json.loads(body)))
        return forward_request(headers, body)

    with FaultProxy(SimpleNamespace(port=port)) as proxy:
        proxy.intercept = handle_request
        proxy.rewrite_query = lambda body: body
        yield proxy
    for timer in timers:
        timer.join()


@pytest.mark.live
def test_lag_is_measured_with_many_entries_per_index_key_on_dynalite(launcher, dynalite):
    scenario_path = write_scenario_file(launcher.directory, thresholds=THRESHOLDS, **SHARED_INDEX_KEY_SECTIONS)
    locust = launcher.start_locust("--scenario", scenario_path, "-H", dynalite.url).assert_exit_code(0)
    index_metrics = locust.result["indexes"]["ByState"]
    assert index_metrics["probes"]["seen"] == 90
    assert index_metrics["lost_samples"] == 0
    assert index_metrics["immediate"]["fresh"] == 0
    assert index_metrics["lag_ms"]["p50"] == pytest.approx(1000 * LAG_SECONDS, rel=0.1)


@pytest.mark.live
def test_lag_is_not_measured_if_pagination_among_equal_keys_is_incorrect(launcher, dynalite):
    dynalite.rewrite_query = lambda body: {name: value for name, value in body.items() if name != "ExclusiveStartKey"}
    scenario_path = write_scenario_file(
        launcher.directory, thresholds=THRESHOLDS, **SHARED_INDEX_KEY_SECTIONS | {"seconds": 2}
    )
    locust = launcher.start_locust("--scenario", scenario_path, "-H", dynalite.url).assert_exit_code(1)
    assert locust.result["indexes"]["ByState"]["lag_ms"]["p50"] is None
    assert "Threshold NOT MEASURED: ByState p50 lag" in locust.output
    assert "paging among equal keys" in (locust.output_directory / "summary.md").read_text()


def test_an_interrupted_load_does_not_pass(launcher, emulator):
    scenario_path = write_scenario_file(
        launcher.directory,
        build_put_step(),
        {"wait": "10m"},
        build_update_step(state="DONE"),
        seconds=60,
        thresholds=THRESHOLDS,
    )
    locust = launcher.start_locust("--scenario", scenario_path, "-H", emulator.url).wait_for_output("arrivals/s")
    assert "This run takes up to 11 min" in locust.output
    locust.popen.send_signal(signal.SIGTERM)
    result = locust.assert_exit_code(1).result
    assert (result["thresholds"][0]["code"], result["cost"]["per_million_arrivals"]) == ("stopped_early", None)


@pytest.mark.parametrize(("second_rate", "expected_exit_code"), [(20, 0), (200, 1)])
def test_a_run_time_that_cuts_off_the_peak_does_not_pass(launcher, emulator, second_rate, expected_exit_code):
    load = [{"for": "2s", "rate": 20}, {"for": "10s", "rate": second_rate}]
    scenario_path = write_scenario_file(launcher.directory, load=load, thresholds=THRESHOLDS)
    locust = launcher.start_locust("--scenario", scenario_path, "-H", emulator.url, "-t", 1)
    locust.assert_exit_code(expected_exit_code)
    assert bool(locust.result["stopped_early"]) == bool(expected_exit_code)
