"""Test the charts of demand, consumed and provisioned capacity, and their markers."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from harness.measure.capacity_history import CapacityChange
from harness.report.capacity_charts import build_capacity_sections
from harness.results.run import CapacityRates
from harness.results.scaling import to_full_scale
from tests.report.capacity_samples import build_spike_comparison, build_spike_result, remove_capacity_history
from tests.report.samples import MARKUP, get_sample_result
from tests.report.support import MOBILE_VIEWPORT, hover_at_label

TABLE_TITLE = "Write units a second: the table"


def build_charts(result):
    (section,) = build_capacity_sections([to_full_scale(result)], 1200)
    return {chart.title: chart for chart in section.charts}


def get_lines(chart):
    return {line.name: line for line in chart.lines}


def test_provisioned_capacity_steps_at_the_time_of_each_change():
    line = get_lines(build_charts(build_spike_result())[TABLE_TITLE])["provisioned"]
    assert line.edges == [0, 330.5, 650, 1100, 1200]
    assert line.values == [100, 250, 900, 300]
    assert line.tooltip_texts == [*["100"] * 3, "100 to 250", "250", "250", "250 to 900", *["900"] * 4, "300"]


def test_provisioned_capacity_is_not_drawn_while_the_table_is_on_demand():
    charts = build_charts(build_spike_result(capacity_changes=[CapacityChange(400, "event", "", "write", 100, 0)]))
    line = get_lines(charts[TABLE_TITLE])["provisioned"]
    assert (line.values, line.tooltip_texts[-1]) == ([100, None], "-")
    assert "provisioned" not in get_lines(charts["Write units a second: ById"])


def test_all_lines_of_a_scaled_run_are_at_full_scale():
    result = build_spike_result()
    charts = build_charts(replace(result, target=replace(result.target, scale=0.5)))
    first_values = {line.name: line.values[0] for line in charts["Write units a second: ByState"].lines}
    assert first_values == {"demand": 1000, "with retries": 1500, "consumed": 800, "provisioned": 1400}
    assert get_lines(charts[TABLE_TITLE])["provisioned"].values[-1] == 300


def test_a_chart_marks_only_what_concerns_its_resource():
    charts = build_charts(build_spike_result())
    markers = {
        title.rpartition(": ")[2]: [(marker.time, marker.kind) for marker in chart.visible_markers]
        for title, chart in charts.items()
    }
    events = [(120.2, "event"), (180, "event")]
    assert markers == {
        "the table": [*events, (330.5, "scaling"), (650, "scaling"), (1100, "scaling")],
        "ByState": [(800, "split")],
        "ById": events,
    }


@pytest.mark.parametrize(
    ("rates", "has_chart"),
    [
        (CapacityRates(5, 0, 5, 100), False),
        (CapacityRates(5, 0, 5, None), False),
        (CapacityRates(60, 0, 60, 100), True),
        (CapacityRates(5, 0, 4, None), True),
    ],
)
def test_reads_have_a_chart_if_they_are_throttled_or_near_their_capacity(rates, has_chart):
    result = build_spike_result()
    result.timeline[0].capacity["ByState"]["read"] = rates
    assert ("Read units a second: ByState" in build_charts(result)) == has_chart


def test_a_result_without_a_capacity_history_has_no_charts():
    assert build_charts(remove_capacity_history(get_sample_result("hot key"))) == {}


def test_the_page_draws_steps_and_markers_on_the_common_time_axis(open_report):
    page = open_report(build_spike_result())
    ticks = page.locator("#timeline .desktop-only .x-tick", has_text="10 min").locator("path").all()
    assert len(ticks) == 5
    (tick_x,) = {tick.evaluate("path => path.getBBox().x") for tick in ticks}
    chart = page.locator("figure", has_text=TABLE_TITLE).locator(".desktop-only")
    origin_x = chart.locator(".x-tick path").first.evaluate("path => path.getBBox().x")
    expected_x = pytest.approx(origin_x + (tick_x - origin_x) * 330.5 / 600, abs=0.2)
    assert float(chart.locator(".series.thick path").get_attribute("d").split()[2]) == expected_x
    assert chart.locator(".marker.scaling path").first.evaluate("path => path.getBBox().x") == expected_x


def test_the_tooltip_explains_the_markers_near_the_pointer(open_report):
    result = build_spike_result(capacity_changes=[CapacityChange(600, "auto_scaling", "", "write", 100, 250)])
    result.events[0].update_table["GlobalSecondaryIndexUpdates"] = [{"Delete": {"IndexName": MARKUP}}]
    page = open_report(replace(result, events=[replace(result.events[0], completed_at=601)]))
    _, values = hover_at_label(page, TABLE_TITLE, "10 min")
    assert values == {"demand": "500", "with retries": "750", "consumed": "400", "provisioned": "250"}
    assert page.locator("#tooltip p").all_text_contents() == [
        "10 min: auto scaling took the table from 100 to 250 WCU",
        f"10 min 1 s: UpdateTable complete (drop index {MARKUP})",
    ]
    assert page.locator("img").count() == 0
    hover_at_label(page, TABLE_TITLE, "15 min")
    assert page.locator("#tooltip p").count() == 0


def test_many_indexes_and_changes_are_folded(open_report):
    changes = [CapacityChange(time / 200, "split", "Index7", "partitions", time, time + 1) for time in range(1, 301)]
    page = open_report(replace(get_sample_result("twenty indexes"), capacity_changes=changes))
    assert page.locator(".capacity-charts figure", has_text="Write units").count() == 21
    assert page.locator(".capacity-charts figure:visible").count() == 4
    assert page.locator(".changes li:visible").count() == 8
    assert "The other 100 are in the JSON file" in page.locator("#timeline").text_content()


def test_simultaneous_changes_of_a_resource_share_a_marker():
    changes = [CapacityChange(60, "event", "", "write", 100, 1200), CapacityChange(60, "event", "", "partitions", 1, 2)]
    (marker,) = build_charts(build_spike_result(capacity_changes=changes, events=[]))[TABLE_TITLE].markers
    assert marker.text == "60 s: UpdateTable took the table from 100 to 1,200 WCU and from 1 to 2 partitions"


def test_minute_labels_do_not_overlap_on_a_narrow_chart(open_report):
    result = build_spike_result()
    result.timeline[-1] = replace(result.timeline[-1], seconds=1000)
    page = open_report(result)
    page.set_viewport_size(MOBILE_VIEWPORT)
    labels = page.locator("figure", has_text=TABLE_TITLE).locator(".mobile-only .x-tick text")
    assert labels.all_text_contents() == ["0", "10 min", "20 min", "30 min"]
    boxes = [label.bounding_box() for label in labels.all()]
    assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))


def test_designs_share_the_axes_of_a_capacity_chart(open_report):
    page = open_report(build_spike_comparison())
    labels = page.locator("figure", has_text=TABLE_TITLE).locator("svg").all_text_contents()
    assert labels == labels[:1] * 3
    assert "20 min" in labels[0]
    assert page.locator(".design").first.locator(".changes li").count() == 6
