"""Tests the import of auto scaling and of omitted features from CloudFormation, CDK, serverless.yml and Workbench."""

import json

import pytest

from harness.cli.main import main
from harness.importers.detection import import_file
from harness.importers.scenario_writer import format_scenario
from harness.simulation.runner import simulate_design
from tests.importers.support import TABLES_DIRECTORY, import_policies, import_text
from tests.scenario.support import load_scenario_text

CDK_TEMPLATE = TABLES_DIRECTORY / "cdk-scaling.template.json"
TABLES = """
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: orders
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}, {AttributeName: owner, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      ProvisionedThroughput: {ReadCapacityUnits: 5, WriteCapacityUnits: 6}
      GlobalSecondaryIndexes:
        - IndexName: ByOwner
          KeySchema: [{AttributeName: owner, KeyType: HASH}]
          Projection: {ProjectionType: ALL}
          ProvisionedThroughput: {ReadCapacityUnits: 5, WriteCapacityUnits: 900}
  Notes:
    Type: AWS::DynamoDB::Table
    Properties:
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      ProvisionedThroughput: {ReadCapacityUnits: 5, WriteCapacityUnits: 5}
"""
TEMPLATE = f"""
Parameters:
  Scale: {{Type: String, Default: "yes"}}
  Peak: {{Type: Number}}
Conditions:
  Scaled: !Equals [!Ref Scale, "yes"]
  Large: !Equals [!Ref Peak, 9]
Resources:{TABLES}
  Target:
    Type: AWS::ApplicationAutoScaling::ScalableTarget
    Condition: Scaled
    Properties:
      ServiceNamespace: dynamodb
      ScalableDimension: dynamodb:table:WriteCapacityUnits
      ResourceId: !Sub table/${{Orders}}
      MinCapacity: 10
      MaxCapacity: 400
  Policy:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Condition: Scaled
    Properties:
      PolicyType: TargetTrackingScaling
      ScalingTargetId: !Ref Target
      TargetTrackingScalingPolicyConfiguration: {{TargetValue: 57.5, ScaleInCooldown: 0}}
"""
WRITE_POLICY = {"table write": (10, 400, 0.575)}
RESOURCE_ID = "!Sub table/${Orders}"


def import_template(directory, old_text="", new_text="", selector="Orders", **variables):
    assert old_text in TEMPLATE
    return import_text(directory, "template.yaml", TEMPLATE.replace(old_text, new_text), selector, variables)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        (RESOURCE_ID, RESOURCE_ID),
        (RESOURCE_ID, "table/orders"),
        (RESOURCE_ID, "!Join [/, [table, !Ref Orders]]"),
        (RESOURCE_ID, "!Sub ['table/${Name}', {Name: !Ref Orders}]"),
        (RESOURCE_ID, "!Select [5, !Split [':', !GetAtt Orders.Arn]]"),
        ("!Ref Target", "table/orders|dynamodb:table:WriteCapacityUnits|dynamodb"),
        (
            "ScalingTargetId: !Ref Target",
            "ResourceId: table/orders\n      ScalableDimension: dynamodb:table:WriteCapacityUnits",
        ),
    ],
)
def test_policy_attaches_only_to_its_table(tmp_path, old_text, new_text):
    policies, notes = import_template(tmp_path, old_text, new_text)
    assert policies == WRITE_POLICY
    assert "Auto scaling" not in notes
    assert "scales, but not that of ByOwner" in notes
    policies, notes = import_template(tmp_path, old_text, new_text, "Notes")
    assert policies == {}
    assert "scaling" not in notes


def test_false_condition_removes_policy(tmp_path):
    assert import_template(tmp_path, Scale="no") == ({}, "")


def test_scaling_of_another_service_is_ignored(tmp_path):
    text = TEMPLATE.replace("dynamodb", "ecs").replace(RESOURCE_ID, "!GetAtt Service.Name")
    assert import_text(tmp_path, "template.yaml", text, "Orders") == ({}, "")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_policy", "expected_note"),
    [
        ("ApplicationAutoScaling::ScalingPolicy", "SQS::Queue", (10, 400, 0.7), "target of 70% is assumed"),
        ("TargetTrackingScaling\n", "StepScaling\n", (10, 400, 0.7), "step scaling policy is left out"),
        ("ScaleInCooldown: 0", "CustomizedMetricSpecification: {Unit: Count}", (10, 400, 0.7), "custom metric"),
        ("57.5", "!Ref Peak", (10, 400, 0.7), "TargetValue is assumed to be 70 (Peak has no value"),
        ("MaxCapacity: 400", "MaxCapacity: !Ref Peak", (10, 40_000, 0.575), "MaxCapacity is assumed to be 40,000"),
        ("MinCapacity: 10", "MinCapacity: [1]", (6, 400, 0.575), "MinCapacity is assumed to be 6"),
        ("Condition: Scaled", "Condition: Large", (10, 400, 0.575), "assumed to be enabled (Peak has no value"),
        ("Cooldown: 0", "Cooldown: 300", (10, 400, 0.575), "ScaleInCooldown of 300 s is not modelled"),
        ("400", "400\n      SuspendedState: {DynamicScalingInSuspended: true}", (10, 400, 0.575), "down is suspended"),
        ("400", "400\n      SuspendedState: {DynamicScalingOutSuspended: 'true'}", None, "up is suspended"),
        ("400", "400\n      ScheduledActions: !ImportValue x", (10, 400, 0.575), "scheduled action (unresolved)"),
        ("57.5", "95", None, "10 to 400 units at 95% is invalid"),
        ("MinCapacity: 10", "MinCapacity: 500", None, "500 to 400 units at 57.5% is invalid"),
        (RESOURCE_ID, "!ImportValue table", None, "Auto scaling in Target, Policy is left out"),
        (RESOURCE_ID, "table/orders/index/Gone", None, "Gone writes: left out, because the table has no such"),
        ("TableName: orders", "BillingMode: PAY_PER_REQUEST", None, "because the table is on demand"),
    ],
)
def test_assumption_or_omission_is_noted(tmp_path, old_text, new_text, expected_policy, expected_note):
    policies, notes = import_template(tmp_path, old_text, new_text)
    assert policies == ({"table write": expected_policy} if expected_policy else {})
    assert expected_note in notes


