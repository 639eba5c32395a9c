"""Tests partitions, rate limits, splits and back-pressure in virtual time."""

from itertools import product
from random import Random

import pytest
from pytest import approx

from tests.emulator.support import (
    TABLE,
    EmulatorClient,
    make_index,
    make_padded_item,
    make_provisioned,
    make_table,
    make_values,
    to_wire,
)

ARN = f"arn:aws:dynamodb:us-east-1:000000000000:table/{TABLE}"
SMALL_SCALE = 0.01
"""The factor on the load and on every limit in long runs."""


def make_ascending_item(number):
    return to_wire(pk="hot", sk=f"{number:09}")


def make_random_item(number):
    return to_wire(pk="hot", sk=str(Random(number).random()))


def make_distinct_item(number):
    return to_wire(pk=str(number), sk="1")


def make_indexed_factory(make_item):
    return lambda number: to_wire(pk=str(number), st="NEW", seq=make_item(number)["sk"])


def get_throttle_reason(error):
    (entry,) = error.members.get("ThrottlingReasons") or error.members["throttlingReasons"]
    return entry["reason"], entry["resource"]


def test_an_ascending_sort_key_is_limited_to_1000_wcu_for_an_hour():
    client = EmulatorClient(make_table("pk/sk"))
    # Large puts whose condition fails cost their units and store nothing, which makes a full-scale hour cheap.
    padding, rates = make_padded_item(390), []
    for period in range(12):
        initial_total = client.get_stats()["consumed"]["write"]
        for number in range(period * 900, (period + 1) * 900):
            client.now = number / 3
            client.try_call(
                "PutItem", Item=make_ascending_item(number) | padding, ConditionExpression="attribute_exists(pk)"
            )
        rates.append((client.get_stats()["consumed"]["write"] - initial_total) / 300)
    assert rates == approx([1000] * 12, rel=0.03)
    assert set(client.get_stats()["throttled"]) == {"TableWriteKeyRangeThroughputExceeded"}


@pytest.mark.parametrize(
    ("definition", "make_item", "index_name", "should_split"),
    [
        (make_table("pk/sk"), make_random_item, None, True),
        (make_table("pk/sk"), make_ascending_item, None, False),
        (make_table("pk/sk"), lambda number: make_ascending_item(10**8 - number), None, False),
        (make_table("pk/sk"), lambda number: make_ascending_item(0), None, False),
        (make_table("pk/sk", local=[make_index("Local", "pk/n")]), make_random_item, None, False),
        (make_table("pk", make_index("ByState", "st/seq")), make_indexed_factory(make_random_item), "ByState", True),
        (
            make_table("pk", make_index("ByState", "st/seq")),
            make_indexed_factory(make_ascending_item),
            "ByState",
            False,
        ),
        (make_table("pk", make_index("ByState", "st")), make_indexed_factory(make_random_item), "ByState", False),
    ],
    ids=[
        "random",
        "ascending",
        "descending",
        "one item",
        "LSI",
        "index, random",
        "index, ascending",
        "index, no sort key",
    ],
)
def test_split_for_heat(definition, make_item, index_name, should_split):
    client = EmulatorClient(definition, scale=SMALL_SCALE, split_after_seconds=120)
    assert client.measure_write_rate(14, 115, make_item, index_name) == approx(10, rel=0.03)
    client.run_put_load(14, 85, make_item)
    assert client.measure_write_rate(14, 100, make_item, index_name) == approx(14 if should_split else 10, rel=0.03)
    assert (len(client.get_stats(index_name)["partitions"]) > 4) == should_split


def test_a_split_takes_ten_minutes_by_default():
    client = EmulatorClient(make_table("pk/sk"), scale=SMALL_SCALE)
    client.run_put_load(12, 590, make_random_item)
    assert len(client.get_stats()["partitions"]) == 4
    client.run_put_load(12, 30, make_random_item)
    assert len(client.get_stats()["partitions"]) == 5


