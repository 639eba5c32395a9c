"""Serve the Prometheus metrics of a live run.

The exporter can share an event loop with a worker, where any time that it blocks is added to the latency of every
pending response. So the metrics are rendered at most once per second of the run, in short steps with pauses between.
"""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from threading import Lock
from typing import Self

from harness.measure import histogram
from harness.measure.aggregator import MetricsAggregator
from harness.measure.counters import Counters
from harness.measure.estimates import QuantilesMs, estimate_quantiles
from harness.prometheus.builder import MetricsBuilder
from harness.prometheus.capacity_metrics import add_capacity_metrics
from harness.prometheus.run_metrics import METRIC_PREFIX, add_result_metrics, add_run_metrics
from harness.prometheus.server import MetricsServer, fetch_local_url
from harness.results.builder import RunMetadata
from harness.results.run import Result

_LIVE_MAX_ITERATIONS = 40
_PAUSE_SECONDS = 0.001
_EMULATOR_TIMEOUT_SECONDS = 0.5


def _estimate_live_lag(lag_intervals: Mapping[int, int]) -> QuantilesMs:
    time.sleep(_PAUSE_SECONDS)
    return estimate_quantiles(lag_intervals, _LIVE_MAX_ITERATIONS)[0]


def _add_recent_metrics(builder: MetricsBuilder, recent_counters: list[Counters], index_names: list[str]) -> None:
    delays: Counter[int] = Counter()
    for counters in recent_counters:
        delays.update(counters.loop_delay)
    help_text = "Median event-loop delay of the load generator over the last 5 seconds."
    builder.add_gauge("generator_delay_seconds", help_text, histogram.compute_quantile(delays, 0.5))
    for index in index_names:
        lag_intervals: Counter[int] = Counter()
        for counters in recent_counters:
            lag_intervals.update(counters.get_index_counters(index).brackets)
        help_text = "Lag of the probes that ended in the last 5 seconds, by Turnbull's estimator."
        builder.add_quantiles("recent_lag_quantile_seconds", help_text, _estimate_live_lag(lag_intervals), index=index)


class _RunMetricsCache:
    def __init__(self, aggregator: MetricsAggregator, metadata: RunMetadata, emulator_url: str | None) -> None:
        self._aggregator = aggregator
        self._metadata = metadata
        self._emulator_url = emulator_url
        self._emulator_metrics = b""
        self._rendered_metrics = b""
        self._built_at_second: int | None = None
        self._is_finished = False
        self._lock = Lock()

    def get_metrics(self) -> bytes:
        with self._lock:
            if not self._is_finished and self._built_at_second != self._aggregator.elapsed_seconds:
                self._built_at_second = self._aggregator.elapsed_seconds
                builder = self._build_live_metrics()
                self._render_metrics(builder, [snapshot.counters for snapshot in self._aggregator.recent_snapshots])
            return self._rendered_metrics

    def finish_run(self, result: Result) -> None:
        with self._lock:
            self._is_finished = True
            builder = MetricsBuilder(METRIC_PREFIX)
            add_result_metrics(builder, result)
            # No recent counters are passed, so that alerts on the recent metrics resolve when the run ends.
            self._render_metrics(builder, [])

    def _build_live_metrics(self) -> MetricsBuilder:
        aggregator = self._aggregator
        metadata = self._metadata
        index_names = metadata.get_index_names(aggregator.totals)
        lag_ms = {
            index: _estimate_live_lag(aggregator.totals.get_index_counters(index).brackets) for index in index_names
        }
        time.sleep(_PAUSE_SECONDS)
        max_stale_ages = {index: aggregator.get_max_stale_age(index) for index in index_names}
        labels = {"run": metadata.run_id, "scenario": metadata.scenario.name, "design": metadata.scenario.design}
        builder = MetricsBuilder(METRIC_PREFIX, **labels, table=metadata.target.table)
        add_run_metrics(
            builder,
            aggregator.totals,
            aggregator.elapsed_seconds,
            metadata.target.kind,
            metadata.scenario.flows,
            lag_ms,
            max_stale_ages,
        )
        return builder

    def _render_metrics(self, builder: MetricsBuilder, recent_counters: list[Counters]) -> None:
        _add_recent_metrics(builder, recent_counters, self._metadata.get_index_names(self._aggregator.totals))
        add_capacity_metrics(builder, self._aggregator, self._metadata)
        chunks = []
        for chunk in builder.render_families():
            chunks.append(chunk)
            time.sleep(_PAUSE_SECONDS)
        if self._emulator_url:
            # After the emulator has exited, its last metrics are served.
            with suppress(OSError, HTTPException):
                self._emulator_metrics = fetch_local_url(f"{self._emulator_url}/metrics", _EMULATOR_TIMEOUT_SECONDS)
        self._rendered_metrics = b"".join([*chunks, self._emulator_metrics])


class RunMetricsExporter:
    """Serves the metrics of one run at a time, and an empty response before the first run."""

    def __init__(self, server: MetricsServer) -> None:
        self._server = server
        self._cache: _RunMetricsCache | None = None
        self.url = server.url

    @classmethod
    def start(cls, host: str, port: int) -> Self:
        """Return an exporter that is listening on `host` and `port`. Raise ConfigurationError if it cannot bind."""
        return cls(MetricsServer.start(host, port, lambda: b""))

    def start_run(self, aggregator: MetricsAggregator, metadata: RunMetadata, emulator_url: str | None) -> None:
        """Serve a new run instead of the previous one, with the metrics of the emulator at `emulator_url`, if any."""
        self._cache = _RunMetricsCache(aggregator, metadata, emulator_url)
        self._server.render_metrics = self._cache.get_metrics

    def finish_run(self, result: Result) -> None:
        if self._cache:
            self._cache.finish_run(result)
            self._server.mark_final()

    def wait_for_final_scrape(self) -> None:
        """Wait until the final metrics have been scraped, if Prometheus has been scraping this exporter."""
        self._server.wait_for_final_scrape()

    def close(self) -> None:
        self._server.close()
