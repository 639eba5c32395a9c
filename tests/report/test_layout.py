"""Test that reports show every column in print, and keep the first column visible on a mobile screen."""

import re
import subprocess
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from harness.results.comparison import MetricRange
from harness.results.run import CapacityStats
from tests.report.capacity_samples import build_spike_comparison, build_spike_result
from tests.report.samples import get_sample_comparison, get_sample_result
from tests.report.support import MOBILE_VIEWPORT, open_details
from tests.support.programs import find_program

# 190 mm: the width of A4 minus the margins in report.css.
PRINTABLE_WIDTH = 718
FIND_CLIPPED_CELLS = """() => [...document.querySelectorAll('th, td')].filter(cell => {
    const right = cell.closest('.scroll').getBoundingClientRect().right;
    return cell.getBoundingClientRect().right > right + 1 || cell.scrollWidth > cell.clientWidth + 1;
}).map(cell => cell.textContent)"""
SCROLL_TABLES_TO_END = """() => [...document.querySelectorAll('.scroll')].flatMap(scroller => {
    scroller.scrollLeft = 0;
    const first = [...scroller.querySelector('tbody tr').cells].find(cell => cell.offsetWidth);
    scroller.scrollLeft = scroller.scrollWidth;
    const box = first.getBoundingClientRect(), frame = scroller.getBoundingClientRect();
    return scroller.scrollLeft ? [{offset: box.left - frame.left, share: box.width / frame.width}] : [];
})"""
FIND_CELLS_WITH_WRONG_OPACITY = """async offset => {
    for (const scroller of document.querySelectorAll('.scroll')) scroller.scrollLeft = offset;
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    return [...document.querySelectorAll('td.number')].filter(cell => {
        const left = cell.parentElement.querySelector('.name').getBoundingClientRect().right;
        const right = cell.closest('.scroll').getBoundingClientRect().right;
        const text = cell.querySelector('span').getBoundingClientRect(), box = cell.getBoundingClientRect();
        const opacity = Number(getComputedStyle(cell).opacity);
        if (text.left < left - 4 || text.right > right + 4) return opacity > 0.5;
        return box.left >= left - 1 && box.right <= right + 1 && opacity < 1;
    }).map(cell => cell.textContent);
}"""


@cache
def build_wide_comparison():
    """Return a comparison of 6 designs with long names, 12 counters and large values that all have a range."""
    comparison = get_sample_comparison()
    template = next(design for design in comparison.designs if design.indexes)
    counter_names = [
        f"{'counter' * 14}{number}" if number % 2 else f"counter {number} of many words" for number in range(12)
    ]
    metrics = ("lag_p99_ms", "max_rate", "cost_per_million", "read_units", "read_latency_ms", "drain_s")
    spread = template.spread | dict.fromkeys(metrics, MetricRange(111_111, 222_222))
    spread |= {f"counters.{name}": MetricRange(1_111_111, 2_222_222) for name in counter_names}
    designs = [
        replace(
            template,
            name=f"{'long' * 24}{design_index}",
            rank=10 + design_index,
            tied_with=["other"],
            counters=dict.fromkeys(counter_names, 1_234_567),
            spread=spread,
            **dict.fromkeys(metrics, 123_456.78 + design_index),
        )
        for design_index in range(6)
    ]
    return replace(comparison, designs=designs)


@cache
def build_wide_run():
    result = get_sample_result("long names")
    count = 1_234_567_890
    large_counts = dict.fromkeys(("completed", "requests", "scanned", "returned"), count)
    for activities in (result.flows, result.readers):
        for name, activity in activities.items():
            activities[name] = replace(activity, consumed=CapacityStats(count, count), **large_counts)
    calibrated_lag = "quantiles:" + ",".join(f"p{percent}={percent}ms" for percent in range(40))
    next(row for row in result.emulator.assumptions if row["name"] == "lag")["value"] = calibrated_lag
    for name, index in result.indexes.items():
        result.indexes[name] = replace(index, lost_samples=1_234_567, lag_samples=123_456_789)
    return result


RECORD_FACTORIES = {
    "run": lambda: get_sample_result("hot key"),
    "lag not measured": lambda: get_sample_result("probe timeout"),
    "twenty indexes": lambda: get_sample_result("twenty indexes"),
    "spike": build_spike_result,
    "spike comparison": build_spike_comparison,
    "wide run": build_wide_run,
    "comparison": get_sample_comparison,
    "wide comparison": build_wide_comparison,
}


@pytest.mark.parametrize("name", RECORD_FACTORIES)
def test_no_printed_cell_is_clipped(open_report, name):
    page = open_report(RECORD_FACTORIES[name]())
    page.set_viewport_size({"width": PRINTABLE_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    try:
        assert page.evaluate(FIND_CLIPPED_CELLS) == []
        assert page.evaluate("document.documentElement.scrollWidth") == PRINTABLE_WIDTH
    finally:
        page.emulate_media(media="null")


@pytest.mark.parametrize("paper_format", ["A4", "Letter"])
@pytest.mark.parametrize("name", ["wide run", "wide comparison"])
def test_the_pdf_has_every_number_of_every_table(open_report, name, paper_format):
    page = open_report(RECORD_FACTORIES[name]())
    command = [find_program("pdftotext"), "-raw", "-", "-"]
    pdf_text = subprocess.check_output(command, input=page.pdf(format=paper_format)).decode()
    cell_text = " ".join(page.locator(".scroll:not(.assumptions) td.number > *").all_text_contents())
    number_pattern = re.compile(r"\$?\d[\d,]*(?:\.\d+)?")
    assert Counter(number_pattern.findall(cell_text)) - Counter(number_pattern.findall(pdf_text)) == Counter()


@pytest.mark.parametrize("name", RECORD_FACTORIES)
def test_the_first_column_is_sticky_on_mobile(open_report, name):
    page = open_report(RECORD_FACTORIES[name]())
    page.set_viewport_size(MOBILE_VIEWPORT)
    open_details(page)
    first_columns = page.evaluate(SCROLL_TABLES_TO_END)
    assert len(first_columns) >= 3
    for column in first_columns:
        assert abs(column["offset"]) < 1
        assert column["share"] < 0.45


@pytest.mark.parametrize("name", ["run", "comparison"])
def test_only_a_partly_hidden_number_fades_on_mobile(open_report, name):
    page = open_report(RECORD_FACTORIES[name]())
    page.set_viewport_size(MOBILE_VIEWPORT)
    open_details(page)
    for offset in (*range(0, 250, 50), 1000):
        assert page.evaluate(FIND_CELLS_WITH_WRONG_OPACITY, offset) == []
