"""Handles BatchWriteItem and BatchGetItem. Throttled entries are returned as unprocessed, unless all are throttled."""

from collections.abc import Sequence

from harness.dynamodb.errors import create_validation_error
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.parameters import get_list, get_optional, get_required, validate_length
from harness.dynamodb.values import Json
from harness.emulator.model.catalog import TableCatalog, reject_legacy_parameters
from harness.emulator.model.table import EmulatedTable
from harness.emulator.model.throttling import EmulatedThrottle
from harness.emulator.operations.consumed_capacity import ConsumedCapacity
from harness.emulator.operations.reads import PreparedRead, parse_projection
from harness.emulator.operations.writes import (
    DELETE,
    PUT,
    PreparedWrite,
    merge_collection_metrics,
    should_return_collection_metrics,
)

MAX_WRITES = 25
MAX_READS = 100
MAX_RESPONSE_BYTES = 16_000_000


def has_duplicate_keys(actions: Sequence[PreparedRead | PreparedWrite]) -> bool:
    return len({(action.table, action.key) for action in actions}) < len(actions)


def count_request(actions: Sequence[PreparedRead | PreparedWrite]) -> None:
    for table in {action.table for action in actions}:
        table.request_count += 1


def batch_write_item(catalog: TableCatalog, request: Json, now: float) -> Json:
    capacity = ConsumedCapacity(request)
    include_metrics = should_return_collection_metrics(request)
    request_items = _parse_request_items(request)
    entries = [(name, entry) for name in request_items for entry in get_list(request_items, name, dict, 1)]
    if len(entries) > MAX_WRITES:
        raise create_validation_error("Too many items requested for the BatchWriteItem call")
    tables = {name: catalog.get_active_table({"TableName": name}, now) for name in request_items}
    writes = [_prepare_write(tables[name], entry) for name, entry in entries]
    _begin_batch(writes)
    for write in writes:
        write.check_memory()

    committed_writes = []
    throttled = []
    unprocessed: Json = {}
    for (name, entry), write in zip(entries, writes, strict=True):
        if throttle := write.check_throttle(now):
            throttled.append((write.table, throttle))
            unprocessed.setdefault(name, []).append(entry)
        else:
            capacity.add(write.table, write.commit(now))
            committed_writes.append(write)
    _record_throttles(throttled, len(writes))
    return {
        "UnprocessedItems": unprocessed,
        **capacity.to_response_members(),
        **(merge_collection_metrics(committed_writes) if include_metrics else {}),
    }


def batch_get_item(catalog: TableCatalog, request: Json, now: float) -> Json:
    capacity = ConsumedCapacity(request)
    request_items = _parse_request_items(request)
    keys = {name: get_list(get_required(request_items, name, dict), "Keys", dict, 1) for name in request_items}
    if sum(map(len, keys.values())) > MAX_READS:
        raise create_validation_error("Too many items requested for the BatchGetItem call")
    entries = []
    for name, options in request_items.items():
        reject_legacy_parameters(options)
        table = catalog.get_active_table({"TableName": name}, now)
        projection = parse_projection(options)
        consistent = bool(get_optional(options, "ConsistentRead", bool))
        entries += [(name, key, PreparedRead(table, key, projection, consistent, now)) for key in keys[name]]
    _begin_batch([read for _, _, read in entries])

    responses: Json = {name: [] for name in request_items}
    unprocessed: Json = {}
    throttled = []
    response_size = 0
    for name, key, read in entries:
        if throttle := read.check_throttle(now):
            throttled.append((read.table, throttle))
        elif (response_size := response_size + read.size) <= MAX_RESPONSE_BYTES:
            capacity.add(read.table, {BASE_TABLE: read.consume_capacity(now)})
            responses[name] += read.build_response().values()
            continue
        unprocessed.setdefault(name, {**request_items[name], "Keys": []})["Keys"].append(key)
    _record_throttles(throttled, len(entries))
    return {"Responses": responses, "UnprocessedKeys": unprocessed, **capacity.to_response_members()}


def _parse_request_items(request: Json) -> Json:
    request_items = get_required(request, "RequestItems", dict)
    validate_length("RequestItems", request_items, 1, MAX_READS)
    return request_items


def _prepare_write(table: EmulatedTable, entry: Json) -> PreparedWrite:
    put, delete = get_optional(entry, "PutRequest", dict), get_optional(entry, "DeleteRequest", dict)
    if put is not None and delete is None:
        return PreparedWrite(PUT, table, {"Item": put.get("Item")})
    if delete is not None and put is None:
        return PreparedWrite(DELETE, table, {"Key": delete.get("Key")})
    raise create_validation_error("A WriteRequest must contain exactly one of PutRequest and DeleteRequest")


def _begin_batch(actions: Sequence[PreparedRead | PreparedWrite]) -> None:
    count_request(actions)
    if has_duplicate_keys(actions):
        raise create_validation_error("Provided list of item keys contains duplicates")


def _record_throttles(throttled: list[tuple[EmulatedTable, EmulatedThrottle]], entry_count: int) -> None:
    """Count the `throttled` entries, or raise the first one's error if all `entry_count` entries were throttled."""
    if len(throttled) == entry_count:
        raise throttled[0][1].record_and_build_error()
    for table, throttle in throttled:
        table.unprocessed_count += 1
        throttle.partition.throttle_count += 1
