"""Test summary.md by parsing it as CommonMark with GitHub's tables."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from harness.report.render import escape_markdown
from tests.report.samples import MARKUP, RESULT_FACTORIES, get_sample_comparison, get_sample_result
from tests.report.support import WORD_JOINER, parse_text_blocks, render_markdown


@given(st.text("ab1 \n\\`*_[]()<>|&;~#$-+=.:!@", min_size=1, max_size=12).filter(str.strip))
@example("1. first")
@example("[a](b) ![c](d) <b> &amp; a_b_ __init__")
def test_escaped_text_round_trips_in_a_list_and_a_table(text):
    plain = " ".join(text.replace("\n", r"\n").split())
    escaped = escape_markdown(text)
    assert parse_text_blocks(f"- {escaped}\n\n| {escaped} | x |\n|---|---|\n") == [plain, plain, "x"]


def test_github_mentions_links_and_emoji_are_escaped():
    assert escape_markdown("@team #12 www.a.io http://a.io :tada:") == (
        f"@{WORD_JOINER}team \\#12 www\\.a.io http\\://a.io \\:tada:"
    )
    assert escape_markdown("flash_sale: 5.11 s") == "flash_sale: 5.11 s"


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_a_run_has_its_verdict_and_a_row_for_each_index(name):
    result = get_sample_result(name)
    blocks = parse_text_blocks(render_markdown(result))
    assert blocks[0].endswith(f"{result.scenario}, design {result.design}")
    assert blocks[0].startswith("Not valid") == (not result.valid)
    assert set(result.indexes) <= set(blocks)
    for text in (*result.problems, *result.notes):
        assert any(line.endswith(text) for line in blocks)
    assert ("not a forecast of AWS" in blocks[-1]) == (name != "endpoint")


def test_an_index_row_has_the_lag_and_the_accepted_share():
    blocks = parse_text_blocks(render_markdown(get_sample_result("probe timeout")))
    header = blocks[blocks.index("index") : blocks.index("lag samples") + 1]
    row = dict(zip(header, blocks[blocks.index("ByState") :], strict=False))
    assert row["table writes accepted"] == "60.0%"
    assert row["lag p99"].startswith("not measured (at least ")


def test_a_comparison_lists_its_designs_in_rank_order():
    comparison = get_sample_comparison()
    blocks = parse_text_blocks(render_markdown(comparison))
    names = [design.name for design in comparison.designs]
    assert MARKUP in names
    assert [text for text in blocks if text in names] == names
    assert blocks[1] == comparison.verdict
    assert {*comparison.advice, comparison.shard_search.text} <= set(blocks)
    assert all(any(line.endswith(note) for line in blocks) for note in comparison.notes)
