"""Format the values of a result, in the same way for every view."""

from collections.abc import Mapping, Sequence

from harness import units
from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED
from harness.results.run import CapacityStats, Result, TargetInfo, WriteStats

MISSING_VALUE = "-"
UNIT_NAMES = {"read": "RCU", "write": "WCU"}
_MAX_JOINED_TEXTS = 4


def format_resource_name(resource: str) -> str:
    return {BASE_TABLE: "the table", UNATTRIBUTED: "unattributed"}.get(resource, resource)


def join_truncated(texts: Sequence[str], separator: str = ", ") -> str:
    """Join at most _MAX_JOINED_TEXTS elements. If `texts` has more, the last element counts the omitted ones."""
    if len(texts) > _MAX_JOINED_TEXTS:
        texts = [*texts[: _MAX_JOINED_TEXTS - 1], f"and {len(texts) - _MAX_JOINED_TEXTS + 1:,} more"]
    return separator.join(texts)


def _format_scale(scale: float) -> str:
    return "full" if scale == 1 else f"1/{1 / scale:.3g}"


def format_target(*targets: TargetInfo) -> str:
    """Format the distinct `targets`. Models that differ only in scale are named once, with the range of scales."""
    scales = sorted({target.scale for target in targets})
    scale_bounds = dict.fromkeys((scales[0], scales[-1]))
    scale_range = "" if scales == [1] else f" at {' to '.join(map(_format_scale, scale_bounds))} scale"

    def format_single_target(target: TargetInfo) -> str:
        if target.kind in ("emulator", "simulation"):
            model = "the emulator" if target.kind == "emulator" else "a simulation"
            return f"{model}{scale_range} (a model, not a forecast of AWS)"
        return f"AWS at {target.endpoint}" if target.kind == "aws" else str(target.endpoint)

    return " and ".join(dict.fromkeys(map(format_single_target, targets)))


def format_share(share: float | None) -> str:
    return MISSING_VALUE if share is None else units.format_percentage(share)


def format_latency(milliseconds: float | None) -> str:
    return MISSING_VALUE if milliseconds is None else units.format_ms(milliseconds)


def format_throttles(throttled: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(throttled.items())) or "0"


def format_capacity(capacity: CapacityStats) -> str:
    return f"{capacity.write:,.0f} write, {capacity.read:,.0f} read"


def format_writes(writes: WriteStats) -> str:
    if not writes.attempted:
        return "No writes"
    text = f"{format_share(writes.accepted_share)} of {writes.non_rejected_count:,} writes accepted"
    labeled_counts = [
        (writes.throttled, "throttled"),
        (writes.conflicted, "in transaction conflicts"),
        (writes.failed, "failed"),
        (writes.rejected, "more rejected by their conditions"),
        (writes.retried, "were retries"),
        (writes.given_up if writes.retried else 0, "given up"),
    ]
    details = ", ".join(f"{count:,} {label}" for count, label in labeled_counts if count)
    return f"{text} ({details})" if details else text


def format_arrivals(result: Result) -> str:
    arrivals = result.arrivals
    round_trip = format_latency(result.requests.latency_ms["p50"])
    requests = f"{result.requests.total:,} requests, median round trip {round_trip}"
    if not arrivals.planned:
        return requests
    counts = f"{arrivals.planned:,} arrivals planned, {arrivals.started:,} started, {arrivals.dropped:,} dropped"
    return f"{counts}; {requests}"


def format_probe_share(result: Result) -> str:
    """Format the run's probe share, and that of each index whose read capacity lowers it."""
    reduced_shares = ", ".join(
        f"{format_share(index.probe_share)} for {name}"
        for name, index in result.indexes.items()
        if index.probe_share is not None and index.probe_share < result.probe_share
    )
    text = f"{format_share(result.probe_share)} of writes probed"
    return f"{text} ({reduced_shares})" if reduced_shares else text


def format_number(value: float | None) -> str:
    """Format `value` as an integer from 100 up, and with three significant digits below 100."""
    if value is None:
        return MISSING_VALUE
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"


def format_duration(seconds: float) -> str:
    """Format `seconds` like "45 s", "2 min" or "1 h 5 min 30 s"."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    counts_by_unit = {"h": minutes // 60, "min": minutes % 60, "s": remaining_seconds}
    return " ".join(f"{count} {unit}" for unit, count in counts_by_unit.items() if count)


def format_duration_with_seconds(seconds: float) -> str:
    """Format `seconds` like "45 s" or "13 min 20 s (800 s)", for comparison with lags and with result.json."""
    text = format_duration(seconds)
    return text if seconds < 120 else f"{text} ({seconds:,.0f} s)"


def format_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}"
