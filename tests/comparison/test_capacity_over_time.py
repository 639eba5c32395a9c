"""Tests of comparisons in which auto scaling, events, splits or burst capacity decide the outcome."""

import pytest

from harness import compare_results
from harness.cli.main import main
from harness.comparison.key_design import describe_key_designs
from harness.comparison.max_rate import estimate_max_rate
from harness.comparison.scaling import choose_design_scale, choose_scale
from harness.results.storage import save_json
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.simulation.runner import simulate_scenario
from tests.comparison.scenarios import build_load, build_provisioned, compare_designs, write_events_scenario

NO_INDEX = {"GlobalSecondaryIndexes": [], "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}]}
DROP_INDEX = {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "ByTopic"}}]}
ON_DEMAND = {"BillingMode": "PAY_PER_REQUEST"}
COMPLETION_GOAL = {"completed_share": 0.99}


def build_policy(max_capacity, min_capacity=5):
    return {"write": {"min_capacity": min_capacity, "max_capacity": max_capacity, "target_utilization": 0.5}}


def build_events(*updates_by_time):
    return [{"at": f"{seconds}s", "update_table": update} for seconds, update in updates_by_time]


def write_table_scenario(directory, write_units, **sections):
    sections = {"goals": COMPLETION_GOAL} | sections
    return write_events_scenario(directory, table=NO_INDEX | build_provisioned(write_units, 5), **sections)


def get_finding_codes(record):
    return [finding.code for finding in record.findings]


@pytest.mark.parametrize(
    ("sections", "expected_rate", "expected_kind"),
    [
        ({"auto_scaling": {"table": build_policy(9000)}}, 9000, "max_capacity"),
        ({"auto_scaling": {"table": build_policy(90_000)}}, 40_000, "quota"),
        (
            {"auto_scaling": {"table": build_policy(50)}, "events": build_events((0, build_provisioned(80)))},
            80,
            "provisioned",
        ),
        # An event takes 120 s, and the peak ends at 600 s.
        ({"events": build_events((470, build_provisioned(700)))}, 700, "provisioned"),
        ({"events": build_events((490, build_provisioned(700)))}, 5, "provisioned"),
        ({"events": build_events((400, build_provisioned(700)), (410, build_provisioned(900)))}, 700, "provisioned"),
        ({"events": build_events((0, ON_DEMAND))}, 4000, "partition"),
    ],
)
def test_max_rate_is_that_of_the_table_at_the_end_of_the_peak(tmp_path, sections, expected_rate, expected_kind):
    scenario_file = write_table_scenario(tmp_path, 5, load=build_load((300, 2), (300, 100), (300, 2)), **sections)
    estimate = estimate_max_rate(scenario_file.resolve(), [1], verify=False)
    assert (estimate.rate, estimate.limit.kind) == (pytest.approx(expected_rate), expected_kind)


def test_auto_scaling_does_not_lift_the_limit_of_a_hot_key(tmp_path):
    auto_scaling = {"table": build_policy(9000), "indexes": {"ByTopic": build_policy(9000)}}
    capacity = build_provisioned(5)
    scenario = write_events_scenario(tmp_path, table=capacity, index=capacity, auto_scaling=auto_scaling).resolve()
    estimate = estimate_max_rate(scenario, [1])
    assert (estimate.rate, estimate.limit.kind, estimate.limit.resource) == (1000, "partition", "ByTopic")


def test_a_dropped_index_does_not_limit_the_rate(tmp_path):
    scenario_file = write_events_scenario(tmp_path, load=build_load((300, 10)), events=build_events((0, DROP_INDEX)))
    assert estimate_max_rate(scenario_file.resolve(), [1]).rate == pytest.approx(4000)


def test_an_added_index_limits_the_rate(tmp_path):
    index = write_events_scenario(tmp_path).resolve().table.to_dict()["GlobalSecondaryIndexes"][0]
    update = {
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in ("topic", "at")],
        "GlobalSecondaryIndexUpdates": [{"Create": index}],
    }
    scenario_file = write_events_scenario(
        tmp_path, table=NO_INDEX, load=build_load((300, 10)), events=build_events((0, update))
    )
    estimate = estimate_max_rate(scenario_file.resolve(), [1])
    assert (estimate.rate, estimate.limit.resource) == (1000, "ByTopic")


