"""Defines the steps of flows and routines, and their conditions."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, Tag

from harness.scenario.model.base import (
    Duration,
    Name,
    ScenarioNode,
    Weight,
    create_range_validator,
    create_unknown_key_error,
)
from harness.scenario.model.values import VALUE_TYPE_KEYS, Attributes, ValueSpec, create_key_discriminator
from harness.scenario.yaml_parser import YamlMapping, get_line_number

MAX_FAN_OUT = 1000
MAX_EACH_ITEMS = 100_000
"""The items that one execution of a read can pass to `each`. Steps that write ahead of the cursor would never end."""


class AttributeCondition(ScenarioNode):
    """Comparisons on one attribute, combined with AND."""

    eq: ValueSpec | None = None
    ne: ValueSpec | None = None
    lt: ValueSpec | None = None
    le: ValueSpec | None = None
    gt: ValueSpec | None = None
    ge: ValueSpec | None = None
    between: tuple[ValueSpec, ValueSpec] | None = None
    begins_with: ValueSpec | None = None
    contains: ValueSpec | None = None
    one_of: list[ValueSpec] | None = Field(default=None, min_length=1, max_length=100)
    exists: bool | None = None


def _expand_equality_shorthand(data: Any) -> Any:
    """Return `{eq: data}` if `data` is a value instead of a condition."""
    if isinstance(data, AttributeCondition) or (isinstance(data, dict) and data.keys() & AttributeCondition.keys()):
        return data
    if isinstance(data, dict) and any(data.values()) and not data.keys() & VALUE_TYPE_KEYS:
        raise create_unknown_key_error(next(iter(data)), [*AttributeCondition.keys(), *VALUE_TYPE_KEYS])
    if data is None:
        raise ValueError("a condition cannot be null; set a value to compare with, or {exists: false}")
    expanded = YamlMapping(eq=data)
    expanded.line = get_line_number(data)
    return expanded


_ConditionOrValue = Annotated[
    AttributeCondition,
    BeforeValidator(_expand_equality_shorthand, json_schema_input_type=AttributeCondition | ValueSpec),
]
Condition = dict[str, _ConditionOrValue]


class WriteStep(ScenarioNode):
    condition: Condition = {}
    rejected: Steps = []
    """The steps to run if the condition fails. The flow ends after them."""


class PutStep(WriteStep):
    put: Attributes


class KeyedSpec(ScenarioNode):
    key: Attributes | None = None
    """The item's primary key. The default is the key of the flow's last put, update or delete outside a batch."""


class UpdateSpec(KeyedSpec):
    assign: Attributes = Field(default={}, alias="set")
    """The attributes to set. An absent value removes its attribute."""
    add: Attributes = {}
    remove: list[str] = []


class UpdateStep(WriteStep):
    update: UpdateSpec


class DeleteStep(WriteStep):
    delete: KeyedSpec


class ConditionCheckStep(WriteStep):
    """A transaction action that checks a condition on an item without writing the item."""

    check: KeyedSpec


class BatchWriteStep(ScenarioNode):
    batch: int = Field(ge=1, le=25)
    """The number of items in the BatchWriteItem request. Values are drawn anew for each, except those in `shared`."""
    shared: list[Name] = []
    """The named values that keep the arrival's own draw in every item."""
    put: Attributes | None = None
    delete: Attributes | None = None


def _create_step_validator(type_keys: tuple[str, ...]) -> BeforeValidator:
    def require_type_key(data: Any) -> Any:
        if isinstance(data, dict) and not data.keys() & type_keys:
            raise create_unknown_key_error(next(iter(data), ""), list(type_keys))
        if not isinstance(data, dict | ScenarioNode):
            raise ValueError(f"a step is a mapping with one of these keys: {', '.join(type_keys)}")
        return data

    return BeforeValidator(require_type_key)


