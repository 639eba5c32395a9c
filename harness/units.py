"""Parses durations, and formats durations and percentages for display."""

import re

QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
"""The quantiles of every latency and lag, by their names in results and thresholds."""

_SECONDS_PER_UNIT = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_COMPONENT_PATTERN = r"(\d+(?:\.\d+)?) ?(us|ms|s|m|h|d)"
DURATION_PATTERN = f"^(0|({_COMPONENT_PATTERN})+)$"


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, such as "200ms" or "1m30s". Raise ValueError if any number but 0 has no unit."""
    if not re.match(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration: give a unit, as in 200ms, 1.5s or 2m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_COMPONENT_PATTERN, text))


def format_ms(milliseconds: float) -> str:
    if milliseconds >= 999.5:
        return f"{milliseconds / 1000:.2f} s"
    if milliseconds >= 10 or milliseconds == 0:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds:.1f} ms"


def format_lag(milliseconds: float, resolution_ms: float) -> str:
    """Format a lag. A lag of 0 was too short to resolve, so it is shown as the upper bound `resolution_ms`."""
    # format_ms would round a lag below 0.05 ms to "0.0 ms".
    return f"<{format_ms(resolution_ms)}" if milliseconds < 0.05 else format_ms(milliseconds)


def format_percentage(ratio: float) -> str:
    """Format `ratio` as a percentage, showing 0% or 100% only if it is exactly 0 or 1."""
    if 0 < ratio < 0.0005:
        return "<0.1%"
    if 0.9995 <= ratio < 1:
        return ">99.9%"
    return f"{ratio:.0%}" if ratio in (0, 1) else f"{ratio:.1%}"
