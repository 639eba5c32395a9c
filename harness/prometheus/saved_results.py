"""Render saved results and comparisons as Prometheus metrics."""

from collections.abc import Iterable
from pathlib import Path

from harness.errors import ConfigurationError
from harness.prometheus.builder import MetricsBuilder
from harness.prometheus.run_metrics import METRIC_PREFIX, add_comparison_metrics, add_result_metrics
from harness.results.comparison import Comparison
from harness.results.run import Result
from harness.results.storage import load_result_or_comparison


def render_saved_metrics(paths: Iterable[Path]) -> bytes:
    """Return the metrics of the records saved at `paths`. Raise ConfigurationError if two differ but share a run ID."""
    builder = MetricsBuilder(METRIC_PREFIX)
    records_by_run: dict[str, tuple[Path, Result | Comparison]] = {}
    for path in paths:
        record = load_result_or_comparison(path)
        if record.run in records_by_run:
            first_path, first_record = records_by_run[record.run]
            if record != first_record:
                raise ConfigurationError(
                    f"{path} and {first_path} differ, but both are run {record.run}; load one of them"
                )
            continue
        records_by_run[record.run] = path, record
        try:
            if isinstance(record, Comparison):
                add_comparison_metrics(builder, record)
            else:
                add_result_metrics(builder, record)
        except LookupError as error:
            raise ConfigurationError(f"{path}: its values are inconsistent ({error!r})") from None
    return b"".join(builder.render_families())