def test_literal_name_is_not_matched_to_table_without_name(tmp_path):
    policies, notes = import_template(tmp_path, RESOURCE_ID, "table/prod-notes", "Notes")
    assert policies == {}
    assert "it names the table prod-notes" in notes


def test_scaling_plan_is_imported(tmp_path):
    plan = """
  Plan:
    Type: AWS::AutoScalingPlans::ScalingPlan
    Properties:
      ScalingInstructions:
        - ResourceId: !Sub table/${Notes}
          ScalableDimension: dynamodb:table:ReadCapacityUnits
          MinCapacity: 2
          MaxCapacity: 30
          TargetTrackingConfigurations: [{TargetValue: 80}, {TargetValue: 40}]
"""
    assert import_text(tmp_path, "template.yaml", TEMPLATE + plan, "Notes")[0] == {"table read": (2, 30, 0.4)}


def test_cdk_table(tmp_path):
    policies, notes = import_policies(tmp_path, CDK_TEMPLATE, "OrdersA9B65338")
    assert policies == {
        "table write": (20, 900, 0.6),
        "ByCustomer read": (10, 500, 0.8),
        "ByCustomer write": (30, 1200, 0.5),
    }
    for text in ("cron(0 8 * * ? *), MinCapacity 400", "Cooldown of 90 s", "reads: DisableScaleIn", "Stream", "TTL"):
        assert text in notes
    assert "Replicas" not in notes


def test_cdk_table_v2_uses_selected_replica(tmp_path):
    write_policies = {"table write": (8, 700, 0.45), "ByOwner write": (8, 700, 0.45)}
    policies, notes = import_policies(tmp_path, CDK_TEMPLATE, "CartsEE95721F")
    assert policies == write_policies
    assert "first replica (us-west-2)" in notes
    assert "Replicas left out" in notes
    policies, notes = import_policies(tmp_path, CDK_TEMPLATE, "CartsEE95721F", {"AWS::Region": "eu-west-1"})
    assert policies == write_policies | {"table read": (1, 300, 0.7)}
    assert "first replica" not in notes


def test_cdk_replica_resource_is_noted_for_its_table(tmp_path):
    text = TEMPLATE + "  Replica: {Type: Custom::DynamoDBReplica, Properties: {TableName: !Ref Notes}}"
    assert "Replicas left out" in import_text(tmp_path, "template.yaml", text, "Notes")[1]
    assert "Replicas" not in import_text(tmp_path, "template.yaml", text, "Orders")[1]


@pytest.mark.parametrize(
    ("member", "expected_note"),
    [
        ("TableClass: STANDARD_INFREQUENT_ACCESS", "Standard-IA table class left out:"),
        ("KinesisStreamSpecification: {StreamArn: !GetAtt Stream.Arn}", "Kinesis destination left out:"),
        ("ImportSourceSpecification: {InputFormat: CSV}", "Existing items left out:"),
        ("TimeToLiveSpecification: {Enabled: !Ref Peak}", "TTL left out, if"),
        ("TimeToLiveSpecification: {Enabled: false}", ""),
        ("TableClass: STANDARD", ""),
        ("PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}", ""),
    ],
)
def test_only_features_that_affect_load_are_noted(tmp_path, member, expected_note):
    _, notes = import_template(tmp_path, "TableName: orders", f"TableName: orders\n      {member}", Scale="no")
    assert notes.startswith(expected_note)
    assert len(notes.splitlines()) == bool(expected_note)


def import_serverless(directory, plugin, custom):
    text = f"service: shop\nplugins: [{plugin}]\ncustom: {custom}\nresources:\n Resources:{TABLES}"
    return import_text(directory, "serverless.yml", text, "Orders")


