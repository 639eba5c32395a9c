"""Tests warm throughput in `check`, in saved results and in `import`."""

import json
import re
from pathlib import Path
from textwrap import dedent

import pytest

from harness.cli.main import main
from harness.dynamodb.prices import Prices
from harness.emulator.server.process import EmulatorProcess
from harness.scenario.loader import ScenarioFile
from tests.importers.test_import import build_orders_table, run_import

SCENARIO = """\
format: 1
name: warm
table:
  TableName: Things
  AttributeDefinitions: [{AttributeName: id, AttributeType: S}, {AttributeName: tag, AttributeType: S}]
  KeySchema: [{AttributeName: id, KeyType: HASH}]
  WarmThroughput:
    ReadUnitsPerSecond: 12000
    WriteUnitsPerSecond: 4000
  GlobalSecondaryIndexes:
    - {IndexName: ByTag, KeySchema: [{AttributeName: tag, KeyType: HASH}], Projection: {ProjectionType: ALL}}
flows: {add: {steps: [{put: {id: {uuid: v4}, tag: a}}]}}
load: [{for: 1s, rate: 5}]
designs:
  valid:
  cold_table:
    table:
      WarmThroughput:
        ReadUnitsPerSecond: 12000
        WriteUnitsPerSecond: 3999
  cold_index:
    indexes: {ByTag: {WarmThroughput: {ReadUnitsPerSecond: 100}}}
  provisioned:
    table: {ProvisionedThroughput: {ReadCapacityUnits: 5, WriteCapacityUnits: 5000}}
    indexes: {ByTag: {ProvisionedThroughput: {ReadCapacityUnits: 5, WriteCapacityUnits: 5}}}
  table_maximum:
    table: {OnDemandThroughput: {MaxReadRequestUnits: -1}}
  index_maximum:
    indexes: {ByTag: {OnDemandThroughput: {MaxWriteRequestUnits: -1}}}
"""
PEAK_THROUGHPUT = {"ReadUnitsPerSecond": 30_000, "WriteUnitsPerSecond": 9000}
PEAK_COMMENT = "#   WarmThroughput: {ReadUnitsPerSecond: 30000, WriteUnitsPerSecond: 9000}\n"


@pytest.fixture
def scenario_path(tmp_path):
    path = tmp_path / "warm.yaml"
    path.write_text(SCENARIO)
    return path


@pytest.mark.parametrize(
    ("design", "line_number", "expected_pattern"),
    [
        ("cold_table", 20, "table: WarmThroughput.WriteUnitsPerSecond is 3999, .* at least 4000"),
        ("cold_index", 22, "index ByTag: WarmThroughput.ReadUnitsPerSecond is 100, .* at least 12000"),
        ("provisioned", 9, "table: WarmThroughput.WriteUnitsPerSecond is 4000, below its provisioned .* least 5000"),
        ("table_maximum", 27, "table: OnDemandThroughput.MaxReadRequestUnits is -1, .* remove it"),
        ("index_maximum", 29, "index ByTag: OnDemandThroughput.MaxWriteRequestUnits is -1, .* remove it"),
    ],
)
def test_a_design_that_create_table_rejects_loads_and_fails_check(
    scenario_path, capsys, design, line_number, expected_pattern
):
    assert ScenarioFile.read(scenario_path).resolve(design).name == "warm"
    assert main(["check", str(scenario_path), "--design", design]) == 2
    message = capsys.readouterr().err
    assert f"{scenario_path}:{line_number}: CreateTable would reject the " in message
    assert re.search(rf"{expected_pattern}.* \(design {design}\)", message)


def test_compare_and_locust_report_the_line_of_a_rejected_value(scenario_path, capsys, launcher):
    expected_message = f"{scenario_path}:20: CreateTable would reject the table"
    assert main(["compare", str(scenario_path)]) == 2
    assert expected_message in capsys.readouterr().err
    locust = launcher.start_locust("--scenario", scenario_path, "--design", "cold_table")
    assert expected_message in locust.assert_exit_code(2).output


def test_check_reports_warm_throughput_above_the_quota(scenario_path, capsys):
    scenario_path.write_text(SCENARIO.replace("WriteUnitsPerSecond: 4000", "WriteUnitsPerSecond: 50000"))
    assert main(["check", str(scenario_path), "--design", "valid"]) == 2
    assert "above the quota of 40000" in capsys.readouterr().err


def test_check_accepts_the_default_warm_throughput(scenario_path):
    assert main(["check", str(scenario_path), "--design", "valid"]) == 0


def test_a_saved_result_with_rejected_values_is_still_reported_and_compared(tmp_path):
    result = json.loads((Path(__file__).parents[1] / "released/v0_1_0/result.json").read_text())
    result["resolved_scenario"]["table"] |= {
        "WarmThroughput": {"WriteUnitsPerSecond": 1},
        "OnDemandThroughput": {"MaxReadRequestUnits": -1},
    }
    path = tmp_path / "result.json"
    path.write_text(json.dumps(result))
    assert main(["report", str(path)]) == 0
    main(["compare", str(path), str(path), "--jobs", "1", "--out", str(tmp_path / "comparison")])
    assert (tmp_path / "comparison/comparison.json").exists()


def build_warm_table(table_throughput, index_throughput):
    definition = build_orders_table() | {"WarmThroughput": table_throughput}
    definition["GlobalSecondaryIndexes"][0]["WarmThroughput"] = index_throughput
    return definition


