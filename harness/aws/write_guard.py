"""Restricts a run's writes in an existing table to the items that the run created.

Every item that the run writes has the run id in RUN_ID_ATTRIBUTE, and every write has the condition that the item is
absent or has that id. DynamoDB evaluates the condition atomically, so no key collision or race can bypass it.
"""

import re
from collections.abc import Callable
from itertools import accumulate

from harness.dynamodb.messages import SINGLE_WRITE_OPERATIONS, Request
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json
from harness.errors import ConfigurationError

RUN_ID_ATTRIBUTE = "gsi_harness_run"
BATCH_UNSUPPORTED_MESSAGE = (
    "a batch write cannot carry the condition that protects an existing table's items; use puts or a transaction"
)

_SET_KEYWORD_PATTERN = re.compile(r"(?<![#:\w])SET(?!\w)", re.IGNORECASE)


def _parenthesize_expression(expression: str) -> str:
    """Return `expression` in parentheses, unless it is already enclosed: DynamoDB rejects redundant parentheses."""
    text = expression.strip()
    depths = list(accumulate({"(": 1, ")": -1}.get(character, 0) for character in text))
    if min(depths, default=0) < 0:
        raise ConfigurationError(f"the condition {expression!r} has unbalanced parentheses")
    is_enclosed = text.startswith("(") and 0 not in depths[:-1]
    return text if is_enclosed else f"({text})"


class OwnershipGuard:
    """Adds the run id and the ownership condition to write requests.

    It calls `record_key` with each key that a request may create, before the request is sent.
    """

    def __init__(self, schema: TableSchema, run_id: str, record_key: Callable[[Item], None]) -> None:
        self._schema = schema
        self._run_id_value = {"S": run_id}
        self._record_key = record_key

    def __call__(self, request: Request) -> Request:
        if request.operation == "TransactWriteItems":
            actions = [
                {action: self._add_ownership_condition(action, parameters) for action, parameters in entry.items()}
                for entry in request.body["TransactItems"]
            ]
            return Request(request.operation, request.body | {"TransactItems": actions}, request.label)
        if request.operation not in SINGLE_WRITE_OPERATIONS:
            raise ConfigurationError(BATCH_UNSUPPORTED_MESSAGE)
        body = self._add_ownership_condition(request.operation.removesuffix("Item"), request.body)
        return Request(request.operation, body, request.label)

    def _add_ownership_condition(self, action: str, write: Json) -> Json:
        """Return a guarded copy of `write`, the parameters of `action`. A ConditionCheck needs no guard."""
        if action == "ConditionCheck":
            return write
        condition = "attribute_not_exists(#gsih_key) OR #gsih_mark = :gsih_mark"
        if original_condition := write.get("ConditionExpression"):
            condition = f"({condition}) AND {_parenthesize_expression(original_condition)}"
        names = {"#gsih_key": self._schema.key[0], "#gsih_mark": RUN_ID_ATTRIBUTE}
        values = {":gsih_mark": self._run_id_value}
        guarded_write = write | {
            "ConditionExpression": condition,
            "ExpressionAttributeNames": write.get("ExpressionAttributeNames", {}) | names,
            "ExpressionAttributeValues": write.get("ExpressionAttributeValues", {}) | values,
        }
        if action == "Put":
            guarded_write["Item"] = write["Item"] | {RUN_ID_ATTRIBUTE: self._run_id_value}
        elif action == "Update":
            expression, replacement_count = _SET_KEYWORD_PATTERN.subn(
                "SET #gsih_mark = :gsih_mark,", write.get("UpdateExpression", ""), count=1
            )
            if not replacement_count:
                expression = f"SET #gsih_mark = :gsih_mark {expression}".strip()
            guarded_write["UpdateExpression"] = expression
        if action != "Delete":
            self._record_key(self._schema.extract_key(write.get("Item") or write["Key"]))
        return guarded_write
