"""Defines a scenario, its designs, and its small top-level sections: flows, preload, probes and prices."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, StrictBool, StrictInt, StrictStr
from pydantic.json_schema import SkipJsonSchema

from harness.dynamodb.prices import Prices
from harness.dynamodb.table_updates import apply_table_update
from harness.dynamodb.values import Item, Json
from harness.scenario.model.base import (
    BLANK_VALUE_VALIDATOR,
    Dollars,
    Name,
    PositiveDuration,
    Ratio,
    ScenarioNode,
    Weight,
)
from harness.scenario.model.capacity import AutoScalingSpec, ScalingPolicy, TableEvent
from harness.scenario.model.load import LoadProfile, LoadStage
from harness.scenario.model.readers import ReaderSpec
from harness.scenario.model.retry import RetryPolicy
from harness.scenario.model.steps import Steps
from harness.scenario.model.table import GlobalIndexSpec, TableSpec
from harness.scenario.model.thresholds import Thresholds
from harness.scenario.model.values import Attributes, ValueSpec

FORMAT_VERSION = 1
DEFAULT_DESIGN = "default"
DEFAULT_FLAT_LOAD_SECONDS = 60


class FlowSpec(ScenarioNode):
    weight: Weight = 1
    """The flow's relative weight; arrivals are distributed over the flows in proportion to their weights."""
    steps: Steps = Field(min_length=1)


class PreloadSpec(ScenarioNode):
    count: int = Field(ge=0, le=10_000_000)
    put: Attributes


class ProbeSpec(ScenarioNode):
    share: Ratio | None = None
    """The fraction of arrivals to probe. The default is 100 per second at peak rate, within 10% of read capacity."""
    timeout: PositiveDuration = Field(default=30.0, le=3600)
    """The time after which a probe stops. Its sample is then right-censored: the lag is at least `timeout`."""
    read_budget: int = Field(default=100, ge=1, le=10_000)
    """The maximum number of index entries that one probe query reads."""


# Has the same fields as `Prices`; a test in tests/scenario/test_model.py enforces that.
class PriceOverrides(ScenarioNode):
    """Prices in US dollars that replace the defaults."""

    as_of: str
    million_writes: Dollars | None = None
    million_reads: Dollars | None = None
    write_unit_hour: Dollars | None = None
    read_unit_hour: Dollars | None = None


