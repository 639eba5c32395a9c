"""Provides builders of tables, items and requests, and emulator clients for virtual time and for HTTP."""

import json
from http.client import HTTPConnection

import pytest

from harness.dynamodb.errors import DynamoError
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings

TABLE = "orders"
ATTRIBUTE_TYPES = {"n": "N", "m": "N", "b": "B"}
HEADERS = {
    "Content-Type": "application/x-amz-json-1.0",
    "X-Amz-Date": "20270101T000000Z",
    "Authorization": "AWS4-HMAC-SHA256 Credential=testing/20270101/us-east-1/dynamodb/aws4_request, "
    "SignedHeaders=host, Signature=0",
}


def _to_attribute_value(value):
    if isinstance(value, dict):
        return value
    return {"S": value} if isinstance(value, str) else {"N": str(value)}


def to_wire(**attributes):
    """Return an item in DynamoDB's JSON format. Strings become S, numbers become N, and dicts are unchanged."""
    return {name: _to_attribute_value(value) for name, value in attributes.items()}


def make_values(**attributes):
    return {"ExpressionAttributeValues": {f":{name}": value for name, value in to_wire(**attributes).items()}}


def make_key_schema(key):
    """Return the KeySchema for `key`, where "a,b/c" has the partition attributes a and b and the sort attribute c."""
    return [
        {"AttributeName": name, "KeyType": key_type}
        for names, key_type in zip(key.split("/"), ("HASH", "RANGE"), strict=False)
        for name in names.split(",")
    ]


def make_provisioned(read, write):
    return {"ProvisionedThroughput": {"ReadCapacityUnits": read, "WriteCapacityUnits": write}}


def make_index(name, key, projection="ALL", **members):
    projection_definition = {"ProjectionType": projection}
    if isinstance(projection, list):
        projection_definition = {"ProjectionType": "INCLUDE", "NonKeyAttributes": projection}
    return {"IndexName": name, "KeySchema": make_key_schema(key), "Projection": projection_definition, **members}


def make_attribute_definitions(*resources):
    names = dict.fromkeys(key["AttributeName"] for resource in resources for key in resource["KeySchema"])
    return [{"AttributeName": name, "AttributeType": ATTRIBUTE_TYPES.get(name, "S")} for name in names]


def make_table(key="pk", *indexes, local=(), **members):
    definition = {"TableName": TABLE, "KeySchema": make_key_schema(key)}
    definition["AttributeDefinitions"] = make_attribute_definitions(definition, *indexes, *local)
    if "ProvisionedThroughput" not in members:
        definition["BillingMode"] = "PAY_PER_REQUEST"
    if indexes:
        definition["GlobalSecondaryIndexes"] = list(indexes)
    if local:
        definition["LocalSecondaryIndexes"] = list(local)
    return definition | members


def make_padded_item(units, **attributes):
    """Return an item that costs `units` WCU to write."""
    return to_wire(**attributes, filler="x" * (units * 1024 - 200))


def make_nested_list(depth):
    return {"L": [make_nested_list(depth - 1)]} if depth > 1 else {"S": "x"}


class EmulatorClient:
    """Calls an in-process emulator that has one table, at the virtual time `now`."""

    def __init__(self, definition, **settings):
        self.emulator = Emulator(Settings(**{"lag": "0", "transaction_seconds": 0, **settings}))
        self.now = 0.0
        self.call("CreateTable", **definition)

    def call(self, operation, **request):
        return self.emulator.handle_request(operation, {"TableName": TABLE, **request}, self.now)

    def expect_error(self, operation, **request):
        with pytest.raises(DynamoError) as exc_info:
            self.call(operation, **request)
        return exc_info.value

    def try_call(self, operation, **request):
        """Return the DynamoError that the request raises, or None if it succeeds."""
        try:
            self.call(operation, **request)
        except DynamoError as error:
            return error
        return None

    def put_item(self, **attributes):
        return self.call("PutItem", Item=to_wire(**attributes))

    def query_index(self, index_name, name, value, **request):
        request = {"KeyConditionExpression": f"{name} = :v", **make_values(v=value), **request}
        return self.call("Query", IndexName=index_name, **request)["Items"]

    def iter_pages(self, operation, **request):
        while True:
            yield (page := self.call(operation, **request))
            if "LastEvaluatedKey" not in page:
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def read_all_items(self, operation="Scan", **request):
        return [item for page in self.iter_pages(operation, **request) for item in page["Items"]]

    def add_index(self, definition):
        updates = [{"Create": definition}]
        self.call(
            "UpdateTable",
            GlobalSecondaryIndexUpdates=updates,
            AttributeDefinitions=make_attribute_definitions(definition),
        )

    def get_stats(self, index_name=None):
        table_stats = self.emulator.get_stats(self.now)["tables"][TABLE]
        return table_stats["indexes"][index_name] if index_name else table_stats | table_stats["table"]

    def run_put_load(self, rate, seconds, make_item):
        """Put `make_item(number)` at a constant `rate` for `seconds`, and return the errors."""
        start, errors = self.now, []
        for step in range(round(rate * seconds)):
            self.now = start + step / rate
            if error := self.try_call("PutItem", Item=make_item(round(start * rate) + step)):
                errors.append(error)
        self.now = start + seconds
        return errors

    def measure_write_rate(self, rate, seconds, make_item, index_name=None):
        """Return the write units per second that the table or `index_name` consumes during `run_put_load`."""
        initial_units = self.get_stats(index_name)["consumed"]["write"]
        self.run_put_load(rate, seconds, make_item)
        return (self.get_stats(index_name)["consumed"]["write"] - initial_units) / seconds


class RawHttpClient:
    """Sends JSON over one HTTP connection, using none of the harness's client code."""

    def __init__(self, port):
        self.connection = HTTPConnection("127.0.0.1", port, timeout=30)

    def send(self, operation, request):
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        self.connection.request("POST", "/", body, {**HEADERS, "X-Amz-Target": f"DynamoDB_20120810.{operation}"})
        response = self.connection.getresponse()
        text = response.read()
        return response.status, json.loads(text) if text.startswith(b"{") else {"message": text}


def sort_items(items):
    return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))
