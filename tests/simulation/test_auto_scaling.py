"""Test auto scaling and the starting state in virtual time, against a calculation that shares no code with them."""

from math import ceil

import pytest
from pytest import approx

import harness
from harness.simulation.runner import simulate_design
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_key_schema,
    build_put_step,
    build_scenario,
    build_table_spec,
)

ITEM_UNITS = 10
PUT_STEP = build_put_step(state={"uuid": "v4"}, body={"pad": ITEM_UNITS * 1024 - 500})
WRITE_UNIT_HOUR, READ_UNIT_HOUR = 0.00065, 0.00013


def build_plain_table(write_units):
    attributes = [{"AttributeName": "id", "AttributeType": "S"}]
    return {
        "TableName": "Things",
        "KeySchema": build_key_schema("id"),
        "AttributeDefinitions": attributes,
        **build_capacity(write_units),
    }


def build_load(*stages):
    """Return the load for `stages`, each minutes and WCU per second."""
    return [{"for": f"{minutes}m", "rate": units / ITEM_UNITS} for minutes, units in stages]


def build_scaled_scenario(stages, policy, **sections):
    sections = {"table": build_plain_table(5), "auto_scaling": {"table": {"write": policy}}, **sections}
    return build_scenario(PUT_STEP, load=build_load(*stages), **sections)


def list_steps(result, resource=""):
    changes = result.capacity_changes
    return [(step.time, step.after) for step in changes if (step.resource, step.quantity) == (resource, "write")]


def calculate_by_minute(stages, policy, delay_minutes):
    """Return the steps as (seconds, WCU), the lost units and the WCU-minutes, from the developer guide's rules."""
    target = policy["target_utilization"]

    def choose_capacity(units):
        return min(policy["max_capacity"], max(policy["min_capacity"], ceil(units / target - 1e-9)))

    demands = [units for minutes, units in stages for _ in range(minutes)]
    capacity = choose_capacity(demands[0])
    burst = 300 * capacity
    steps, scheduled, served_rates = [], {}, []
    lost_units = capacity_minutes = low_minutes = 0
    for minute, demand in enumerate(demands, start=1):
        served = min(60 * demand, 60 * capacity + burst)
        burst = min(300 * capacity, burst + 60 * capacity - served)
        lost_units += 60 * demand - served
        capacity_minutes += capacity
        served_rates.append(served / 60)
        low_minutes = low_minutes + 1 if served / 60 < (target - 0.2) * capacity else 0
        desired = choose_capacity(served / 60)
        is_high = minute > 1 and min(served_rates[-2:]) > target * capacity
        if (is_high and desired > max([capacity, *scheduled.values()])) or (
            low_minutes >= 15 and desired < capacity and not scheduled
        ):
            scheduled[minute + delay_minutes] = desired
        if minute in scheduled:
            capacity, low_minutes = scheduled.pop(minute), 0
            steps.append((60 * minute, capacity))
    return steps, lost_units, capacity_minutes


@pytest.mark.parametrize(
    ("stages", "policy", "alarm_minutes", "update_minutes"),
    [
        ([(3, 14), (28, 120), (22, 10)], {"min_capacity": 5, "max_capacity": 900, "target_utilization": 0.7}, 2, 2),
        ([(2, 10), (15, 150)], {"min_capacity": 30, "max_capacity": 130, "target_utilization": 0.5}, 0, 1),
        ([(1, 20), (6, 70), (20, 130)], {"min_capacity": 5, "max_capacity": 900, "target_utilization": 0.8}, 3, 4),
    ],
)
def test_steps_lost_writes_and_cost_agree_with_a_calculation_by_minute(stages, policy, alarm_minutes, update_minutes):
    delays = {"scaling_alarm_seconds": 60 * alarm_minutes, "update_table_seconds": 60 * update_minutes}
    result = simulate_design(build_scaled_scenario(stages, policy, emulator=delays))

    expected_steps, lost_units, capacity_minutes = calculate_by_minute(stages, policy, alarm_minutes + update_minutes)
    assert len(expected_steps) >= 2
    assert [time for time, _ in list_steps(result)] == approx([time for time, _ in expected_steps], abs=1)
    assert [units for _, units in list_steps(result)] == approx([units for _, units in expected_steps], rel=0.05)
    assert result.lost_flow_count == result.writes.throttled == approx(lost_units / ITEM_UNITS, rel=0.05)
    read_dollars = 1000 * READ_UNIT_HOUR * sum(minutes for minutes, _ in stages) / 60
    write_dollars = result.cost.load.total - read_dollars
    assert write_dollars == approx(capacity_minutes / 60 * WRITE_UNIT_HOUR, rel=0.05)
    peak_units = max(units for _, units in list_steps(result))
    assert result.cost.run.total == approx(peak_units * WRITE_UNIT_HOUR + 1000 * READ_UNIT_HOUR)


