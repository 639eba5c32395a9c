"""Imports tables from CloudFormation and SAM templates, including those of CDK and the Serverless Framework."""

from collections.abc import Callable, Iterator
from typing import Any

from harness.dynamodb.values import Json
from harness.importers.cloudformation_scaling import TemplateScalingReader
from harness.importers.context import ImportContext
from harness.importers.global_tables import convert_global_table, iter_replica_scaling
from harness.importers.intrinsics import TemplateResolver
from harness.importers.scaling_resources import collect_resources
from harness.importers.tables import RawTable, build_key_schema, validate_index_members
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_mapping,
    as_text,
    try_evaluate,
)

_GLOBAL_TABLE_TYPE = "AWS::DynamoDB::GlobalTable"
_SIMPLE_TABLE_TYPE = "AWS::Serverless::SimpleTable"
_TABLE_TYPES = ("AWS::DynamoDB::Table", _GLOBAL_TABLE_TYPE, _SIMPLE_TABLE_TYPE)
_SIMPLE_TABLE_KEY_TYPES = {"String": "S", "Number": "N", "Binary": "B"}
_NESTED_STACK_TYPES = ("AWS::CloudFormation::Stack", "AWS::Serverless::Application")


def iter_template_tables(get_section: Callable[[str], Any], context: ImportContext) -> Iterator[RawTable]:
    """Yield the tables of a template. `get_section(name)` returns its top-level section `name`, such as Resources."""
    parameters = try_evaluate(get_section, "Parameters")
    conditions = try_evaluate(get_section, "Conditions")
    mappings = try_evaluate(get_section, "Mappings")
    if isinstance(parameters, dict):
        context.declare_variables(parameters)
    resolver = TemplateResolver(parameters, conditions, mappings, context)

    resources = as_mapping(get_section("Resources"))
    resource_types = {
        name: str(resource.get("Type")) for name, resource in resources.items() if isinstance(resource, dict)
    }
    table_labels = [name for name, resource_type in resource_types.items() if resource_type in _TABLE_TYPES]
    scaling_reader = TemplateScalingReader(resources, table_labels, resolver)
    shared_scaling = scaling_reader.read_scaling_resources()
    for name, resource in resources.items():
        resource_type = resource_types.get(name, "")
        if isinstance(resource, UnresolvedValueError):
            context.skipped_sources.append(f"{name} ({resource})")
        elif name.startswith("Fn::") or resource_type in _NESTED_STACK_TYPES:
            context.skipped_sources.append(name)
        elif resource_type in _TABLE_TYPES:
            notes: list[str] = []
            members = try_evaluate(_convert_resource, resource, resolver, context, notes)
            own_scaling = []
            if isinstance(members, dict):
                members.setdefault("Replicas", scaling_reader.list_replicas(name))
                if resource_type == _GLOBAL_TABLE_TYPE:
                    own_scaling = collect_resources(name, iter_replica_scaling(name, members))
            yield RawTable(name, members, notes=notes, scaling_resources=own_scaling + shared_scaling)


def _convert_resource(resource: Json, resolver: TemplateResolver, context: ImportContext, notes: list[str]) -> Json:
    """Return the Properties of a table `resource` as CreateTable's input, and append to `notes`."""
    validate_index_members(resource, ())
    properties = as_mapping(resolver.resolve(resource.get("Properties")))
    if resource["Type"] == _GLOBAL_TABLE_TYPE:
        return convert_global_table(properties, context.lookup_variable("AWS::Region"), notes)
    return _convert_simple_table(properties) if resource["Type"] == _SIMPLE_TABLE_TYPE else properties


def _convert_simple_table(properties: Json) -> Json:
    key = as_mapping(properties.get("PrimaryKey")) or {"Name": "id", "Type": "String"}
    data_type = as_text(key.get("Type"))
    return properties | {
        "AttributeDefinitions": [
            {"AttributeName": key.get("Name"), "AttributeType": _SIMPLE_TABLE_KEY_TYPES.get(data_type, data_type)}
        ],
        "KeySchema": build_key_schema(key.get("Name"), None),
        "BillingMode": "PROVISIONED" if "ProvisionedThroughput" in properties else "PAY_PER_REQUEST",
    }
