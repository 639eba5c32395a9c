"""Prices a load from the units that it consumed and from the history of its table's capacity."""

from collections import defaultdict

import msgspec

from harness.dynamodb.messages import PROBE_LABEL, UNMEASURED_LABEL
from harness.dynamodb.prices import Prices
from harness.dynamodb.throttles import BASE_TABLE
from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import CapacityHistory
from harness.measure.counters import Counters, merge_counts
from harness.scenario.model.scenario import Scenario

SECONDS_PER_HOUR = 3600


class CostBreakdown(msgspec.Struct, frozen=True, kw_only=True):
    """Costs in US dollars, by category."""

    table_writes: float = 0.0
    index_writes: float = 0.0
    reads: float = 0.0
    probes: float = 0.0
    preload: float = 0.0
    cleanup: float = 0.0
    """The scan that counts duplicates, or the removal of the test items from an existing table."""
    provisioned_hours: float = 0.0
    warm_throughput: float = 0.0
    backfill: float = 0.0
    """The writes that fill an index which an event adds to an on-demand table."""

    @property
    def total(self) -> float:
        return sum(self.get_components().values())

    def multiply(self, factor: float) -> CostBreakdown:
        return CostBreakdown(**{name: dollars * factor for name, dollars in self.get_components().items()})

    def get_components(self) -> dict[str, float]:
        """Return the nonzero components by field name."""
        return {name: dollars for name, dollars in msgspec.structs.asdict(self).items() if dollars}


def get_workload_units(counters: Counters, direction: str, resource: str | None = None) -> float:
    """Return the capacity units that flows and readers consumed, without probes and unmeasured requests."""
    other_units = sum(
        counters.get_consumed_units(direction, resource, label) for label in (PROBE_LABEL, UNMEASURED_LABEL)
    )
    return counters.get_consumed_units(direction, resource) - other_units


def compute_load_cost(counters: Counters, prices: Prices) -> CostBreakdown:
    """Return the on-demand cost of the flows, readers and probes in `counters`."""
    table_units = get_workload_units(counters, "write", BASE_TABLE)
    return CostBreakdown(
        table_writes=prices.get_request_cost(0, table_units),
        index_writes=prices.get_request_cost(0, get_workload_units(counters, "write") - table_units),
        reads=prices.get_request_cost(get_workload_units(counters, "read"), 0),
        probes=prices.get_request_cost(counters.get_consumed_units("read", label=PROBE_LABEL), 0),
    )


def compute_on_demand_cost(aggregator: MetricsAggregator, history: CapacityHistory, prices: Prices) -> CostBreakdown:
    """Return the cost of the requests that were served while the table was on demand."""
    components: dict[str, float] = defaultdict(float)
    for second, counters in aggregator.units_by_billing_period.items():
        share = history.get_on_demand_share(second, second + 1)
        merge_counts(components, compute_load_cost(counters, prices).multiply(share).get_components())
    return CostBreakdown(**components)


def compute_capacity_cost(history: CapacityHistory, prices: Prices, seconds: float) -> float:
    """Return the cost of the provisioned capacity in the first `seconds` of the load, prorated by the second."""
    periods = history.iter_periods(0, seconds)
    return sum(prices.get_hourly_cost(units) * (end - start) for start, end, units in periods) / SECONDS_PER_HOUR


def compute_warming_cost(aggregator: MetricsAggregator, scenario: Scenario) -> float:
    """Return the charges for the warm throughput of the table's creation, and of the events that were sent."""
    sent_count = sum(outcome.sent_at is not None for outcome in aggregator.event_outcomes)
    return scenario.effective_prices.get_warm_throughput_cost(*scenario.get_table_definitions()[: sent_count + 1])


def compute_backfill_cost(
    aggregator: MetricsAggregator, history: CapacityHistory, scenario: Scenario, preload_units: float = 0.0
) -> float:
    """Return the cost of filling the indexes that events added, if the table was then on demand.

    Only the emulator reports those writes. For another target this is an upper bound: an entry is no larger than its
    item, and each item was written by the preload, which consumed `preload_units` of the table, or by the load.
    """
    write_units = 0.0
    for event, outcome in zip(scenario.events, aggregator.event_outcomes, strict=False):
        end_time = outcome.completed_at or aggregator.elapsed_seconds + 1
        if outcome.sent_at is None or not history.get_on_demand_share(outcome.sent_at, end_time):
            continue
        for index in event.update_table.created_indexes:
            if history.backfill_units is not None:
                write_units += history.backfill_units.get(index.IndexName, 0)
                continue
            buckets = [bucket for start, _, bucket in aggregator.iter_buckets() if start < end_time]
            write_units += preload_units + sum(
                bucket.units.get_consumed_units("write", BASE_TABLE) for bucket in buckets
            )
    return scenario.effective_prices.get_request_cost(0, write_units)
