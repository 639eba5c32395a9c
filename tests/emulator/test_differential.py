"""Tests that the emulator, moto and dynalite return the same responses to the same random requests."""

import subprocess
import time
from contextlib import contextmanager

import pytest

from harness.dynamodb.errors import get_error_code, get_error_message
from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings
from tests.emulator.request_fuzzer import DEFINITION, RequestFuzzer
from tests.emulator.support import TABLE, RawHttpClient, make_nested_list, make_values, sort_items, to_wire
from tests.support.processes import wait_until_listening
from tests.support.programs import find_free_port, find_program

SORT_ATTRIBUTE = {None: "sk", "ByState": "n", "ByBytes": "b", "ByNumber": "m"}


@contextmanager
def start_server(*command):
    port = find_free_port()
    arguments = [find_program(command[0]), *command[1:], "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(port)
            yield RawHttpClient(port)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def moto():
    with start_server("moto_server") as client:
        yield client


@pytest.fixture(scope="module")
def dynalite():
    with start_server("dynalite", "--createTableMs", "0", "--deleteTableMs", "0") as client:
        yield client


@pytest.fixture(scope="module")
def emulator_client():
    with EmulatorProcess(Settings(lag="0", throttle=False)) as emulator:
        yield RawHttpClient(emulator.port)


def recreate_table(client):
    client.send("DeleteTable", {"TableName": TABLE})
    while client.send("CreateTable", DEFINITION)[0] != 200:
        assert client.send("DescribeTable", {"TableName": TABLE})[1].get("Table", {}).get("TableStatus") != "ACTIVE"
    while client.send("DescribeTable", {"TableName": TABLE})[1]["Table"]["TableStatus"] != "ACTIVE":
        time.sleep(0.01)


def sort_string_sets(value):
    if isinstance(value, dict):
        return {name: sorted(element) if name == "SS" else sort_string_sets(element) for name, element in value.items()}
    return [sort_string_sets(element) for element in value] if isinstance(value, list) else value


def normalize_response(operation, request, status, body):
    """Return `body` without the orders that DynamoDB leaves unspecified: of sets, scans, batches and equal keys."""
    if status != 200:
        return get_error_code(body), [reason["Code"] for reason in body.get("CancellationReasons", ())]
    body = sort_string_sets(body)
    if operation == "BatchGetItem":
        return sort_items(body["Responses"][TABLE])
    if operation in ("Query", "Scan"):
        sort_attribute = SORT_ATTRIBUTE.get(request.get("IndexName")) if operation == "Query" else None
        return [item.get(sort_attribute) for item in body["Items"]], sort_items(body["Items"]), body["Count"]
    return {member: body[member] for member in ("Item", "Attributes", "Responses") if body.get(member)}


def assert_same_responses(emulator_client, peer, seed, request_count, include_transactions):
    for client in (emulator_client, peer):
        recreate_table(client)
    fuzzer, success_count = RequestFuzzer(seed), 0
    for step in range(request_count):
        make_request = fuzzer.make_write_request if fuzzer.sample_bool() else fuzzer.make_read_request
        operation, request = make_request(include_transactions)
        actual = emulator_client.send(operation, request)
        expected = peer.send(operation, request)
        normalized_actual = normalize_response(operation, request, *actual)
        normalized_expected = normalize_response(operation, request, *expected)
        assert normalized_actual == normalized_expected, f"{step}: {request}\n{actual}\n{expected}"
        assert "Validation" not in get_error_code(actual[1]), actual
        success_count += actual[0] == 200
    assert request_count > success_count > 0.8 * request_count


@pytest.mark.parametrize("seed", range(2))
def test_responses_match_moto(emulator_client, moto, seed):
    assert_same_responses(emulator_client, moto, seed, request_count=300, include_transactions=True)


@pytest.mark.parametrize("seed", range(2, 5))
def test_responses_match_dynalite(emulator_client, dynalite, seed):
    assert_same_responses(emulator_client, dynalite, seed, request_count=600, include_transactions=False)


KEY = to_wire(pk="a", sk="b")
PARTITION_QUERY = {"KeyConditionExpression": "pk = :v", **make_values(v="a")}


def make_put(**attributes):
    return "PutItem", {"Item": KEY | to_wire(**attributes)}


def make_update(expression, **placeholders):
    return "UpdateItem", {
        "Key": KEY,
        "UpdateExpression": expression,
        **(make_values(**placeholders) if placeholders else {}),
    }


def make_scan(expression, **placeholders):
    return "Scan", {"FilterExpression": expression, **(make_values(**placeholders) if placeholders else {})}


def make_query(expression, **placeholders):
    return "Query", {"KeyConditionExpression": expression, **make_values(**placeholders)}


INVALID_REQUESTS = [
    ("PutItem", {"Item": to_wire(pk="a")}),
    make_put(pk=1),
    make_put(st=1),
    make_put(x={}),
    make_put(x={"S": "a", "N": "1"}),
    make_put(x={"NULL": False}),
    make_put(x={"SS": []}),
    make_put(x={"NS": []}),
    make_put(x={"BS": []}),
    make_put(x={"SS": ["a", "a"]}),
    make_put(x={"N": "ten"}),
    make_put(x={"N": "1" * 39}),
    make_put(x={"N": "1e126"}),
    make_put(x={"N": "1e-131"}),
    make_put(x="x" * 409_600),
    make_put(pk="x" * 2049),
    make_put(sk="x" * 1025),
    ("PutItem", {"Item": KEY, "ReturnValues": "ALL_NEW"}),
    ("PutItem", {"Item": KEY, "ReturnConsumedCapacity": "SOME"}),
    ("PutItem", {"Item": KEY, "ConditionExpression": "attribute_exists(x)"}),
    ("GetItem", {"Key": to_wire(pk="a")}),
    ("GetItem", {"Key": KEY | to_wire(x="a")}),
    ("GetItem", {"Key": KEY, "TableName": "missing"}),
    ("GetItem", {"Key": KEY, "ExpressionAttributeNames": {"#a": "a"}}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "a, a.b"}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "a[0], a.b"}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "a", "ExpressionAttributeNames": {"#a": "a"}}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "a", "ExpressionAttributeNames": {"a": "a"}}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "a", "ExpressionAttributeNames": {}}),
    make_update(""),
    make_update("SET pk = :v", v="a"),
    make_update("SET status = :v", v="a"),
    make_update("SET #a = :v", v="a"),
    make_update("SET a = :w", v="a"),
    make_update("SET a = :v", v="a", w="b"),
    make_update("SET a = :v SET c = :v", v="a"),
    make_update("SET a = :v REMOVE a", v="a"),
    make_update("SET a = nope(:v)", v="a"),
    make_update("SET a = if_not_exists(:v, a)", v="a"),
    make_update("SET a = :v + :v", v="a"),
    make_update("SET a = list_append(a, :v)", v="a"),
    make_update("SET a = absent"),
    make_update("SET a.b = :v", v="a"),
    make_scan("((a = :v))", v="a"),
    make_scan("a = a"),
    make_scan("begins_with(a, :v)", v=1),
    make_scan("attribute_exists(a, c)"),
    make_scan("attribute_type(a, :v)", v="X"),
    make_scan("size(a)"),
    make_scan("a BETWEEN :v AND :w", v=2, w=1),
    make_scan("a BETWEEN :v AND :w", v=2, w="a"),
    make_query("sk = :v", v="a"),
    make_query("pk > :v", v="a"),
    make_query("pk = :v", v=1),
    make_query("pk = :v OR sk = :v", v="a"),
    make_query("pk = :v AND sk > :v AND sk < :v", v="a"),
    make_query("pk.a = :v", v="a"),
    make_query("pk = :v AND x = :v", v="a"),
    ("Query", {}),
    ("Query", {**PARTITION_QUERY, "IndexName": "Missing"}),
    ("Query", {**PARTITION_QUERY, "FilterExpression": "sk = :v"}),
    ("Query", {**PARTITION_QUERY, "ExclusiveStartKey": to_wire(pk="b", sk="b")}),
    (
        "Query",
        {"IndexName": "ByOwner", "KeyConditionExpression": "own = :v", **make_values(v="a"), "ConsistentRead": True},
    ),
    ("Scan", {"IndexName": "ByOwner", "Select": "ALL_ATTRIBUTES"}),
    ("Scan", {"Limit": 0}),
    ("Scan", {"Segment": 1}),
    ("Scan", {"TotalSegments": 1}),
    ("Scan", {"Segment": 2, "TotalSegments": 2}),
    ("BatchGetItem", {"RequestItems": {TABLE: {"Keys": [KEY, KEY]}}}),
    ("BatchWriteItem", {"RequestItems": {TABLE: [{"DeleteRequest": {"Key": KEY}}] * 2}}),
]


