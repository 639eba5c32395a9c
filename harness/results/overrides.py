"""Formats command-line options for the `overrides` field of a result or a comparison."""

import shlex
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path


def format_overrides(options: Iterable[tuple[str, object]]) -> list[str]:
    """Return each (flag, value) of `options` as it would be typed, unless its value is None.

    Only the last component of a path is kept, because reports are shared and the directory may be private.
    """

    def format_value(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.12g}"
        return shlex.quote(value.name if isinstance(value, Path) else str(value))

    return [f"{flag} {format_value(value)}" for flag, value in options if value is not None]


def list_load_options(rate: float | None, seconds: float | None) -> list[tuple[str, object]]:
    """Return the options of a flat load, as input for `format_overrides`."""
    return [("--rate", rate), ("--time", seconds and f"{seconds:g}s")]


def list_emulator_options(
    settings: Mapping[str, object] | None, lag: str | None, calibration_path: str | PathLike[str] | None
) -> list[tuple[str, object]]:
    """Return the options that configure the emulator, as input for `format_overrides`."""
    return [
        ("--lag", lag),
        ("--calibrate", calibration_path and Path(calibration_path)),
        *(("--emulator", f"{name}={value}") for name, value in (settings or {}).items()),
    ]