def test_a_partition_splits_between_two_keys_with_ascending_sort_keys():
    client = EmulatorClient(make_table("pk/sk"), scale=SMALL_SCALE, on_demand_partitions=1, split_after_seconds=60)

    def make_item(number):
        return make_ascending_item(number) | to_wire(pk="ab"[number % 2])

    assert client.measure_write_rate(16, 55, make_item) == approx(10, rel=0.03)
    client.run_put_load(16, 15, make_item)
    assert client.run_put_load(16, 30, make_item) == []


def test_uniform_writes_to_a_new_on_demand_table_reach_4000_wcu():
    client = EmulatorClient(make_table("pk/sk"))
    padding = make_padded_item(5)

    def make_item(number):
        return make_distinct_item(number) | padding

    client.run_put_load(1400, 3, make_item)
    assert client.measure_write_rate(1400, 3, make_item) == approx(4000, rel=0.02)


def test_on_demand_capacity_grows_to_twice_the_peak_after_half_an_hour():
    client = EmulatorClient(make_table("pk/sk"), scale=SMALL_SCALE)
    client.run_put_load(25, 30, make_distinct_item)
    client.now = 1790
    assert len(client.get_stats()["partitions"]) == 4
    client.now = 1850
    assert len(client.get_stats()["partitions"]) == 8
    assert client.call("DescribeTable")["Table"]["WarmThroughput"]["WriteUnitsPerSecond"] == approx(5000, rel=0.03)


def test_partition_counts_follow_provisioned_and_warm_throughput():
    client = EmulatorClient(make_table("pk", **make_provisioned(100, 3200)))
    assert len(client.get_stats()["partitions"]) == 4
    client.call("UpdateTable", **make_provisioned(100, 6000))
    assert len(client.get_stats()["partitions"]) == 8
    client.call("UpdateTable", **make_provisioned(1, 1))
    assert len(client.get_stats()["partitions"]) == 8

    warm_client = EmulatorClient(
        make_table("pk", make_index("Warm", "st", WarmThroughput={"WriteUnitsPerSecond": 10_000})), scale=SMALL_SCALE
    )
    assert (len(warm_client.get_stats()["partitions"]), len(warm_client.get_stats("Warm")["partitions"])) == (4, 10)


def test_one_partition_can_consume_all_table_capacity():
    client = EmulatorClient(make_table("pk/sk", **make_provisioned(30_000, 800)), scale=0.1)
    assert len(client.get_stats()["partitions"]) == 10
    assert client.run_put_load(79, 10, make_ascending_item) == []


@pytest.mark.parametrize(("idle_seconds", "expected_burst"), [(0, 2), (10, 22), (5000, 600)])
def test_burst_capacity_accumulates_for_300_seconds(idle_seconds, expected_burst):
    client = EmulatorClient(make_table("pk/sk", **make_provisioned(1, 2)))
    client.now = idle_seconds
    errors = [client.try_call("PutItem", Item=make_distinct_item(number)) for number in range(700)]
    assert errors.count(None) == expected_burst


def test_a_request_larger_than_the_token_bucket_leaves_a_negative_balance():
    client = EmulatorClient(make_table("pk", **make_provisioned(1, 1)))
    client.call("PutItem", Item=make_padded_item(10, pk="a"))
    client.now = 8.9
    assert client.try_call("PutItem", Item=to_wire(pk="b"))
    client.now = 9.1
    client.put_item(pk="b")


def test_a_1_wcu_index_lags_then_throttles_table_writes_then_drains():
    client = EmulatorClient(
        make_table("pk", make_index("Slow", "st", **make_provisioned(1000, 1)), **make_provisioned(1000, 1000))
    )

    def make_item(number):
        return to_wire(pk=str(number), st=str(number))

    assert client.run_put_load(1000, 5, make_item) == []
    errors = client.run_put_load(1000, 1, make_item)
    assert len(errors) > 990
    assert {get_throttle_reason(error) for error in errors} == {
        ("IndexWriteProvisionedThroughputExceeded", f"{ARN}/index/Slow")
    }
    assert client.get_stats("Slow")["throttled"] == {"IndexWriteProvisionedThroughputExceeded": len(errors)}
    assert client.get_stats()["throttled"] == {}
    item_count = client.call("DescribeTable")["Table"]["ItemCount"]
    assert item_count == client.get_stats()["writes_accepted"] == 6000 - len(errors)

    backlog = client.get_stats("Slow")["backlog_units"]
    client.now += 1000
    assert client.get_stats("Slow")["backlog_units"] == approx(backlog - 1000, abs=1)
    change = {"Update": {"IndexName": "Slow", **make_provisioned(1000, 500)}}
    client.call("UpdateTable", GlobalSecondaryIndexUpdates=[change])
    client.now += 2
    assert client.get_stats("Slow")["backlog_units"] == approx(backlog - 2000, abs=3)


