"""Scales a scenario down while preserving the probability that an arrival accesses an existing item.

The load, the preload and the ranges that table keys are drawn from are multiplied by the same factor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from math import inf, prod
from typing import NamedTuple

from harness.dynamodb.schema import TableSchema
from harness.scenario.model import steps
from harness.scenario.model import values as specs
from harness.scenario.model.base import find_nodes
from harness.scenario.model.scenario import PreloadSpec, Scenario

# A key space that would shrink below this size is fully populated early in the run, so it shrinks only to this size.
_MIN_KEY_COUNT = 50
_MIN_PARTITION_KEY_COUNT = 10
_MAX_SECONDS = 600

# Not a `type` alias, because `isinstance` needs the union itself.
_RangeSpec = specs.UniformSpec | specs.ZipfSpec | specs.SequenceSpec | specs.RowsSpec


class ScaledScenario(NamedTuple):
    scenario: Scenario
    table_factor: float
    """The ratio of the scaled scenario's table size to the original's."""


@dataclass
class _KeySpace:
    """The set of table keys that one step can generate."""

    largest_range: _RangeSpec | None
    size: float
    """The number of distinct keys, ignoring components that never repeat, such as UUIDs and timestamps."""
    is_unique: bool
    """Whether the key has a component that never repeats."""


def _get_cardinality(spec: specs.BaseValueSpec, scenario: Scenario) -> float:
    """Return the number of values that `spec` chooses from, ignoring the specs nested in it."""
    match spec:
        case specs.UniformSpec(uniform=(low, high)) if low == int(low) and high == int(high):
            return float(high - low + 1)
        case specs.ZipfSpec():
            return spec.zipf
        case specs.SequenceSpec():
            return spec.cycle or inf
        case specs.RowsSpec():
            return len(scenario.rows[spec.rows])
        case specs.ChoiceSpec():
            return len(spec.choice)
        case specs.ShardSpec(of=None):
            return spec.shard
        case specs.UuidSpec() | specs.TimestampSpec():
            return inf
    return 1


def _find_sources(key_specs: list[specs.BaseValueSpec], scenario: Scenario) -> list[specs.BaseValueSpec]:
    """Return `key_specs`, their members and the named values that they use, except those of a fan-out."""
    queries = find_nodes([scenario.flows, scenario.routines, scenario.readers], steps.QuerySpec)
    pending_specs = list(key_specs)
    sources = []
    visited_names = {query.fan_out for query in queries}
    while pending_specs:
        for spec in find_nodes(pending_specs.pop(), specs.BaseValueSpec):
            sources.append(spec)
            if not isinstance(spec, specs.TemplateSpec):
                continue
            for name in spec.list_value_names():
                if name in scenario.values and name not in visited_names:
                    visited_names.add(name)
                    pending_specs.append(scenario.values[name])
    return sources


def _find_key_spaces(scenario: Scenario) -> Iterator[_KeySpace]:
    key_names = TableSchema.parse(scenario.table.to_definition()).key
    activities = [scenario.flows, scenario.routines, scenario.readers, scenario.preload]
    keyed_node_types = steps.PutStep | steps.BatchWriteStep | steps.KeyedSpec | steps.QuerySpec | PreloadSpec
    for node in find_nodes(activities, keyed_node_types):
        attributes = getattr(node, "put", None) or getattr(node, "key", None) or getattr(node, "delete", None) or {}
        key_specs = list(find_nodes([attributes.get(name) for name in key_names], specs.BaseValueSpec))
        sizes = [(_get_cardinality(spec, scenario), spec) for spec in _find_sources(key_specs, scenario)]
        ranges = [(size, spec) for size, spec in sizes if 1 < size < inf and isinstance(spec, _RangeSpec)]
        yield _KeySpace(
            largest_range=max(ranges, key=lambda pair: pair[0])[1] if ranges else None,
            size=prod(size for size, _ in sizes if size < inf),
            is_unique=not isinstance(node, PreloadSpec) and any(size == inf for size, _ in sizes),
        )


def _shrink_range(spec: _RangeSpec, factor: float, scenario: Scenario, original: Scenario) -> None:
    """Multiply the cardinality of `spec`, a node of `scenario`, by `factor` in place."""
    size = max(1, round(_get_cardinality(spec, original) * factor))
    match spec:
        case specs.UniformSpec(uniform=(low, _)):
            # A range that starts within the preloaded numbers keeps its relative offset in them.
            if original.preload and 1 < low <= original.preload.count + 1:
                low = Decimal(1 + round(float(low - 1) * factor))
            spec.uniform = low, low + size - 1
        case specs.ZipfSpec():
            spec.zipf = size
        case specs.SequenceSpec():
            spec.cycle = size
        case specs.RowsSpec():
            scenario.rows[spec.rows] = original.rows[spec.rows][:size]


def _shrink_load(scenario: Scenario, load_factor: float) -> None:
    """Multiply the arrival count by `load_factor` in place. If that is below 1, cap the duration at _MAX_SECONDS."""
    time_factor = 1.0
    # In a shorter load, fewer items would reach the age that a time offset tests for, so the duration then stays.
    if load_factor < 1 and not any(any(spec.offset) for spec in find_nodes(scenario, specs.ClockSpec)):
        time_factor = min(1.0, _MAX_SECONDS / (scenario.load_profile.seconds or 1))
    for stage in scenario.load:
        start_rate, end_rate = stage.rate
        stage.duration *= time_factor
        stage.rate = (start_rate * load_factor / time_factor, end_rate * load_factor / time_factor)


def shrink_scenario(
    original: Scenario, load_factor: float, key_factor: float, min_key_factor: float = 1.0
) -> ScaledScenario:
    """Return a copy of `original` with `load_factor` times the arrivals and `key_factor` times the preload and keys.

    `min_key_factor` multiplies the size below which key ranges do not shrink.
    """
    # The sample data is excluded from the deep copy, because it can have a million cells.
    scenario = original.model_copy(update={"rows": {}}).model_copy(deep=True)
    scenario.rows = dict(original.rows)
    key_spaces = list(_find_key_spaces(scenario))
    preload_count = scenario.preload.count if scenario.preload else 0
    min_size = _MIN_KEY_COUNT * min_key_factor
    sizes = [preload_count, *(space.size for space in key_spaces if not space.is_unique)]
    small_sizes = [size for size in sizes if size * key_factor < min_size]
    # All small key spaces share one factor, so that they keep their proportions.
    small_factor = min(1.0, min_size / max([1, *small_sizes]))

    def get_factor(size: float) -> float:
        return key_factor if size * key_factor >= min_size else small_factor

    shrunk_ids: set[int] = set()
    for space in sorted(key_spaces, key=lambda space: space.is_unique):
        if space.largest_range is None or id(space.largest_range) in shrunk_ids:
            continue
        if not space.is_unique or space.size * key_factor >= _MIN_PARTITION_KEY_COUNT * min_key_factor:
            shrunk_ids.add(id(space.largest_range))
            factor = key_factor if space.is_unique else get_factor(space.size)
            _shrink_range(space.largest_range, factor, scenario, original)
    if scenario.preload:
        scaled_count = max(1, round(preload_count * get_factor(preload_count)))
        scenario.preload.count = min(preload_count, scaled_count)

    _shrink_load(scenario, load_factor)
    has_unique_keys = any(space.is_unique for space in key_spaces)
    table_factor = key_factor if has_unique_keys else get_factor(max(sizes))
    return ScaledScenario(scenario, table_factor)