def import_document(directory, document):
    source = directory / "source.json"
    source.write_text(json.dumps(document))
    return run_import(directory, source)


def get_warm_throughputs(scenario_file, design=None):
    """Return the WarmThroughput of the table and of its index."""
    definition = scenario_file.resolve_for_creation(design).table.to_definition()
    return [resource.get("WarmThroughput") for resource in (definition, *definition["GlobalSecondaryIndexes"])]


@pytest.mark.parametrize(
    "document",
    [
        {"Table": build_warm_table(PEAK_THROUGHPUT, PEAK_THROUGHPUT)},
        {"TableDescription": build_warm_table(PEAK_THROUGHPUT, PEAK_THROUGHPUT)},
        build_warm_table(PEAK_THROUGHPUT, PEAK_THROUGHPUT) | {"TableStatus": "ACTIVE"},
        build_warm_table(PEAK_THROUGHPUT | {"Status": "ACTIVE"}, PEAK_THROUGHPUT),
    ],
)
def test_import_comments_out_warm_throughput_from_describe_table(tmp_path, document):
    scenario_file = import_document(tmp_path, document)
    assert get_warm_throughputs(scenario_file) == [None, None]
    assert scenario_file.path.read_text().count(PEAK_COMMENT) == 2


def test_import_of_a_scaled_down_table_has_no_warm_throughput_cost(tmp_path):
    with EmulatorProcess() as emulator:
        emulator.call("CreateTable", build_orders_table(rcu=30_000, wcu=9000))
        capacity = {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}
        emulator.call("UpdateTable", {"TableName": "dev-orders", "ProvisionedThroughput": capacity})
        scenario_file = run_import(tmp_path, "dev-orders", "-H", emulator.url)
    assert Prices().get_warm_throughput_cost(scenario_file.resolve().table.to_definition()) == 0
    assert scenario_file.path.read_text().count(PEAK_COMMENT) == 1


@pytest.mark.parametrize("is_template", [False, True])
def test_import_keeps_declared_values_that_create_table_accepts(tmp_path, is_template):
    table_throughput = {"ReadUnitsPerSecond": 300, "WriteUnitsPerSecond": 9000}
    document = build_warm_table(table_throughput, {"ReadUnitsPerSecond": 299, "WriteUnitsPerSecond": 500})
    if is_template:
        document = {"Resources": {"Orders": {"Type": "AWS::DynamoDB::Table", "Properties": document}}}
    scenario_file = import_document(tmp_path, document)
    assert get_warm_throughputs(scenario_file) == [table_throughput, {"WriteUnitsPerSecond": 500}]
    assert get_warm_throughputs(scenario_file, "on_demand") == [{"WriteUnitsPerSecond": 9000}, None]
    assert "ReadUnitsPerSecond of the index ByStatus is left out: it is 299" in scenario_file.path.read_text()


def test_import_keeps_the_values_of_a_terraform_file(tmp_path):
    source = """
        resource "aws_dynamodb_table" "orders" {
          name         = "orders"
          billing_mode = "PAY_PER_REQUEST"
          hash_key     = "id"
          attribute {
            name = "id"
            type = "S"
          }
          warm_throughput {
            read_units_per_second  = 100
            write_units_per_second = 9000
          }
        }
    """
    path = tmp_path / "main.tf"
    path.write_text(dedent(source))
    table = run_import(tmp_path, path).resolve_for_creation().table
    assert table.to_definition()["WarmThroughput"] == {"WriteUnitsPerSecond": 9000}


DECLARED_EXPRESSIONS = {"warm_throughput": [{"write_units_per_second": {"constant_value": 9000}}]}


@pytest.mark.parametrize(
    ("source_type", "expressions", "expected_throughputs"),
    [
        ("state", {}, [None, None]),
        ("plan of a new table", {}, [PEAK_THROUGHPUT, PEAK_THROUGHPUT]),
        ("plan of a deployed table", {}, [None, None]),
        ("plan of a deployed table", DECLARED_EXPRESSIONS, [PEAK_THROUGHPUT, None]),
        (
            "plan of a deployed table",
            {"global_secondary_index": [DECLARED_EXPRESSIONS | {"name": {"constant_value": "ByStatus"}}]},
            [None, PEAK_THROUGHPUT],
        ),
    ],
)
def test_import_distinguishes_declared_from_observed_terraform_values(
    tmp_path, source_type, expressions, expected_throughputs
):
    document = json.loads((Path(__file__).parents[1] / "importers/tables/plan.json").read_text())
    resource = document["planned_values"]["root_module"]["child_modules"][0]["resources"][0]
    resource["address"] += "[0]"
    for values in (resource["values"], *resource["values"]["global_secondary_index"]):
        values["warm_throughput"] = [{"read_units_per_second": 30_000, "write_units_per_second": 9000}]
    if source_type == "state":
        document["values"] = document.pop("planned_values")
    else:
        before = resource["values"] if source_type == "plan of a deployed table" else None
        document["resource_changes"] = [{"address": resource["address"], "change": {"before": before}}]
        module = {"resources": [{"address": "aws_dynamodb_table.orders", "expressions": expressions}]}
        document["configuration"] = {"root_module": {"module_calls": {"shop": {"module": module}}}}
    assert get_warm_throughputs(import_document(tmp_path, document)) == expected_throughputs
