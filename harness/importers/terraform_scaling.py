"""Converts Terraform's auto scaling resources, and the auto scaling inputs of the registry's table module."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Json
from harness.importers.scaling_resources import (
    POLICY_CONFIGURATION,
    ScalingResource,
    ScalingResourceType,
    build_scaling_resources,
    collect_resources,
    iter_plan_resources,
)
from harness.importers.terraform_resources import (
    PLAN_RESOURCE_TYPE,
    POLICY_RESOURCE_TYPE,
    SCALING_RESOURCE_TYPES,
    TARGET_RESOURCE_TYPE,
    TerraformResource,
    convert_blocks,
    convert_single_block,
    rename_members,
)
from harness.importers.unresolved import UnresolvedValueError, as_bool, as_mapping, try_evaluate

_ADDRESS_ARGUMENTS = ("resource_id", "scalable_dimension", "service_namespace")
_LIMIT_ARGUMENTS = ("min_capacity", "max_capacity")
_TRACKING_ARGUMENTS = ("target_value", "scale_in_cooldown", "scale_out_cooldown", "disable_scale_in")
_MODULE_DEFAULTS = {"target_value": 70}


def convert_scaling_resources(resources: Iterable[TerraformResource]) -> list[ScalingResource]:
    return [
        scaling_resource._replace(condition_error=resource.instance_error)
        for resource in resources
        if resource.type in SCALING_RESOURCE_TYPES
        for scaling_resource in collect_resources(resource.address, _convert_resource(resource))
    ]


def _convert_resource(resource: TerraformResource) -> Iterator[ScalingResource]:
    resource_type, address, values, _ = resource
    members = rename_members(values, *_ADDRESS_ARGUMENTS)
    if resource_type == PLAN_RESOURCE_TYPE:
        yield from iter_plan_resources(address, convert_blocks(values.get("scaling_instruction"), _convert_instruction))
    elif resource_type == TARGET_RESOURCE_TYPE:
        members["SuspendedState"] = convert_single_block(
            values, "suspended_state", "dynamic_scaling_in_suspended", "dynamic_scaling_out_suspended"
        )
        yield ScalingResource(ScalingResourceType.TARGET, address, members | rename_members(values, *_LIMIT_ARGUMENTS))
    elif resource_type == POLICY_RESOURCE_TYPE:
        # StepScaling is the provider's default.
        members["PolicyType"] = values.get("policy_type") or "StepScaling"
        members[POLICY_CONFIGURATION] = convert_single_block(
            values,
            "target_tracking_scaling_policy_configuration",
            *_TRACKING_ARGUMENTS,
            "customized_metric_specification",
        )
        yield ScalingResource(ScalingResourceType.POLICY, address, members)
    else:
        members["Schedule"] = values.get("schedule")
        members["ScalableTargetAction"] = convert_single_block(values, "scalable_target_action", *_LIMIT_ARGUMENTS)
        yield ScalingResource(ScalingResourceType.SCHEDULED_ACTION, address, members)


def _convert_instruction(values: Json) -> Json:
    configurations = convert_blocks(
        values.get("target_tracking_configuration"), lambda block: rename_members(block, *_TRACKING_ARGUMENTS)
    )
    members = rename_members(values, *_ADDRESS_ARGUMENTS, *_LIMIT_ARGUMENTS)
    return members | {"TargetTrackingConfigurations": configurations}


def convert_module_scaling(table: TerraformResource) -> list[ScalingResource]:
    """Return the scaling resources that the registry's table module creates. A table resource has no such inputs."""
    is_enabled: Any = try_evaluate(as_bool, table.values.get("autoscaling_enabled"))
    if is_enabled is False:
        return []
    error = is_enabled if isinstance(is_enabled, UnresolvedValueError) else None
    resources = collect_resources(table.address, _iter_module_resources(table.address, table.values))
    return [resource._replace(condition_error=error) for resource in resources]


def _iter_module_resources(address: str, inputs: Json) -> Iterator[ScalingResource]:
    defaults = _MODULE_DEFAULTS | as_mapping(inputs.get("autoscaling_defaults"))
    for direction in DIRECTIONS:
        if settings := as_mapping(inputs.get(f"autoscaling_{direction}")):
            minimum, maximum = inputs.get(f"{direction}_capacity"), settings.get("max_capacity")
            configuration = rename_members(defaults | settings, *_TRACKING_ARGUMENTS)
            yield from build_scaling_resources(address, BASE_TABLE, direction, minimum, maximum, configuration)
    for index_name, raw_settings in as_mapping(inputs.get("autoscaling_indexes")).items():
        settings = defaults | as_mapping(raw_settings)
        for direction in DIRECTIONS:
            minimum, maximum = (settings.get(f"{direction}_{limit}") for limit in _LIMIT_ARGUMENTS)
            configuration = rename_members(settings, *_TRACKING_ARGUMENTS)
            yield from build_scaling_resources(address, index_name, direction, minimum, maximum, configuration)
