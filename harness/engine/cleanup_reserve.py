"""Tracks an upper bound on the WCU needed to delete a run's items from an existing table."""

from typing import NamedTuple

from harness.dynamodb.item_writes import ItemWrite
from harness.dynamodb.messages import Response
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.write_costs import MAX_ITEM_UNITS, get_index_units


class _KeyState(NamedTuple):
    units: tuple[int, ...]
    """The maximum WCU of deleting the item: in the table, then in each index."""
    response_time: float


class CleanupReserve:
    """Covers every journaled key, because a conditional delete consumes WCU even if the item is not the run's."""

    def __init__(self, schema: TableSchema) -> None:
        self.write_units = 0
        self._schema = schema
        self._key_states: dict[int, _KeyState | None] = {}
        """By the hash of the key. None until a response shows the size of the stored item, which may be any size."""

    def is_new_key(self, action: ItemWrite) -> bool:
        return action.action in ("Put", "Update") and action.compute_key_hash(self._schema) not in self._key_states

    def add_key(self, action: ItemWrite) -> None:
        self._key_states[action.compute_key_hash(self._schema)] = None
        self.write_units += MAX_ITEM_UNITS

    def record_accepted_write(self, action: ItemWrite, item_units: int, response: Response) -> None:
        """Record a write that was applied. `item_units` is an upper bound on the size of the item."""
        if action.action == "Delete":
            self._update_key(action, (1, *[0] * len(self._schema.indexes)), response, is_deleted=True)
        else:
            index_units = get_index_units(response)
            entry_units = (min(item_units, index_units.get(index_name, 0)) for index_name in self._schema.indexes)
            self._update_key(action, (item_units, *entry_units), response)

    def record_rejected_write(self, action: ItemWrite, stored_units: int, response: Response) -> None:
        self._update_key(action, (stored_units, *[0] * len(self._schema.indexes)), response)

    def record_indeterminate_write(self, action: ItemWrite, item_units: int, response: Response) -> None:
        """Record a write that may or may not have been applied."""
        table_units = item_units if self._key_states.get(action.compute_key_hash(self._schema)) else MAX_ITEM_UNITS
        self._update_key(action, (table_units, *[item_units] * len(self._schema.indexes)), response)

    def _update_key(
        self, action: ItemWrite, units: tuple[int, ...], response: Response, is_deleted: bool = False
    ) -> None:
        if action.action == "ConditionCheck":
            return
        key = action.compute_key_hash(self._schema)
        if key not in self._key_states:
            return
        previous_state = self._key_states[key]
        # Writes that overlap in time may have been applied in either order.
        if previous_state and not (is_deleted and response.sent_at >= previous_state.response_time):
            units = tuple(map(max, units, previous_state.units, strict=True))
        self.write_units += sum(units) - (sum(previous_state.units) if previous_state else MAX_ITEM_UNITS)
        self._key_states[key] = _KeyState(units, response.received_at)
