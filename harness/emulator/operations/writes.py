"""Writes one item in three steps (prepare, check, commit), which batches and transactions also use."""

from harness.dynamodb.capacity import compute_write_units
from harness.dynamodb.errors import DynamoError, create_parameter_error, create_validation_error
from harness.dynamodb.expressions import CompiledExpressions, CompiledUpdate, ExpressionValues, compile_expressions
from harness.dynamodb.validation.items import ItemTooLargeError, normalize_item
from harness.dynamodb.validation.parameters import get_enum, get_required
from harness.dynamodb.values import MAX_ITEM_BYTES, Item, Json, get_item_size
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.indexes import ItemVersion
from harness.emulator.model.partitions import WRITE
from harness.emulator.model.store import pack_item, unpack_item
from harness.emulator.model.table import EmulatedTable, UnitsByResource
from harness.emulator.model.throttling import EmulatedThrottle
from harness.emulator.operations.consumed_capacity import build_consumed_capacity, parse_capacity_mode

PUT, UPDATE, DELETE, CONDITION_CHECK = "Put", "Update", "Delete", "ConditionCheck"
CONDITION_FAILED = "ConditionalCheckFailedException"
CONFLICT_MESSAGE = "Transaction is ongoing for the item"

_RETURN_VALUES = ("ALL_NEW", "UPDATED_OLD", "ALL_OLD", "NONE", "UPDATED_NEW")
_CONDITION_MEMBERS = ("ConditionExpression",)
_UPDATE_MEMBERS = ("UpdateExpression", "ConditionExpression")


class PreparedWrite:
    """A validated write, with the item's `old` and `new` versions. The table does not change until `commit`."""

    __slots__ = ("action_type", "attributes", "error", "expressions", "key", "new", "old", "partition", "table")

    def __init__(self, action_type: str, table: EmulatedTable, request: Json) -> None:
        self.action_type = action_type
        self.table = table
        self.attributes, size = normalize_item(get_required(request, "Item" if action_type == PUT else "Key", dict))
        self.expressions, values = compile_expressions(
            request, _UPDATE_MEMBERS if action_type == UPDATE else _CONDITION_MEMBERS
        )
        if action_type == PUT:
            table.key_validator.validate_item(self.attributes)
        else:
            table.key_validator.validate_key(self.attributes)
            _reject_key_update(self.expressions, table)
        on_failure = get_enum(request, "ReturnValuesOnConditionCheckFailure", ("ALL_OLD", "NONE"), "NONE")

        self.key = table.keyspace.build_key(self.attributes)
        self.partition = table.throughput.get_partition(self.key)
        row = table.store.get(self.key)
        self.old: ItemVersion | None = None if row is None else (unpack_item(row[0]), row)
        self.new: ItemVersion | None = None
        self.error: DynamoError | None = None
        """The failed condition or the invalid update that the item's current state causes, if any."""
        if action_type == PUT or (action_type == UPDATE and self.old is None):
            self.new = self.attributes, (pack_item(self.attributes), size)
        elif action_type != DELETE:
            self.new = self.old

        condition, update = self.expressions.condition, self.expressions.update
        if condition is not None and not condition(self.old[0] if self.old else {}, values):
            self.error = DynamoError(CONDITION_FAILED, "The conditional request failed")
            if on_failure == "ALL_OLD" and self.old:
                self.error.members["Item"] = self.old[0]
        elif update is not None and self.new is not None:
            try:
                self.new = self._apply_update(self.new, update, values)
            except DynamoError as error:
                self.error = error.with_traceback(None)

    @property
    def size(self) -> int:
        return max(self.old[1][1] if self.old else 0, self.new[1][1] if self.new else 0)

    def check_memory(self) -> None:
        """Raise DynamoError at the memory limit, unless the write deletes the item or makes it smaller."""
        context = self.table.context
        if (
            context.memory_used >= context.memory_limit
            and self.new
            and self.new[1][1] == self.size
            and self.action_type != CONDITION_CHECK
        ):
            raise context.build_memory_error()

    def check_throttle(self, now: float) -> EmulatedThrottle | None:
        return self.table.check_write_throttle(self.partition, self.key, self.old, self.new, now)

    def commit(self, now: float, multiplier: int = 1, commit_delay: float = 0.0) -> UnitsByResource:
        return self.table.commit_write(self.partition, self.key, self.old, self.new, multiplier, now, commit_delay)

    def consume_capacity(self, now: float, multiplier: int = 1) -> int:
        """Consume and return the table's write units for a write that is not committed, such as a failed condition."""
        units = multiplier * compute_write_units(self.size)
        self.table.throughput.consume_capacity(self.partition, WRITE, units, self.key, now)
        return units

    def build_collection_metrics(self) -> Json:
        name = self.table.schema.key[0]
        return {"ItemCollectionKey": {name: self.attributes[name]}, "SizeEstimateRangeGB": [0.0, 1.0]}

    def _apply_update(self, version: ItemVersion, update: CompiledUpdate, values: ExpressionValues) -> ItemVersion:
        old, (_, size) = version
        new = update(old, values)
        # Only the changed attributes are measured and validated, so a small update of a large item stays cheap.
        changed_attributes = {name: new[name] for name in update.attributes if name in new}
        size -= get_item_size({name: old[name] for name in update.attributes if name in old})
        try:
            size += normalize_item(changed_attributes, max_bytes=MAX_ITEM_BYTES - size)[1]
        except ItemTooLargeError:
            raise ItemTooLargeError("Item size to update") from None
        self.table.key_validator.validate_updated_item(new, changed_attributes)
        return new, (pack_item(new), size)


