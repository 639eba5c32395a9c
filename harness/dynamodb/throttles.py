"""Classifies error responses, and attributes each throttle to the table or to one index."""

from typing import NamedTuple

from harness.dynamodb.errors import get_error_message
from harness.dynamodb.messages import NO_RESPONSE, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Json

# An index name cannot be empty or contain parentheses, so these values never collide with one.
BASE_TABLE = ""
UNATTRIBUTED = "(unattributed)"

NO_REASON = "NoReasonGiven"
UNPROCESSED_REASON = "UnprocessedBatchEntry"

_THROTTLE_ERROR_CODES = {"ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"}
_THROTTLE_CANCELLATION_CODES = {"ProvisionedThroughputExceeded", "ThrottlingError"}
_INDEX_THROTTLE_MESSAGE = "one or more global secondary indexes"


class ThrottleAttribution(NamedTuple):
    resource: str
    """An index name, BASE_TABLE or UNATTRIBUTED."""
    reason: str


def _get_cancellation_reasons(response: Response) -> list[Json]:
    reasons: list[Json] = response.body.get("CancellationReasons") or []
    return reasons


def _find_throttle_message(response: Response) -> str | None:
    if response.error in _THROTTLE_ERROR_CODES:
        return get_error_message(response.body)
    throttle_reasons = (
        reason for reason in _get_cancellation_reasons(response) if reason.get("Code") in _THROTTLE_CANCELLATION_CODES
    )
    return next((get_error_message(reason) for reason in throttle_reasons), None)


def is_throttled(response: Response) -> bool:
    return _find_throttle_message(response) is not None


def is_transient_failure(response: Response) -> bool:
    """Return True for a throttle, a server error or a missing response."""
    return response.status == NO_RESPONSE or response.status >= 500 or is_throttled(response)


def is_condition_failure(response: Response) -> bool:
    codes = {reason.get("Code") for reason in _get_cancellation_reasons(response)}
    return response.error == "ConditionalCheckFailedException" or "ConditionalCheckFailed" in codes


def is_transaction_conflict(response: Response) -> bool:
    """Return True if the request failed because a concurrent transaction involved one of its items."""
    codes = {reason.get("Code") for reason in _get_cancellation_reasons(response)}
    return response.error == "TransactionConflictException" or "TransactionConflict" in codes


def classify_throttle(request: Request, response: Response, schema: TableSchema) -> ThrottleAttribution | None:
    """Return the resource that throttled `request` and the reason, or None if `response` is not a throttle.

    The ARN in ThrottlingReasons takes precedence. Without one, the resource is inferred from the request, the reason
    and the error message.
    """
    message = _find_throttle_message(response)
    if message is None:
        return None
    throttling_reasons = response.body.get("ThrottlingReasons") or response.body.get("throttlingReasons")
    throttling_reason = throttling_reasons[0] if throttling_reasons else {}
    reason = throttling_reason.get("reason") or NO_REASON
    if arn := throttling_reason.get("resource"):
        return ThrottleAttribution(arn.partition("/index/")[2], reason)
    if request.operation not in WRITE_OPERATIONS:
        # A read uses exactly one resource. A local index uses its table's capacity.
        index = schema.indexes.get(request.body.get("IndexName", ""))
        return ThrottleAttribution(index.name if index and index.is_global else BASE_TABLE, reason)
    if reason.startswith("Table"):
        return ThrottleAttribution(BASE_TABLE, reason)
    if (_INDEX_THROTTLE_MESSAGE in message or reason.startswith("Index")) and len(schema.global_indexes) == 1:
        return ThrottleAttribution(schema.global_indexes[0].name, reason)
    return ThrottleAttribution(UNATTRIBUTED, reason)
