import json
import re
import shutil

import boto3
import jsonschema
import pytest
from moto.server import ThreadedMotoServer

from harness.cli.main import main
from harness.errors import ConfigurationError
from harness.importers import context
from harness.importers.detection import import_file
from harness.scenario.loader import ScenarioFile
from harness.scenario.schema import SCHEMA_PATH
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from harness.scenario.yaml_parser import read_yaml
from tests.importers.support import TABLES_DIRECTORY


def build_orders_table(name="dev-orders", rcu=300, wcu=200):
    """Return the table definition that most of the fixtures describe."""
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": rcu, "WriteCapacityUnits": wcu}}
    types = {"id": "S", "placed_at": "N", "status": "S"}
    index = {
        "IndexName": "ByStatus",
        "KeySchema": [
            {"AttributeName": "status", "KeyType": "HASH"},
            {"AttributeName": "placed_at", "KeyType": "RANGE"},
        ],
        "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["total", "note"]},
    }
    return capacity | {
        "TableName": name,
        "BillingMode": "PROVISIONED",
        "AttributeDefinitions": [
            {"AttributeName": attribute_name, "AttributeType": data_type} for attribute_name, data_type in types.items()
        ],
        "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
        "GlobalSecondaryIndexes": [index | capacity],
    }


def run_import(directory, source, *options):
    output = directory / "scenario.yaml"
    assert main(["import", str(source), *options, "-o", str(output)]) == 0
    return ScenarioFile.read(output)


def get_table_definition(scenario_file):
    definition = scenario_file.resolve().table.to_definition()
    definition["AttributeDefinitions"].sort(key=lambda attribute: attribute["AttributeName"])
    return definition


def copy_and_edit_fixture(directory, name, old_text, new_text):
    """Copy all fixtures to `directory`, replace `old_text` with `new_text` in the file `name`, and return its path."""
    path = shutil.copytree(TABLES_DIRECTORY, directory / "tables") / name
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))
    return path


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("described.json", build_orders_table()),
        ("template.yaml --table Orders", build_orders_table()),
        ("template.yaml --table dev-orders --var Reads=7", build_orders_table(rcu=7)),
        ("cdk.template.json", build_orders_table("Orders9A1B2C3D")),
        ("cdk.template.json --var AWS::StackName=dev", build_orders_table()),
        ("serverless.yml", build_orders_table()),
        ("serverless.yml --var stage=prod", build_orders_table("prod-orders", 600, 900)),
        ("serverless.yml --var opt:stage=test", build_orders_table("test-orders")),
        ("infra", build_orders_table()),
        ("infra/main.tf --table orders --var stage=prod --var reads=5", build_orders_table("prod-orders", 5, 900)),
        ("plan.json --table orders", build_orders_table()),
    ],
)
def test_every_format_imports_expected_table(tmp_path, arguments, expected):
    source, *options = arguments.split()
    assert get_table_definition(run_import(tmp_path, TABLES_DIRECTORY / source, *options)) == expected


