"""Defines the cost, time and throttle limits of one engine, and its usage of them."""

from math import inf

import msgspec


class EngineLimits(msgspec.Struct, frozen=True, kw_only=True):
    dollars: float = inf
    """The budget for the engine's requests and for the cleanup of its items."""
    seconds: float = inf
    """The maximum run time, so that a provisioned table is deleted before another billed hour begins."""
    throttle_count: int | None = None
    is_existing_table: bool = False
    backfill_count: int = 0
    """The indexes that events add. Each may copy every written item once, which no response reports."""
    has_other_workers: bool = False
    max_item_units: int = 1
    """The largest item, in WCU, that the preload has written or that another worker is expected to write."""


class BudgetUsage(msgspec.Struct, frozen=True):
    dollars: float = 0.0
    """An upper bound on the cost of the completed requests and of the cleanup."""
    cleanup_units: float = 0.0
    max_item_units: int = 1
