"""Builds a table's DescribeTable description and its entry in the emulator's statistics."""

from math import inf
from uuid import NAMESPACE_URL, uuid5

from harness.dynamodb.throughput import CAPACITY_MEMBERS, DIRECTIONS, get_configured_units, get_read_write_units
from harness.dynamodb.values import Json
from harness.emulator.model.histogram import LagHistogram
from harness.emulator.model.indexes import EmulatedGlobalIndex
from harness.emulator.model.table import EmulatedTable
from harness.emulator.model.throughput import Throughput
from harness.units import QUANTILES


def build_table_description(table: EmulatedTable, now: float) -> Json:
    definition = table.definition
    creation_time = table.context.epoch + table.created_at
    status = table.get_status(now)
    description = {
        "TableName": table.name,
        "TableArn": table.arn,
        "TableId": str(uuid5(NAMESPACE_URL, f"{table.arn} {creation_time}")),
        "TableStatus": status,
        "CreationDateTime": creation_time,
        "AttributeDefinitions": definition["AttributeDefinitions"],
        "KeySchema": definition["KeySchema"],
        "ItemCount": table.store.row_count,
        "TableSizeBytes": table.store.size_bytes,
        "DeletionProtectionEnabled": bool(definition.get("DeletionProtectionEnabled")),
        **_describe_capacity(definition, table.throughput),
    }
    if table.throughput.is_on_demand:
        description["BillingModeSummary"] = {
            "BillingMode": "PAY_PER_REQUEST",
            "LastUpdateToPayPerRequestDateTime": creation_time,
        }
    if definition.get("TableClass"):
        description["TableClassSummary"] = {"TableClass": definition["TableClass"]}
    for member in ("LocalSecondaryIndexes", "GlobalSecondaryIndexes"):
        if definition.get(member):
            description[member] = [_describe_index(table, index, status, now) for index in definition[member]]
    return description


def _describe_index(table: EmulatedTable, definition: Json, table_status: str, now: float) -> Json:
    index = table.indexes[definition["IndexName"]]
    description = {
        "IndexName": index.name,
        "IndexArn": f"{table.arn}/index/{index.name}",
        "KeySchema": definition["KeySchema"],
        "Projection": definition["Projection"],
        "ItemCount": index.store.row_count,
        "IndexSizeBytes": index.store.size_bytes,
    }
    if isinstance(index, EmulatedGlobalIndex):
        description |= {"IndexStatus": table_status, **_describe_capacity(definition, index.throughput)}
        if index.backfill is not None:
            description |= {"IndexStatus": "CREATING", "Backfilling": now >= index.backfill.start_time}
    return description


def _describe_capacity(definition: Json, throughput: Throughput) -> Json:
    member = "ProvisionedThroughput"
    provisioned = dict(zip(CAPACITY_MEMBERS[member], get_read_write_units(definition, member), strict=True))
    warm_status = "ACTIVE" if throughput.warming_end_time == inf else "UPDATING"
    description = {
        member: {**provisioned, "NumberOfDecreasesToday": 0},
        "WarmThroughput": {**throughput.get_warm_throughput(), "Status": warm_status},
    }
    if any(get_read_write_units(definition, "OnDemandThroughput")):
        # A maximum that was never set is omitted, and one that was removed is -1.
        description["OnDemandThroughput"] = get_configured_units(definition, "OnDemandThroughput")
    return description


def build_table_stats(table: EmulatedTable) -> Json:
    indexes = table.run.indexes.values() if table.run else table.global_indexes
    stats: Json = {
        "requests": table.request_count,
        "writes_accepted": table.writes_accepted,
        "unprocessed": table.unprocessed_count,
        "table": _build_usage_stats(table.throughput),
        "indexes": {
            index.name: {**_build_usage_stats(index.throughput), "true_lag_ms": _build_lag_stats(index.throughput)}
            for index in indexes
        },
    }
    if table.run:
        stats["run"] = {
            "start": table.run.starting_capacity,
            "changes": table.run.changes,
            "backfill_units": {index.name: index.backfill_units for index in indexes if index.backfill_units},
        }
    return stats


def _build_usage_stats(throughput: Throughput) -> Json:
    return {
        "throttled": dict(throughput.throttle_counts),
        "consumed": dict(zip(DIRECTIONS, throughput.get_consumed_units(), strict=True)),
        "backlog_units": sum(partition.backlog_units for partition in throughput.partitions),
        "partitions": [
            {
                "id": partition.name,
                **dict(zip(DIRECTIONS, partition.consumed_units, strict=True)),
                "throttled": partition.throttle_count,
                "backlog_units": partition.backlog_units,
            }
            for partition in throughput.partitions
        ],
    }


def _build_lag_stats(throughput: Throughput) -> Json:
    histogram = LagHistogram(partition.lag_histogram for partition in throughput.partitions)
    quantiles = zip(QUANTILES, histogram.compute_quantiles(QUANTILES.values()), strict=True)
    return {
        "count": histogram.count,
        **{name: None if seconds is None else seconds * 1000 for name, seconds in quantiles},
    }
