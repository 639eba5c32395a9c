"""Defines the logarithmic histogram of durations, and the encoding of lag intervals as pairs of its edges.

Edge 0 is 0 seconds. Edge k is 10 µs times 2^((k-1)/32), so adjacent edges are 2.2% apart. Bucket k runs from edge k to
edge k+1. The edges are fixed, so counts can be added across workers and seconds.
"""

from bisect import bisect_right
from collections.abc import Mapping
from math import sqrt

lazy import numpy as np
lazy from numpy.typing import NDArray

RIGHT_CENSORED = 999
"""The upper edge index of a lag interval whose probe ended before the write was visible."""
EDGES = [0.0, *(1e-5 * 2 ** (step / 32) for step in range(RIGHT_CENSORED - 1))]
IMMEDIATE_SECONDS = EDGES[4]
"""The delay recorded for every immediate query, so that jitter in their send times is not measured as lag."""
MIN_LAG_RESOLUTION_MS = 0.5
"""A query that is sent within this time of the acknowledgement counts as immediate."""
INITIAL_POLL_SECONDS = 0.001
"""A probe's second query is due at one to two times this delay, and each later one at twice the previous delay."""

_EDGE_INDEX_BASE = 1000
"""Part of the saved format: the keys of `brackets` in result.json are encoded with it."""


def get_bucket_index(seconds: float) -> int:
    return bisect_right(EDGES, seconds, 1) - 1


def get_bucket_midpoint(bucket_index: int) -> float:
    return sqrt(EDGES[bucket_index] * EDGES[min(bucket_index + 1, RIGHT_CENSORED - 1)])


def _get_nearest_edge(seconds: float) -> int:
    return min(get_bucket_index(seconds * 2 ** (1 / 64)), RIGHT_CENSORED - 2)


def encode_edges(lower: int, upper: int) -> int:
    """Return the encoded interval between the edge indexes `lower` and `upper`."""
    return lower * _EDGE_INDEX_BASE + upper


def decode_interval[Value: (int, NDArray[np.int64])](encoded_interval: Value) -> tuple[Value, Value]:
    """Return the lower and the upper edge index of `encoded_interval`, elementwise if it is an array."""
    return divmod(encoded_interval, _EDGE_INDEX_BASE)


def encode_interval(last_stale: float, first_fresh: float | None) -> int:
    """Return the encoded interval between two query delays in seconds, right-censored if `first_fresh` is None.

    Both ends round to the nearest edge. If they rounded outwards, one probe's stale query and another's fresh query at
    the same delay would overlap, and the estimator would assign the lag of both to the overlap.
    """
    lower = _get_nearest_edge(last_stale)
    upper = RIGHT_CENSORED if first_fresh is None else max(_get_nearest_edge(first_fresh), lower + 1)
    return encode_edges(lower, upper)


ZERO_LAG_INTERVAL = encode_interval(0, IMMEDIATE_SECONDS)
"""The encoded interval of a write that is visible to an immediate query."""


def compute_quantile(bucket_counts: Mapping[int, int], probability: float) -> float | None:
    """Return a quantile, in seconds, of the histogram `bucket_counts`, or None if it is empty."""
    target_rank = probability * sum(bucket_counts.values())
    cumulative_count = 0
    for bucket_index in sorted(bucket_counts):
        cumulative_count += bucket_counts[bucket_index]
        if cumulative_count >= target_rank:
            return get_bucket_midpoint(bucket_index)
    return None
