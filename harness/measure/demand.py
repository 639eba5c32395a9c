"""Estimates the capacity units that a throttled request asked for, which its response does not report."""

from collections import defaultdict

from harness.dynamodb.capacity import compute_index_writes, compute_write_units
from harness.dynamodb.messages import WRITE_OPERATIONS, Request
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.values import Item, Json, get_item_size

type RequestType = tuple[str, str, str | None]
"""A request's label, its operation, and the index that it reads or the expression of its update."""

_MIN_READ_UNITS = 0.5


def add_consumed_capacity(units: dict[str, float], consumed_capacity: Json | list[Json]) -> None:
    """Add a response's ConsumedCapacity to `units`, a defaultdict by resource."""
    for capacity in consumed_capacity if isinstance(consumed_capacity, list) else (consumed_capacity,):
        # The table's share is the total minus the global indexes, because local indexes consume the table's capacity.
        table_units = capacity.get("CapacityUnits", 0)
        if indexes := capacity.get("GlobalSecondaryIndexes"):
            for name, index_capacity in indexes.items():
                units[name] += index_capacity["CapacityUnits"]
                table_units -= index_capacity["CapacityUnits"]
        if table_units > 0:
            units[BASE_TABLE] += table_units


class DemandEstimator:
    def __init__(self, schema: TableSchema) -> None:
        self.served_samples: dict[RequestType, tuple[Json | list[Json], int]] = {}
        """The ConsumedCapacity of the latest served request of each type, and its number of entries."""
        self._schema = schema

    def estimate_units(self, request: Request, entry_count: int, throttled_resource: str) -> dict[str, float]:
        """Return the units by resource of `entry_count` written items, batch keys or reads like those of `request`."""
        body = request.body
        request_type = request.label, request.operation, body.get("IndexName") or body.get("UpdateExpression")
        units: dict[str, float] = defaultdict(float)
        consumed_capacity, sample_count = self.served_samples.get(request_type, ([], 1))
        add_consumed_capacity(units, consumed_capacity)
        if request.operation == "PutItem":
            # A sample of another size is from another step, or from an item that is not comparable.
            if units[BASE_TABLE] != compute_write_units(get_item_size(body["Item"])):
                return self._compute_insert_units(body["Item"])
        elif not units:
            if request.operation in WRITE_OPERATIONS:
                return {BASE_TABLE: entry_count}
            return {throttled_resource: entry_count * _MIN_READ_UNITS}
        return {resource: amount * entry_count / max(1, sample_count) for resource, amount in units.items()}

    def _compute_insert_units(self, item: Item) -> dict[str, float]:
        units: dict[str, float] = defaultdict(float, {BASE_TABLE: compute_write_units(get_item_size(item))})
        for index in self._schema.indexes.values():
            for write in compute_index_writes(index, None, item):
                units[index.name if index.is_global else BASE_TABLE] += write.units
        return units
