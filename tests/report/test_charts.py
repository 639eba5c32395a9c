"""Test the axes, data and SVG of the charts against computed values."""

import re
from itertools import batched, pairwise
from math import inf
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.measure import histogram
from harness.report import heatmap, run_charts
from harness.report.axes import (
    build_count_axis,
    build_lag_axis,
    build_percentile_axis,
    build_time_axis,
    build_wait_axis,
)
from harness.report.formatting import format_duration, format_number
from harness.report.svg import Chart, ChartLine
from harness.results.scaling import to_full_scale
from tests.report.samples import get_sample_result, replace_index


def build_freshness_chart(lag_ms, lag_intervals):
    """Return the freshness chart of a run in which ByState has the quantiles `lag_ms` and the given samples."""
    result = replace_index(get_sample_result("hot key"), "ByState", lag_ms=lag_ms)
    result.counts.indexes["ByState"].brackets = lag_intervals
    (chart,) = run_charts.build_freshness_charts([result], run_charts.assign_resource_colors([result]))
    return chart


def render_line_points(values, line_style):
    """Return the paths of a line over 4 s, as points in seconds and in y values, read off the SVG's own ticks."""
    line = ChartLine("line", "color0", values, [], line_style)
    chart = Chart("title", build_time_axis(4), build_count_axis(4), [0, 1, 2, 3, 4], [], [line])
    svg = ElementTree.fromstring(chart.render_svg(340, 170))

    def parse_coordinates(path):
        return re.findall(r"[\d.]+", path.get("d"))

    x_ticks = [parse_coordinates(path)[0] for path in svg.findall(".//g[@class='x-tick']/path")]
    y_ticks = [parse_coordinates(path)[1] for path in svg.findall(".//g[@class='y-tick']/path")]
    return [
        [(x_ticks.index(x), y_ticks.index(y)) for x, y in batched(parse_coordinates(path), 2, strict=True)]
        for path in svg.findall(f".//g[@class='series color0 {line_style}']/path")
    ]


@pytest.mark.parametrize(
    ("values", "line_style", "expected"),
    [
        ([1, 1, 1, 3], "solid", [[(0, 1), (3, 1), (3, 3), (4, 3)]]),
        ([0, None, 2, None], "solid", [[(0, 0), (1, 0)], [(2, 2), (3, 2)]]),
        ([None, inf, inf, None], "off-scale", [[(1, 4), (3, 4)]]),
        ([2, 2, 2, 2], "area", [[(0, 0), (0, 2), (4, 2), (4, 0)]]),
        ([None, None, None, None], "solid", []),
    ],
)
def test_a_line_is_rendered_as_steps_that_align_with_the_ticks(values, line_style, expected):
    assert render_line_points(values, line_style) == expected


@given(
    st.sampled_from([build_count_axis, build_lag_axis, build_time_axis, build_wait_axis]),
    st.just(0) | st.floats(0.001, 3e6),
)
def test_an_axis_covers_its_range_with_2_to_9_distinct_labels(build_axis, max_value):
    axis = build_axis(max_value)
    coordinates = [axis.scale(value) for value in axis.labels]
    assert coordinates[0] == 0
    assert all(before < after <= 1 + 1e-9 for before, after in pairwise(coordinates))
    assert axis.scale(max_value) <= 1 + 1e-6
    assert 2 <= len(set(axis.labels.values())) == len(coordinates) <= 9


@given(st.sampled_from([build_count_axis, build_lag_axis]), st.floats(0.01, 3e6))
def test_y_axis_labels_fit_the_fixed_label_width(build_axis, max_value):
    assert max(map(len, build_axis(max_value).labels.values())) <= 6


def test_percentile_axis_ticks_are_evenly_spaced():
    coordinates = [build_percentile_axis().scale(share) for share in (0, 0.9, 0.99, 0.999, 1)]
    assert coordinates == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.011)


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "0 s"), (119, "119 s"), (120, "2 min"), (3600, "1 h"), (3930, "1 h 5 min 30 s")]
)
def test_format_duration(seconds, expected):
    assert format_duration(seconds) == expected


@pytest.mark.parametrize(("value", "expected"), [(None, "-"), (0.0625, "0.062"), (99.96, "100"), (1404.4, "1,404")])
def test_format_number(value, expected):
    assert format_number(value) == expected


