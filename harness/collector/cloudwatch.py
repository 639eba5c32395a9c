"""Converts a table's one-minute CloudWatch datapoints into counters that count each event once.

CloudWatch publishes a datapoint late, may increase it afterwards, and publishes none for an idle minute. So every poll
fetches the last LOOKBACK_SECONDS again, and a counter rises only by a datapoint's increase since the previous poll.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched, product
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Json
from harness.errors import EndpointError
from harness.prometheus.builder import OPERATIONS, THROTTLE_CAUSES, MetricsBuilder

METRIC_PREFIX = "gsi_cloudwatch_"
DOLLARS_PER_METRIC = 0.01 / 1000
"""The price of GetMetricData per requested metric, in us-east-1."""
SECONDS_PER_MINUTE = 60
LOOKBACK_SECONDS = 15 * SECONDS_PER_MINUTE

_MAX_BACKFILL_SECONDS = 24 * 60 * SECONDS_PER_MINUTE
_MAX_QUERIES_PER_REQUEST = 500
_OTHER_OPERATIONS = ("TransactGetItems", "ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction")
_CONSUMED_FAMILY, _PROVISIONED_FAMILY = "consumed_capacity_units", "provisioned_capacity_units"
_HELP_TEXTS = {
    "throttled_requests": "ThrottledRequests: requests to the table that were throttled, whichever index caused it.",
    "throttle_events": "ReadThrottleEvents and WriteThrottleEvents.",
    "throttle_events_by_cause": "Throttle events by the limit that was reached.",
    _CONSUMED_FAMILY: "ConsumedReadCapacityUnits and ConsumedWriteCapacityUnits.",
    _PROVISIONED_FAMILY: "The latest ProvisionedReadCapacityUnits and ProvisionedWriteCapacityUnits.",
}


@dataclass(frozen=True)
class MetricQuery:
    metric_name: str
    """The metric's name in CloudWatch."""
    family: str
    """The name of the Prometheus metric family. The remaining fields are its labels."""
    index: str | None = None
    direction: str | None = None
    cause: str | None = None
    operation: str | None = None

    @property
    def labels(self) -> dict[str, str]:
        labels = {"index": self.index, "direction": self.direction, "cause": self.cause, "operation": self.operation}
        return {name: value for name, value in labels.items() if value is not None}

    def to_metric_stat(self, table_name: str) -> Json:
        dimensions = {"TableName": table_name, "GlobalSecondaryIndexName": self.index, "Operation": self.operation}
        metric = {
            "Namespace": "AWS/DynamoDB",
            "MetricName": self.metric_name,
            "Dimensions": [{"Name": name, "Value": value} for name, value in dimensions.items() if value],
        }
        return {
            "Metric": metric,
            "Period": SECONDS_PER_MINUTE,
            "Stat": "Average" if self.family == _PROVISIONED_FAMILY else "Sum",
        }


def build_metric_queries(description: Json) -> Iterator[MetricQuery]:
    """Yield the queries for the table whose DescribeTable output is `description`."""
    for operation in (*OPERATIONS, *_OTHER_OPERATIONS):
        yield MetricQuery("ThrottledRequests", "throttled_requests", operation=operation)
    index_names = [index["IndexName"] for index in description.get("GlobalSecondaryIndexes", ())]
    for index, direction in product((BASE_TABLE, *index_names), DIRECTIONS):
        direction_title = direction.title()
        yield MetricQuery(f"{direction_title}ThrottleEvents", "throttle_events", index, direction)
        for cause in THROTTLE_CAUSES:
            yield MetricQuery(
                f"{direction_title}{cause}ThrottleEvents", "throttle_events_by_cause", index, direction, cause
            )
        yield MetricQuery(f"Consumed{direction_title}CapacityUnits", _CONSUMED_FAMILY, index, direction)
        # DescribeTable reports 0 provisioned units for an on-demand table.
        if description.get("ProvisionedThroughput", {}).get("WriteCapacityUnits"):
            yield MetricQuery(f"Provisioned{direction_title}CapacityUnits", _PROVISIONED_FAMILY, index, direction)


@dataclass
class _MinuteSeries:
    total: float = 0.0
    values: dict[int, float] = field(default_factory=dict)
    """The datapoints that may be fetched again, keyed by the Unix time at which their minute starts."""

    def record_value(self, minute: int, value: float) -> None:
        increase = value - self.values.get(minute, 0.0)
        if increase >= 0:
            self.total += increase
            self.values[minute] = value


