"""Render reports, extract their text, and open them in Chromium."""

import re
from contextlib import contextmanager
from html import unescape

from markdown_it import MarkdownIt

from harness.report.render import render_comparison_reports, render_run_reports
from harness.results.comparison import Comparison

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DESKTOP_VIEWPORT = {"width": 1200, "height": 900}
MOBILE_VIEWPORT = {"width": 360, "height": 740}
WORD_JOINER = "\N{WORD JOINER}"

_MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_ALLOWED_INLINE_TOKENS = {"text", "strong_open", "strong_close", "softbreak"}


def render_reports(record):
    return render_comparison_reports(record) if isinstance(record, Comparison) else render_run_reports(record)


def render_html(record):
    return render_reports(record)["report.html"].decode()


def render_markdown(record):
    return render_reports(record)["summary.md"].decode()


def parse_text_blocks(markdown):
    """Return the text of each heading, paragraph and cell. Assert that each has only plain and strong text."""
    inlines = [token.children for token in _MARKDOWN_PARSER.parse(markdown) if token.type == "inline"]
    assert {child.type for children in inlines for child in children} <= _ALLOWED_INLINE_TOKENS
    return ["".join(child.content for child in children).replace(WORD_JOINER, "") for children in inlines]


def render_report_text(record, view):
    """Return the text of the report of `record` without its markup. `view` is "markdown" or "html"."""
    if view == "markdown":
        return " ".join(parse_text_blocks(render_markdown(record)))
    body = render_html(record).partition("<main>")[2].partition("</main>")[0]
    return unescape(re.sub(r"<[^>]*>", " ", body))


@contextmanager
def open_monitored_page(browser, **options):
    """Yield an offline page that records its logs, errors, dialogs and extra requests in `unexpected_events`."""
    page = browser.new_page(viewport=DESKTOP_VIEWPORT, offline=True, **options)
    page.set_default_timeout(60_000)
    page.unexpected_events = []

    def record_request(request):
        if not request.url.endswith("/report.html"):
            page.unexpected_events.append(("request", request.url))

    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload, event=event: page.unexpected_events.append((event, str(payload))))
    page.on("request", record_request)
    yield page
    page.close()


def hover_at_label(page, chart_title, label):
    """Hover just right of the x-axis `label`. Return the tooltip's heading, and its values by line name."""
    figure = page.locator("figure", has_text=chart_title).first
    figure.scroll_into_view_if_needed()
    box = figure.locator(".desktop-only .x-tick text").get_by_text(label, exact=True).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + 2, box["y"] - 30)
    names = page.locator("#tooltip div span").all_text_contents()
    values = page.locator("#tooltip div b").all_text_contents()
    return page.locator("#tooltip > b").text_content(), dict(zip(names, values, strict=True))


def open_details(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
