"""No run spends more than --max-cost, according to the units that the emulator counts."""

from random import Random

import pytest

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


def get_problem_codes(run):
    return {finding.code for finding in run.result.findings if finding.severity == "problem"}


@pytest.mark.parametrize("seed", range(60))
def test_cost_never_exceeds_max_cost(seed):
    rng = Random(f"cap {seed}")
    is_existing_table = seed % 4 == 0
    scenario = generate_scenario(seed, 200, is_existing_table)
    estimate = estimate_cost(scenario, 0, is_existing_table)
    warming_dollars = estimate.cost.warm_throughput
    for _ in range(3):
        # Most caps are below the estimate, so a live run would not start. The budget must hold without that check.
        max_cost = warming_dollars + (estimate.total - warming_dollars) * rng.uniform(0.05, 1.3)
        run = run_metered_scenario(
            scenario,
            max_cost,
            is_existing_table=is_existing_table,
            worker_count=rng.choice([1, 3]),
            max_item_units=estimate.max_item_units,
            foreign_numbers=range(1, 4),
            round_trip=rng.choice([0.002, 0.3]),
            send_probes=rng.random() < 0.2,
            throttle=rng.random() < 0.3,
        )
        assert run.dollars <= max_cost


@pytest.mark.parametrize("seed", range(100, 115))
def test_run_completes_with_max_cost_25_percent_above_estimate(seed):
    scenario = generate_scenario(seed, 400)
    run = run_metered_scenario(scenario, 1.25 * estimate_cost(scenario, 0, False).total)
    assert "limit_reached" not in get_problem_codes(run)
    assert run.result.cost.run.total == pytest.approx(run.dollars, rel=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_provisioned_hours_stay_within_max_cost(seed):
    rng = Random(seed)
    write_units = rng.choice([1, 3])
    hours = rng.choice([1, 2])
    warm_throughput = {"WarmThroughput": {"WriteUnitsPerSecond": write_units + 100}} if seed % 2 else {}
    scenario = build_scenario(
        build_put_step(),
        {"wait": rng.choice(["1s", "90m", "5h"])},
        build_put_step(),
        rate=0.5,
        seconds=20,
        table=build_table_spec(
            build_index_spec(**build_capacity(1000)), **build_capacity(write_units), **warm_throughput
        ),
        preload={"count": rng.choice([1, 20, 60]), **build_put_step(body={"pad": 20_000})},
    )
    hourly_dollars = (1000 + write_units) * 0.00065 + 2000 * 0.00013
    max_cost = bool(warm_throughput) * 100 * 0.00065 + (hours + 0.5) * hourly_dollars
    run = run_metered_scenario(scenario, max_cost, throttle=True)
    assert run.dollars <= max_cost
    if estimate_cost(scenario, 0, False).total <= max_cost:
        assert "limit_reached" not in get_problem_codes(run)


def test_preload_exceeding_budgeted_hours_is_stopped():
    scenario = build_scenario(
        table=build_table_spec(build_index_spec(**build_capacity(1000)), **build_capacity(1)),
        preload={"count": 5000, **build_put_step()},
    )
    run = run_metered_scenario(scenario, 1.0, throttle=True)
    assert run.result is None
    assert run.dollars == pytest.approx(1001 * 0.00065 + 2000 * 0.00013)


def test_concurrent_updates_that_grow_one_item_stay_within_max_cost():
    step = {"update": {"key": {"id": "one"}, "add": {"members": {"set": ["{member}{padding}"]}}}}
    scenario = build_scenario(step, rate=300, seconds=1, values={"member": {"uuid": "v4"}, "padding": {"pad": 1000}})
    for max_cost in (0.0005, 0.002, 0.008):
        run = run_metered_scenario(scenario, max_cost, round_trip=0.2)
        assert get_problem_codes(run) >= {"limit_reached"}
        assert run.dollars <= max_cost


@pytest.mark.parametrize("max_cost", [0.02, 0.05, 0.2])
def test_max_cost_is_enforced_with_large_items_in_flight_before_first_response(max_cost):
    scenario = build_scenario(
        build_put_step(body={"pad": 200_000}), build_update_step(state="DONE"), rate=300, seconds=2
    )
    run = run_metered_scenario(scenario, max_cost, round_trip=0.5)
    assert 0.3 * max_cost < run.dollars <= max_cost
