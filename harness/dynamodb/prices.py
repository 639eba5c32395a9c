"""Converts capacity units to US dollars."""

from collections.abc import Mapping

import msgspec

from harness.dynamodb.throughput import get_charged_warm_units, get_resources_by_name, get_warm_levels
from harness.dynamodb.values import Json


class Prices(msgspec.Struct, frozen=True):
    """Prices in US dollars. The defaults are for us-east-1 and the Standard table class."""

    as_of: str = "2026-10-15"
    million_writes: float = 0.625
    million_reads: float = 0.125
    write_unit_hour: float = 0.00065
    read_unit_hour: float = 0.00013

    def get_request_cost(self, read_units: float, write_units: float) -> float:
        return (read_units * self.million_reads + write_units * self.million_writes) / 1e6

    def get_hourly_cost(self, provisioned_units: Mapping[tuple[str, str], int]) -> float:
        """Return the hourly cost of `provisioned_units`, which are by resource and direction."""
        return sum(
            units * (self.read_unit_hour if direction == "read" else self.write_unit_hour)
            for (_, direction), units in provisioned_units.items()
        )

    def get_warm_throughput_cost(self, *definitions: Json) -> float:
        """Return the one-time charges of a table that is created and then updated to each of `definitions` in turn.

        Each unit of warm throughput above the level that a resource would otherwise have costs one unit-hour.
        """
        dollars = 0.0
        for definition_index, definition in enumerate(definitions):
            levels = get_warm_levels(definitions[:definition_index])
            for name, resource in get_resources_by_name(definition).items():
                units = get_charged_warm_units(resource, levels.get(name))
                dollars += units.get("ReadUnitsPerSecond", 0) * self.read_unit_hour
                dollars += units.get("WriteUnitsPerSecond", 0) * self.write_unit_hour
        return dollars


def is_on_demand(table: Json) -> bool:
    return table.get("BillingMode") == "PAY_PER_REQUEST"
