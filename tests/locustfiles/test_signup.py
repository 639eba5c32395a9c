"""Tests the anomalies that index lag causes in the bundled signup scenario, and the designs that mitigate them."""

from functools import cache

import pytest

from tests.locustfiles.support import simulate_bundled

DUPLICATES_COUNTER = "duplicate accounts"
ARRIVAL_COUNT = 1000


@cache
def simulate_with_lag(design, lag="200ms"):
    return simulate_bundled("signup", design, seconds=5, lag=lag)


def test_the_default_run_shows_every_anomaly():
    counters = simulate_bundled("signup").counters
    assert len(counters) == 5
    assert min(counters.values()) > 0


def test_lag_makes_every_index_lookup_stale():
    counters = simulate_with_lag("index").counters
    # 60% of arrivals have a unique address. Of those, 50% upgrade, 25% query the old address and 25% the new one.
    member_count = counters["new members not found"]
    assert member_count == pytest.approx(0.6 * ARRIVAL_COUNT, rel=0.1)
    assert counters["upgrades undone by a stale read"] == pytest.approx(member_count / 2, rel=0.15)
    assert counters["old addresses that still resolve"] == pytest.approx(member_count / 4, rel=0.25)
    assert sum(counters.values()) - counters[DUPLICATES_COUNTER] == 2 * member_count
    assert counters[DUPLICATES_COUNTER] == pytest.approx(0.4**2 * ARRIVAL_COUNT / 2, rel=0.3)


def test_guard_item_rejects_exactly_the_duplicate_sign_ups():
    guard = simulate_with_lag("guard")
    assert set(guard.counters.values()) == {0}
    assert guard.flows["member"].rejected == simulate_with_lag("index").counters[DUPLICATES_COUNTER]


def test_a_consistent_read_leaves_only_the_race_between_its_read_and_its_write():
    counters = simulate_with_lag("consistent").counters
    assert sum(counters.values()) == counters[DUPLICATES_COUNTER]
    assert counters[DUPLICATES_COUNTER] < simulate_with_lag("index").counters[DUPLICATES_COUNTER] / 10


def test_requery_masks_short_lag_but_not_duplicates():
    counters = simulate_with_lag("requery", "30ms").counters
    assert sum(counters.values()) == counters[DUPLICATES_COUNTER]
    assert counters[DUPLICATES_COUNTER] == simulate_with_lag("index").counters[DUPLICATES_COUNTER]


def test_each_mitigation_adds_cost_or_latency():
    designs = ("index", "consistent", "guard")
    costs = {design: simulate_with_lag(design).cost.per_million_arrivals for design in designs}
    assert costs["index"] < costs["consistent"] < costs["guard"]
    assert simulate_with_lag("requery", "30ms").flows["member"].latency_ms["p50"] > 70