def test_rates_in_wide_intervals_sum_to_the_counts():
    result = get_sample_result("an hour")
    chart = run_charts.build_load_chart(result)
    widths = [end - start for start, end in pairwise(chart.edges)]
    assert widths[0] == 16
    offered_count = sum(rate * width for rate, width in zip(chart.lines[0].values, widths, strict=True))
    assert offered_count == pytest.approx(result.writes.attempted)


def test_the_freshness_line_ends_at_the_last_censoring_time():
    lag_intervals = {
        histogram.encode_interval(0, histogram.IMMEDIATE_SECONDS): 500,
        histogram.encode_interval(0.040, 0.050): 400,
        histogram.encode_interval(0.5, None): 100,
    }
    chart = build_freshness_chart({"p50": 0, "p90": 50, "p99": None, "p999": None}, lag_intervals)
    probabilities = dict(zip(chart.edges, chart.lines[0].values, strict=False))
    assert [probabilities[0], probabilities[10], probabilities[100]] == pytest.approx([0.5, 0.5, 0.9])
    assert {value for wait, value in probabilities.items() if wait > 500} == {None}


@pytest.mark.parametrize(
    ("lag_ms", "expected_max_probability", "expected_text"),
    [
        ({"p50": 0, "p90": 45, "p99": 50, "p999": 50}, 1, "100%"),
        ({"p50": 0, "p90": 45, "p99": None, "p999": None}, 0.9, "at least 90%"),
        ({"p50": None, "p90": None, "p99": None, "p999": None}, None, "not measured"),
    ],
)
def test_the_freshness_line_stops_at_the_last_measured_quantile(lag_ms, expected_max_probability, expected_text):
    lag_intervals = {
        histogram.encode_interval(0, histogram.IMMEDIATE_SECONDS): 500,
        histogram.encode_interval(0.040, 0.050): 500,
    }
    line = build_freshness_chart(lag_ms, lag_intervals).lines[0]
    assert max((value for value in line.values if value is not None), default=None) == expected_max_probability
    assert line.tooltip_texts[-1] == expected_text


def test_the_heatmap_omits_a_sample_taken_after_a_long_drain():
    result = get_sample_result("model")
    expected = heatmap.build_heatmap(result)
    result.emulator.times.append(900)
    for usage in result.emulator.heat.values():
        usage.backlog_units.append(0)
        for rates in usage.write_units_per_second.values():
            rates.append(rates[0] / 10)
    actual = heatmap.build_heatmap(result)
    assert actual.omits_drain
    assert max(actual.time_axis.labels) <= result.seconds + 2
    assert [resource.name for resource in actual.resources] == [resource.name for resource in expected.resources]


def test_the_lag_chart_is_limited_to_the_worst_indexes():
    result = replace_index(get_sample_result("twenty indexes"), "Index7", refused_writes=1)
    result.indexes["Index19"].lag_ms["p99"] = None
    chart = run_charts.build_lag_chart(result, run_charts.assign_resource_colors([result]))
    solid_lines = [line for line in chart.lines if line.line_style == "solid"]
    assert [line.name for line in solid_lines[:2]] == ["Index7 p90", "Index19 p90"]
    assert len({line.color for line in solid_lines}) == len(solid_lines) == 6
    assert "6 of 20" in chart.caption


def test_full_scale_multiplies_counts_but_not_shares_times_or_samples():
    scaled_result = get_sample_result("scaled")
    full_result = to_full_scale(scaled_result)
    before = scaled_result.indexes["ByState"]
    after = full_result.indexes["ByState"]
    assert full_result.arrivals.planned == full_result.writes.attempted == 400
    assert full_result.table.consumed.write == 4 * scaled_result.writes.accepted
    assert after.throttled == {reason: 4 * count for reason, count in before.throttled.items()} != {}
    assert (after.lag_ms, after.lag_samples, after.hot_keys) == (before.lag_ms, before.lag_samples, before.hot_keys)
    assert full_result.writes.accepted_share == scaled_result.writes.accepted_share
    expected_start_times = [interval.start for interval in scaled_result.timeline]
    assert [interval.start for interval in full_result.timeline] == expected_start_times
    assert scaled_result == get_sample_result("scaled")
