"""Defines a scenario's table as the subset of CreateTable's parameters that affects a load test."""

from typing import Literal, Self

from harness.dynamodb.throughput import CAPACITY_MEMBERS
from harness.dynamodb.values import Json
from harness.scenario.model.base import ScenarioNode


class AttributeDefinition(ScenarioNode):
    AttributeName: str
    AttributeType: Literal["S", "N", "B"]


class KeySchemaElement(ScenarioNode):
    AttributeName: str
    KeyType: Literal["HASH", "RANGE"]


class IndexProjection(ScenarioNode):
    ProjectionType: Literal["ALL", "KEYS_ONLY", "INCLUDE"]
    NonKeyAttributes: list[str] | None = None


class ProvisionedThroughputSpec(ScenarioNode):
    ReadCapacityUnits: int
    WriteCapacityUnits: int


class OnDemandThroughputSpec(ScenarioNode):
    MaxReadRequestUnits: int | None = None
    MaxWriteRequestUnits: int | None = None


class WarmThroughputSpec(ScenarioNode):
    ReadUnitsPerSecond: int | None = None
    WriteUnitsPerSecond: int | None = None


class CapacitySpec(ScenarioNode):
    ProvisionedThroughput: ProvisionedThroughputSpec | None = None
    OnDemandThroughput: OnDemandThroughputSpec | None = None
    WarmThroughput: WarmThroughputSpec | None = None
    """At least the provisioned units, or 12,000 reads and 4,000 writes on demand. AWS charges for units above that."""


class LocalIndexSpec(ScenarioNode):
    IndexName: str
    KeySchema: list[KeySchemaElement]
    Projection: IndexProjection


class GlobalIndexSpec(LocalIndexSpec, CapacitySpec):
    pass


class TableSpec(CapacitySpec):
    TableName: str
    """The base name of the table. A run appends a unique suffix to name its disposable table."""
    KeySchema: list[KeySchemaElement]
    AttributeDefinitions: list[AttributeDefinition]
    BillingMode: Literal["PROVISIONED", "PAY_PER_REQUEST"] | None = None
    """By default PROVISIONED if there is a ProvisionedThroughput, otherwise PAY_PER_REQUEST."""
    GlobalSecondaryIndexes: list[GlobalIndexSpec] = []
    LocalSecondaryIndexes: list[LocalIndexSpec] = []

    def without_capacity(self) -> Self:
        """Return a copy that is on demand, with no maximum and no warm throughput."""
        no_capacity = dict.fromkeys(CAPACITY_MEMBERS)
        indexes = [index.model_copy(update=no_capacity) for index in self.GlobalSecondaryIndexes]
        return self.model_copy(update={**no_capacity, "BillingMode": None, "GlobalSecondaryIndexes": indexes})

    def to_definition(self, name: str | None = None) -> Json:
        """Return the CreateTable request for a table called `name`, by default `TableName`.

        Definitions of attributes that no key schema uses are omitted, so that a design can remove an index.
        """
        definition = {member: value for member, value in self.model_dump(exclude_none=True).items() if value != []}
        resources: list[TableSpec | LocalIndexSpec] = [self, *self.GlobalSecondaryIndexes, *self.LocalSecondaryIndexes]
        key_names = {key.AttributeName for resource in resources for key in resource.KeySchema}
        return definition | {
            "TableName": name or self.TableName,
            "AttributeDefinitions": [
                attribute.to_dict() for attribute in self.AttributeDefinitions if attribute.AttributeName in key_names
            ],
            "BillingMode": self.BillingMode or ("PROVISIONED" if self.ProvisionedThroughput else "PAY_PER_REQUEST"),
        }
