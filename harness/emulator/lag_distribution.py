"""Parses the text form of a lag distribution.

published                                    the fit to the one published measurement of the real service
200ms   0                                    a constant
uniform:10ms,50ms
lognormal:median=20ms,sigma=0.8              or p99=200ms in place of sigma
quantiles:p50=5ms,p90=20ms,p99=200ms         linear interpolation between the points, from p0=0 unless p0 is given
90% 10ms + 10% lognormal:median=1s,sigma=0.2     a mixture of any of the above
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise
from statistics import NormalDist

from harness.units import parse_duration

type LagDistribution = Callable[[float], float]
"""A quantile function: maps a uniform random number in [0, 1) to a delay in seconds."""

# The measurement (github.com/alexdebrie/dynamodb-performance-testing) gives the share of reads that were stale
# 0, 10 and 100 ms after the acknowledgement: 3.46%, 0.47% and 0.28% on an index; 0.50%, 0.32% and none on a table.
# Most writes are visible by the time they are acknowledged, which is a delay of zero here. One read in three goes to
# the trailing replica, so its delays are three times as common as the stale reads that they cause.
PUBLISHED_INDEX = "quantiles:p97.03=0,p97.03=3ms,p99.53=10ms,p99.72=100ms,p100=1s"
PUBLISHED_INDEX_REPLICA = "quantiles:p98.5=0,p98.5=3ms,p100=8ms"
PUBLISHED_TABLE_REPLICA = "quantiles:p98.5=0,p98.5=3ms,p99.04=10ms,p100=100ms"

MAX_SIGMA = 10
_compute_normal_quantile = NormalDist().inv_cdf
_SYNTAX_EXAMPLES = (
    "200ms, published, uniform:10ms,50ms, lognormal:median=20ms,sigma=0.8, quantiles:p50=5ms,p99=1s, 90% 5ms + 10% 1s"
)


def parse_lag(text: str) -> LagDistribution:
    """Return the distribution that `text` describes. Raise ValueError if `text` is invalid."""
    if "%" in text:
        return _parse_mixture([term.partition("%") for term in text.split("+")])
    distribution_name, colon, arguments = text.strip().partition(":")
    if distribution_name == "published" and not colon:
        return parse_lag(PUBLISHED_INDEX)
    if distribution_name[:1].isdigit() and not colon:
        delay = parse_duration(distribution_name)
        return lambda probability: delay
    if distribution_name not in _PARSERS:
        raise ValueError(f"{text!r} is not a lag distribution; valid examples: {_SYNTAX_EXAMPLES}")
    return _PARSERS[distribution_name]([argument.strip() for argument in arguments.split(",")])


def _parse_number(text: str, minimum: float, maximum: float) -> float:
    try:
        if minimum <= float(text) <= maximum:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"{text.strip()!r} is not a number from {minimum:g} to {maximum:g}")


def _parse_uniform(arguments: list[str]) -> LagDistribution:
    if len(arguments) != 2:
        raise ValueError("uniform takes the shortest and the longest delay, as in uniform:10ms,50ms")
    return _parse_quantiles([f"p0={arguments[0]}", f"p100={arguments[1]}"])


def _parse_lognormal(arguments: list[str]) -> LagDistribution:
    parameters = {name: value for name, _, value in (argument.partition("=") for argument in arguments)}
    if parameters.keys() not in ({"median", "sigma"}, {"median", "p99"}):
        raise ValueError("lognormal takes median and either sigma or p99, as in lognormal:median=20ms,sigma=0.8")
    median = parse_duration(parameters["median"])
    if not median:
        raise ValueError("the median of lognormal must be greater than 0")
    if "sigma" in parameters:
        sigma = _parse_number(parameters["sigma"], 0, MAX_SIGMA)
    elif (p99 := parse_duration(parameters["p99"])) < median:
        raise ValueError("the p99 of lognormal must be at least its median")
    else:
        sigma = min(math.log(p99 / median) / _compute_normal_quantile(0.99), MAX_SIGMA)

    def compute_delay(probability: float) -> float:
        return median * math.exp(sigma * _compute_normal_quantile(probability)) if 0 < probability < 1 else median

    return compute_delay


def _parse_quantiles(arguments: list[str]) -> LagDistribution:
    points = []
    for argument in arguments:
        name, equals, delay = argument.partition("=")
        if not (name.startswith("p") and equals):
            raise ValueError(f"{argument!r} is not a quantile such as p99.9=200ms")
        points.append((_parse_number(name[1:], 0, 100) / 100, parse_duration(delay)))
    if any(current[0] < previous[0] or current[1] < previous[1] for previous, current in pairwise(points)):
        raise ValueError("the percentiles and delays of quantiles must be in ascending order")
    levels, delays = zip((0.0, 0.0), *points, (math.inf, points[-1][1]), strict=True)
    zero_delay_probability = max(level for level, delay in zip(levels, delays, strict=True) if not delay)

    def compute_delay(probability: float) -> float:
        if probability < zero_delay_probability:
            return 0.0
        upper_index = bisect_right(levels, probability)
        lower_index = upper_index - 1
        fraction = (probability - levels[lower_index]) / (levels[upper_index] - levels[lower_index])
        return float(delays[lower_index] + fraction * (delays[upper_index] - delays[lower_index]))

    return compute_delay


def _parse_mixture(terms: list[tuple[str, str, str]]) -> LagDistribution:
    weights = [_parse_number(weight, 0, 100) / 100 for weight, _, _ in terms]
    if not math.isclose(sum(weights), 1) or any("%" in text for _, _, text in terms):
        raise ValueError("the weights of a mixture must add up to 100%, as in 90% 5ms + 10% 1s")
    components = [parse_lag(text) for _, _, text in terms]
    offsets = [0.0, *accumulate(weights[:-1])]

    def compute_delay(probability: float) -> float:
        component_index = bisect_right(offsets, probability) - 1
        return components[component_index]((probability - offsets[component_index]) / weights[component_index])

    return compute_delay


_PARSERS = {"uniform": _parse_uniform, "lognormal": _parse_lognormal, "quantiles": _parse_quantiles}
