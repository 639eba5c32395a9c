"""Tests the scenarios in locustfiles/examples. `scale` multiplies both the load and the emulator's limits."""

from statistics import fmean

import pytest

from tests.locustfiles.support import simulate_bundled

HOT_PARTITION_REASON = "IndexWriteKeyRangeThroughputExceeded"


def test_polling_throttles_index_reads_but_not_writes():
    result = simulate_bundled("polling", seconds=10)
    assert result.indexes["ByFeed"].throttled.keys() == {"IndexReadKeyRangeThroughputExceeded"}
    assert result.writes.accepted_share == 1
    # The partition serves 3,000 RCU per second for 10 s, plus 1 s of initial tokens. A page consumes 25 RCU.
    assert result.readers["poll"].completed == pytest.approx(11 * 3000 / 25, rel=0.03)
    assert simulate_bundled("polling", "titles-only", seconds=3).readers["poll"].failed == 0


def test_outbox_is_limited_to_one_partition_despite_split_for_heat():
    result = simulate_bundled("outbox", scale=0.25, split_after_seconds=8)
    assert result.indexes["ByTopic"].throttled.keys() == {HOT_PARTITION_REASON}
    assert not result.table.throttled
    late_intervals = result.timeline[14:20]
    accepted_rate = fmean(interval.writes_accepted for interval in late_intervals)
    assert accepted_rate == pytest.approx(0.25 * 1000 / 4, rel=0.1)
    unordered = simulate_bundled("outbox", scale=0.25, split_after_seconds=8, values={"position": {"uuid": "v4"}})
    assert unordered.writes.accepted_share == 1
    assert simulate_bundled("outbox", "sharded", scale=0.25).writes.accepted_share == 1


def test_sweeper_consumes_read_capacity_for_filtered_items():
    filtering = simulate_bundled("sweeper", "filter", seconds=6, lag="0").readers["sweep"]
    sparse = simulate_bundled("sweeper", "sparse", seconds=6, lag="0").readers["sweep"]
    assert filtering.returned == sparse.returned == sparse.scanned > 0
    assert filtering.scanned > 2000 * filtering.completed
    assert filtering.consumed.read > 50 * sparse.consumed.read


def test_hot_tenant_throttles_other_tenants():
    result = simulate_bundled("noisy_tenant", scale=0.25, probe_share=0.2)
    failure_rates = {name: flow.failed / (flow.failed + flow.completed) for name, flow in result.flows.items()}
    assert failure_rates["other tenants"] == pytest.approx(failure_rates["large tenant"], abs=0.07)
    assert failure_rates["other tenants"] > 0.05
    assert result.indexes["ByTenant"].throttled.keys() == {HOT_PARTITION_REASON}
    assert result.indexes["ByTenant"].hot_keys[0].key == "megacorp"
    assert simulate_bundled("noisy_tenant", "sharded", scale=0.25).writes.accepted_share == 1


def test_bulk_load_drops_writes_without_retries():
    retrying = simulate_bundled("bulk_load", "retrying", scale=0.25)
    no_retry = simulate_bundled("bulk_load", "one-attempt", scale=0.25)
    item_count = 25 * retrying.arrivals.started
    assert (retrying.writes.accepted, retrying.writes.given_up) == (item_count, 0)
    assert retrying.writes.retried == retrying.writes.throttled > 0
    assert retrying.unattributed.refused_writes > 0
    # The index accepts 1,000 items per second for 10 s, plus 1 s of initial tokens and a buffer of 5,000 items.
    assert no_retry.writes.accepted == pytest.approx(0.25 * 16_000, rel=0.02)
    assert (no_retry.writes.given_up, no_retry.writes.retried) == (item_count - no_retry.writes.accepted, 0)
