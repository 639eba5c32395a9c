"""Evaluates the instances of Terraform's resource and module blocks, and the references between them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.context import ImportContext
from harness.importers.hcl import SHOW_JSON_HINT, HclEvaluator, VariableScope
from harness.importers.hcl_syntax import HclNode, get_attributes
from harness.importers.terraform_resources import (
    INDEX_RESOURCE_TYPE,
    TABLE_RESOURCE_TYPE,
    TARGET_RESOURCE_TYPE,
    TerraformResource,
    get_table_id,
)
from harness.importers.unresolved import UnresolvedValueError, as_text

MODULE_TYPE = "module"
_MAX_INSTANCES = 1000
_META_ARGUMENTS = ("count", "for_each", "depends_on")
"""These are omitted from each instance's values, where they would expand to a size quadratic in the instance count."""
_REFERENCED_TYPES = (TABLE_RESOURCE_TYPE, INDEX_RESOURCE_TYPE, TARGET_RESOURCE_TYPE, MODULE_TYPE)
_BLOCK_BY_MODULE_INPUT = {
    "attributes": "attribute",
    "global_secondary_indexes": "global_secondary_index",
    "local_secondary_indexes": "local_secondary_index",
    "replica_regions": "replica",
}


class InstanceResolver:
    def __init__(self, bodies: dict[tuple[str, str], HclNode], scope: Json, context: ImportContext) -> None:
        """`bodies` are by resource type and label. Those of MODULE_TYPE are calls of the registry's table module.

        The referenced resource types are added to `scope`, so that locals can use them too.
        """
        self._bodies = bodies
        self._scope = scope
        self._context = context
        self._evaluator = HclEvaluator(context)
        self._pending_keys: set[tuple[str, str]] = set()
        self._instances: dict[tuple[str, str], dict[str | None, TerraformResource]] = {}
        scope |= {block_type: partial(self._resolve_reference, block_type) for block_type in _REFERENCED_TYPES}

    def evaluate_instances(self, block_type: str, label: str) -> dict[str | None, TerraformResource]:
        """Return the instances of a block by key, which is None without a resolved `count` or `for_each`."""
        block_key = (block_type, label)
        if block_key not in self._instances:
            self._pending_keys.add(block_key)
            self._instances[block_key] = dict(self._iter_instances(block_type, label))
            self._pending_keys.remove(block_key)
        return self._instances[block_key]

    def _iter_instances(self, block_type: str, label: str) -> Iterator[tuple[str | None, TerraformResource]]:
        body = self._bodies[block_type, label]
        instance_error = None
        try:
            scopes = list(self._iter_instance_scopes(get_attributes(body)))
        except UnresolvedValueError as error:
            # The table can still be imported if its keys and capacity do not depend on the instance.
            scopes = [(None, {**self._scope, "each": error, "count": error})]
            instance_error = error
        resource_type = TABLE_RESOURCE_TYPE if block_type == MODULE_TYPE else block_type
        for key, scope in scopes:
            address = f"{block_type}.{label}" + ("" if key is None else f"[{key}]")
            values = self._evaluator.evaluate_body(body, scope, _META_ARGUMENTS)
            if block_type == MODULE_TYPE:
                values = _convert_module_inputs(values)
            if resource_type == TABLE_RESOURCE_TYPE and isinstance(values.get("name"), str):
                self._context.table_names.add(values["name"])
            yield key, TerraformResource(resource_type, address, values, instance_error)

    def _iter_instance_scopes(self, arguments: dict[str, HclNode]) -> Iterator[tuple[str | None, VariableScope]]:
        if "for_each" in arguments:
            for key, scope in self._evaluator.iter_for_each_scopes(arguments["for_each"], "each", self._scope):
                yield str(key), scope
        elif "count" in arguments:
            count = as_text(self._evaluator.evaluate(arguments["count"], self._scope))
            if not count.isdecimal() or len(count) > 9 or int(count) > _MAX_INSTANCES:
                raise UnresolvedValueError(f"count must be an integer from 0 to {_MAX_INSTANCES:,}")
            for offset in range(int(count)):
                yield str(offset), {**self._scope, "count": {"index": offset}}
        else:
            yield None, self._scope

    def _resolve_reference(self, block_type: str, label: str) -> Any:
        """Return the value of the expression `block_type.label`: an object, or a list or a map of objects."""
        # A module's input may refer to one of its own outputs.
        if (block_type, label) not in self._bodies or (block_type, label) in self._pending_keys:
            raise UnresolvedValueError(f"{block_type}.{label} can be evaluated only by Terraform; {SHOW_JSON_HINT}")
        arguments = get_attributes(self._bodies[block_type, label])
        instances = self.evaluate_instances(block_type, label)
        objects = {key: _get_exported_attributes(block_type, instance) for key, instance in instances.items()}
        if None not in objects:
            return list(objects.values()) if "count" in arguments else objects
        if arguments.keys() & {"count", "for_each"}:
            return lambda _instance_key: objects[None]
        return objects[None]


def _get_exported_attributes(block_type: str, instance: TerraformResource) -> Json:
    if instance.type != TABLE_RESOURCE_TYPE:
        return instance.values | {"id": instance.values.get("resource_id")}
    table_id = get_table_id(instance)
    attributes = {"id": table_id, "arn": f"arn:aws:dynamodb:::table/{table_id}"}
    if block_type == MODULE_TYPE:
        return {f"dynamodb_table_{name}": value for name, value in attributes.items()}
    defaults: Json = {"billing_mode": "PROVISIONED", "global_secondary_index": []}
    return defaults | instance.values | attributes | {"name": table_id}


def _convert_module_inputs(inputs: Json) -> Json:
    """Return the `inputs` of the registry's table module as the arguments of a table resource."""
    arguments = {_BLOCK_BY_MODULE_INPUT.get(name, name): value for name, value in inputs.items()}
    return {"billing_mode": "PAY_PER_REQUEST"} | arguments | {"ttl": {"enabled": inputs.get("ttl_enabled")}}
