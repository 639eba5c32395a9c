"""Tests the import of auto scaling and of omitted features from Terraform files, plans and state."""

import json

import pytest

from harness.importers.detection import import_file
from tests.importers.support import TABLES_DIRECTORY, import_policies, import_text

TABLES = """
variable "stage" {}
resource "aws_dynamodb_table" "orders" {
  name           = "${var.stage}-orders"
  hash_key       = "id"
  read_capacity  = 5
  write_capacity = 12
  dynamic "attribute" {
    for_each = ["id", "a", "b"]
    content {
      name = attribute.value
      type = "S"
    }
  }
  dynamic "global_secondary_index" {
    for_each = ["a", "b"]
    content {
      name            = "by_${global_secondary_index.value}"
      hash_key        = global_secondary_index.value
      projection_type = "ALL"
      read_capacity   = 5
      write_capacity  = 5
    }
  }
}
resource "aws_dynamodb_table" "logs" {
  for_each       = toset(["eu", "us"])
  name           = "logs-${each.key}"
  hash_key       = "id"
  read_capacity  = 5
  write_capacity = 5
  attribute {
    name = "id"
    type = "S"
  }
}
"""
SCALING = """
locals {
  orders_id = "table/${aws_dynamodb_table.orders.id}"
}
resource "aws_appautoscaling_target" "table" {
  count              = 1
  resource_id        = local.orders_id
  scalable_dimension = "dynamodb:table:WriteCapacityUnits"
  service_namespace  = "dynamodb"
  min_capacity       = aws_dynamodb_table.orders.write_capacity
  max_capacity       = 500
}
resource "aws_appautoscaling_policy" "table" {
  policy_type        = "TargetTrackingScaling"
  resource_id        = aws_appautoscaling_target.table[0].resource_id
  scalable_dimension = aws_appautoscaling_target.table[0].scalable_dimension
  service_namespace  = aws_appautoscaling_target.table[0].service_namespace
  target_tracking_scaling_policy_configuration { target_value = 40 }
}
resource "aws_appautoscaling_target" "index" {
  for_each           = toset([for index in aws_dynamodb_table.orders.global_secondary_index : index.name])
  resource_id        = "table/${aws_dynamodb_table.orders.name}/index/${each.key}"
  scalable_dimension = "dynamodb:index:WriteCapacityUnits"
  service_namespace  = "dynamodb"
  min_capacity       = 3
  max_capacity       = each.key == "by_a" ? 100 : 200
}
resource "aws_appautoscaling_policy" "index" {
  for_each           = aws_appautoscaling_target.index
  policy_type        = "TargetTrackingScaling"
  resource_id        = each.value.resource_id
  scalable_dimension = each.value.scalable_dimension
  target_tracking_scaling_policy_configuration { target_value = 80 }
}
resource "aws_appautoscaling_target" "logs" {
  for_each           = aws_dynamodb_table.logs
  resource_id        = "table/${each.value.name}"
  scalable_dimension = "dynamodb:table:ReadCapacityUnits"
  min_capacity       = 1
  max_capacity       = lookup({ logs-eu = 60 }, each.value.name, 20)
}
variable "task_count" { default = 4 }
resource "aws_appautoscaling_target" "service" {
  resource_id       = "service/${aws_ecs_service.api.name}"
  service_namespace = "ecs"
  max_capacity      = var.task_count
}
resource "aws_appautoscaling_policy" "service" {
  resource_id       = aws_appautoscaling_target.service.resource_id
  service_namespace = aws_appautoscaling_target.service.service_namespace
}
"""
ORDERS_POLICIES = {"table write": (12, 500, 0.4), "by_a write": (3, 100, 0.8), "by_b write": (3, 200, 0.8)}
MODULE = """
module "orders" {
  source         = "terraform-aws-modules/dynamodb-table/aws"
  name           = "orders"
  hash_key       = "id"
  billing_mode   = "PROVISIONED"
  read_capacity  = 4
  write_capacity = 9
  attributes     = [{ name = "id", type = "S" }, { name = "a", type = "S" }]
  global_secondary_indexes = [
    { name = "by_a", hash_key = "a", projection_type = "ALL", read_capacity = 5, write_capacity = 5 }
  ]
  resource_policy     = module.orders.dynamodb_table_arn
  ttl_enabled         = true
  autoscaling_enabled = true
  autoscaling_write   = { max_capacity = 90, scale_out_cooldown = 40 }
  autoscaling_indexes = {
    by_a = {
      read_min_capacity = 1, read_max_capacity = 2, write_min_capacity = 3, write_max_capacity = 4, target_value = 45
    }
  }
}
"""