@pytest.mark.parametrize("wrapper", [None, "TableDescription"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_imports_create_table_input_and_output(tmp_path, wrapper, encoding):
    table = build_orders_table()
    source = tmp_path / "table.json"
    source.write_text(json.dumps({wrapper: table} if wrapper else table), encoding)
    assert get_table_definition(run_import(tmp_path, source)) == table


def test_imports_live_table(tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        table = build_orders_table("imported-live")
        boto3.client("dynamodb", endpoint_url=url).create_table(**table)
        assert get_table_definition(run_import(tmp_path, "imported-live", "-H", url)) == table
    finally:
        server.stop()


def test_on_demand_description_keeps_only_configured_limits(tmp_path):
    table = build_orders_table(rcu=0, wcu=0) | {
        "OnDemandThroughput": {"MaxReadRequestUnits": -1, "MaxWriteRequestUnits": 50},
        "WarmThroughput": {"ReadUnitsPerSecond": 12000, "WriteUnitsPerSecond": 9000},
    }
    del table["BillingMode"]
    source = tmp_path / "table.json"
    source.write_text(json.dumps(table))
    definition = get_table_definition(run_import(tmp_path, source))
    assert "ProvisionedThroughput" not in json.dumps(definition)
    assert definition["BillingMode"] == "PAY_PER_REQUEST"
    assert definition["OnDemandThroughput"] == {"MaxWriteRequestUnits": 50}
    assert "WarmThroughput" not in definition


def test_conditional_index_follows_parameter_and_default_is_reported():
    assert "Stage" in import_file(TABLES_DIRECTORY / "template.yaml", "Orders", {}).notes[-1]
    table = import_file(TABLES_DIRECTORY / "template.yaml", "Orders", {"Stage": "prod"}).table
    assert [index.IndexName for index in table.GlobalSecondaryIndexes] == ["ByStatus", "ByAuditor"]


def test_stage_option_does_not_override_literal_provider_stage(tmp_path):
    path = copy_and_edit_fixture(tmp_path, "serverless.yml", "${opt:stage, 'dev'}", "test")
    resources_path = path.with_name("serverless-orders.yml")
    resources_text = resources_path.read_text()
    resources_path.write_text(resources_text.replace("${sls:stage}", "${self:provider.stage}-${sls:stage}"))
    assert import_file(path, None, {"stage": "prod"}).table.TableName == "test-prod-orders"


def test_simple_table_is_imported_with_warning(tmp_path, capsys):
    definition = get_table_definition(run_import(tmp_path, TABLES_DIRECTORY / "template.yaml", "--table", "Sessions"))
    assert definition["AttributeDefinitions"] == [{"AttributeName": "token", "AttributeType": "B"}]
    assert "no global secondary index" in capsys.readouterr().out


def test_key_templates_are_inferred_from_samples(tmp_path):
    scenario_file = run_import(tmp_path, TABLES_DIRECTORY / "workbench.json")
    jsonschema.validate(read_yaml(scenario_file.path), json.loads(SCHEMA_PATH.read_text()))
    puts = {
        request.label: request.body["Item"]
        for request in dry_run_workload(Workload(scenario_file.resolve()), 1)
        if "Item" in request.body
    }
    reader = {name: value["S"] for name, value in puts["READER"].items()}
    loan = {name: value["S"] for name, value in puts["loan"].items()}
    assert re.fullmatch(r"READER#\S+ #PROFILE", f"{reader['PK']} {reader['SK']}")
    keys = " ".join(loan[name] for name in ("PK", "SK", "G1-PK", "G1-SK"))
    assert re.fullmatch(r"READER#\d+ LOAN#(\S+) STATE#(OUT|LATE) 2027-\S+Z#\1", keys)
    assert "shelf" in puts["item"]


def test_output_file_is_never_overwritten(tmp_path, capsys):
    output = tmp_path / "scenario.yaml"
    output.write_text("existing content")
    assert main(["import", str(TABLES_DIRECTORY / "described.json"), "-o", str(output)]) == 2
    assert output.read_text() == "existing content"
    assert "exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "table", "variables", "expected_message"),
    [
        ("template.yaml", None, {}, "choose one with --table: Orders, Sessions"),
        ("template.yaml", "Order", {}, "did you mean 'Orders'"),
        ("template.yaml", "Orders", {"Stag": "prod"}, "did you mean 'Stage'"),
        ("template.yaml", "Orders", dict.fromkeys("abcdefgh", "1"), "--var name 'a'"),
        ("template.yaml", "Orders", {"Stage": "Prod"}, "must be one of: dev, prod"),
        ("template.yaml", "Orders", {"Reads": "1,000"}, "ReadCapacityUnits: '1,000' is not an integer"),
        ("infra/variables.tf", None, {}, "defines no DynamoDB table"),
        ("infra/terraform.tfvars", None, {}, "unsupported format"),
        ("infra", None, {"reads": "many"}, "ReadCapacityUnits"),
        ("nowhere.yaml", None, {}, "No such file"),
    ],
)
def test_invalid_arguments_are_rejected(source, table, variables, expected_message):
    with pytest.raises(ConfigurationError, match=expected_message):
        import_file(TABLES_DIRECTORY / source, table, variables)


@pytest.mark.parametrize(
    ("source", "old_text", "new_text", "expected_message"),
    [
        ("template.yaml", ", Default: dev", "", "--var Stage=VALUE"),
        ("template.yaml", "Type: Number", "Type: 'AWS::SSM::Parameter::Value<String>'", "--var Reads=VALUE"),
        (
            "template.yaml",
            "!Ref Projected",
            "!ImportValue shared",
            r"NonKeyAttributes: Fn::ImportValue.*describe-table",
        ),
        ("template.yaml", "index/ByStatus", "'{{resolve:ssm:/a/b}}'", "dynamic reference"),
        ("template.yaml", "GlobalSecondaryIndexes", "GlobalSecondaryIndices", "misspelled or misplaced"),
        ("template.yaml", "      GlobalSecondaryIndexes", "    GlobalSecondaryIndexes", "misspelled or misplaced"),
        ("template.yaml", "      Tags:", "      Fn::Transform:", "Fn::Transform"),
        ("template.yaml", "!Equals [!Ref Stage, prod]", "!Condition Audited", "in terms of itself"),
        ("template.yaml", "placed_at, AttributeType", "placed, AttributeType", "not defined in AttributeDefinitions"),
        ("serverless.yml", "${param:reads}", "${ssm:/reads}", "--var 'ssm:/reads=VALUE'"),
        ("serverless.yml", "serverless-orders.yml", "tables.js", "tables.js is not a YAML or JSON file"),
        ("serverless.yml", "${param:reads}", "${self:custom.capacity}", "in terms of itself"),
        ("infra/main.tf", "var.indexes", "module.shared.indexes", "GlobalSecondaryIndexes: .*terraform show -json"),
        ("infra/main.tf", "index.value.projection", "data.a.b.projection", "ProjectionType: .*terraform show -json"),
        ("infra/main.tf", "var.indexes", "var.others", "--var others=VALUE"),
        ("infra/main.tf", "= index.key", "= = ", "main.tf:20: not valid Terraform"),
        ("described.json", '"TableStatus"', '"KeySchema"', "'KeySchema' is given twice"),
        ("described.json", '"Projection"', '"Other"', r"GlobalSecondaryIndexes\[0\]: Projection is missing"),
    ],
)
def test_unresolvable_definition_is_rejected(tmp_path, source, old_text, new_text, expected_message):
    path = copy_and_edit_fixture(tmp_path, source, old_text, new_text)
    selector = "Orders" if source == "template.yaml" else None
    with pytest.raises(ConfigurationError, match=expected_message):
        import_file(path, selector, {})


def test_plan_with_unknown_indexes_is_rejected(tmp_path):
    change = {
        "address": "module.shop.aws_dynamodb_table.orders",
        "change": {"after_unknown": {"global_secondary_index": True}},
    }
    path = copy_and_edit_fixture(
        tmp_path, "plan.json", '"planned_values"', f'"resource_changes": [{json.dumps(change)}], "planned_values"'
    )
    with pytest.raises(ConfigurationError, match="GlobalSecondaryIndexes: unknown until the plan is applied"):
        import_file(path, None, {})


def test_terraform_modules_instances_and_separate_indexes(tmp_path):
    (tmp_path / "main.tf").write_text("""
        module "orders" {
          source     = "terraform-aws-modules/dynamodb-table/aws"
          for_each   = toset(["eu", "us"])
          name       = format("%s-orders", each.key)
          hash_key   = "id"
          attributes = [{ name = "id", type = "S" }, { name = "a", type = "N" }]
          global_secondary_indexes = [{ name = upper("by_a"), hash_key = "a", projection_type = "ALL" }]
          on_demand_throughput     = { max_write_request_units = 70 }
        }
        resource "aws_dynamodb_table" "events" {
          count        = 1
          name         = join("-", ["events", count.index])
          billing_mode = "PAY_PER_REQUEST"
          hash_key     = "id"
          attribute {
            name = "id"
            type = "S"
          }
        }
        resource "aws_dynamodb_global_secondary_index" "by_pair" {
          table_name = aws_dynamodb_table.events[0].name
          index_name = "ByPair"
          projection { projection_type = "KEYS_ONLY" }
          dynamic "key_schema" {
            for_each = ["a", "b"]
            content {
              attribute_name = key_schema.value
              attribute_type = "N"
              key_type       = "HASH"
            }
          }
        }
    """)
    events = import_file(tmp_path, "events-0", {}).table
    orders_us = import_file(tmp_path, "us-orders", {}).table
    assert [key.AttributeName for key in events.GlobalSecondaryIndexes[0].KeySchema] == ["a", "b"]
    assert [index.IndexName for index in orders_us.GlobalSecondaryIndexes] == ["BY_A"]
    assert orders_us.OnDemandThroughput.MaxWriteRequestUnits == 70


def test_terraform_override_file_is_rejected(tmp_path):
    directory = shutil.copytree(TABLES_DIRECTORY / "infra", tmp_path / "infra")
    (directory / "prod_override.tf").write_text('variable "reads" { default = 1 }')
    with pytest.raises(ConfigurationError, match="override files are not merged"):
        import_file(directory, None, {})


def build_doubling_chain(line):
    return "".join(line.replace("NEXT", f"a{n + 1}").replace("LAST", f"a{n}") + "\n" for n in range(30))


EXPONENTIAL_SOURCES = {
    "main.tf": 'resource "aws_dynamodb_table" "t" { name = local.a30 }\nlocals {\na0 = "x"\n'
    + build_doubling_chain('NEXT = "${local.LAST}${local.LAST}"')
    + "}",
    "serverless.yml": "service: s\nresources: {Resources: {A: '${self:a30}'}}\na0: x\n"
    + build_doubling_chain("NEXT: ['${self:LAST}', '${self:LAST}']"),
}


@pytest.mark.parametrize("name", EXPONENTIAL_SOURCES)
def test_exponential_expansion_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(context, "MAX_EXPANSION", 10_000)
    (tmp_path / name).write_text(EXPONENTIAL_SOURCES[name])
    with pytest.raises(ConfigurationError, match="values once references are expanded"):
        import_file(tmp_path / name, None, {})