_ACTION_TYPE_KEYS = ("put", "update", "delete", "check")
WriteAction = Annotated[
    Annotated[PutStep, Tag("<put>")]
    | Annotated[UpdateStep, Tag("<update>")]
    | Annotated[DeleteStep, Tag("<delete>")]
    | Annotated[ConditionCheckStep, Tag("<check>")],
    create_key_discriminator(_ACTION_TYPE_KEYS),
    _create_step_validator(_ACTION_TYPE_KEYS),
]


class TransactionStep(ScenarioNode):
    transaction: list[WriteAction] = Field(min_length=1, max_length=100)
    rejected: Steps = []


class GetSpec(KeyedSpec):
    consistent: bool = False


class PagedReadSpec(ScenarioNode):
    index: str | None = None
    filter: Condition = {}
    limit: int | None = Field(default=None, ge=1)
    """The maximum number of items to evaluate per page."""
    pages: Annotated[int, Field(ge=1)] | Literal["all"] = 1
    consistent: bool = False
    fetch: bool = False
    """Whether to also read each returned item from the table, for the attributes that the index does not project."""


class QuerySpec(PagedReadSpec):
    key: Condition
    descending: bool = False
    fan_out: str | None = None
    """The name of a shard or choice value. One query is sent for each of its possible values."""


class RereadPolicy(ScenarioNode):
    until: Literal["found", "missing"] = "found"
    attempts: int = Field(default=5, ge=1, le=100)
    backoff: Duration = 0.05
    """The wait before the second attempt. It doubles with each attempt, up to the larger of 1 hour and `backoff`."""


class ReadStep(ScenarioNode):
    name: Name | None = Field(default=None, alias="as")
    """The name under which later steps can use the first returned item, as {name.attribute}."""
    again: RereadPolicy | None = None
    found: Steps = []
    missing: Steps = []


class GetStep(ReadStep):
    get: GetSpec


class PagedReadStep(ReadStep):
    each: Steps = []
    """The steps to run for every returned item, page by page. In them, `as` and the default key refer to that item."""


class QueryStep(PagedReadStep):
    query: QuerySpec


class ScanStep(PagedReadStep):
    scan: PagedReadSpec


class WaitStep(ScenarioNode):
    wait: Annotated[tuple[Duration, Duration], create_range_validator(Duration)]


class BranchPath(ScenarioNode):
    weight: Weight = 1
    steps: Steps = []


class BranchStep(ScenarioNode):
    branch: list[BranchPath] = Field(min_length=1)


class IfStep(ScenarioNode):
    value: ValueSpec = Field(alias="if")
    equals: ValueSpec
    then: Steps = []
    otherwise: Steps = Field(default=[], alias="else")


class CountStep(ScenarioNode):
    count: Name
    """The name of the counter in the result to increment."""


class CallStep(ScenarioNode):
    do: Name
    """The name of the routine to call."""


class StopStep(ScenarioNode):
    stop: Literal[True]


# "batch" comes first because a batch also has a put or a delete.
_STEP_TYPE_KEYS = (
    *("batch", "put", "update", "delete", "transaction", "get", "query", "scan"),
    *("wait", "branch", "if", "count", "do", "stop"),
)
Step = Annotated[
    Annotated[BatchWriteStep, Tag("<batch>")]
    | Annotated[PutStep, Tag("<put>")]
    | Annotated[UpdateStep, Tag("<update>")]
    | Annotated[DeleteStep, Tag("<delete>")]
    | Annotated[TransactionStep, Tag("<transaction>")]
    | Annotated[GetStep, Tag("<get>")]
    | Annotated[QueryStep, Tag("<query>")]
    | Annotated[ScanStep, Tag("<scan>")]
    | Annotated[WaitStep, Tag("<wait>")]
    | Annotated[BranchStep, Tag("<branch>")]
    | Annotated[IfStep, Tag("<if>")]
    | Annotated[CountStep, Tag("<count>")]
    | Annotated[CallStep, Tag("<do>")]
    | Annotated[StopStep, Tag("<stop>")],
    create_key_discriminator(_STEP_TYPE_KEYS),
    _create_step_validator(_STEP_TYPE_KEYS),
]
type Steps = list[Step]
