"""Infers the arguments that a Terraform plan leaves unknown, because they use the `id` or `arn` of a new resource."""

import re

from harness.dynamodb.values import Json
from harness.importers.terraform_resources import (
    POLICY_RESOURCE_TYPE,
    SCHEDULE_RESOURCE_TYPE,
    TABLE_ARGUMENT_BY_TYPE,
    TABLE_RESOURCE_TYPE,
    TARGET_RESOURCE_TYPE,
    TerraformResource,
    get_table_id,
)
from harness.importers.unresolved import UnresolvedValueError, as_list, as_mapping, as_text, try_evaluate

UNKNOWN_UNTIL_APPLIED = "unknown until the plan is applied; import `terraform show -json` of the state instead"
_ADDRESS_PATTERN = re.compile(r"((?:module\.[\w-]+(?:\[.*?\])?\.)*)[\w-]+\.[\w-]+(\[.*\])?")


def strip_instance_keys(address: str) -> str:
    return re.sub(r"\[.*?\]", "", address)


class PlanReferenceResolver:
    def __init__(self, resources: list[TerraformResource], expressions: dict[str, Json]) -> None:
        """`expressions` has the configured arguments of each resource, by its address without instance keys."""
        self._resources = {resource.address: resource for resource in resources}
        self._expressions = expressions

    def fill_unknown_arguments(self) -> None:
        """Set each missing argument that identifies a table to its inferred value, or to an UnresolvedValueError."""
        # Targets come first, because the other scaling resources refer to them.
        for resource in sorted(self._resources.values(), key=lambda other: other.type != TARGET_RESOURCE_TYPE):
            if resource.type in (TARGET_RESOURCE_TYPE, POLICY_RESOURCE_TYPE, SCHEDULE_RESOURCE_TYPE):
                if resource.values.get("resource_id") is None:
                    resource.values["resource_id"] = try_evaluate(self._infer_resource_id, resource)
            elif (argument := TABLE_ARGUMENT_BY_TYPE.get(resource.type)) and resource.values.get(argument) is None:
                table = try_evaluate(self._find_referenced_resource, resource, argument)
                resource.values[argument] = get_table_id(table) if isinstance(table, TerraformResource) else table

    def _find_referenced_resource(self, resource: TerraformResource, argument: str) -> TerraformResource:
        """Return the only resource that `argument` refers to. A reference without a key uses that of `resource`."""
        module_prefix, instance_key = _split_address(resource.address)
        expression = as_mapping(self._expressions.get(strip_instance_keys(resource.address), {}).get(argument))
        references = [module_prefix + as_text(reference) for reference in as_list(expression.get("references"))]
        for suffix in ("", instance_key):
            if len(addresses := {reference + suffix for reference in references} & self._resources.keys()) == 1:
                return self._resources[addresses.pop()]
        raise UnresolvedValueError(UNKNOWN_UNTIL_APPLIED)

    def _infer_resource_id(self, resource: TerraformResource) -> str:
        referenced = self._find_referenced_resource(resource, "resource_id")
        if referenced.type != TABLE_RESOURCE_TYPE:
            return as_text(referenced.values.get("resource_id"))
        resource_id = f"table/{get_table_id(referenced)}"
        if ":index:" not in as_text(resource.values.get("scalable_dimension")):
            return resource_id
        # A plan does not have the literal parts of a template, such as the index name.
        indexes = map(as_mapping, as_list(referenced.values.get("global_secondary_index")))
        names = [as_text(index.get("name")) for index in indexes]
        _, instance_key = _split_address(resource.address)
        candidates = [name for name in names if instance_key == f'["{name}"]'] or names
        if len(candidates) != 1:
            raise UnresolvedValueError(UNKNOWN_UNTIL_APPLIED)
        return f"{resource_id}/index/{candidates[0]}"


def _split_address(address: str) -> tuple[str, str]:
    """Return the module prefix and the bracketed instance key of `address`. Either may be empty."""
    match = _ADDRESS_PATTERN.fullmatch(address)
    return (match[1], match[2] or "") if match else ("", "")