@pytest.mark.parametrize("is_throttled", [True, False])
def test_a_full_buffer_throttles_writes_that_do_not_affect_the_index(is_throttled):
    definition = make_table("pk", make_index("Slow", "st", **make_provisioned(1, 1)), **make_provisioned(100, 100))
    client = EmulatorClient(definition, index_buffer_units=3, refuse_untouched_writes=is_throttled)
    for number in range(4):
        client.put_item(pk=str(number), st="NEW")
    assert client.try_call("PutItem", Item=to_wire(pk="indexed", st="NEW"))
    assert bool(client.try_call("PutItem", Item=to_wire(pk="unindexed"))) == is_throttled


@pytest.mark.parametrize("scale", [1, 0.1, 0.01])
def test_scale_preserves_the_throttle_ratio_and_the_lag(scale):
    client = EmulatorClient(make_table("pk", make_index("ByState", "st/seq")), scale=scale)
    padding = make_padded_item(2)
    errors = client.run_put_load(
        1000 * scale, 16, lambda number: make_indexed_factory(make_ascending_item)(number) | padding
    )
    # 32,000 units are offered. The index's rate admits 16,000, its token bucket 1,000 and its buffer 5,000.
    assert len(errors) / (16_000 * scale) == approx(10 / 32, abs=0.01)
    assert client.get_stats("ByState")["true_lag_ms"]["p99"] == approx(5000, rel=0.02)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_backlog_delays_other_partitions_only_if_the_queue_is_shared(is_shared):
    client = EmulatorClient(
        make_table("pk", make_index("ByState", "st"), WarmThroughput={"WriteUnitsPerSecond": 40_000}),
        scale=SMALL_SCALE,
        shared_backlog=is_shared,
    )
    for number in range(30):
        client.put_item(pk=str(number), st="NEW")
    for state in "abcdefgh":
        client.put_item(pk=state, st=state)
    assert any(client.query_index("ByState", "st", state) for state in "abcdefgh") != is_shared


def create_limited_client(on_index, cause, on_demand):
    """Return a client for a table on which the limit `cause`, of 10 units, is the first to be reached."""
    settings = {"quota_units": 10} if cause == "AccountLimit" else {}
    high_capacity = low_capacity = {} if on_demand else make_provisioned(1000, 1000)
    if cause == "ProvisionedThroughput":
        low_capacity = make_provisioned(10, 10)
    elif cause == "MaxOnDemandThroughput":
        low_capacity = {"OnDemandThroughput": {"MaxReadRequestUnits": 10, "MaxWriteRequestUnits": 10}}
    elif cause == "KeyRangeThroughput":
        settings = {"partition_read_units": 10, "partition_write_units": 10}
    indexes = [make_index("ByState", "st/n", **low_capacity)] if on_index else []
    return EmulatorClient(
        make_table("pk", *indexes, **(high_capacity if on_index else low_capacity)), index_buffer_units=1, **settings
    )


PROVISIONED_ERROR = "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException", "ThrottlingReasons"
THROTTLING_ERROR = "com.amazon.coral.availability#ThrottlingException", "throttlingReasons"
REQUEST_LIMIT_ERROR = "com.amazonaws.dynamodb.v20120810#RequestLimitExceeded", "ThrottlingReasons"
LIMITS = [
    ("ProvisionedThroughput", False, PROVISIONED_ERROR),
    ("KeyRangeThroughput", False, PROVISIONED_ERROR),
    ("KeyRangeThroughput", True, THROTTLING_ERROR),
    ("MaxOnDemandThroughput", True, THROTTLING_ERROR),
    ("AccountLimit", True, REQUEST_LIMIT_ERROR),
]


