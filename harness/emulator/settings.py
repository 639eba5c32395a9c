"""Defines every constant of the emulator's model, and whether it is documented, measured or assumed."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import fields, replace

from harness.dynamodb.capacity import MAX_PARTITION_WCU
from harness.dynamodb.throughput import ON_DEMAND_WARM_THROUGHPUT
from harness.emulator.lag_distribution import parse_lag
from harness.errors import ConfigurationError, format_suggestion
from harness.units import parse_duration

LAG_SETTINGS = ("lag", "replica_lag", "table_lag")
AUTO = "auto"
SCALING_DELAY_SETTINGS = ("scaling_alarm_seconds", "update_table_seconds")
PLAUSIBLE_SCALING_DELAY_SECONDS = (30, 300)
"""The assumed range of each of SCALING_DELAY_SETTINGS. AWS says only "a few minutes" and "several minutes"."""


def _build_meta(status: str, description: str, **bounds: Any) -> Meta:
    return Meta(description=description, extra={"status": status}, **bounds)


def _mark_documented(description: str, **bounds: Any) -> Meta:
    return _build_meta("documented", description, **bounds)


def _mark_measured(description: str, **bounds: Any) -> Meta:
    return _build_meta("measured", description, **bounds)


def _mark_assumed(description: str, **bounds: Any) -> Meta:
    return _build_meta("assumed", description, **bounds)


_MAX_SECONDS = 1e9


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    seed: Annotated[int, _mark_assumed("Seed of the partition key hash and of all random sampling")] = 0
    lag: Annotated[str, _mark_measured("Delay of an index write when there is no backlog")] = "published"
    replica_lag: Annotated[
        str,
        _mark_assumed("Further delay on an index's trailing replica; auto: a few ms with the published lag, else 0"),
    ] = AUTO
    table_lag: Annotated[
        str,
        _mark_measured("Delay on a table's trailing replica; auto: the published fit with the published lag, else 0"),
    ] = AUTO
    replicas: Annotated[
        int, _mark_documented("Copies of a partition; one trails, and eventual reads pick evenly", ge=2, le=100)
    ] = 3
    throttle: Annotated[bool, _mark_documented("Whether any rate limit applies")] = True
    scale: Annotated[
        float, _mark_assumed("Multiplies every rate limit and the buffer, but not partition counts", ge=1e-6, le=1e6)
    ] = 1.0
    partition_write_units: Annotated[
        float, _mark_documented("Write units per second that one partition serves", ge=10, le=1e9)
    ] = 1000
    partition_read_units: Annotated[
        float, _mark_documented("Read units per second that one partition serves", ge=10, le=1e9)
    ] = 3000
    bucket_seconds: Annotated[
        float, _mark_assumed("Token bucket depth of a partition or an on-demand limit", ge=0.001, le=_MAX_SECONDS)
    ] = 1
    burst_seconds: Annotated[
        float, _mark_documented("Unused capacity that a provisioned table or index keeps", ge=0, le=_MAX_SECONDS)
    ] = 300
    initial_burst_seconds: Annotated[
        float, _mark_assumed("Burst balance of a new provisioned table or index", ge=0, le=_MAX_SECONDS)
    ] = 0
    steady_state_seconds: Annotated[
        float,
        _mark_assumed("Time for which a run's table has served the first stage; 0: a new table", ge=0, le=_MAX_SECONDS),
    ] = 3600
    scaling_alarm_seconds: Annotated[
        float, _mark_assumed("Time from the end of a minute until auto scaling acts on it", ge=0, le=_MAX_SECONDS)
    ] = 120
    update_table_seconds: Annotated[
        float, _mark_assumed("Time until an UpdateTable by auto scaling or an event applies", ge=0, le=_MAX_SECONDS)
    ] = 120
    warming_seconds: Annotated[
        float, _mark_measured("Time until warm throughput that an event raises applies", ge=0, le=_MAX_SECONDS)
    ] = 400
    scaling_period_seconds: Annotated[
        float, _mark_documented("Period over which auto scaling averages consumed capacity", ge=1, le=3600)
    ] = 60
    scale_up_margin: Annotated[
        float, _mark_assumed("Share by which consumption must exceed its target to count as above it", ge=0, le=1)
    ] = 0.02
    scale_down_gap: Annotated[
        float, _mark_assumed("Utilization below the target at which auto scaling scales down", ge=0, le=0.9)
    ] = 0.2
    transaction_seconds: Annotated[
        float, _mark_assumed("Time for which a write transaction holds its items before it responds", ge=0, le=3600)
    ] = 0.01
    quota_units: Annotated[
        int, _mark_documented("Account quota of read and of write units for each table and index", ge=1, le=1_000_000)
    ] = 40_000
    on_demand_partitions: Annotated[
        int, _mark_documented("Partitions of a new on-demand table; assumed to apply to an index too", ge=1, le=1000)
    ] = ON_DEMAND_WARM_THROUGHPUT["WriteUnitsPerSecond"] // MAX_PARTITION_WCU
    growth_factor: Annotated[
        float, _mark_documented("On-demand capacity grows to this multiple of the previous peak", ge=1, le=100)
    ] = 2
    growth_seconds: Annotated[float, _mark_documented("Time from a peak to that growth", ge=0, le=_MAX_SECONDS)] = 1800
    split_after_seconds: Annotated[
        float, _mark_measured("Time that a partition must stay hot before it splits", ge=0.1, le=_MAX_SECONDS)
    ] = 600
    split_heat_share: Annotated[
        float, _mark_assumed("Share of its limit above which a partition is hot", gt=0, le=1)
    ] = 0.8
    split_min_share: Annotated[
        float, _mark_assumed("Share of the traffic that a split must leave on each side", gt=0, le=0.5)
    ] = 0.1
    index_buffer_units: Annotated[
        float, _mark_assumed("Backlog of one index, in write units, at which table writes are throttled", gt=0, le=1e12)
    ] = 5000
    refuse_untouched_writes: Annotated[
        bool, _mark_documented("A full buffer also throttles writes that would not change its index")
    ] = True
    shared_backlog: Annotated[
        bool, _mark_assumed("One queue for a whole index, so that a hot partition delays the others")
    ] = False
    key_moves_together: Annotated[
        bool, _mark_assumed("The delete and the put of a key change share one lag sample")
    ] = True
    create_seconds: Annotated[
        float,
        _mark_assumed(
            "Time before a new table is active, a backfill starts, or raised warm throughput applies",
            ge=0,
            le=_MAX_SECONDS,
        ),
    ] = 0
    backfill_items_per_second: Annotated[
        float, _mark_assumed("Rate at which a backfill reads the table", gt=0, le=1e9)
    ] = 4000
    backfill_buffer_share: Annotated[
        float, _mark_assumed("Share of the buffer at which a backfill waits", gt=0, le=1)
    ] = 1
    backfill_partition_share: Annotated[
        float, _mark_assumed("Share of a partition's write limit that a backfill takes for one index key", gt=0, le=1)
    ] = 0.5
    memory_limit_mb: Annotated[
        float, _mark_assumed("Estimated memory for items at which the emulator rejects writes", gt=0, le=1e9)
    ] = 2048

    def __post_init__(self) -> None:
        for name in LAG_SETTINGS:
            text = getattr(self, name)
            try:
                if text != AUTO or name == "lag":
                    parse_lag(text)
            except ValueError as error:
                raise ConfigurationError(f"emulator setting {name}: {error}") from None

    def with_overrides(self, overrides: Mapping[str, object]) -> Settings:
        """Return a copy with `overrides` applied. Values may be strings, as on a command line."""
        types = {field.name: field.type for field in fields(self)}
        changes = {}
        for name, value in overrides.items():
            if name not in types:
                suggestion = format_suggestion(str(name), types)
                raise ConfigurationError(f"the emulator has no setting {name!r}: {suggestion}")
            try:
                changes[name] = msgspec.convert(_normalize_override(name, value), types[name], strict=False)
            except msgspec.ValidationError as error:
                reason = str(error).replace("`", "")
                raise ConfigurationError(f"emulator setting {name}: invalid value {value!r}: {reason}") from None
        return replace(self, **changes)


def _normalize_override(name: str, value: object) -> object:
    if name in LAG_SETTINGS:
        return str(value)
    if name.endswith("_seconds") and isinstance(value, str):
        with suppress(ValueError):
            return parse_duration(value)
    return value


def describe_settings(settings: Settings) -> list[dict[str, Any]]:
    """Return each setting's name, value, status and meaning. A non-default value has the status "assumed"."""
    rows = []
    for field in fields(settings):
        metadata = get_args(field.type)[1]
        value = getattr(settings, field.name)
        status = metadata.extra["status"] if value == field.default else "assumed"
        rows.append({"name": field.name, "value": value, "status": status, "meaning": metadata.description})
    return rows
