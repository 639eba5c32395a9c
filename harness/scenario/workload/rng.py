"""Generates seeded random numbers statelessly.

Every random number is a function of the seed, the arrival number and a stream id. An arrival therefore gets the same
values on every worker and in every design, regardless of the target's latency.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from typing import Any

from harness.dynamodb.values import Item

_UINT64_MASK = 2**64 - 1
_FLOAT_SCALE = 2.0**-53


def derive_stream_id(*labels: object) -> int:
    """Return an odd 64-bit hash of `labels`. Changing a label changes every seeded result that uses its stream."""
    return int.from_bytes(blake2b(repr(labels).encode(), digest_size=8).digest()) | 1


def splitmix64(salt: int, number: int) -> int:
    """Return output `number` of SplitMix64 seeded with `salt`. Distinct numbers give distinct results."""
    bits = (salt + number * 0x9E3779B97F4A7C15) & _UINT64_MASK
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _UINT64_MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _UINT64_MASK
    return bits ^ (bits >> 31)


def to_unit_float(bits: int) -> float:
    """Return a float in [0, 1) from the high 53 bits of the 64-bit integer `bits`."""
    return (bits >> 11) * _FLOAT_SCALE


class FlowContext:
    """The state of one arrival while its flow runs."""

    __slots__ = (
        "item_key",
        "named_values",
        "number",
        "probe_sample",
        "random_bits",
        "salt",
        "wait_seconds",
        "wall_clock",
    )

    def __init__(self, salt: int, number: int, wall_clock: Callable[[], float]) -> None:
        self.salt = salt
        self.number = number
        self.random_bits = splitmix64(salt, number)
        self.wall_clock = wall_clock
        self.named_values: dict[str, Any] = {}
        self.item_key: Item | None = None
        self.wait_seconds = 0.0
        self.probe_sample: Any = None
        """Set by the probes, if they observe this arrival's writes."""

    def get_random(self, stream_id: int) -> float:
        """Return this arrival's number in [0, 1) for `stream_id`, which is independent of other streams."""
        return (((self.random_bits * stream_id) & _UINT64_MASK) >> 11) * _FLOAT_SCALE

    def create_sibling(self, offset: int) -> FlowContext:
        """Return a new context for the arrival number `self.number + offset`."""
        return FlowContext(self.salt, self.number + offset, self.wall_clock)


@dataclass
class ArrivalNumbering:
    """The assignment of numbers: first to the preloaded items, then to each arrival followed by its batch items."""

    preload_count: int
    stride: int = 1
    """The count of numbers per arrival: 1 for the arrival and 1 for each batch item."""
    sequence_call_count: int = 1
    """The maximum number of calls per arrival of a routine that has an inline sequence without `cycle`."""
    cycle_call_count: int = 1
    """The maximum number of calls per arrival of a routine that has an inline sequence with `cycle`."""

    def get_ordinal(self, number: int) -> int:
        """Return the gapless ordinal of `number`: among arrivals for an arrival, and among batch items for an item."""
        if self.stride == 1 or number < self.preload_count:
            return number
        arrival_index, offset = divmod(number - self.preload_count, self.stride)
        if offset == 0:
            return self.preload_count + arrival_index
        return self.preload_count + arrival_index * (self.stride - 1) + offset - 1


def create_weighted_sampler(weights: Sequence[float], stream_id: int) -> Callable[[FlowContext], int]:
    """Return a function that samples an offset into `weights`, with a probability proportional to its weight."""
    *bounds, total = accumulate(weights)
    if not total:
        raise ValueError("the weights are all 0")
    return lambda arrival: bisect(bounds, arrival.get_random(stream_id) * total)


def create_zipf_sampler(rank_count: int, skew: float) -> Callable[[float], int]:
    """Return the Zipf distribution's quantile function, which maps a number in [0, 1) to a rank.

    Beyond rank 1,000, an integral approximates the sum of the weights.
    """
    cumulative_weights = list(accumulate(rank**-skew for rank in range(1, min(rank_count, 1000) + 1)))
    exponent = 1 - skew or 1e-9
    tail_start = (len(cumulative_weights) + 0.5) ** exponent
    total_weight = cumulative_weights[-1] + ((rank_count + 0.5) ** exponent - tail_start) / exponent

    def get_rank(quantile: float) -> int:
        weight = quantile * total_weight
        if weight < cumulative_weights[-1]:
            return bisect(cumulative_weights, weight) + 1
        return min(rank_count, round(math.pow(tail_start + (weight - cumulative_weights[-1]) * exponent, 1 / exponent)))

    return get_rank
