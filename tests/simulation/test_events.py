"""Test UpdateTable events in virtual time: their effect, their measurement and their cost."""

import pytest
from pytest import approx

import harness
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.measure.capacity_history import CapacityHistory
from harness.measure.cost_tracker import CostTracker
from harness.simulation.cost_estimate import estimate_cost
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.runner import simulate_design
from tests.support.events import (
    EVENTFUL_SECTIONS,
    SPREAD_PUT_STEP,
    build_add_index_event,
    build_drop_index_event,
    build_event,
)
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    write_scenario_file,
)

WRITE_UNIT_HOUR, READ_UNIT_HOUR, WRITE_PRICE = 0.00065, 0.00013, 0.625e-6
NO_DELAY = {"update_table_seconds": 0}


def build_provisioned_table(write_units):
    return build_table_spec(build_index_spec(**build_capacity(1000)), **build_capacity(write_units))


@pytest.mark.parametrize(("send_probes", "worker_count"), [(False, 1), (True, 1), (True, 3)])
def test_every_type_of_event_takes_effect_and_added_and_dropped_indexes_are_measured(send_probes, worker_count):
    scenario = build_scenario(SPREAD_PUT_STEP, **EVENTFUL_SECTIONS)
    result = simulate_design(scenario, send_probes=send_probes, worker_count=worker_count)

    assert (result.valid, result.notes, result.requests.errors) == (True, [], {})
    assert [event.completed_at for event in result.events] == approx([2, 4, 6, 11], abs=0.01)
    # One second of capacity is in the bucket at the start.
    assert result.writes.accepted == approx(20 + 1.5 * 20 + 4 * 40 + 6.5 * 60, rel=0.01)
    assert [index.lag_ms["p50"] for index in result.indexes.values()] == approx([400, 400], rel=0.1)
    assert (result.readers["old"].completed, result.readers["new"].completed) == approx((38, 32), abs=1)
    (period,) = result.throttling
    assert (period.end, period.ended_by) == (6, "event")


def test_cost_follows_a_switch_of_the_billing_mode():
    events = [build_event(40, BillingMode="PAY_PER_REQUEST")]
    scenario = build_scenario(
        table=build_provisioned_table(100), events=events, rate=10, seconds=100, emulator=NO_DELAY
    )
    cost = simulate_design(scenario).cost

    hourly_dollars = 1100 * WRITE_UNIT_HOUR + 2000 * READ_UNIT_HOUR
    request_dollars = {"table_writes": 600 * WRITE_PRICE, "index_writes": 600 * WRITE_PRICE}
    assert cost.load.get_components() == approx(
        request_dollars | {"provisioned_hours": hourly_dollars * 40 / 3600}, rel=0.001
    )
    assert cost.run.get_components() == approx(request_dollars | {"provisioned_hours": hourly_dollars}, rel=0.001)
    assert cost.per_million_arrivals == approx(cost.load.total * 1000)
    assert cost.run.total <= estimate_cost(scenario, 0, False).total <= cost.run.total + 801 * WRITE_PRICE


def test_warming_by_events_takes_minutes_and_is_charged_once_for_each_unit():
    events = [build_event(1, WarmThroughput={"WriteUnitsPerSecond": units}) for units in (6000, 9000)]
    scenario = build_scenario(events=events, rate=0.1, seconds=900)
    result = simulate_design(scenario)

    assert [(change.time, change.after) for change in result.capacity_changes] == [
        (approx(401), 8),
        (approx(802, abs=1), 16),
    ]
    expected_dollars = approx(5000 * WRITE_UNIT_HOUR)
    assert result.cost.load.warm_throughput == result.cost.run.warm_throughput == expected_dollars
    assert estimate_cost(scenario, 0, False).cost.warm_throughput == expected_dollars


def test_a_backfill_on_demand_is_charged_and_estimated():
    preload = {"count": 500, "put": SPREAD_PUT_STEP["put"]}
    scenario = build_scenario(
        SPREAD_PUT_STEP, events=[build_add_index_event(0)], preload=preload, rate=1, seconds=5, emulator=NO_DELAY
    )
    result = simulate_design(scenario)

    assert result.cost.run.backfill == approx(500 * WRITE_PRICE, rel=0.01)
    assert result.cost.run.total <= estimate_cost(scenario, 0, False).total


def test_events_that_do_not_finish_are_reported_and_their_index_is_not_measured():
    events = [build_add_index_event(1), build_drop_index_event(5)]
    result = simulate_design(
        build_scenario(SPREAD_PUT_STEP, events=events, seconds=8, thresholds={"lag": {"p50": "1s"}})
    )

    assert [finding.code for finding in result.findings] == ["event_incomplete", "event_not_sent", "index_not_built"]
    assert {check.subject: check.held for check in result.thresholds} == {"ByState": True, "ByOwner": False}


