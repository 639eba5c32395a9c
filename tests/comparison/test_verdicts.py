"""A comparison's verdict depends neither on the scale nor on probes."""

import pytest

from tests.comparison.scenarios import build_provisioned, compare_designs, write_events_scenario

LOAD = [{"for": "20s", "rate": 500}]
UNINDEXED_PUT = {"put": {"id": "{id}"}}


def build_rare_flows(*steps):
    return {"common": {"weight": 999, "steps": [UNINDEXED_PUT]}, "rare": {"weight": 1, "steps": list(steps)}}


@pytest.mark.parametrize("scale", [None, 0.02, 1])
@pytest.mark.parametrize(("lag", "passed"), [("100ms", True), ("2s", False)])
def test_a_goal_on_rare_index_writes_has_one_verdict_at_any_scale(tmp_path, scale, lag, passed):
    flows = build_rare_flows({"put": {"id": "{id}", "topic": "{id}", "at": "x"}})
    scenario_file = write_events_scenario(tmp_path, flows=flows, load=LOAD, emulator={"lag": lag})
    (design,) = compare_designs(scenario_file, scale=scale, seeds=[1]).designs
    assert design.passed == passed
    assert all(check.is_measured for check in design.checks)


def test_a_rare_counted_event_is_not_missed_by_scaling(tmp_path):
    scenario_file = write_events_scenario(
        tmp_path, flows=build_rare_flows(UNINDEXED_PUT, {"count": "lost"}), load=LOAD, goals={"counters": {"lost": 0}}
    )
    comparison = compare_designs(scenario_file, scale=0.01, seeds=[1])
    assert [check.code for check in comparison.designs[0].checks] == ["limit_exceeded"]
    assert "scale_raised" in [finding.code for finding in comparison.findings]


def test_a_design_needs_no_read_capacity_for_probes(tmp_path):
    reader = {"rate": 2, "query": {"index": "ByTopic", "key": {"topic": "none"}}}
    scenario_file = write_events_scenario(
        tmp_path, table=build_provisioned(100, 5), index=build_provisioned(100, 5), readers={"lookup": reader}
    )
    assert compare_designs(scenario_file).winners == ["default"]


def test_design_with_no_op_writes_neither_passes_nor_ranks_first(tmp_path):
    flows = {"publish": {"steps": [{"put": {"id": "{id}", "topic": "news", "at": "x", "body": {"pad": 9000}}}]}}
    designs = {"repeated": {"values": {"id": {"uniform": [1, 50]}}}, "distinct": None}
    comparison = compare_designs(write_events_scenario(tmp_path, flows=flows, designs=designs), rate=200, seeds=[1])
    assert [(design.name, design.passed) for design in comparison.designs] == [("distinct", False), ("repeated", False)]
    assert [finding.code for finding in comparison.designs[1].findings] == ["ineffective_writes"]
