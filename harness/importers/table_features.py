"""Names the features of a table that affect its load or cost, and that a scenario does not reproduce."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from harness.dynamodb.values import Json
from harness.importers.tables import parse_integer
from harness.importers.unresolved import UnresolvedValueError, as_bool, as_list, as_mapping, require_resolved


class _Feature(NamedTuple):
    name: str
    is_enabled: Callable[[Json], bool]
    """Called with the table's members, under the names of CloudFormation or of DescribeTable."""
    consequence: str


def _has_stream(members: Json) -> bool:
    specification = as_mapping(members.get("StreamSpecification"))
    # CloudFormation has no StreamEnabled.
    return as_bool(specification.get("StreamEnabled", bool(specification)))


def _is_infrequent_access(members: Json) -> bool:
    table_class = members.get("TableClass") or as_mapping(members.get("TableClassSummary")).get("TableClass")
    return bool(require_resolved(table_class) == "STANDARD_INFREQUENT_ACCESS")


_FEATURES = (
    _Feature(
        "Replicas",
        lambda members: bool(as_list(members.get("Replicas"))),
        "writes in other Regions consume this table's capacity too, so add them to the load",
    ),
    _Feature("Stream", _has_stream, "if its consumers read or write the table, add their requests to the flows"),
    _Feature(
        "Kinesis destination",
        lambda members: bool(require_resolved(members.get("KinesisStreamSpecification"))),
        "if its consumers read or write the table, add their requests to the flows",
    ),
    _Feature(
        "TTL",
        lambda members: as_bool(as_mapping(members.get("TimeToLiveSpecification")).get("Enabled")),
        "no item expires during a run",
    ),
    _Feature(
        "Standard-IA table class",
        _is_infrequent_access,
        "its requests and capacity cost more than the default `prices`",
    ),
    _Feature(
        "Existing items",
        lambda members: bool(
            parse_integer(members.get("ItemCount")) or require_resolved(members.get("ImportSourceSpecification"))
        ),
        "a run starts with an empty table, unless you add `preload`",
    ),
)


def iter_feature_notes(members: Json) -> Iterator[str]:
    """Yield a note for each feature that the table with `members` has, or may have."""
    for name, is_enabled, consequence in _FEATURES:
        try:
            if is_enabled(members):
                yield f"{name} left out: {consequence}."
        except UnresolvedValueError:
            yield f"{name} left out, if the table has that (the source does not determine it): {consequence}."
