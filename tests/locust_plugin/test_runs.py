"""Test whole runs through real `locust` processes."""

import json
import os
import signal
import socket

import psutil
import pytest

from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.support.fault_proxy import FaultProxy
from tests.support.processes import wait_until_listening
from tests.support.programs import ROOT, find_free_port
from tests.support.scenarios import build_put_step, build_update_step, write_scenario_file

FLASH_SALE_LOCUSTFILE = ROOT / "locustfiles/flash_sale.py"
LAG_OPTIONS = ("--lag", "400ms")
KEY_CHANGE_STEPS = build_put_step(), {"wait": "1s"}, build_update_step(state="DONE")


@pytest.mark.live
@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["alone", "two workers"])
def test_measured_lag_matches_configured_lag(launcher, processes):
    scenario_path = write_scenario_file(launcher.directory, *KEY_CHANGE_STEPS, rate=150)
    locust = launcher.start_locust("--scenario", scenario_path, "--lag", "200ms", *processes).assert_exit_code(0)
    result = locust.result
    assert result["arrivals"] == {"planned": 300, "started": 300, "dropped": 0}
    assert result["indexes"]["ByState"]["lag_ms"]["p50"] == pytest.approx(200, rel=0.05)
    assert result["indexes"]["ByState"]["stale_read_rate"] == 1
    assert "lag p99.9" in locust.output
    assert (locust.output_directory / "report.html").exists()


@pytest.mark.parametrize("options", [("--client", "wire"), ("--client", "boto3"), ("--processes", 2)], ids=str)
def test_counts_match_emulator_and_locust_stats(launcher, options):
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(body={"pad": 60_000}), rate=40, probes={"share": 0.1}
    )
    settings = "--emulator", "index_buffer_units=500"
    locust = launcher.start_locust(
        "--scenario", scenario_path, *LAG_OPTIONS, *settings, *options, "--json-file", "stats"
    ).assert_completed()
    result = locust.result
    emulator_stats = result["emulator"]["stats"]
    index_metrics = result["indexes"]["ByState"]
    emulator_index_stats = emulator_stats["indexes"]["ByState"]
    assert index_metrics["throttled"] == emulator_index_stats["throttled"] != {}
    assert result["table"]["throttled"] == emulator_stats["table"]["throttled"]
    assert result["writes"]["accepted"] == emulator_stats["writes_accepted"]
    # The emulator counts a write's units when it leaves the backlog, and the run can end before that.
    index_units = emulator_index_stats["consumed"]["write"] + emulator_index_stats["backlog_units"]
    assert index_metrics["consumed"]["write"] == index_units
    locust_stats = json.loads((launcher.directory / "stats.json").read_text())
    assert sum(entry["num_requests"] for entry in locust_stats) == result["requests"]["total"]
    assert "went to the key NEW" in locust.output


@pytest.mark.parametrize("server", ["moto_server", "dynalite"])
def test_flash_sale_runs_on_other_emulators_and_deletes_its_table(launcher, server):
    port = find_free_port()
    launcher.start_process(server, "--host", "127.0.0.1", "--port", port)
    wait_until_listening(port)
    url = f"http://127.0.0.1:{port}"
    options = "-H", url, "--rate", 10, "-t", 2, "--probe-share", 1
    result = launcher.start_locust(*options, locustfile=FLASH_SALE_LOCUSTFILE).assert_completed().result
    assert result["writes"]["accepted"] == result["writes"]["attempted"] > 40
    assert not any(index_metrics["throttled"] for index_metrics in result["indexes"].values())
    assert not result["requests"]["errors"]
    assert result["indexes"]["ByState"]["immediate"]["fresh"] > 0
    assert "Nothing is left" in launcher.run_cleanup(url).output


def test_a_failed_threshold_exits_1(launcher):
    scenario_path = write_scenario_file(launcher.directory, seconds=1, thresholds={"lag": {"p50": "100ms"}})
    locust = launcher.start_locust("--scenario", scenario_path, *LAG_OPTIONS).assert_exit_code(1)
    assert "Threshold FAILED: ByState p50 lag" in locust.output


def test_rate_accepts_a_leading_decimal_point(launcher):
    scenario_path = write_scenario_file(launcher.directory, probes={"share": 0})
    locust = launcher.start_locust("--scenario", scenario_path, "--rate", ".5", "-t", 2).assert_completed()
    assert locust.result["arrivals"]["planned"] == 1


def test_concurrent_run_with_the_same_output_directory_is_rejected(launcher):
    scenario_path = write_scenario_file(launcher.directory, rate=5, seconds=600, probes={"share": 0})
    first_run = launcher.start_locust("--scenario", scenario_path).wait_for_output("arrivals/s")
    second_run = launcher.start_locust("--scenario", scenario_path, "--out", first_run.output_directory)
    assert "in use by another run" in second_run.assert_exit_code(2).error_line
    first_run.popen.terminate()
    assert f"Run {first_run.assert_completed().result['run']}" in first_run.output


def test_overloaded_worker_exits_3(launcher):
    scenario_path = write_scenario_file(launcher.directory, rate=500_000, seconds=1)
    locust = launcher.start_locust("--scenario", scenario_path, "--probe-share", 0).assert_exit_code(3)
    assert "arrivals were dropped" in locust.result["problems"][0]
    assert locust.result["arrivals"]["planned"] == 500_000


