"""Defines value specs. In a file, a value is a scalar, a list, or a mapping in which one key selects the generator."""

from collections.abc import Iterator
from decimal import Decimal
from string import Formatter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, WithJsonSchema

from harness.dynamodb.values import MAX_ITEM_BYTES
from harness.scenario.model.base import (
    BLANK_VALUE_VALIDATOR,
    DURATION_SERIALIZER,
    Duration,
    Ratio,
    ScenarioNode,
    Weight,
    create_range_validator,
    create_unknown_key_error,
    walk_nodes,
)
from harness.scenario.yaml_parser import YamlMapping, get_line_number
from harness.units import DURATION_PATTERN, parse_duration

_MAX_OFFSET_DAYS = 3660
_SECONDS_PER_DAY = 86_400


def _parse_offset(data: Any) -> float:
    """Return the seconds in a duration that may have a sign, such as "-5m"."""
    text = str(data)
    try:
        seconds = round(parse_duration(text[1:] if text.startswith(("+", "-")) else text), 6)
    except ValueError:
        raise ValueError(f"{text!r} is not a time offset: give a duration with a unit, as in 15m or -1h30m") from None
    if seconds > _MAX_OFFSET_DAYS * _SECONDS_PER_DAY:
        raise ValueError(f"a time offset can be at most {_MAX_OFFSET_DAYS:,} days in either direction")
    return -seconds if text.startswith("-") else seconds


_SignedDuration = Annotated[
    float,
    BeforeValidator(_parse_offset),
    DURATION_SERIALIZER,
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": f"^[-+]?{DURATION_PATTERN[1:]}"}, {"const": 0}]}),
]
_ByteCount = Annotated[int, Field(ge=0, le=MAX_ITEM_BYTES)]


class BaseValueSpec(ScenarioNode):
    absent: Ratio = 0
    """The fraction of arrivals for which the value is absent and its attribute is omitted."""
    as_type: Literal["S", "N", "B"] | None = Field(default=None, alias="as")
    """The DynamoDB type to store the value as. Key attributes use their type in AttributeDefinitions."""
    guessed: bool = False
    """Marks the distribution as unverified, so that the run's summary lists the value."""


class TemplateSpec(BaseValueSpec):
    template: str
    """A string in which {name} is replaced by a named value; {name:06} pads the value with zeros."""

    def list_value_names(self) -> list[str]:
        """Return the names in the placeholders of a valid template, without any `.column`."""
        return [field.partition(".")[0] for _, field, _, _ in Formatter().parse(self.template) if field]


class NumberSpec(BaseValueSpec):
    number: Decimal


class ConstantSpec(BaseValueSpec):
    const: bool | None
    """true or false for the BOOL type, or null for the NULL type."""


class UniformSpec(BaseValueSpec):
    uniform: tuple[Decimal, Decimal]
    """The inclusive lower and upper bounds. Values have as many decimal places as the more precise bound."""


class ZipfSpec(BaseValueSpec):
    zipf: int = Field(ge=1, le=10**15)
    """The number of ranks. The value is a rank from 1 to `zipf`, and rank k has weight 1/k^skew."""
    skew: float = Field(default=1.0, ge=0, le=10)


class ChoiceSpec(BaseValueSpec):
    choice: list[ValueSpec] = Field(min_length=1)
    weights: list[Weight] | None = None


class SequenceSpec(BaseValueSpec):
    sequence: int = Field(ge=-(10**30), le=10**30)
    """The first number. Numbers are unique across arrivals and workers, unless `repeat` or `cycle` is set."""
    repeat: int = Field(default=1, ge=1)
    """The number of consecutive arrivals that get the same number."""
    cycle: int | None = Field(default=None, ge=1)
    """The count of numbers after which the sequence restarts."""


class UuidSpec(BaseValueSpec):
    uuid: Literal["v4", "v7"]
    """The UUID version: v4 is random, and v7 is time-ordered."""


class ClockSpec(BaseValueSpec):
    offset: Annotated[tuple[_SignedDuration, _SignedDuration], create_range_validator(_SignedDuration)] = (0.0, 0.0)
    """The duration to add to the current time, such as 15m or -1h, or [from, to] for a uniformly distributed one."""


class TimestampSpec(ClockSpec):
    timestamp: Literal["iso", "seconds", "millis", "micros"]


class TimeBucketSpec(ClockSpec):
    bucket: Duration
    """The length of a time bucket. The value is the start of the current bucket in UTC, formatted with `format`."""
    format: str = Field(default="%Y-%m-%dT%H:%M:%S", pattern=r"^[^\x00]+$", max_length=100)


