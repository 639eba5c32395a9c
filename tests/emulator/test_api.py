"""Tests the emulator's operations against DynamoDB's API reference."""

import copy
from decimal import Decimal
from random import Random

import pytest

from harness.dynamodb.errors import DynamoError
from tests.emulator.request_fuzzer import DEFINITION, RequestFuzzer
from tests.emulator.support import (
    TABLE,
    EmulatorClient,
    make_index,
    make_nested_list,
    make_padded_item,
    make_provisioned,
    make_table,
    make_values,
    sort_items,
    to_wire,
)

KEY = to_wire(pk="a", sk="b")


@pytest.fixture
def client():
    return EmulatorClient(DEFINITION, throttle=False)


def test_numbers_of_38_digits_keep_their_value_and_order(client):
    numbers = ["9" * 38, "9" * 37 + "8", "-" + "9" * 38, "1e-130", "-1e-130", "9.9e125", "0." + "1" * 38, "0", "1.50"]
    for number in numbers:
        client.put_item(pk="a", sk=number, st="NEW", n={"N": number})
    returned_numbers = [item["n"]["N"] for item in client.query_index("ByState", "st", "NEW")]
    assert list(map(Decimal, returned_numbers)) == sorted(map(Decimal, numbers))
    assert "1.5" in returned_numbers and not any("e" in text.lower() for text in returned_numbers)


