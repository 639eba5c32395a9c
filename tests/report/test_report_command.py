import json
import re

import msgspec
import pytest

from harness.cli.main import main
from harness.report.render import write_comparison_reports, write_run_reports
from harness.results import run as record
from harness.results.storage import save_json
from tests.report.samples import get_sample_comparison, get_sample_result
from tests.support.programs import ROOT


def read_reports(output_directory):
    return [(output_directory / name).read_bytes() for name in ("report.html", "summary.md")]


@pytest.mark.parametrize(
    ("file_name", "build_record", "write_reports"),
    [
        ("result.json", lambda: get_sample_result("invalid"), write_run_reports),
        ("result.json", lambda: get_sample_result("no request"), write_run_reports),
        ("comparison.json", get_sample_comparison, write_comparison_reports),
    ],
)
def test_a_saved_record_renders_identical_reports(tmp_path, capsys, file_name, build_record, write_reports):
    save_json(tmp_path / file_name, build_record())
    write_reports(build_record(), tmp_path)
    expected = read_reports(tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    assert read_reports(tmp_path) == expected
    assert str(tmp_path / "report.html") in capsys.readouterr().out

    renamed_path = (tmp_path / file_name).rename(tmp_path / "monday.json")
    assert main(["report", str(renamed_path), "--out", str(tmp_path / "new/site")]) == 0
    assert read_reports(tmp_path / "new/site") == expected


def test_a_summary_without_the_generated_marker_is_not_overwritten(tmp_path, capsys):
    save_json(tmp_path / "result.json", get_sample_result("hot key"))
    (tmp_path / "summary.md").write_text("my notes")
    assert main(["report", str(tmp_path)]) == 2
    assert "did not draw it" in capsys.readouterr().err
    assert (tmp_path / "summary.md").read_text() == "my notes"
    assert not (tmp_path / "report.html").exists()


def build_mutated_json(mutate):
    document = json.loads(msgspec.json.encode(get_sample_result("hot key")))
    mutate(document)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("build_content", "expected_error"),
    [
        (None, "No such file"),
        (lambda: "", "not a result or comparison"),
        (lambda: "[1, 2]", "not a result or comparison"),
        (lambda: '{"format": 2}', "saved in format 2"),
        (lambda: '{"format": 1, "designs": []}', "not a comparison"),
        (lambda: '{"format": 1, "x": ' + "[" * 100_000, "not a result or comparison"),
        (lambda: build_mutated_json(lambda document: document.pop("writes")), "missing required field `writes`"),
        (lambda: build_mutated_json(lambda document: document["causes"].clear()), "do not fit together"),
        (lambda: build_mutated_json(lambda document: document["target"].update(scale=0)), "do not fit together"),
        (
            lambda: build_mutated_json(lambda document: document["indexes"]["ById"]["lag_ms"].clear()),
            "do not fit together",
        ),
        (
            lambda: build_mutated_json(lambda document: document["emulator"]["assumptions"].clear()),
            "do not fit together",
        ),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_written(tmp_path, capsys, build_content, expected_error):
    path = tmp_path / "result.json"
    if build_content:
        path.write_text(build_content())
    assert main(["report", str(path)]) == 2
    error = capsys.readouterr().err
    assert str(path) in error
    assert expected_error in error
    assert set(tmp_path.iterdir()) <= {path}


def test_every_result_field_is_documented():
    documented_names = set(re.findall(r"`(\w+)`", (ROOT / "docs/results.md").read_text(encoding="utf-8")))
    structs = [
        member for member in vars(record).values() if isinstance(member, type) and issubclass(member, msgspec.Struct)
    ]
    assert {field for struct in structs for field in struct.__struct_fields__} <= documented_names
