"""`completed_share` and `flow_latency` as thresholds and as goals."""

import pytest
from msgspec.structs import replace

from harness.comparison.goals import format_goals
from harness.comparison.sample_size import is_verdict_conclusive
from harness.emulator.settings import Settings
from harness.measure.counters import ActivityCounters, Counters
from harness.measure.histogram import EDGES, get_bucket_index
from harness.results.flow_limits import format_completed_share
from harness.results.run import ArrivalStats
from harness.results.thresholds import check_thresholds
from harness.scenario.model.thresholds import Thresholds
from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_capacity, build_index_spec, build_put_step, build_scenario, build_table_spec

COMPLETED_SHARE = {"completed_share": 0.99}
P99_LATENCY = {"flow_latency": {"p99": "1s"}}
BOTH_LIMITS = COMPLETED_SHARE | P99_LATENCY
SCENARIO = build_scenario(seconds=1)


@pytest.fixture(scope="module")
def build_result():
    template = simulate_design(SCENARIO)

    def build_result(counts_by_seconds, failed=0, rejected=0, dropped=0, scale=1):
        """Return a result in which the flows that did not fail took the keys of `counts_by_seconds`."""
        answered_count = sum(counts_by_seconds.values())
        latency = {get_bucket_index(seconds): count for seconds, count in counts_by_seconds.items()}
        flow = replace(template.flows["thing"], completed=answered_count - rejected, rejected=rejected, failed=failed)
        return replace(
            template,
            target=replace(template.target, scale=scale),
            arrivals=ArrivalStats(flow.finished_count + dropped, flow.finished_count, dropped),
            flows={"thing": flow},
            counts=Counters(activities={"thing": ActivityCounters(latency=latency)}),
        )

    return build_result


def check_limits(result, limits, scenario=SCENARIO):
    return check_thresholds(result, scenario, Thresholds.model_validate(limits))


@pytest.mark.parametrize(
    ("counts", "expected_code", "expected_value"),
    [
        ({"failed": 10}, "held", 0.99),
        ({"failed": 10, "rejected": 500}, "held", 0.99),
        ({"failed": 11}, "limit_exceeded", 990 / 1001),
        ({"failed": 10, "dropped": 1}, "lost_samples", 0.99),
    ],
)
def test_completed_share(build_result, counts, expected_code, expected_value):
    (check,) = check_limits(build_result({0.01: 990}, **counts), COMPLETED_SHARE)
    assert (check.code, check.value) == (expected_code, expected_value)


@pytest.mark.parametrize(
    ("counts_by_seconds", "counts", "expected_code", "expected_ms"),
    [
        ({0.01: 990, 5: 10}, {}, "held", 10),
        ({0.01: 989, 5: 11}, {}, "limit_exceeded", 5000),
        ({0.01: 990}, {"failed": 10}, "held", 10),
        ({0.01: 989, 5: 6}, {"failed": 5}, "limit_exceeded", 5000),
        ({0.01: 989}, {"failed": 11}, "limit_exceeded", None),
        ({}, {"failed": 5}, "limit_exceeded", None),
        ({0.01: 1000}, {"dropped": 10}, "held", 10),
        ({0.01: 1000}, {"dropped": 11}, "lost_samples", 10),
        ({0.01: 50}, {}, "held", 10),
        ({0.01: 299}, {"scale": 0.1}, "too_few_samples", 10),
        ({0.01: 300}, {"scale": 0.1}, "held", 10),
    ],
)
def test_flow_latency_counts_failed_and_dropped_flows_as_slowest(
    build_result, counts_by_seconds, counts, expected_code, expected_ms
):
    (check,) = check_limits(build_result(counts_by_seconds, **counts), P99_LATENCY)
    assert (check.code, check.value) == (expected_code, expected_ms and pytest.approx(expected_ms, rel=0.011))


def test_latency_above_the_limit_never_passes_by_rounding(build_result):
    upper_edge = EDGES[get_bucket_index(1) + 1]
    result = build_result({upper_edge - 0.001: 1000})
    limits = [{"flow_latency": {"p50": f"{upper_edge + offset:.4f}s"}} for offset in (-0.002, 0.001)]
    below_check, above_check = (check_limits(result, limit)[0] for limit in limits)
    assert (below_check.held, above_check.held) == (False, True)
    assert "resolution" in below_check.text


