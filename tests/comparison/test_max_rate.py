from math import inf

import pytest
from msgspec.structs import replace

from harness.comparison.max_rate import estimate_max_rate
from harness.simulation.emulator_settings import build_emulator_settings
from harness.simulation.runner import simulate_design
from tests.comparison.scenarios import build_provisioned, write_events_scenario

WARM_THROUGHPUT = {"WarmThroughput": {"WriteUnitsPerSecond": 40_000}}
DELAYED_DELETE_STEPS = [{"wait": "2h"}, {"delete": {}}]
POLL_QUERY = {"index": "ByTopic", "key": {"topic": "news"}, "limit": 20}


@pytest.mark.parametrize(
    ("sections", "expected_rate", "limit_type", "resource"),
    [
        ({}, 1000, "partition", "ByTopic"),
        ({"size": 3500}, 1000 / 4, "partition", "ByTopic"),
        ({"steps": DELAYED_DELETE_STEPS}, 1000 / 2, "partition", "ByTopic"),
        ({"topic": {"bucket": "1m"}}, 1000, "partition", "ByTopic"),
        ({"topic": {"choice": ["big", "{id}"], "weights": [1, 3]}}, 1000 / (0.25 + 0.75 / 4), "partition", "ByTopic"),
        ({"topic": "{id}", "index": WARM_THROUGHPUT}, 4000, "partition", ""),
        ({"topic": {"shard": 2}, "table": WARM_THROUGHPUT, "index": WARM_THROUGHPUT}, 2000, "partition", "ByTopic"),
        (
            {"topic": "{id}", "table": build_provisioned(500), "index": build_provisioned(5)},
            5,
            "provisioned",
            "ByTopic",
        ),
        ({"table": {"OnDemandThroughput": {"MaxWriteRequestUnits": 300}}}, 300, "maximum", ""),
        ({"size": 1500, "emulator": {"quota_units": 600}}, 300, "quota", ""),
    ],
)
def test_max_rate_matches_calculated_value(tmp_path, sections, expected_rate, limit_type, resource):
    estimate = estimate_max_rate(write_events_scenario(tmp_path, **sections).resolve(), [1])
    assert estimate.rate == pytest.approx(expected_rate, rel=0.05)
    assert (estimate.limit.kind, estimate.limit.resource, estimate.limit.direction) == (limit_type, resource, "write")


def test_skewed_keys_are_not_grouped_as_uniform_shards(tmp_path):
    scenario = write_events_scenario(
        tmp_path, "T{tenant}", values={"tenant": {"zipf": 3, "skew": 2}}, table=WARM_THROUGHPUT, index=WARM_THROUGHPUT
    )
    assert estimate_max_rate(scenario.resolve(), [1]).rate == pytest.approx(1000 * (1 + 1 / 4 + 1 / 9), rel=0.05)


def test_readers_consume_capacity_independently_of_the_arrival_rate(tmp_path):
    def estimate_with_poll_rate(rate):
        sections = {
            "table": build_provisioned(1000),
            "index": build_provisioned(1000, read_units=100),
            "steps": [{"query": POLL_QUERY}],
        }
        readers = {"poll": {"rate": rate, "query": POLL_QUERY}}
        return estimate_max_rate(write_events_scenario(tmp_path, readers=readers, **sections).resolve(), [1])

    # A page of 20 small entries costs half a unit.
    assert estimate_with_poll_rate(120).rate == pytest.approx((100 - 60) / 0.5, rel=0.05)
    assert estimate_with_poll_rate(300).rate == 0
    assert "readers take 150 a second" in estimate_with_poll_rate(300).limit.text


def test_max_rate_is_infinite_without_throttling(tmp_path):
    estimate = estimate_max_rate(write_events_scenario(tmp_path, emulator={"throttle": False}).resolve(), [1])
    assert (estimate.rate, estimate.limit) == (inf, None)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_backlog_grows_only_above_the_max_rate_of_a_seed(tmp_path, seed):
    scenario = write_events_scenario(tmp_path, {"shard": 5}, table=WARM_THROUGHPUT).resolve()
    rate = estimate_max_rate(scenario, [seed], verify=False).get_seed_rate(seed)
    settings = replace(build_emulator_settings(scenario, seed), scale=0.03, bucket_seconds=2)

    def measure_backlog(rate_ratio):
        result = simulate_design(
            scenario.with_load((rate * rate_ratio, 40)), seed=seed, settings=settings, probe_share=0
        )
        return result.emulator.stats["indexes"]["ByTopic"]["backlog_units"]

    assert measure_backlog(0.88) == 0 < measure_backlog(1.15)


@pytest.mark.parametrize(("writes_per_key", "expected_rate"), [(500, 100 / (1 - 150 / 500)), (40, None)])
def test_verification_lowers_the_max_rate_for_bursty_keys(tmp_path, writes_per_key, expected_rate):
    # Each key gets `writes_per_key` consecutive writes. A bucket of 100 units and a buffer of 50 absorb 40, not 500.
    sections = {"index": {"WarmThroughput": {"WriteUnitsPerSecond": 20_000}}}
    low_limits = {"partition_write_units": 100, "index_buffer_units": 50}
    topic = {"sequence": 0, "repeat": writes_per_key}
    estimate = estimate_max_rate(write_events_scenario(tmp_path, topic, emulator=low_limits, **sections).resolve(), [1])
    assert estimate.constraints[0].max_rate > 350
    assert estimate.rate == pytest.approx(expected_rate or estimate.constraints[0].max_rate, rel=0.1)
    assert ("uneven" in estimate.limit.text) == bool(expected_rate)
