"""Reads one item by its key, for GetItem or as part of a batch or a transaction."""

from typing import Any

from harness.dynamodb.capacity import compute_read_units
from harness.dynamodb.expressions import PathProjection, compile_expressions
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.items import normalize_item
from harness.dynamodb.validation.parameters import get_optional, get_required
from harness.dynamodb.values import Item, Json
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.partitions import READ
from harness.emulator.model.store import unpack_item
from harness.emulator.model.table import EmulatedTable
from harness.emulator.model.throttling import EmulatedThrottle
from harness.emulator.operations.consumed_capacity import build_consumed_capacity, parse_capacity_mode


def parse_projection(request: Json) -> PathProjection | None:
    return compile_expressions(request, ("ProjectionExpression",))[0].projection


class PreparedRead:
    """A validated read and the row that it returns. It consumes no capacity until `consume_capacity` is called."""

    def __init__(
        self, table: EmulatedTable, key: Item, projection: PathProjection | None, consistent: bool, now: float
    ) -> None:
        key, _ = normalize_item(key)
        table.key_validator.validate_key(key)
        self.table = table
        self.key = table.keyspace.build_key(key)
        self.partition = table.throughput.get_partition(self.key)
        self._row = table.store.get(self.key) if consistent else table.store.get_eventually_consistent(self.key, now)
        self.size = self._row[1] if self._row else 0
        self._projection = projection
        self._consistent = consistent

    def check_throttle(self, now: float) -> EmulatedThrottle | None:
        return self.table.throughput.check_throttle(self.partition, READ, now)

    def consume_capacity(self, now: float, multiplier: int = 1) -> float:
        units = multiplier * compute_read_units(self.size, self._consistent)
        self.table.throughput.consume_capacity(self.partition, READ, units, self.key, now)
        return units

    def build_response(self) -> dict[str, Any]:
        """Return a dict with the Item member, or an empty dict if the item does not exist."""
        if self._row is None:
            return {}
        item_json = self._row[0]
        if self._projection:
            return {"Item": self._projection(unpack_item(item_json))}
        return {"Item": self.table.context.decode_item(item_json)}


def get_item(catalog: TableCatalog, request: Json, now: float) -> Json:
    capacity_mode = parse_capacity_mode(request)
    consistent = bool(get_optional(request, "ConsistentRead", bool))
    table = catalog.get_active_table(request, now)
    table.request_count += 1
    read = PreparedRead(table, get_required(request, "Key", dict), parse_projection(request), consistent, now)
    if throttle := read.check_throttle(now):
        raise throttle.record_and_build_error()
    units = read.consume_capacity(now)
    response = read.build_response()
    if capacity_mode != "NONE":
        response["ConsumedCapacity"] = build_consumed_capacity(table, {BASE_TABLE: units}, capacity_mode)
    return response
