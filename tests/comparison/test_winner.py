"""Tests of the winner, the deciding criterion and the overrides that a comparison records."""

import json

import pytest

from harness.cli.main import main
from harness.comparison.advantage import find_advantage
from harness.comparison.candidates import ScenarioOverrides, build_candidates
from harness.comparison.key_design import describe_key_designs
from harness.comparison.ranking import rank_designs
from harness.results.comparison import MetricRange
from harness.results.run import ThresholdCheck
from tests.comparison.scenarios import FLASH_SALE, compare_designs, to_design_metrics, write_events_scenario

SHORT_LOAD = [{"for": "2s", "rate": 50}]
FAILED_CHECK = ThresholdCheck(
    "accepted share", 0.999, 0.9, False, "accepted share is 90%", "limit_exceeded", "accepted_share"
)


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenario")
    return compare_designs(
        write_events_scenario(directory, load=SHORT_LOAD, duplicates={"repeated topics": "topic"}), seeds=[1]
    )


def build_design(comparison, name, **metrics):
    metrics = {"cost_per_million": 2.0, "lag_p99_ms": 10.0, "read_units": 1.0, "accepted_share": 1.0} | metrics
    spread = {metric: MetricRange(value, value) for metric, value in metrics.items() if isinstance(value, float)}
    return to_design_metrics(comparison.designs[0], name=name, spread=spread, **metrics)


@pytest.mark.parametrize(
    ("best", "runner_up", "criterion", "reason"),
    [
        (
            {},
            {"passed": False, "checks": [FAILED_CHECK]},
            "goals",
            "which does not meet the goals: accepted share is 90%",
        ),
        ({}, {"cost_per_million": 3.0}, "cost_per_million", "is $2.00, against $3.00"),
        ({}, {"cost_per_million": 3.0, "write_amplification": 4}, "cost_per_million", "of 2.00x against 4.00x"),
        ({}, {"cost_per_million": None}, "cost_per_million", "is $2.00, against not measured"),
        # A lower cost within the resolution does not decide.
        (
            {},
            {"cost_per_million": 1.99, "max_rate": 500},
            "max_rate",
            "1,000 arrivals a second, against 500 arrivals a second",
        ),
        ({"max_rate": None}, {}, "max_rate", "is unlimited, against 1,000 arrivals a second"),
        ({}, {"lag_p99_ms": 900.0}, "lag_p99", "is 10 ms, against 900 ms"),
        ({}, {"read_units": 5.0}, "read_units", "are 1.0, against 5.0"),
        ({"passed": False}, {"passed": False, "accepted_share": 0.5}, "stored_share", "is 100%, against 50.0%"),
        ({"passed": False}, {"passed": False, "valid": False, "problems": ["x"]}, "validity", "is not valid: x"),
    ],
)
def test_advantage_reports_the_deciding_criterion(comparison, best, runner_up, criterion, reason):
    worst_design = build_design(comparison, "c", passed=False, valid=False, accepted_share=0.1)
    designs = [worst_design, build_design(comparison, "b", **runner_up), build_design(comparison, "a", **best)]
    advantage = find_advantage(rank_designs(designs, [], []))
    assert (advantage.runner_up, advantage.criterion) == ("b", criterion)
    assert advantage.text.endswith(f"{reason}.")


def test_full_scan_criterion_takes_precedence_over_cost(comparison):
    designs = [build_design(comparison, "a"), build_design(comparison, "b", cost_per_million=1.0)]
    assert find_advantage(rank_designs(designs, [], ["b"])).criterion == "whole_scan"


def test_designs_that_all_tie_have_no_advantage(comparison):
    assert find_advantage(rank_designs([build_design(comparison, name) for name in "ab"], [], [])) is None


def test_duplicates_without_a_goal_produce_a_warning(comparison):
    (finding,) = comparison.designs[0].findings
    assert (finding.code, finding.severity) == ("unlimited_duplicates", "warning")
    assert finding.text.startswith("99 repeated topics")


def test_key_design_descriptions_include_only_differences():
    names = ["status", "sharded", "dated", "no-index", "combined"]
    assert describe_key_designs([FLASH_SALE.resolve(name) for name in names]) == [
        "Index ByState has partition key order_state and sort key created_at, and projects all attributes.",
        "Index ByState has partition key order_state (with 8 random shards) and sort key created_at, and projects all "
        "attributes.",
        "Index ByState has partition key order_state (with a time bucket) and sort key created_at, and projects all "
        "attributes.",
        "There is no index ByState.",
        "Sparse index ByState has partition key queue (with 4 hashed shards) and sort key created_at, and projects "
        "keys and total.",
    ]


def test_description_reports_an_overridden_shard_count():
    status, combined = build_candidates(FLASH_SALE, ["status", "combined"], ScenarioOverrides(shards=2))
    assert status.description == FLASH_SALE.designs["status"]
    assert combined.description.endswith("(Run with a shard count of 2, not 4.)")


def test_compare_saves_and_reports_its_overrides(tmp_path, capsys):
    scenario_file = write_events_scenario(tmp_path, "news#{shard}", values={"shard": {"shard": 4}})
    output_directory = tmp_path / "out"
    overrides = ["--rate 30", "--time 2s", "--shards 1", "--scale 1", "--lag 20ms", "--emulator replicas=2"]
    options = [*" ".join(overrides).split(), "--jobs=1", "--repeats=1", f"--out={output_directory}"]
    assert main(["compare", str(scenario_file.path), *options]) == 0
    assert json.loads((output_directory / "comparison.json").read_text())["overrides"] == overrides
    reports = [(output_directory / name).read_text() for name in ("report.html", "summary.md")]
    for text in (capsys.readouterr().out, *reports):
        assert f"Load: 30 arrivals a second for 2 s. Lag setting: 20ms. Overrides: {' '.join(overrides)}." in text
        assert "partition key topic (with 1 random shard)" in text
        assert "and an arrival takes 1 from that partition" in text
