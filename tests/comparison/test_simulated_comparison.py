import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from harness.comparison.ranking import rank_designs
from harness.errors import ConfigurationError
from harness.results.comparison import MetricRange
from tests.comparison.scenarios import build_provisioned, compare_designs, to_design_metrics, write_events_scenario

# Limits a tenth of the real ones keep these runs short.
LOW_LIMITS = {"partition_write_units": 100, "index_buffer_units": 200}
WARM_THROUGHPUT = {"WarmThroughput": {"WriteUnitsPerSecond": 4000}}


def write_sharded_scenario(directory, shard_count, **overrides):
    sections = {
        "table": WARM_THROUGHPUT,
        "index": WARM_THROUGHPUT,
        "emulator": LOW_LIMITS,
        "probes": {"share": 0.1},
    } | overrides
    return write_events_scenario(directory, "news#{shard}", values={"shard": {"shard": shard_count}}, **sections)


@pytest.fixture(scope="module")
def comparisons(tmp_path_factory):
    scenario_file = write_events_scenario(tmp_path_factory.mktemp("twice"), emulator=LOW_LIMITS, probes={"share": 0.1})
    return [compare_designs(scenario_file, "default", "default", rate=150) for _ in range(2)]


def test_a_design_compared_with_itself_ties(comparisons):
    assert [(design.name, design.rank, design.tied_with) for design in comparisons[0].designs] == [
        ("default", 1, ["default (2)"]),
        ("default (2)", 1, ["default"]),
    ]


def test_same_seeds_give_identical_metrics(comparisons):
    assert len({msgspec.json.encode(comparison.designs) for comparison in comparisons}) == 1


def test_overload_metrics_match_calculated_values(comparisons):
    # 150 arrive each second and 100 leave. A bucket of 100 and a buffer of 200 fill in 6 s, and empty in 2 s.
    design = comparisons[0].designs[0]
    assert design.accepted_share == pytest.approx(1300 / 1500, abs=0.01)
    assert design.first_throttle_s == pytest.approx(6, abs=1)
    assert design.drain_s == pytest.approx(2, abs=1)
    assert design.lag_p99_ms == pytest.approx(2000, rel=0.15)
    assert (comparisons[0].goals_from, comparisons[0].winners) == ("defaults", [])
    assert comparisons[0].verdict.startswith("No design meets")


def test_drain_time_is_extrapolated_for_a_backlog_left_after_the_run(tmp_path):
    scenario_file = write_events_scenario(
        tmp_path, table=build_provisioned(1000), index=build_provisioned(2), probes={"share": 0}
    )
    comparison = compare_designs(scenario_file, seeds=[1])
    (design,) = comparison.designs
    assert design.drain_s == pytest.approx((500 - 2 * 11) / 2, rel=0.05)
    assert (
        "Insufficient capacity: at the peak ByTopic as a whole needs 50 write units a second, and has 2; "
        "provision more."
    ) in design.advice
    # Every write was accepted, but with no probes the lag is not known.
    assert (design.accepted_share, design.passed) == (1, False)


def test_an_invalid_run_never_passes(tmp_path):
    scenario_file = write_events_scenario(tmp_path, emulator={"memory_limit_mb": 0.1, "throttle": False}, goals={})
    (design,) = compare_designs(scenario_file, seeds=[1]).designs
    assert (design.valid, design.passed) == (False, False)


@pytest.fixture(scope="module")
def baseline(comparisons):
    return to_design_metrics(comparisons[0].designs[0])


def copy_design(design, name, **metric_ranges):
    spread = {metric: MetricRange(*sorted(values)) for metric, values in metric_ranges.items()}
    means = {metric: sum(values) / 2 for metric, values in metric_ranges.items()}
    return replace(design, name=name, spread=design.spread | spread, **means)


def test_throttled_design_does_not_win_on_lag_or_cost(baseline):
    throttled_design = copy_design(
        baseline, "throttled", accepted_share=(0.5, 0.5), lag_p99_ms=(5, 5), cost_per_million=(0.1, 0.1)
    )
    assert rank_designs([throttled_design, baseline], [], []).ranks == {"default": 1, "throttled": 2}


@given(shares=st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=6))
def test_design_with_significantly_lower_accepted_share_never_ranks_first(baseline, shares):
    designs = [copy_design(baseline, str(offset), accepted_share=pair) for offset, pair in enumerate(shares)]
    ranking = rank_designs(designs, [], [])
    assert sorted(design.name for design in ranking.designs) == [design.name for design in designs]
    best = max(designs, key=lambda design: design.accepted_share)
    assert ranking.ranks[best.name] == 1
    for design in designs:
        if design.spread["accepted_share"].high < best.spread["accepted_share"].low - 0.005:
            assert ranking.ranks[design.name] > 1


