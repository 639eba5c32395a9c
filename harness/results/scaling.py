"""Converts the counts and rates of a scaled simulation's result to full scale."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from harness.measure.counters import WRITE_OUTCOMES
from harness.results.run import ResourceStats, Result

FULL_SCALE_NOTE = "Values are at full scale, except sample sizes and counts in a run's notes and causes."
_SCALED_TIMELINE_FIELDS = (
    *("arrivals", "dropped", "requests", "throttled", "capacity"),
    *("writes_attempted", "writes_accepted", "writes_retried", "writes_conflicted"),
)


def to_full_scale(result: Result) -> Result:
    """Return `result` with counts and rates divided by its scale, except sample sizes and the raw `counts`."""
    scale = result.target.scale
    if scale == 1:
        return result

    def scale_up(value: Any, *field_names: str) -> Any:
        """Return `value` with every number scaled, or only those under `field_names` if it is a struct."""
        if isinstance(value, Struct):
            names = field_names or value.__struct_fields__
            return replace(value, **{name: scale_up(getattr(value, name)) for name in names})
        if isinstance(value, dict):
            return {key: scale_up(element, *field_names) for key, element in value.items()}
        if isinstance(value, list):
            return [scale_up(element, *field_names) for element in value]
        if value is None:
            return None
        return round(value / scale) if isinstance(value, int) else value / scale

    return replace(
        result,
        arrivals=scale_up(result.arrivals),
        table=scale_up(result.table),
        unattributed=scale_up(result.unattributed),
        counters=scale_up(result.counters),
        requests=scale_up(result.requests, "total", "by_operation", "errors", "retried"),
        writes=scale_up(result.writes, "attempted", *WRITE_OUTCOMES, "retried", "given_up"),
        indexes=scale_up(result.indexes, *ResourceStats.__struct_fields__),
        flows=scale_up(result.flows, "requests", "scanned", "returned", "consumed"),
        readers=scale_up(result.readers, "requests", "scanned", "returned", "consumed"),
        timeline=scale_up(result.timeline, *_SCALED_TIMELINE_FIELDS),
        throttling=scale_up(result.throttling, "throttled"),
        emulator=result.emulator and scale_up(result.emulator, "heat"),
    )
