"""Fixtures that render a run or a comparison in each of its views."""

from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from harness.report.terminal_comparison import print_comparison
from harness.report.terminal_run import print_summary
from harness.report.web_rows import build_result_rows
from harness.results.storage import write_atomically
from tests.report.support import (
    CHROMIUM_ARGUMENTS,
    DESKTOP_VIEWPORT,
    open_monitored_page,
    render_report_text,
    render_reports,
)
from tests.support.programs import find_program


@pytest.fixture(params=["terminal", "markdown", "html", "web UI"])
def render_run(request, capsys):
    def render(result):
        if request.param == "terminal":
            print_summary(result, Path("report.html"))
            text = capsys.readouterr().out
        elif request.param == "web UI":
            text = " ".join(f"{row.subject} {row.figure}: {row.value}" for row in build_result_rows(result))
        else:
            text = render_report_text(result, request.param)
        return " ".join(text.split())

    return render


@pytest.fixture(params=["terminal", "markdown", "html"])
def render_comparison(request, capsys):
    def render(comparison):
        if request.param == "terminal":
            print_comparison(comparison)
            return " ".join(capsys.readouterr().out.split())
        return " ".join(render_report_text(comparison, request.param).split())

    return render


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=find_program("chromium"), args=CHROMIUM_ARGUMENTS)
        yield chromium
        chromium.close()


@pytest.fixture(scope="module")
def shared_page(browser):
    with open_monitored_page(browser) as page:
        yield page


@pytest.fixture
def open_report(shared_page, tmp_path):
    """Yield a function that opens a record's report. Any log, error, dialog or request of the page fails the test."""

    def open_page(record, page=shared_page):
        write_atomically(tmp_path, render_reports(record))
        page.set_viewport_size(DESKTOP_VIEWPORT)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    shared_page.unexpected_events.clear()
    yield open_page
    assert shared_page.unexpected_events == []