def test_error_messages_match_dynalite(emulator_client, dynalite):
    """Compare with dynalite, whose own tests run against DynamoDB and so confirm its error messages."""
    for client in (emulator_client, dynalite):
        recreate_table(client)
    differences = []
    for operation, request in INVALID_REQUESTS:
        bodies = [client.send(operation, {"TableName": TABLE, **request})[1] for client in (emulator_client, dynalite)]
        actual, expected = ((get_error_code(body), get_error_message(body)) for body in bodies)
        if actual != expected or not actual[0]:
            differences.append((str(request)[:100], actual, expected))
    assert not differences, "\n".join(map(str, differences))


ALL_PEERS = ("moto", "dynalite")
OWNER_QUERY = {"IndexName": "ByOwner", "KeyConditionExpression": "own = :v", **make_values(v="me")}
DIFFERENCES = {
    "numbers are trimmed": (("moto",), ("GetItem", {"Key": KEY}), lambda body: body["Item"]["price"] == {"N": "1.5"}),
    "a full page has a last key": (("moto",), ("Scan", {"Limit": 1}), lambda body: "LastEvaluatedKey" in body),
    "a missing attribute has no size": (
        ("moto",),
        make_scan("size(absent) > :v", v=0),
        lambda body: body.get("Count") == 0,
    ),
    "index writes are charged": (
        ALL_PEERS,
        ("PutItem", {"Item": KEY | to_wire(own="you"), "ReturnConsumedCapacity": "TOTAL"}),
        lambda body: body["ConsumedCapacity"]["CapacityUnits"] == 3,
    ),
    "an unprojected attribute is rejected": (
        ALL_PEERS,
        ("Query", {**OWNER_QUERY, "ProjectionExpression": "price"}),
        get_error_code,
    ),
    "a query filter on an unprojected attribute is rejected": (
        ALL_PEERS,
        ("Query", {**OWNER_QUERY, "FilterExpression": "price = :v"}),
        get_error_code,
    ),
    "nesting is limited": (ALL_PEERS, make_put(deep=make_nested_list(40)), get_error_code),
    "an empty index key is rejected": (("dynalite",), make_put(own=""), get_error_code),
    "legacy parameters are rejected": (ALL_PEERS, ("GetItem", {"Key": KEY, "AttributesToGet": ["pk"]}), get_error_code),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_deliberate_differences(emulator_client, moto, dynalite, difference):
    """Check each difference for which docs/emulator.md gives a source."""
    differing_peers, (operation, request), matches_aws = DIFFERENCES[difference]
    for name, client in {"emulator": emulator_client, "moto": moto, "dynalite": dynalite}.items():
        recreate_table(client)
        client.send("PutItem", {"TableName": TABLE, "Item": KEY | to_wire(own="me", price={"N": "1.50"})})
        response = client.send(operation, {"TableName": TABLE, **request})[1]
        assert bool(matches_aws(response)) == (name not in differing_peers), (name, response)
