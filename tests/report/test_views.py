"""Test that every view shows the same values, and the same statements with the verdict."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from rich.text import Text

from harness.measure import histogram
from harness.measure.aggregator import MetricsAggregator
from harness.measure.counters import Counters, IntervalSnapshot
from harness.measure.estimates import ConfidenceInterval
from harness.measure.findings import Finding
from harness.report.comparison_verdict import build_comparison_verdict, build_outcome_cell
from harness.report.index_cells import build_lag_cell
from harness.report.run_verdict import build_run_verdict
from harness.report.terminal_run import format_progress_line, print_summary
from harness.results.run import ThresholdCheck
from harness.results.storage import load_result
from tests.report.samples import get_sample_comparison, get_sample_result, replace_design, replace_index
from tests.report.support import render_html, render_report_text

ZERO_LAG = re.compile(r"(?<![\d.,])0(\.0)? ms")
PASSED_CHECK = ThresholdCheck("a", 1, 0, True, "a is within its limit", "held")
FAILED_CHECK = ThresholdCheck("b", 1, 2, False, "b is above its limit", "limit_exceeded")
UNMEASURED_CHECK = ThresholdCheck("c", 1, 0.5, False, "c has too few samples", "too_few_samples")
WARNING = Finding("ineffective_writes", "warning", "most writes changed nothing")
NOTE = Finding("other", "note", "prices are list prices")


def build_result(**changes):
    """Return a healthy result with fixed values for ByState and no findings or checks, with `changes` applied."""
    result = replace_index(
        get_sample_result("healthy"),
        "ByState",
        lag_resolution_ms=20,
        lag_ms={"p50": 0, "p90": 310, "p99": 4210, "p999": None},
        lag_interval_ms={
            "p50": ConfidenceInterval(0, 0),
            "p90": ConfidenceInterval(0, 350),
            "p99": ConfidenceInterval(4110, 4330),
            "p999": ConfidenceInterval(7770, None),
        },
        true_lag_ms={"p50": 0, "p90": 305, "p99": 4250, "p999": 9120},
        stale_read_rate=0.383,
        stale_read_interval=ConfidenceInterval(0.371, 0.395),
        true_stale_read_rate=0.38,
        lag_samples=6120,
        lost_samples=37,
    )
    return replace(result, **{"findings": [], "notes": [], "thresholds": []} | changes)


def build_comparison():
    """Return a comparison in which every design passed, with no findings."""
    comparison = get_sample_comparison()
    designs = [replace(design, passed=True, checks=[PASSED_CHECK], findings=[]) for design in comparison.designs]
    return replace(comparison, designs=designs, findings=[])


def test_metrics_have_their_interval_and_true_value(render_run):
    text = render_run(build_result())
    assert re.search(r"4\.21 s \(?4\.11 s to 4\.33 s;? (true )?4\.25 s", text)
    assert re.search(r"38\.3% \(?37\.1% to 39\.5%;? (true )?38\.0%", text)
    assert re.search(r"not measured \(?at least 7\.77 s;? (true )?9\.12 s", text)
    assert "6,120 37" in text or "6,120 (37 lost)" in text


def test_a_lag_of_zero_is_an_upper_bound(render_run):
    text = render_run(build_result())
    assert re.search(r"<20 ms \(?0 to <20 ms;? (true )?<20 ms", text)
    assert not ZERO_LAG.search(text)


def test_chart_tooltips_show_a_lag_of_zero_as_an_upper_bound():
    result = build_result()
    result.timeline[0].indexes["ByState"].lag_ms["p90"] = 0
    tooltips = re.findall(r"data-tooltip='([^']*)'", render_html(result))
    lines = {name: values for tooltip in tooltips for name, _, values in json.loads(tooltip)["lines"]}
    assert lines["ByState p90"][0].startswith("<20 ms")


@pytest.mark.parametrize(
    ("lag_ms", "interval", "expected"),
    [
        (30, ConfidenceInterval(25, None), "30 ms (at least 25 ms)"),
        (0, ConfidenceInterval(0, None), "<20 ms (no upper bound)"),
        (None, ConfidenceInterval(0, None), "not measured"),
        (None, None, "not measured"),
        (30, None, "30 ms"),
    ],
)
def test_a_lag_cell_formats_an_unbounded_or_missing_interval(lag_ms, interval, expected):
    intervals = {"p50": interval} if interval else {}
    index = build_result().indexes["ByState"]
    index = replace(index, lag_ms={"p50": lag_ms}, lag_interval_ms=intervals, true_lag_ms=None)
    assert build_lag_cell(index, "p50").format_inline() == expected


def test_an_unmeasured_stale_rate_hides_the_shares_by_stale_type(render_run):
    result = replace_index(
        build_result(),
        "ByState",
        immediate={"fresh": 877, "missing": 123, "outdated": 0, "ghost": 0, "inconclusive": 900},
        stale_read_rate=None,
        stale_read_interval=ConfidenceInterval(0.06, 0.54),
    )
    text = render_run(result)
    assert re.search(r"not measured \(?6\.0% to 54\.0%", text)
    assert "12.3%" not in text


def test_checks_and_findings_appear_with_the_verdict(render_run):
    result = build_result(
        thresholds=[PASSED_CHECK, FAILED_CHECK, UNMEASURED_CHECK],
        findings=[WARNING, NOTE],
        notes=[WARNING.text, NOTE.text],
        stopped_early="interrupted",
    )
    text = render_run(result)
    assert "2 of 3 thresholds failed (1 not measured)" in text
    assert f"Threshold NOT MEASURED: {UNMEASURED_CHECK.text}" in text
    assert f"Warning: {WARNING.text}" in text
    assert "Stopped early: interrupted" in text
    assert PASSED_CHECK.text in text
    assert FAILED_CHECK.text in text
    assert (text.count(WARNING.text), text.count(NOTE.text)) == (1, 1)


def test_an_invalid_run_keeps_its_warnings(render_run):
    text = render_run(build_result(valid=False, problems=["arrivals were dropped"], findings=[WARNING]))
    assert "not valid" in text.lower()
    assert "arrivals were dropped" in text
    assert f"Warning: {WARNING.text}" in text


@pytest.mark.parametrize(
    ("checks", "findings", "expected"),
    [
        ([PASSED_CHECK], [NOTE], ("good", "Valid; thresholds held")),
        ([PASSED_CHECK], [WARNING], ("warn", "Valid; thresholds held; 1 warning")),
        ([PASSED_CHECK, UNMEASURED_CHECK], [], ("bad", "1 of 2 thresholds failed (1 not measured)")),
    ],
)
def test_checks_and_findings_determine_the_verdict_severity_and_label(checks, findings, expected):
    result = build_result(thresholds=checks, findings=findings)
    for name in result.indexes:
        result = replace_index(result, name, stale_read_rate=0.03, stale_read_interval=ConfidenceInterval(0.02, 0.04))
    verdict = build_run_verdict(result)
    assert (verdict.severity, verdict.label) == expected


def test_a_simulation_without_probes_does_not_mention_them(render_run):
    text = render_run(get_sample_result("model"))
    assert "come from the model" in text
    assert not re.search("probe|inconclusive", text)


def test_an_index_that_is_not_in_the_scenario_is_listed(render_run):
    assert "Added" in render_run(get_sample_result("new index"))


def test_a_result_saved_without_intervals_or_findings_is_rendered(render_run, tmp_path):
    document = msgspec.to_builtins(build_result())
    document["notes"] = [NOTE.text]
    del document["findings"], document["lag_source"]
    for index in document["indexes"].values():
        for field in ("lag_interval_ms", "stale_read_interval", "lag_resolution_ms", "lost_samples", "true_lag_ms"):
            del index[field]
    (tmp_path / "result.json").write_text(json.dumps(document))
    text = render_run(load_result(tmp_path))
    assert all(expected in text for expected in ("<0.5 ms", "4.21 s", "not measured", NOTE.text))


def test_the_summary_fits_80_columns_without_splitting_a_row(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    print_summary(build_result(), Path("report.html"))
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert max(map(len, lines)) <= 80
    assert "lag p99 4.21 s 4.11 s to 4.33 s 4.25 s" in [" ".join(line.split()) for line in lines]


@pytest.mark.parametrize(("fresh_count", "expected"), [(5, "<20 ms behind"), (0, "- behind")])
def test_the_progress_line_shows_no_lag_of_zero(fresh_count, expected):
    counters = Counters()
    aggregator = MetricsAggregator()
    counters.latency["Query"][histogram.get_bucket_index(0.020)] = 5
    counters.indexes["ByState"].immediate["fresh"] = fresh_count
    aggregator.add_snapshot(IntervalSnapshot(second=0, counters=counters))
    assert format_progress_line(aggregator, ["ByState"]).endswith(expected)


def test_a_comparison_shows_unmeasured_goals_and_warnings_with_its_verdict(render_comparison):
    comparison = build_comparison()
    first, second, third = comparison.designs
    designs = [
        replace(first, name="first", findings=[WARNING]),
        replace(second, name="second", passed=False, checks=[PASSED_CHECK, UNMEASURED_CHECK]),
        replace(third, name="third", findings=[WARNING]),
    ]
    findings = [Finding("guesses", "warning", "values are guesses"), NOTE]
    text = render_comparison(replace(comparison, designs=designs, findings=findings))
    assert "2 of 3 passed; 1 not measured; 2 warnings" in text
    assert re.search(r"second not measured", text)
    assert f"Goal NOT MEASURED: second: {UNMEASURED_CHECK.text}" in text
    assert f"Warning: first, third: {WARNING.text}" in text
    assert (text.count("values are guesses"), text.count(NOTE.text)) == (1, 1)


def test_a_design_with_a_measured_failure_has_failed():
    design = replace(build_comparison().designs[0], passed=False, checks=[FAILED_CHECK, UNMEASURED_CHECK])
    assert build_outcome_cell(design).text == "failed"


def test_a_warning_raises_the_severity_of_a_comparison():
    comparison = build_comparison()
    assert build_comparison_verdict(comparison).severity == "good"
    comparison = replace_design(comparison, 0, findings=[WARNING])
    assert build_comparison_verdict(comparison).severity == build_outcome_cell(comparison.designs[0]).severity == "warn"


def test_a_comparison_shows_a_lag_of_zero_as_an_upper_bound(render_comparison):
    comparison = build_comparison()
    design = next(design for design in comparison.designs if design.indexes)
    design.spread["lag_p99_ms"] = replace(design.spread["lag_p99_ms"], low=0)
    for name, index in design.indexes.items():
        design.indexes[name] = replace(index, lag_ms=dict.fromkeys(index.lag_ms, 0), lag_resolution_ms=20)
    text = render_comparison(replace_design(comparison, comparison.designs.index(design), lag_p99_ms=0))
    assert "<20 ms" in text
    assert not ZERO_LAG.search(text)


def test_the_index_table_of_a_design_has_intervals():
    comparison = build_comparison()
    design = replace_index(
        next(design for design in comparison.designs if design.indexes),
        "ByState",
        lag_interval_ms={"p99": ConfidenceInterval(4110, 4330)},
        stale_read_interval=ConfidenceInterval(0.371, 0.395),
    )
    text = render_report_text(replace(comparison, designs=[design]), "html")
    assert "4.11 s to 4.33 s" in text
    assert "37.1% to 39.5%" in text


def test_a_comparison_shows_the_range_of_its_scales(render_comparison):
    comparison = build_comparison()
    for design_index, scale in enumerate((0.4, 0.1, 1)):
        result = comparison.designs[design_index].result
        result = replace(result, target=replace(result.target, scale=scale))
        comparison = replace_design(comparison, design_index, result=result)
    assert "on a simulation at 1/10 to full scale (a model" in render_comparison(comparison)