def test_an_on_demand_table_starts_with_twice_its_first_stage(tmp_path):
    scenario_file = write_events_scenario(tmp_path, table=NO_INDEX, load=build_load((60, 3500), (60, 6000)))
    assert estimate_max_rate(scenario_file.resolve(), [1]).rate == pytest.approx(8000)


@pytest.fixture(scope="module")
def spike_file(tmp_path_factory):
    designs = {
        "slow": None,
        "capped": {"auto_scaling": {"table": build_policy(6)}},
        "late": {"auto_scaling": None, "events": build_events((120, build_provisioned(20)))},
    }
    return write_table_scenario(
        tmp_path_factory.mktemp("spike"),
        5,
        load=build_load((60, 3), (240, 12)),
        auto_scaling={"table": build_policy(40_000)},
        emulator={"burst_seconds": 0, "scaling_alarm_seconds": 0, "update_table_seconds": 60},
        designs=designs,
    )


@pytest.fixture(scope="module")
def spike_designs(spike_file):
    return {design.name: design for design in compare_designs(spike_file, seeds=[1]).designs}


def test_slow_auto_scaling_is_told_to_scale_ahead(spike_designs):
    design = spike_designs["slow"]
    # It starts at 6 WCU. Minutes 2 and 3 raise the alarm, and 12 WCU apply 60 s later.
    assert design.lost_flows == pytest.approx((12 - 6) * 180, rel=0.05)
    advice = " ".join(design.advice)
    assert "the table needs 12 WCU and goes from 6 to" in advice
    assert "Auto scaling ends the throttling at 4 min" in advice
    assert "Scale ahead" in advice
    assert "provision more" not in advice
    assert "raise the max_capacity" not in advice


def test_max_capacity_is_blamed_only_if_it_is_the_limit(spike_designs):
    advice = " ".join(spike_designs["capped"].advice)
    assert "needs 12 write units a second, and has 6; raise the max_capacity" in advice
    assert "Scale ahead" not in advice


def test_a_late_event_is_told_to_be_sent_earlier(spike_designs):
    design = spike_designs["late"]
    assert design.lost_flows == pytest.approx((12 - 5) * (180 - 60), rel=0.05)
    assert design.load_cost == pytest.approx(
        ((5 * 180 + 20 * 120) * 0.00065 + (5 * 180 + 1000 * 120) * 0.00013) / 3600, rel=0.01
    )
    assert "Send that event at least 2 min" in design.advice[1]
    assert "provision more" not in " ".join(design.advice)


def test_scaling_steps_match_those_at_full_scale(tmp_path):
    scenario_file = write_table_scenario(
        tmp_path,
        5,
        load=build_load((60, 15), (330, 70)),
        auto_scaling={"table": build_policy(40_000)},
        emulator={"burst_seconds": 0, "scaling_alarm_seconds": 0, "update_table_seconds": 0},
    )
    (design,) = compare_designs(scenario_file, seeds=[1]).designs
    steps = [change for change in design.result.capacity_changes if change.cause == "auto_scaling"]
    assert design.result.target.scale < 0.2
    # From 30 WCU, every two saturated minutes double the capacity.
    assert [step.time for step in steps] == [180, 300]
    assert [step.after for step in steps] == pytest.approx([60, 120], rel=0.04)


@pytest.mark.parametrize(
    ("seconds", "peak_rate", "expected_factor", "expected_codes"),
    [(300, 5000, None, []), (1200, 5000, 0.02, []), (7200, 5000, None, ["splits_unresolved"]), (1200, 3000, None, [])],
)
def test_scale_resolves_splits_or_warns(tmp_path, seconds, peak_rate, expected_factor, expected_codes):
    scenario = write_events_scenario(tmp_path, table=NO_INDEX, load=build_load((seconds, peak_rate))).resolve()
    estimate = estimate_max_rate(scenario, [1], verify=False)
    shared_scale = choose_scale([(scenario, estimate)])
    scale = choose_design_scale(scenario, estimate, shared_scale, is_fixed=False)
    assert scale.factor == (expected_factor or shared_scale.factor)
    assert [finding.code for finding in scale.design_findings] == expected_codes


def test_a_long_load_from_a_tiny_capacity_stays_small_and_warns(tmp_path):
    load = build_load((600, 2), (7200, 20_000))
    scenario = write_table_scenario(tmp_path, 5, load=load, auto_scaling={"table": build_policy(40_000)}).resolve()
    estimate = estimate_max_rate(scenario, [1], verify=False)
    scale = choose_design_scale(scenario, estimate, choose_scale([(scenario, estimate)]), is_fixed=False)
    assert scale.factor * scenario.load_profile.arrival_count < 310_000
    assert [finding.code for finding in scale.design_findings] == ["capacity_unresolved"]


