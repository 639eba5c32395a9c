"""Test that a result or comparison that is not completely saved is invalid in memory, on disk and on the terminal."""

import os

import pytest

from harness.cli.main import main
from harness.report import files
from harness.report.files import save_comparison, save_run
from harness.report.render import render_run_reports
from harness.report.terminal_run import print_summary
from harness.results.storage import encode_json, load_comparison, load_result
from tests.comparison.scenarios import write_events_scenario
from tests.report.samples import get_sample_comparison, get_sample_result
from tests.support.file_limits import limit_file_size


def assert_files_marked_invalid(output_directory):
    for path in filter(lambda path: path.is_file(), output_directory.iterdir()):
        text = path.read_text()
        assert '"valid": true' not in text
        assert '"held": true' not in text
        assert "could not be saved whole" in text
        assert text.endswith({".json": "}\n", ".html": "</html>\n", ".md": "\n"}[path.suffix])


def test_a_saved_result_stays_valid(tmp_path):
    assert save_run(get_sample_result("healthy"), tmp_path).valid
    assert {path.name for path in tmp_path.iterdir()} == {"result.json", "report.html", "summary.md"}
    assert load_result(tmp_path).valid


@pytest.mark.parametrize("file_name", ["result.json", "report.html", "summary.md"])
def test_a_short_write_leaves_no_valid_or_truncated_file(tmp_path, capsys, file_name):
    result = get_sample_result("healthy")
    contents = render_run_reports(result) | {"result.json": encode_json(result)}
    with limit_file_size(len(contents[file_name]) - 1):
        result = save_run(result, tmp_path)
    assert not result.valid
    assert_files_marked_invalid(tmp_path)
    print_summary(result, tmp_path / "report.html")
    assert capsys.readouterr().out.endswith("File too large\nVerdict: not valid\n")


@pytest.mark.parametrize("file_name", ["result.json", "report.html", "summary.md"])
@pytest.mark.parametrize("is_comparison", [False, True])
def test_a_failed_rename_still_saves_the_other_files(tmp_path, file_name, is_comparison):
    json_name = "comparison.json" if is_comparison else "result.json"
    (tmp_path / file_name.replace("result.json", json_name)).mkdir()
    if is_comparison:
        assert save_comparison(get_sample_comparison(), tmp_path).winners == []
    else:
        assert not save_run(get_sample_result("healthy"), tmp_path).valid
    assert_files_marked_invalid(tmp_path)
    assert (tmp_path / ("summary.md" if file_name == "result.json" else json_name)).is_file()


def test_an_error_in_rendering_does_not_lose_the_measurements(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "render_run_reports", lambda result: 1 / 0)
    save_run(get_sample_result("healthy"), tmp_path)
    assert "ZeroDivisionError" in load_result(tmp_path).problems[0]
    assert_files_marked_invalid(tmp_path)


def test_compare_exits_with_3_and_names_no_winner(tmp_path, capsys):
    scenario_file = write_events_scenario(tmp_path, load=[{"for": "1s", "rate": 20}])
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    # The first write of report.html, to its temporary name, fails.
    (output_directory / f".report.html.{os.getpid()}").symlink_to(tmp_path / "absent/report.html")
    assert main(["compare", str(scenario_file.path), "--jobs=1", "--repeats=1", f"--out={output_directory}"]) == 3
    output = capsys.readouterr().out
    assert "Verdict: not valid\nthe comparison could not be saved whole" in output
    assert "Winner" not in output
    assert "Report:" not in output
    assert load_comparison(output_directory).winners == []
    assert_files_marked_invalid(output_directory)
