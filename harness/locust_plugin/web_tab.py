"""Add the Indexes tab to Locust's web UI, and build its rows."""

from typing import Any

from harness.locust_plugin.coordinator import RunCoordinator
from harness.report.files import is_saved
from harness.report.formatting import format_target
from harness.report.web_rows import WebTabRow, build_metric_rows, build_result_rows
from harness.results.builder import build_index_stats, build_write_stats

_TAB_KEY = "indexes"


def _build_rows(run: RunCoordinator) -> list[WebTabRow]:
    if not run.state.has_load_started:
        return [WebTabRow("Run", "state", str(run.error or run.status_text))]
    metadata = run.metadata
    description = f"{metadata.scenario.name}, design {metadata.scenario.design}, {format_target(metadata.target)}"
    scenario_row = WebTabRow("Run", "scenario", description)
    if run.state.has_result:
        location_rows = [WebTabRow("Run", "saved in", str(run.output_directory))] if is_saved(run.result) else []
        return [scenario_row, *location_rows, *build_result_rows(run.result)]
    counters = run.aggregator.totals
    index_metrics = {name: build_index_stats(counters, name) for name in metadata.get_index_names(counters)}
    return [scenario_row, *build_metric_rows(build_write_stats(counters), index_metrics)]


def add_tab(web_ui: Any) -> None:
    columns = [{"key": key, "title": key.capitalize()} for key in WebTabRow._fields]
    web_ui.template_args["extended_tabs"] = [{"title": "Indexes", "key": _TAB_KEY}]
    web_ui.template_args["extended_tables"] = [{"key": _TAB_KEY, "structure": columns}]


def build_tab_data(run: RunCoordinator) -> dict[str, Any]:
    """Return the tab's entry for `extended_stats` in Locust's statistics response."""
    return {"key": _TAB_KEY, "data": [row._asdict() for row in _build_rows(run)]}
