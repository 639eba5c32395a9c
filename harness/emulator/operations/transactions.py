"""Handles TransactWriteItems and TransactGetItems, which are atomic and consume twice the usual table capacity.

A write transaction that commits holds its items for `transaction_seconds`, and its response is due only then. Until
that time, another transaction or a single write that names one of the items fails with a conflict.
"""

from collections.abc import Sequence
from hashlib import blake2s

import msgspec

from harness.dynamodb.capacity import TRANSACTION_MULTIPLIER, compute_read_units
from harness.dynamodb.errors import DynamoError, create_validation_error
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.parameters import get_list, get_optional, get_required, validate_length
from harness.dynamodb.values import Json
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.partitions import READ
from harness.emulator.operations.batches import count_request, has_duplicate_keys
from harness.emulator.operations.consumed_capacity import ConsumedCapacity
from harness.emulator.operations.reads import PreparedRead, parse_projection
from harness.emulator.operations.writes import (
    CONDITION_CHECK,
    CONDITION_FAILED,
    CONFLICT_MESSAGE,
    DELETE,
    PUT,
    UPDATE,
    PreparedWrite,
    merge_collection_metrics,
    should_return_collection_metrics,
)

MAX_ACTIONS = 100
MAX_PAYLOAD_BYTES = 4 * 1024 * 1024
TOKEN_TTL_SECONDS = 600

_NO_ERROR_REASON = {"Code": "None"}
_CONFLICT_REASON = {"Code": "TransactionConflict", "Message": CONFLICT_MESSAGE}
_REQUIRED_EXPRESSION = {UPDATE: "UpdateExpression", CONDITION_CHECK: "ConditionExpression"}


def transact_write_items(catalog: TableCatalog, request: Json, now: float) -> Json:
    capacity = ConsumedCapacity(request)
    include_metrics = should_return_collection_metrics(request)
    actions = get_list(request, "TransactItems", dict, 1, MAX_ACTIONS)
    writes = [_prepare_write(catalog, action, now) for action in actions]
    payload_size = sum(write.new[1][1] for write in writes if write.new and write.action_type != CONDITION_CHECK)
    _begin_transaction(writes, payload_size)
    token = get_optional(request, "ClientRequestToken", str)
    digest = b"" if token is None else blake2s(msgspec.json.encode(actions, order="sorted")).digest()
    if token is not None and _is_idempotent_retry(catalog, token, digest, now):
        for write in writes:
            units = TRANSACTION_MULTIPLIER * compute_read_units(write.size, is_consistent=True)
            write.table.throughput.consume_capacity(write.partition, READ, units, write.key, now)
            capacity.add(write.table, {BASE_TABLE: units})
        return capacity.to_response_members()

    for write in writes:
        write.check_memory()
    _raise_if_throttled(writes, now)
    _raise_if_cancelled(writes, [write.error for write in writes], now)
    lock_seconds = catalog.context.settings.transaction_seconds
    for write in writes:
        write.table.item_locks.lock_item(write.key, now + lock_seconds)
        if write.action_type == CONDITION_CHECK:
            capacity.add(write.table, {BASE_TABLE: write.consume_capacity(now, TRANSACTION_MULTIPLIER)})
        else:
            capacity.add(write.table, write.commit(now, TRANSACTION_MULTIPLIER, lock_seconds))
    if token is not None:
        catalog.idempotency_tokens[token] = (now + TOKEN_TTL_SECONDS, digest)
    return capacity.to_response_members() | (merge_collection_metrics(writes) if include_metrics else {})


