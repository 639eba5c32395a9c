"""Test the headline of a verdict, and the settings that are shown with it, in every view."""

from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from harness.emulator.settings import Settings
from harness.measure.estimates import ConfidenceInterval
from harness.report.heatmap import build_heatmap
from harness.report.run_verdict import build_run_verdict
from harness.report.terminal_run import print_summary
from harness.report.web_rows import build_result_rows
from harness.results.verdict import VerdictCode, classify_run
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.simulation.runner import simulate_design
from tests.report.samples import (
    build_document,
    get_sample_comparison,
    get_sample_result,
    replace_design,
    replace_index,
    simulate_document,
)
from tests.report.support import parse_text_blocks, render_html

COUNTING_FLOWS = {"open": {"steps": [{"put": {"id": "{id}", "state": "OPEN"}}, {"count": "tickets"}]}}


@cache
def run_signup(design):
    scenario = ScenarioFile.read(find_scenario("signup")).resolve(design).with_load((100, 2))
    return simulate_design(scenario, settings=Settings(seed=1, lag="200ms" if design == "index" else "0"))


def run_unthrottled(lag="0", **overrides):
    overrides = {"flows": COUNTING_FLOWS, "readers": {}, "load": [{"for": "2s", "rate": 60}]} | overrides
    return simulate_document(build_document(**overrides), send_probes=False, throttle=False, lag=lag)


def test_duplicate_accounts_are_the_signup_headline_in_every_view(open_report, tmp_path, capsys):
    result = run_signup("index")
    label = "Anomalies; 5 of 6 goals missed; stale reads"
    headline = f"{result.counters['duplicate accounts']} duplicate accounts in 200 arrivals; the goal is 0."

    print_summary(result, Path("report.html"))
    assert capsys.readouterr().out.splitlines()[-3:-1] == [f"Anomaly: {headline}", f"Verdict: {label.lower()}"]
    assert [row.value for row in build_result_rows(result)][:2] == [label, headline]
    page = open_report(result)
    assert page.locator("header.bad :is(.badge, h1)").all_inner_texts() == [label, headline]
    assert parse_text_blocks((tmp_path / "summary.md").read_text())[:2] == [f"{label}: signup, design index", headline]


def test_the_signup_design_without_anomalies_meets_its_goals_despite_conflicts():
    verdict = build_run_verdict(run_signup("guard"))
    assert (verdict.severity, verdict.label) == ("warn", "Transaction conflicts; goals met")


@pytest.mark.parametrize(
    ("overrides", "severity", "label", "headline"),
    [
        ({}, "good", "Valid", "Nothing was throttled. 0% of reads of By"),
        ({"goals": {"counters": {"tickets": 500}}}, "good", "Valid; goals met", "Nothing was throttled."),
        ({"goals": {"counters": {"tickets": 5}}}, "bad", "Anomalies; 1 of 1 goals missed", "120 tickets in 120"),
        ({"duplicates": {"repeats": "state"}}, "bad", "Anomalies", "119 repeats in 120 arrivals."),
        ({"duplicates": {"repeats": "id"}}, "good", "Valid", "Nothing was throttled."),
        (
            {"duplicates": {"repeats": "state"}, "thresholds": {"counters": {"repeats": 119}}},
            "good",
            "Valid; thresholds held",
            "Nothing was throttled.",
        ),
        (
            {"goals": {"counters": {"tickets": 5}}, "thresholds": {"counters": {"tickets": 5}}},
            "bad",
            "1 of 1 thresholds failed",
            "tickets is 120",
        ),
        ({"goals": {"cost_per_million": 0.01}}, "bad", "1 of 1 goals missed", "cost per million arrivals is $"),
        ({"lag": "200ms"}, "warn", "Stale reads", "100% of reads of By"),
        ({"lag": "200ms", "goals": {"stale_read_rate": 1}}, "good", "Valid; goals met", "Nothing was throttled. 100%"),
        ({"lag": "2s"}, "warn", "Lagging; stale reads", "ByState lagged by 2.00 s"),
        (
            {"lag": "2s", "goals": {"lag": {"p50": "1s"}}},
            "bad",
            "2 of 2 goals missed; lagging; stale reads",
            "ByState p50",
        ),
    ],
)
def test_the_most_severe_finding_is_the_headline(overrides, severity, label, headline):
    verdict = build_run_verdict(run_unthrottled(**overrides))
    assert (verdict.severity, verdict.label) == (severity, label)
    assert verdict.headline.startswith(headline)


