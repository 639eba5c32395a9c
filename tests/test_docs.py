import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def parse_markdown(page):
    return MarkdownIt().parse(page.read_text())


def find_local_links(page):
    inline_tokens = (child for token in parse_markdown(page) for child in token.children or ())
    targets = (inline_token.attrs.get("href") or inline_token.attrs.get("src") for inline_token in inline_tokens)
    return [target for target in targets if target and "://" not in target]


def find_anchors(page):
    page_tokens = parse_markdown(page)
    headings = (
        page_tokens[offset + 1].content for offset, token in enumerate(page_tokens) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_local_links_resolve(page):
    for link in find_local_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(find_local_links(PAGES[0]))
