"""Each preset makes the attempts and the waits that botocore makes, for the same calls to the emulator."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness.aws.transport.responses import decode_response
from harness.dynamodb.messages import Response
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.engine.retry_support import SEED, SessionRunner
from tests.support.fault_proxy import FaultProxy
from tests.support.programs import ROOT, find_program

INTERPRETERS = {"legacy": sys.executable, "standard": str(ROOT / ".tools/botocore/bin/python")}
ITEM = {"id": {"S": "one"}}
THROTTLED_PUT = ("PutItem", {"TableName": "Things", "Item": ITEM})
THROTTLED_TRANSACTION = ("TransactWriteItems", {"TransactItems": [{"Put": THROTTLED_PUT[1]}]})
SERVED_GET = ("GetItem", {"TableName": "Things", "Key": ITEM})
BATCH_WRITES = {"Things": [{"PutRequest": {"Item": ITEM}}]}
BATCH_KEYS = {"Things": {"Keys": [ITEM]}}
THROTTLE = (400, "ThrottlingException", "")
SERVER_ERROR = (500, "InternalServerError", "")
ERRORS = [
    "reset",
    *((status, "UnknownError", "") for status in (403, 408, 413, 429, 500, 501, 502, 503, 504, 509)),
    *(
        (400, code, "")
        for code in (
            *("ProvisionedThroughputExceededException", "RequestLimitExceeded", "LimitExceededException"),
            *("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottledException"),
            *("TransactionInProgressException", "TransactionConflictException", "TransactionCanceledException"),
            *("ConditionalCheckFailedException", "ItemCollectionSizeLimitExceededException", "ValidationException"),
            *("RequestTimeout", "RequestTimeoutException", "ExpiredToken", "ExpiredTokenException"),
            *("ResourceNotFoundException", "AccessDeniedException", "UnrecognizedClientException"),
        )
    ),
]


@pytest.fixture(scope="module")
def proxy():
    """A proxy to an emulator whose table serves every read and throttles every write."""
    with EmulatorProcess(Settings(initial_burst_seconds=0)) as emulator, FaultProxy(emulator) as proxy:
        table = {
            "TableName": "Things",
            "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
            "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
            "ProvisionedThroughput": {"ReadCapacityUnits": 3000, "WriteCapacityUnits": 1},
        }
        emulator.call("CreateTable", table)
        # This write leaves the table 390 WCU in debt, which takes as many seconds to repay.
        emulator.call("PutItem", {"TableName": "Things", "Item": {"id": {"S": "large"}, "body": {"S": "x" * 400_000}}})
        yield proxy


def build_faulty_get(call_index, *faults):
    """Return a GetItem call whose first attempts receive `faults`. The key carries them to the proxy."""
    return "GetItem", {"TableName": "Things", "Key": {"id": {"S": json.dumps([call_index, *faults])}}}


def inject_faults(proxy):
    attempt_counts = Counter()

    def get_fault(operation, headers, body):
        if operation.startswith("Batch"):
            is_write = operation == "BatchWriteItem"
            return {"UnprocessedItems": BATCH_WRITES} if is_write else {"UnprocessedKeys": BATCH_KEYS}
        key = json.loads(body).get("Key", ITEM)["id"]["S"]
        attempt_counts[key] += 1
        call_spec = json.loads(key) if key.startswith("[") else []
        return call_spec[attempt_counts[key]] if attempt_counts[key] < len(call_spec) else None

    proxy.operations.clear()
    proxy.intercept = get_fault


def run_botocore(proxy, retry, calls):
    retries = {"mode": retry["preset"]} | ({"total_max_attempts": retry["attempts"]} if "attempts" in retry else {})
    arguments = {"url": proxy.url, "retries": retries, "seed": SEED, "calls": calls}
    command = [find_program(INTERPRETERS[retry["preset"]]), "-I", ROOT / "tests/support/botocore_calls.py"]
    return json.loads(subprocess.check_output(command, input=json.dumps(arguments).encode(), timeout=120))


def run_harness(proxy, retry, calls):
    def send_request(request, now):
        with closing(HTTPConnection("127.0.0.1", proxy.server_port)) as connection:
            headers = {"X-Amz-Target": f"DynamoDB_20120810.{request.operation}"}
            connection.request("POST", "/", json.dumps(request.body), headers)
            try:
                response = connection.getresponse()
            except ConnectionError:
                return Response.from_transport_error("ConnectionError", "", now, now)
            return decode_response(response.status, None, response.read(), now, now)

    runner = SessionRunner(retry, send_request)
    return [{"is_successful": runner.send_call(*call), "waits": runner.waits} for call in calls]


def assert_agreement(proxy, retry, calls):
    """Assert that botocore and the harness treat `calls` alike, and return the waits of each call."""
    inject_faults(proxy)
    expected_outcomes = run_botocore(proxy, retry, calls)
    expected_operations = list(proxy.operations)
    inject_faults(proxy)
    assert run_harness(proxy, retry, calls) == expected_outcomes
    assert proxy.operations == expected_operations
    return [outcome["waits"] for outcome in expected_outcomes]


@pytest.mark.parametrize(("preset", "expected_attempts"), [("legacy", 10), ("standard", 4)])
def test_preset_retries_the_same_errors_with_the_same_waits(proxy, preset, expected_attempts):
    calls = [
        THROTTLED_PUT,
        THROTTLED_TRANSACTION,
        ("BatchWriteItem", {"RequestItems": BATCH_WRITES}),
        ("BatchGetItem", {"RequestItems": BATCH_KEYS}),
        build_faulty_get(-1, SERVER_ERROR, THROTTLE, "reset"),
        # Only a write can return this error.
        ("DeleteItem", build_faulty_get(-2, (409, "ReplicatedWriteConflictException", ""))[1]),
        *(build_faulty_get(call_index, error) for call_index, error in enumerate(ERRORS)),
    ]
    waits = assert_agreement(proxy, {"preset": preset}, calls)
    assert [len(call_waits) + 1 for call_waits in waits[:5]] == [expected_attempts, 1, 1, 1, 4]


@pytest.mark.parametrize("preset", ["legacy", "standard"])
def test_attempts_is_total_max_attempts(proxy, preset):
    calls = [THROTTLED_PUT, build_faulty_get(0, *[SERVER_ERROR] * 12)]
    waits = assert_agreement(proxy, {"preset": preset, "attempts": 13}, calls)
    assert list(map(len, waits)) == [12, 12]


def test_quota_is_exhausted_and_refilled_as_in_botocore(proxy):
    calls = [
        # Successes do not raise a full quota, so its 500 tokens pay for 100 retries.
        *[SERVED_GET] * 5,
        *[THROTTLED_PUT] * 35,
        # Five successes pay for the retry of a throttle, but not for that of a server error.
        *[SERVED_GET] * 4,
        THROTTLED_PUT,
        SERVED_GET,
        build_faulty_get(0, SERVER_ERROR),
        THROTTLED_PUT,
        # A success refunds only its last retry: 19 - 14 - 5 + 5 tokens remain.
        *[SERVED_GET] * 19,
        build_faulty_get(1, SERVER_ERROR, THROTTLE),
        THROTTLED_PUT,
    ]
    waits = assert_agreement(proxy, {"preset": "standard"}, calls)
    retry_counts = [len(call_waits) for call, call_waits in zip(calls, waits, strict=True) if call != SERVED_GET]
    assert retry_counts == [*[3] * 33, 1, 0, 0, 0, 1, 2, 1]
