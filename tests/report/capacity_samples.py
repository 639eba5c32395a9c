"""Results and comparisons with a hand-built history of capacity, so that every expected value is known."""

from copy import deepcopy

from msgspec.structs import replace

from harness.measure.capacity_history import CapacityChange, EventOutcome, StartingCapacity
from harness.measure.cost import CostBreakdown
from harness.results.run import CapacityRates, ThrottlingPeriod
from tests.report.samples import get_sample_comparison, get_sample_result, replace_design

INTERVAL_SECONDS = 100
SCALING_STEPS = [
    CapacityChange(330.5, "auto_scaling", "", "write", 100, 250),
    CapacityChange(650, "auto_scaling", "", "write", 250, 900),
    CapacityChange(1100, "auto_scaling", "", "write", 900, 300),
]
SPLIT = CapacityChange(800, "split", "ByState", "partitions", 4, 5)
DROP_INDEX = {"GlobalSecondaryIndexUpdates": [{"Delete": {"IndexName": "ById"}}]}


def _build_timeline(template):
    """Return 20 minutes in which the table is asked for 500 WCU, plus 250 by retries, and consumes 400."""
    capacity = {
        "": {"write": CapacityRates(500, 250, 400, 100)},
        "ByState": {"write": CapacityRates(500, 250, 400, 700), "read": CapacityRates(5, 0, 5, 100)},
        "ById": {"write": CapacityRates(500, 250, 400, None)},
    }
    return [
        replace(template, start=start, seconds=INTERVAL_SECONDS, capacity=capacity, writes_retried=2500)
        for start in range(0, 1200, INTERVAL_SECONDS)
    ]


def build_spike_result(**changes):
    """Return a run of 400 flows, 100 of them lost, with auto scaling, an event, a split, retries and conflicts.

    Its flow and its reader send 1,000 requests; the other 500 stand for probes.
    """
    result = get_sample_result("model")
    flow = result.flows["open"]
    fields = {
        "timeline": _build_timeline(result.timeline[0]),
        "starting_capacity": {
            "": {"write": StartingCapacity(70, 100, 9000), "read": StartingCapacity(0, 10, 3000)},
            "ByState": {"write": StartingCapacity(700, 700, 0)},
        },
        "capacity_changes": sorted([*SCALING_STEPS, SPLIT], key=lambda change: change.time),
        "events": [EventOutcome(120, deepcopy(DROP_INDEX), 120.2, 180)],
        "throttling": [ThrottlingPeriod(30, 800, {"": 200, "ByState": 1300}, "split", SPLIT)],
        "drain_s": 803,
        "flows": {
            "open": replace(
                flow, completed=280, rejected=20, failed=100, requests=960, latency_ms=flow.latency_ms | {"p99": 16_000}
            )
        },
        "requests": replace(result.requests, total=1500, retried=200),
        "writes": replace(result.writes, attempted=600, accepted=280, rejected=100, throttled=170, conflicted=50),
        "cost": replace(result.cost, load=CostBreakdown(provisioned_hours=1.5, warm_throughput=4.08)),
    }
    return replace(result, **fields | changes)


def build_spike_comparison():
    """Return a comparison whose first design has the run of `build_spike_result`."""
    return replace_design(
        get_sample_comparison(),
        0,
        result=build_spike_result(),
        completed_share=0.751,
        lost_flows=1234,
        flow_latency_ms=16_100,
        conflict_share=0.123,
        retry_load=0.456,
        load_cost=5.5812,
        drain_s=804,
        spread={},
    )


def remove_capacity_history(result):
    """Return `result` as a version without capacity over time saved it."""
    timeline = [replace(interval, capacity={}, writes_retried=0, writes_conflicted=0) for interval in result.timeline]
    return replace(
        result,
        timeline=timeline,
        starting_capacity={},
        capacity_changes=[],
        throttling=[],
        drain_s=None,
        cost=replace(result.cost, load=None),
    )