def test_equivalent_key_encodings_address_the_same_item():
    client = EmulatorClient(make_table("n/b"))
    client.put_item(n={"N": "1.0e2"}, b={"B": "AA=="})
    response = client.call("GetItem", Key=to_wire(n={"N": "0100"}, b={"B": "AB=="}))
    assert response == {"Item": to_wire(n=100, b={"B": "AA=="})}


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize("limit", [1, 3, 7])
def test_pagination_returns_every_entry_once_with_duplicate_index_keys(client, forward, limit):
    for number in range(21):
        client.put_item(pk=str(number % 4), sk=str(number), st="NEW", n=number // 5)
    request = {
        "IndexName": "ByState",
        "KeyConditionExpression": "st = :v",
        "ScanIndexForward": forward,
        **make_values(v="NEW"),
    }
    pages = list(client.iter_pages("Query", Limit=limit, **request))
    assert [item for page in pages for item in page["Items"]] == client.call("Query", **request)["Items"]
    assert [page["Count"] for page in pages] == [limit] * (21 // limit) + [0]
    assert pages[0]["LastEvaluatedKey"].keys() == {"pk", "sk", "st", "n"}


def test_a_page_ends_at_1_mb_before_the_filter(client):
    for number in range(25):
        client.call("PutItem", Item=make_padded_item(100, pk="a", sk=str(number)))
    pages = client.iter_pages("Scan", FilterExpression="attribute_exists(absent)")
    assert [(page["ScannedCount"], page["Count"]) for page in pages] == [(11, 0), (11, 0), (3, 0)]


@pytest.mark.parametrize("total_segments", [1, 3, 500])
def test_parallel_segments_cover_the_table_once(client, total_segments):
    for number in range(200):
        client.put_item(pk=str(number // 2), sk=str(number))
    segment_items = [
        client.read_all_items(Segment=segment, TotalSegments=total_segments, Limit=9)
        for segment in range(total_segments)
    ]
    assert [item for items in segment_items for item in items] == client.read_all_items()
    assert max(map(len, segment_items)) < 10 + 300 / total_segments


def test_begins_with_handles_the_maximum_byte_and_code_point():
    client = EmulatorClient(make_table("pk/b", local=[make_index("ByText", "pk/sk")]))
    for data, text in (("/g==", "a"), ("/w==", "\U0010ffff"), ("//8=", "\U0010ffffa")):
        client.put_item(pk="a", b={"B": data}, sk=text)
    for name, index_name, prefix in (("b", None, {"B": "/w=="}), ("sk", "ByText", "\U0010ffff")):
        condition = f"pk = :p AND begins_with({name}, :s)"
        values = make_values(p="a", s=prefix)
        assert client.call("Query", IndexName=index_name, KeyConditionExpression=condition, **values)["Count"] == 2


def test_multi_attribute_keys():
    client = EmulatorClient(make_table("pk", make_index("Multi", "country,city/n,tier")))
    index_keys = [("a", "bc", 10, "x"), ("a", "bc", 9, "z"), ("a", "bc", 9, "y"), ("ab", "c", 9, "y")]
    for number, (country, city, n, tier) in enumerate(index_keys):
        client.put_item(pk=str(number), country=country, city=city, n=n, tier=tier)
    client.put_item(pk="sparse", country="a", city="bc", n=1)

    def make_request(extra="", **placeholders):
        condition = f"{extra}city = :t AND country = :l"
        return {"IndexName": "Multi", "KeyConditionExpression": condition, **make_values(l="a", t="bc", **placeholders)}

    def query_keys(extra="", **placeholders):
        items = client.read_all_items("Query", Limit=1, **make_request(extra, **placeholders))
        return "".join(item["pk"]["S"] for item in items)

    assert query_keys() == "210"
    assert query_keys("n > :n AND ", n=9) == "0"
    assert query_keys("n <= :n AND ", n=9) == "21"
    assert query_keys("tier > :r AND n = :n AND ", n=9, r="y") == "1"
    assert client.expect_error("Query", **make_request("tier = :r AND ", r="y")).message == (
        "RANGE key attributes n must have equality conditions specified in the query "
        "because a condition is present on key attribute tier"
    )


def test_gsi_omits_unprojected_attributes_and_lsi_fetches_them(client):
    client.put_item(pk="a", sk="b", own="me", m=1, secret="s")
    assert client.read_all_items(IndexName="ByOwner") == [KEY | to_wire(own="me")]
    assert client.read_all_items(IndexName="ByOwner", FilterExpression="attribute_exists(secret)") == []
    error = client.expect_error("Scan", IndexName="ByOwner", ProjectionExpression="secret")
    assert "does not project [secret]" in error.message
    local = {"IndexName": "ByNumber", "ConsistentRead": True}
    assert client.read_all_items(**local) == [KEY | to_wire(m=1)]
    assert client.read_all_items(**local, ProjectionExpression="secret") == [to_wire(secret="s")]


@pytest.mark.parametrize(
    ("return_values", "expected"),
    [
        ("NONE", None),
        ("ALL_OLD", KEY | to_wire(kept=1, gone=2, doc={"M": to_wire(x=1, y=2)})),
        ("ALL_NEW", KEY | to_wire(kept=1, added=9, doc={"M": to_wire(x=9, y=2)})),
        ("UPDATED_OLD", to_wire(gone=2, doc={"M": to_wire(x=1)})),
        ("UPDATED_NEW", to_wire(added=9, doc={"M": to_wire(x=9)})),
    ],
)
def test_return_values(client, return_values, expected):
    client.put_item(pk="a", sk="b", kept=1, gone=2, doc={"M": to_wire(x=1, y=2)})
    update = {"UpdateExpression": "SET added = :v, doc.x = :v REMOVE gone", **make_values(v=9)}
    assert client.call("UpdateItem", Key=KEY, ReturnValues=return_values, **update).get("Attributes") == expected


def test_a_failed_condition_can_return_the_item(client):
    client.put_item(pk="a", sk="b")
    request = {
        "Key": KEY,
        "ConditionExpression": "attribute_not_exists(pk)",
        "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
    }
    assert client.expect_error("DeleteItem", **request).to_response_body()["Item"] == KEY
    cancelled = client.expect_error(
        "TransactWriteItems", TransactItems=[{"ConditionCheck": {"TableName": TABLE, **request}}]
    )
    assert cancelled.members["CancellationReasons"][0]["Item"] == KEY


def test_client_request_token_is_idempotent_for_ten_minutes(client):
    def increment_counter(amount):
        update = {"TableName": TABLE, "Key": KEY, "UpdateExpression": "ADD n :v", **make_values(v=amount)}
        error = client.try_call("TransactWriteItems", TransactItems=[{"Update": update}], ClientRequestToken="token")
        return error.code if error else client.call("GetItem", Key=KEY)["Item"]["n"]["N"]

    assert increment_counter(1) == "1"
    assert increment_counter(1) == "1"
    assert increment_counter(2) == "IdempotentParameterMismatchException"
    client.now = 601
    assert increment_counter(2) == "3"


def make_keys(count):
    return [to_wire(pk="a", sk=str(number)) for number in range(count)]


def make_update(expression, **placeholders):
    return {"Key": KEY, "UpdateExpression": expression, **make_values(**placeholders)}


def make_put_transaction(items):
    return {"TransactItems": [{"Put": {"TableName": TABLE, "Item": item}} for item in items]}


INVALID_REQUESTS = [
    ("PutItem", {"Item": KEY | to_wire(own="")}, "IndexName: ByOwner, IndexKey: own"),
    ("PutItem", {"Item": KEY | to_wire(own="é" * 1025)}, "Size limit exceeded for Index Key own"),
    ("PutItem", {"Item": KEY | to_wire(doc=make_nested_list(33))}, "Nesting Levels"),
    ("UpdateItem", make_update("SET own = :v", v=""), "attempted to update a secondary index key"),
    ("UpdateItem", make_update("SET n = :v", v="1"), "Type mismatch for Index Key n Expected: N Actual: S"),
    ("UpdateItem", make_update("SET doc[0] = :v", v=make_nested_list(32)), "Nesting Levels"),
    ("UpdateItem", make_update("SET x = :v, y = :v", v="x" * 300_000), "Item size to update has exceeded"),
    (
        "UpdateItem",
        make_update("SET x = " + "list_append(:v," * 200 + ":v" + ")" * 200, v={"L": [{"S": ""}] * 9999}),
        "size to update",
    ),
    ("UpdateItem", make_update("SET x = :v + :w", v={"N": "1e38"}, w=1), "38 significant digits"),
    ("Query", {"KeyConditionExpression": "pk = :v", **make_values(v="")}, "cannot contain an empty string"),
    (
        "Query",
        {
            "IndexName": "ByOwner",
            "KeyConditionExpression": "own = :v",
            "FilterExpression": "note = :v",
            **make_values(v="a"),
        },
        "does not project one or more filter attributes: [note]",
    ),
    ("Scan", {"ExclusiveStartKey": to_wire(pk="a")}, "starting key is invalid"),
    ("Scan", {"Select": "COUNT", "ProjectionExpression": "pk"}, "Cannot specify the ProjectionExpression"),
    ("BatchGetItem", {"RequestItems": {TABLE: {"Keys": make_keys(101)}}}, "Too many items"),
    (
        "BatchWriteItem",
        {"RequestItems": {TABLE: [{"DeleteRequest": {"Key": key}} for key in make_keys(26)]}},
        "Too many",
    ),
    ("TransactWriteItems", make_put_transaction(make_keys(101)), "less than or equal to 100"),
    ("TransactWriteItems", make_put_transaction([KEY, KEY]), "multiple operations on one item"),
    (
        "TransactWriteItems",
        make_put_transaction([key | make_padded_item(390) for key in make_keys(11)]),
        "cannot exceed 4MB",
    ),
    ("PutItem", {"Item": KEY, "Expected": {}}, "legacy parameter Expected"),
    ("Query", {"KeyConditions": {}}, "legacy parameter KeyConditions"),
    ("BatchGetItem", {"RequestItems": {TABLE: {"Keys": [KEY], "AttributesToGet": ["a"]}}}, "AttributesToGet"),
    ("ExecuteStatement", {}, "PartiQL"),
    ("UpdateTimeToLive", {}, "TTL"),
    ("UpdateTable", {"StreamSpecification": {"StreamEnabled": True}}, "Streams"),
    ("UpdateTable", {}, "At least one of"),
    ("UpdateTable", {"BillingMode": "PROVISIONED"}, "must both be specified"),
    ("UpdateTable", {"WarmThroughput": {"WriteUnitsPerSecond": 10**15}}, "quota of 40000"),
    ("UpdateTable", {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "ByNumber"}}]}, "not found"),
    ("CreateTable", DEFINITION, "already exists"),
]


@pytest.mark.parametrize(
    ("operation", "members", "expected_message"),
    INVALID_REQUESTS,
    ids=[expected_message for _, _, expected_message in INVALID_REQUESTS],
)
def test_invalid_requests_are_rejected_without_side_effects(client, operation, members, expected_message):
    client.put_item(pk="a", sk="b", doc=make_nested_list(32))
    before = client.call("DescribeTable"), client.read_all_items()
    assert expected_message in client.expect_error(operation, **members).message
    assert (client.call("DescribeTable"), client.read_all_items()) == before


def test_a_batch_read_stops_at_16_mb(client):
    for key in make_keys(100):
        client.call("PutItem", Item=key | make_padded_item(300))
    response = client.call("BatchGetItem", RequestItems={TABLE: {"Keys": make_keys(100)}})
    assert (len(response["Responses"][TABLE]), len(response["UnprocessedKeys"][TABLE]["Keys"])) == (52, 48)


def test_changing_the_billing_mode_and_dropping_an_index():
    client = EmulatorClient(make_table("pk", make_index("ByState", "st"), make_index("ByOwner", "own")))
    updates = [{"Update": {"IndexName": "ByState", **make_provisioned(5, 6)}}, {"Delete": {"IndexName": "ByOwner"}}]
    client.call("UpdateTable", BillingMode="PROVISIONED", GlobalSecondaryIndexUpdates=updates, **make_provisioned(1, 2))
    description = client.call("DescribeTable")["Table"]
    resources = (description, *description["GlobalSecondaryIndexes"])
    assert [resource["ProvisionedThroughput"]["WriteCapacityUnits"] for resource in resources] == [2, 6]
    assert [attribute["AttributeName"] for attribute in description["AttributeDefinitions"]] == ["pk", "st"]
    assert len(client.run_put_load(100, 3, lambda number: to_wire(pk=str(number), own=1))) == 300 - 2 - 2 * 3
    assert "will not change" in client.expect_error("UpdateTable", **make_provisioned(1, 2)).message
    client.call("UpdateTable", BillingMode="PAY_PER_REQUEST")
    assert client.run_put_load(100, 1, lambda number: to_wire(pk=str(number))) == []


def test_listing_tagging_and_protecting_tables():
    client = EmulatorClient(make_table(Tags=[{"Key": "a", "Value": "1"}], DeletionProtectionEnabled=True))
    for name in ("bbb", "aaa"):
        client.call("CreateTable", **make_table(TableName=name))
    assert client.call("ListTables", Limit=2) == {"TableNames": ["aaa", "bbb"], "LastEvaluatedTableName": "bbb"}
    assert client.call("ListTables", ExclusiveStartTableName="bbb") == {"TableNames": [TABLE]}
    arn = client.call("DescribeTable")["Table"]["TableArn"]
    client.call("TagResource", ResourceArn=arn, Tags=[{"Key": "b", "Value": "2"}])
    client.call("UntagResource", ResourceArn=arn, TagKeys=["a"])
    assert client.call("ListTagsOfResource", ResourceArn=arn) == {"Tags": [{"Key": "b", "Value": "2"}]}
    assert client.call("Scan", TableName=arn)["Count"] == 0
    assert "protected" in client.expect_error("DeleteTable").message
    client.call("UpdateTable", DeletionProtectionEnabled=False)
    client.call("DeleteTable")
    assert client.expect_error("DescribeTable").code == "ResourceNotFoundException"


def test_writes_are_rejected_at_the_memory_limit_until_an_item_is_deleted():
    client = EmulatorClient(make_table(), throttle=False, memory_limit_mb=1)
    errors = client.run_put_load(20, 1, lambda number: make_padded_item(100, pk=str(number)))
    assert len(errors) == 9 and "memory_limit_mb=1" in errors[0].message
    assert len(client.read_all_items()) == 11
    client.call("DeleteItem", Key=to_wire(pk="0"))
    client.put_item(pk="again")


def test_in_flight_index_updates_count_against_the_memory_limit():
    client = EmulatorClient(make_table("pk", make_index("ByState", "st")), throttle=False, memory_limit_mb=1, lag="1h")
    assert len(client.run_put_load(20, 1, lambda number: make_padded_item(100, pk="a", st="NEW", n=number + 11))) > 5
    client.now += 3600
    client.put_item(pk="again")


FUZZ_VALUES = [
    None,
    True,
    0,
    -1,
    10**30,
    1.5,
    "",
    "x",
    "#",
    "orders",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"": {}},
    {"S": 1},
    {"M": []},
]
SEED_REQUESTS = [
    (
        "CreateTable",
        DEFINITION | {"TableName": "other", "Tags": [{"Key": "k", "Value": "v"}], "TableClass": "STANDARD"},
    ),
    (
        "CreateTable",
        make_table(
            "pk", make_index("Own", "own", **make_provisioned(1, 1)), TableName="other", **make_provisioned(1, 1)
        ),
    ),
    ("UpdateTable", {"OnDemandThroughput": {"MaxReadRequestUnits": 9}}),
    ("UpdateTable", {"WarmThroughput": {"ReadUnitsPerSecond": 12_000}}),
    (
        "UpdateTable",
        {
            "GlobalSecondaryIndexUpdates": [{"Create": make_index("Late", "note")}],
            "AttributeDefinitions": [{"AttributeName": "note", "AttributeType": "S"}],
        },
    ),
    ("UpdateTable", {"GlobalSecondaryIndexUpdates": [{"Update": {"IndexName": "Late", "WarmThroughput": {}}}]}),
    ("UpdateTable", {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "Late"}}]}),
    ("Scan", {"Segment": 0, "TotalSegments": 2, "Limit": 2, "Select": "COUNT", "ExclusiveStartKey": KEY}),
    ("GetItem", {"Key": KEY, "ProjectionExpression": "#a", "ExpressionAttributeNames": {"#a": "a"}}),
    ("TagResource", {"ResourceArn": "arn:aws:dynamodb:us-east-1:0:table/orders", "Tags": [{"Key": "k", "Value": "v"}]}),
    ("ListTables", {"Limit": 1, "ExclusiveStartTableName": "aaa"}),
]


