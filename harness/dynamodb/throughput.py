"""Computes the initial warm throughput of a table or global index, and finds throughput values that DynamoDB rejects.

A resource is the definition of a table or of one global index, in CreateTable's shape.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from harness.dynamodb.errors import create_parameter_error
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Json

DIRECTIONS = ("read", "write")
CAPACITY_MEMBERS = {
    "ProvisionedThroughput": ("ReadCapacityUnits", "WriteCapacityUnits"),
    "OnDemandThroughput": ("MaxReadRequestUnits", "MaxWriteRequestUnits"),
    "WarmThroughput": ("ReadUnitsPerSecond", "WriteUnitsPerSecond"),
}
ON_DEMAND_WARM_THROUGHPUT = {"ReadUnitsPerSecond": 12_000, "WriteUnitsPerSecond": 4_000}

_PROVISIONED_NAME_BY_WARM_NAME = dict(
    zip(ON_DEMAND_WARM_THROUGHPUT, CAPACITY_MEMBERS["ProvisionedThroughput"], strict=True)
)
_ON_DEMAND_GUIDE_URL = (
    "https://docs.aws.amazon.com/amazondynamodb/latest/developerguide/"
    "on-demand-capacity-mode.html#on-demand-capacity-mode-initial"
)


class ThroughputViolation(NamedTuple):
    """A value that DynamoDB rejects when it creates a resource."""

    member: str
    """WarmThroughput or OnDemandThroughput."""
    name: str
    """The value's key within `member`."""
    units: int
    min_units: int
    service_message: str


def get_resources(table: Json) -> list[Json]:
    """Return the definition `table`, followed by those of its global indexes."""
    return [table, *(table.get("GlobalSecondaryIndexes") or ())]


def get_configured_units(resource: Json, member: str) -> dict[str, int]:
    """Return the read and write values that `resource` sets under `member`, one of CAPACITY_MEMBERS."""
    values = resource.get(member) or {}
    return {name: values[name] for name in CAPACITY_MEMBERS[member] if values.get(name) is not None}


def get_read_write_units(definition: Json, member: str) -> list[int]:
    """Return the read and write units under `member` of a table or index `definition`, with 0 for unset values."""
    units = definition.get(member) or {}
    return [max(units.get(name) or 0, 0) for name in CAPACITY_MEMBERS[member]]


def get_resources_by_name(table: Json) -> dict[str, Json]:
    """Return the definitions of `table` and of its global indexes, by BASE_TABLE and by index name."""
    return {resource.get("IndexName", BASE_TABLE): resource for resource in get_resources(table)}


def get_provisioned_units(table: Json) -> dict[tuple[str, str], int]:
    """Return the provisioned units of `table` by resource name and direction. They are 0 on demand."""
    return {
        (name, direction): units
        for name, resource in get_resources_by_name(table).items()
        for direction, units in zip(DIRECTIONS, get_read_write_units(resource, "ProvisionedThroughput"), strict=True)
    }


def format_resource(resource: Json) -> str:
    """Return "table" or "index NAME", as DynamoDB's messages do."""
    return f"index {resource['IndexName']}" if "IndexName" in resource else "table"


def get_initial_warm_throughput(resource: Json) -> dict[str, int]:
    """Return the WarmThroughput that a new `resource` has at no charge: its provisioned units, or 12,000 / 4,000."""
    if throughput := resource.get("ProvisionedThroughput"):
        return {name: throughput[provisioned_name] for name, provisioned_name in _PROVISIONED_NAME_BY_WARM_NAME.items()}
    return dict(ON_DEMAND_WARM_THROUGHPUT)


def get_charged_warm_units(resource: Json, current_level: Mapping[str, int] | None = None) -> dict[str, int]:
    """Return the units by which each WarmThroughput value of `resource` exceeds the initial and the current one."""
    initial_units = {
        name: max(units, (current_level or {}).get(name, 0))
        for name, units in get_initial_warm_throughput(resource).items()
    }
    return {
        name: units - initial_units[name]
        for name, units in get_configured_units(resource, "WarmThroughput").items()
        if units > initial_units[name]
    }


def get_warm_levels(definitions: Iterable[Json]) -> dict[str, dict[str, int]]:
    """Return, by resource name, the WarmThroughput of a table that has had each of `definitions`. It never falls."""
    levels: dict[str, dict[str, int]] = {}
    for definition in definitions:
        for resource_name, resource in get_resources_by_name(definition).items():
            level = levels.setdefault(resource_name, dict.fromkeys(ON_DEMAND_WARM_THROUGHPUT, 0))
            for units_by_name in (
                get_initial_warm_throughput(resource),
                get_configured_units(resource, "WarmThroughput"),
            ):
                level |= {name: max(level[name], units) for name, units in units_by_name.items()}
    return levels


def find_creation_violations(resource: Json) -> Iterator[ThroughputViolation]:
    """Yield the values of `resource`, whose definition has passed `validate_table`, that prevent its creation."""
    for name, units in get_configured_units(resource, "OnDemandThroughput").items():
        # -1 removes a maximum, and only UpdateTable accepts it.
        if units < 1:
            message = _format_message(resource, "OnDemandThroughput", name, "outside of valid range")
            yield ThroughputViolation("OnDemandThroughput", name, units, 1, message)
    initial_units = get_initial_warm_throughput(resource)
    for name, units in get_configured_units(resource, "WarmThroughput").items():
        if units < initial_units[name]:
            if resource.get("ProvisionedThroughput"):
                minimum = f"{_PROVISIONED_NAME_BY_WARM_NAME[name]} of ProvisionedThroughput"
            else:
                minimum = f"initial throughput for OnDemand. See: {_ON_DEMAND_GUIDE_URL}"
            message = _format_message(resource, "WarmThroughput", name, f"lower than {minimum}")
            yield ThroughputViolation("WarmThroughput", name, units, initial_units[name], message)


def drop_rejected_values(resource: Json) -> Json:
    """Return a copy of `resource` without the values that prevent its creation, none of which affects its capacity."""
    result = dict(resource)
    for member, name, *_ in find_creation_violations(resource):
        result[member] = {key: units for key, units in result[member].items() if key != name}
        if not result[member]:
            del result[member]
    return result


def validate_creation(resource: Json) -> None:
    """Raise DynamoDB's error for the first throughput value that prevents the creation of `resource`."""
    if violation := next(find_creation_violations(resource), None):
        raise create_parameter_error(violation.service_message)


def validate_warm_update(update: Json, current_units: Mapping[str, int]) -> None:
    """Raise DynamoDB's error if `update`, an UpdateTable request or its Update of an index, lowers WarmThroughput."""
    for name, units in get_configured_units(update, "WarmThroughput").items():
        if units < current_units[name]:
            cause = "lower than current WarmThroughput, decreasing WarmThroughput is not supported"
            raise create_parameter_error(_format_message(update, "WarmThroughput", name, cause))


def _format_message(resource: Json, member: str, name: str, cause: str) -> str:
    return f"Requested {name} for {member} for {format_resource(resource)} is {cause}"
