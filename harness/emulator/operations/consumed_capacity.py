"""Builds the ConsumedCapacity member of a response."""

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.parameters import get_enum
from harness.dynamodb.values import Json
from harness.emulator.model.table import EmulatedTable, UnitsByResource


def parse_capacity_mode(request: Json) -> str:
    return get_enum(request, "ReturnConsumedCapacity", ("INDEXES", "TOTAL", "NONE"), "NONE")


def build_consumed_capacity(table: EmulatedTable, cost: UnitsByResource, mode: str) -> Json:
    consumed: Json = {"TableName": table.name, "CapacityUnits": float(sum(cost.values()))}
    if mode == "INDEXES":
        for name, units in cost.items():
            capacity = {"CapacityUnits": float(units)}
            if name == BASE_TABLE:
                consumed["Table"] = capacity
            else:
                member = "GlobalSecondaryIndexes" if table.indexes[name].schema.is_global else "LocalSecondaryIndexes"
                consumed.setdefault(member, {})[name] = capacity
    return consumed


class ConsumedCapacity:
    """Accumulates the capacity units of a request that may span several tables."""

    def __init__(self, request: Json) -> None:
        self._mode = parse_capacity_mode(request)
        self._costs: dict[EmulatedTable, UnitsByResource] = {}

    def add(self, table: EmulatedTable, cost: UnitsByResource) -> None:
        total = self._costs.setdefault(table, {})
        for name, units in cost.items():
            total[name] = total.get(name, 0) + units

    def to_response_members(self) -> Json:
        if self._mode == "NONE":
            return {}
        entries = [build_consumed_capacity(table, cost, self._mode) for table, cost in self._costs.items()]
        return {"ConsumedCapacity": entries}
