"""Files that version 0.1.0 (commit 9810563) saved still open whole, and the programs in its docs still run.

Everything in v0_1_0/ was written by that version or copied from it. Never edit or regenerate it.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
import yaml

import harness
from harness.cli.main import main
from harness.emulator.server.process import EmulatorProcess
from harness.results.storage import load_result_or_comparison
from harness.results.thresholds import check_thresholds
from harness.scenario.loader import ScenarioFile
from tests.support.markdown import read_code_blocks

RELEASE_DIRECTORY = Path(__file__).with_name("v0_1_0")
JOURNAL_ENDPOINT_URL = "http://127.0.0.1:18731"


def assert_contains(actual, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    elif isinstance(expected, list):
        for actual_element, expected_element in zip(actual, expected, strict=True):
            assert_contains(actual_element, expected_element)
    else:
        assert actual == expected


@pytest.mark.parametrize("filename", ["result.json", "lagging/result.json", "comparison.json"])
def test_every_saved_field_is_loaded(filename):
    record = load_result_or_comparison(RELEASE_DIRECTORY / filename)
    assert_contains(json.loads(msgspec.json.encode(record)), json.loads((RELEASE_DIRECTORY / filename).read_text()))
    assert [finding.text for finding in record.findings] == record.notes != []


def test_result_is_loaded_from_a_directory_that_also_has_a_comparison():
    assert harness.load_result(RELEASE_DIRECTORY) == harness.load_result(RELEASE_DIRECTORY / "result.json")


def test_saved_pass_with_lost_samples_fails_when_rechecked():
    result = harness.load_result(RELEASE_DIRECTORY / "result.json")
    scenario = harness.Scenario.model_validate(result.resolved_scenario)
    assert (result.thresholds[0].held, result.indexes["ByState"].probes["crowded"]) == (True, 50)
    assert [check.code for check in check_thresholds(result, scenario, scenario.thresholds)] == ["lost_samples"]


@pytest.mark.parametrize(
    ("filename", "expected"), [("result.json", "Load: 20 arrivals"), ("comparison.json", "Load: ")]
)
def test_reports_are_regenerated(tmp_path, filename, expected):
    assert main(["report", str(RELEASE_DIRECTORY / filename), "--out", str(tmp_path)]) == 0
    summary = (tmp_path / "summary.md").read_text()
    assert expected in summary
    assert "Overrides" not in summary


@pytest.mark.parametrize("path", sorted(RELEASE_DIRECTORY.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_design_of_a_scenario_loads(path):
    document = yaml.safe_load(path.read_text())
    scenario_file = ScenarioFile.read(path)
    assert list(scenario_file.designs) == list(document.get("designs", ["default"]))
    for design in scenario_file.designs:
        assert scenario_file.resolve_for_creation(design).to_dict().keys() >= document.keys() - {"designs"}


def test_imported_scenario_runs():
    result = harness.simulate_scenario(RELEASE_DIRECTORY / "imported.yaml")
    assert (result.valid, result.flows["item"].completed, result.writes.accepted) == (True, 1000, 2000)


def test_journal_is_cleaned_up(tmp_path, monkeypatch, capsys):
    """The journal and the items are those of a run that was killed."""
    (journal_path,) = RELEASE_DIRECTORY.glob("*.journal")
    test_items = [json.loads(line) for line in (RELEASE_DIRECTORY / "journaled_items.jsonl").read_text().splitlines()]
    user_item = {"id": {"S": "order-1"}}
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    copied_path = tmp_path / "gsi-harness" / journal_path.name
    copied_path.parent.mkdir()
    with EmulatorProcess() as emulator:
        emulator.call("CreateTable", harness.load_scenario(RELEASE_DIRECTORY / "imported.yaml").table.to_definition())
        for item in (*test_items, user_item):
            emulator.call("PutItem", {"TableName": "Orders", "Item": item})
        copied_path.write_text(journal_path.read_text().replace(JOURNAL_ENDPOINT_URL, emulator.url))

        assert main(["cleanup", "-H", emulator.url]) == 0
        assert emulator.call("Scan", {"TableName": "Orders", "ConsistentRead": True})["Items"] == [user_item]
    assert f"removed {len(test_items)} items" in capsys.readouterr().out
    assert not copied_path.exists()


def test_quantile_snippet_runs(launcher):
    shutil.copy(RELEASE_DIRECTORY / "lagging/result.json", launcher.directory)
    (snippet,) = read_code_blocks(RELEASE_DIRECTORY / "docs_results.md")
    name, seconds, unit = launcher.start_process("python", "-c", snippet).assert_exit_code(0).output.split()
    # What version 0.1.0 printed.
    assert (name, float(seconds), unit) == ("ByStatus", pytest.approx(0.40649148183239314), "s")


def test_fixture_snippet_runs(launcher):
    (snippet,) = read_code_blocks(RELEASE_DIRECTORY / "docs_emulator.md")
    (launcher.directory / "test_orders.py").write_text(snippet)
    assert "1 passed" in launcher.start_process("pytest", "test_orders.py").assert_exit_code(0).output


@pytest.mark.parametrize(
    ("filename", "options", "expected_scenario"),
    [
        ("flash_sale.py", ["--design", "keys-only", "--rate", 10], "flash_sale"),
        ("signup.py", ["--rate", 10], "signup"),
        ("audit_log.py", ["--rate", 10], "audit_log"),
        ("scenario.py", ["--scenario", RELEASE_DIRECTORY / "imported.yaml", "--rate", 10], "Orders"),
        ("examples/python_flow.py", ["-u", 5, "-r", 50], "flash_sale"),
    ],
)
def test_locustfile_runs(launcher, filename, options, expected_scenario):
    locustfile = RELEASE_DIRECTORY / "locustfiles" / filename
    result = launcher.start_locust(*options, "-t", 2, "--lag", "400ms", locustfile=locustfile).assert_completed().result
    assert result["scenario"] == expected_scenario
    assert result["writes"]["accepted"] >= 5
    assert result["requests"]["errors"] == {}
