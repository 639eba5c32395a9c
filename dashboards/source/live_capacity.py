"""Builds the Live run dashboard's capacity panels, and the annotations that mark changes of capacity."""

from typing import Any

from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from .panels import UNIT_CAPACITY_PER_SECOND, build_change_annotation, build_time_series_panel, label_table_series
from .run_queries import INDEX_MATCHERS, RUN_MATCHER, build_rate_query

_TABLE_MATCHERS = f'{RUN_MATCHER}, index=""'
_INDEX_ONLY_MATCHERS = f'{INDEX_MATCHERS}, index!=""'
_PROVISIONED_STYLE = [
    DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]}),
    DynamicConfigValue("custom.lineInterpolation", "stepAfter"),
    DynamicConfigValue("custom.fillOpacity", 0),
]


def _build_units_query(metric: str, matchers: str, direction: str) -> str:
    return build_rate_query(f'{metric}{{{matchers}, direction="{direction}"}}', "index")


def _build_capacity_panel(
    title: str, description: str, matchers: str, direction: str, consumed_queries: dict[str, str]
) -> Any:
    queries = {
        "provisioned": f'max by (index) (gsi_provisioned_capacity_units{{{matchers}, direction="{direction}"}})',
        "demand": _build_units_query("gsi_demand_capacity_units_total", matchers, direction),
        "retries": _build_units_query("gsi_retried_capacity_units_total", matchers, direction),
        **consumed_queries,
    }
    queries_by_legend = {f"{{{{index}}}} {name}": label_table_series(query) for name, query in queries.items()}
    panel = build_time_series_panel(title, description, UNIT_CAPACITY_PER_SECOND, queries_by_legend)
    return panel.override_by_query("A", _PROVISIONED_STYLE)


def _build_read_panel(title: str, matchers: str) -> Any:
    workload_units = _build_units_query("gsi_consumed_capacity_units_total", matchers, "read")
    probe_units = build_rate_query(f"gsi_probe_capacity_units_total{{{matchers}}}", "index")
    description = "Probes use the same capacity as flows and readers, so demand and consumed include them."
    consumed_queries = {"consumed": f"{workload_units} + {probe_units}", "probes": probe_units}
    return _build_capacity_panel(title, description, matchers, "read", consumed_queries)


def build_capacity_panels() -> list[object]:
    table_units = _build_units_query("gsi_consumed_capacity_units_total", _TABLE_MATCHERS, "write")
    reported_units = _build_units_query("gsi_consumed_capacity_units_total", _INDEX_ONLY_MATCHERS, "write")
    applied_units = build_rate_query(
        f"gsi_applied_write_units_total{{{_INDEX_ONLY_MATCHERS}}}", "index", "gsi_applied_seconds_total"
    )
    return [
        _build_capacity_panel(
            "Table write capacity",
            "Demand is from first attempts, and retries add to it. Consumed above provisioned is burst capacity.",
            _TABLE_MATCHERS,
            "write",
            {"consumed": table_units},
        ),
        _build_capacity_panel(
            "Index write capacity",
            "On the embedded emulator, consumed is counted when the index applies a write, and includes a backfill. "
            "On other targets it is counted at the table write, so it exceeds provisioned while a backlog grows. "
            "An index that plateaus at N times 1,000 WCU is limited by N hot partitions.",
            _INDEX_ONLY_MATCHERS,
            "write",
            {"consumed": f"({applied_units}) or ({reported_units})"},
        ),
        _build_read_panel("Table read capacity", _TABLE_MATCHERS),
        _build_read_panel("Index read capacity", _INDEX_ONLY_MATCHERS),
    ]


def build_capacity_annotations() -> list[Any]:
    def select_changes(cause: str) -> str:
        # "$index|" also matches the table, whose capacity panels are always shown.
        return f'gsi_capacity_changes_total{{{RUN_MATCHER}, index=~"$index|", cause="{cause}"}}'

    return [
        build_change_annotation("Auto scaling", "blue", select_changes("auto_scaling"), "{{index}} {{quantity}}"),
        build_change_annotation("Event", "purple", f"gsi_events_total{{{RUN_MATCHER}}}", "event {{event}} {{state}}"),
        build_change_annotation("Partition split", "orange", select_changes("split"), "{{index}}"),
        build_change_annotation("On-demand growth", "green", select_changes("growth"), "{{index}}"),
    ]
