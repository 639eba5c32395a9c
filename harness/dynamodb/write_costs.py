"""Computes the write units of requests, including failed conditions and cancelled transactions.

The response to such a failure has no ConsumedCapacity, although DynamoDB bills it.
"""

from math import ceil
from typing import NamedTuple

from harness.dynamodb.capacity import TRANSACTION_MULTIPLIER, compute_write_units
from harness.dynamodb.item_writes import ItemWrite, get_item_writes, get_transaction_actions
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.values import MAX_ITEM_BYTES, Json, get_item_size

MAX_ITEM_UNITS = compute_write_units(MAX_ITEM_BYTES)

_RETURN_STORED_ITEM_PARAMETERS = {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"}


class RejectedAction(NamedTuple):
    action: ItemWrite
    stored_units: int | None
    """The size of the stored item in write units. None for an action whose own condition did not fail."""


def get_unit_multiplier(request: Request) -> int:
    """Return the multiplier for the table's units: TRANSACTION_MULTIPLIER if `request` is a transaction, else 1."""
    return TRANSACTION_MULTIPLIER if request.operation.startswith("Transact") else 1


def get_billed_actions(request: Request, table_name: str) -> list[ItemWrite]:
    """Return every billed action of a write request, a transaction's condition checks included."""
    if request.operation == "TransactWriteItems":
        return get_transaction_actions(request.body)
    return get_item_writes(request, table_name)


def get_put_units(action: ItemWrite) -> int:
    """Return the size in write units of the item that `action` puts, or 1 for any other action."""
    return compute_write_units(get_item_size(action.parameters["Item"])) if action.action == "Put" else 1


def _get_consumed_capacity(response: Response) -> Json:
    consumed_capacity = response.body.get("ConsumedCapacity") or [{}]
    capacity: Json = consumed_capacity[0] if isinstance(consumed_capacity, list) else consumed_capacity
    return capacity


def get_table_units(response: Response) -> float:
    """Return the table's part of the consumed capacity, or the total if the response has no breakdown."""
    capacity = _get_consumed_capacity(response)
    return float(capacity.get("Table", capacity).get("CapacityUnits", 0))


def get_index_units(response: Response) -> dict[str, int]:
    """Return the consumed write units of each global or local index that was written."""
    capacity = _get_consumed_capacity(response)
    capacity_by_index = capacity.get("GlobalSecondaryIndexes", {}) | capacity.get("LocalSecondaryIndexes", {})
    return {name: ceil(index_capacity["CapacityUnits"]) for name, index_capacity in capacity_by_index.items()}


def request_stored_items(request: Request) -> Request:
    """Return `request`, changed so that a failed condition returns the stored item, whose size determines its cost.

    DynamoDB does not charge for returning the item.
    """
    body = request.body
    if "ConditionExpression" in body:
        return Request(request.operation, body | _RETURN_STORED_ITEM_PARAMETERS, request.label)
    if request.operation != "TransactWriteItems":
        return request
    actions = [
        {
            name: parameters | _RETURN_STORED_ITEM_PARAMETERS if "ConditionExpression" in parameters else parameters
            for name, parameters in entry.items()
        }
        for entry in body["TransactItems"]
    ]
    return Request(request.operation, body | {"TransactItems": actions}, request.label)


def get_rejected_actions(request: Request, response: Response, table_name: str) -> list[RejectedAction]:
    """Return the actions of a failed request that was prepared by `request_stored_items` and not throttled."""
    actions = get_billed_actions(request, table_name)
    if response.error == "ConditionalCheckFailedException":
        return [RejectedAction(actions[0], compute_write_units(get_item_size(response.body.get("Item") or {})))]
    stored_units = {
        offset: compute_write_units(get_item_size(reason.get("Item") or {}))
        for offset, reason in enumerate(response.body.get("CancellationReasons") or ())
        if reason.get("Code") == "ConditionalCheckFailed"
    }
    return [RejectedAction(action, stored_units.get(offset)) for offset, action in enumerate(actions)]