@pytest.mark.parametrize(
    ("plugin", "custom", "expected"),
    [
        (
            "serverless-dynamodb-autoscaling",
            "{top: 90, capacities: [{table: Notes, read: {minimum: 1}}, "
            "{table: [Orders], index: ByOwner, write: {maximum: '${self:custom.top}', usage: 0.55}}]}",
            {"table write": (5, 90, 0.55), "ByOwner write": (5, 90, 0.55)},
        ),
        (
            "serverless-plugin-dynamo-autoscaling",
            "{autoscaling: [{table: Orders, index: [ByOwner], indexOnly: true, read: {minimum: 7, targetUsage: 50}}]}",
            {"ByOwner read": (7, 200, 0.5)},
        ),
        ("serverless-offline", "{capacities: [{table: Orders, read: {minimum: 7}}]}", {}),
        (
            "serverless-plugin-dynamodb-autoscaling",
            "{}",
            dict.fromkeys(("table read", "table write", "ByOwner read", "ByOwner write"), (5, 200, 0.75)),
        ),
        ("serverless-plugin-dynamodb-autoscaling", "{dynamodbAutoscaling: {tablesConfig: {'*': false}}}", {}),
        (
            "serverless-plugin-dynamodb-autoscaling",
            "{dynamodbAutoscaling: {tablesConfig: {'*': false, Ord*: {table: {read: false, write: {maxCapacity: 30}}, "
            "indexes: {'*': false, ByOwner: {targetUsage: 0.5}}}}}}",
            {"table write": (5, 30, 0.75), "ByOwner read": (5, 200, 0.5), "ByOwner write": (5, 200, 0.5)},
        ),
    ],
)
def test_serverless_plugin_settings(tmp_path, plugin, custom, expected):
    assert import_serverless(tmp_path, plugin, custom)[0] == expected


@pytest.mark.parametrize(
    ("custom", "expected_note"),
    [
        ("{}", "has no custom.capacities or custom.autoscaling"),
        ("{capacities: '${file(./scaling.js)}'}", "scaling.js is not a YAML or JSON file"),
        ("{capacities: [{table: Orders, read: {actions: []}}]}", "are left out: actions"),
    ],
)
def test_unreadable_plugin_settings_are_noted(tmp_path, custom, expected_note):
    assert expected_note in import_serverless(tmp_path, "serverless-dynamodb-autoscaling", custom)[1]


def test_workbench_index_has_its_own_settings_or_those_of_the_table(tmp_path):
    def build_settings(member, maximum):
        scaling = {
            "ScalableTargetRequest": {"MinCapacity": 2, "MaxCapacity": maximum},
            "ScalingPolicyConfiguration": {"TargetValue": 60},
        }
        throughput = {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}
        return {"ProvisionedCapacitySettings": {"ProvisionedThroughput": throughput, member: scaling}}

    model = json.loads((TABLES_DIRECTORY / "workbench.json").read_text())
    table = model["DataModel"][0]
    table |= {"BillingMode": "PROVISIONED"} | build_settings("AutoScalingWrite", 90)
    table["GlobalSecondaryIndexes"][1] |= build_settings("AutoScalingRead", 40)
    assert import_text(tmp_path, "model.json", json.dumps(model))[0] == {
        "table write": (2, 90, 0.6),
        "ByState write": (2, 90, 0.6),
        "Unsampled read": (2, 40, 0.6),
    }


def test_description_notes_that_it_lacks_auto_scaling():
    assert "does not show auto scaling" in import_file(TABLES_DIRECTORY / "described.json", None, {}).notes[0]


def load_template_scenario(directory, minimum, maximum):
    path = directory / "template.yaml"
    path.write_text(TEMPLATE.replace("MinCapacity: 10", f"MinCapacity: {minimum}").replace("400", str(maximum)))
    return load_scenario_text(directory, format_scenario(import_file(path, "Orders", {})), header="")


# An arrival takes 2 WCU of the table at a target of 57.5%, and 3 of the index's 900 at 70%.
@pytest.mark.parametrize(
    ("minimum", "maximum", "expected_seconds", "expected_peak_rate"),
    [(10, 400, 660, 50), (10, 40, 660, 12), (100, 4000, 660, 120), (300, 4000, 660, 210), (2000, 4000, 50, 1.2)],
)
def test_load_is_a_spike_if_the_table_can_scale(tmp_path, minimum, maximum, expected_seconds, expected_peak_rate):
    scenario = load_template_scenario(tmp_path, minimum, maximum)
    assert scenario.load_profile.seconds == expected_seconds
    assert scenario.load[-1].rate == (expected_peak_rate, expected_peak_rate)


def test_inferred_spike_makes_the_table_scale_up(tmp_path):
    result = simulate_design(load_template_scenario(tmp_path, 2, 10))
    assert result.problems == []
    assert result.capacity_changes


def test_every_design_passes_check(tmp_path, capsys):
    output = str(tmp_path / "scenario.yaml")
    assert main(["import", str(CDK_TEMPLATE), "--table", "OrdersA9B65338", "-o", output]) == 0
    assert "only in simulation and on the embedded emulator" in capsys.readouterr().out
    assert main(["check", output]) == 0
