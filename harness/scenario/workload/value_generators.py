"""Defines ValueGenerator, and creates the generators of value specs that contain no other specs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from harness.dynamodb.values import AttributeValue, Item
from harness.scenario.model import values as specs
from harness.scenario.workload.rng import ArrivalNumbering, FlowContext, create_zipf_sampler, splitmix64

ANY_TYPE = ""


@dataclass(frozen=True)
class ValueGenerator:
    type_code: str
    """The DynamoDB type of `generate`'s results, or ANY_TYPE if they are typed attribute values such as {"S": "a"}."""
    generate: Callable[[FlowContext], Any]
    """Returns the value for an arrival, or None if the value is absent."""
    max_size: int = 40
    """The estimated maximum size of a value in bytes."""
    domain: Sequence[Any] | None = None
    """All values that `generate` can return, or None if they are unknown or too many to list."""

    @property
    def generate_attribute_value(self) -> Callable[[FlowContext], AttributeValue | None]:
        """A function like `generate` that returns typed attribute values."""
        type_code = self.type_code
        generate = self.generate
        if type_code == ANY_TYPE:
            return generate
        return lambda arrival: None if (content := generate(arrival)) is None else {type_code: content}

    def map_values(self, new_type: str, transform: Callable[[Any], Any]) -> ValueGenerator:
        """Return a generator of type `new_type` that applies `transform` to each value that is not absent."""
        generate = self.generate
        return ValueGenerator(
            new_type,
            lambda arrival: None if (content := generate(arrival)) is None else transform(content),
            self.max_size,
            self.domain and [transform(value) for value in self.domain],
        )


def create_constant_generator(type_code: str, content: Any) -> ValueGenerator:
    return ValueGenerator(type_code, lambda _: content, len(str(content)), [content])


def create_integer_generator(low: int, count: int, stream_id: int) -> ValueGenerator:
    """Return a generator of uniformly distributed integers from `low` to `low + count - 1`."""
    domain = [str(low + offset) for offset in range(count)] if count <= 1000 else None
    return ValueGenerator("N", lambda arrival: str(low + int(arrival.get_random(stream_id) * count)), domain=domain)


def create_uniform_generator(spec: specs.UniformSpec, stream_id: int) -> ValueGenerator:
    if spec.uniform[0] > spec.uniform[1]:
        raise spec.create_error("the lower bound of uniform must come first")
    if any(abs(bound.adjusted()) > 38 or len(bound.as_tuple().digits) > 38 for bound in spec.uniform):
        raise spec.create_error("the bounds of uniform must have at most 38 digits")
    decimal_places = max(0, *(-int(bound.as_tuple().exponent) for bound in spec.uniform))
    # The bounds in units of the last decimal place. Decimal arithmetic would round them to 28 digits.
    low, high = (int(f"{bound:.{decimal_places}f}".replace(".", "")) for bound in spec.uniform)
    integers = create_integer_generator(low, high - low + 1, stream_id)
    if not decimal_places:
        return integers

    def format_decimal(integer: str) -> str:
        number = Decimal(f"{integer}E-{decimal_places}")
        return f"{number:f}"

    return integers.map_values("N", format_decimal)


def create_zipf_generator(spec: specs.ZipfSpec, stream_id: int) -> ValueGenerator:
    get_rank = create_zipf_sampler(spec.zipf, spec.skew)
    return ValueGenerator("N", lambda arrival: str(get_rank(arrival.get_random(stream_id))))


