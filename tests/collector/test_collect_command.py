"""Tests `gsi-harness collect` as a subprocess."""

import asyncio
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from botocore.credentials import RefreshableCredentials
from moto.cloudwatch.models import CloudWatchBackend

from harness.aws.endpoint import resolve_endpoint
from harness.collector.clients import open_client
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.support.fault_proxy import FaultProxy, is_signature_valid
from tests.support.processes import wait_until
from tests.support.programs import find_free_port
from tests.support.scenarios import write_scenario_file
from tests.support.scraping import (
    MetricsPage,
    build_create_table_input,
    put_datapoint,
    start_collector,
    wait_for_metrics_url,
)

USER_ITEM = {"id": {"S": "user"}, "state": {"S": "NEW"}, "at": {"S": "noon"}}
INDEX_DIMENSIONS = {"GlobalSecondaryIndexName": "ByState"}


@pytest.fixture
def emulator():
    with EmulatorProcess(Settings(lag="400ms")) as process:
        process.call("CreateTable", build_create_table_input())
        process.call("PutItem", {"TableName": "Things", "Item": USER_ITEM})
        yield process


def scan_items(emulator):
    return emulator.call("Scan", {"TableName": "Things", "ConsistentRead": True})["Items"]


def raise_server_error(*_, **__):
    raise RuntimeError("moto returns HTTP 500 for this exception")


def verify_signature(_, headers, body):
    return None if is_signature_valid(headers, body, "testing") else (400, "InvalidSignatureException", "")


def wait_for_metrics(url, predicate):
    def scrape_if_ready():
        metrics = MetricsPage.from_url(url)
        return metrics if predicate(metrics) else None

    return wait_until(scrape_if_ready)


@pytest.mark.live
def test_the_collector_measures_a_known_lag_and_deletes_its_canaries(launcher, emulator):
    collector = start_collector(launcher, emulator.url, "--allow-writes", "--canary-every", "40ms")
    url = wait_for_metrics_url(collector)
    reads_metric = "gsi_canary_immediate_reads_total"
    # On a slow machine some first queries are sent too late to count as immediate reads.
    metrics = wait_for_metrics(url, lambda metrics: metrics.get_value(reads_metric, outcome="missing") > 80)
    assert metrics.get_value("gsi_canary_recent_lag_quantile_seconds", quantile="0.5") == pytest.approx(0.4, rel=0.05)
    assert metrics.get_value(reads_metric, outcome="fresh") == 0
    collector.popen.send_signal(signal.SIGINT)
    assert "USD a day" in collector.assert_exit_code(0).output
    assert scan_items(emulator) == [USER_ITEM]
    assert not list(launcher.directory.glob("state/*/*.journal"))


def test_the_collector_reads_cloudwatch_signs_over_tls_and_recovers_from_an_outage(
    launcher, emulator, cloudwatch, monkeypatch
):
    put_datapoint(cloudwatch, "ThrottledRequests", 7, 2, Operation="PutItem")
    put_datapoint(cloudwatch, "WriteKeyRangeThroughputThrottleEvents", 40, 2, **INDEX_DIMENSIONS)
    put_datapoint(cloudwatch, "WriteKeyRangeThroughputThrottleEvents", 99, 2, GlobalSecondaryIndexName="Other")
    put_datapoint(cloudwatch, "ConsumedWriteCapacityUnits", 600, 2)
    authority = trustme.CA()
    bundle = launcher.directory / "ca.pem"
    authority.cert_pem.write_to_path(bundle)
    sample_count_metric = "gsi_canary_recent_lag_samples"
    cause_metric = "gsi_cloudwatch_throttle_events_by_cause_total"

    with FaultProxy(emulator, authority) as proxy:
        proxy.intercept = verify_signature
        options = ["--cloudwatch-url", cloudwatch.meta.endpoint_url, "--cloudwatch-every", "200ms", "--allow-writes"]
        collector = start_collector(
            launcher, proxy.url, *options, "--canary-every", "200ms", environment={"AWS_CA_BUNDLE": bundle}
        )
        url = wait_for_metrics_url(collector)
        metrics = wait_for_metrics(url, lambda metrics: metrics.get_value(sample_count_metric))
        metrics.check_with_promtool()
        assert metrics.get_value("gsi_cloudwatch_throttled_requests_total", operation="PutItem", table="Things") == 7
        assert metrics.get_value(cause_metric, index="ByState", direction="write", cause="KeyRangeThroughput") == 40
        assert metrics.get_total(cause_metric) == 40
        assert metrics.get_value("gsi_cloudwatch_consumed_capacity_units_total", index="", direction="write") == 600

        proxy.intercept = lambda *_: "reset"
        monkeypatch.setattr(CloudWatchBackend, "get_metric_data", raise_server_error)
        outage_metrics = wait_for_metrics(url, lambda metrics: min(metrics.get_values("gsi_collector_failures_total")))
        put_datapoint(cloudwatch, "WriteKeyRangeThroughputThrottleEvents", 2, 9, **INDEX_DIMENSIONS)
        proxy.intercept = verify_signature
        monkeypatch.undo()
        collector.wait_for_output("cloudwatch: recovered").wait_for_output("canary: recovered")
        recovered_metrics = MetricsPage.from_url(url)
        assert recovered_metrics.get_total(cause_metric) == 42
        assert recovered_metrics.get_value(sample_count_metric) > outage_metrics.get_value(sample_count_metric)
        assert recovered_metrics.series_keys == metrics.series_keys

        collector.popen.terminate()
        collector.assert_exit_code(0)
    assert scan_items(emulator) == [USER_ITEM]


