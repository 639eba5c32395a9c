"""Tests the hooks through which other packages observe the emulator's model."""

from math import inf

import pytest
from pytest import approx

from harness.dynamodb.throttles import BASE_TABLE
from harness.emulator.model.partitions import READ, WRITE
from tests.emulator.support import EmulatorClient, make_index, make_padded_item, make_provisioned, make_table, to_wire

INDEXED_TABLE = make_table("pk", make_index("ByState", "st"))


def get_table(client):
    (table,) = client.emulator.get_tables(client.now)
    return table


def test_capacity_listener_observes_the_table_and_every_global_index():
    client = EmulatorClient(INDEXED_TABLE, throttle=False)
    charges = []
    get_table(client).set_capacity_listener(lambda *charge: charges.append(charge))
    client.call("Scan")
    client.add_index(make_index("ByOwner", "own", "KEYS_ONLY"))
    client.call("PutItem", Item=make_padded_item(3, pk="a", st="NEW", own="me"))
    client.query_index("ByState", "st", "NEW")
    assert charges == [
        (BASE_TABLE, READ, 0.5, ""),
        (BASE_TABLE, WRITE, 3, "a"),
        ("ByState", WRITE, 3, "NEW"),
        ("ByOwner", WRITE, 1, "me"),
        ("ByState", READ, 0.5, "NEW"),
    ]


def test_limits_have_the_type_and_the_scaled_rates_of_each_resource():
    index = make_index("ByState", "st", OnDemandThroughput={"MaxWriteRequestUnits": 490})
    limits_by_key = get_table(EmulatorClient(make_table("pk", index), scale=0.1)).get_limits()
    assert {
        key: (limits.limit_type, limits.total_units_per_second, limits.partition_units_per_second)
        for key, limits in limits_by_key.items()
    } == {
        (BASE_TABLE, WRITE): ("quota", 4000, 100),
        (BASE_TABLE, READ): ("quota", 4000, 300),
        ("ByState", WRITE): ("maximum", 49, 100),
        ("ByState", READ): ("quota", 4000, 300),
    }


def test_limits_are_infinite_without_throttling():
    client = EmulatorClient(make_table(**make_provisioned(1, 2500)), throttle=False)
    limits = get_table(client).get_limits()[BASE_TABLE, WRITE]
    assert (limits.limit_type, limits.partition_count) == ("provisioned", 3)
    assert limits.total_units_per_second == limits.partition_units_per_second == inf


@pytest.mark.parametrize("seed", range(8))
def test_limits_predict_the_partition_of_a_key_for_any_seed(seed):
    limits = get_table(EmulatorClient(make_table())).get_limits()[BASE_TABLE, WRITE]
    client = EmulatorClient(make_table(), seed=seed)
    client.put_item(pk="a")
    assert client.get_stats()["partitions"][limits.find_partition_index("a", seed)]["write"] == 1


def test_update_listener_observes_each_update_while_lags_are_also_recorded():
    client = EmulatorClient(INDEXED_TABLE, lag="2s")
    updates = []
    get_table(client).global_indexes[0].add_update_listener(lambda *update: updates.append(update))
    client.call("StartLagRecording")
    client.put_item(pk="a", st="NEW")
    client.now = 1
    client.call("StartLagRecording")
    client.put_item(pk="a", st="NEW", n=1)
    client.call("DeleteItem", Key=to_wire(pk="a"))
    assert updates == [("insert", "NEW", 1, 0, 2), ("replace", "NEW", 1, 1, 2), ("delete", "NEW", 1, 1, 2)]
    assert client.call("DescribeLagRecording") == {"Indexes": {"ByState": [(approx(2, rel=0.005), 2)]}}


def test_an_update_is_pending_until_it_is_visible():
    client = EmulatorClient(INDEXED_TABLE, lag="2s")
    (index,) = get_table(client).global_indexes
    client.now = 1
    client.put_item(pk="a", st="NEW")
    assert (get_table(client).has_pending_updates, index.get_oldest_commit_time()) == (True, 1)
    client.now = 3
    assert (get_table(client).has_pending_updates, index.get_oldest_commit_time()) == (False, inf)


def test_item_sizes_are_read_without_consuming_capacity():
    client = EmulatorClient(make_table())
    table = get_table(client)
    assert (table.mean_item_size, table.get_stored_size(to_wire(pk="a"))) == (None, None)
    client.put_item(pk="a")
    client.put_item(pk="abc")
    assert (table.mean_item_size, table.get_stored_size(to_wire(pk="a"))) == (4, 3)
    assert client.get_stats()["consumed"]["read"] == 0
