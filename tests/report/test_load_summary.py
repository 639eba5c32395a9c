"""Test what each view says about throttling periods, events, lost flows, retries, conflicts and cost."""

import pytest
from msgspec.structs import replace

from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import CapacityChange, EventOutcome
from harness.measure.counters import Counters, IntervalSnapshot
from harness.measure.findings import Finding
from harness.report.capacity_text import describe_changes, describe_event, list_throttling_descriptions
from harness.report.comparison_tables import build_compact_table
from harness.report.load_summary import build_design_load_statements, list_load_statements
from harness.report.terminal_comparison import print_comparison
from harness.report.terminal_run import format_progress_line
from harness.report.tiles import build_tiles
from harness.results.comparison import MetricRange
from harness.results.run import ThresholdCheck, ThrottlingPeriod
from tests.report.capacity_samples import (
    DROP_INDEX,
    SCALING_STEPS,
    build_spike_comparison,
    build_spike_result,
    remove_capacity_history,
)
from tests.report.samples import (
    build_document,
    compare_document,
    get_sample_comparison,
    get_sample_result,
    replace_design,
)

SPIKE_HISTORY_TEXTS = [
    "100 WCU with 9,000 units of burst (the table); 700 WCU with no burst (ByState).",
    "at 2 min, drop index ById: complete at 3 min.",
    "from 100 up to 900 and down to 300 WCU in 3 steps between 5 min 30 s and 18 min 20 s (the table).",
    "began at 30 s and ended at 13 min 20 s (800 s), after a partition split took ByState from 4 to 5 partitions; "
    "throttles: ByState 1,300, the table 200.",
    "the index backlog was empty 13 min 23 s (803 s) after the peak ended.",
    "$5.5800 in production (provisioned hours $1.5000, warm throughput $4.0800).",
]
DELAY_FINDINGS = [
    Finding("depends_on_burst", "warning", "it passes only on burst capacity"),
    Finding("depends_on_scaling_delays", "warning", "it fails with longer delays"),
    Finding("scaling_delays", "note", "the delays are assumed"),
]


def get_texts_by_label(result):
    return {statement.label: statement.text for statement in list_load_statements(result)}


def build_quiet_comparison():
    comparison = get_sample_comparison()
    quiet_fields = {"result": get_sample_result("healthy"), "lost_flows": 0, "drain_s": 0}
    return replace(comparison, designs=[replace(design, **quiet_fields) for design in comparison.designs])


def test_every_view_of_a_run_summarizes_its_load(render_run):
    text = render_run(build_spike_result())
    for expected in [
        *SPIKE_HISTORY_TEXTS,
        "170 throttled, 50 in transaction conflicts, 100 more rejected by their conditions",
        "50 writes (10.0%) failed because a concurrent transaction held an item.",
        "200 retries added 25.0% to the requests and 50.0% to the demand for write units.",
        "75% completed, 100 lost; p99 latency is 16.00 s, without the lost ones.",
    ]:
        assert expected in text


def test_every_view_of_a_comparison_summarizes_each_design(render_comparison):
    text = render_comparison(build_spike_comparison())
    for expected in [*SPIKE_HISTORY_TEXTS, "75.1%", "1,234", "16.10 s", "12.3%", "45.6%", "$5.5812", "13 min 24 s"]:
        assert expected in text


def test_designs_with_equal_summaries_are_listed_once(capsys):
    comparison = replace_design(build_spike_comparison(), 1, result=build_spike_result(), spread={})
    print_comparison(comparison)
    text = capsys.readouterr().out
    assert f"\n{comparison.designs[0].name}, {comparison.designs[1].name}\n- Start: " in text
    assert text.count("- Start: ") == 1


def test_a_cost_that_the_comparison_extrapolated_is_not_contradicted():
    comparison = replace_design(build_spike_comparison(), 0, spread={"load_cost": MetricRange(7, 7.1)})
    statements = build_design_load_statements(comparison)[comparison.designs[0].name]
    assert statements[-1].label == "Time to drain"


def test_a_retry_policy_shows_completion_although_nothing_was_retried():
    comparison = build_quiet_comparison()
    comparison.designs[0].result.resolved_scenario["retry"] = {"preset": "standard"}
    assert {"flows completed", "completed flows' p99"} <= set(build_compact_table(comparison).headings)


def test_counts_of_a_scaled_run_are_at_full_scale():
    result = build_spike_result()
    texts = get_texts_by_label(replace(result, target=replace(result.target, scale=0.1)))
    assert texts["Flows"].startswith("75% completed, 1,000 lost")
    assert texts["Throttling"].endswith("throttles: ByState 13,000, the table 2,000.")
    assert texts["Retry load"].startswith("2,000 retries added 25.0%")
    for label in ("Start", "Scaling steps", "Cost of the load"):
        assert texts[label] == get_texts_by_label(result)[label]


def test_a_quiet_on_demand_run_has_only_its_cost():
    assert list(get_texts_by_label(get_sample_result("healthy"))) == ["Cost of the load"]
    comparison = build_quiet_comparison()
    assert build_design_load_statements(comparison) == {}
    assert build_compact_table(comparison).headings[-3:] == ["sustains", "a million arrivals", "whole load"]


def test_a_goal_for_completion_shows_it_although_no_flow_was_lost():
    result = get_sample_result("healthy")
    result.resolved_scenario["goals"] = {"flow_latency": {"p99": "1s"}}
    assert get_texts_by_label(result)["Flows"].startswith("100% completed, 0 lost; p99 latency is ")
    check = ThresholdCheck("completed share", 0.9, 1, True, "held", "held", "completed_share")
    headings = build_compact_table(replace_design(build_quiet_comparison(), 0, checks=[check])).headings
    assert {"flows completed", "completed flows' p99"} <= set(headings)


