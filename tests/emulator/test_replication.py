"""Tests lag, stale reads and index convergence in virtual time."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest
from pytest import approx

from harness.dynamodb.values import get_item_size
from tests.emulator.request_fuzzer import DEFINITION, RequestFuzzer
from tests.emulator.support import EmulatorClient, make_index, make_provisioned, make_table, sort_items, to_wire
from tests.support.programs import ROOT

INDEXED_TABLE = make_table("pk", make_index("ByState", "st"))


def test_default_lag_gives_the_published_stale_rates():
    client = EmulatorClient(INDEXED_TABLE, lag="published")
    trial_count = 12_000
    stale_counts = Counter()
    for number in range(trial_count):
        client.now, name = number, str(number)
        client.put_item(pk=name, st=name)
        assert client.call("GetItem", Key=to_wire(pk=name), ConsistentRead=True)
        for delay_ms in (0, 10, 100):
            client.now = number + delay_ms / 1000
            stale_counts["index", delay_ms] += not client.query_index("ByState", "st", name)
            stale_counts["table", delay_ms] += not client.call("GetItem", Key=to_wire(pk=name))
    published_rates = {"index": (0.0346, 0.0047, 0.0028), "table": (0.005, 0.0032, 0)}
    for source, stale_rates in published_rates.items():
        for delay_ms, stale_rate in zip((0, 10, 100), stale_rates, strict=True):
            expected_count = trial_count * stale_rate
            tolerance = 3 * expected_count**0.5
            assert stale_counts[source, delay_ms] == approx(expected_count, abs=tolerance), (source, delay_ms)


def test_a_fixed_lag_is_exact_for_new_moved_and_deleted_entries():
    client = EmulatorClient(INDEXED_TABLE, lag="200ms")

    def get_visible_states(now):
        client.now = now
        (states,) = {"".join(state for state in "AB" if client.query_index("ByState", "st", state)) for _ in range(20)}
        return states

    client.put_item(pk="a", st="A")
    assert (get_visible_states(0.1999), get_visible_states(0.2001), get_visible_states(1)) == ("", "A", "A")
    client.put_item(pk="a", st="B")
    assert (get_visible_states(1.1999), get_visible_states(1.2001), get_visible_states(2)) == ("A", "B", "B")
    client.call("DeleteItem", Key=to_wire(pk="a"))
    assert (get_visible_states(2.1999), get_visible_states(2.2001)) == ("B", "")
    assert client.get_stats("ByState")["true_lag_ms"] == approx(
        {"count": 4} | dict.fromkeys(("p50", "p90", "p99", "p999"), 200), rel=0.005
    )


def test_true_lag_matches_the_distribution_without_head_of_line_blocking():
    client = EmulatorClient(INDEXED_TABLE, lag="95% uniform:10ms,29ms + 5% 2s")
    client.run_put_load(500, 10, lambda number: to_wire(pk=str(number), st="NEW"))
    lag = client.get_stats("ByState")["true_lag_ms"]
    assert (lag["count"], lag["p50"], lag["p90"], lag["p99"]) == approx((5000, 20, 28, 2000), rel=0.025)


def test_index_updates_of_one_item_apply_in_order():
    client, observed_versions = EmulatorClient(INDEXED_TABLE, lag="uniform:0,1s"), []
    for number in range(400):
        client.now = number / 50
        client.put_item(pk="a", st=str(number % 3), version=number)
        entries = client.read_all_items(IndexName="ByState")
        assert len(entries) <= 1
        observed_versions += [int(entry["version"]["N"]) for entry in entries]
    assert observed_versions == sorted(observed_versions) and len(set(observed_versions)) > 20


def test_independent_key_moves_show_an_item_under_both_keys_or_neither():
    client, counts = EmulatorClient(INDEXED_TABLE, lag="uniform:0,1s", key_moves_together=False), set()
    for number in range(1, 40):
        client.now = 2 * number
        client.put_item(pk="a", st=str(number))
        client.now += 0.5
        counts.add(len(client.read_all_items(IndexName="ByState")))
    assert counts == {0, 1, 2}


def test_eventually_consistent_reads_are_stale_until_the_replica_lag_elapses():
    client = EmulatorClient(INDEXED_TABLE, replica_lag="50ms", table_lag="50ms", throttle=False)
    client.put_item(pk="a", st="A")
    client.now = 1
    client.call("DeleteItem", Key=to_wire(pk="a"))
    for request in ({"IndexName": "ByState"}, {}):
        assert sum(len(client.read_all_items(**request)) for _ in range(900)) == approx(300, abs=45)
    assert not any(client.read_all_items(ConsistentRead=True) for _ in range(50))
    client.now = 1.051
    assert not any(client.read_all_items(IndexName="ByState") or client.read_all_items() for _ in range(50))


def test_an_added_index_is_created_then_backfills_at_its_own_rate():
    client = EmulatorClient(
        make_table("pk", **make_provisioned(1000, 1000)), create_seconds=5, backfill_items_per_second=25
    )
    assert client.expect_error("Scan").code == "ResourceNotFoundException"
    client.now = 5
    for number in range(100):
        client.put_item(pk=str(number), st="NEW")
    client.put_item(pk="wrong_type", st=1)
    client.add_index(make_index("Late", "st", **make_provisioned(100, 10)))

    def get_index_state(now):
        client.now = now
        (description,) = client.call("DescribeTable")["Table"]["GlobalSecondaryIndexes"]
        error = client.try_call("Scan", IndexName="Late")
        return description["IndexStatus"], description.get("Backfilling"), error and error.message

    assert get_index_state(9) == ("CREATING", False, "The table does not have the specified index: Late")
    assert get_index_state(13) == ("CREATING", True, "Cannot read from backfilling global secondary index: Late")
    assert get_index_state(15) == ("ACTIVE", None, None)
    assert len(client.read_all_items(IndexName="Late")) == 100
    assert client.get_stats("Late")["true_lag_ms"]["count"] == 0
    client.call("DeleteItem", Key=to_wire(pk="wrong_type"))


def project_items(items, definition):
    key = [element["AttributeName"] for element in definition["KeySchema"]]
    projected_names = {"pk", "sk", *key, *definition["Projection"].get("NonKeyAttributes", ())}
    projects_all = definition["Projection"]["ProjectionType"] == "ALL"
    return [
        {name: value for name, value in item.items() if projects_all or name in projected_names}
        for item in items
        if all(name in item for name in key)
    ]


def run_stress_workload(seed):
    """Write under throttling, splits, holds and a backfill, with settings chosen by `seed`. Return the client."""
    fuzzer = RequestFuzzer(seed)
    client = EmulatorClient(
        DEFINITION,
        seed=seed,
        lag=fuzzer.choose(["published", "0", "uniform:0,3s", "80% 0 + 20% 5s"]),
        replica_lag=fuzzer.choose(["auto", "uniform:0,1s"]),
        scale=0.004,
        index_buffer_units=fuzzer.choose([2000, 20_000]),
        split_after_seconds=3,
        growth_seconds=20,
        on_demand_partitions=1,
        backfill_items_per_second=1000,
        shared_backlog=fuzzer.sample_bool(0.3),
        key_moves_together=fuzzer.sample_bool(),
        refuse_untouched_writes=fuzzer.sample_bool(),
    )
    for step in range(500):
        client.now += fuzzer.random.expovariate(10)
        operation, request = fuzzer.make_write_request()
        client.try_call(operation, **request)
        if step == 100:
            client.add_index(
                make_index("Late", "note,own/n,st", ["tags"], OnDemandThroughput={"MaxWriteRequestUnits": 500})
            )
        if fuzzer.sample_bool(0.02):
            client.try_call(fuzzer.choose(["HoldIndex", "ReleaseIndex"]), IndexName=fuzzer.choose(["ByState", "Late"]))
    for name in ("ByState", "Late"):
        client.call("ReleaseIndex", IndexName=name)
    client.now += 10_000
    return client


@pytest.mark.parametrize("seed", range(20))
def test_every_index_converges_to_the_projection_of_its_table(seed):
    client = run_stress_workload(seed)
    description, items = client.call("DescribeTable")["Table"], client.read_all_items(ConsistentRead=True)
    assert description["TableSizeBytes"] == sum(map(get_item_size, items))
    for index_description in description["GlobalSecondaryIndexes"] + description["LocalSecondaryIndexes"]:
        client.now += 100
        expected = project_items(items, index_description)
        assert sort_items(client.read_all_items(IndexName=index_description["IndexName"])) == sort_items(expected)
        assert index_description["ItemCount"] == len(expected)
        assert index_description["IndexSizeBytes"] == sum(map(get_item_size, expected))
    stats = client.get_stats()
    assert all(usage["backlog_units"] == 0 for usage in stats["indexes"].values())
    assert stats["throttled"] and len(stats["partitions"]) > 1, "the workload must throttle and split"
    client.call("DeleteTable")
    assert client.emulator.context.memory_used == 0


def test_a_seed_is_deterministic_across_processes():
    code = (
        "import json; from tests.emulator.test_replication import run_stress_workload;"
        "print(json.dumps(run_stress_workload(3).get_stats()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    process = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, check=True)
    assert json.loads(process.stdout) == run_stress_workload(3).get_stats()