def test_a_rejected_event_makes_the_run_invalid():
    events = [build_event(8, **build_capacity(50_000))]
    result = simulate_design(build_scenario(table=build_provisioned_table(100), events=events, rate=1, seconds=60))

    assert not result.valid
    assert "the event at 8 s failed" in result.problems[0]
    assert result.seconds < 12


def test_a_run_lasts_through_a_last_stage_without_arrivals():
    load = [{"for": "1s", "rate": 10}, {"for": "10m", "rate": 0}]
    scenario = build_scenario(
        table=build_provisioned_table(100), events=[build_event(300, **build_capacity(5))], load=load
    )
    result = simulate_design(scenario)
    assert (result.seconds, result.events[0].completed_at) == (601, approx(420, abs=1))


def test_the_estimate_and_the_cap_count_the_capacity_of_events_from_their_hour():
    events = [build_event(5400, **build_capacity(10_000)), build_event(6000, **build_capacity(100))]
    scenario = build_scenario(table=build_provisioned_table(100), events=events, rate=0.01, seconds=7500)
    low_dollars, high_dollars = ((units + 1000) * WRITE_UNIT_HOUR + 2000 * READ_UNIT_HOUR for units in (100, 10_000))
    assert estimate_cost(scenario, 0, False).total == approx(low_dollars + 2 * high_dollars)

    def get_affordable_seconds(max_cost):
        return CostTracker(scenario, lambda: 0, max_cost).get_limits().seconds + 660

    assert get_affordable_seconds(3 * low_dollars) == 3600
    assert get_affordable_seconds(low_dollars + 2.5 * high_dollars) == 3 * 3600


def measure_backfill(key_value, index_write_units, live_rate):
    step = build_put_step(state={"uuid": "v4"}, owner=key_value)
    scenario = build_scenario(
        step,
        table=build_provisioned_table(1000),
        events=[build_add_index_event(0, **build_capacity(index_write_units))],
        preload={"count": 1000, "put": step["put"]},
        rate=live_rate,
        seconds=40,
        emulator=NO_DELAY | {"partition_write_units": 100, "backfill_items_per_second": 200, "index_buffer_units": 100},
    )
    return simulate_design(scenario)


def test_more_write_capacity_does_not_shorten_a_backfill():
    completion_times = [measure_backfill({"uuid": "v4"}, units, 2).events[0].completed_at for units in (5, 1000)]
    assert completion_times == approx([6, 6], abs=0.1)


def test_a_narrow_key_throttles_the_table_only_while_its_index_is_built():
    result = measure_backfill("one", 1000, 70)
    assert (result.indexes["ByOwner"].refused_writes, result.table.refused_writes) == (result.writes.throttled, 0)
    (period,) = result.throttling
    assert period.end == approx(result.events[0].completed_at, abs=2)


@pytest.mark.parametrize("max_cost", [0.002, 0.004, 0.01])
def test_the_cap_covers_a_backfill_that_no_response_reports(max_cost):
    step = build_put_step(state={"uuid": "v4"}, owner={"uuid": "v4"}, body={"pad": 5000})
    table = build_table_spec(build_index_spec(projection="KEYS_ONLY"))
    scenario = build_scenario(step, table=table, events=[build_add_index_event(2)], seconds=30, emulator=NO_DELAY)
    driver = SimulationDriver(Emulator(Settings(**NO_DELAY)))
    result = run_simulation(driver, scenario, 1, cost_tracker=CostTracker(scenario, driver.get_time, max_cost))

    stats = driver.emulator.get_stats(driver.now + 1)["tables"]["Things"]
    units = sum(resource["consumed"]["write"] for resource in (stats["table"], *stats["indexes"].values()))
    backfill_units = stats["run"]["backfill_units"]["ByOwner"]
    assert "--max-cost" in result.problems[0]
    assert backfill_units > 900
    assert max_cost / 2 < (units + backfill_units) * WRITE_PRICE <= max_cost


def test_an_endpoint_without_a_log_of_changes_gets_its_history_from_queued_events_in_order():
    events = [build_event(1, **build_capacity(units)) for units in (500, 20, 30)]
    scenario = build_scenario(
        table=build_provisioned_table(10), events=events, rate=1, seconds=30, emulator={"update_table_seconds": 5.5}
    )
    result = simulate_design(scenario)

    history = CapacityHistory.from_events(scenario.get_table_definitions(), result.events)
    true_changes = [(approx(change.time, abs=1), change.before, change.after) for change in result.capacity_changes]
    assert [(change.time, change.before, change.after) for change in history.changes] == true_changes
    assert len(true_changes) == 3


def test_an_increase_that_is_pending_at_the_end_is_billed():
    scenario = build_scenario(table=build_provisioned_table(100), events=[build_event(1, **build_capacity(900))])
    assert simulate_design(scenario).cost.run.total == approx(1900 * WRITE_UNIT_HOUR + 2000 * READ_UNIT_HOUR)