def test_cleanup_deletes_the_canaries_of_a_killed_collector_but_not_of_a_running_one(launcher, emulator):
    emulator.call("HoldIndex", {"TableName": "Things", "IndexName": "ByState"})
    options = ["--allow-writes", "--canary-every", "200ms", "--canary-key", "state=HOT"]
    collector = start_collector(launcher, emulator.url, *options)
    wait_until(lambda: len(scan_items(emulator)) > 2)
    assert "still active" in launcher.run_cleanup(emulator.url).output
    collector.kill_process_tree()
    assert {item["state"]["S"] for item in scan_items(emulator) if item != USER_ITEM} == {"HOT"}
    launcher.run_cleanup(emulator.url)
    assert scan_items(emulator) == [USER_ITEM]


def test_a_collector_subprocess_is_read_only_imports_no_gevent_and_exits_on_stdin_eof(
    emulator, cloudwatch, monkeypatch
):
    monkeypatch.setenv("AWS_ENDPOINT_URL_CLOUDWATCH", cloudwatch.meta.endpoint_url)
    with FaultProxy(emulator) as proxy:
        command = [sys.executable, "-X", "importtime", "-m", "harness", "collect", "-H", proxy.url, "--table", "Things"]
        options = ["--metrics-host", "127.0.0.1", "--metrics-port", "0", "--exit-with-stdin"]
        process = subprocess.run([*command, *options], input="", capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith("Serving metrics of Things at http://127.0.0.1:")
    assert "CloudWatch: 37 metrics every 60 s, about 0.53 USD a day" in process.stdout
    assert set(proxy.operations) == {"DescribeTable"}
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "aioboto3" in imported_modules
    assert not imported_modules & {"gevent", "locust"}


def test_a_locust_run_starts_and_stops_a_collector_for_its_table(launcher, emulator, cloudwatch):
    port = find_free_port()
    variables = {"AWS_ENDPOINT_URL_CLOUDWATCH": cloudwatch.meta.endpoint_url}
    options = ["--scenario", write_scenario_file(launcher.directory, rate=10, seconds=2), "-H", emulator.url]
    locust = launcher.start_locust(*options, "--cloudwatch", "--cloudwatch-port", port, environment=variables)
    locust.wait_for_output("Serving metrics of")
    metrics = MetricsPage.from_url(f"http://127.0.0.1:{port}/metrics")
    table = locust.assert_completed().result["target"]["table"]
    assert metrics.get_values("gsi_cloudwatch_throttle_events_total", table=table, index="ByState") == [0, 0]


def test_collector_clients_use_rotated_credentials(emulator):
    def issue_credentials():
        issued_keys.append(f"key{len(issued_keys)}")
        expiry_time = datetime.now(UTC) + timedelta(minutes=1)
        return {
            "access_key": issued_keys[-1],
            "secret_key": "secret",
            "token": "token",
            "expiry_time": expiry_time.isoformat(),
        }

    async def list_tables_twice(endpoint):
        async with open_client(endpoint, "dynamodb", max_attempts=1) as client:
            for _ in range(2):
                await client.list_tables()

    issued_keys = []
    used_keys = []
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda _, headers, body: used_keys.append(re.search(r"key\d+", headers["Authorization"])[0])
        endpoint = resolve_endpoint(proxy.url)
        endpoint.session._credentials = RefreshableCredentials.create_from_metadata(
            issue_credentials(), issue_credentials, "test"
        )
        asyncio.run(list_tables_twice(endpoint))
    assert used_keys == issued_keys[-2:]


STREAM_ENABLED_RESPONSE = {"Table": build_create_table_input() | {"StreamSpecification": {"StreamEnabled": True}}}


@pytest.mark.parametrize(
    ("options", "responses", "expected_message"),
    [
        ([], {}, "nothing to collect"),
        (["--cloudwatch-url", "aws"], {}, "--cloudwatch-url takes a URL"),
        (["--cloudwatch-url", "{proxy}"], {}, "CloudWatch at http://127.0.0.1:"),
        (["--allow-writes"], {"DescribeTable": STREAM_ENABLED_RESPONSE}, "--allow-streams"),
        (["--allow-writes"], {"DeleteItem": (400, "AccessDeniedException", "no")}, "access was denied for DeleteItem"),
    ],
)
def test_a_startup_error_prints_one_line_and_writes_no_item(launcher, emulator, options, responses, expected_message):
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda operation, *_: responses.get(operation)
        collector = start_collector(launcher, proxy.url, *(option.format(proxy=proxy.url) for option in options))
        collector.assert_exit_code(2)
    assert expected_message in collector.error_line
    assert collector.output == collector.error_line + "\n"
    assert "PutItem" not in proxy.operations
