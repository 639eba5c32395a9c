"""Tests that the scenario imported from any table runs without edits and measures every index."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cli.main import main
from harness.emulator.settings import Settings
from harness.importers.detection import ImportedTable, import_description, import_file
from harness.importers.scenario_writer import format_scenario
from harness.simulation.runner import simulate_design
from tests.comparison.scenarios import build_key_schema
from tests.importers.support import TABLES_DIRECTORY
from tests.scenario.support import load_scenario_text

ATTRIBUTE_NAMES = [
    "id",
    "status",
    "createdAt",
    "date",
    "payload",
    "revision",
    "GSI1-PK",
    "GSI1_PK",
    "no",
    "007",
    "a: {b} #c\n",
    "é",
]


def load_imported_scenario(directory, imported_table, design=None):
    return load_scenario_text(directory, format_scenario(imported_table), design, header="")


def assert_every_index_is_measured(result):
    assert (result.problems, result.requests.errors, result.writes.accepted_share) == ([], {}, 1)
    for index in result.indexes.values():
        assert index.lag_samples >= 10


@st.composite
def generate_table(draw):
    def draw_key_schema(max_attributes):
        names = draw(st.lists(st.sampled_from(ATTRIBUTE_NAMES), min_size=1, max_size=2 * max_attributes, unique=True))
        hash_key_count = draw(st.integers(max(1, len(names) - max_attributes), min(max_attributes, len(names))))
        return [
            {"AttributeName": name, "KeyType": "HASH" if n < hash_key_count else "RANGE"}
            for n, name in enumerate(names)
        ]

    projections = [{"ProjectionType": projection_type} for projection_type in ("ALL", "KEYS_ONLY")]
    projections.append({"ProjectionType": "INCLUDE", "NonKeyAttributes": ["payload", "null"]})
    return {
        "TableName": draw(st.sampled_from(["Things", "2027", "null", "1.5"])),
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": draw(st.sampled_from("SNB"))} for name in ATTRIBUTE_NAMES
        ],
        "KeySchema": draw_key_schema(1),
        "GlobalSecondaryIndexes": [
            {"IndexName": f"00{n}", "KeySchema": draw_key_schema(2), "Projection": draw(st.sampled_from(projections))}
            for n in range(draw(st.integers(1, 3)))
        ],
    }


@settings(max_examples=30)
@given(generate_table())
def test_every_index_of_generated_table_is_measured(tmp_path_factory, table):
    imported_table = import_description(table, "a source\nformat: 2")
    scenario = load_imported_scenario(tmp_path_factory.getbasetemp(), imported_table)
    assert scenario.table.to_definition() == imported_table.table.to_definition()
    result = simulate_design(scenario.with_load((40, 1)), settings=Settings(lag="0"))
    assert_every_index_is_measured(result)


def test_workload_covers_all_index_write_types_and_reports_guessed_values(tmp_path):
    scenario = load_imported_scenario(tmp_path, import_file(TABLES_DIRECTORY / "described.json", None, {}), "on_demand")
    result = simulate_design(scenario.with_load((100, 1)), settings=Settings(lag="2ms"), send_probes=True)
    stale_counts = result.indexes["ByStatus"].immediate
    assert stale_counts["ghost"] + stale_counts["outdated"] == 100
    assert min(stale_counts["missing"] - 100, stale_counts["outdated"]) > 20
    assert any("guesses" in note and "status" in note for note in result.notes)


def build_table(*index_key):
    index = {
        "IndexName": "Secondary",
        "KeySchema": build_key_schema(*index_key),
        "Projection": {"ProjectionType": "ALL"},
    }
    return {
        "TableName": "Orders",
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in sorted({"id", *index_key})],
        "KeySchema": build_key_schema("id"),
        "GlobalSecondaryIndexes": [index],
    }


@pytest.mark.parametrize("sort_key", [(), ("id",), ("type",)])
@pytest.mark.parametrize(
    ("partition_key", "expected_spec"),
    [
        ("status", {"choice": [{"template": "OPEN"}, {"template": "HELD"}], "weights": [80, 20]}),
        ("customer", {"zipf": 10_000}),
        ("order_date", {"bucket": "86400s", "format": "%Y-%m-%d"}),
    ],
)
def test_hot_partition_key_is_inferred_with_any_sort_key(tmp_path, partition_key, expected_spec, sort_key):
    imported_table = import_description(build_table(partition_key, *sort_key), "-")
    scenario = load_imported_scenario(tmp_path, imported_table)
    assert scenario.values[partition_key].to_dict() == expected_spec | {"guessed": True}
    assert imported_table.notes == []


def test_constant_index_key_in_samples_stays_constant(tmp_path):
    table = import_description(build_table("feed"), "-").table
    samples = {"post": [{"id": {"S": f"p{number}"}, "feed": {"S": "GLOBAL"}} for number in range(3)]}
    scenario = load_imported_scenario(tmp_path, ImportedTable("-", table, samples, []))
    assert scenario.flows["post"].steps[0].put["feed"].template == "GLOBAL"


def test_schema_reference_is_relative_after_init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output_path = Path("locustfiles/imported.yaml")
    assert main(["init", "."]) == 0
    assert main(["import", str(TABLES_DIRECTORY / "described.json"), "-o", str(output_path)]) == 0
    assert output_path.read_text().startswith("# yaml-language-server: $schema=scenario.schema.json\n")


def test_every_index_of_workbench_model_is_measured(tmp_path):
    scenario = load_imported_scenario(tmp_path, import_file(TABLES_DIRECTORY / "workbench.json", None, {}))
    assert_every_index_is_measured(simulate_design(scenario.with_load((50, 2))))


@pytest.mark.parametrize("units", [1, 5])
def test_inferred_rate_fits_small_provisioned_table(tmp_path, units):
    text = (TABLES_DIRECTORY / "described.json").read_text()
    text = text.replace(": 300", f": {units}").replace(": 200", f": {units}")
    imported_table = import_description(json.loads(text)["Table"], "-")
    assert_every_index_is_measured(simulate_design(load_imported_scenario(tmp_path, imported_table)))


def test_uncommented_suggestions_are_valid(tmp_path):
    text = format_scenario(import_file(TABLES_DIRECTORY / "workbench.json", None, {}))
    for prefix in ("readers:", "  read ", "thresholds:"):
        text = text.replace(f"\n# {prefix}", f"\n{prefix}")
    result = simulate_design(load_scenario_text(tmp_path, text, header="").with_load((10, 1)))
    assert [reader.completed for reader in result.readers.values()] == [5, 5]
    assert result.thresholds