def create_sequence_generator(spec: specs.SequenceSpec, numbering: ArrivalNumbering, call_index: int) -> ValueGenerator:
    """Return the generator of `spec`. `call_index` gives each call of a routine by one arrival a distinct number.

    The counts in `numbering` are final only once the whole scenario is compiled, so they are read at each draw.
    """
    start = spec.sequence
    repeat = spec.repeat
    cycle = spec.cycle
    if cycle:
        numbering.cycle_call_count = max(numbering.cycle_call_count, call_index + 1)

        def generate_cyclic(arrival: FlowContext) -> str:
            # Each call covers the whole cycle from its own phase, so values are uniform even with conditional calls.
            phase = call_index * max(1, cycle // numbering.cycle_call_count) if call_index else 0
            return str(start + (numbering.get_ordinal(arrival.number) // repeat + phase) % cycle)

        return ValueGenerator("N", generate_cyclic)

    numbering.sequence_call_count = max(numbering.sequence_call_count, call_index + 1)
    preload_count = numbering.preload_count // repeat

    def generate_number(arrival: FlowContext) -> str:
        ordinal = numbering.get_ordinal(arrival.number) // repeat if repeat > 1 else arrival.number
        if ordinal >= preload_count:
            ordinal = preload_count + (ordinal - preload_count) * numbering.sequence_call_count + call_index
        return str(start + ordinal)

    return ValueGenerator("N", generate_number)


def create_uuid_generator(spec: specs.UuidSpec, stream_id: int) -> ValueGenerator:
    version = spec.uuid[1]

    def generate_uuid(arrival: FlowContext) -> str:
        low = splitmix64(stream_id, arrival.random_bits)
        if version == "4":
            high = (low * stream_id) >> 64
        else:
            unix_millis = int(arrival.wall_clock() * 1000)
            high = (unix_millis << 16) | (low >> 48)
        digits = ((high << 64) | low).to_bytes(16).hex()
        variant = "89ab"[(low >> 60) & 3]
        return f"{digits[:8]}-{digits[8:12]}-{version}{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"

    return ValueGenerator("S", generate_uuid)


@lru_cache(maxsize=64)
def _format_utc(time_format: str, seconds: int) -> str:
    return time.strftime(time_format, time.gmtime(seconds))


def _create_time_source(spec: specs.ClockSpec, stream_id: int) -> Callable[[FlowContext], float]:
    """Return a function that gives the current Unix time plus the offset of `spec`."""
    low, high = sorted(spec.offset)
    if low == high:
        return lambda arrival: arrival.wall_clock() + low
    return lambda arrival: arrival.wall_clock() + low + (high - low) * arrival.get_random(stream_id)


def create_timestamp_generator(spec: specs.TimestampSpec, stream_id: int) -> ValueGenerator:
    get_time = _create_time_source(spec, stream_id)

    def generate_iso_timestamp(arrival: FlowContext) -> str:
        micros = str(int(get_time(arrival) * 1e6))
        return f"{_format_utc('%Y-%m-%dT%H:%M:%S', int(micros[:-6]))}.{micros[-6:]}Z"

    if spec.timestamp == "iso":
        return ValueGenerator("S", generate_iso_timestamp)
    ticks_per_second = {"seconds": 1, "millis": 1e3, "micros": 1e6}[spec.timestamp]
    return ValueGenerator("N", lambda arrival: str(int(get_time(arrival) * ticks_per_second)))


def create_time_bucket_generator(spec: specs.TimeBucketSpec, stream_id: int) -> ValueGenerator:
    period = int(spec.bucket)
    time_format = spec.format
    if period != spec.bucket or not period:
        raise spec.create_error("bucket must be a positive whole number of seconds")
    get_time = _create_time_source(spec, stream_id)
    return ValueGenerator("S", lambda arrival: _format_utc(time_format, int(get_time(arrival)) // period * period))


def create_row_generator(rows: list[Item], stream_id: int) -> ValueGenerator:
    return ValueGenerator("M", lambda arrival: rows[int(arrival.get_random(stream_id) * len(rows))])


def create_column_generator(row_generator: ValueGenerator, rows: list[Item], name: str) -> ValueGenerator:
    """Return a generator of column `name` of the row that `row_generator` samples from `rows`.

    If the cells are all strings or all numbers, they are the domain, so a failing type conversion is found on load.
    """
    cells = [row[name] for row in rows if name in row]
    type_code = next(iter(cells[0]))
    if type_code not in ("S", "N") or any(type_code not in cell for cell in cells):
        return row_generator.map_values(ANY_TYPE, lambda members: members.get(name))
    domain = list(dict.fromkeys(cell[type_code] for cell in cells))

    def get_cell(row: Item) -> Any:
        return row[name][type_code] if name in row else None

    cell_generator = row_generator.map_values(type_code, get_cell)
    return ValueGenerator(type_code, cell_generator.generate, max(map(len, domain)), domain)


def create_padding_generator(spec: specs.PaddingSpec, stream_id: int) -> ValueGenerator:
    low, high = sorted(spec.pad)
    if low == high:
        return create_constant_generator("S", "x" * low)
    size_count = high - low + 1
    return ValueGenerator("S", lambda arrival: "x" * (low + int(arrival.get_random(stream_id) * size_count)), high)