def import_configuration(directory, scaling=SCALING, selector="orders", **variables):
    (directory / "scaling.tf").write_text(scaling)
    return import_text(directory, "tables.tf", TABLES, selector, variables)


@pytest.mark.parametrize("variables", [{}, {"stage": "dev"}])
def test_references_attach_policies_with_or_without_table_name(tmp_path, variables):
    policies, notes = import_configuration(tmp_path, **variables)
    assert policies == ORDERS_POLICIES
    assert "Auto scaling" not in notes
    assert "task_count" not in notes


@pytest.mark.parametrize(("selector", "maximum"), [("logs-eu", 60), ("logs-us", 20)])
def test_each_table_instance_has_its_own_target(tmp_path, selector, maximum):
    assert import_configuration(tmp_path, selector=selector)[0] == {"table read": (1, maximum, 0.7)}


def test_unresolved_count_is_assumed_to_create_the_target(tmp_path):
    policies, notes = import_configuration(tmp_path, SCALING.replace("count              = 1", "count = data.a.b.c"))
    assert policies == ORDERS_POLICIES
    assert "table writes: assumed to be enabled" in notes


def test_zero_count_removes_target_and_policy(tmp_path):
    scaling = SCALING.replace("  count              = 1\n", "").replace('"table" {', '"table" {\n  count = 0')
    assert import_configuration(tmp_path, scaling)[0].keys() == {"by_a write", "by_b write"}


@pytest.mark.parametrize(
    ("resource_type", "arguments", "expected_note"),
    [
        ("aws_dynamodb_table_replica", ["global_table_arn = aws_dynamodb_table.orders.arn"], "Replicas left out:"),
        ("aws_dynamodb_kinesis_streaming_destination", ["table_name = aws_dynamodb_table.orders.name"], "Kinesis"),
        (
            "aws_appautoscaling_scheduled_action",
            [
                "resource_id = local.orders_id",
                'scalable_dimension = "dynamodb:table:WriteCapacityUnits"',
                'schedule = "rate(1 day)"',
                "scalable_target_action { min_capacity = 300 }",
            ],
            "scheduled action (Schedule rate(1 day), MinCapacity 300)",
        ),
        (
            "aws_autoscalingplans_scaling_plan",
            [
                "scaling_instruction {",
                "resource_id = local.orders_id",
                'scalable_dimension = "dynamodb:table:ReadCapacityUnits"',
                "target_tracking_configuration { disable_scale_in = true }",
                "}",
            ],
            "table reads: DisableScaleIn",
        ),
    ],
)
def test_separate_resource_is_noted_only_for_its_table(tmp_path, resource_type, arguments, expected_note):
    scaling = "\n".join([SCALING, f'resource "{resource_type}" "extra" {{', *arguments, "}"])
    assert expected_note in import_configuration(tmp_path, scaling)[1]
    assert expected_note not in import_configuration(tmp_path, scaling, "logs-eu")[1]


def test_index_of_named_table_is_not_attached_to_table_without_name(tmp_path):
    index = 'resource "aws_dynamodb_global_secondary_index" "x" { table_name = aws_dynamodb_table.logs["eu"].name }'
    (tmp_path / "main.tf").write_text(TABLES + index)
    assert len(import_file(tmp_path, "orders", {}).table.GlobalSecondaryIndexes) == 2


