"""Extracts the writes to individual items from single-item, batch and transaction requests."""

from typing import NamedTuple

from harness.dynamodb.expressions import apply_update
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json


class ItemWrite(NamedTuple):
    action: str
    """Put, Update or Delete; in the result of `get_transaction_actions`, also ConditionCheck."""
    parameters: Json

    @property
    def item_or_key(self) -> Item:
        """The Item of a Put, or the Key of any other action. Both contain the table's key attributes."""
        item: Item = self.parameters["Item" if self.action == "Put" else "Key"]
        return item

    def compute_key_hash(self, schema: TableSchema) -> int:
        """Return a hash of the item's primary key, for maps in which whole keys would take too much memory."""
        return hash(schema.get_hashable_key(self.item_or_key))

    def apply_to(self, old_item: Item | None) -> Item | None:
        """Return the item that results from applying this write to `old_item`, or None if the write deletes it."""
        if self.action == "Update":
            return apply_update(self.parameters, old_item)
        return self.item_or_key if self.action == "Put" else None


def _parse_batch_writes(entries: list[Json]) -> list[ItemWrite]:
    return [
        ItemWrite(request_type.removesuffix("Request"), parameters)
        for entry in entries
        for request_type, parameters in entry.items()
    ]


def get_transaction_actions(body: Json) -> list[ItemWrite]:
    """Return every entry of `body`'s TransactItems in order, condition checks included."""
    return [ItemWrite(*action) for entry in body.get("TransactItems", ()) for action in entry.items()]


def get_item_writes(request: Request, table_name: str) -> list[ItemWrite]:
    body = request.body
    if request.operation == "BatchWriteItem":
        return _parse_batch_writes(body["RequestItems"].get(table_name, []))
    if request.operation == "TransactWriteItems":
        actions = get_transaction_actions(body)
        return [
            write
            for write in actions
            if write.action != "ConditionCheck" and write.parameters["TableName"] == table_name
        ]
    return [ItemWrite(request.operation.removesuffix("Item"), body)]


def get_unprocessed_writes(response: Response, table_name: str) -> list[ItemWrite]:
    return _parse_batch_writes((response.body.get("UnprocessedItems") or {}).get(table_name, []))