@pytest.mark.parametrize(
    ("resource_type", "direction", "limit"), list(product(("Table", "Index"), ("Read", "Write"), LIMITS))
)
def test_error_body_for_every_throttling_reason(resource_type, direction, limit):
    cause, on_demand, (error_type, member) = limit
    on_index, reason = resource_type == "Index", f"{resource_type}{direction}{cause}Exceeded"
    client = create_limited_client(on_index, cause, on_demand)
    error = None
    for step in range(400):
        if direction == "Read":
            error = client.try_call("Scan", IndexName="ByState" if on_index else None)
        elif on_index:
            # Key moves cost the index twice what they cost the table, which stays under its own limit.
            client.now += 1 / 8
            error = client.try_call("PutItem", Item=to_wire(pk="a", st="NEW", n=step))
        else:
            error = client.try_call("PutItem", Item=to_wire(pk="a"))
        if error:
            break
    body = error.to_response_body()
    assert (error.status, body["__type"]) == (400, error_type)
    assert client.get_stats("ByState" if on_index else None)["throttled"] == {reason: 1}
    if (reason, on_demand) in (
        ("TableReadKeyRangeThroughputExceeded", True),
        ("IndexReadKeyRangeThroughputExceeded", False),
    ):
        assert body.keys() == {"__type", "message"}
    else:
        assert body[member] == [{"reason": reason, "resource": ARN + "/index/ByState" * on_index}]
    mentions_index = on_index and direction == "Write" and cause in ("ProvisionedThroughput", "KeyRangeThroughput")
    assert ("global secondary indexes" in body["message"]) == mentions_index


def test_a_batch_returns_unprocessed_entries_and_fails_only_if_all_are_throttled():
    client = EmulatorClient(make_table("pk", **make_provisioned(1, 3)))
    entries = [{"PutRequest": {"Item": to_wire(pk=str(number))}} for number in range(5)]
    response = client.call("BatchWriteItem", RequestItems={TABLE: entries}, ReturnConsumedCapacity="TOTAL")
    assert response == {
        "UnprocessedItems": {TABLE: entries[3:]},
        "ConsumedCapacity": [{"TableName": TABLE, "CapacityUnits": 3}],
    }
    error = client.expect_error("BatchWriteItem", RequestItems=response["UnprocessedItems"])
    assert get_throttle_reason(error) == ("TableWriteProvisionedThroughputExceeded", ARN)
    assert (client.get_stats()["unprocessed"], sum(client.get_stats()["throttled"].values())) == (2, 1)

    keys = [to_wire(pk=str(number)) for number in range(3)]
    response = client.call("BatchGetItem", RequestItems={TABLE: {"Keys": keys, "ConsistentRead": True}})
    assert response == {
        "Responses": {TABLE: keys[:1]},
        "UnprocessedKeys": {TABLE: {"Keys": keys[1:], "ConsistentRead": True}},
    }


def make_put_actions(*items):
    return [{"Put": {"TableName": TABLE, "Item": item}} for item in items]


def test_a_throttled_transaction_is_cancelled_atomically():
    client = EmulatorClient(make_table("pk"), scale=SMALL_SCALE)
    client.call("PutItem", Item=make_padded_item(50, pk="hot"))
    cold_key = next(name for name in "abcdefgh" if not client.try_call("DeleteItem", Key=to_wire(pk=name)))
    initial_total = sum(client.get_stats()["throttled"].values())
    error = client.expect_error(
        "TransactWriteItems", TransactItems=make_put_actions(to_wire(pk=cold_key), to_wire(pk="hot"))
    )
    assert [reason["Code"] for reason in error.members["CancellationReasons"]] == ["None", "ThrottlingError"]
    assert error.to_response_body()["Message"].endswith("[None, ThrottlingError]")
    assert client.call("GetItem", Key=to_wire(pk=cold_key)) == {}
    assert sum(client.get_stats()["throttled"].values()) == initial_total + 1


