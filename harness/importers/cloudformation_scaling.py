"""Reads the resources of a CloudFormation template that scale or replicate its tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.intrinsics import TemplateResolver
from harness.importers.scaling_resources import (
    ScalingResource,
    ScalingResourceType,
    collect_resources,
    format_table_reference,
    is_other_service,
    iter_plan_resources,
)
from harness.importers.unresolved import UnresolvedValueError, as_list, as_mapping, as_text, try_evaluate

_TARGET_TYPE = "AWS::ApplicationAutoScaling::ScalableTarget"
_POLICY_TYPE = "AWS::ApplicationAutoScaling::ScalingPolicy"
_PLAN_TYPE = "AWS::AutoScalingPlans::ScalingPlan"
_CDK_REPLICA_TYPE = "Custom::DynamoDBReplica"
_ADDRESS_MEMBERS = ("ResourceId", "ScalableDimension", "ServiceNamespace")
"""In the order in which a scalable target's Ref joins them."""


class TemplateScalingReader:
    def __init__(self, resources: Json, table_labels: Iterable[str], resolver: TemplateResolver) -> None:
        """`resources` is the template's Resources section, and `table_labels` are the logical IDs of its tables."""
        self._resources = {name: resource for name, resource in resources.items() if isinstance(resource, dict)}
        self._references: Json = {}
        for label in table_labels:
            self._references[label] = format_table_reference(label)
            self._references[f"{label}.Arn"] = f"arn:aws:dynamodb:::table/{format_table_reference(label)}"
        self._resolver = resolver.with_references(self._references)

    def read_scaling_resources(self) -> list[ScalingResource]:
        """Return the scaling resources of all tables, except those whose Condition is false."""
        for name in self._list_names(_TARGET_TYPE):
            self._references[name] = try_evaluate(self._format_target_id, name)
        return [
            resource
            for name in self._list_names(_TARGET_TYPE, _POLICY_TYPE, _PLAN_TYPE)
            for resource in collect_resources(name, self._iter_enabled_resources(name))
        ]

    def list_replicas(self, table_label: str) -> list[str]:
        """Return the logical IDs of the custom resources with which CDK's Table adds replicas to `table_label`."""
        return [
            name
            for name in self._list_names(_CDK_REPLICA_TYPE)
            if try_evaluate(self._resolve_property, name, "TableName") == format_table_reference(table_label)
        ]

    def _list_names(self, *resource_types: str) -> list[str]:
        return [name for name, resource in self._resources.items() if resource.get("Type") in resource_types]

    def _resolve_property(self, name: str, member: str) -> Any:
        properties = as_mapping(self._resources[name].get("Properties"))
        return as_mapping(self._resolver.resolve({member: properties.get(member)})).get(member)

    def _format_target_id(self, name: str) -> str:
        namespace = self._resolve_property(name, "ServiceNamespace")
        if is_other_service(namespace):
            return f"||{namespace}"
        address = {member: self._resolve_property(name, member) for member in _ADDRESS_MEMBERS}
        return "|".join(as_text(value or "") for value in address.values())

    def _resolve_address(self, name: str) -> Json:
        """Return the _ADDRESS_MEMBERS of the target or policy `name`, each of which may be unresolved."""
        target_id = self._resolve_property(name, "ScalingTargetId") or try_evaluate(self._format_target_id, name)
        if isinstance(target_id, UnresolvedValueError):
            return {"ResourceId": target_id}
        values = zip(_ADDRESS_MEMBERS, as_text(target_id).split("|"), strict=False)
        return {member: value for member, value in values if value}

    def _iter_enabled_resources(self, name: str) -> Iterator[ScalingResource]:
        resource = self._resources[name]
        address = {} if resource["Type"] == _PLAN_TYPE else self._resolve_address(name)
        # The parameters of another service's resources are not evaluated, so that their defaults are not reported.
        if is_other_service(address.get("ServiceNamespace")):
            return
        condition = self._resolver.resolve({"Condition": resource["Condition"]}) if "Condition" in resource else True
        if condition is not False:
            error = condition if isinstance(condition, UnresolvedValueError) else None
            yield from (member._replace(condition_error=error) for member in self._iter_resources(name, address))

    def _iter_resources(self, name: str, address: Json) -> Iterator[ScalingResource]:
        resource = self._resources[name]
        properties = as_mapping(self._resolver.resolve(resource.get("Properties"))) | address
        if resource["Type"] == _PLAN_TYPE:
            yield from iter_plan_resources(name, properties.get("ScalingInstructions"))
        elif resource["Type"] == _POLICY_TYPE:
            yield ScalingResource(ScalingResourceType.POLICY, name, properties)
        else:
            yield ScalingResource(ScalingResourceType.TARGET, name, properties)
            actions = try_evaluate(as_list, properties.get("ScheduledActions"))
            for action in actions if isinstance(actions, list) else [actions]:
                members = action if isinstance(action, dict) else {}
                yield ScalingResource(ScalingResourceType.SCHEDULED_ACTION, name, members | address)