def _floor_to_minute(timestamp: float) -> int:
    return int(timestamp // SECONDS_PER_MINUTE * SECONDS_PER_MINUTE)


class CloudWatchReader:
    """Polls one table's metrics. A minute counts as complete `delay` seconds after its end. `now` is a Unix time."""

    def __init__(self, client: Any, description: Json, delay: float, now: float) -> None:
        self.queries = list(build_metric_queries(description))
        self._client = client
        self._table_name = description["TableName"]
        self._delay = delay
        self._start_minute = self._fetch_start_minute = _floor_to_minute(now) - LOOKBACK_SECONDS
        self._series_by_query: dict[MetricQuery, _MinuteSeries] = {}
        self._last_complete_minute: int | None = None

    async def poll_metrics(self, now: float) -> None:
        """Fetch the recent datapoints and update the counters. A failed poll changes none; the next one backfills."""
        self._last_complete_minute = None
        current_minute = _floor_to_minute(now)
        start = max(self._fetch_start_minute, current_minute - _MAX_BACKFILL_SECONDS)
        queries = self.queries
        datapoints: dict[MetricQuery, dict[int, float]] = {}
        for batch in batched(queries, _MAX_QUERIES_PER_REQUEST, strict=False):
            datapoints |= await self._fetch_datapoints(batch, start, current_minute + SECONDS_PER_MINUTE)

        # If the clock steps backwards, evicted minutes must not be fetched and counted again.
        self._fetch_start_minute = max(start, current_minute - LOOKBACK_SECONDS)
        self._last_complete_minute = _floor_to_minute(now - self._delay) - SECONDS_PER_MINUTE
        self._series_by_query = {query: self._series_by_query.get(query) or _MinuteSeries() for query in queries}
        for query, minute_series in self._series_by_query.items():
            for minute, value in datapoints.get(query, {}).items():
                if minute >= start:
                    minute_series.record_value(minute, value)
            if query.family == _PROVISIONED_FAMILY:
                minute_series.values |= datapoints.get(query, {})
            minute_series.values = {
                minute: value for minute, value in minute_series.values.items() if minute >= self._fetch_start_minute
            }

    async def _fetch_datapoints(
        self, queries: Sequence[MetricQuery], start: int, end: int
    ) -> dict[MetricQuery, dict[int, float]]:
        queries_by_id = {f"m{query_index}": query for query_index, query in enumerate(queries)}
        pages = self._client.get_paginator("get_metric_data").paginate(
            MetricDataQueries=[
                {"Id": query_id, "MetricStat": query.to_metric_stat(self._table_name)}
                for query_id, query in queries_by_id.items()
            ],
            StartTime=datetime.fromtimestamp(start, UTC),
            EndTime=datetime.fromtimestamp(max(end, start + SECONDS_PER_MINUTE), UTC),
        )
        datapoints: dict[MetricQuery, dict[int, float]] = defaultdict(dict)
        async for page in pages:
            for result in page["MetricDataResults"]:
                query = queries_by_id[result["Id"]]
                status = result.get("StatusCode", "Complete")
                if status != "Complete" and not (status == "PartialData" and page.get("NextToken")):
                    raise EndpointError(f"GetMetricData returned the status {status} for {query.metric_name}")
                for timestamp, value in zip(result.get("Timestamps", ()), result.get("Values", ()), strict=True):
                    datapoints[query][_floor_to_minute(timestamp.timestamp())] = value
        return datapoints

    def add_metrics(self, builder: MetricsBuilder) -> None:
        # A restart counts the lookback period again. The label `since` starts new series, so that Prometheus does not
        # treat that as an increase.
        since = f"{datetime.fromtimestamp(self._start_minute, UTC):%Y-%m-%dT%H:%MZ}"
        for query, minute_series in self._series_by_query.items():
            help_text = _HELP_TEXTS[query.family]
            if query.family == _PROVISIONED_FAMILY:
                latest_minute = max(minute_series.values, default=0)
                builder.add_gauge(query.family, help_text, minute_series.values.get(latest_minute), **query.labels)
                continue
            builder.add_counter(query.family, help_text, minute_series.total, **query.labels, since=since)
            if query.family == _CONSUMED_FAMILY:
                units = minute_series.values.get(self._last_complete_minute or 0)
                help_text = "Capacity consumed in the latest complete minute; NaN if CloudWatch has no point for it."
                units_per_second = None if units is None else units / SECONDS_PER_MINUTE
                builder.add_gauge("consumed_units_per_second", help_text, units_per_second, **query.labels)
