"""Compares cost estimates with the units that the emulator counts, and with costs calculated by hand."""

import msgspec
import pytest

from harness.errors import ConfigurationError
from harness.measure.cost import CostBreakdown
from harness.simulation.cost_estimate import estimate_cost
from tests.support.cost_scenarios import generate_scenario, run_metered_scenario
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)

HOURLY_DOLLARS = 300 * 0.00065 + 2000 * 0.00013


def assert_estimate_is_close(scenario, is_existing_table=False):
    estimate = estimate_cost(scenario, 0, is_existing_table)
    metered_run = run_metered_scenario(scenario, is_existing_table=is_existing_table)
    warm_throughput_dollars = estimate.cost.warm_throughput
    assert estimate.total - warm_throughput_dollars == pytest.approx(
        metered_run.dollars - warm_throughput_dollars, rel=0.25
    )


@pytest.mark.parametrize("seed", range(200, 230))
def test_estimate_of_a_small_run_is_within_25_percent(seed):
    assert_estimate_is_close(generate_scenario(seed, 200, seed % 4 == 0), seed % 4 == 0)


@pytest.mark.parametrize("seed", range(300, 308))
def test_sampled_estimate_of_a_large_run_is_within_25_percent(seed):
    assert_estimate_is_close(generate_scenario(seed, 6000, seed % 4 == 0), seed % 4 == 0)


def test_estimate_matches_calculated_cost():
    steps = build_put_step(body={"pad": 1500}), {"wait": "5s"}, build_update_step(state="DONE")
    warm_table = build_table_spec(WarmThroughput={"WriteUnitsPerSecond": 5000})
    scenario = build_scenario(
        *steps, rate=1000, seconds=1000, table=warm_table, preload={"count": 100_000, **build_put_step()}
    )
    cost = estimate_cost(scenario, probe_share=0.1, is_existing_table=True).cost
    expected = CostBreakdown(
        table_writes=4 * 0.625,
        index_writes=6 * 0.625,
        preload=0.2 * 0.625,
        cleanup=4.2 * 0.625,
        warm_throughput=1000 * 0.00065,
    )
    cost_without_probes = msgspec.structs.replace(cost, probes=0)
    assert cost_without_probes.get_components() == pytest.approx(expected.get_components(), rel=0.01)
    # Three probes of 4 to 30 half-unit queries, for a tenth of a million arrivals.
    assert 4 < cost.probes / (3 * 0.5 * 0.1 * 0.125) < 30


def test_updates_of_a_large_preload_are_priced_at_its_item_size():
    step = {"update": {"key": {"id": "k{n}"}, "add": {"total": 1}}}
    values = {"n": {"uniform": [1, 2_000_000]}, "p": {"sequence": 1}}
    preload = {"count": 1_000_000, "put": {"id": "k{p}", "body": {"pad": 10_000}}}
    cost = estimate_cost(build_scenario(step, rate=1000, seconds=1000, values=values, preload=preload), 0, False).cost
    assert cost.table_writes == pytest.approx((10 + 1) / 2 * 0.625, rel=0.1)
    assert cost.preload == pytest.approx(10 * 0.625)


def test_a_rare_expensive_flow_is_priced():
    flows = {
        "usual": {"weight": 99_999, "steps": [build_put_step()]},
        "rare": {"steps": [build_put_step(body={"pad": 400_000})] * 50},
    }
    cost = estimate_cost(build_scenario(rate=1000, seconds=1000, flows=flows), 0, False).cost
    assert cost.table_writes == pytest.approx((1 + 50 * 391 / 100_000) * 0.625, rel=0.01)


def test_query_without_a_limit_is_priced_at_the_max_page_size():
    readers = {"all": {"rate": 10, "query": {"index": "ByState", "key": {"state": "NEW"}}}}
    cost = estimate_cost(build_scenario(rate=1000, seconds=1000, readers=readers), 0, False).cost
    assert cost.reads == pytest.approx(10_000 * 128 * 0.125e-6, rel=0.05)


def test_the_steps_after_a_long_wait_are_included():
    short_wait, long_wait = (
        build_scenario(build_put_step(), {"wait": wait}, build_update_step(state="DONE")) for wait in ("5s", "2h")
    )
    assert estimate_cost(long_wait, 0, False) == estimate_cost(short_wait, 0, False)


@pytest.mark.parametrize(
    ("steps", "overrides", "expected_hours"),
    [
        ([build_put_step(), {"wait": "2h"}], {}, 3),
        ([build_put_step()], {"seconds": 3600}, 2),
        ([build_put_step()], {"seconds": 3300}, 1),
        ([build_put_step()], {"preload": {"count": 1_000_000, **build_put_step()}}, 3),
    ],
)
def test_provisioned_hours_cover_the_table_lifetime(steps, overrides, expected_hours):
    scenario = build_scenario(
        *steps, table=build_table_spec(build_index_spec(**build_capacity(100)), **build_capacity(200)), **overrides
    )
    assert estimate_cost(scenario, 1, False).total == pytest.approx(expected_hours * HOURLY_DOLLARS)


def test_preload_with_a_rarely_absent_key_raises_configuration_error():
    values = {"key": {"uuid": "v4", "absent": 0.05}}
    scenario = build_scenario(values=values, preload={"count": 300, **build_put_step(id="{key}")})
    with pytest.raises(ConfigurationError, match=r"preload is invalid.*'id' is absent"):
        estimate_cost(scenario, 0, False)


def test_a_hot_index_key_slows_the_preload():
    capacity = build_capacity(10_000)
    scenario = build_scenario(
        table=build_table_spec(build_index_spec(**capacity), **capacity),
        preload={"count": 5_000_000, **build_put_step()},
    )
    assert estimate_cost(scenario, 1, False).preload_seconds == pytest.approx(5000, rel=0.01)


def test_estimate_of_a_sweeper_follows_the_arrivals_and_not_its_own_rate():
    sweeper = {
        "every": "30s",
        "query": {"index": "ByState", "key": {"state": "NEW"}, "pages": "all"},
        "each": [{"delete": {}}],
    }
    cost = estimate_cost(build_scenario(rate=100, seconds=1000, readers={"sweep": sweeper}), 0, False).cost
    # Each of 100,000 items is put once and deleted once.
    assert (cost.table_writes, cost.index_writes) == pytest.approx((0.2 * 0.625, 0.2 * 0.625), rel=0.1)