def test_dropping_writes_ranks_below_retrying_them(baseline):
    result = replace(baseline.result, writes=replace(baseline.result.writes, retried=900, given_up=0))
    retrying_design = replace(copy_design(baseline, "retrying", accepted_share=(0.4, 0.4)), result=result)
    assert rank_designs([baseline, retrying_design], [], []).ranks == {"retrying": 1, "default": 2}


def test_overlapping_value_ranges_tie_and_the_next_rank_is_skipped(baseline):
    share_ranges = {"a": (0.6, 0.8), "worst": (0.1, 0.2), "b": (0.75, 0.9)}
    designs = [copy_design(baseline, name, accepted_share=pair) for name, pair in share_ranges.items()]
    ranking = rank_designs(designs, [], [])
    assert ranking.ranks == {"a": 1, "b": 1, "worst": 3}
    assert [ranking.get_ties(design.name) for design in ranking.designs] == [["b"], ["a"], []]


def test_the_recommended_shard_count_passes_and_one_fewer_does_not(tmp_path):
    scenario_file = write_sharded_scenario(tmp_path, 2)
    search = compare_designs(scenario_file, seeds=[1], shard_rate=280).shard_search
    assert search.shards == 3
    assert search.text.startswith("3 shards are the fewest with which")
    assert compare_designs(scenario_file, seeds=[1], rate=280, shards=3).designs[0].passed
    assert not compare_designs(scenario_file, seeds=[1], rate=280, shards=2).designs[0].passed


def test_shard_search_reports_a_non_partition_limit(tmp_path):
    scenario_file = write_sharded_scenario(tmp_path, 4, index={"OnDemandThroughput": {"MaxWriteRequestUnits": 60}})
    search = compare_designs(scenario_file, seeds=[1], rate=120).shard_search
    assert (search.shards, search.limit.kind, search.limit.resource) == (None, "maximum", "ByTopic")


def test_shard_search_reports_a_goal_that_no_shard_count_meets(tmp_path):
    scenario_file = write_sharded_scenario(tmp_path, 2, goals={"cost_per_million": 0.1})
    search = compare_designs(scenario_file, seeds=[1]).shard_search
    assert search.shards is None
    assert "cost per million arrivals is $1.25" in search.text


def test_skipped_shard_search_is_the_last_note(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.comparison.builder._MAX_AUTO_SEARCH_ARRIVALS", 0)
    comparison = compare_designs(write_sharded_scenario(tmp_path, 2), seeds=[1], seconds=2)
    assert comparison.shard_search is None
    assert comparison.findings[-1].code == "shard_search_skipped"
    assert comparison.notes == [finding.text for finding in comparison.findings]


def test_races_between_arrivals_are_run_at_full_scale_and_rank_the_designs(tmp_path):
    query_step = {"query": {"index": "ByTopic", "key": {"topic": "{id}"}}, "missing": [{"count": "lost"}]}
    delayed_design = {
        "flows": {
            "publish": {"steps": [{"put": {"id": "{id}", "topic": "{id}", "at": "x"}}, {"wait": "2s"}, query_step]}
        }
    }
    sections = {
        "goals": {"counters": {"lost": 0}},
        "designs": {"immediate": None, "delayed": delayed_design},
        "probes": {"share": 0},
    }
    comparison = compare_designs(
        write_events_scenario(tmp_path, "{id}", steps=[query_step], **sections), seeds=[1], rate=100, seconds=35
    )
    assert comparison.scale == 1
    assert [(design.name, design.passed) for design in comparison.designs] == [("delayed", True), ("immediate", False)]
    assert comparison.designs[1].counters["lost"] == pytest.approx(0.035 * 3500, rel=0.25)


def test_long_load_is_scaled_down_without_spurious_throttles(tmp_path):
    poll = {"every": "30s", "query": {"index": "ByTopic", "key": {"topic": "news"}, "limit": 20}}
    comparison = compare_designs(
        write_events_scenario(tmp_path, readers={"poll": poll}), seeds=[1], rate=850, seconds=1800
    )
    (design,) = comparison.designs
    assert comparison.scale < 0.01
    assert (design.passed, design.accepted_share, design.readers["poll"].served_share) == (True, 1, 1)
    assert design.cost_per_million == pytest.approx(2 * 0.625, rel=0.001)


def test_load_too_large_to_simulate_is_rejected(tmp_path):
    with pytest.raises(ConfigurationError, match="shorten --time"):
        compare_designs(write_events_scenario(tmp_path), rate=1e6, seconds=86_400)


@pytest.mark.parametrize(
    ("rates", "expected_period"),
    [([1, 5, 5, 1], (10, 30)), ([[1, 5], [5, 1]], (10, 10)), ([5, 1, [1, 5], 5], (30, 40)), ([5], (0, 10))],
)
def test_peak_period_is_the_last_interval_at_the_highest_rate(tmp_path, rates, expected_period):
    scenario_file = write_events_scenario(tmp_path, load=[{"for": "10s", "rate": rate} for rate in rates])
    assert scenario_file.resolve().load_profile.find_peak_period() == expected_period