def test_back_pressure_throttles_a_transaction_instead_of_cancelling_it():
    client = create_limited_client(True, "ProvisionedThroughput", False)
    client.call(
        "TransactWriteItems",
        TransactItems=make_put_actions(*(to_wire(pk=str(number), st="NEW", n=1) for number in range(12))),
    )
    error = client.expect_error("TransactWriteItems", TransactItems=make_put_actions(to_wire(pk="a")))
    assert get_throttle_reason(error)[0] == "IndexWriteProvisionedThroughputExceeded"


def parse_consumed_units(consumed):
    index_capacities = consumed.get("GlobalSecondaryIndexes", {}) | consumed.get("LocalSecondaryIndexes", {})
    units_by_resource = {
        name: capacity["CapacityUnits"] for name, capacity in (index_capacities | {"table": consumed["Table"]}).items()
    }
    assert sum(units_by_resource.values()) == consumed["CapacityUnits"]
    return units_by_resource


def test_consumed_capacity_of_the_table_and_each_index():
    indexes = make_index("All", "st"), make_index("Keys", "st", "KEYS_ONLY"), make_index("Some", "own", ["note"])
    client = EmulatorClient(make_table("pk/sk", *indexes, local=[make_index("Local", "pk/n", "KEYS_ONLY")]))
    key = to_wire(pk="a", sk="b")

    def measure_units(operation, **request):
        consumed = client.call(operation, ReturnConsumedCapacity="INDEXES", **request)["ConsumedCapacity"]
        return parse_consumed_units(consumed[0] if isinstance(consumed, list) else consumed)

    def make_update(expression, **placeholders):
        return {
            "TableName": TABLE,
            "Key": key,
            "UpdateExpression": expression,
            **(make_values(**placeholders) if placeholders else {}),
        }

    item = key | make_padded_item(5, st="NEW", n=1)
    assert measure_units("PutItem", Item=item) == {"table": 5, "All": 5, "Keys": 1, "Local": 1}
    assert measure_units("PutItem", Item=item) == {"table": 5}
    assert measure_units("UpdateItem", **make_update("SET st = :v", v="PAID")) == {"table": 5, "All": 10, "Keys": 2}
    assert measure_units("UpdateItem", **make_update("SET own = :v", v="me")) == {"table": 5, "All": 5, "Some": 1}
    assert measure_units("UpdateItem", **make_update("SET note = :v", v="hi")) == {"table": 5, "All": 5, "Some": 1}
    key_change_actions = [{"Update": make_update("SET n = :v", v=2)}]
    assert measure_units("TransactWriteItems", TransactItems=key_change_actions) == {"table": 10, "All": 5, "Local": 2}

    assert measure_units("GetItem", Key=key) == {"table": 1}
    assert measure_units("GetItem", Key=key, ConsistentRead=True) == {"table": 2}
    assert measure_units("GetItem", Key=to_wire(pk="no", sk="no")) == {"table": 0.5}
    assert measure_units("TransactGetItems", TransactItems=[{"Get": {"TableName": TABLE, "Key": key}}]) == {"table": 4}
    assert measure_units("Scan", IndexName="All", Select="COUNT") == {"table": 0, "All": 1}
    assert measure_units("Scan", IndexName="Keys") == {"table": 0, "Keys": 0.5}
    assert measure_units("Scan", IndexName="Local", Select="ALL_ATTRIBUTES") == {"table": 1, "Local": 0.5}

    initial_total = client.get_stats()["consumed"]["write"]
    client.expect_error("DeleteItem", Key=key, ConditionExpression="attribute_not_exists(pk)")
    assert client.get_stats()["consumed"]["write"] == initial_total + 5
    assert measure_units("UpdateItem", **make_update("REMOVE filler")) == {"table": 5, "All": 5}
    assert measure_units("DeleteItem", Key=key) == {"table": 1, "All": 1, "Keys": 1, "Some": 1, "Local": 1}


def test_no_limit_applies_with_throttling_off():
    client = EmulatorClient(
        make_table("pk", make_index("Slow", "st", **make_provisioned(1, 1)), **make_provisioned(1, 1)), throttle=False
    )
    for number in range(100):
        client.call("PutItem", Item=make_padded_item(100, pk="a", st=str(number)))
        assert client.query_index("Slow", "st", str(number), ProjectionExpression="pk")
