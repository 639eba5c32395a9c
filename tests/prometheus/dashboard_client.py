"""Sends the committed dashboards' queries to a real Prometheus, in place of Grafana."""

import json
import math
import re
import time
from urllib.parse import urlencode
from urllib.request import urlopen

from dashboards.source.build import OUTPUT_DIRECTORY


def format_legend(legend_format, labels):
    return re.sub(r"\{\{(\w+)\}\}", lambda match: labels[match[1]], legend_format)


class DashboardClient:
    """Sends Prometheus the queries that Grafana would, with each variable at its value when the dashboard opens."""

    def __init__(self, port, start_time, end_time=None):
        self._api_url = f"http://127.0.0.1:{port}/api/v1"
        self._start_time = start_time
        self._end_time = end_time
        self._annotations = []
        self.variables = {}

    def call_api(self, path, **parameters):
        with urlopen(f"{self._api_url}/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def load_dashboard(self, name, **variable_overrides):
        dashboard = json.loads((OUTPUT_DIRECTORY / name).read_text())
        self.variables = {"__range": "300s", "__rate_interval": "4s"}
        self._annotations = dashboard["annotations"].get("list", [])
        for variable in dashboard["templating"]["list"][1:]:
            query = self._substitute_variables(variable["query"])
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
            label_values = self.call_api(f"label/{label}/values", **{"match[]": series})
            assert label_values, variable["query"]
            value = variable_overrides.get(label) or variable.get("allValue") or max(label_values)
            assert value in (*label_values, ".*")
            self.variables[variable["name"]] = value
        return {panel["title"]: panel["targets"] for panel in dashboard["panels"] if panel["type"] != "row"}

    def _substitute_variables(self, text):
        return re.sub(r"\$(\w+)", lambda match: self.variables[match[1]], text)

    def _query_points(self, expression, is_instant=False, step=1):
        """Yield the labels of each series, and its values without NaNs by seconds since `start_time`."""
        self.variables["__interval"] = f"{step}s"
        query = self._substitute_variables(expression)
        end_time = self._end_time or time.time()
        if is_instant:
            response = self.call_api("query", query=query, time=end_time)
        else:
            response = self.call_api("query_range", query=query, start=self._start_time, end=end_time, step=step)
        for series in response["result"]:
            points = series.get("values") or [series["value"]]
            yield (
                series["metric"],
                {round(at - self._start_time): float(value) for at, value in points if value != "NaN"},
            )

    def query_panel(self, targets):
        """Return the values of each series of `targets`, by legend and by seconds since `start_time`."""
        points_by_legend = {}
        for target in targets:
            for labels, points in self._query_points(target["expr"], target["instant"]):
                legend = format_legend(target["legendFormat"], labels)
                assert legend not in points_by_legend
                points_by_legend[legend] = points
        return points_by_legend

    def query_target(self, target):
        return {legend: list(points.values()) for legend, points in self.query_panel([target]).items()}

    def query_annotations(self, step=1):
        """Return the second, title and text of each point that Grafana would mark: those above 0."""
        return sorted(
            (second, annotation["titleFormat"], format_legend(annotation["textFormat"], labels))
            for annotation in self._annotations
            for labels, points in self._query_points(annotation["expr"], step=step)
            for second, value in points.items()
            if value > 0
        )

    def get_latest_values(self, targets):
        return {legend: values[-1] for legend, values in self.query_target(targets[0]).items() if values}

    def assert_queries_return_data(self, panels):
        for title, targets in panels.items():
            for target in targets:
                values_by_legend = self.query_target(target)
                all_values = [value for values in values_by_legend.values() for value in values]
                assert all_values, (title, target["expr"])
                assert all(0 <= value < math.inf for value in all_values), (title, values_by_legend)