def test_limits_are_not_measured_without_flows(build_result):
    """A load of Python users starts no flow, whether or not its scenario defines any."""
    for result in (build_result({}), replace(build_result({}), flows={})):
        checks = check_limits(result, BOTH_LIMITS)
        assert [(check.code, "Python users" in check.text) for check in checks] == [("no_samples", True)] * 2


def test_each_flow_with_a_weight_has_its_own_latency_check():
    weights = {"common": 1, "rare": 1e-9, "disabled": 0}
    flows = {name: {"weight": weight, "steps": [build_put_step(), {"wait": "5s"}]} for name, weight in weights.items()}
    result = simulate_design(build_scenario(flows=flows, thresholds=P99_LATENCY))
    assert {check.subject: check.code for check in result.thresholds} == {"common": "held", "rare": "no_samples"}


def test_limits_apply_to_reads_but_not_to_a_load_that_is_all_rejected():
    read_step = {"get": {"key": {"id": "one"}}}
    rejected_step = build_put_step() | {"condition": {"id": {"exists": True}}}
    for step, expected_code in ((read_step, "held"), (rejected_step, "ineffective_writes")):
        result = simulate_design(build_scenario(step, thresholds=BOTH_LIMITS))
        assert [check.code for check in result.thresholds] == [expected_code] * 2


def test_retries_trade_latency_for_completion():
    def simulate_spike(retry):
        table = build_table_spec(build_index_spec(**build_capacity(200)), **build_capacity(50))
        load = [{"for": "10s", "rate": 100}, {"for": "20s", "rate": 10}]
        scenario = build_scenario(table=table, load=load, retry=retry, thresholds=BOTH_LIMITS)
        return simulate_design(scenario, settings=Settings(burst_seconds=1)).thresholds

    completion_check, latency_check = simulate_spike({"preset": "legacy"})
    assert (completion_check.code, latency_check.code) == ("held", "limit_exceeded")
    # The legacy waits add up to 12.75 s after eight retries, and to 25.55 s after nine.
    assert latency_check.value in (pytest.approx(12_750, rel=0.02), pytest.approx(25_550, rel=0.02))

    completion_check, latency_check = simulate_spike({"preset": "legacy", "deadline": "500ms"})
    assert completion_check.value == pytest.approx((500 + 50 + 200) / 1200, abs=0.05)
    assert latency_check.code == "limit_exceeded"
    assert "unbounded" in latency_check.text


@pytest.mark.parametrize("limits", [COMPLETED_SHARE, P99_LATENCY])
@pytest.mark.parametrize(
    ("flow_count", "failed_count", "is_conclusive"),
    [(310, 0, False), (2000, 0, True), (2000, 18, False), (2000, 22, False), (2000, 60, True)],
)
def test_scaled_verdict_is_conclusive_only_beyond_sampling_error(
    build_result, limits, flow_count, failed_count, is_conclusive
):
    result = build_result({0.01: flow_count - failed_count}, failed=failed_count, scale=0.1)
    assert is_verdict_conclusive([(result, check_limits(result, limits))], ["thing"]) == is_conclusive


@pytest.mark.parametrize(("clients", "retry_count", "is_conclusive"), [(1, 3, False), (1, 0, True), (100, 3, True)])
def test_pass_with_an_enlarged_quota_is_inconclusive(build_result, clients, retry_count, is_conclusive):
    result = build_result({0.01: 5000}, scale=0.001)
    result = replace(
        result,
        requests=replace(result.requests, retried=retry_count),
        resolved_scenario={"retry": {"preset": "standard", "clients": clients}},
    )
    assert is_verdict_conclusive([(result, check_limits(result, BOTH_LIMITS))], ["thing"]) == is_conclusive


def test_goal_text():
    goals = Thresholds.model_validate({"completed_share": 0.9999} | P99_LATENCY)
    assert format_goals(goals) == "at least 99.99% of flows completed; p99 flow latency at most 1.00 s"


@pytest.mark.parametrize(
    ("share", "expected_text"),
    [(0, "0%"), (0.8617, "86.1%"), (0.99899, "99.89%"), (0.999, "99.9%"), (0.999999, "99.9999%"), (1, "100%")],
)
def test_completed_share_is_not_rounded_up_to_its_limit(share, expected_text):
    assert format_completed_share(share) == expected_text
