"""Computes the capacity units of reads and writes, and the index writes that a table write causes."""

from typing import Literal

import msgspec

from harness.dynamodb.schema import IndexSchema
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import get_resources
from harness.dynamodb.values import Item, Json, are_items_equal, get_item_size, to_comparable

MAX_PARTITION_WCU = 1000
"""The write units per second that one partition can serve."""
MAX_PAGE_BYTES = 1024 * 1024
"""A Query or Scan page ends with the first item that makes it exceed this size."""
TRANSACTION_MULTIPLIER = 2
"""Applies to the table's units only. Index writes cost the same inside and outside a transaction."""


def compute_write_units(size: int) -> int:
    return (size + 1023) // 1024 or 1


def compute_read_units(size: int, is_consistent: bool) -> float:
    block_count = (size + 4095) // 4096 or 1
    return float(block_count) if is_consistent else block_count / 2


def get_capacity_limits(table: Json, direction: Literal["Read", "Write"]) -> dict[str, float]:
    """Return the provisioned or maximum units per second of the table and of each global index that has a limit.

    `table` is CreateTable's input or DescribeTable's output. The keys are index names and BASE_TABLE.
    """
    limits = {}
    for resource in get_resources(table):
        provisioned_units = resource.get("ProvisionedThroughput", {}).get(f"{direction}CapacityUnits")
        units = provisioned_units or resource.get("OnDemandThroughput", {}).get(f"Max{direction}RequestUnits", 0)
        if units > 0:
            limits[resource.get("IndexName", BASE_TABLE)] = units
    return limits


class IndexWrite(msgspec.Struct, frozen=True, gc=False):
    """The insertion (`old` is None), in-place update or deletion (`new` is None) of one index entry."""

    old: Item | None
    new: Item | None

    @property
    def entry(self) -> Item:
        return self.new or self.old or {}

    @property
    def units(self) -> int:
        return compute_write_units(max(get_item_size(entry) for entry in (self.old, self.new) if entry is not None))


def compute_index_writes(index: IndexSchema, old_item: Item | None, new_item: Item | None) -> tuple[IndexWrite, ...]:
    """Return the writes to `index` when `old_item` becomes `new_item`.

    There are no writes if the entry is unchanged, a deletion and an insertion if its key changes, and otherwise one.
    """
    old_entry, new_entry = index.project_item(old_item), index.project_item(new_item)
    if old_entry is None or new_entry is None:
        return () if old_entry is new_entry else (IndexWrite(old_entry, new_entry),)
    for name in index.key:
        if old_entry[name] != new_entry[name] and to_comparable(old_entry[name]) != to_comparable(new_entry[name]):
            return IndexWrite(old_entry, None), IndexWrite(None, new_entry)
    return () if are_items_equal(old_entry, new_entry) else (IndexWrite(old_entry, new_entry),)