def test_an_index_scales_on_its_own_and_the_timeline_shows_demand_consumption_and_capacity():
    policy = {"min_capacity": 10, "max_capacity": 500, "target_utilization": 0.5}
    result = simulate_design(
        build_scaled_scenario(
            [(1, 10), (14, 100)],
            policy,
            table=build_table_spec(build_index_spec(**build_capacity(5)), **build_capacity(300)),
            auto_scaling={"indexes": {"ByState": {"write": policy}}},
            emulator={"index_buffer_units": 100, "burst_seconds": 0},
        )
    )

    assert list_steps(result) == []
    assert list_steps(result, "ByState") == [(420, approx(40, abs=1)), (780, approx(80, abs=2))]
    rates = next(interval for interval in result.timeline if interval.start == 600).capacity["ByState"]["write"]
    assert (rates.demand, rates.consumed, rates.provisioned) == approx((100, 40, 40), rel=0.05)
    assert "faster than auto scaling followed" in result.causes[0].text
    assert [period.ended_by for period in result.throttling] == ["end_of_load"]


def test_the_step_that_ends_the_throttling_is_named():
    policy = {"min_capacity": 5, "max_capacity": 500, "target_utilization": 0.5}
    result = simulate_design(build_scaled_scenario([(1, 10), (9, 38)], policy, emulator={"burst_seconds": 0}))

    (period,) = result.throttling
    assert (period.start, period.end) == approx((61, 420), abs=2)
    assert (period.ended_by, period.change.before) == ("auto_scaling", 20)


def test_the_cause_names_max_capacity_when_it_is_the_limit():
    result = simulate_design(build_scaled_scenario([(1, 100)], {"min_capacity": 5, "max_capacity": 50}))
    assert "max_capacity of 50" in result.causes[0].text


def test_decreases_stay_within_the_daily_quota():
    policy = {"min_capacity": 1, "max_capacity": 500, "target_utilization": 0.9}
    # Periods of 10 s let each of these falls trigger a decrease within the first hour.
    stages = [(3, 256), (3, 128), (3, 64), (3, 32), (3, 16), (3, 8), (45, 1)]
    settings = {"scaling_period_seconds": 10, "scaling_alarm_seconds": 0, "update_table_seconds": 0}
    result = simulate_design(build_scaled_scenario(stages, policy, emulator=settings))

    times = [time for time, _ in list_steps(result)]
    assert times[:5] == [330, 510, 690, 870, 3600]


def test_a_flow_that_waits_for_a_year_does_not_evaluate_every_minute():
    steps = [PUT_STEP, {"wait": "360d"}, PUT_STEP]
    scenario = build_scenario(
        *steps,
        table=build_plain_table(5),
        auto_scaling={"table": {"write": {"min_capacity": 5, "max_capacity": 900}}},
        rate=5,
    )
    result = simulate_design(scenario)
    assert list_steps(result) == [(approx(19 * 60), 5)]
    assert result.flows["thing"].completed == 10