def test_embedded_emulator_crash_exits_3(launcher):
    scenario_path = write_scenario_file(launcher.directory, seconds=60)
    locust = launcher.start_locust("--scenario", scenario_path).wait_for_output("arrivals/s")
    psutil.Process(locust.popen.pid).children()[0].kill()
    assert "ConnectionError" in locust.assert_exit_code(3).result["problems"][0]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--probe-share", 2), "--probe-share: expected a number from 0 to 1, got '2'"),
        (("--rate", "nan"), "--rate: expected a number above 0"),
        (("--design", "shraded"), "did you mean 'sharded'"),
        (("--scenario", "nowhere.yaml", "--processes", 2), "nowhere.yaml: No such file"),
        (("-H", "localhost:8000"), "-H takes `aws` or a URL"),
        (("--scenario", "no\x1b[2Jwhere\n.yaml"), r"no\x1b[2Jwhere\n.yaml: No such file"),
        (("-H", "http://127.0.0.1:1"), "cannot be reached"),
        (("-H", "http://127.0.0.1:1", "--table", "Real"), "needs --allow-writes"),
    ],
)
def test_invalid_input_prints_one_error_line(launcher, options, expected_message):
    locust = launcher.start_locust(*options, locustfile=FLASH_SALE_LOCUSTFILE).assert_exit_code(2)
    assert expected_message in locust.error_line


def test_metrics_port_in_use_prints_one_error_line(launcher):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        locust = launcher.start_locust("--metrics-port", listener.getsockname()[1], locustfile=FLASH_SALE_LOCUSTFILE)
        assert "--metrics-port" in locust.assert_exit_code(2).error_line


@pytest.mark.parametrize("client", ["wire", "boto3"])
def test_without_a_host_aws_settings_are_ignored(launcher, emulator, client):
    with FaultProxy(emulator) as proxy:
        names = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_DYNAMODB", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "HTTP_PROXY"]
        environment = dict.fromkeys([*names, "HTTPS_PROXY", "AWS_EC2_METADATA_SERVICE_ENDPOINT"], proxy.url)
        environment |= {"AWS_PROFILE": "production", "AWS_USE_FIPS_ENDPOINT": "true", "AWS_DEFAULTS_MODE": "auto"}
        locustfile = launcher.directory / "audited.py"
        locustfile.write_text(
            "import sys\n"
            "from harness.users import ScenarioUser\n"
            "class User(ScenarioUser): pass\n"
            "sys.addaudithook(lambda event, details: event == 'socket.connect' and print('CONNECT', details[1]))\n"
        )
        scenario_path = write_scenario_file(launcher.directory, rate=20, seconds=1)
        options = "--scenario", scenario_path, "--client", client, *LAG_OPTIONS
        locust = launcher.start_locust(*options, locustfile=locustfile, environment=environment)
        assert locust.assert_completed().result["writes"]["accepted"] == 20
    (address,) = {line for line in locust.output.splitlines() if line.startswith("CONNECT")}
    assert "127.0.0.1" in address
    assert str(proxy.server_port) not in address


def test_local_run_listens_on_loopback_and_all_processes_exit_with_master(launcher):
    scenario_path = write_scenario_file(launcher.directory, seconds=60)
    locust = launcher.start_locust(
        "--scenario", scenario_path, "--processes", 2, "--web-port", find_free_port(), "--autostart", headless=False
    )
    locust.wait_for_output("All users spawned")
    listen_addresses = [
        connection.laddr.ip
        for process in locust.find_child_processes()
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert listen_addresses == ["127.0.0.1"] * 4
    locust.popen.kill()
    locust.assert_exit_code(-signal.SIGKILL)


def test_separate_workers_get_the_scenario_from_the_master(launcher):
    port = find_free_port()
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(id={"sequence": 1}), seconds=1, duplicates={"repeated ids": "id"}
    )
    master = launcher.start_locust(
        "--scenario", scenario_path, *LAG_OPTIONS, "--master", "--master-bind-port", port, "--expect-workers", 2
    )
    workers = [launcher.start_locust("--worker", "--master-port", port, headless=False) for _ in range(2)]
    result = master.assert_exit_code(0).result
    assert (result["target"]["workers"], result["writes"]["accepted"]) == (2, 100)
    assert result["indexes"]["ByState"]["lag_samples"] == 100
    for worker in workers:
        worker.assert_exit_code(0)


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["alone", "two workers"])
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=["Ctrl-C", "SIGTERM", "SIGHUP"]
)
def test_interrupted_run_saves_accurate_result_and_deletes_its_table(launcher, signal_number, processes):
    with EmulatorProcess(Settings(lag="20s")) as emulator:
        locust = launcher.start_locust(
            "--scenario", write_scenario_file(launcher.directory, seconds=60), "-H", emulator.url, *processes
        )
        locust.wait_for_output("arrivals/s")
        # A terminal signals the whole group; a supervisor signals the master.
        send_signal = os.killpg if signal_number == signal.SIGINT else os.kill
        send_signal(locust.popen.pid, signal_number)
        result = locust.assert_exit_code(0).result
        assert emulator.call("ListTables", {})["TableNames"] == []
    index_metrics = result["indexes"]["ByState"]
    assert result["stopped_early"]
    assert index_metrics["probes"]["cut_short"] == result["writes"]["accepted"] == result["arrivals"]["started"] > 100
    assert index_metrics["lag_ms"]["p50"] is None


def test_python_users_are_probed_with_no_extra_code(launcher):
    example = ROOT / "locustfiles/examples/python_flow.py"
    locust = launcher.start_locust("-u", 10, "-r", 10, "-t", 7, *LAG_OPTIONS, locustfile=example)
    result = locust.assert_exit_code(0).result
    assert result["writes"]["accepted"] == result["emulator"]["stats"]["writes_accepted"] > 20
    index_metrics = result["indexes"]["ByState"]
    assert min(index_metrics["immediate"]["missing"], index_metrics["immediate"]["ghost"]) > 0
    assert index_metrics["lag_ms"]["p50"] == pytest.approx(400, rel=0.1)
    assert result["counters"]["orders not yet listed"] > 5
