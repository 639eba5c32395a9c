"""Test the HTML reports in headless Chromium."""

import re

import pytest

from harness.units import format_ms
from tests.report.samples import MARKUP, RESULT_FACTORIES, get_sample_comparison, get_sample_result, replace_design
from tests.report.support import DESKTOP_VIEWPORT, MOBILE_VIEWPORT, hover_at_label, open_details, open_monitored_page


def get_column_texts(page, section, heading):
    column_number = page.locator(f"{section} th").all_text_contents().index(heading) + 1
    return page.locator(f"{section} td:nth-child({column_number}) > :is(span, a)").all_text_contents()


def get_tile_value(page, label):
    return page.locator(".tiles > div", has_text=label).locator("dd").inner_text().split("\n")[0]


@pytest.mark.parametrize("name", [*RESULT_FACTORIES, "comparison"])
def test_every_report_renders_without_errors_and_fits_desktop_and_mobile(open_report, tmp_path, name):
    page = open_report(get_sample_comparison() if name == "comparison" else get_sample_result(name))
    open_details(page)
    for viewport in (DESKTOP_VIEWPORT, MOBILE_VIEWPORT):
        page.set_viewport_size(viewport)
        assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    assert not re.search(r"\b(None(?! passed)|nan|inf|undefined)\b", page.locator("main").inner_text())
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_an_invalid_run_report_starts_with_not_valid(open_report):
    page = open_report(get_sample_result("invalid"))
    assert page.locator("body").inner_text().startswith("Not valid")
    assert page.title().startswith("NOT VALID")
    assert page.locator("h1").inner_text() == "120 of 400 arrivals were dropped"
    assert page.locator("header li").all_text_contents()[:2] == [
        "This run's figures cannot be trusted.",
        "Stopped early: interrupted",
    ]


def test_a_failed_threshold_is_the_headline(open_report):
    page = open_report(get_sample_result("failed threshold"))
    assert page.locator("header .badge").inner_text() == "1 of 2 thresholds failed; throttled; stale reads"
    assert page.locator("h1").inner_text().startswith("accepted share is 6")
    assert get_column_texts(page, "#thresholds", "outcome") == ["failed", "held"]


def test_a_hot_key_is_named_and_its_partition_is_at_the_limit(open_report):
    result = get_sample_result("hot key")
    page = open_report(result)
    assert "went to the key OPEN" in page.locator("h1").inner_text()
    expected_share = f"{result.writes.accepted_share:.1%}"
    assert get_tile_value(page, "Writes accepted") == expected_share
    assert get_column_texts(page, "#indexes .lags", "table writes accepted") == [expected_share] * 2
    expected_wait = format_ms(result.indexes["ByState"].lag_ms["p99"])
    assert get_column_texts(page, "#freshness", "wait for 99%")[0] == f"{expected_wait}*"
    assert "fewer than 10 samples" in page.locator("#freshness").inner_text()
    assert get_column_texts(page, "#keys", "partition key") == ["OPEN"]
    assert page.locator("#heat h3").first.inner_text().startswith("ByState 1 of 4 partitions")
    assert page.locator(".heatmap-grid").first.locator("i").first.get_attribute("class") == "level5"


def test_lag_above_the_probe_timeout_is_shown_as_not_measured(open_report):
    page = open_report(get_sample_result("probe timeout"))
    assert get_tile_value(page, "Lag at p99") == "not measured"
    assert set(get_column_texts(page, "#freshness", "for 99.9%")) == {"not measured"}
    assert page.locator("#timeline .desktop-only .off-scale path").count() == 2
    assert "ms" not in page.locator("figure", has_text="Lag of").locator(".desktop-only svg").text_content()
    assert page.locator(".waits").evaluate("table => table.scrollWidth <= table.clientWidth")
    assert page.locator("#timeline .desktop-only :is(.color0, .color1):is(.solid, .thin)").count() == 0
    assert hover_at_label(page, "fresh read", "100 ms")[1]["ByState"] == "0%"


def test_lag_that_was_not_measured_is_not_shown_as_zero(open_report):
    page = open_report(get_sample_result("no probes"))
    assert get_tile_value(page, "Lag at p99") == "-"
    assert get_column_texts(page, "#indexes .lags", "lag p50") == ["-", "-"]
    assert "no write was probed" in page.locator("#timeline").inner_text()


def test_only_emulated_results_have_the_model_label(open_report):
    page = open_report(get_sample_result("hot key"))
    assert "a model, not a forecast of AWS" in page.locator("header").inner_text()
    assert "index_buffer_units" in get_column_texts(page, "#model", "setting")
    page = open_report(get_sample_result("endpoint"))
    assert "model" not in page.locator("main").inner_text()
    assert page.locator("#heat").count() == 0


