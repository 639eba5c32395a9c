"""Handles Query and Scan. Each selects a key range, and `_PageReader` reads one page of it."""

from itertools import chain

from harness.dynamodb.capacity import MAX_PAGE_BYTES, compute_read_units
from harness.dynamodb.errors import create_parameter_error, create_validation_error
from harness.dynamodb.expressions import compile_expressions
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.validation.items import normalize_item
from harness.dynamodb.validation.parameters import get_enum, get_integer, get_optional, get_resource_name
from harness.dynamodb.values import Json
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.indexes import EmulatedGlobalIndex, EmulatedIndex
from harness.emulator.model.keyspace import PARTITION_PREFIX_LENGTH, Key, KeyRange, get_segment_range, get_upper_bound
from harness.emulator.model.partitions import READ
from harness.emulator.model.store import Row, unpack_item
from harness.emulator.model.table import EmulatedTable, UnitsByResource
from harness.emulator.operations.consumed_capacity import build_consumed_capacity, parse_capacity_mode

MAX_SEGMENTS = 1_000_000

_SELECT_VALUES = ("SPECIFIC_ATTRIBUTES", "COUNT", "ALL_ATTRIBUTES", "ALL_PROJECTED_ATTRIBUTES")
_SCAN_EXPRESSIONS = ("ProjectionExpression", "FilterExpression")
_QUERY_EXPRESSIONS = (*_SCAN_EXPRESSIONS, "KeyConditionExpression")


def query(catalog: TableCatalog, request: Json, now: float) -> Json:
    reader = _PageReader(catalog.get_active_table(request, now), request, _QUERY_EXPRESSIONS, now)
    keyspace, expressions = reader.source.keyspace, reader.expressions
    if not expressions.key_terms:
        raise create_validation_error(
            "Either the KeyConditions or KeyConditionExpression parameter must be specified in the request."
        )
    if expressions.condition is not None:
        _validate_query_filter(expressions.condition_attributes, reader.source)
    low, high = keyspace.get_key_range(expressions.key_terms, reader.values)
    forward = get_optional(request, "ScanIndexForward", bool) is not False
    if (start := reader.parse_start_key(request)) is not None:
        if start[:PARTITION_PREFIX_LENGTH] != low[:PARTITION_PREFIX_LENGTH]:
            raise create_validation_error(
                "The provided starting key is outside query boundaries based on provided conditions"
            )
        if start < low or not start < high:
            raise create_validation_error("The provided starting key does not match the range key predicate")
        if forward:
            low = get_upper_bound(start)
        else:
            high = start
    return reader.read_page((low, high), forward, now)


def scan(catalog: TableCatalog, request: Json, now: float) -> Json:
    reader = _PageReader(catalog.get_active_table(request, now), request, _SCAN_EXPRESSIONS, now)
    low, high = _parse_segment_range(request)
    if (start := reader.parse_start_key(request)) is not None:
        if not low < start < high:
            raise create_validation_error(
                "The provided starting key is invalid: Invalid ExclusiveStartKey. Please use ExclusiveStartKey with "
                f"correct Segment. TotalSegments: {request['TotalSegments']} Segment: {request['Segment']}"
            )
        low = get_upper_bound(start)
    return reader.read_page((low, high), True, now)


def _validate_query_filter(attributes: frozenset[str], source: EmulatedTable | EmulatedIndex) -> None:
    for name in source.keyspace.types:
        if name in attributes:
            raise create_validation_error(
                f"Filter Expression can only contain non-primary key attributes: Primary key attribute: {name}"
            )
    if isinstance(source, EmulatedIndex) and (unprojected := source.format_unprojected(attributes)):
        raise create_parameter_error(
            f"Secondary index {source.name} does not project one or more filter attributes: [{unprojected}]"
        )


def _parse_segment_range(request: Json) -> KeyRange:
    segment = get_integer(request, "Segment", 0, MAX_SEGMENTS - 1)
    total_segments = get_integer(request, "TotalSegments", 1, MAX_SEGMENTS)
    if segment is None and total_segments is None:
        return get_segment_range(0, 1)
    if segment is None or total_segments is None:
        missing = "Segment" if segment is None else "TotalSegments"
        present = "parameter TotalSegments" if segment is None else "Segment parameter"
        raise create_validation_error(
            f"The {missing} parameter is required but was not present in the request when {present} is present"
        )
    if segment >= total_segments:
        raise create_validation_error(
            "The Segment parameter is zero-based and must be less than parameter TotalSegments: "
            f"Segment: {segment} is not less than TotalSegments: {total_segments}"
        )
    return get_segment_range(segment, total_segments)


def _get_readable_index(table: EmulatedTable, request: Json, consistent: bool, now: float) -> EmulatedIndex | None:
    name = get_optional(request, "IndexName", str)
    if name is None:
        return None
    index = table.indexes.get(name)
    if isinstance(index, EmulatedGlobalIndex):
        if consistent:
            raise create_validation_error("Consistent reads are not supported on global secondary indexes")
        if index.backfill is not None:
            if now >= index.backfill.start_time:
                raise create_validation_error(f"Cannot read from backfilling global secondary index: {name}")
            index = None
    if index is None:
        raise create_validation_error(
            f"The table does not have the specified index: {get_resource_name(request, 'IndexName')}"
        )
    return index