def test_many_instances_stay_within_expansion_limit(tmp_path):
    regions = json.dumps([f"r{number}" for number in range(250)])
    text = TABLES.replace('["eu", "us"]', regions) + SCALING.replace(
        "min_capacity       = 1\n", "min_capacity = 1\ndepends_on = [aws_dynamodb_table.logs]\n"
    )
    assert import_text(tmp_path, "main.tf", text, "logs-r7")[0] == {"table read": (1, 20, 0.7)}


def test_table_module_inputs(tmp_path):
    policies, notes = import_text(tmp_path, "main.tf", MODULE)
    assert policies == {"table write": (9, 90, 0.7), "by_a read": (1, 2, 0.45), "by_a write": (3, 4, 0.45)}
    assert "table writes: ScaleOutCooldown of 40 s" in notes
    assert "TTL left out:" in notes


def test_target_can_refer_to_table_module(tmp_path):
    target = """resource "aws_appautoscaling_target" "reads" {
      resource_id        = "table/${module.orders.dynamodb_table_id}"
      scalable_dimension = "dynamodb:table:ReadCapacityUnits"
      min_capacity       = 2
      max_capacity       = 8
    }"""
    text = MODULE.replace("autoscaling_enabled = true", "") + target
    assert import_text(tmp_path, "main.tf", text)[0] == {"table read": (2, 8, 0.7)}


def write_plan(directory, dimension, resource_id, references):
    """Write plan.json with a target and a policy. If `resource_id` is None, it is unknown until the plan is applied."""
    plan = json.loads((TABLES_DIRECTORY / "plan.json").read_text())
    values = {"scalable_dimension": f"dynamodb:{dimension}:WriteCapacityUnits", "service_namespace": "dynamodb"}
    if resource_id:
        values["resource_id"] = resource_id
    tracking = {"target_value": 65, "scale_in_cooldown": 0, "customized_metric_specification": []}
    policy = {"policy_type": "TargetTrackingScaling", "target_tracking_scaling_policy_configuration": [tracking]}
    configured_resources = []
    for resource_type, own_values, own_references in (
        ("aws_appautoscaling_policy", policy, ["aws_appautoscaling_target.writes", "each.key"]),
        ("aws_appautoscaling_target", {"min_capacity": 7, "max_capacity": 70, "suspended_state": []}, references),
    ):
        address = f"{resource_type}.writes"
        plan["planned_values"]["root_module"]["child_modules"][0]["resources"].append(
            {"address": f'module.shop.{address}["a"]', "type": resource_type, "values": values | own_values}
        )
        configured_resources.append(
            {"address": address, "expressions": {"resource_id": {"references": own_references}}}
        )
    plan["configuration"] = {"root_module": {"module_calls": {"shop": {"module": {"resources": configured_resources}}}}}
    (directory / "plan.json").write_text(json.dumps(plan))
    return directory / "plan.json"


@pytest.mark.parametrize(
    ("dimension", "resource_id", "expected_label"),
    [
        ("table", "table/dev-orders", "table write"),
        ("index", "table/dev-orders/index/ByStatus", "ByStatus write"),
        ("table", None, "table write"),
        ("index", None, "ByStatus write"),
    ],
)
def test_plan_with_known_or_unknown_resource_id(tmp_path, dimension, resource_id, expected_label):
    path = write_plan(tmp_path, dimension, resource_id, ["aws_dynamodb_table.orders.id", "aws_dynamodb_table.orders"])
    assert import_policies(tmp_path, path)[0] == {expected_label: (7, 70, 0.65)}


def test_plan_with_undetermined_table_is_noted(tmp_path):
    policies, notes = import_policies(tmp_path, write_plan(tmp_path, "table", None, ["var.table_name"]))
    assert policies == {}
    assert "unknown until the plan is applied" in notes


def test_state_is_imported(tmp_path):
    plan = json.loads(write_plan(tmp_path, "table", "table/dev-orders", []).read_text())
    state = {"format_version": "1.0", "values": plan["planned_values"]}
    assert import_text(tmp_path, "state.json", json.dumps(state))[0] == {"table write": (7, 70, 0.65)}
