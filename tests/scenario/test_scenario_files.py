"""Tests the JSON Schema, the bundled scenario files, serialization and design overrides."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

from harness import bundled
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.scenario.model.scenario import Scenario
from harness.scenario.schema import SCHEMA_PATH, format_schema
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from harness.scenario.yaml_parser import read_yaml
from tests.scenario.support import load_scenario_text, write_scenario

BUNDLED_PATHS = sorted(bundled.LOCUSTFILES_DIRECTORY.rglob("*.yaml"))
VALIDATOR = jsonschema.Draft202012Validator(json.loads(SCHEMA_PATH.read_text()))


def collect_request_bodies(scenario):
    return [request.body for request in dry_run_workload(Workload(scenario), 10)]


def assert_round_trip(scenario):
    deserialized = Scenario.model_validate(json.loads(json.dumps(scenario.to_dict())))
    assert deserialized.model_dump() == scenario.model_dump()
    assert collect_request_bodies(deserialized) == collect_request_bodies(scenario)


def test_the_schema_is_current():
    assert SCHEMA_PATH.read_text() == format_schema(), "run: python -m harness.scenario.schema"
    VALIDATOR.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize("path", BUNDLED_PATHS, ids=lambda path: path.stem)
def test_bundled_files_match_the_schema_and_round_trip(path):
    VALIDATOR.validate(read_yaml(path))
    assert find_scenario(path.stem) == path
    for reference in re.findall(r"^# yaml-language-server: \$schema=(.*)", path.read_text()):
        assert (path.parent / reference).resolve() == SCHEMA_PATH.resolve()
    scenario_file = ScenarioFile.read(path)
    for design in scenario_file.designs:
        assert_round_trip(scenario_file.resolve(design))


@pytest.mark.parametrize(
    "text", ["flow: {}", "values: {a: {unifrom: [1, 2]}}", "load: [{for: 30, rate: 1}]", "routines: {r: [{wiat: 1s}]}"]
)
def test_schema_rejects_invalid_scenarios(tmp_path, text):
    assert not VALIDATOR.is_valid(read_yaml(write_scenario(tmp_path, text)))


def test_every_value_type_round_trips_without_data_files(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"a": 1.50, "b": ["x"]}\n{"a": 2}')
    scenario = load_scenario_text(
        tmp_path,
        """
        values: {row: {rows: rows.jsonl}, unset: null}
        flows:
          f:
            steps:
              - put: {id: "007", a: "{row.a}", b: "{row.b}", c: 1.10, d: "{unset}", e: {const: null}, f: false,
                      g: {uniform: [1.00, 2]}, h: {set: [a]}, i: [{map: {j: {pad: [1, 9], as: B}}}],
                      k: 12345678901234567890123456789012345678, l: 0.0000001, m: {shard: 4, of: {uuid: v7}}}
              - wait: [9ms, 1m30s]
              - {update: {set: {a: null}, add: {n: 1}}, condition: {a: {between: [1, 2]}, b: {one_of: [x]}}}
        """,
    ).with_load((0.5, 1.25))
    (tmp_path / "rows.jsonl").unlink()
    assert_round_trip(scenario)


def test_designs_get_the_same_arrivals():
    scenario_file = ScenarioFile.read(find_scenario("flash_sale"))

    def collect_orders(design):
        puts = [body["Item"] for body in collect_request_bodies(scenario_file.resolve(design)) if "Item" in body]
        return [(item["customer_id"], item["order_id"], item["total"]) for item in puts]

    first, *others = map(collect_orders, scenario_file.designs)
    assert len(first) == 10
    assert all(other == first for other in others)


def test_design_overrides_replace_add_and_remove_entries(tmp_path):
    text = """
        values: {a: 1, b: 2}
        readers: {r: {rate: 1, scan: {}}}
        designs:
          first:
          parent:
            values: {a: 10, b: 20}
            table: {AttributeDefinitions: [{AttributeName: n, AttributeType: N}]}
            indexes:
              ByN: {KeySchema: [{AttributeName: n, KeyType: HASH}], Projection: {ProjectionType: KEYS_ONLY}}
          child: {extends: [parent], values: {b: 30}, indexes: {ByTag: null}, readers: {r: null}}
    """
    first = load_scenario_text(tmp_path, text)
    child = load_scenario_text(tmp_path, text, "child")
    assert [[spec.number for spec in scenario.values.values()] for scenario in (first, child)] == [[1, 2], [10, 30]]
    assert (list(first.readers), list(child.readers)) == (["r"], [])
    assert Workload(child).schema.attribute_types == {"id": "S", "n": "N"}
    assert list(Workload(child).schema.indexes) == ["ByN"]


def test_first_example_in_scenario_docs_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "scenarios.md").read_text()
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    scenario_file = ScenarioFile.read(write_scenario(tmp_path, example, header=""))
    assert all(scenario_file.resolve(design).flows for design in scenario_file.designs)
