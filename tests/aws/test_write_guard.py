"""Tests the ownership guard against moto, an independent implementation of DynamoDB's conditions."""

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws

from harness.aws.write_guard import RUN_ID_ATTRIBUTE, OwnershipGuard
from harness.dynamodb.messages import Request
from harness.dynamodb.schema import TableSchema
from harness.errors import ConfigurationError
from tests.support.scenarios import build_table_spec

EXPRESSION_VALUES = {"ExpressionAttributeValues": {":set": {"N": "1"}}}
ALWAYS_TRUE_CONDITION = "attribute_exists(id) OR attribute_not_exists(id)"
WRITE_CASES = [
    ("Put", {}),
    ("Put", {"ConditionExpression": ALWAYS_TRUE_CONDITION}),
    ("Put", {"ConditionExpression": f"({ALWAYS_TRUE_CONDITION})"}),
    ("Put", {"ConditionExpression": "(attribute_not_exists(id)) OR (attribute_exists(id))"}),
    ("Update", {"UpdateExpression": "set n = :set", **EXPRESSION_VALUES}),
    ("Update", {"UpdateExpression": "ADD n :set", **EXPRESSION_VALUES}),
    (
        "Update",
        {
            "UpdateExpression": "REMOVE #set SET n = :set",
            "ExpressionAttributeNames": {"#set": "x"},
            **EXPRESSION_VALUES,
        },
    ),
    ("Delete", {"ConditionExpression": ALWAYS_TRUE_CONDITION}),
]


@pytest.fixture(scope="module")
def client():
    with mock_aws():
        client = boto3.client("dynamodb")
        client.create_table(**build_table_spec(), BillingMode="PAY_PER_REQUEST")
        yield client


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize(("action", "parameters"), WRITE_CASES)
@pytest.mark.parametrize("owner", ["nobody", "the user", "another run", "this run"])
def test_only_absent_items_and_items_owned_by_the_run_are_written(client, owner, action, parameters, in_transaction):
    key = {"id": {"S": "a"}}
    recorded_keys = []
    item_before = key | ({} if owner == "the user" else {RUN_ID_ATTRIBUTE: {"S": owner}})
    client.put_item(TableName="Things", Item=item_before)
    if owner == "nobody":
        client.delete_item(TableName="Things", Key=key)
    guard = OwnershipGuard(TableSchema.parse(build_table_spec()), "this run", recorded_keys.append)
    body = {"TableName": "Things", "Item" if action == "Put" else "Key": key, **parameters}

    def send_write():
        if in_transaction:
            request = guard(Request("TransactWriteItems", {"TransactItems": [{action: body}]}))
            client.transact_write_items(**request.body)
        else:
            getattr(client, f"{action.lower()}_item")(**guard(Request(f"{action}Item", body)).body)

    if owner in ("the user", "another run"):
        with pytest.raises(ClientError, match="ConditionalCheckFailed"):
            send_write()
        assert client.get_item(TableName="Things", Key=key)["Item"] == item_before
    else:
        send_write()
        item_after = client.get_item(TableName="Things", Key=key).get("Item")
        if action == "Delete":
            assert item_after is None
        else:
            assert (item_after[RUN_ID_ATTRIBUTE], recorded_keys) == ({"S": "this run"}, [key])


@pytest.mark.parametrize(
    "request_",
    [
        Request("BatchWriteItem", {"RequestItems": {}}),
        Request("PutItem", {"Item": {"id": {"S": "a"}}, "ConditionExpression": "a = b) OR (a = a"}),
    ],
)
def test_a_request_that_cannot_be_guarded_is_rejected(request_):
    with pytest.raises(ConfigurationError):
        OwnershipGuard(TableSchema.parse(build_table_spec()), "run", [].append)(request_)