class _PageReader:
    def __init__(self, table: EmulatedTable, request: Json, members: tuple[str, ...], now: float) -> None:
        table.request_count += 1
        self._table = table
        self._capacity_mode = parse_capacity_mode(request)
        self._limit = get_integer(request, "Limit", 1)
        self._consistent = bool(get_optional(request, "ConsistentRead", bool))
        self._index = _get_readable_index(table, request, self._consistent, now)
        self.source: EmulatedTable | EmulatedIndex = self._index or table
        self.expressions, self.values = compile_expressions(request, members)
        self._select = self._parse_select(request)
        self._fetches_from_table = self._requires_table_fetch()

    def parse_start_key(self, request: Json) -> Key | None:
        raw_key = get_optional(request, "ExclusiveStartKey", dict)
        if raw_key is None:
            return None
        start, _ = normalize_item(raw_key)
        table_keyspace = self._table.keyspace
        has_valid_keys = table_keyspace.has_valid_key(start) and self.source.keyspace.has_valid_key(start)
        if not has_valid_keys or len(start) != len(self._get_key_types()):
            raise create_validation_error(
                "The provided starting key is invalid: The provided key element does not match the schema"
            )
        table_key = table_keyspace.build_key(start)
        return self._index.build_entry_key(start, table_key) if self._index else table_key

    def read_page(self, key_range: KeyRange, forward: bool, now: float) -> Json:
        """Return one page of `key_range`. The whole page is charged to the partition in which it starts."""
        row_iterator = self.source.store.iter_rows(key_range, forward, self._consistent, now)
        first = next(row_iterator, None)
        key = first[0] if first else key_range[0]
        throughput = self.source.throughput
        partition = throughput.get_partition(key)
        if throttle := throughput.check_throttle(partition, READ, now):
            raise throttle.record_and_build_error()

        rows = []
        size = 0
        is_truncated = False
        for _, row in chain((first,), row_iterator) if first else ():
            rows.append(row)
            size += row[1]
            if len(rows) == self._limit or size >= MAX_PAGE_BYTES:
                is_truncated = True
                break
        cost: UnitsByResource = {BASE_TABLE: 0.0}
        cost[self._index.name if self._index else BASE_TABLE] = compute_read_units(size, self._consistent)
        response = self._build_response(rows, cost)
        throughput.consume_capacity(partition, READ, sum(cost.values()), key, now)
        if is_truncated:
            last_item = unpack_item(rows[-1][0])
            response["LastEvaluatedKey"] = {name: last_item[name] for name in self._get_key_types()}
        if self._capacity_mode != "NONE":
            response["ConsumedCapacity"] = build_consumed_capacity(self._table, cost, self._capacity_mode)
        return response

    def _build_response(self, rows: list[Row], cost: UnitsByResource) -> Json:
        condition, projection = self.expressions.condition, self.expressions.projection
        matching_rows = rows
        if condition is not None:
            matching_rows = [row for row in rows if condition(unpack_item(row[0]), self.values)]
        counts = {"Count": len(matching_rows), "ScannedCount": len(rows)}
        if self._select == "COUNT":
            return counts
        if self._fetches_from_table:
            matching_rows = [self._fetch_table_row(row, cost) for row in matching_rows]
        decode_item = self._table.context.decode_item
        return {
            "Items": [projection(unpack_item(row[0])) if projection else decode_item(row[0]) for row in matching_rows],
            **counts,
        }

    def _fetch_table_row(self, entry: Row, cost: UnitsByResource) -> Row:
        row = self._table.store.get(self._table.keyspace.build_key(unpack_item(entry[0]))) or entry
        cost[BASE_TABLE] += compute_read_units(row[1], self._consistent)
        return row

    def _get_key_types(self) -> dict[str, str]:
        return self._table.keyspace.types | self.source.keyspace.types

    def _parse_select(self, request: Json) -> str:
        has_projection = self.expressions.projection is not None
        if has_projection:
            default = "SPECIFIC_ATTRIBUTES"
        elif self._index:
            default = "ALL_PROJECTED_ATTRIBUTES"
        else:
            default = "ALL_ATTRIBUTES"
        select = get_enum(request, "Select", _SELECT_VALUES, default)
        if has_projection and select != "SPECIFIC_ATTRIBUTES":
            raise create_validation_error(f"Cannot specify the ProjectionExpression when choosing to get {select}")
        if select == "SPECIFIC_ATTRIBUTES" and not has_projection:
            raise create_validation_error(
                "Must specify the AttributesToGet or ProjectionExpression when choosing to get SPECIFIC_ATTRIBUTES"
            )
        if select == "ALL_PROJECTED_ATTRIBUTES" and not self._index:
            raise create_validation_error("ALL_PROJECTED_ATTRIBUTES can be used only when Querying using an IndexName")
        return select

    def _requires_table_fetch(self) -> bool:
        """Return True if a local index must fetch unprojected attributes. Raise DynamoError for a global index."""
        index, projection = self._index, self.expressions.projection
        if index is None or index.schema.projected_attributes is None:
            return False
        unprojected = index.format_unprojected(projection.attributes) if projection else ""
        selects_all = self._select == "ALL_ATTRIBUTES"
        if index.schema.is_global and selects_all:
            raise create_parameter_error(
                f"Select type ALL_ATTRIBUTES is not supported for global secondary index {index.name} "
                "because its projection type is not ALL"
            )
        if index.schema.is_global and unprojected:
            raise create_parameter_error(f"Global secondary index {index.name} does not project [{unprojected}]")
        return selects_all or bool(unprojected)