def test_a_long_wait_changes_neither_the_cost_of_a_billing_switch_nor_the_drain_time():
    events = [build_event(50, BillingMode="PAY_PER_REQUEST")]
    sections = {
        "table": build_provisioned_table(100),
        "events": events,
        "rate": 10,
        "seconds": 60,
        "emulator": NO_DELAY,
    }
    result = simulate_design(build_scenario(build_put_step(), {"wait": "1d"}, **sections))
    assert (result.cost.load.table_writes, result.drain_s) == (approx(100 * WRITE_PRICE, rel=0.01), 0)


def test_a_billing_switch_leaves_part_of_the_cap_to_further_hours():
    scenario = build_scenario(
        table=build_provisioned_table(100), events=[build_event(1, BillingMode="PAY_PER_REQUEST")]
    )
    limits = CostTracker(scenario, lambda: 0, 100, estimate=estimate_cost(scenario, 0, False).cost).get_limits()
    hours_dollars = (limits.seconds + 660) / 3600 * (1100 * WRITE_UNIT_HOUR + 2000 * READ_UNIT_HOUR)
    assert (hours_dollars, limits.dollars) == approx((50, 50), abs=1)
    assert hours_dollars + limits.dollars <= 100


def test_dropping_an_index_does_not_hide_the_lag_of_its_backlog():
    table = build_table_spec(build_index_spec(**build_capacity(5)), **build_capacity(100))
    scenario = build_scenario(table=table, events=[build_drop_index_event(20)], rate=25, seconds=25, emulator=NO_DELAY)
    # The last of 500 writes would be applied after 100 s, at 5 a second, and was made at 20 s.
    assert simulate_design(scenario).indexes["ByState"].lag_ms["p99"] == approx(79_000, rel=0.03)


def test_an_event_may_set_the_capacity_that_auto_scaling_has_reached():
    auto_scaling = {"table": {"write": {"min_capacity": 50, "max_capacity": 500}}}
    sections = {"auto_scaling": auto_scaling, "events": [build_event(0, **build_capacity(50))], "emulator": NO_DELAY}
    result = simulate_design(build_scenario(table=build_provisioned_table(5), rate=1, **sections))
    assert (result.valid, result.events[0].completed_at) == (True, approx(1, abs=0.01))


@pytest.mark.parametrize(
    ("table", "update", "expected_cause"),
    [
        (
            build_table_spec(OnDemandThroughput={"MaxWriteRequestUnits": 10}),
            {"OnDemandThroughput": {"MaxWriteRequestUnits": 99}},
            "event",
        ),
        (
            build_provisioned_table(10),
            {"ProvisionedThroughput": {"ReadCapacityUnits": 2000, "WriteCapacityUnits": 10}},
            "lower_load",
        ),
    ],
    ids=["on-demand maximum", "read capacity"],
)
def test_only_an_event_that_can_relieve_write_throttles_is_credited(table, update, expected_cause):
    load = [{"for": "9s", "rate": 50}, {"for": "10s", "rate": 30 if expected_cause == "event" else 5}]
    result = simulate_design(
        build_scenario(table=table, events=[build_event(10, **update)], load=load, emulator=NO_DELAY)
    )
    assert [period.ended_by for period in result.throttling] == [expected_cause]


def test_a_short_run_has_separate_periods_of_throttling():
    load = [{"for": "6s", "rate": 50}, {"for": "10s", "rate": 1}, {"for": "5s", "rate": 50}]
    result = simulate_design(
        build_scenario(table=build_table_spec(OnDemandThroughput={"MaxWriteRequestUnits": 10}), load=load)
    )
    assert [(period.start, period.end) for period in result.throttling] == [(0, 6), (16, 21)]


def test_a_reader_whose_stages_begin_after_the_load_gets_a_warning():
    reader = {"load": [{"for": "5s", "rate": 0}, {"for": "5s", "rate": 9}], "scan": {"limit": 1}}
    assert [finding.code for finding in simulate_design(build_scenario(readers={"late": reader})).findings] == [
        "idle_reader"
    ]


def test_the_advice_names_an_event_that_auto_scaling_undid(tmp_path):
    path = write_scenario_file(
        tmp_path,
        table=build_provisioned_table(5),
        auto_scaling={"table": {"write": {"min_capacity": 2, "max_capacity": 100}}},
        events=[build_event(0, **build_capacity(50))],
        load=[{"for": "25m", "rate": 1}, {"for": "2m", "rate": 20}],
    )
    (design,) = harness.compare_designs(path, repeats=1, jobs=1).designs
    assert any("too early" in sentence and "from 50 to 2 WCU" in sentence for sentence in design.advice)
