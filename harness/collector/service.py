"""Runs the collector: validates its options, serves metrics until a signal arrives, and then deletes its canaries."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Thread
from typing import Any

from harness.aws.endpoint import Endpoint, describe_table, format_boto_error, resolve_endpoint
from harness.aws.item_deletion import delete_marked_items
from harness.aws.journal import Journal, JournalHeader, format_cleanup_command
from harness.aws.tables import validate_existing_table
from harness.aws.transport.sdk_client import instrument_client
from harness.collector import canary, cloudwatch, health
from harness.collector.canary_items import CanaryItemFactory, PendingCanaries
from harness.collector.clients import AsyncioTransport, open_client, resolve_cloudwatch_endpoint
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Json
from harness.engine.run_id import generate_run_id
from harness.errors import CleanupError, ConfigurationError, EndpointError, HarnessError
from harness.processes import get_termination_signals, terminate_at_stdin_eof
from harness.prometheus.builder import MetricsBuilder
from harness.prometheus.server import MetricsServer
from harness.text import escape_control_characters

_SECONDS_PER_DAY = 86_400
_MAX_MESSAGE_LENGTH = 600
_MIN_BILLABLE_CANARY_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class CollectorOptions:
    """The options of `gsi-harness collect`, with durations in seconds."""

    host: str
    table: str
    metrics_host: str
    metrics_port: int
    no_cloudwatch: bool
    cloudwatch_url: str | None
    cloudwatch_every: float
    cloudwatch_delay: float
    allow_writes: bool
    allow_streams: bool
    canary_key: list[str]
    canary_every: float
    canary_timeout: float
    exit_with_stdin: bool


def _log_message(message: str) -> None:
    line = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {escape_control_characters(message)}"
    # A closed terminal must not prevent the deletion of the canaries.
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


def _format_daily_cost(endpoint: Endpoint, dollars: float, interval: float) -> str:
    cost = f"{max(dollars * _SECONDS_PER_DAY / interval, 0.01):.2f} USD a day"
    return cost if endpoint.is_billable else f"{cost} if this were AWS"


def _format_poll_error(error: Exception, endpoint_name: str) -> str:
    return format_boto_error(error, endpoint_name)[:_MAX_MESSAGE_LENGTH]


def run_collector(options: CollectorOptions) -> None:
    """Serve the metrics of `options.table` until the process receives SIGINT or a termination signal."""
    endpoint = resolve_endpoint(options.host)
    description = describe_table(endpoint, options.table)
    asyncio.run(_Collector(options, endpoint, description).run())


class _Collector:
    def __init__(self, options: CollectorOptions, endpoint: Endpoint, description: Json) -> None:
        self._options = options
        self._endpoint = endpoint
        self._description = description
        self._exit_stack = AsyncExitStack()
        self._metric_sources: list[tuple[str, Callable[[MetricsBuilder], None]]] = []
        self._stop_event = asyncio.Event()

    async def run(self) -> None:
        options = self._options
        endpoint = self._endpoint
        cloudwatch_endpoint = None
        if not options.no_cloudwatch:
            cloudwatch_endpoint = resolve_cloudwatch_endpoint(endpoint, options.cloudwatch_url)
        if not (cloudwatch_endpoint or options.allow_writes):
            reason = "--no-cloudwatch is set" if options.no_cloudwatch else f"{endpoint.url} has no CloudWatch"
            raise ConfigurationError(
                f"nothing to collect: {reason}; pass --cloudwatch-url, or --allow-writes for canaries"
            )
        self._install_stop_handlers()
        async with self._exit_stack as exit_stack:
            loop = asyncio.get_running_loop()
            # The metrics are rendered on the event loop, so that no counter changes during a scrape.
            server = MetricsServer.start(
                options.metrics_host,
                options.metrics_port,
                lambda: asyncio.run_coroutine_threadsafe(self._render_metrics(), loop).result(),
            )
            exit_stack.push_async_callback(asyncio.to_thread, server.close)
            account = f", account {endpoint.get_account_label()}" if endpoint.is_billable else ""
            lines = [
                f"Serving metrics of {options.table} at {server.url}",
                f"Table: at {endpoint.url}, region {endpoint.region}{account}",
                await self._start_cloudwatch(cloudwatch_endpoint) if cloudwatch_endpoint else "CloudWatch: not read",
                await self._start_canaries() if options.allow_writes else "Canaries: none; nothing is written",
            ]
            print("\n".join(map(escape_control_characters, lines)), flush=True)
            await self._stop_event.wait()

    def _install_stop_handlers(self) -> None:
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, *get_termination_signals()):
            loop.add_signal_handler(signal_number, self._stop_event.set)
        if self._options.exit_with_stdin:
            Thread(target=terminate_at_stdin_eof, daemon=True).start()

    async def _render_metrics(self) -> bytes:
        builder = MetricsBuilder("", table=self._options.table)
        for prefix, add_metrics in self._metric_sources:
            builder.prefix = prefix
            add_metrics(builder)
        return b"".join(builder.render_families())

    def _register_source_health(self, source: str, interval: float) -> health.SourceHealth:
        source_health = health.SourceHealth(source, interval, time.monotonic, _log_message)
        self._metric_sources.append((health.METRIC_PREFIX, source_health.add_metrics))
        return source_health

    def _start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._exit_stack.callback(asyncio.create_task(coroutine).cancel)

    async def _open_client(self, endpoint: Endpoint, service: str, max_attempts: int) -> Any:
        return await self._exit_stack.enter_async_context(open_client(endpoint, service, max_attempts))

    async def _start_cloudwatch(self, endpoint: Endpoint) -> str:
        """Poll CloudWatch at `endpoint` once, start polling in the background, and return a summary line."""
        options = self._options
        interval = options.cloudwatch_every
        if endpoint.is_billable and interval < cloudwatch.SECONDS_PER_MINUTE:
            raise ConfigurationError(
                "--cloudwatch-every must be at least 1m: there is one datapoint per minute, and each poll is billed"
            )
        cloudwatch_client = await self._open_client(endpoint, "cloudwatch", max_attempts=2)
        dynamodb_client = await self._open_client(self._endpoint, "dynamodb", max_attempts=1)
        reader = cloudwatch.CloudWatchReader(
            cloudwatch_client, self._description, options.cloudwatch_delay, time.time()
        )
        try:
            await reader.poll_metrics(time.time())
        # A server that is not CloudWatch can return any response, for which botocore can raise any exception.
        except Exception as error:
            raise EndpointError(_format_poll_error(error, f"CloudWatch at {endpoint.url}")) from error
        self._metric_sources.append((cloudwatch.METRIC_PREFIX, reader.add_metrics))
        source_health = self._register_source_health("cloudwatch", interval)

        async def poll_forever() -> None:
            while True:
                await asyncio.sleep(interval)
                # Indexes can be created or deleted. If DescribeTable fails, CloudWatch is still polled.
                with suppress(Exception):
                    description = (await dynamodb_client.describe_table(TableName=options.table))["Table"]
                    reader.queries = list(cloudwatch.build_metric_queries(description))
                try:
                    await reader.poll_metrics(time.time())
                except Exception as error:
                    source_health.record_failure(type(error).__name__, _format_poll_error(error, endpoint.url))
                else:
                    source_health.record_success()

        self._start_background_task(poll_forever())
        cost = _format_daily_cost(endpoint, len(reader.queries) * cloudwatch.DOLLARS_PER_METRIC, interval)
        return f"CloudWatch: {len(reader.queries)} metrics every {interval:g} s, about {cost}"

    async def _start_canaries(self) -> str:
        """Check that canaries can be written and deleted safely, start writing them, and return a summary line."""
        options = self._options
        endpoint = self._endpoint
        interval = options.canary_every
        if endpoint.is_billable and interval < _MIN_BILLABLE_CANARY_INTERVAL_SECONDS:
            raise ConfigurationError("--canary-every must be at least 1s, unless the endpoint is on this machine")
        table = validate_existing_table(endpoint, self._description, options.allow_streams)
        schema = TableSchema.parse(table.to_definition())
        item_factory = CanaryItemFactory(schema, options.canary_key)
        header = JournalHeader.from_description(endpoint, options.table, self._description, generate_run_id())
        # Check the permission to delete before anything is written. If it is granted, this delete's condition fails.
        delete_marked_items(endpoint, header.table, header.run, [schema.extract_key(item_factory.create_item())])

        pending = PendingCanaries(schema, Journal.create(header))
        self._exit_stack.callback(self._delete_canaries, pending)
        client = await self._open_client(endpoint, "dynamodb", max_attempts=1)
        transport = AsyncioTransport(instrument_client(client))
        self._exit_stack.push_async_callback(transport.shut_down)
        source_health = self._register_source_health("canary", interval)
        runner = canary.CanaryRunner(transport.scheduler, item_factory, pending, source_health, options.canary_timeout)
        self._metric_sources.append((canary.METRIC_PREFIX, runner.add_metrics))
        # The first request is sent in the next iteration of the event loop, after the cost has been printed.
        runner.start(interval)
        canary_cost = canary.estimate_canary_cost(item_factory, header.run, options.canary_timeout)
        cost = _format_daily_cost(endpoint, canary_cost, interval)
        return f"Canaries: one item every {interval:g} s, marked as run {header.run}, up to {cost}"

    def _delete_canaries(self, pending: PendingCanaries) -> None:
        header = pending.journal_header
        try:
            delete_marked_items(self._endpoint, header.table, header.run, pending.keys.values())
            pending.keys.clear()
        except HarnessError as error:
            leftover_message = f"up to {len(pending.keys)} canary items are left in {self._options.table}"
            raise CleanupError(f"{error}; {leftover_message}. Run: {format_cleanup_command(header)}") from None
        finally:
            pending.close()
