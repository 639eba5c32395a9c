"""Defines the base class of scenario nodes, the shared field types and the traversal of the node tree."""

from collections.abc import Callable, Iterator
from types import UnionType
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from harness.errors import format_suggestion
from harness.options import MAX_DURATION_SECONDS
from harness.scenario.yaml_parser import get_line_number
from harness.units import DURATION_PATTERN, parse_duration


class ScenarioLineError(Exception):
    """An internal error at `line` of a scenario, which is 0 if the scenario was not parsed from YAML.

    It is not part of the public API: `ScenarioFile` adds the path and raises ScenarioError instead.
    """

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def create_key_error(key: str, cause: str) -> PydanticCustomError:
    """Return a validation error for a mapping, to be reported at the line of `key`."""
    return PydanticCustomError("bad_key", "{cause}", {"key": key, "cause": cause})


def create_unknown_key_error(key: str, valid_keys: list[str]) -> PydanticCustomError:
    return create_key_error(key, f"unknown key {key!r}; {format_suggestion(key, valid_keys)}")


def _reject_blank_values(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    for key in data:
        if getattr(key, "blank", False):
            cause = f"{key!r} has no value; put text that starts with # in quotes, or write null for none"
            raise create_key_error(key, cause)
    return data


BLANK_VALUE_VALIDATOR = BeforeValidator(_reject_blank_values)
"""Rejects an implicit null where null is a valid value, because YAML parses `sk: #PROFILE` as null and a comment."""


class ScenarioNode(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True, defer_build=True
    )
    _line: int = PrivateAttr(0)

    @model_validator(mode="wrap")
    @classmethod
    def _validate_keys_and_record_line(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        if isinstance(data, cls):
            return data
        if isinstance(data, dict):
            valid_keys = cls.keys()
            for key in data:
                if key not in valid_keys:
                    raise create_unknown_key_error(key, valid_keys)
        node = handler(data)
        node._line = get_line_number(data)
        return node

    @classmethod
    def keys(cls) -> list[str]:
        """Return the keys that this node accepts in a scenario file."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @property
    def line(self) -> int:
        return self._line

    def create_error(self, cause: str) -> ScenarioLineError:
        return ScenarioLineError(self._line, cause)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible data that `model_validate` converts back to a node with the same fields."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


DURATION_SERIALIZER = PlainSerializer(lambda seconds: f"{seconds:.6f}".rstrip("0").rstrip(".") + "s")

# The model's field types are not `type` aliases, because pydantic gives each alias a definition in the JSON Schema.
Duration = Annotated[
    float,
    Field(le=MAX_DURATION_SECONDS),
    BeforeValidator(lambda text: round(parse_duration(str(text)), 6)),
    DURATION_SERIALIZER,
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": DURATION_PATTERN}, {"const": 0}]}),
]
PositiveDuration = Annotated[Duration, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0)]
Ratio = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, le=1e15)]
Name = Annotated[str, Field(pattern=r"^[^\s(){}\x00-\x1f][^(){}\x00-\x1f]*$", max_length=100)]


def create_range_validator(bound_type: Any) -> BeforeValidator:
    """Return a validator for a (low, high) field that expands a single value to (value, value)."""
    return BeforeValidator(
        lambda data: data if isinstance(data, list | tuple) else (data, data),
        json_schema_input_type=bound_type | tuple[bound_type, bound_type],
    )


def walk_nodes(root: Any, name: str = "") -> Iterator[tuple[str, ScenarioNode]]:
    """Yield (name, node) for each node in `root`, which is a node or a container of nodes, in depth-first pre-order.

    The name is the node's nearest enclosing dict key, or `name` if there is none. Routines are not expanded.
    """
    if isinstance(root, ScenarioNode):
        yield name, root
        for field_name, child in root:
            # Sample data contains no nodes and can have a million cells.
            if field_name != "rows":
                yield from walk_nodes(child, name)
    elif isinstance(root, dict):
        for key, child in root.items():
            yield from walk_nodes(child, key)
    elif isinstance(root, list | tuple):
        for child in root:
            yield from walk_nodes(child, name)


def find_nodes(root: Any, node_type: type | UnionType) -> Iterator[Any]:
    """Yield each node in `root` that is an instance of `node_type`, in the order of `walk_nodes`."""
    return (node for _, node in walk_nodes(root) if isinstance(node, node_type))
