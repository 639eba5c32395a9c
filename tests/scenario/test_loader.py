"""Tests the public `load_scenario`: its arguments, the source of the scenario that it returns, and its errors."""

import pickle

import pytest

from harness import ConfigurationError, ScenarioError, bundled, load_scenario
from harness.scenario.loader import coerce_scenario
from tests.scenario.support import write_scenario

DESIGNS = "values: {n: 1}\ndesigns: {first: null, second: {values: {n: 2}}}\n"


@pytest.mark.parametrize("convert_path", [str, lambda path: path], ids=["str", "Path"])
def test_path_is_a_string_or_a_path(tmp_path, convert_path):
    path = write_scenario(tmp_path, "")
    scenario = load_scenario(convert_path(path))
    assert (scenario.name, scenario.path, scenario.design) == ("test", path, "default")


@pytest.mark.parametrize(("name", "file_name"), [("signup", "signup.yaml"), ("outbox", "examples/outbox.yaml")])
def test_bundled_scenario_is_found_by_name(tmp_path, monkeypatch, name, file_name):
    monkeypatch.chdir(tmp_path)
    scenario = load_scenario(name)
    assert (scenario.name, scenario.path) == (name, bundled.LOCUSTFILES_DIRECTORY / file_name)


def test_file_takes_precedence_over_a_bundled_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenario(tmp_path, "").rename("signup")
    assert load_scenario("signup").name == "test"


def test_directory_does_not_shadow_a_bundled_scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "signup").mkdir()
    assert load_scenario("signup").name == "signup"


@pytest.mark.parametrize(
    ("design", "expected_design", "expected_number"), [(None, "first", 1), ("second", "second", 2)]
)
def test_design_defaults_to_the_first(tmp_path, design, expected_design, expected_number):
    scenario = load_scenario(write_scenario(tmp_path, DESIGNS), design)
    assert (scenario.design, scenario.values["n"].number) == (expected_design, expected_number)


def test_unknown_design_is_rejected_with_a_suggestion(tmp_path):
    with pytest.raises(ConfigurationError, match="did you mean 'second'"):
        load_scenario(write_scenario(tmp_path, DESIGNS), "secnod")


def test_pickling_keeps_the_path_the_design_and_the_sample_data(tmp_path):
    (tmp_path / "users.csv").write_text("name\nAl\n")
    path = write_scenario(tmp_path, DESIGNS.replace("{n: 1}", "{n: 1, user: {rows: users.csv}}"))
    scenario = load_scenario(path, "second")
    restored = pickle.loads(pickle.dumps(scenario))
    assert restored == scenario
    assert (restored.path, restored.design) == (path, "second")
    assert restored.rows == {"users.csv": [{"name": {"S": "Al"}}]}


def test_scenario_without_sample_data_serializes_without_rows(tmp_path):
    assert "rows" not in load_scenario(write_scenario(tmp_path, "")).to_dict()


def test_coerce_scenario_loads_only_a_path(tmp_path):
    path = write_scenario(tmp_path, DESIGNS)
    scenario = load_scenario(path, "second")
    assert coerce_scenario(scenario) is scenario
    assert coerce_scenario(path).design == "first"


@pytest.mark.parametrize(
    ("text", "expected_location"),
    [
        pytest.param("values: [", "scenario.yaml:7", id="YAML syntax"),
        pytest.param("flow: {}", "scenario.yaml:6", id="model validation"),
        pytest.param("designs: {a: {extends: [b]}}", "scenario.yaml:6", id="design overrides"),
        pytest.param("flows: {f: {steps: [{do: save}]}}", "scenario.yaml:6", id="compilation"),
        pytest.param("values: {v: null}\npreload: {count: 1, put: {id: '{v}'}}", "scenario.yaml:7", id="dry run"),
        pytest.param("thresholds: {counters: {lost: 0}}", "scenario.yaml:6", id="threshold names"),
        pytest.param("values: {user: {rows: missing.csv}}", "missing.csv", id="missing sample data"),
        pytest.param("values: {user: {rows: uneven.csv}}", "uneven.csv:3", id="invalid sample data"),
    ],
)
def test_every_stage_of_loading_raises_scenario_error(tmp_path, text, expected_location):
    (tmp_path / "uneven.csv").write_text("a,b\n1,2\n3\n")
    with pytest.raises(ScenarioError) as exc_info:
        load_scenario(write_scenario(tmp_path, text + "\n"))
    assert str(exc_info.value).startswith(f"{tmp_path / expected_location}: ")


def test_missing_file_raises_scenario_error(tmp_path):
    with pytest.raises(ScenarioError, match=r"missing\.yaml"):
        load_scenario(tmp_path / "missing.yaml")