@pytest.mark.parametrize(
    ("name", "expected_code", "expected_severity"),
    [
        ("no index", VerdictCode.NO_BOTTLENECK, "good"),
        ("healthy", VerdictCode.STALE_READS, "warn"),
        ("hot key", VerdictCode.THROTTLING, "warn"),
        ("failed threshold", VerdictCode.THRESHOLD_FAILED, "bad"),
        ("invalid", VerdictCode.PROBLEM, "bad"),
    ],
)
def test_the_code_of_a_classification_is_that_of_its_headline(name, expected_code, expected_severity):
    classification = classify_run(get_sample_result(name))
    assert (classification.code, classification.severity) == (expected_code, expected_severity)


def test_the_cause_of_a_missed_accepted_share_goal_is_the_headline():
    result = get_sample_result("hot key")
    result.resolved_scenario["goals"] = {"accepted_share": 0.999}
    verdict = build_run_verdict(result)
    assert (verdict.severity, verdict.label) == ("bad", "Throttled; 1 of 1 goals missed; stale reads")
    assert verdict.headline == result.causes[0].text
    assert verdict.statements[0].format_with_label().startswith("Goal MISSED: accepted share is")


def test_a_goal_that_is_not_measured_is_neither_met_nor_missed():
    result = get_sample_result("healthy")
    result.resolved_scenario["goals"] = {"lag": {"p999": "1s"}}
    verdict = build_run_verdict(result)
    assert (verdict.severity, verdict.label) == ("warn", "Stale reads; thresholds held; 2 of 2 goals not measured")


def test_a_stale_read_rate_with_only_a_lower_bound_can_be_the_headline():
    interval = ConfidenceInterval(0.4, 0.9)
    result = replace_index(run_unthrottled(), "ById", stale_read_rate=None, stale_read_interval=interval)
    assert build_run_verdict(result).headline.startswith("At least 40.0% of reads of ById")


def test_a_scaled_run_has_one_verdict_at_full_scale(render_run):
    result = simulate_document(
        build_document(flows=COUNTING_FLOWS, goals={"counters": {"tickets": 200}}), scale=0.25, throttle=False
    )
    assert "400 tickets in 400 arrivals; the goal is at most 200." in render_run(result)


def test_an_invalid_run_shows_its_problem_and_throttle_cause(render_run):
    result = get_sample_result("invalid")
    text = render_run(result)
    assert result.problems[0] in text
    assert result.causes[0].text in text


def test_a_run_shows_its_settings_and_the_scope_of_its_metrics(render_run):
    text = render_run(replace(get_sample_result("hot key"), overrides=["--rate 100", "--lag 20ms"]))
    assert "Load: 100 arrivals a second for 4 s. Lag setting: 20ms. Overrides: --rate 100 --lag 20ms." in text
    assert "for the whole index: all its partitions together" in text


def test_a_run_on_an_endpoint_has_no_lag_setting(render_run):
    result = get_sample_result("endpoint")
    result.resolved_scenario["load"] = [{"for": "1m", "rate": [0.5, 1200]}, {"for": "2m", "rate": 50}]
    text = render_run(result)
    assert "Load: 0.5 to 1,200 arrivals a second for 3 min." in text
    assert "Lag setting" not in text


def test_the_heatmap_shows_the_partition_limit_and_scope():
    result = get_sample_result("hot key")
    html = render_html(result)
    assert "Share of one partition's 40 write units a second" in html
    assert "the backlog of the whole index reached" in html
    # As in a live run with `--emulator scale=0.5`, which scales the limits but not the load.
    next(row for row in result.emulator.assumptions if row["name"] == "scale")["value"] = 0.5
    assert build_heatmap(result).partition_limit == 20


def test_a_comparison_describes_its_winner_and_its_advantage_before_its_table(render_comparison):
    comparison = get_sample_comparison()
    header_text = render_comparison(comparison).partition("writes accepted")[0]
    assert "Winner: no-index. There is no index ByState. There is no index ById." in header_text
    assert "Why: no-index beats the runner-up, sharded: " in header_text
    assert "Load: 80 arrivals a second for 3 s. Lag setting: 20ms." in header_text


def test_settings_that_differ_between_saved_results_are_listed_per_design(render_comparison):
    comparison = get_sample_comparison()
    for design_index, name in enumerate("abc"):
        comparison = replace_design(comparison, design_index, name=name)
    comparison = replace_design(comparison, 0, result=replace(comparison.designs[0].result, overrides=["--lag 1s"]))
    assert "Overrides: --lag 1s for a; none for b, c." in render_comparison(comparison)
