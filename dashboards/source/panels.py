"""Builds the Grafana panels, variables and PromQL fragments that the dashboards share."""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")

UNIT_CAPACITY = "suffix: units"
UNIT_CAPACITY_PER_SECOND = "suffix: units/s"
UNIT_COUNT = "locale"
UNIT_DOLLARS = "currencyUSD"
UNIT_MULTIPLIER = "suffix:x"
UNIT_PER_SECOND = "cps"
UNIT_RATIO = "percentunit"
UNIT_SECONDS = "s"

type ColorThresholds = Mapping[float | None, str]
"""Colors by the lower bound of their range. The key None is the range below all other bounds."""

_TAG = "gsi-harness"
_DEFAULT_THRESHOLDS: ColorThresholds = {None: "blue"}


def create_dashboard(uid: str, title: str, description: str, time_range: str, refresh: str) -> dashboard.Dashboard:
    dashboards_link = dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS).tags([_TAG])
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags([_TAG])
        .link(dashboards_link)
        .time(f"now-{time_range}", "now")
        .refresh(refresh)
        .timepicker(dashboard.TimePicker().refresh_intervals(["2s", "5s", "30s", "1m"]))
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )


def add_rows(builder: dashboard.Dashboard, rows: Mapping[str, list[Any]]) -> dashboard.Dashboard:
    ids = count(1)
    for title, panels in rows.items():
        builder.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            builder.with_panel(panel.id(next(ids)))
    return builder


def build_label_variable(label: str, series: str, is_multi_value: bool = True) -> dashboard.QueryVariable:
    """Return a variable for the values of `label` in `series`. Match it with =~ if `is_multi_value`, else with =."""
    # A run ID starts with its timestamp, so descending order lists the newest run first.
    order = model.VariableSort.ALPHABETICAL_DESC if label == "run" else model.VariableSort.ALPHABETICAL_ASC
    variable = (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(order)
    )
    if not is_multi_value:
        return variable
    # ".*" also matches the table's own series, which have no index label.
    all_option = model.VariableOption(selected=True, text=["All"], value=["$__all"])
    return variable.multi(True).include_all(True).all_value(".*").current(all_option)


def build_change_annotation(name: str, color: str, counter: str, text_format: str) -> dashboard.AnnotationQuery:
    """Return an annotation at each step in which a series of `counter` increased.

    Grafana marks every point above 0, so increase() would mark a whole window for one change. A series with no earlier
    sample counts from 0, which marks a change that preceded the first scrape.
    """
    current = f"max_over_time({counter}[$__range])"
    previous = f"max_over_time({counter}[$__range] offset $__interval)"
    return (
        dashboard.AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .icon_color(color)
        .expr(label_table_series(f"({current} - {previous}) or {current}"))
        .step("1s")
        .title_format(name)
        .text_format(text_format)
    )


def build_last_value_query(series: str) -> str:
    """Return a query for the last value of `series` in the time range, even if its exporter has since exited."""
    return f"last_over_time({series}[$__range])"


def label_table_series(expression: str) -> str:
    """Return `expression` with the label index="(table)" added to each series that has no index label."""
    return f'label_replace({expression}, "index", "(table)", "index", "")'


def _build_target(expression: str, legend: str, target_index: int = 0) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(DATASOURCE).expr(expression).legend_format(legend)
    return query.ref_id(chr(ord("A") + target_index))


def _configure_panel(panel: Any, title: str, description: str, unit: str) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(DATASOURCE)


def _configure_instant_panel(
    panel: Any, query: str, legend: str, thresholds: ColorThresholds, value_labels: Mapping[int, str], nan_label: str
) -> Any:
    steps = [model.Threshold(value, color) for value, color in thresholds.items()]
    nan_mapping = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL_AND_NAN, model.ValueMappingResult(nan_label, "text")
    )
    mappings: list[Any] = [model.SpecialValueMap(nan_mapping)]
    if value_labels:
        results_by_value = {str(value): model.ValueMappingResult(text) for value, text in value_labels.items()}
        mappings.append(model.ValueMap(results_by_value))
    return (
        panel.with_target(_build_target(query, legend).instant())
        # lastNotNull would skip NaN and show an outdated value.
        .reduce_options(common.ReduceDataOptions().calcs(["last"]).values(False))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.THRESHOLDS))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .mappings(mappings)
    )


def build_stat_panel(
    title: str,
    description: str,
    unit: str,
    query: str,
    thresholds: ColorThresholds,
    legend: str = "",
    value_labels: Mapping[int, str] | None = None,
    nan_label: str = "unknown",
) -> Any:
    panel = _configure_panel(stat.Panel(), title, description, unit)
    _configure_instant_panel(panel, query, legend, thresholds, value_labels or {}, nan_label)
    text_mode = options.BigValueTextMode.VALUE_AND_NAME if legend else options.BigValueTextMode.VALUE
    if unit == UNIT_RATIO:
        panel.decimals(2)
    return panel.text_mode(text_mode).graph_mode(options.BigValueGraphMode.NONE).span(4).height(5)


def build_bar_gauge_panel(
    title: str,
    description: str,
    unit: str,
    query: str,
    legend: str,
    thresholds: ColorThresholds = _DEFAULT_THRESHOLDS,
    value_labels: Mapping[int, str] | None = None,
) -> Any:
    panel = _configure_panel(bargauge.Panel(), title, description, unit)
    _configure_instant_panel(panel, query, legend, thresholds, value_labels or {}, "unknown")
    if unit == UNIT_RATIO:
        panel.decimals(2).max(1)
    # If there is only one bar, Grafana shows its name only when the panel sets a display name.
    panel.display_name(re.sub(r"\{\{(\w+)\}\}", r"${__field.labels.\1}", legend))
    panel.orientation(options.VizOrientation.HORIZONTAL).name_placement(options.BarGaugeNamePlacement.LEFT)
    return panel.display_mode(options.BarGaugeDisplayMode.BASIC).min(0).span(12).height(10)


def build_time_series_panel(title: str, description: str, unit: str, queries: Mapping[str, str], span: int = 12) -> Any:
    """Return a time series panel. `queries` maps each legend format to its PromQL expression."""
    targets = [
        _build_target(query, legend_format, target_index).range()
        for target_index, (legend_format, query) in enumerate(queries.items())
    ]
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return (
        _configure_panel(timeseries.Panel(), title, description, unit)
        .targets(targets)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        # A fixed y-axis width aligns the time axes of all panels.
        .axis_width(90)
        .fill_opacity(8)
        .min(0)
        .span(span)
        .height(8)
    )


def build_lag_heatmap_panel(title: str, description: str, bucket_query: str) -> Any:
    color_options = (
        heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Oranges").steps(64).exponent(0.5)
    )
    return (
        _configure_panel(heatmap.Panel(), title, description, UNIT_PER_SECOND)
        .with_target(_build_target(bucket_query, "{{le}}").range().format(PromQueryFormat.HEATMAP))
        .calculate(False)
        .color(color_options)
        .y_axis(heatmap.YAxisConfig().unit(UNIT_SECONDS).axis_width(90))
        .cell_values(heatmap.CellValues().unit(UNIT_PER_SECOND))
        .span(12)
        .height(8)
    )
