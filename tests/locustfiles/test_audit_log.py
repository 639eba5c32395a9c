"""Tests the item size, lag measurement and read capacity of the bundled audit_log scenario."""

import pytest

from harness.dynamodb.values import get_item_size
from harness.scenario.loader import load_scenario
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from tests.locustfiles.support import simulate_bundled


def test_each_arrival_puts_one_item_of_the_benchmarked_size():
    workload = Workload(load_scenario("audit_log"))
    requests = [request for request in dry_run_workload(workload, 50) if request.label == "append"]
    assert [request.operation for request in requests] == ["PutItem"] * 50
    assert all(330 <= get_item_size(request.body["Item"]) <= 360 for request in requests)


def test_colliding_index_keys_are_measured():
    result = simulate_bundled("audit_log", seconds=2, probe_share=1, lag="20ms")
    index = result.indexes["ByActor"]
    assert index.immediate["missing"] == index.lag_samples == result.arrivals.started
    assert index.lag_ms["p50"] == pytest.approx(20, rel=0.05)
    assert (index.hot_keys[0].key, index.hot_keys[0].share) == ("sync-service", pytest.approx(0.6, abs=0.05))


def test_unprojected_attributes_consume_table_read_capacity():
    project_all = simulate_bundled("audit_log", "all", seconds=4)
    include = simulate_bundled("audit_log", "include", seconds=4)
    keys_only = simulate_bundled("audit_log", "keys-only", seconds=4)
    assert project_all.table.consumed.read == 0
    assert include.table.consumed.read == include.readers["export events"].returned / 2 > 0
    assert keys_only.table.consumed.read == sum(reader.returned for reader in keys_only.readers.values()) / 2
    include_rcu = include.readers["list events"].consumed.read
    all_rcu = project_all.readers["list events"].consumed.read
    keys_only_rcu = keys_only.readers["list events"].consumed.read
    assert include_rcu < all_rcu < keys_only_rcu / 5
