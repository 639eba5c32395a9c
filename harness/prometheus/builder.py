"""Build Prometheus metrics from Counters, for runs and for the collector's canaries.

The label `index` is empty for the base table.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import nan

import numpy as np
from numpy.typing import NDArray
from prometheus_client import generate_latest
from prometheus_client.core import Metric

from harness.dynamodb.messages import PROBE_LABEL, WRITE_OPERATIONS
from harness.dynamodb.throttles import BASE_TABLE, NO_REASON, UNATTRIBUTED, UNPROCESSED_REASON
from harness.dynamodb.throughput import DIRECTIONS
from harness.measure import histogram
from harness.measure.cost import get_workload_units
from harness.measure.counters import IMMEDIATE_OUTCOMES, WRITE_OUTCOMES, Counters
from harness.units import QUANTILES

THROTTLE_CAUSES = ("KeyRangeThroughput", "ProvisionedThroughput", "MaxOnDemandThroughput", "AccountLimit")
OPERATIONS = (*sorted(WRITE_OPERATIONS), "GetItem", "BatchGetItem", "Query", "Scan")
LAG_BUCKET_BOUNDS = (0.0, *(0.001 * 2**exponent for exponent in range(19)))
DURATION_BUCKET_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)

_BUCKET_EDGES = np.array([*histogram.EDGES, histogram.EDGES[-1]])

type _WeightedValues = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Values, and how many times each occurred."""


class _MetricFamily(Metric):
    def collect(self) -> list[Metric]:
        return [self]


class MetricsBuilder:
    """Collects samples into metric families. Each sample gets the value that `labels` has when it is added."""

    def __init__(self, prefix: str, **labels: str) -> None:
        self.prefix = prefix
        self.labels = labels
        self._families: dict[str, _MetricFamily] = {}

    def add_counter(self, name: str, help_text: str, value: float, /, **labels: str) -> None:
        self._add_sample("counter", name, help_text, "_total", value, labels)

    def add_gauge(self, name: str, help_text: str, value: float | None, /, **labels: str) -> None:
        """Add a gauge sample. A `value` of None, for a value that is not measured, is exported as NaN."""
        self._add_sample("gauge", name, help_text, "", value, labels)

    def add_quantiles(
        self, name: str, help_text: str, milliseconds: Mapping[str, float | None], /, **labels: str
    ) -> None:
        """Add a sample in seconds for each of QUANTILES. The type is summary: only that may have a `quantile` label."""
        for quantile_name, probability in QUANTILES.items():
            value_ms = milliseconds[quantile_name]
            seconds = None if value_ms is None else round(value_ms / 1000, 6)
            self._add_sample("summary", name, help_text, "", seconds, labels | {"quantile": str(probability)})

    def add_histogram(
        self, name: str, help_text: str, bounds: Sequence[float], weighted_values: _WeightedValues, /, **labels: str
    ) -> None:
        values, counts = weighted_values
        cumulative_counts = np.cumsum(np.bincount(np.searchsorted(bounds, values), counts, len(bounds) + 1)).tolist()
        for bound, count in zip((*map(str, bounds), "+Inf"), cumulative_counts, strict=True):
            self._add_sample("histogram", name, help_text, "_bucket", count, labels | {"le": bound})
        self._add_sample("histogram", name, help_text, "_count", cumulative_counts[-1], labels)
        self._add_sample("histogram", name, help_text, "_sum", float((values * counts).sum()), labels)

    def render_families(self) -> Iterator[bytes]:
        """Return an iterator that renders one family at a time in the text exposition format."""
        return map(generate_latest, self._families.values())

    def _add_sample(
        self, metric_type: str, name: str, help_text: str, suffix: str, value: float | None, labels: dict[str, str]
    ) -> None:
        name = self.prefix + name
        if name not in self._families:
            self._families[name] = _MetricFamily(name, help_text, metric_type)
        self._families[name].add_sample(name + suffix, self.labels | labels, nan if value is None else value)


