import pytest

from tests.emulator.support import EmulatorClient, make_attribute_definitions, make_index, make_provisioned, make_table


def make_warm_throughput(read_units=None, write_units=None):
    values = {"ReadUnitsPerSecond": read_units, "WriteUnitsPerSecond": write_units}
    return {"WarmThroughput": {name: units for name, units in values.items() if units}}


def get_warm_units(client):
    """Return (read units, write units) of the table, then of each index."""
    description = client.call("DescribeTable")["Table"]
    levels = [resource["WarmThroughput"] for resource in (description, *description.get("GlobalSecondaryIndexes", ()))]
    return [(level["ReadUnitsPerSecond"], level["WriteUnitsPerSecond"]) for level in levels]


def make_index_update(**members):
    return {"GlobalSecondaryIndexUpdates": [{"Update": {"IndexName": "ByState", **members}}]}


@pytest.mark.parametrize(
    ("definition", "expected_message"),
    [
        (
            make_table(**make_warm_throughput(11_999)),
            "ReadUnitsPerSecond for WarmThroughput for table is lower than initial",
        ),
        (
            make_table("pk", make_index("ByState", "st", **make_warm_throughput(12_000, 3999))),
            "WriteUnitsPerSecond for WarmThroughput for index ByState is lower than initial throughput for OnDemand",
        ),
        (
            make_table(**make_provisioned(10, 10), **make_warm_throughput(9)),
            "for table is lower than ReadCapacityUnits of Provisioned",
        ),
        (
            make_table(
                "pk",
                make_index("ByState", "st", **make_provisioned(5, 50), **make_warm_throughput(5, 49)),
                **make_provisioned(1, 1),
            ),
            "for index ByState is lower than WriteCapacityUnits of ProvisionedThroughput",
        ),
        (
            make_table(OnDemandThroughput={"MaxReadRequestUnits": -1}),
            "OnDemandThroughput for table is outside of valid",
        ),
        (
            make_table("pk", make_index("ByState", "st", OnDemandThroughput={"MaxWriteRequestUnits": -1})),
            "outside of valid",
        ),
    ],
)
def test_create_table_rejects_values_below_the_minimum(definition, expected_message):
    client = EmulatorClient(make_table())
    error = client.expect_error("CreateTable", **definition | {"TableName": "other"})
    assert error.code == "ValidationException"
    assert expected_message in error.message
    assert client.call("ListTables")["TableNames"] == ["orders"]


@pytest.mark.parametrize("settings", [{}, {"scale": 0.01}, {"on_demand_partitions": 1}])
def test_an_on_demand_table_starts_at_the_same_level_under_reduced_limits(settings):
    client = EmulatorClient(
        make_table("pk", make_index("ByState", "st", **make_warm_throughput(12_000, 4001))), **settings
    )
    assert get_warm_units(client) == [(12_000, 4000), (12_000, 4001)]


def test_a_provisioned_table_keeps_its_peak_warm_throughput():
    client = EmulatorClient(make_table(**make_provisioned(10, 20), **make_warm_throughput(15)))
    assert get_warm_units(client) == [(15, 20)]
    client.call("UpdateTable", **make_provisioned(30, 5))
    assert get_warm_units(client) == [(30, 20)]
    client.call("UpdateTable", BillingMode="PAY_PER_REQUEST")
    client.call("UpdateTable", BillingMode="PROVISIONED", **make_provisioned(1, 1))
    assert get_warm_units(client) == [(12_000, 4000)]


def test_update_table_raises_warm_throughput_and_never_lowers_it():
    client = EmulatorClient(make_table("pk", make_index("ByState", "st")))
    client.call(
        "UpdateTable", **make_warm_throughput(12_000, 5000), **make_index_update(**make_warm_throughput(13_000))
    )
    for request, subject in (
        (make_warm_throughput(None, 4999), "table"),
        (make_index_update(**make_warm_throughput(12_999)), "index ByState"),
    ):
        error = client.expect_error("UpdateTable", **request)
        assert f"for {subject} is lower than current WarmThroughput" in error.message
    assert get_warm_units(client) == [(12_000, 5000), (13_000, 4000)]


def test_an_increase_is_updating_until_create_seconds_have_passed():
    client = EmulatorClient(make_table("pk", make_index("ByState", "st")), create_seconds=400)

    def get_state(now):
        client.now = now
        description = client.call("DescribeTable")["Table"]
        resources = (description, *description["GlobalSecondaryIndexes"])
        partition_counts = [len(client.get_stats(index_name)["partitions"]) for index_name in (None, "ByState")]
        return [resource["WarmThroughput"]["Status"] for resource in resources], partition_counts

    client.now = 400
    client.call("UpdateTable", **make_warm_throughput(None, 8000))
    client.now = 500
    client.call("UpdateTable", **make_index_update(**make_warm_throughput(None, 16_000)))
    assert get_state(799) == (["UPDATING", "UPDATING"], [4, 4])
    assert get_warm_units(client) == [(12_000, 4000)] * 2
    assert get_state(800) == (["ACTIVE", "UPDATING"], [8, 4])
    assert get_state(900) == (["ACTIVE", "ACTIVE"], [8, 16])
    assert get_warm_units(client) == [(12_000, 8000), (12_000, 16_000)]


@pytest.mark.parametrize(
    "other_change",
    [
        {"OnDemandThroughput": {"MaxReadRequestUnits": 9}},
        {"DeletionProtectionEnabled": True},
        {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "ByState"}}]},
    ],
)
def test_warm_throughput_cannot_be_combined_with_another_change(other_change):
    client = EmulatorClient(make_table("pk", make_index("ByState", "st")))
    error = client.expect_error("UpdateTable", **make_warm_throughput(13_000), **other_change)
    assert error.code == "ValidationException"
    assert get_warm_units(client) == [(12_000, 4000)] * 2


@pytest.mark.parametrize("members", [make_warm_throughput(100), {"OnDemandThroughput": {"MaxReadRequestUnits": -1}}])
def test_an_added_index_follows_the_rules_of_create_table(members):
    client, new_index = EmulatorClient(make_table()), make_index("Late", "st", **members)
    request = {"GlobalSecondaryIndexUpdates": [{"Create": new_index}]}
    error = client.expect_error("UpdateTable", **request, AttributeDefinitions=make_attribute_definitions(new_index))
    assert "for index Late is" in error.message
    assert len(get_warm_units(client)) == 1


def test_update_table_removes_an_on_demand_maximum_with_minus_one():
    client = EmulatorClient(make_table(OnDemandThroughput={"MaxReadRequestUnits": 100}))

    def update_maximum(**units):
        return client.call("UpdateTable", OnDemandThroughput=units)["TableDescription"].get("OnDemandThroughput")

    assert client.call("DescribeTable")["Table"]["OnDemandThroughput"] == {"MaxReadRequestUnits": 100}
    assert update_maximum(MaxWriteRequestUnits=50) == {"MaxReadRequestUnits": 100, "MaxWriteRequestUnits": 50}
    assert update_maximum(MaxReadRequestUnits=-1) == {"MaxReadRequestUnits": -1, "MaxWriteRequestUnits": 50}
    assert update_maximum(MaxWriteRequestUnits=-1) is None