def test_a_scaled_simulation_is_shown_at_full_scale(open_report):
    result = get_sample_result("scaled")
    page = open_report(result)
    assert result.writes.attempted == 100
    assert "of 400 writes accepted" in page.locator("#capacity").inner_text()
    assert hover_at_label(page, "Load", "2 s")[1]["writes offered"] == "100"
    peak = max(max(rates) for rates in result.emulator.heat["ByState"].write_units_per_second.values())
    assert page.locator(".heatmap-grid > span").nth(1).inner_text() == f"peak {peak * 4:.0f}"


def test_the_tooltip_shows_the_values_of_the_hovered_interval(open_report):
    result = get_sample_result("hot key")
    page = open_report(result)
    interval = result.timeline[2]
    heading, values = hover_at_label(page, "Load", "2 s")
    assert heading == "2 s to 3 s"
    assert values == {"writes offered": "100", "writes accepted": str(interval.writes_accepted), "arrivals": "100"}
    assert hover_at_label(page, "Throttles", "2 s")[1] == {"ByState": str(interval.throttled["ByState"])}
    assert page.locator("#timeline .crosshair:visible").count() == 6
    assert hover_at_label(page, "fresh read", "10 ms")[1]["ById"] == "0%"
    assert hover_at_label(page, "fresh read", "100 ms")[1]["ById"] == "100%"


def test_charts_share_one_time_axis_and_lines_align_with_ticks(open_report):
    page = open_report(get_sample_result("hot key"))
    ticks = page.locator("#timeline .desktop-only .x-tick", has_text="3 s").locator("path").all()
    assert len(ticks) == 6
    assert len({round(tick.bounding_box()["x"]) for tick in ticks}) == 1

    load_chart = page.locator("#timeline .desktop-only").first
    offered_line_y = load_chart.locator(".foreground path").evaluate("path => path.getBBox().y")
    grid_line = load_chart.locator(".y-tick", has_text="100").locator("path")
    assert offered_line_y == grid_line.evaluate("path => path.getBBox().y")


def test_charts_render_without_javascript(browser, open_report):
    with open_monitored_page(browser, java_script_enabled=False) as page:
        assert open_report(get_sample_result("hot key"), page).locator("svg:visible .series path").count() >= 10


@pytest.mark.parametrize(
    "build_record", [lambda: get_sample_result("markup"), get_sample_comparison], ids=["run", "comparison"]
)
def test_markup_in_names_is_escaped(open_report, build_record):
    page = open_report(build_record())
    open_details(page)
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1
    assert MARKUP in page.locator("td").all_text_contents()
    assert MARKUP in page.locator("footer").inner_text()


def test_markup_is_escaped_in_legends_and_tooltips(open_report):
    result = get_sample_result("hot key")
    for indexes in (result.indexes, result.counts.indexes, *(interval.indexes for interval in result.timeline)):
        indexes[MARKUP] = indexes.pop("ById")
    page = open_report(result)
    assert f"{MARKUP} p90" in hover_at_label(page, "Lag of", "1 s")[1]
    assert page.locator("img").count() == 0


def test_a_comparison_ranks_its_designs_and_draws_them_on_the_same_axes(open_report):
    comparison = get_sample_comparison()
    page = open_report(comparison)
    names = [design.name for design in comparison.designs]
    assert page.locator("h1").inner_text() == comparison.verdict
    assert get_column_texts(page, "#designs", "design") == names
    expected_outcomes = ["passed" if design.passed else "failed" for design in comparison.designs]
    assert get_column_texts(page, "#designs", "goals") == expected_outcomes
    assert get_column_texts(page, "#designs", "lag p99")[names.index("no-index")] == "no index"
    assert get_column_texts(page, "#price", "write amplification")[names.index("no-index")] == "1.00x"
    assert comparison.shard_search.text in page.locator("#shards").inner_text()
    for chart, count in (("Load", 3), ("Lag of", 2), ("fresh read", 2)):
        labels = page.locator("figure", has_text=chart).locator("svg").all_text_contents()
        assert labels == labels[:1] * count

    page.locator("#designs a").last.click()
    assert page.locator(":target h2 span").inner_text() == MARKUP


def test_a_comparison_with_an_invalid_design_starts_with_not_valid(open_report):
    comparison = replace_design(get_sample_comparison(), -1, valid=False, problems=["no responses"], lag_p99_ms=None)
    page = open_report(comparison)
    assert page.locator("body").inner_text().startswith("Not valid")
    assert get_column_texts(page, "#designs", "goals")[-1] == "not valid"
    assert get_column_texts(page, "#designs", "lag p99")[-1] == "not measured"