def _to_arrays(counts: Mapping[int, int]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    return np.fromiter(counts, np.int64, len(counts)), np.fromiter(counts.values(), np.float64, len(counts))


def _compute_bucket_midpoints(bucket_counts: Mapping[int, int]) -> _WeightedValues:
    bucket_indexes, counts = _to_arrays(bucket_counts)
    return np.sqrt(_BUCKET_EDGES[bucket_indexes] * _BUCKET_EDGES[bucket_indexes + 1]), counts


def _compute_interval_midpoints(lag_intervals: Mapping[int, int]) -> _WeightedValues:
    """Return the midpoint of each lag interval: 0 if it starts at 0, and its lower end if it is right-censored."""
    encoded_intervals, counts = _to_arrays(lag_intervals)
    lower, upper = histogram.decode_interval(encoded_intervals)
    midpoints = np.where(
        upper == histogram.RIGHT_CENSORED, _BUCKET_EDGES[lower], (_BUCKET_EDGES[lower] + _BUCKET_EDGES[upper]) / 2
    )
    # A probe that ended without any observation is not counted.
    is_unobserved = encoded_intervals == histogram.encode_interval(0, None)
    return np.where(lower == 0, 0.0, midpoints), np.where(is_unobserved, 0.0, counts)


def _list_throttle_reasons(resource: str, operation: str) -> list[str]:
    """Return the reasons for which `resource` can throttle `operation`."""
    is_write = operation in WRITE_OPERATIONS
    if not is_write and resource != BASE_TABLE and (resource == UNATTRIBUTED or operation.endswith("GetItem")):
        return []
    prefix = ("Table" if resource == BASE_TABLE else "Index") + ("Write" if is_write else "Read")
    reasons = [*(f"{prefix}{cause}Exceeded" for cause in THROTTLE_CAUSES), NO_REASON]
    if (resource, operation) in ((UNATTRIBUTED, "BatchWriteItem"), (BASE_TABLE, "BatchGetItem")):
        reasons.append(UNPROCESSED_REASON)
    return reasons


def add_request_metrics(
    builder: MetricsBuilder, counters: Counters, index_names: Sequence[str], operations: Sequence[str] = OPERATIONS
) -> None:
    """Add the write, error, latency, throttle and capacity metrics of `counters`.

    Every possible series is added even at 0, because Prometheus sees no increase in a counter that first appears at 1.
    """
    help_text = "Items written, for each time sent."
    for outcome in WRITE_OUTCOMES:
        builder.add_counter("writes", help_text, counters.writes.get(outcome, 0), outcome=outcome)
    help_text = "Requests that failed for a cause other than a throttle, a conflict or their own condition."
    builder.add_counter("failed_requests", help_text, sum(counters.errors.values()))
    for operation in dict.fromkeys((*operations, *counters.latency)):
        durations = _compute_bucket_midpoints(counters.latency.get(operation, {}))
        help_text = "Time from sending a request to its response, probes included."
        builder.add_histogram(
            "request_duration_seconds", help_text, DURATION_BUCKET_BOUNDS, durations, operation=operation
        )
        help_text = "Throttled requests, by the index or table that caused them."
        for resource in dict.fromkeys((BASE_TABLE, *index_names, UNATTRIBUTED, *counters.throttled)):
            counts_by_reason = dict.fromkeys(_list_throttle_reasons(resource, operation), 0)
            counts_by_reason |= counters.throttled.get(resource, {}).get(operation, {})
            for reason, count in counts_by_reason.items():
                builder.add_counter(
                    "throttled_requests", help_text, count, index=resource, operation=operation, reason=reason
                )
    help_text = "Capacity units consumed, probes left out."
    for resource in (BASE_TABLE, *index_names):
        for direction in DIRECTIONS:
            units = get_workload_units(counters, direction, resource)
            builder.add_counter("consumed_capacity_units", help_text, units, index=resource, direction=direction)
        units = counters.get_consumed_units("read", resource, PROBE_LABEL)
        builder.add_counter("probe_capacity_units", "Read units consumed by probes.", units, index=resource)


def add_probe_metrics(builder: MetricsBuilder, counters: Counters, index: str, oldest_unseen_seconds: float) -> None:
    index_counters = counters.get_index_counters(index)
    help_text = "Queries sent immediately after a write, by outcome."
    for outcome in IMMEDIATE_OUTCOMES:
        count = index_counters.immediate.get(outcome, 0)
        builder.add_counter("immediate_reads", help_text, count, index=index, outcome=outcome)
    help_text = "The midpoint of each probe's lag interval: for heatmaps, too coarse for quantiles."
    lags = _compute_interval_midpoints(index_counters.brackets)
    builder.add_histogram("propagation_lag_seconds", help_text, LAG_BUCKET_BOUNDS, lags, index=index)
    help_text = "Age, at its last query, of the oldest probed write that the index does not show yet."
    builder.add_gauge("oldest_unseen_seconds", help_text, oldest_unseen_seconds, index=index)
