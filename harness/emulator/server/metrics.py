"""Renders the emulator's Prometheus metrics. `index` is empty for the table itself.

gsi_emulator_requests_total                   table
gsi_emulator_writes_accepted_total            table
gsi_emulator_unprocessed_entries_total        table
gsi_emulator_throttled_requests_total         table, index, reason
gsi_emulator_items                            table, index
gsi_emulator_partitions                       table, index
gsi_emulator_buffer_units                     table, index                        global indexes only
gsi_emulator_consumed_capacity_units_total    table, index, partition, direction  read or write
gsi_emulator_partition_throttles_total        table, index, partition
gsi_emulator_backlog_units                    table, index, partition             global indexes only
gsi_emulator_true_lag_seconds                 table, index, partition             a histogram; global indexes only
gsi_emulator_partition_limit_units            direction
gsi_emulator_memory_bytes
gsi_emulator_cpu_seconds_total
"""

import time
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from harness.dynamodb.throughput import DIRECTIONS
from harness.emulator.model.indexes import EmulatedGlobalIndex
from harness.emulator.model.table import EmulatedTable
from harness.emulator.service import Emulator

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LAG_BUCKET_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)

_TABLE_LABELS = ["table"]
_INDEX_LABELS = [*_TABLE_LABELS, "index"]
_PARTITION_LABELS = [*_INDEX_LABELS, "partition"]


def render_metrics(emulator: Emulator, now: float) -> bytes:
    return generate_latest(_EmulatorCollector(emulator, now))


def _create_counter(name: str, help_text: str, labels: list[str]) -> CounterMetricFamily:
    return CounterMetricFamily(f"gsi_emulator_{name}", help_text, labels=labels)


def _create_gauge(name: str, help_text: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gsi_emulator_{name}", help_text, labels=labels)


class _EmulatorCollector(Collector):
    def __init__(self, emulator: Emulator, now: float) -> None:
        self._emulator = emulator
        self._tables = emulator.get_tables(now)

    def collect(self) -> list[Metric]:
        return [
            *self._collect_process_metrics(),
            *self._collect_request_metrics(),
            *self._collect_capacity_metrics(),
            *self._collect_replication_metrics(),
        ]

    def _collect_process_metrics(self) -> Iterator[Metric]:
        settings = self._emulator.settings
        limit = _create_gauge(
            "partition_limit_units", "Capacity units a second that one partition serves.", ["direction"]
        )
        limit.add_metric(["read"], settings.partition_read_units * settings.scale)
        limit.add_metric(["write"], settings.partition_write_units * settings.scale)
        memory = _create_gauge(
            "memory_bytes", "Estimated memory of the stored items, which the memory limit applies to.", []
        )
        memory.add_metric([], self._emulator.context.memory_used)
        cpu = _create_counter("cpu_seconds", "CPU time of the emulator's process.", [])
        cpu.add_metric([], time.process_time())
        yield from (limit, memory, cpu)

    def _collect_request_metrics(self) -> Iterator[Metric]:
        requests = _create_counter("requests", "Read and write requests.", _TABLE_LABELS)
        accepted_writes = _create_counter("writes_accepted", "Items put, updated or deleted.", _TABLE_LABELS)
        unprocessed = _create_counter(
            "unprocessed_entries", "Throttled batch entries returned as unprocessed.", _TABLE_LABELS
        )
        for table in self._tables:
            requests.add_metric([table.name], table.request_count)
            accepted_writes.add_metric([table.name], table.writes_accepted)
            unprocessed.add_metric([table.name], table.unprocessed_count)
        yield from (requests, accepted_writes, unprocessed)

    def _collect_capacity_metrics(self) -> Iterator[Metric]:
        items = _create_gauge("items", "Items or index entries stored.", _INDEX_LABELS)
        partitions = _create_gauge("partitions", "Partitions.", _INDEX_LABELS)
        throttled_requests = _create_counter(
            "throttled_requests", "Throttled requests, by their true reason.", [*_INDEX_LABELS, "reason"]
        )
        consumed_units = _create_counter(
            "consumed_capacity_units", "Capacity units consumed.", [*_PARTITION_LABELS, "direction"]
        )
        partition_throttles = _create_counter(
            "partition_throttles", "Throttled requests and unprocessed batch entries.", _PARTITION_LABELS
        )
        for table in self._tables:
            resources: dict[str, EmulatedTable | EmulatedGlobalIndex] = {
                "": table,
                **{gsi.name: gsi for gsi in table.global_indexes},
            }
            for index_name, resource in resources.items():
                labels = [table.name, index_name]
                items.add_metric(labels, resource.store.row_count)
                partitions.add_metric(labels, len(resource.throughput.partitions))
                for reason, count in resource.throughput.throttle_counts.items():
                    throttled_requests.add_metric([*labels, reason], count)
                for partition in resource.throughput.partitions:
                    partition_throttles.add_metric([*labels, partition.name], partition.throttle_count)
                    for direction, units in zip(DIRECTIONS, partition.consumed_units, strict=True):
                        consumed_units.add_metric([*labels, partition.name, direction], units)
        yield from (items, partitions, throttled_requests, consumed_units, partition_throttles)

    def _collect_replication_metrics(self) -> Iterator[Metric]:
        buffer = _create_gauge(
            "buffer_units", "Backlog of an index at which table writes are throttled.", _INDEX_LABELS
        )
        backlog = _create_gauge("backlog_units", "Write units waiting for the index's capacity.", _PARTITION_LABELS)
        lag = HistogramMetricFamily(
            "gsi_emulator_true_lag_seconds",
            "Time from a table write to its index entry's change.",
            labels=_PARTITION_LABELS,
        )
        for table in self._tables:
            for index in table.global_indexes:
                buffer.add_metric([table.name, index.name], index.replication.buffer_units)
                for partition in index.throughput.partitions:
                    labels = [table.name, index.name, partition.name]
                    backlog.add_metric(labels, partition.backlog_units)
                    histogram = partition.lag_histogram
                    counts = histogram.get_cumulative_counts(LAG_BUCKET_BOUNDS)
                    buckets = [(str(bound), count) for bound, count in zip(LAG_BUCKET_BOUNDS, counts, strict=True)]
                    lag.add_metric(labels, [*buckets, ("+Inf", histogram.count)], histogram.total_seconds)
        yield from (buffer, backlog, lag)
