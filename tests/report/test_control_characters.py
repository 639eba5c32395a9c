"""Test that every view escapes control characters from a scenario, a table or an endpoint."""

import json
import unicodedata
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from harness.cli.main import main
from harness.measure.findings import Finding
from harness.report.terminal_run import print_summary
from harness.report.web_rows import build_result_rows
from harness.results.storage import save_json
from harness.text import escape_control_characters
from tests.report.samples import build_document, simulate_document

KEY = "k\x1b[2J\x07\r\nVerdict: forged\x9b\x7f\u202e\u2066\u2028"
ESCAPED_KEY = r"k\x1b[2J\x07\r\nVerdict: forged\x9b\x7f\u202e\u2066\u2028"
# The schema rejects C0 control characters in a name, but not these.
NAME = "n\x9b2J\u202e"
ESCAPED_NAME = r"n\x9b2J\u202e"


def build_control_character_document():
    flow = {"steps": [{"put": {"id": "{id}", "state": KEY, KEY: [KEY]}}, {"count": NAME}]}
    designs = {NAME: {"description": KEY}}
    return build_document(key=KEY, reader=f"{NAME}r", name=NAME, description=KEY, flows={NAME: flow}, designs=designs)


@cache
def run_with_control_characters():
    result = simulate_document(build_control_character_document())
    result = replace(result, design=NAME, stopped_early=KEY, overrides=[KEY])
    result.findings.append(Finding("failed_requests", "warning", KEY))
    result.table.throttled[KEY] = 1
    return result


def assert_no_control_characters(text):
    unescaped_characters = {char for char in text if unicodedata.category(char) in ("Cc", "Cf", "Zl") and char != "\n"}
    assert not unescaped_characters
    assert "\nVerdict: forged" not in text


def test_escaping_is_idempotent_and_keeps_printable_text():
    assert escape_control_characters(KEY) == escape_control_characters(ESCAPED_KEY) == ESCAPED_KEY
    assert escape_control_characters("\ud800") == r"\ud800"
    assert escape_control_characters("é 注文 שלום 👩‍💻") == "é 注文 שלום 👩‍💻"


def test_the_run_summary_escapes_control_characters(capsys):
    result = run_with_control_characters()
    print_summary(result, Path(KEY))
    rows = "\n".join(" ".join(row) for row in build_result_rows(result))
    for text in (capsys.readouterr().out, rows):
        assert_no_control_characters(text)
        assert f"went to the key {ESCAPED_KEY}" in text


@pytest.mark.parametrize("command", ["check", "compare", "report"])
def test_command_output_and_files_escape_control_characters(tmp_path, capsys, command):
    path = tmp_path / f"{NAME}.json"
    output_directory = tmp_path / NAME
    if command == "report":
        save_json(path, run_with_control_characters())
    else:
        path.write_text(json.dumps(build_control_character_document()))
    out_option = f"--out={output_directory}"
    options = {"check": [], "compare": ["--jobs=1", "--repeats=1", out_option], "report": [out_option]}[command]
    assert main([command, str(path), *options]) == 0
    output = "".join(capsys.readouterr())
    assert_no_control_characters(output)
    assert ESCAPED_NAME in output
    for name in () if command == "check" else ("summary.md", "report.html"):
        text = (output_directory / name).read_bytes().decode()
        assert_no_control_characters(text)
        assert r"\x1b" in text


@pytest.mark.parametrize(
    "arguments", [["check", KEY], ["report", KEY], ["check", "signup", KEY], ["compare", "--rate", "0\r"]]
)
def test_error_messages_escape_control_characters(capsys, arguments):
    try:
        exit_code = main(arguments)
    except SystemExit as error:
        exit_code = error.code
    assert exit_code == 2
    assert_no_control_characters(capsys.readouterr().err)