def test_advice_says_that_a_split_ends_the_throttling(tmp_path):
    key_schema = [{"AttributeName": "topic", "KeyType": "HASH"}, {"AttributeName": "id", "KeyType": "RANGE"}]
    attributes = [{"AttributeName": name, "AttributeType": "S"} for name in ("topic", "id")]
    table = NO_INDEX | {"KeySchema": key_schema, "AttributeDefinitions": attributes}
    scenario_file = write_events_scenario(tmp_path, table=table, load=build_load((1200, 1400)))
    advice = " ".join(compare_designs(scenario_file, seeds=[1]).advice)
    assert "A partition split ends the throttling at 10 min" in advice
    assert "cannot raise that limit" not in advice


def test_verdict_names_its_dependence_on_burst_and_delays(tmp_path):
    designs = {
        "burst": None,
        "just-in-time": {"events": build_events((0, build_provisioned(20)))},
        "ample": {"table": build_provisioned(20)},
    }
    load = build_load((150, 1), (60, 10))
    scenario_file = write_table_scenario(tmp_path, 5, load=load, designs=designs)
    comparison = compare_designs(scenario_file, "burst", "ample", seeds=[1])
    assert comparison.verdict.endswith("The pass of burst depends on burst capacity, which AWS does not guarantee.")
    comparison = compare_designs(scenario_file, "just-in-time", "ample", seeds=[1], emulator={"burst_seconds": 0})
    assert "The verdict on just-in-time depends on the delays of scaling" in comparison.verdict
    assert all(design.passed for design in comparison.designs)


def test_scaled_cost_bills_readers_only_while_the_table_is_on_demand(tmp_path):
    capacity = build_provisioned(500, 5)
    scenario_file = write_events_scenario(
        tmp_path,
        table=capacity,
        index=capacity,
        load=build_load((480, 50)),
        events=build_events((0, ON_DEMAND)),
        readers={"poll": {"every": "10s", "query": {"index": "ByTopic", "key": {"topic": "news"}, "limit": 1}}},
        goals={},
        prices={"as_of": "today", "million_reads": 1e6, "million_writes": 0},
    )
    (design,) = compare_designs(scenario_file, seeds=[1], scale=0.05).designs
    assert design.result.target.scale == 0.05
    # The switch takes 120 s. After it, 36 reads cost half a unit each, at a dollar a unit.
    assert design.load_cost == pytest.approx(18, rel=0.05)
    assert design.cost_per_million == pytest.approx(18 / 24_000 * 1e6, rel=0.05)


def test_flat_load_warns_of_unused_events_and_auto_scaling(spike_file):
    comparison = compare_designs(spike_file, "slow", "late", seeds=[1], seconds=30)
    assert {"scaled_from_start", "events_after_load"} <= set(get_finding_codes(comparison))


def test_auto_scaling_on_an_endpoint_is_rejected_before_any_design_runs(spike_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("harness.comparison.locust_runner.run_load_test", lambda *_, **__: pytest.fail("a design ran"))
    options = ["--design=late", "--design=slow", "-H", "http://127.0.0.1:1", f"--out={tmp_path / 'out'}"]
    assert main(["compare", str(spike_file.path), *options]) == 2
    assert "auto_scaling runs only in a simulation" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_saved_results_keep_auto_scaling_and_events(spike_file, tmp_path):
    paths = [tmp_path / name / "result.json" for name in ("slow", "late")]
    for path in paths:
        path.parent.mkdir()
        save_json(path, simulate_scenario(spike_file.resolve(path.parent.name), duration=200, rate=1))
    comparison = compare_results(paths, jobs=1)
    assert {design.name: design.max_rate for design in comparison.designs} == {"slow": 40_000, "late": 20}


def test_descriptions_name_the_capacity_differences_of_the_example():
    scenario_file = ScenarioFile.read(find_scenario("auto_scaling"))
    texts = describe_key_designs([scenario_file.resolve(name) for name in scenario_file.designs])
    assert ["Auto scaling: 100 to 12,000 WCU" in text for text in texts] == [True, True, False, False]
    assert ["Events: at 4 min" in text for text in texts] == [False, True, False, False]
    assert texts[3] == "Capacity: on demand, warmed to 8,000 WCU for the table and ByCustomer."
