"""Tests the emulator as a process: its HTTP server, its command and its lifetime."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
import zlib
from functools import partial

import psutil
import pytest
from botocore.exceptions import ClientError
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from harness.emulator.server import metrics
from harness.emulator.settings import Settings
from harness.emulator.testing import EmulatorEndpoint
from harness.errors import EndpointError
from tests.emulator.support import (
    TABLE,
    RawHttpClient,
    make_index,
    make_padded_item,
    make_provisioned,
    make_table,
    make_values,
    to_wire,
)
from tests.support.processes import wait_until
from tests.support.programs import find_program

INDEXED_TABLE = make_table("pk", make_index("ByState", "st"))


@pytest.fixture(scope="module")
def server():
    with EmulatorEndpoint(Settings(index_buffer_units=10)) as endpoint:
        yield endpoint


@pytest.fixture
def client(server):
    client = RawHttpClient(server.port)
    yield client
    client.connection.close()
    client.send("DeleteTable", {"TableName": TABLE})


def send_raw_bytes(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=10) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def test_stale_rate_over_http_matches_the_published_rate(client):
    client.send("CreateTable", INDEXED_TABLE)
    query = {"TableName": TABLE, "IndexName": "ByState", "KeyConditionExpression": "st = :v"}
    trial_count = 5000
    stale_flags = []
    for number in range(4 * trial_count):
        started_at = time.monotonic()
        status, _ = client.send("PutItem", {"TableName": TABLE, "Item": to_wire(pk=str(number), st=str(number))})
        _, response = client.send("Query", query | make_values(v=str(number)))
        # The shortest nonzero lag is 3 ms, so a slower trial could miss a stale entry.
        if status == 200 and time.monotonic() - started_at < 0.003:
            stale_flags.append(response["Count"] == 0)
        if len(stale_flags) == trial_count:
            break
    else:
        pytest.skip("the machine is too slow to put and query within 3 ms")
    assert sum(stale_flags) / trial_count == approx(0.0346, abs=0.012)


def test_one_partition_is_limited_to_1000_wcu_over_http(client):
    client.send("CreateTable", make_table("pk"))
    item_units = 20
    request = {"TableName": TABLE, "Item": make_padded_item(item_units, pk="hot")}

    def put_until_throttled():
        """Return the accepted units, and the send and receive times of the throttled request."""
        for accepted_count in range(10_000):
            sent_at = time.monotonic()
            if client.send("PutItem", request)[0] != 200:
                return accepted_count * item_units, sent_at, time.monotonic()
        pytest.fail("no request was throttled")

    _, first_sent_at, first_received_at = put_until_throttled()
    time.sleep(0.8)
    units, last_sent_at, last_received_at = put_until_throttled()
    # The token bucket is empty at both throttles. If the test stalls in between, it stops filling after one second.
    min_seconds = min(last_sent_at - first_received_at, 1)
    max_seconds = last_received_at - first_sent_at
    assert 1000 * min_seconds - item_units <= units <= 1000 * max_seconds + item_units


def test_throttling_reason_is_parsed_by_boto3_and_counted_in_metrics(server, client):
    dynamodb = server.client()
    dynamodb.create_table(
        **make_table("pk", make_index("ByState", "st", **make_provisioned(1, 1)), **make_provisioned(100, 100))
    )
    with pytest.raises(ClientError) as exc_info:
        for number in range(100):
            dynamodb.put_item(TableName=TABLE, Item=to_wire(pk=str(number), st="NEW"))
    assert exc_info.value.response["ThrottlingReasons"][0]["resource"].endswith("/index/ByState")

    client.connection.request("GET", "/metrics")
    text = client.connection.getresponse().read()
    assert subprocess.run([find_program("promtool"), "check", "metrics"], input=text).returncode == 0
    samples = [sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples]
    names = {re.sub("_(bucket|count|sum)$", "", sample.name) for sample in samples}
    assert names == set(re.findall(r"gsi_emulator_\w+", metrics.__doc__))

    def sum_samples(name, **labels):
        return sum(
            sample.value for sample in samples if sample.name.endswith(name) and sample.labels.items() >= labels.items()
        )

    reason = "IndexWriteProvisionedThroughputExceeded"
    assert sum_samples("throttled_requests_total", index="ByState", reason=reason) == 1
    assert sum_samples("consumed_capacity_units_total", index="", direction="write") == number
    assert sum_samples("backlog_units") + sum_samples("true_lag_seconds_count") == number
    stats = server.stats()
    assert stats["tables"][TABLE]["writes_accepted"] == number and stats["cpu_seconds"] > 0


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, "SerializationException"),
        (b"[]", 400, "SerializationException"),
        (b'{"TableName": "\xff"}', 400, "SerializationException"),
        (b'{"TableName": "\\ud800"}', 400, "SerializationException"),
        (b'{"Limit": ' + b"9" * 5000 + b"}", 400, "SerializationException"),
        (b'{"Item":' * 200_000, 400, "SerializationException"),
        (b'{"TableName":"orders","Item":{"pk":' + b'{"L":[' * 400 + b"]}" * 400 + b"}}", 400, "ValidationException"),
        (b" " * (16 * 2**20 + 1), 413, "ValidationException"),
    ],
    ids=["empty", "list", "not UTF-8", "surrogate", "long number", "deep JSON", "deep value", "oversized"],
)
def test_an_invalid_body_returns_4xx_and_keeps_the_connection_open(client, body, status, code):
    client.send("CreateTable", INDEXED_TABLE)
    response = client.send("PutItem", body)
    assert (response[0], response[1]["__type"].rpartition("#")[2]) == (status, code)
    assert client.send("ListTables", {}) == (200, {"TableNames": [TABLE]})


def test_malformed_http_and_oversized_headers_are_rejected(server, client):
    assert send_raw_bytes(server.port, b"hello\r\n\r\n").startswith(b"HTTP/1.1 400")
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"POST / HTTP/1.1\r\nX-Long: ")
        for _ in range(2000):
            connection.sendall(b"x" * 65536)
    assert client.send("ListTables", {})[0] == 200


def test_pipelined_and_chunked_requests_get_ordered_responses_with_checksums(server):
    header_template = b"POST / HTTP/1.1\r\nx-amz-target: DynamoDB_20120810.%b\r\n"
    responses = send_raw_bytes(
        server.port,
        header_template % b"ListTables"
        + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
        + header_template % b"UnknownOperation"
        + b"Connection: close\r\nContent-Length: 2\r\n\r\n{}",
    ).split(b"HTTP/1.1 ")[1:]
    assert [response[:3] for response in responses] == [b"200", b"400"]
    for response in responses:
        headers, _, body = response.partition(b"\r\n\r\n")
        assert b"x-amz-crc32: %d\r\n" % zlib.crc32(body) in headers


def test_the_child_has_its_own_session_and_exits_with_its_parent():
    code = (
        "import sys, time; from harness.emulator.server.process import EmulatorProcess;"
        "child = EmulatorProcess().start();"
        "assert 'harness.emulator.server.http' not in sys.modules; print(child.pid, flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        try:
            child = psutil.Process(int(parent.stdout.readline()))
            assert os.getsid(child.pid) == child.pid
        finally:
            parent.kill()

    def has_exited():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited, 10)


def test_holding_an_unknown_index_is_rejected(server):
    with pytest.raises(EndpointError, match="Table: missing not found"):
        server.hold("missing", "ByState")


def test_the_command_serves_until_interrupted():
    command = [find_program("gsi-harness"), "emulator", "--port", "0", "--lag", "1h", "--no-throttle"]
    # A background job of a shell inherits SIGINT as ignored.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as process:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]
            client = RawHttpClient(int(port))
            client.send("CreateTable", INDEXED_TABLE)
            client.send("PutItem", {"TableName": TABLE, "Item": to_wire(pk="a", st="NEW")})
            assert client.send("Scan", {"TableName": TABLE, "IndexName": "ByState"})[1]["Count"] == 0
            second_process = subprocess.run([*command[:3], port], capture_output=True, text=True, timeout=30)
            assert second_process.returncode == 2
            (error_line,) = second_process.stderr.splitlines()
            assert "already in use" in error_line
            process.send_signal(signal.SIGINT)
            assert (process.wait(10), process.stderr.read()) == (130, "")
        finally:
            process.kill()
