"""Tracks upper bounds on the sizes of a run's items, in WCU. They rise before a write is sent, and never fall."""

from math import ceil

from harness.dynamodb.item_writes import ItemWrite
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import get_item_size
from harness.dynamodb.write_costs import MAX_ITEM_UNITS, get_put_units

_MAX_TRACKED_KEYS = 200_000


def get_update_size(action: ItemWrite) -> int:
    """Return the maximum number of bytes that an update can add to an item, unless it copies an attribute."""
    parameters = action.parameters
    names = [parameters.get("UpdateExpression", ""), *parameters.get("ExpressionAttributeNames", {}).values()]
    values = parameters.get("ExpressionAttributeValues", {})
    return get_item_size(parameters["Key"]) + get_item_size(values) + len("".join(names).encode())


class ItemSizeBounds:
    """`initial_units` bounds the size of the items that this engine does not write."""

    def __init__(self, schema: TableSchema, initial_units: int, has_other_writers: bool) -> None:
        self.max_units = initial_units
        self._schema = schema
        self.initial_units = self._max_stored_units = initial_units
        self._units_by_key: dict[int, int] | None = None if has_other_writers else {}
        """For the items above `initial_units`, by the hash of the key. None if not all of them are known."""
        self._update_bytes_in_flight: dict[int, int] = {}

    def get_max_units(self, action: ItemWrite) -> int:
        """Return the upper bound on the size of the item that is stored under the key of `action`."""
        if self._units_by_key is None:
            return self.max_units
        key = action.compute_key_hash(self._schema)
        update_units = ceil(self._update_bytes_in_flight.get(key, 0) / 1024)
        return min(self._units_by_key.get(key, self.initial_units) + update_units, self.max_units)

    def begin_write(self, action: ItemWrite) -> None:
        if action.action == "Put":
            self.record_size(action, get_put_units(action))
        elif action.action == "Update":
            key = action.compute_key_hash(self._schema)
            update_bytes = self._update_bytes_in_flight.get(key, 0) + get_update_size(action)
            self._update_bytes_in_flight[key] = update_bytes
            self._increase_max_units(update_bytes)

    def end_write(self, action: ItemWrite) -> None:
        if action.action == "Update":
            key = action.compute_key_hash(self._schema)
            if update_bytes := self._update_bytes_in_flight.pop(key) - get_update_size(action):
                self._update_bytes_in_flight[key] = update_bytes

    def record_size(self, action: ItemWrite, units: int) -> None:
        """Record that the item of `action` has, or had, a size of up to `units`."""
        if units <= self.initial_units:
            return
        if units > self._max_stored_units:
            self._max_stored_units = units
            self._increase_max_units(max(self._update_bytes_in_flight.values(), default=0))
        if self._units_by_key is not None:
            key = action.compute_key_hash(self._schema)
            self._units_by_key[key] = max(units, self._units_by_key.get(key, 0))
            if len(self._units_by_key) > _MAX_TRACKED_KEYS:
                self._units_by_key = None

    def _increase_max_units(self, update_size: int) -> None:
        self.max_units = max(self.max_units, min(self._max_stored_units + ceil(update_size / 1024), MAX_ITEM_UNITS))