class Scenario(ScenarioNode):
    """One design of a scenario file, with its overrides applied and its sample data loaded."""

    format: Literal[1]
    name: Name
    description: str = ""
    table: TableSpec
    auto_scaling: AutoScalingSpec | None = None
    """The policies of a provisioned table and its indexes. They run in simulations and on the embedded emulator."""
    events: list[TableEvent] = Field(default=[], max_length=100)
    """UpdateTable requests during the load, in order of time. They need a disposable table."""
    values: Annotated[dict[Name, ValueSpec], BLANK_VALUE_VALIDATOR] = {}
    """Named values. Each is generated once per arrival, on first use."""
    routines: dict[Name, Steps] = {}
    flows: dict[Name, FlowSpec] = {}
    readers: dict[Name, ReaderSpec] = {}
    preload: PreloadSpec | None = None
    load: list[LoadStage] = Field(default=[], max_length=1000)
    retry: RetryPolicy = Field(default_factory=RetryPolicy)
    probes: ProbeSpec = Field(default_factory=ProbeSpec)
    duplicates: dict[Name, str] = {}
    """Maps a counter name to an attribute. After the run, it counts the items that duplicate another item's value."""
    thresholds: Thresholds | None = None
    """A run that violates a threshold exits with status 1."""
    goals: Thresholds | None = None
    """The limits that `compare` requires a design to meet. The default is `thresholds`."""
    prices: PriceOverrides | None = None
    emulator: dict[str, StrictBool | StrictInt | float | StrictStr] = {}
    """Emulator settings by name. They apply only if the emulator is the target."""
    rows: SkipJsonSchema[dict[str, list[Item]]] = {}
    """The sample data of the `rows` values, by file name. The loader sets it; a scenario file cannot."""
    _path: Path | None = PrivateAttr(None)
    _design: str = PrivateAttr(DEFAULT_DESIGN)

    @property
    def path(self) -> Path | None:
        """The path of the scenario file, or None if the scenario was not loaded from a file."""
        return self._path

    @property
    def design(self) -> str:
        """The name of the design whose overrides have been applied."""
        return self._design

    @property
    def load_profile(self) -> LoadProfile:
        return LoadProfile.from_stages(self.load)

    @property
    def effective_prices(self) -> Prices:
        return Prices(**self.prices.model_dump(exclude_none=True)) if self.prices else Prices()

    @property
    def scaling_policies(self) -> dict[tuple[str, str], ScalingPolicy]:
        """By resource, which is BASE_TABLE or an index name, and direction."""
        policies = self.auto_scaling.iter_policies() if self.auto_scaling else ()
        return {(resource, direction): policy for resource, direction, policy in policies}

    @property
    def has_auto_scaling(self) -> bool:
        return bool(self.scaling_policies)

    @property
    def added_indexes(self) -> list[GlobalIndexSpec]:
        """The global indexes that events create."""
        return [index for event in self.events for index in event.update_table.created_indexes]

    @property
    def full_table(self) -> TableSpec:
        """The keys of the table and of every index that exists at some time. Its capacity is not meaningful."""
        if not (added_indexes := self.added_indexes):
            return self.table
        added_attributes = [attribute for event in self.events for attribute in event.update_table.AttributeDefinitions]
        attributes = {item.AttributeName: item for item in self.table.AttributeDefinitions + added_attributes}
        indexes = self.table.GlobalSecondaryIndexes + added_indexes
        members = {"AttributeDefinitions": list(attributes.values()), "GlobalSecondaryIndexes": indexes}
        return self.table.model_copy(update=members).without_capacity()

    @property
    def index_names(self) -> list[str]:
        """The names of the global indexes that exist at some time."""
        return [index.IndexName for index in self.full_table.GlobalSecondaryIndexes]

    def get_table_definitions(self) -> list[Json]:
        """Return the table in CreateTable's shape: as it is created, and after each of `events`."""
        definitions = [self.table.to_definition()]
        for event in self.events:
            definitions.append(apply_table_update(definitions[-1], event.update_table.to_request(self.table.TableName)))
        return definitions

    def with_static_table(self) -> Scenario:
        """Return a copy for unthrottled samples: on demand, with every index from the start, and with no events."""
        table = self.full_table.without_capacity()
        return self.model_copy(update={"table": table, "events": [], "auto_scaling": None})

    def with_source(self, path: Path | None, design: str, rows: dict[str, list[Item]] | None = None) -> Self:
        """Return a copy that has `path`, `design` and the sample data `rows`."""
        # An empty `rows` stays unset, so that the output of `to_dict` is a valid scenario file.
        scenario = self.model_copy(update={"rows": rows} if rows else None)
        scenario._path = path
        scenario._design = design
        return scenario

    def with_flat_load(self, rate: float | None, seconds: float | None) -> Scenario:
        """Return a copy whose load is one stage of `rate` arrivals per second for `seconds`.

        `rate` defaults to the peak rate. `seconds` defaults to the load's duration, or to DEFAULT_FLAT_LOAD_SECONDS
        if the load has no stages.
        """
        profile = self.load_profile
        rate = rate or profile.peak_rate
        seconds = seconds or profile.seconds or DEFAULT_FLAT_LOAD_SECONDS
        return self.with_load((rate, seconds))

    def with_load(self, *stages: tuple[float, float]) -> Scenario:
        """Return a copy whose load consists of `stages`, each a constant rate given as (rate, seconds)."""
        load = [LoadStage.model_validate({"for": f"{seconds:f}s", "rate": rate}) for rate, seconds in stages]
        return self.model_copy(update={"load": load})


class Design(ScenarioNode):
    """Overrides of the scenario's sections. They are validated after they are applied."""

    description: str = ""
    extends: list[Name] = []
    """The designs whose overrides are applied before this design's, in order."""
    table: dict[str, Any] = {}
    """Members that replace those of the table; null removes a member. AttributeDefinitions are merged by name."""
    indexes: dict[str, dict[str, Any] | None] = {}
    """By index name: members that replace those of a global index, a new global index, or null to remove the index."""
    values: Annotated[dict[Name, Any], BLANK_VALUE_VALIDATOR] = {}
    routines: dict[Name, Any] = {}
    flows: dict[Name, Any] = {}
    readers: dict[Name, Any] = {}
    preload: dict[str, Any] | None = None
    retry: dict[str, Any] | None = None
    auto_scaling: dict[str, Any] | None = None
    events: list[Any] | None = None
    thresholds: dict[str, Any] | None = None
    """Limits that replace those of the scenario, key by key; null removes one."""
    goals: dict[str, Any] | None = None


class ScenarioDocument(Scenario):
    """A scenario file for gsi-harness."""

    designs: dict[Name, Design | None] = Field(default={}, max_length=100)
    """Designs by name. The first design is the default."""
