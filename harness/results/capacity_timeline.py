"""Computes the demand, the consumed capacity and the provisioned capacity of each interval of a run's timeline."""

from collections.abc import Callable

import numpy as np

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import CapacityHistory
from harness.results.run import CapacityRates

type CapacityByResource = dict[str, dict[str, CapacityRates]]


def _create_index_write_counter(aggregator: MetricsAggregator, name: str) -> Callable[[float, float], float]:
    """Return a function that gives the WCU which the emulator's index `name` consumed between two times.

    A response reports an index's units at the time of the table write, but a backlog consumes them later.
    """
    times = [time for time, _ in aggregator.emulator_samples]
    index_stats = (stats["indexes"].get(name) for _, stats in aggregator.emulator_samples)
    total_units = [stats["consumed"]["write"] if stats else 0.0 for stats in index_stats]
    return lambda start, end: float(np.diff(np.interp([start, end], times, total_units))[0])


def build_capacity_timeline(
    aggregator: MetricsAggregator, history: CapacityHistory, index_names: list[str], limit_factor: float
) -> list[CapacityByResource]:
    """Return the rates of each bucket of `aggregator`. `limit_factor` multiplies the provisioned units."""
    buckets = list(aggregator.iter_buckets())
    timeline: list[CapacityByResource] = [{} for _ in buckets]
    for resource in (BASE_TABLE, *index_names):
        for direction in DIRECTIONS:
            if not aggregator.totals.get_demand_units(direction, resource):
                continue
            count_index_writes = None
            if aggregator.emulator_samples and resource != BASE_TABLE and direction == "write":
                count_index_writes = _create_index_write_counter(aggregator, resource)
            for (start, end, bucket), rates_by_resource in zip(buckets, timeline, strict=True):
                if count_index_writes:
                    consumed_units = count_index_writes(start, end)
                else:
                    consumed_units = bucket.units.get_consumed_units(direction, resource)
                provisioned = history.get_mean_units((resource, direction), start, end)
                rates_by_resource.setdefault(resource, {})[direction] = CapacityRates(
                    demand=round(bucket.units.get_demand_units(direction, resource) / (end - start), 4),
                    retried=round(bucket.units.get_retried_units(direction, resource) / (end - start), 4),
                    consumed=round(consumed_units / (end - start), 4),
                    provisioned=provisioned and round(provisioned * limit_factor, 6),
                )
    return timeline
