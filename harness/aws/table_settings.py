"""Describes a live table together with the settings that DescribeTable omits: auto scaling, TTL and Kinesis."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

from botocore.config import Config

from harness.aws.endpoint import Endpoint, describe_table, translate_boto_errors
from harness.aws.hosts import is_dynamodb_host
from harness.aws.tables import has_kinesis_destination
from harness.dynamodb.values import Json
from harness.errors import EndpointError, HarnessError

_SERVICE_NAME = "application-autoscaling"
_MAX_RESOURCE_IDS_PER_REQUEST = 50
_MAX_ATTEMPTS = 2


@dataclass
class TableSettings:
    description: Json
    """DescribeTable's Table, with TimeToLiveSpecification and KinesisStreamSpecification if they could be read."""
    scaling: dict[str, list[Json]] = field(default_factory=dict)
    """ScalableTargets, ScalingPolicies and ScheduledActions. A list that could not be read is absent."""
    errors: dict[str, str] = field(default_factory=dict)
    """Error messages, by a description of the setting that could not be read."""


def describe_table_settings(endpoint: Endpoint, name: str) -> TableSettings:
    """Return the settings of the table `name`, using read-only requests. Raise EndpointError if DescribeTable fails."""
    settings = TableSettings(describe_table(endpoint, name))
    description = settings.description
    with _record_error(settings, "TTL"), translate_boto_errors(endpoint.url):
        status = endpoint.control_client.describe_time_to_live(TableName=name).get("TimeToLiveDescription", {})
        description["TimeToLiveSpecification"] = {"Enabled": status.get("TimeToLiveStatus") in ("ENABLED", "ENABLING")}
    with _record_error(settings, "Kinesis destinations"):
        description["KinesisStreamSpecification"] = has_kinesis_destination(endpoint, description)
    if description.get("ProvisionedThroughput", {}).get("WriteCapacityUnits"):
        with _record_error(settings, "auto scaling"):
            _describe_scaling(_resolve_scaling_endpoint(endpoint), settings)
    return settings


@contextmanager
def _record_error(settings: TableSettings, setting_name: str) -> Iterator[None]:
    try:
        yield
    except HarnessError as error:
        settings.errors[setting_name] = str(error)


def _resolve_scaling_endpoint(dynamodb: Endpoint) -> Endpoint:
    """Return Application Auto Scaling's endpoint. For a table that is not on AWS, it is the table's own endpoint."""
    if is_dynamodb_host(dynamodb.url):
        return replace(dynamodb, url=dynamodb.get_configured_url(_SERVICE_NAME))
    return dynamodb


def _describe_scaling(endpoint: Endpoint, settings: TableSettings) -> None:
    table_id = f"table/{settings.description.get('TableName')}"
    indexes = settings.description.get("GlobalSecondaryIndexes", ())
    resource_ids = [table_id, *(f"{table_id}/index/{index.get('IndexName')}" for index in indexes)]
    with translate_boto_errors(endpoint.url):
        client = endpoint.session.create_client(_SERVICE_NAME, **endpoint.build_client_arguments(Config, _MAX_ATTEMPTS))

    def list_entries(operation: str, member: str, filters: list[Json]) -> list[Json]:
        with translate_boto_errors(endpoint.url):
            paginator = client.get_paginator(operation)
            pages: list[Any] = [
                page for parameters in filters for page in paginator.paginate(ServiceNamespace="dynamodb", **parameters)
            ]
        if not all(member in page for page in pages):
            raise EndpointError(f"{endpoint.url}: the response has no {member}")
        return [entry for page in pages for entry in page[member]]

    with closing(client):
        batches = batched(resource_ids, _MAX_RESOURCE_IDS_PER_REQUEST, strict=False)
        targets = list_entries(
            "describe_scalable_targets", "ScalableTargets", [{"ResourceIds": list(batch)} for batch in batches]
        )
        settings.scaling["ScalableTargets"] = targets
        scaled_ids = {target.get("ResourceId") for target in targets}
        filters: list[Json] = [{"ResourceId": resource_id} for resource_id in resource_ids if resource_id in scaled_ids]
        for setting_name, operation, member in (
            ("scaling policies", "describe_scaling_policies", "ScalingPolicies"),
            ("scheduled actions", "describe_scheduled_actions", "ScheduledActions"),
        ):
            with _record_error(settings, setting_name):
                settings.scaling[member] = list_entries(operation, member, filters)
