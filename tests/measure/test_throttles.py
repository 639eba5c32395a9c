"""Every error format that DynamoDB is known to send is counted once, under the correct resource and outcome."""

import msgspec
import pytest

from harness.aws.transport.responses import decode_response
from harness.dynamodb.messages import Request
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.throttles import BASE_TABLE, NO_REASON, UNATTRIBUTED, UNPROCESSED_REASON
from harness.measure.recorder import MetricsRecorder
from tests.support.scenarios import build_index_spec, build_table_spec

ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/Things"
PROVISIONED_ERROR = "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"
THROTTLING_ERROR = "com.amazon.coral.availability#ThrottlingException"
QUOTA_ERROR = "com.amazonaws.dynamodb.v20120810#RequestLimitExceeded"
CANCELLED_ERROR = "com.amazonaws.dynamodb.v20120810#TransactionCanceledException"
TABLE_THROTTLE_MESSAGE = "The level of configured provisioned throughput for the table was exceeded."
INDEX_THROTTLE_MESSAGE = "Throughput exceeds the current capacity for one or more global secondary indexes."

ITEM = {"id": {"S": "a"}}
PUT = Request("PutItem", {"TableName": "Things", "Item": ITEM})
GET = Request("GetItem", {"TableName": "Things", "Key": ITEM})
QUERY = Request("Query", {"TableName": "Things", "IndexName": "Two"})
BATCH = Request("BatchWriteItem", {"RequestItems": {"Things": [{"PutRequest": {"Item": ITEM}}] * 5}})
TRANSACTION = Request("TransactWriteItems", {"TransactItems": [{"Put": PUT.body}, {"ConditionCheck": GET.body}]})


def record_response(request, body, status=400, indexes=("One", "Two")):
    recorder = MetricsRecorder(TableSchema.parse(build_table_spec(*map(build_index_spec, indexes))), 0)
    recorder.record_response(request, decode_response(status, None, msgspec.json.encode(body), 0, 0.001))
    return recorder.counters


def get_throttles(counters):
    return {resource: counters.get_throttles_by_reason(resource) for resource in counters.throttled}


@pytest.mark.parametrize(
    ("error_type", "reasons_field"),
    [
        (PROVISIONED_ERROR, "ThrottlingReasons"),
        (THROTTLING_ERROR, "throttlingReasons"),
        (QUOTA_ERROR, "ThrottlingReasons"),
    ],
)
@pytest.mark.parametrize("request_", [PUT, QUERY, BATCH, TRANSACTION], ids=lambda request: request.operation)
@pytest.mark.parametrize(("suffix", "resource"), [("", BASE_TABLE), ("/index/One", "One")])
def test_throttling_reasons_take_precedence_over_the_message(error_type, reasons_field, request_, suffix, resource):
    body = {
        "__type": error_type,
        "message": TABLE_THROTTLE_MESSAGE,
        reasons_field: [{"reason": "Unheard", "resource": ARN + suffix}],
    }
    counters = record_response(request_, body)
    assert get_throttles(counters) == {resource: {"Unheard": 1}}
    assert counters.writes["throttled"] == {"Query": 0, "BatchWriteItem": 5}.get(request_.operation, 1)
    assert not counters.errors


@pytest.mark.parametrize(
    ("request_", "message", "indexes", "resource"),
    [
        (GET, "Throughput exceeds the current capacity of your table or index.", ("One", "Two"), BASE_TABLE),
        (QUERY, TABLE_THROTTLE_MESSAGE, ("One", "Two"), "Two"),
        (PUT, INDEX_THROTTLE_MESSAGE, ("One",), "One"),
        (PUT, INDEX_THROTTLE_MESSAGE, ("One", "Two"), UNATTRIBUTED),
        (PUT, TABLE_THROTTLE_MESSAGE, ("One",), UNATTRIBUTED),
    ],
)
def test_resource_is_inferred_without_throttling_reasons(request_, message, indexes, resource):
    counters = record_response(request_, {"__type": THROTTLING_ERROR, "message": message}, indexes=indexes)
    assert get_throttles(counters) == {resource: {NO_REASON: 1}}


@pytest.mark.parametrize("code", ["ThrottlingError", "ProvisionedThroughputExceeded"])
def test_a_cancelled_transaction_is_one_throttle(code):
    reasons = [{"Code": code, "Message": INDEX_THROTTLE_MESSAGE}] * 2
    counters = record_response(
        TRANSACTION, {"__type": CANCELLED_ERROR, "CancellationReasons": reasons}, indexes=["One"]
    )
    assert get_throttles(counters) == {"One": {NO_REASON: 1}}


@pytest.mark.parametrize(
    ("code", "outcome"), [("ConditionalCheckFailed", "rejected"), ("TransactionConflict", "conflicted")]
)
def test_other_cancellation_reasons_are_counted_apart_from_throttles(code, outcome):
    counters = record_response(
        TRANSACTION, {"__type": CANCELLED_ERROR, "CancellationReasons": [{"Code": "None"}, {"Code": code}]}
    )
    assert (dict(counters.writes), get_throttles(counters), dict(counters.errors)) == ({outcome: 1}, {}, {})


def test_each_unprocessed_entry_counts_as_a_throttle():
    counters = record_response(BATCH, {"UnprocessedItems": {"Things": BATCH.body["RequestItems"]["Things"][:2]}}, 200)
    assert dict(counters.writes) == {"accepted": 3, "throttled": 2}
    assert get_throttles(counters) == {UNATTRIBUTED: {UNPROCESSED_REASON: 2}}
    read_counters = record_response(
        Request("BatchGetItem", {"RequestItems": {"Things": {"Keys": [ITEM] * 4}}}),
        {"UnprocessedKeys": {"Things": {"Keys": [ITEM] * 3}}},
        200,
    )
    assert get_throttles(read_counters) == {BASE_TABLE: {UNPROCESSED_REASON: 3}}


def test_server_error_counts_as_failed_not_throttled():
    counters = record_response(PUT, {"__type": "x#InternalServerError"}, 500)
    assert (dict(counters.writes), get_throttles(counters), dict(counters.errors)) == (
        {"failed": 1},
        {},
        {"InternalServerError": 1},
    )


def test_local_index_capacity_is_attributed_to_the_table():
    capacity = {
        "CapacityUnits": 6,
        "Table": {"CapacityUnits": 1},
        "LocalSecondaryIndexes": {"Local": {"CapacityUnits": 2}},
        "GlobalSecondaryIndexes": {"One": {"CapacityUnits": 3}},
    }
    counters = record_response(PUT, {"ConsumedCapacity": capacity}, 200)
    assert (counters.get_consumed_units("write", BASE_TABLE), counters.get_consumed_units("write", "One")) == (3, 3)