def transact_get_items(catalog: TableCatalog, request: Json, now: float) -> Json:
    capacity = ConsumedCapacity(request)
    gets = [get_required(action, "Get", dict) for action in get_list(request, "TransactItems", dict, 1, MAX_ACTIONS)]
    reads = []
    for get in gets:
        table = catalog.get_active_table(get, now)
        key = get_required(get, "Key", dict)
        reads.append(PreparedRead(table, key, parse_projection(get), consistent=True, now=now))
    _begin_transaction(reads, sum(read.size for read in reads))
    _raise_if_throttled(reads, now)
    _raise_if_cancelled(reads, [None] * len(reads), now)
    for read in reads:
        capacity.add(read.table, {BASE_TABLE: read.consume_capacity(now, TRANSACTION_MULTIPLIER)})
    return {"Responses": [read.build_response() for read in reads], **capacity.to_response_members()}


def _prepare_write(catalog: TableCatalog, action: Json, now: float) -> PreparedWrite:
    action_types = [
        action_type for action_type in (CONDITION_CHECK, PUT, UPDATE, DELETE) if action.get(action_type) is not None
    ]
    if len(action_types) != 1:
        raise create_validation_error("TransactItems can only contain one of Check, Put, Update or Delete")
    (action_type,) = action_types
    request = get_required(action, action_type, dict)
    if action_type in _REQUIRED_EXPRESSION:
        get_required(request, _REQUIRED_EXPRESSION[action_type], str)
    return PreparedWrite(action_type, catalog.get_active_table(request, now), request)


def _begin_transaction(actions: Sequence[PreparedRead | PreparedWrite], size: int) -> None:
    count_request(actions)
    if has_duplicate_keys(actions):
        raise create_validation_error("Transaction request cannot include multiple operations on one item")
    if size > MAX_PAYLOAD_BYTES:
        raise create_validation_error(f"Transaction payload size cannot exceed 4MB. Payload Size: {size}")


def _is_idempotent_retry(catalog: TableCatalog, token: str, digest: bytes, now: float) -> bool:
    validate_length("ClientRequestToken", token, 1, 36)
    tokens = catalog.idempotency_tokens
    while tokens and next(iter(tokens.values()))[0] <= now:
        tokens.popitem(last=False)
    if token in tokens and tokens[token][1] != digest:
        raise DynamoError(
            "IdempotentParameterMismatchException",
            "The request uses the same client token as a previous, but non-identical request.",
        )
    return token in tokens


def _raise_if_throttled(actions: Sequence[PreparedRead | PreparedWrite], now: float) -> None:
    """Raise a throttling error for an index's back-pressure, or TransactionCanceledException for any other limit."""
    throttles = [action.check_throttle(now) for action in actions]
    active_throttles = [throttle for throttle in throttles if throttle is not None]
    for throttle in active_throttles:
        if throttle.is_back_pressure:
            raise throttle.record_and_build_error()
    if active_throttles:
        active_throttles[0].record()
        raise _build_cancellation_error(
            [throttle.build_cancellation_reason() if throttle else _NO_ERROR_REASON for throttle in throttles]
        )


def _raise_if_cancelled(
    actions: Sequence[PreparedRead | PreparedWrite], errors: Sequence[DynamoError | None], now: float
) -> None:
    """Charge `actions` and cancel them if another transaction holds an item, or if one of their `errors` is set."""
    reasons = [
        _CONFLICT_REASON if action.table.item_locks.is_locked(action.key, now) else _build_cancellation_reason(error)
        for action, error in zip(actions, errors, strict=True)
    ]
    if any(reason is not _NO_ERROR_REASON for reason in reasons):
        for action in actions:
            action.consume_capacity(now, TRANSACTION_MULTIPLIER)
        raise _build_cancellation_error(reasons)


def _build_cancellation_reason(error: DynamoError | None) -> Json:
    if error is None:
        return _NO_ERROR_REASON
    code = "ConditionalCheckFailed" if error.code == CONDITION_FAILED else "ValidationError"
    return {"Code": code, "Message": error.message, **error.members}


def _build_cancellation_error(reasons: list[Json]) -> DynamoError:
    codes = ", ".join(reason["Code"] for reason in reasons)
    return DynamoError(
        "TransactionCanceledException",
        f"Transaction cancelled, please refer cancellation reasons for specific reasons [{codes}]",
        CancellationReasons=reasons,
    )
