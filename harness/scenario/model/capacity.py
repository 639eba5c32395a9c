"""Defines how a table changes during a run: its auto scaling policies and its UpdateTable events."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Json
from harness.scenario.model.base import Duration, ScenarioNode
from harness.scenario.model.table import AttributeDefinition, CapacitySpec, GlobalIndexSpec


class ScalingPolicy(ScenarioNode):
    """A target tracking policy of Application Auto Scaling."""

    min_capacity: int = Field(ge=1, le=1_000_000)
    max_capacity: int = Field(ge=1, le=1_000_000)
    target_utilization: float = 0.7
    """The share of the provisioned capacity that should be consumed, from 0.2 to 0.9."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.min_capacity > self.max_capacity:
            raise ValueError(f"min_capacity, {self.min_capacity}, is above max_capacity, {self.max_capacity}")
        if not 0.2 <= self.target_utilization <= 0.9:
            raise ValueError(f"target_utilization is a share from 0.2 to 0.9, not {self.target_utilization:g}")
        return self


class ResourceScaling(ScenarioNode):
    read: ScalingPolicy | None = None
    write: ScalingPolicy | None = None


class AutoScalingSpec(ScenarioNode):
    table: ResourceScaling | None = None
    indexes: dict[str, ResourceScaling] = {}
    """By the name of a global index."""

    def iter_policies(self) -> Iterator[tuple[str, str, ScalingPolicy]]:
        """Yield each policy with its resource, which is BASE_TABLE or an index name, and its direction."""
        for resource, scaling in ((BASE_TABLE, self.table), *self.indexes.items()):
            if scaling and scaling.read:
                yield resource, "read", scaling.read
            if scaling and scaling.write:
                yield resource, "write", scaling.write


class IndexReference(ScenarioNode):
    IndexName: str


class IndexCapacityUpdate(IndexReference, CapacitySpec):
    pass


class GlobalIndexUpdate(ScenarioNode):
    Create: GlobalIndexSpec | None = None
    Update: IndexCapacityUpdate | None = None
    Delete: IndexReference | None = None

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if [self.Create, self.Update, self.Delete].count(None) != 2:
            raise ValueError("set exactly one of Create, Update and Delete")
        return self


class TableUpdate(CapacitySpec):
    """UpdateTable's input, without TableName."""

    BillingMode: Literal["PROVISIONED", "PAY_PER_REQUEST"] | None = None
    AttributeDefinitions: list[AttributeDefinition] = []
    GlobalSecondaryIndexUpdates: list[GlobalIndexUpdate] = []

    @property
    def created_indexes(self) -> list[GlobalIndexSpec]:
        return [update.Create for update in self.GlobalSecondaryIndexUpdates if update.Create]

    @property
    def deleted_index_names(self) -> list[str]:
        return [update.Delete.IndexName for update in self.GlobalSecondaryIndexUpdates if update.Delete]

    def to_request(self, table_name: str) -> Json:
        members = {member: value for member, value in self.model_dump(exclude_none=True).items() if value != []}
        return {"TableName": table_name, **members}


class TableEvent(ScenarioNode):
    at: Duration
    """The time from the start of the load at which UpdateTable is sent."""
    update_table: TableUpdate
