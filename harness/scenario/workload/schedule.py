"""Computes the open-loop arrival schedule from the load profile and the seed, independently of the target's latency."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import sqrt

from harness.scenario.model.load import LoadProfile
from harness.scenario.workload.rng import splitmix64, to_unit_float

# The gaps between this many uniformly distributed points are nearly exponential, as between independent users.
_BLOCK_SIZE = 32


def _create_block_sampler(salt: int, arrival_count: float) -> Callable[[int], float]:
    """Return a function that gives arrival k its position: that of the k-th of random points in blocks of arrivals."""

    @lru_cache(maxsize=1)
    def draw_block(start: int) -> list[float]:
        # The last block ends with the last whole arrival, and a fractional one keeps its own interval.
        size = min(_BLOCK_SIZE, int(arrival_count) - start)
        return sorted(start + size * to_unit_float(splitmix64(salt, start + offset)) for offset in range(size))

    def get_position(number: int) -> float:
        if number >= int(arrival_count):
            return number + to_unit_float(splitmix64(salt, number))
        return draw_block(number - number % _BLOCK_SIZE)[number % _BLOCK_SIZE]

    return get_position


def iter_arrivals(
    profile: LoadProfile, salt: int, worker_index: int = 0, worker_count: int = 1, *, is_independent: bool = False
) -> Iterator[tuple[float, int]]:
    """Yield (seconds from the start, arrival number) for one worker's share of the arrivals.

    Arrival k falls at a random point of the interval in which `profile` accumulates its k-th arrival. The gaps are
    irregular but the count is exact, and workers need no coordination. That makes very short gaps rare. With
    `is_independent` they are as frequent as in a Poisson process.
    """
    get_position = _create_block_sampler(salt, profile.arrival_count) if is_independent else None
    number = worker_index
    ramp_start = 0.0
    prior_arrivals = 0.0
    for ramp in profile.ramps:
        rate = ramp.start_rate
        ramp_arrivals = ramp.arrival_count
        slope = (ramp.end_rate - ramp.start_rate) / ramp.seconds
        while True:
            position = get_position(number) if get_position else number + to_unit_float(splitmix64(salt, number))
            if (area := position - prior_arrivals) >= ramp_arrivals:
                break
            # Solve area = rate * elapsed + slope * elapsed**2 / 2, in a form that is stable for a small slope.
            current_rate = sqrt(max(0.0, rate * rate + 2 * slope * area)) if slope else rate
            elapsed = 2 * area / (rate + current_rate) if area else 0.0
            yield ramp_start + elapsed, number
            number += worker_count
        ramp_start += ramp.seconds
        prior_arrivals += ramp_arrivals
