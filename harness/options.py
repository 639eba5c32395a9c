"""Parse and range-check numeric options, in the same way for `locust`, `gsi-harness` and the Python API."""

import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from os import PathLike
from pathlib import Path
from reprlib import repr as abbreviate
from types import UnionType
from typing import overload

from harness.errors import ConfigurationError
from harness.units import parse_duration

LOOPBACK_HOST = "127.0.0.1"
MAX_RATE = 1_000_000
MAX_SHARDS = 1000
MAX_DURATION_SECONDS = 366 * 86_400


@dataclass(frozen=True)
class OptionParser[Number: (int, float)]:
    """Converts a number or its text. It can be an argparse `type`."""

    convert: Callable[[str], Number]
    minimum: float
    maximum: float
    expected: str
    """Describes the valid values, for error messages."""

    def __call__(self, value: object) -> Number:
        try:
            number = self.convert(str(value))
            if self.minimum <= number <= self.maximum:
                return number
        except ValueError, ArithmeticError:
            pass
        raise ArgumentTypeError(f"expected {self.expected}, got {value!r}")

    @overload
    def parse(self, name: str, value: None) -> None: ...
    @overload
    def parse(self, name: str, value: str | float) -> Number: ...
    def parse(self, name: str, value: str | float | None) -> Number | None:
        """Return `value` converted, or raise ConfigurationError naming the option `name`. None stays None."""
        try:
            return None if value is None else self(value)
        except ArgumentTypeError as error:
            raise ConfigurationError(f"{name}: {error}") from None


def _convert_integer(text: str) -> int:
    """Also accept an integer in another notation, such as "1e3" or "10.0"."""
    number = Decimal(text)
    if abs(number) > 2**64 or number != int(number):
        raise ValueError(text)
    return int(number)


def _convert_seconds(text: str) -> float:
    return parse_duration(text) if text[-1:].isalpha() else float(text)


def create_integer_parser(minimum: int, maximum: int) -> OptionParser[int]:
    return OptionParser(_convert_integer, minimum, maximum, f"an integer from {minimum:,} to {maximum:,}")


def create_float_parser(minimum: float, maximum: int) -> OptionParser[float]:
    return OptionParser(float, minimum, maximum, f"a number from {minimum:g} to {maximum:,}")


def create_duration_parser(minimum: str, maximum: str) -> OptionParser[float]:
    """A number without a unit is in seconds, as in Locust's -t."""
    expected = f"a duration from {minimum} to {maximum}, in seconds or with a unit"
    return OptionParser(_convert_seconds, parse_duration(minimum), parse_duration(maximum), expected)


RATE = OptionParser(float, 1e-9, MAX_RATE, f"a number above 0 and at most {MAX_RATE:,}")
DURATION = create_duration_parser("1s", "366d")
SEED = create_integer_parser(0, 2**63 - 2)
RATIO = create_float_parser(0, 1)
DOLLARS = create_float_parser(0, 10**9)
COUNT = create_integer_parser(0, 2**63 - 1)
PORT = create_integer_parser(0, 65_535)
SCALE = create_float_parser(1e-5, 1)
SHARD_COUNT = create_integer_parser(1, MAX_SHARDS)
REPEAT_COUNT = create_integer_parser(1, 100)
PROCESS_COUNT = create_integer_parser(1, 256)


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def reject_options(reason: str, **values: object) -> None:
    """Raise ConfigurationError, with its flag and `reason`, for the first of `values` that is not None."""
    for name, value in values.items():
        if value is not None:
            raise ConfigurationError(f"{format_flag(name)} {reason}")


def validate_type(name: str, value: object, expected_type: type | UnionType, expected: str) -> None:
    """Raise ConfigurationError, which describes `expected_type` as `expected`, unless `value` is an instance of it."""
    if not isinstance(value, expected_type):
        raise ConfigurationError(f"{name}: expected {expected}, got {abbreviate(value)}")


def parse_path(name: str, value: str | PathLike[str]) -> Path:
    """Return `value` as a path, with a leading ~ expanded."""
    validate_type(name, value, str | PathLike, "a path")
    return Path(os.path.expanduser(value))


def parse_seed(value: int) -> int:
    validate_type("seed", value, Real, "an integer")
    return SEED.parse("seed", value)
