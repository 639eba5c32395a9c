"""Dispatches DynamoDB requests to the emulator's operations. It does no I/O, and the caller supplies the time."""

from collections.abc import Callable
from functools import partial

import msgspec

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.values import Json
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.context import EmulatorContext
from harness.emulator.model.store import unpack_item
from harness.emulator.model.table import EmulatedTable
from harness.emulator.operations import batches, queries, reads, runs, tables, transactions, writes
from harness.emulator.operations.describe import build_table_stats
from harness.emulator.settings import Settings

OPERATIONS: dict[str, Callable[[TableCatalog, Json, float], Json]] = {
    "PutItem": partial(writes.write_item, writes.PUT),
    "UpdateItem": partial(writes.write_item, writes.UPDATE),
    "DeleteItem": partial(writes.write_item, writes.DELETE),
    "GetItem": reads.get_item,
    "Query": queries.query,
    "Scan": queries.scan,
    "BatchWriteItem": batches.batch_write_item,
    "BatchGetItem": batches.batch_get_item,
    "TransactWriteItems": transactions.transact_write_items,
    "TransactGetItems": transactions.transact_get_items,
    "CreateTable": tables.create_table,
    "DescribeTable": tables.describe_table,
    "UpdateTable": tables.update_table,
    "DeleteTable": tables.delete_table,
    "ListTables": tables.list_tables,
    "DescribeTimeToLive": tables.describe_time_to_live,
    "TagResource": tables.tag_resource,
    "UntagResource": tables.untag_resource,
    "ListTagsOfResource": tables.list_tags_of_resource,
    "HoldIndex": tables.hold_index,
    "ReleaseIndex": tables.release_index,
    "StartRun": runs.start_run,
    "StartLagRecording": runs.start_lag_recording,
    "DescribeLagRecording": runs.describe_lag_recording,
}
_UNSUPPORTED_FEATURES = {
    **dict.fromkeys(("ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction"), "PartiQL"),
    **dict.fromkeys(("ListStreams", "DescribeStream", "GetShardIterator", "GetRecords"), "Streams"),
    "UpdateTimeToLive": "TTL expiry",
}


class Emulator:
    """An in-memory DynamoDB, deterministic for a seed. `now` is in seconds from any origin and must never decrease."""

    def __init__(self, settings: Settings, *, epoch: float = 0.0, raw_items: bool = False) -> None:
        """Create an emulator without tables. `epoch` is the Unix time at which `now` is zero.

        With `raw_items`, responses contain stored items as `msgspec.Raw`, for a caller that only encodes them.
        """
        self.settings = settings
        self.context = EmulatorContext(settings, epoch, msgspec.Raw if raw_items else unpack_item)
        self._catalog = TableCatalog(self.context)

    def handle_request(self, operation: str, request: Json, now: float) -> Json:
        """Return the response to `request`, both in DynamoDB's JSON format, or raise DynamoError."""
        handler = OPERATIONS.get(operation)
        if handler is None:
            feature = f" ({_UNSUPPORTED_FEATURES[operation]})" if operation in _UNSUPPORTED_FEATURES else ""
            raise DynamoError(
                "UnknownOperationException", f"The emulator does not support the operation {operation!r}{feature}"
            )
        return handler(self._catalog, request, now)

    def get_response_delay(self, operation: str) -> float:
        """Return the seconds for which the caller must withhold a successful response to `operation`."""
        return self.settings.transaction_seconds if operation == "TransactWriteItems" else 0.0

    def get_tables(self, now: float) -> list[EmulatedTable]:
        """Return all tables, advanced to `now`. See `harness.emulator.model.hooks` for how to observe them."""
        return [self._catalog.get_table(name, now) for name in self._catalog.tables]

    def get_stats(self, now: float) -> Json:
        """Return the model's exact counts at `now`: the ground truth to compare a measurement with."""
        return {"tables": {table.name: build_table_stats(table) for table in self.get_tables(now)}}