class ShardSpec(BaseValueSpec):
    shard: int = Field(ge=1, le=1000)
    """The shard count. The value is from 0 to `shard` - 1: random, or the CRC-32 of `of` modulo `shard`."""
    of: ValueSpec | None = None


class PaddingSpec(BaseValueSpec):
    pad: Annotated[tuple[_ByteCount, _ByteCount], create_range_validator(int)]
    """The size of a padding string in bytes, or [min, max] for a uniformly distributed size."""


class RowsSpec(BaseValueSpec):
    rows: str
    """The path of a CSV or JSON Lines file, relative to the scenario. {name.column} is a cell of the sampled row."""


class MapSpec(BaseValueSpec):
    map: Attributes


class ListSpec(BaseValueSpec):
    members: list[ValueSpec] = Field(alias="list")


class SetSpec(BaseValueSpec):
    members: list[ValueSpec] = Field(alias="set", min_length=1)


VALUE_TYPE_KEYS = (
    *("template", "number", "const", "uniform", "zipf", "choice", "sequence", "uuid", "timestamp"),
    *("bucket", "shard", "pad", "rows", "map", "list", "set"),
)


def _expand_shorthand(data: Any) -> Any:
    """Return the mapping form of a value that is written as a scalar or a list."""
    if isinstance(data, dict):
        if any(type_key in data for type_key in VALUE_TYPE_KEYS):
            return data
        first_key = next(iter(data), "")
        if list(data.values()) == [None]:
            raise ValueError(f'YAML reads {{...}} as a mapping; put the template in quotes: "{{{first_key}}}"')
        raise create_unknown_key_error(first_key, list(VALUE_TYPE_KEYS))
    expanded = YamlMapping()
    expanded.line = get_line_number(data)
    match data:
        case BaseValueSpec():
            return data
        case None:
            expanded.update(const=None, absent=1)
        case bool():
            expanded["const"] = data
        case str():
            expanded["template"] = data
        case list():
            expanded["list"] = data
        case _:
            expanded["number"] = data
    return expanded


def create_key_discriminator(type_keys: tuple[str, ...]) -> Discriminator:
    """Return a discriminator that selects a union member by the first of `type_keys` that the data contains.

    Tags are in angle brackets, so that the loader can remove them from the location of a validation error.
    """

    def get_tag(data: Any) -> str | None:
        keys = data.keys() if isinstance(data, dict | ScenarioNode) else ()
        return next((f"<{type_key}>" for type_key in type_keys if type_key in keys), None)

    return Discriminator(get_tag)


_ExpandedValueSpec = Annotated[
    Annotated[TemplateSpec, Tag("<template>")]
    | Annotated[NumberSpec, Tag("<number>")]
    | Annotated[ConstantSpec, Tag("<const>")]
    | Annotated[UniformSpec, Tag("<uniform>")]
    | Annotated[ZipfSpec, Tag("<zipf>")]
    | Annotated[ChoiceSpec, Tag("<choice>")]
    | Annotated[SequenceSpec, Tag("<sequence>")]
    | Annotated[UuidSpec, Tag("<uuid>")]
    | Annotated[TimestampSpec, Tag("<timestamp>")]
    | Annotated[TimeBucketSpec, Tag("<bucket>")]
    | Annotated[ShardSpec, Tag("<shard>")]
    | Annotated[PaddingSpec, Tag("<pad>")]
    | Annotated[RowsSpec, Tag("<rows>")]
    | Annotated[MapSpec, Tag("<map>")]
    | Annotated[ListSpec, Tag("<list>")]
    | Annotated[SetSpec, Tag("<set>")],
    create_key_discriminator(VALUE_TYPE_KEYS),
]
Scalar = str | float | bool | None
type ValueSpec = Annotated[
    _ExpandedValueSpec,
    BeforeValidator(_expand_shorthand, json_schema_input_type=_ExpandedValueSpec | Scalar | list[Any]),
]
Attributes = Annotated[dict[str, ValueSpec], BLANK_VALUE_VALIDATOR]


def iter_value_specs(root: Any) -> Iterator[tuple[str, BaseValueSpec]]:
    """Yield (name, spec) for each value spec in `root`. The name is that of the enclosing named value or attribute."""
    return ((name, node) for name, node in walk_nodes(root) if isinstance(node, BaseValueSpec))
