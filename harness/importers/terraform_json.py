"""Reads the DynamoDB resources in the output of `terraform show -json`."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.terraform_plan_references import (
    UNKNOWN_UNTIL_APPLIED,
    PlanReferenceResolver,
    strip_instance_keys,
)
from harness.importers.terraform_resources import RESOURCE_TYPES, TerraformResource, convert_blocks
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_list,
    as_mapping,
    as_text,
)
from harness.importers.warm_throughput import WARM_OBSERVED_MARKER


def read_json_resources(document: Json) -> list[TerraformResource]:
    """Return the resources of RESOURCE_TYPES in `document`, which is a plan or the state."""
    changes = {
        as_text(change.get("address")): as_mapping(change.get("change"))
        for change in map(as_mapping, as_list(document.get("resource_changes")))
    }
    expressions = dict(_iter_expressions(as_mapping(document.get("configuration")).get("root_module")))
    is_state = "planned_values" not in document
    resources = []
    for resource in _iter_dynamodb_resources(document):
        address = as_text(resource.get("address"))
        values = as_mapping(resource.get("values"))
        change = changes.get(address, {})
        is_deployed = is_state or change.get("before")
        if is_deployed:
            _mark_observed_warm_throughput(values, expressions.get(strip_instance_keys(address), {}))
        unknown_values = as_mapping(change.get("after_unknown"))
        if unknown_values.get("global_secondary_index") is True and _has_unused_attributes(values):
            values["global_secondary_index"] = UnresolvedValueError(UNKNOWN_UNTIL_APPLIED)
        resources.append(TerraformResource(resource["type"], address, values))
    PlanReferenceResolver(resources, expressions).fill_unknown_arguments()
    return resources


def _iter_dynamodb_resources(document: Json) -> Iterator[Json]:
    """Yield the resources of RESOURCE_TYPES in the root module and in all its descendants, breadth first."""
    root_module = as_mapping(document.get("planned_values") or document.get("values")).get("root_module")
    pending_modules = deque([root_module])
    while pending_modules:
        module = as_mapping(pending_modules.popleft())
        pending_modules += as_list(module.get("child_modules"))
        for resource in map(as_mapping, as_list(module.get("resources"))):
            if resource.get("type") in RESOURCE_TYPES:
                yield resource


def _iter_expressions(module: Any, prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the address, without instance keys, and the arguments of each resource in a plan's configuration."""
    for resource in map(as_mapping, as_list(as_mapping(module).get("resources"))):
        yield f"{prefix}{resource.get('address')}", as_mapping(resource.get("expressions"))
    for name, call in as_mapping(as_mapping(module).get("module_calls")).items():
        yield from _iter_expressions(as_mapping(call).get("module"), f"{prefix}module.{name}.")


def _mark_observed_warm_throughput(values: Json, expressions: Json) -> None:
    """Set WARM_OBSERVED_MARKER in the `values` of a deployed resource and in its global indexes.

    The provider fills in `warm_throughput` from DescribeTable, unless the configuration's `expressions` set it.
    """
    values[WARM_OBSERVED_MARKER] = not expressions.get("warm_throughput")
    declaring_indexes = [
        as_mapping(block.get("name")).get("constant_value")
        for block in map(as_mapping, as_list(expressions.get("global_secondary_index")))
        if block.get("warm_throughput")
    ]
    values["global_secondary_index"] = convert_blocks(
        values.get("global_secondary_index"),
        lambda index: index | {WARM_OBSERVED_MARKER: index.get("name") not in declaring_indexes},
    )


def _has_unused_attributes(values: Json) -> bool:
    """Return True if `values` defines an attribute that only a global index can be using.

    A plan also marks `global_secondary_index` as unknown for a table that has no global indexes.
    """
    local_sort_keys = [as_mapping(index).get("range_key") for index in as_list(values.get("local_secondary_index"))]
    keys = (values.get("hash_key"), values.get("range_key"), *local_sort_keys)
    return any(as_mapping(attribute).get("name") not in keys for attribute in as_list(values.get("attribute")))
