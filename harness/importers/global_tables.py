"""Converts an AWS::DynamoDB::GlobalTable, which CDK's TableV2 also produces, to the definition of one replica."""

from collections.abc import Iterator
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Json
from harness.importers.scaling_resources import (
    POLICY_CONFIGURATION,
    ScalingResource,
    build_scaling_resources,
)
from harness.importers.unresolved import as_list, as_mapping, as_text, require_resolved, try_evaluate


def convert_global_table(properties: Json, region: str | None, notes: list[str]) -> Json:
    """Return the definition of the replica in `region`, or else of the first one, and append to `notes`.

    Write capacity is set per table, and read capacity per replica.
    """
    replicas = [as_mapping(replica) for replica in as_list(properties.get("Replicas"))] or [{}]
    replica, *other_replicas = sorted(replicas, key=lambda candidate: candidate.get("Region") != region)
    if other_replicas and replica.get("Region") != region:
        region_label = f" ({replica['Region']})" if isinstance(replica.get("Region"), str) else ""
        notes.append(
            f"This is the global table's first replica{region_label}; --var AWS::Region=REGION selects another."
        )
    replica_indexes = {
        as_text(as_mapping(index).get("IndexName")): index for index in as_list(replica.get("GlobalSecondaryIndexes"))
    }
    indexes = [as_mapping(index) for index in as_list(properties.get("GlobalSecondaryIndexes"))]
    # An index without its own read capacity inherits that of the table.
    inherited_settings = {name: value for name, value in replica.items() if name == "ReadProvisionedThroughputSettings"}
    merged_indexes = []
    for index in indexes:
        replica_index = replica_indexes.get(as_text(index.get("IndexName")), {})
        merged_indexes.append(_convert_capacity(inherited_settings | index | replica_index))
    return _convert_capacity(properties | replica) | {
        "BillingMode": properties.get("BillingMode", "PROVISIONED"),
        "GlobalSecondaryIndexes": merged_indexes,
        "Replicas": other_replicas,
    }


def iter_replica_scaling(label: str, definition: Any) -> Iterator[ScalingResource]:
    """Yield the scaling resources of the table `label`. `definition` is the result of `convert_global_table`."""
    for resource in (definition, *definition["GlobalSecondaryIndexes"]):
        for direction in DIRECTIONS:
            if settings := _get_scaling_settings(resource, direction.title()):
                yield from build_scaling_resources(
                    label,
                    resource.get("IndexName", BASE_TABLE),
                    direction,
                    settings.get("MinCapacity"),
                    settings.get("MaxCapacity"),
                    settings.get(POLICY_CONFIGURATION),
                )


def _get_throughput_settings(resource: Json, direction: str) -> Json:
    return as_mapping(resource.get(f"{direction}ProvisionedThroughputSettings"))


def _get_scaling_settings(resource: Json, direction: str) -> Json:
    return as_mapping(_get_throughput_settings(resource, direction).get(f"{direction}CapacityAutoScalingSettings"))


def _convert_capacity(resource: Json) -> Json:
    def get_provisioned_units(direction: str) -> Any:
        fixed_units = _get_throughput_settings(resource, direction).get(f"{direction}CapacityUnits")
        return require_resolved(fixed_units or _get_scaling_settings(resource, direction).get("MinCapacity"))

    def get_max_units(direction: str) -> Any:
        return as_mapping(resource.get(f"{direction}OnDemandThroughputSettings")).get(f"Max{direction}RequestUnits")

    return resource | {
        "ProvisionedThroughput": {
            f"{direction}CapacityUnits": try_evaluate(get_provisioned_units, direction)
            for direction in ("Read", "Write")
        },
        "OnDemandThroughput": {
            f"Max{direction}RequestUnits": try_evaluate(get_max_units, direction) for direction in ("Read", "Write")
        },
    }
