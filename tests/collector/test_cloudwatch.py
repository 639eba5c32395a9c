import asyncio
import math
from datetime import UTC, datetime

import pytest
from aiobotocore.stub import AioStubber
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.aws.endpoint import resolve_endpoint
from harness.collector.clients import open_client, resolve_cloudwatch_endpoint
from harness.collector.cloudwatch import LOOKBACK_SECONDS, CloudWatchReader
from harness.errors import EndpointError
from harness.prometheus.builder import MetricsBuilder
from tests.support.scraping import MetricsPage

START_TIME = 1_800_000_000
TABLE_DESCRIPTION = {"TableName": "Things", "GlobalSecondaryIndexes": [{"IndexName": "ByState"}]}
THROTTLE_EVENTS_KEY = ("WriteThrottleEvents", "Things", "ByState")


def to_datetime(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class FakeCloudWatch:
    """Stores datapoints by (metric name, *dimension values), and returns one per page."""

    def __init__(self):
        self.datapoints = {}
        self.pages_before_failing = math.inf
        self.calls = []

    def get_paginator(self, _):
        return self

    async def paginate(self, MetricDataQueries, StartTime, EndTime):
        self.calls.append((len(MetricDataQueries), EndTime - StartTime))
        for query in MetricDataQueries:
            metric = query["MetricStat"]["Metric"]
            metric_key = (metric["MetricName"], *(dimension["Value"] for dimension in metric["Dimensions"]))
            for minute, value in self.datapoints.get(metric_key, {}).items():
                if StartTime <= to_datetime(minute) < EndTime:
                    self._count_page_or_fail()
                    result = {"Id": query["Id"], "Timestamps": [to_datetime(minute)], "Values": [value]}
                    yield {"MetricDataResults": [result]}
        self._count_page_or_fail()

    def _count_page_or_fail(self):
        self.pages_before_failing -= 1
        if self.pages_before_failing < 0:
            raise ConnectionError


def scrape_reader(reader):
    builder = MetricsBuilder("")
    reader.add_metrics(builder)
    return MetricsPage.from_builder(builder)


def get_throttle_event_count(reader):
    return scrape_reader(reader).get_value("throttle_events_total", index="ByState", direction="write")


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 7200),
            st.lists(st.tuples(st.integers(0, LOOKBACK_SECONDS // 60), st.integers(1, 1000)), max_size=3),
            st.sampled_from([math.inf, math.inf, 0, 2]),
        ),
        max_size=12,
    )
)
def test_each_event_is_counted_once_despite_late_data_and_failed_polls(steps):
    async def run_simulation():
        cloudwatch = FakeCloudWatch()
        now = START_TIME
        reader = CloudWatchReader(cloudwatch, TABLE_DESCRIPTION, 120, now)
        datapoints = cloudwatch.datapoints.setdefault(THROTTLE_EVENTS_KEY, {})
        for elapsed_seconds, late_events, pages_before_failing in [*steps, (0, [], math.inf)]:
            now += elapsed_seconds
            for minutes_late, count in late_events:
                minute = (now // 60 - minutes_late) * 60
                datapoints[minute] = datapoints.get(minute, 0) + count
            cloudwatch.pages_before_failing = pages_before_failing
            try:
                await reader.poll_metrics(now)
            except ConnectionError:
                continue
            assert get_throttle_event_count(reader) == sum(datapoints.values())

    asyncio.run(run_simulation())


def test_a_backward_clock_step_does_not_double_count_and_old_minutes_are_evicted():
    cloudwatch = FakeCloudWatch()
    cloudwatch.datapoints[THROTTLE_EVENTS_KEY] = {START_TIME + 60 * minute: 1 for minute in range(100)}
    reader = CloudWatchReader(cloudwatch, TABLE_DESCRIPTION, 120, START_TIME)
    for minute in (*range(100), 10, 99):
        asyncio.run(reader.poll_metrics(START_TIME + 60 * minute))
    assert get_throttle_event_count(reader) == 100
    datapoint_counts = [len(minute_series.values) for minute_series in reader._series_by_query.values()]
    assert max(datapoint_counts) == LOOKBACK_SECONDS // 60 + 1


def test_a_restart_creates_new_series_instead_of_increasing_counters():
    counter_identities = []
    for now in (START_TIME, START_TIME + 300):
        reader = CloudWatchReader(FakeCloudWatch(), TABLE_DESCRIPTION, 120, now)
        asyncio.run(reader.poll_metrics(now))
        counter_identities.append(
            {identity for identity in scrape_reader(reader).series_keys if identity[0].endswith("_total")}
        )
    assert counter_identities[0]
    assert not counter_identities[0] & counter_identities[1]


def test_consumed_capacity_uses_the_last_complete_minute_or_is_nan():
    cloudwatch = FakeCloudWatch()
    provisioned_table = TABLE_DESCRIPTION | {"ProvisionedThroughput": {"WriteCapacityUnits": 50}}
    cloudwatch.datapoints["ConsumedWriteCapacityUnits", "Things"] = {START_TIME - 180: 6000, START_TIME - 60: 30}
    cloudwatch.datapoints["ProvisionedWriteCapacityUnits", "Things"] = {START_TIME - 600: 200, START_TIME - 300: 50}
    reader = CloudWatchReader(cloudwatch, provisioned_table, 120, START_TIME)
    labels = {"index": "", "direction": "write"}
    asyncio.run(reader.poll_metrics(START_TIME + 10))
    assert scrape_reader(reader).get_value("consumed_units_per_second", **labels) == 100
    assert scrape_reader(reader).get_value("consumed_capacity_units_total", **labels) == 6030
    assert scrape_reader(reader).get_value("provisioned_capacity_units", **labels) == 50
    asyncio.run(reader.poll_metrics(START_TIME + 70))
    assert math.isnan(scrape_reader(reader).get_value("consumed_units_per_second", **labels))


def test_metric_queries_are_batched_at_500_per_request():
    cloudwatch = FakeCloudWatch()
    indexes = [{"IndexName": f"i{number}"} for number in range(50)]
    cloudwatch.datapoints["WriteThrottleEvents", "Things", "i49"] = {START_TIME: 7}
    reader = CloudWatchReader(cloudwatch, TABLE_DESCRIPTION | {"GlobalSecondaryIndexes": indexes}, 120, START_TIME)
    asyncio.run(reader.poll_metrics(START_TIME))
    assert [query_count for query_count, _ in cloudwatch.calls] == [500, 13 + 51 * 12 - 500]
    assert scrape_reader(reader).get_value("throttle_events_total", index="i49", direction="write") == 7


def test_pagination_is_followed_and_an_incomplete_response_is_rejected():
    def build_response(status, minutes_ago, **extra_fields):
        datapoints = {"Timestamps": [to_datetime(START_TIME - 60 * minutes_ago)], "Values": [5.0]}
        return {"MetricDataResults": [{"Id": "m0", "StatusCode": status, **datapoints}], **extra_fields}

    async def run_simulation():
        async with open_client(resolve_endpoint("http://127.0.0.1:9"), "cloudwatch", 1) as client:
            reader = CloudWatchReader(client, TABLE_DESCRIPTION, 120, START_TIME)
            with AioStubber(client) as stub:
                stub.add_response("get_metric_data", build_response("PartialData", 1, NextToken="more"))
                stub.add_response("get_metric_data", build_response("Complete", 2))
                await reader.poll_metrics(START_TIME)
                for status in ("PartialData", "InternalError", "Forbidden"):
                    stub.add_response("get_metric_data", build_response(status, 3))
                    with pytest.raises(EndpointError, match=status):
                        await reader.poll_metrics(START_TIME)
        return scrape_reader(reader).get_total("throttled_requests_total")

    assert asyncio.run(run_simulation()) == 10


@pytest.mark.parametrize(
    ("host", "variables", "expected"),
    [
        ("aws", {}, "https://monitoring.us-east-1.amazonaws.com"),
        ("https://dynamodb.eu-west-1.amazonaws.com", {}, "https://monitoring.eu-west-1.amazonaws.com"),
        ("aws", {"AWS_ENDPOINT_URL_DYNAMODB": "http://127.0.0.1:8000"}, None),
        ("http://127.0.0.1:8000", {}, None),
        ("http://db.example:8000", {}, None),
        ("http://127.0.0.1:8000", {"AWS_ENDPOINT_URL": "https://elsewhere.example"}, None),
        ("http://127.0.0.1:8000", {"AWS_ENDPOINT_URL_CLOUDWATCH": "http://127.0.0.1:5000"}, "http://127.0.0.1:5000"),
        ("http://db.example:4566", {"AWS_ENDPOINT_URL": "http://db.example:4566"}, "http://db.example:4566"),
    ],
)
def test_the_aws_cloudwatch_endpoint_is_selected_only_for_a_table_on_aws(host, variables, expected, monkeypatch):
    """The endpoints are only resolved; no request is sent."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    endpoint = resolve_cloudwatch_endpoint(resolve_endpoint(host), None)
    assert (endpoint and endpoint.url) == expected
