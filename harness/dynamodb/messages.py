"""Defines a DynamoDB request and its response, independent of the transport."""

from dataclasses import dataclass

from harness.dynamodb.errors import get_error_message
from harness.dynamodb.values import Json

SINGLE_WRITE_OPERATIONS = frozenset({"PutItem", "UpdateItem", "DeleteItem"})
WRITE_OPERATIONS = SINGLE_WRITE_OPERATIONS | {"BatchWriteItem", "TransactWriteItems"}

# Labels of requests that belong to no flow or reader. The parentheses prevent collisions with names in a scenario.
PROBE_LABEL = "(probe)"
UNMEASURED_LABEL = "(housekeeping)"

NO_RESPONSE = 0


@dataclass(slots=True)
class Request:
    operation: str
    body: Json
    label: str = UNMEASURED_LABEL
    is_retry: bool = False
    """Whether it repeats an earlier attempt, or the unprocessed part of one."""


@dataclass(slots=True)
class Response:
    status: int
    """The HTTP status, or NO_RESPONSE, in which case the request may or may not have been executed."""
    error: str
    """DynamoDB's error code, or the type of transport failure; empty on success."""
    body: Json
    sent_at: float
    received_at: float
    size: int = 0

    @classmethod
    def from_transport_error(cls, error: str, message: str, sent_at: float, received_at: float) -> Response:
        return cls(NO_RESPONSE, error, {"message": message}, sent_at, received_at)

    @property
    def consumed_units(self) -> float:
        consumed_capacity = self.body.get("ConsumedCapacity") or []
        if isinstance(consumed_capacity, list):
            return sum(capacity.get("CapacityUnits", 0) for capacity in consumed_capacity)
        return float(consumed_capacity.get("CapacityUnits", 0))

    @property
    def error_description(self) -> str:
        return f"{self.error}: {get_error_message(self.body)}"