def _reject_key_update(expressions: CompiledExpressions, table: EmulatedTable) -> None:
    if expressions.update is not None:
        for name in table.schema.key:
            if name in expressions.update.attributes:
                raise create_parameter_error(f"Cannot update attribute {name}. This attribute is part of the key")


def should_return_collection_metrics(request: Json) -> bool:
    return get_enum(request, "ReturnItemCollectionMetrics", ("SIZE", "NONE"), "NONE") == "SIZE"


def merge_collection_metrics(writes: list[PreparedWrite]) -> Json:
    """Return the ItemCollectionMetrics member of a batch or a transaction, or an empty dict without local indexes."""
    by_table: Json = {}
    for write in writes:
        if write.table.local_indexes:
            by_table.setdefault(write.table.name, {})[write.key[1]] = write.build_collection_metrics()
    if not by_table:
        return {}
    return {"ItemCollectionMetrics": {name: list(metrics.values()) for name, metrics in by_table.items()}}


def write_item(action_type: str, catalog: TableCatalog, request: Json, now: float) -> Json:
    """Handle PutItem, UpdateItem or DeleteItem, according to `action_type`."""
    return_values = get_enum(request, "ReturnValues", _RETURN_VALUES, "NONE")
    if action_type != UPDATE and return_values not in ("NONE", "ALL_OLD"):
        raise create_validation_error("ReturnValues can only be ALL_OLD or NONE")
    capacity_mode = parse_capacity_mode(request)
    include_metrics = should_return_collection_metrics(request)
    table = catalog.get_active_table(request, now)
    table.request_count += 1
    write = PreparedWrite(action_type, table, request)
    write.check_memory()
    if throttle := write.check_throttle(now):
        raise throttle.record_and_build_error()
    if table.item_locks.release_times and table.item_locks.is_locked(write.key, now):
        write.consume_capacity(now)
        raise DynamoError("TransactionConflictException", CONFLICT_MESSAGE)
    if write.error is not None:
        if write.error.code == CONDITION_FAILED:
            write.consume_capacity(now)
        raise write.error
    cost = write.commit(now)

    response: Json = {}
    if return_values != "NONE" and (attributes := _get_return_attributes(write, return_values)):
        response["Attributes"] = attributes
    if capacity_mode != "NONE":
        response["ConsumedCapacity"] = build_consumed_capacity(table, cost, capacity_mode)
    if include_metrics and table.local_indexes:
        response["ItemCollectionMetrics"] = write.build_collection_metrics()
    return response


def _get_return_attributes(write: PreparedWrite, return_values: str) -> Item | None:
    version = write.old if return_values.endswith("OLD") else write.new
    if version is None:
        return None
    if return_values.startswith("ALL"):
        return version[0]
    return write.expressions.update.updated_paths(version[0]) if write.expressions.update else None
