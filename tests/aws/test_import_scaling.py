"""Tests the import of a live table's auto scaling, against moto and a proxy on loopback."""

import json

import boto3
import pytest
from moto.server import ThreadedMotoServer

from harness.aws.endpoint import resolve_endpoint
from harness.aws.table_settings import _resolve_scaling_endpoint
from harness.scenario.loader import ScenarioFile
from tests.aws.support import build_description, override_responses
from tests.importers.support import TABLES_DIRECTORY, get_policies

ACCESS_DENIED = (400, "AccessDeniedException", "not authorized")
TABLE_WRITES = {
    "ServiceNamespace": "dynamodb",
    "ResourceId": "table/Things",
    "ScalableDimension": "dynamodb:table:WriteCapacityUnits",
}


@pytest.fixture
def moto_url():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def import_table(run_command, tmp_path):
    """A function that imports a live table, and returns its policies and the command's output."""

    def run_import(name, host):
        status, output = run_command("import", name, "-H", host, "-o", tmp_path / "scenario.yaml")
        assert status == 0, output
        return get_policies(ScenarioFile.read(tmp_path / "scenario.yaml").resolve().auto_scaling), output

    return run_import


@pytest.fixture
def description(emulator):
    """The response to DescribeTable for a provisioned table."""
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}}
    response = build_description(emulator, BillingModeSummary={"BillingMode": "PROVISIONED"}, **capacity)
    for index in response["Table"]["GlobalSecondaryIndexes"]:
        index |= capacity
    return response


def test_imports_policies_and_names_omissions(moto_url, import_table):
    dynamodb = boto3.client("dynamodb", endpoint_url=moto_url)
    scaling = boto3.client("application-autoscaling", endpoint_url=moto_url)
    table = json.loads((TABLES_DIRECTORY / "described.json").read_text())["Table"]
    capacity = {"ProvisionedThroughput": {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5}}
    index = {member: table["GlobalSecondaryIndexes"][0][member] for member in ("IndexName", "KeySchema", "Projection")}
    keys = {member: table[member] for member in ("KeySchema", "AttributeDefinitions")}
    dynamodb.create_table(TableName="scaled", GlobalSecondaryIndexes=[index | capacity], **keys, **capacity)
    dynamodb.update_time_to_live(TableName="scaled", TimeToLiveSpecification={"Enabled": True, "AttributeName": "ttl"})
    for resource_id, dimension, maximum, target_value in (
        ("table/scaled", "table:Read", 50, None),
        ("table/scaled-copy", "table:Write", 60, 20),
        ("table/scaled/index/ByStatus", "index:Write", 70, 35.5),
        ("table/scaled", "table:Write", 80, 60),
    ):
        address = TABLE_WRITES | {"ResourceId": resource_id, "ScalableDimension": f"dynamodb:{dimension}CapacityUnits"}
        scaling.register_scalable_target(MinCapacity=2, MaxCapacity=maximum, **address)
        if target_value:
            scaling.put_scaling_policy(
                PolicyName="tracking",
                PolicyType="TargetTrackingScaling",
                TargetTrackingScalingPolicyConfiguration={"TargetValue": target_value},
                **address,
            )
    scaling.put_scheduled_action(
        ScheduledActionName="sale", Schedule="rate(1 day)", ScalableTargetAction={"MinCapacity": 40}, **address
    )

    policies, output = import_table("scaled", moto_url)
    assert policies == {"table write": (2, 80, 0.6), "ByStatus write": (2, 70, 0.355)}
    assert "table reads: the scalable target has no target tracking policy, so the capacity is fixed" in output
    assert "table writes: a scheduled action (Schedule rate(1 day), MinCapacity 40)" in output
    assert "TTL left out" in output
    assert "could not be read" not in output


@pytest.mark.parametrize(
    ("response", "expected_cause"),
    [
        (ACCESS_DENIED, "access was denied for DescribeScalableTargets"),
        (None, "UnknownOperationException"),
        (b"{}", "the response has no ScalableTargets"),
    ],
)
def test_unreadable_targets_are_noted(proxy, description, import_table, response, expected_cause):
    override_responses(proxy, DescribeTable=description, DescribeScalableTargets=response)
    policies, output = import_table("Things", proxy.url)
    assert policies == {}
    assert "the table's auto scaling could not be read" in output
    assert expected_cause in output
    assert proxy.operations == ["DescribeTable", "DescribeTimeToLive", "DescribeScalableTargets"]


def test_target_is_kept_if_its_policies_cannot_be_read(proxy, description, import_table):
    targets = {"ScalableTargets": [TABLE_WRITES | {"MinCapacity": 3, "MaxCapacity": 30}]}
    responses = {"DescribeTable": description, "DescribeScalableTargets": targets}
    proxy.intercept = lambda operation, *_: responses.get(operation, ACCESS_DENIED)
    policies, output = import_table("Things", proxy.url)
    assert policies == {"table write": (3, 30, 0.7)}
    for setting_name in ("TTL", "scaling policies", "scheduled actions"):
        assert f"the table's {setting_name} could not be read" in output


def test_on_demand_table_needs_no_scaling_request(proxy, import_table):
    assert "scaling" not in import_table("Things", proxy.url)[1]
    assert proxy.operations == ["DescribeTable", "DescribeTimeToLive"]


def test_local_dynamodb_url_from_environment_receives_scaling_requests(proxy, set_environment):
    set_environment(AWS_ENDPOINT_URL_DYNAMODB=proxy.url)
    assert _resolve_scaling_endpoint(resolve_endpoint("aws")).url == proxy.url


def test_table_on_aws_uses_scaling_endpoint_of_its_region():
    endpoint = _resolve_scaling_endpoint(resolve_endpoint("https://dynamodb.eu-west-1.amazonaws.com"))
    assert endpoint.url == "https://application-autoscaling.eu-west-1.amazonaws.com"
