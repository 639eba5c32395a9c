"""Tracks, logs and exports whether a data source of the collector is working."""

from collections.abc import Callable

from harness.prometheus.builder import MetricsBuilder

METRIC_PREFIX = "gsi_collector_"


class SourceHealth:
    def __init__(
        self, source: str, interval: float, clock: Callable[[], float], log_message: Callable[[str], None]
    ) -> None:
        self._source = source
        self._interval = interval
        self._clock = clock
        self._log_message = log_message
        self._last_success_time = clock()
        self._failure_count = 0
        self._logged_error_types: set[str] = set()
        self._logged_warnings: set[str] = set()

    def warn_once(self, message: str) -> None:
        """Log `message`, which describes a permanent condition, unless it has been logged before."""
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            self._log_message(f"{self._source}: {message}")

    def record_failure(self, error_type: str, message: str, count: int = 1) -> None:
        """Count `count` failures, and log `message` for the first one of `error_type` since the last success."""
        self._failure_count += count
        if error_type not in self._logged_error_types:
            self._logged_error_types.add(error_type)
            self._log_message(f"{self._source}: {message}; continuing")

    def record_success(self) -> None:
        self._last_success_time = self._clock()
        if self._logged_error_types:
            self._logged_error_types.clear()
            self._log_message(f"{self._source}: recovered")

    def add_metrics(self, builder: MetricsBuilder) -> None:
        source = self._source
        age_seconds = round(self._clock() - self._last_success_time, 3)
        help_text = "Time since the source last returned data, or since the collector started."
        builder.add_gauge("data_age_seconds", help_text, age_seconds, source=source)
        builder.add_gauge("interval_seconds", "Expected time between data updates.", self._interval, source=source)
        builder.add_counter("failures", "Failed attempts to reach the source.", self._failure_count, source=source)