def test_a_result_without_a_capacity_history_shows_only_what_it_recorded():
    assert list(get_texts_by_label(remove_capacity_history(get_sample_result("hot key")))) == ["Flows"]
    comparison = get_sample_comparison()
    missing_metrics = dict.fromkeys(("completed_share", "lost_flows", "conflict_share", "retry_load", "load_cost"))
    designs = [
        replace(design, result=remove_capacity_history(design.result), **missing_metrics)
        for design in comparison.designs
    ]
    comparison = replace(comparison, designs=designs)
    assert build_design_load_statements(comparison) == {}
    assert not {"flows lost", "retries add", "whole load"} & set(build_compact_table(comparison).headings)


@pytest.mark.parametrize(
    ("ended_by", "change", "expected"),
    [
        ("end_of_load", None, "lasted to the end of the load, with the last throttle at 90 s"),
        ("lower_load", None, "ended at 90 s, when the load fell"),
        ("unknown", None, "ended at 90 s"),
        ("growth", None, "ended at 90 s, after on-demand growth"),
        ("auto_scaling", SCALING_STEPS[0], "ended at 90 s, after auto scaling took the table from 100 to 250 WCU"),
    ],
)
def test_a_throttling_period_names_what_ended_it(ended_by, change, expected):
    period = ThrottlingPeriod(5, 90, {"": 7}, ended_by, change)
    assert list_throttling_descriptions([period]) == [f"began at 5 s and {expected}; throttles: the table 7"]


def test_only_the_largest_of_many_throttling_periods_are_described():
    counts = [1, 50, 2, 70, 60, 3]
    periods = [
        ThrottlingPeriod(10 * offset, 10 * offset + 5, {"": count}, "unknown") for offset, count in enumerate(counts)
    ]
    *descriptions, remainder = list_throttling_descriptions(periods)
    assert [text.split()[2] for text in descriptions] == ["10", "30", "40"]
    assert remainder == "3 more periods between 0 s and 55 s; throttles: 6"


@pytest.mark.parametrize(
    ("sent_at", "completed_at", "expected"),
    [
        (None, None, "not applied"),
        (10.01, None, "not complete when the run ended"),
        (45, 100, "sent late, at 45 s; complete at 100 s"),
    ],
)
def test_event_outcomes(sent_at, completed_at, expected):
    assert (
        describe_event(EventOutcome(10, DROP_INDEX, sent_at, completed_at)) == f"at 10 s, drop index ById: {expected}"
    )


def test_an_event_that_failed_is_listed_after_any_number_of_others():
    events = [EventOutcome(time, DROP_INDEX, time, time + 1) for time in range(30)]
    statements = list_load_statements(build_spike_result(events=[*events, EventOutcome(31, DROP_INDEX)]))
    texts = [statement.text for statement in statements if statement.label.startswith("Event")]
    assert texts[10:] == ["at 31 s, drop index ById: not applied.", "20 more completed."]


@pytest.mark.parametrize(
    ("before", "after", "expected"), [(0, 50, "to 50 RCU"), (50, 0, "from 50 RCU to no provisioned capacity")]
)
def test_capacity_on_demand_is_not_described_as_zero(before, after, expected):
    assert (
        describe_changes(CapacityChange(1, "event", "", "read", before, after))
        == f"UpdateTable took the table {expected}"
    )


def test_findings_about_burst_and_scaling_delays_are_in_every_view_of_a_run(render_run):
    text = render_run(build_spike_result(findings=DELAY_FINDINGS))
    assert all(finding.text in text for finding in DELAY_FINDINGS)


@pytest.mark.parametrize("owner", ["design", "comparison"])
def test_findings_about_burst_and_scaling_delays_are_in_every_view_of_a_comparison(render_comparison, owner):
    comparison = build_quiet_comparison()
    if owner == "design":
        comparison = replace_design(comparison, 0, findings=DELAY_FINDINGS)
    else:
        comparison = replace(comparison, findings=DELAY_FINDINGS)
    text = render_comparison(comparison)
    assert all(finding.text in text for finding in DELAY_FINDINGS)


def test_tiles_show_conflicts_and_lost_flows_only_if_there_are_any():
    tiles = {tile.label: (tile.text, tile.details) for tile in build_tiles(build_spike_result())}
    assert tiles["Transaction conflicts"] == ("10.0%", ["50 writes"])
    assert tiles["Flows lost"] == ("100", ["75% completed"])
    assert not {"Transaction conflicts", "Flows lost"} & {
        tile.label for tile in build_tiles(get_sample_result("healthy"))
    }


def test_the_progress_line_shows_conflicts_apart_from_throttles():
    counters = Counters()
    counters.writes.update(accepted=60, throttled=15, conflicted=25, rejected=100)
    aggregator = MetricsAggregator()
    aggregator.add_snapshot(IntervalSnapshot(0, counters))
    assert format_progress_line(aggregator, []).endswith("| accepted 60.0% | conflicts 25.0%")


def test_a_simulated_split_is_named_as_the_end_of_the_throttling(capsys):
    document = build_document(load=[{"for": "20s", "rate": 60}], readers={})
    document["emulator"]["split_after_seconds"] = 5
    comparison = compare_document(document)
    period = comparison.designs[0].result.throttling[-1]
    print_comparison(comparison)
    assert 5 <= period.end < 20
    assert f"ended at {period.end} s, after a partition split took ByState" in capsys.readouterr().out
