"""A check holds only if its metric was measured and its worst case is within the limit."""

import pytest
from msgspec.structs import replace

from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.errors import ExitCode
from harness.results.thresholds import check_thresholds, get_exit_code
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.probe_planning import plan_probes
from harness.simulation.runner import simulate_design
from tests.support.scenarios import (
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    build_update_step,
)

LENIENT_THRESHOLDS = {"accepted_share": 0.9, "lag": {"p99": "10s"}, "stale_read_rate": 1, "cost_per_million": 100}
GET_STEP = {"get": {"key": {"id": "one"}, "consistent": True}}


def get_check_codes(checks):
    return {check.metric: check.code for check in checks}


def get_finding_codes(result):
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("overrides", "expected_code"),
    [({"stopped_early": "interrupted"}, "stopped_early"), ({"valid": False}, "invalid_run")],
)
def test_no_check_passes_in_an_incomplete_or_invalid_run(overrides, expected_code):
    scenario_model = build_scenario(thresholds=LENIENT_THRESHOLDS)
    result = simulate_design(scenario_model)
    assert {check.code for check in result.thresholds} == {"held"}
    checks = check_thresholds(replace(result, **overrides), scenario_model, scenario_model.thresholds)
    assert {(check.code, check.held, check.is_measured) for check in checks} == {(expected_code, False, False)}


def test_unfinished_flows_fail_checks_and_have_no_cost():
    class InterruptingDriver(SimulationDriver):
        def create_scheduler(self):
            scheduler = super().create_scheduler()

            def halt_after_delay():
                yield 10
                scheduler.halt()

            scheduler.spawn(halt_after_delay())
            return scheduler

    scenario_model = build_scenario(
        build_put_step(), {"wait": "1m"}, build_update_step(state="DONE"), thresholds=LENIENT_THRESHOLDS
    )
    result = run_simulation(InterruptingDriver(Emulator(Settings())), scenario_model, 1)
    assert result.cost.per_million_arrivals is None
    assert {check.code for check in result.thresholds} == {"unfinished_flows"}


@pytest.mark.parametrize(
    ("probe_share", "seconds", "expected_code"), [(1, 1, "held"), (0.5, 2, "too_few_samples"), (0.5, 8, "held")]
)
def test_a_quantile_needs_every_write_or_enough_samples(probe_share, seconds, expected_code):
    result = simulate_design(
        build_scenario(seconds=seconds, thresholds={"lag": {"p99": "10s"}}), probe_share=probe_share
    )
    assert result.thresholds[0].code == expected_code


def test_a_few_samples_beyond_the_limit_fail():
    result = simulate_design(
        build_scenario(thresholds={"lag": {"p99": "1s"}}), settings=Settings(lag="2s"), probe_share=0.1
    )
    assert result.thresholds[0].code == "limit_exceeded"


@pytest.mark.parametrize(("limit", "expected_code"), [("500ms", "limit_exceeded"), ("1m", "lost_samples")])
def test_timeouts_fail_a_shorter_limit_and_leave_a_longer_one_not_measured(limit, expected_code):
    scenario_model = build_scenario(probes={"share": 1, "timeout": "1s"}, thresholds={"lag": {"p99": limit}})
    (check,) = simulate_design(scenario_model, settings=Settings(lag="5s"), send_probes=True).thresholds
    assert (check.code, check.value) == (expected_code, None)
    assert ("at least 1.0" if expected_code == "limit_exceeded" else "raise probes.timeout") in check.text


def test_reads_inside_flows_count_towards_served_share():
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 10, "WriteCapacityUnits": 1000}}
    scenario_model = build_scenario(
        build_put_step(),
        GET_STEP,
        seconds=10,
        table=build_table_spec(build_index_spec(**capacity), **capacity),
        thresholds={"served_share": 0.9},
    )
    (check,) = simulate_design(scenario_model).thresholds
    assert (check.subject, check.code) == ("thing", "limit_exceeded")
    assert check.value == pytest.approx((10 * 10 + 10) / 1000, abs=0.005)


def test_write_thresholds_are_skipped_for_a_read_only_load():
    result = simulate_design(build_scenario(GET_STEP, thresholds=LENIENT_THRESHOLDS | {"served_share": 1}))
    assert get_check_codes(result.thresholds) == {"served_share": "held", "cost_per_million": "held"}
    assert (get_exit_code(result), result.findings) == (ExitCode.OK, [])


