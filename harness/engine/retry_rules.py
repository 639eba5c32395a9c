"""Defines which responses each retry policy retries, and with what back-off.

The presets follow botocore's rules for DynamoDB: `retries/standard.py` of 1.45, and `data/_retry.json` for legacy mode.
Neither retries a cancelled transaction, a transaction conflict or the unprocessed entries of a batch.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from harness.dynamodb.messages import NO_RESPONSE, Response
from harness.dynamodb.throttles import is_transaction_conflict, is_transient_failure
from harness.scenario.model.retry import RetryPolicy


class Backoff(NamedTuple):
    base_seconds: float
    max_seconds: float
    has_jitter: bool = True
    quota_cost: int = 0
    """The tokens that the retry takes from the retry quota."""

    def get_max_delay(self, attempt: int) -> float:
        """Return the seconds to wait after `attempt`, which starts at 1, before jitter is applied."""
        return min(self.max_seconds, self.base_seconds * 2.0 ** (attempt - 1))


type RetryRule = Callable[[Response], Backoff | None]
"""Maps an error response, or one with unprocessed entries, to its back-off, or to None if it is not retried."""

_TOO_MANY_REQUESTS = 429
_TRANSIENT_STATUSES = frozenset({NO_RESPONSE, 500, 502, 503, 504})
_REPLICATION_CONFLICT_CODE = "ReplicatedWriteConflictException"

_LEGACY_BACKOFF = Backoff(0.05, inf, has_jitter=False)
_LEGACY_STATUSES = _TRANSIENT_STATUSES | {_TOO_MANY_REQUESTS, 509}
_LEGACY_THROTTLE_CODES = frozenset(
    {
        "ProvisionedThroughputExceededException",
        "RequestThrottledException",
        "ThrottledException",
        "Throttling",
        "ThrottlingException",
        "TransactionInProgressException",
    }
)

_STANDARD_THROTTLE_BACKOFF = Backoff(1.0, 20.0, quota_cost=5)
_STANDARD_TRANSIENT_BACKOFF = Backoff(0.025, 20.0, quota_cost=14)
# botocore's list also has the codes of other services.
_STANDARD_THROTTLE_CODES = _LEGACY_THROTTLE_CODES | {"LimitExceededException", "RequestLimitExceeded"}
_STANDARD_TRANSIENT_CODES = frozenset(
    {"ExpiredToken", "ExpiredTokenException", "RequestTimeout", "RequestTimeoutException", _REPLICATION_CONFLICT_CODE}
)


def _get_legacy_backoff(response: Response) -> Backoff | None:
    is_retried = (
        response.status in _LEGACY_STATUSES
        or (response.status == 400 and response.error in _LEGACY_THROTTLE_CODES)
        or (response.status == 409 and response.error == _REPLICATION_CONFLICT_CODE)
    )
    return _LEGACY_BACKOFF if is_retried else None


def _get_standard_backoff(response: Response) -> Backoff | None:
    if response.error in _STANDARD_THROTTLE_CODES or response.status == _TOO_MANY_REQUESTS:
        return _STANDARD_THROTTLE_BACKOFF
    if response.error in _STANDARD_TRANSIENT_CODES or response.status in _TRANSIENT_STATUSES:
        return _STANDARD_TRANSIENT_BACKOFF
    return None


def _get_custom_backoff(backoff: Backoff, response: Response) -> Backoff | None:
    is_retried = not response.error or is_transient_failure(response) or is_transaction_conflict(response)
    return backoff if is_retried else None


def create_retry_rule(policy: RetryPolicy) -> RetryRule:
    match policy.preset:
        case "standard":
            return _get_standard_backoff
        case "legacy":
            return _get_legacy_backoff
        case None:
            return partial(_get_custom_backoff, Backoff(policy.backoff, policy.max_backoff))
