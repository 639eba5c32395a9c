import pytest
from rich.text import Text

from harness.report.terminal_comparison import print_comparison
from tests.report.samples import get_sample_comparison, replace_design


@pytest.mark.parametrize("column_count", [80, 120])
def test_terminal_output_wraps_at_spaces_and_ends_with_the_verdict(monkeypatch, capsys, column_count):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": str(column_count)}.items():
        monkeypatch.setenv(name, value)
    comparison = get_sample_comparison()
    comparison.advice.append("a-long-hyphenated-name " * 12)
    print_comparison(comparison)
    text = Text.from_ansi(capsys.readouterr().out).plain
    assert max(map(len, text.splitlines())) <= column_count
    assert text.count("a-long-hyphenated-name") == 12
    headline = text.partition("\nVerdict: ")[2].partition("\n")[2].partition("\n- ")[0]
    assert headline.split() == comparison.verdict.split()


def test_an_invalid_design_is_listed_in_the_verdict(capsys):
    comparison = replace_design(get_sample_comparison(), -1, valid=False, problems=["arrivals were dropped"])
    print_comparison(comparison)
    verdict_text = capsys.readouterr().out.partition("Verdict: not valid")[2]
    assert f"- NOT VALID: {comparison.designs[-1].name}: arrivals were dropped" in verdict_text