def test_index_without_writes_fails_with_no_samples():
    result = simulate_design(build_scenario(build_put_step(state=None), thresholds={"lag": {"p50": "1s"}}))
    assert (result.thresholds[0].code, get_finding_codes(result)) == ("no_samples", ["index_not_exercised"])


@pytest.mark.parametrize("send_probes", [False, True])
@pytest.mark.parametrize("options", [{}, {"condition": {"id": {"exists": False}}}], ids=["unchanged", "rejected"])
def test_mostly_ineffective_writes_fail_checks(options, send_probes):
    rewrite = build_put_step(id={"uniform": [1, 10]}, at="x") | options
    result = simulate_design(build_scenario(rewrite, seconds=4, thresholds=LENIENT_THRESHOLDS), send_probes=send_probes)
    assert set(get_check_codes(result.thresholds).values()) == {"ineffective_writes"}
    assert "ineffective_writes" in get_finding_codes(result)
    assert "97.5% of writes" in result.thresholds[0].text

    allowed_result = simulate_design(
        build_scenario(rewrite, seconds=4, thresholds=LENIENT_THRESHOLDS | {"ineffective_share": 1})
    )
    assert (get_exit_code(allowed_result), allowed_result.findings) == (ExitCode.OK, [])


def test_throttles_are_attributed_to_an_index_added_during_the_run():
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 1000, "WriteCapacityUnits": 3000}}
    added_index = build_index_spec(
        "Added", ["state"], ProvisionedThroughput={"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}
    )

    class IndexCreatingDriver(SimulationDriver):
        def send(self, request, on_response):
            if self.now > 1 and len(self.emulator.get_tables(self.server_time)[0].global_indexes) == 1:
                table_update = {
                    "AttributeDefinitions": [{"AttributeName": "state", "AttributeType": "S"}],
                    "GlobalSecondaryIndexUpdates": [{"Create": added_index}],
                }
                self.emulator.handle_request("UpdateTable", {"TableName": "Things", **table_update}, self.server_time)
            super().send(request, on_response)

    scenario_model = build_scenario(
        seconds=5, table=build_table_spec(build_index_spec(**capacity), **capacity), thresholds={"lag": {"p50": "1s"}}
    )
    result = run_simulation(
        IndexCreatingDriver(Emulator(Settings(index_buffer_units=50, update_table_seconds=0))),
        scenario_model,
        1,
        plan_probes(scenario_model),
    )
    assert result.indexes["Added"].refused_writes == result.writes.throttled > 200
    assert (result.causes[0].kind, result.causes[0].resource) == ("capacity", "Added")
    assert {check.subject: check.held for check in result.thresholds} == {"ByState": True, "Added": False}


def test_mismatch_with_the_true_lag_invalidates_the_run():
    # The first fresh read comes from the leading replica, long before half of the queries would see the write.
    result = simulate_design(
        build_scenario(seconds=4), settings=Settings(lag="0", replica_lag="60ms", replicas=2), send_probes=True
    )
    assert result.indexes["ByState"].true_lag_ms["p90"] == pytest.approx(60, rel=0.02)
    assert (result.valid, result.findings[0].code) == (False, "lag_disagrees_with_truth")


def test_long_replica_lag_leaves_the_tail_unmeasured():
    scenario_model = build_scenario(seconds=6, thresholds={"lag": {"p99": "500ms"}})
    result = simulate_design(scenario_model, settings=Settings(lag="0", replica_lag="2s"), send_probes=True)
    (check,) = check_thresholds(replace(result, valid=True), scenario_model, scenario_model.thresholds)
    assert (check.code, check.value) == ("lost_samples", None)
    assert "a replica lags" in check.text


def test_true_lag_excludes_the_preload():
    scenario_model = build_scenario(preload={"count": 3000, **build_put_step()})
    result = simulate_design(scenario_model, settings=Settings(lag="20ms"), send_probes=True)
    assert result.emulator.stats["indexes"]["ByState"]["true_lag_ms"]["p90"] > 100
    assert result.indexes["ByState"].true_lag_ms["p50"] == pytest.approx(20, rel=0.05)
