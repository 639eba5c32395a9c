"""Tests of comparisons in which transactions conflict or requests are retried."""

import pytest
from msgspec.structs import replace

from harness.comparison.advantage import find_advantage
from harness.comparison.ranking import rank_designs
from harness.results.comparison import MetricRange
from tests.comparison.scenarios import (
    build_load,
    build_provisioned,
    compare_designs,
    to_design_metrics,
    write_events_scenario,
)

LATENCY_GOALS = {"completed_share": 0.1, "flow_latency": {"p50": "100ms"}}
RETRIES = {"attempts": 3, "backoff": "50ms"}


def write_vote_scenario(directory, counter_key="total", *, rate=200, seconds=10, **sections):
    transaction = [{"put": {"id": "{id}"}}, {"update": {"key": {"id": counter_key}, "add": {"votes": 1}}}]
    flows = {"vote": {"steps": [{"transaction": transaction}]}}
    return write_events_scenario(directory, flows=flows, load=build_load((seconds, rate)), **sections)


def compare_design(scenario_file, **options):
    (design,) = compare_designs(scenario_file, seeds=[1], **options).designs
    return design


def test_a_hot_item_bounds_the_rate_and_is_named(tmp_path):
    design = compare_design(write_vote_scenario(tmp_path, seconds=3))
    assert (design.passed, design.max_rate, design.limit.kind) == (False, 100, "item")
    # At most one of the 200 transactions a second commits in each 10 ms.
    assert 0.5 <= design.conflict_share < 0.7
    assert design.lost_flows == pytest.approx(600 * design.conflict_share)
    assert "200 transactions a second need the item with the key total" in design.advice[1]


def test_a_scaled_run_keeps_the_conflicts_and_the_latency(tmp_path):
    scenario_file = write_vote_scenario(tmp_path, rate=120, seconds=25, goals={"accepted_share": 0.9})
    full_design, scaled_design = (compare_design(scenario_file, scale=scale) for scale in (None, 0.4))
    assert (full_design.result.target.scale, scaled_design.result.target.scale) == (1, 0.4)
    assert scaled_design.conflict_share == pytest.approx(full_design.conflict_share, abs=0.03)
    assert scaled_design.flow_latency_ms == full_design.flow_latency_ms == pytest.approx(10.3, rel=0.03)
    assert "stretched_transactions" in [finding.code for finding in scaled_design.findings]


@pytest.mark.parametrize(("retry", "expected_code"), [({}, "held"), (RETRIES, "too_few_samples")])
def test_latency_of_retried_conflicts_is_not_measured_in_a_scaled_run(tmp_path, monkeypatch, retry, expected_code):
    monkeypatch.setattr("harness.comparison.scaling._DEFAULT_MAX_ARRIVALS", 1000)
    scenario_file = write_vote_scenario(tmp_path, rate=90, seconds=220, retry=retry, goals=LATENCY_GOALS)
    design = compare_design(scenario_file, scale=0.05)
    assert design.conflict_share > 0.1
    assert [check.code for check in design.checks if check.metric == "flow_latency"] == [expected_code]
    assert (design.flow_latency_ms is None) == bool(retry)


def test_transactions_without_contention_are_scaled_as_they_are(tmp_path):
    design = compare_design(write_vote_scenario(tmp_path, "total#{id}", seconds=25, goals=LATENCY_GOALS), scale=0.2)
    assert (design.passed, design.conflict_share, design.result.target.scale) == (True, 0, 0.2)
    assert design.flow_latency_ms == pytest.approx(10.3, rel=0.03)
    assert "stretched_transactions" not in [finding.code for finding in design.findings]


@pytest.fixture(scope="module")
def retry_comparison(tmp_path_factory):
    designs = {
        "none": None,
        "retries": {"retry": {"attempts": 30, "backoff": "200ms"}},
        "ample": {"table": build_provisioned(200), "goals": {"completed_share": 0.95}},
    }
    scenario_file = write_events_scenario(
        tmp_path_factory.mktemp("retries"),
        table=build_provisioned(50),
        index=build_provisioned(200),
        load=build_load((2, 100), (8, 10)),
        emulator={"burst_seconds": 0},
        goals={"completed_share": 0.99},
        designs=designs,
    )
    return compare_designs(scenario_file, seeds=[1])


def test_retries_that_store_everything_are_not_penalized(retry_comparison):
    retrying, ample, lossy = retry_comparison.designs
    assert [design.name for design in retry_comparison.designs] == ["retries", "ample", "none"]
    assert (retrying.completed_share, retry_comparison.advantage.criterion) == (1, "cost_per_million")
    assert retrying.retry_load == pytest.approx(1 / retrying.accepted_share - 1)
    assert retrying.accepted_share < lossy.accepted_share < ample.accepted_share


def test_goals_that_differ_between_designs_are_reported(retry_comparison):
    (finding,) = [finding for finding in retry_comparison.findings if finding.code == "goals_differ"]
    assert "For ample they differ: at least 95% of flows completed" in finding.text


def copy_design(design, name, **metrics):
    spread = {metric: MetricRange(value, value) for metric, value in metrics.items()}
    return replace(to_design_metrics(design), name=name, spread=design.spread | spread, **metrics)


def test_cost_does_not_reward_lost_flows(retry_comparison):
    lossy = retry_comparison.designs[-1]
    designs = [copy_design(lossy, "cheap", cost_per_million=0.1, load_cost=0.1), copy_design(lossy, "costly")]
    assert rank_designs(designs, [], []).ranks == {"cheap": 1, "costly": 1}


def test_a_one_time_charge_separates_designs_of_equal_recurring_cost(retry_comparison):
    best = retry_comparison.designs[0]
    designs = [copy_design(best, "warmed", load_cost=6.0), copy_design(best, "plain", load_cost=1.0)]
    advantage = find_advantage(rank_designs(designs, [], []))
    assert (advantage.runner_up, advantage.criterion) == ("warmed", "load_cost")
