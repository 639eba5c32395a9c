"""Build chart axes: the scale that maps a value to a coordinate, and the tick labels."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import ceil, floor, log10

_TIME_STEP_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_TIME_UNITS = {1: "s", 60: "min", 3600: "h"}
_MAX_TIME_STEPS = 7
# log(0) is undefined, so both logarithmic axes add a small offset.
_WAIT_LOG_OFFSET_MS = 0.2
_STALE_LOG_OFFSET = 1e-4


@dataclass(frozen=True)
class Axis:
    scale: Callable[[float], float]
    """Maps a value to a coordinate from 0, at the start of the axis, to 1."""
    labels: dict[float, str]
    """The tick labels, by value."""


def _format_count_label(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if value >= 1e4 else f"{value:,g}"


def _format_ms_label(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:g} s"
    return f"{milliseconds:g} ms" if milliseconds else "0"


def _build_linear_axis(max_value: float, format_label: Callable[[float], str]) -> Axis:
    max_value = max_value or 1
    decade = 10.0 ** floor(log10(max_value / 4))
    step = next(decade * multiplier for multiplier in (1, 2, 5, 10) if decade * multiplier * 4 >= max_value * 0.999)
    ticks = [round(step * tick_index, 9) for tick_index in range(ceil(max_value / step - 1e-9) + 1)]
    return Axis(lambda value: value / ticks[-1], {tick: format_label(tick) for tick in ticks})


def build_count_axis(max_value: float) -> Axis:
    return _build_linear_axis(max_value, _format_count_label)


def build_lag_axis(max_lag_ms: float) -> Axis:
    return _build_linear_axis(max(max_lag_ms, 1), _format_ms_label)


def build_time_axis(seconds: float) -> Axis:
    seconds = max(seconds, 1)
    hourly_step = ceil(seconds / _MAX_TIME_STEPS / 3600) * 3600
    step = next((candidate for candidate in _TIME_STEP_SECONDS if candidate * _MAX_TIME_STEPS >= seconds), hourly_step)
    unit_seconds = max(length for length in _TIME_UNITS if length <= step)
    unit = _TIME_UNITS[unit_seconds]
    labels: dict[float, str] = {tick: f"{tick // unit_seconds} {unit}" for tick in range(step, int(seconds) + 1, step)}
    return Axis(lambda value: value / seconds, {0: "0", **labels})


def build_wait_axis(max_wait_ms: float) -> Axis:
    """Return a logarithmic axis that ends at the first power of 10 that is at least `max_wait_ms`."""
    decade_count = next(power for power in count(1) if 10**power >= max_wait_ms)
    span = log10(1 + 10**decade_count / _WAIT_LOG_OFFSET_MS)
    ticks = [0, *(10**power for power in range(decade_count + 1))]
    return Axis(
        lambda value: log10(1 + value / _WAIT_LOG_OFFSET_MS) / span, {tick: _format_ms_label(tick) for tick in ticks}
    )


def build_percentile_axis() -> Axis:
    """Return an axis with 90%, 99% and 99.9% evenly spaced, because the tail decides how long a reader must wait."""
    return Axis(
        lambda share: log10(1 - share * (1 - _STALE_LOG_OFFSET)) / log10(_STALE_LOG_OFFSET),
        {0: "0%", 0.9: "90%", 0.99: "99%", 0.999: "99.9%", 1: "100%"},
    )