@pytest.mark.parametrize(
    ("first_units", "settings", "expected_burst_units"),
    [(50, {}, 30_000), (99, {}, 3600), (120, {}, 100), (50, {"steady_state_seconds": 0}, 100)],
)
def test_a_run_starts_with_the_burst_capacity_of_its_first_stage(first_units, settings, expected_burst_units):
    load = [{"for": "0.1s", "rate": first_units / ITEM_UNITS}, {"for": "100s", "rate": 50}]
    result = simulate_design(build_scenario(PUT_STEP, table=build_plain_table(100), load=load, emulator=settings))

    assert result.starting_capacity[""]["write"].burst_units == approx(expected_burst_units, rel=0.01)
    assert result.table.consumed.write == approx(expected_burst_units + 100 * 100, rel=0.02)


@pytest.mark.parametrize(("first_rate", "expected_partition_count"), [(1, 4), (300, 8), (500, 4)])
def test_an_on_demand_table_has_grown_to_twice_a_first_stage_below_the_peak(first_rate, expected_partition_count):
    load = [{"for": "0.1s", "rate": first_rate}, {"for": "0.1s", "rate": 500}]
    result = simulate_design(build_scenario(PUT_STEP, load=load))
    assert len(result.emulator.stats["table"]["partitions"]) == expected_partition_count


def get_finding_codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(("peak_units", "depends_on_burst"), [(200, True), (60, False)])
def test_a_pass_that_depends_on_burst_capacity_says_so(peak_units, depends_on_burst):
    load = build_load((0.5, 20), (0.5, peak_units))
    scenario = build_scenario(PUT_STEP, table=build_plain_table(100), load=load, thresholds={"accepted_share": 0.99})
    result = harness.simulate_scenario(scenario)

    assert result.thresholds[0].held
    assert ("depends_on_burst" in get_finding_codes(result)) == depends_on_burst


@pytest.mark.parametrize(("peak_units", "expected_code"), [(38, "depends_on_scaling_delays"), (21, "scaling_delays")])
def test_a_verdict_that_depends_on_the_delays_says_so(peak_units, expected_code):
    # 6,000 units of burst capacity cover 38 WCU for 333 s, and scaling takes from 180 s to 720 s.
    policy = {"min_capacity": 5, "max_capacity": 500, "target_utilization": 0.5}
    scenario = build_scaled_scenario([(1, 10), (14, peak_units)], policy, thresholds={"accepted_share": 0.999})
    assert expected_code in get_finding_codes(harness.simulate_scenario(scenario))


def test_a_split_that_ends_the_throttling_is_named():
    table = {
        "TableName": "Things",
        "KeySchema": build_key_schema("id", "at"),
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in ("id", "at")],
    }
    settings = {"partition_write_units": 20, "split_after_seconds": 100}
    step = {"put": {"id": "everything", "at": {"uuid": "v4"}}}
    result = simulate_design(build_scenario(step, table=table, rate=25, seconds=200, emulator=settings))

    (period,) = result.throttling
    assert (period.ended_by, period.end) == ("split", approx(period.change.time, abs=2))


def test_a_step_just_after_the_load_fell_is_not_credited_with_ending_the_throttling():
    policy = {"min_capacity": 5, "max_capacity": 500, "target_utilization": 0.5}
    settings = {"burst_seconds": 0, "update_table_seconds": 122}
    result = simulate_design(build_scaled_scenario([(1, 10), (6, 100), (1, 10)], policy, emulator=settings))

    assert list_steps(result)[0][0] == 422
    assert [period.ended_by for period in result.throttling] == ["lower_load"]


def test_a_slow_preload_leaves_no_burst_capacity_to_an_overloaded_table():
    table = build_table_spec(build_index_spec(**build_capacity(1)), **build_capacity(10))
    result = simulate_design(build_scenario(table=table, preload={"count": 200, **build_put_step()}, rate=20))
    assert result.starting_capacity[""]["write"].burst_units == 10


def test_the_demand_of_throttled_puts_follows_their_own_sizes():
    result = simulate_design(
        build_scenario(PUT_STEP, build_put_step(), table=build_plain_table(50), rate=20, seconds=20)
    )
    # Every flow attempts its large put, and the small one if that is accepted.
    small_put_count = result.writes.attempted - 400
    assert result.counts.get_demand_units("write", "") == 400 * ITEM_UNITS + small_put_count
