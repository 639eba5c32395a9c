"""Build the Prometheus metrics of a live run's capacity over time: provisioned units, their changes, and events."""

from collections import Counter
from itertools import product
from typing import get_args

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import CapacityHistory, ChangeCause
from harness.prometheus.builder import MetricsBuilder
from harness.results.builder import RunMetadata

_CHANGE_CAUSES = get_args(ChangeCause.__value__)
_CHANGE_QUANTITIES = (*DIRECTIONS, "partitions")


def add_capacity_metrics(builder: MetricsBuilder, aggregator: MetricsAggregator, metadata: RunMetadata) -> None:
    """Add the capacity metrics of a run. The counters of changes and events are added even at 0."""
    index_names = metadata.get_index_names(aggregator.totals)
    history = aggregator.get_capacity_history(metadata.scenario)
    _add_provisioned_units(builder, history, metadata)
    _add_change_counts(builder, history, index_names)
    _add_event_counts(builder, aggregator, len(metadata.scenario.events))
    if aggregator.emulator_samples:
        _add_applied_units(builder, aggregator, index_names)


def _add_provisioned_units(builder: MetricsBuilder, history: CapacityHistory, metadata: RunMetadata) -> None:
    help_text = "Provisioned units per second, times the emulator's scale. Absent on demand, or if unknown."
    for (resource, direction), units in history.get_final_units().items():
        if units:
            builder.add_gauge(
                "provisioned_capacity_units",
                help_text,
                units * metadata.limit_factor,
                index=resource,
                direction=direction,
            )


def _add_change_counts(builder: MetricsBuilder, history: CapacityHistory, index_names: list[str]) -> None:
    counts = Counter((change.resource, change.cause, change.quantity) for change in history.changes)
    help_text = "Changes of the provisioned read or write units, or of the number of partitions."
    for resource, cause, quantity in product((BASE_TABLE, *index_names), _CHANGE_CAUSES, _CHANGE_QUANTITIES):
        count = counts[resource, cause, quantity]
        builder.add_counter("capacity_changes", help_text, count, index=resource, cause=cause, quantity=quantity)


def _add_event_counts(builder: MetricsBuilder, aggregator: MetricsAggregator, event_count: int) -> None:
    outcomes = dict(enumerate(aggregator.event_outcomes, start=1))
    help_text = "1 once the event has reached the state. The scenario's events are numbered from 1."
    for event_number in range(1, event_count + 1):
        outcome = outcomes.get(event_number)
        times = (outcome.sent_at, outcome.completed_at) if outcome else (None, None)
        for state, time in zip(("sent", "completed"), times, strict=True):
            builder.add_counter("events", help_text, time is not None, event=str(event_number), state=state)


def _add_applied_units(builder: MetricsBuilder, aggregator: MetricsAggregator, index_names: list[str]) -> None:
    """Add the WCU that each index has applied. A response reports them earlier, when they enter the index's backlog.

    The emulator's own counter is read at scrape time, so it has no matching counter of seconds to give an exact rate.
    """
    sample_seconds, table_stats = aggregator.emulator_samples[-1]
    builder.add_counter("applied_seconds", "Seconds of the run that the applied write units cover.", sample_seconds)
    help_text = "Write units that an index of the embedded emulator has applied, including its backfill."
    for index in index_names:
        index_stats = table_stats["indexes"].get(index)
        units = index_stats["consumed"]["write"] if index_stats else 0
        builder.add_counter("applied_write_units", help_text, units, index=index)