def iter_json_nodes(node):
    for child_key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, child_key
        if isinstance(node[child_key], dict | list):
            yield from iter_json_nodes(node[child_key])


@pytest.mark.parametrize("seed", range(3))
def test_fuzzed_requests_fail_only_with_400_and_are_not_mutated(client, seed):
    fuzzer = RequestFuzzer(seed)
    random = Random(seed)
    request_factories = [fuzzer.make_write_request, fuzzer.make_read_request, lambda: random.choice(SEED_REQUESTS)]
    rejected_count = 0
    for _ in range(1500):
        operation, request = random.choice(request_factories)()
        request = copy.deepcopy({"TableName": TABLE, **request})
        parent, child_key = random.choice(list(iter_json_nodes(request)))
        parent[child_key] = copy.deepcopy(random.choice(FUZZ_VALUES))
        if isinstance(parent, dict) and random.random() < 0.2:
            parent[random.choice(["", "S", "N", "x"])] = parent.pop(child_key)
        original_request = copy.deepcopy(request)
        try:
            client.emulator.handle_request(operation, request, 0)
        except DynamoError as error:
            rejected_count += 1
            assert error.status == 400
        assert request == original_request
        client.try_call("DeleteTable", TableName="other")
    assert rejected_count > 1000
    assert sort_items(client.read_all_items(IndexName="ByState")) == sort_items(
        item for item in client.read_all_items() if item.keys() >= {"st", "n"}
    )
