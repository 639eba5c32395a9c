"""Models token buckets and partitions, and chooses the key at which a hot partition splits."""

from bisect import bisect_left
from collections import deque
from math import inf

from harness.emulator.model.histogram import LagHistogram
from harness.emulator.model.keyspace import PARTITION_PREFIX_LENGTH, Key, get_upper_bound
from harness.emulator.settings import Settings

READ, WRITE = 0, 1

_KEY_SAMPLE_SIZE = 256
_EPSILON_SECONDS = 1e-9


class TokenBucket:
    """A token bucket, stored as `empty_at`: the time at which its balance was or will be zero.

    It admits any request while its balance is not negative, and the request may make it negative. So a request larger
    than the bucket is still served, large and small requests are throttled equally, and the long-run rate is exact.
    """

    __slots__ = ("depth_seconds", "empty_at", "seconds_per_unit")
    empty_at: float

    def __init__(self, rate: float, depth_seconds: float, now: float, balance_seconds: float) -> None:
        self.seconds_per_unit = 1 / rate
        # The epsilon makes a full bucket of 1,000 units admit a burst of exactly 1,000, not 1,001.
        self.depth_seconds = depth_seconds - _EPSILON_SECONDS
        self.set_balance_seconds(balance_seconds, now)

    @property
    def units_per_second(self) -> float:
        """The refill rate, rounded to remove the error of inverting it twice."""
        return round(1 / self.seconds_per_unit, 6) if self.seconds_per_unit else inf

    def consume(self, units: float, now: float) -> None:
        full_since = now - self.depth_seconds
        self.empty_at = (self.empty_at if self.empty_at > full_since else full_since) + units * self.seconds_per_unit

    def get_balance_seconds(self, now: float) -> float:
        """Return the balance as seconds of the refill rate. It is negative while requests are throttled."""
        return min(now - self.empty_at, self.depth_seconds)

    def set_balance_seconds(self, seconds: float, now: float) -> None:
        self.empty_at = now - seconds + _EPSILON_SECONDS

    def inherit_balance(self, previous: TokenBucket, now: float) -> None:
        """Copy the balance in units, which may be negative, from `previous`, the bucket that this one replaces."""
        if previous.seconds_per_unit:
            balance = previous.get_balance_seconds(now) / previous.seconds_per_unit
            self.empty_at = now - balance * self.seconds_per_unit


class Partition:
    def __init__(self, name: str, buckets: tuple[TokenBucket, TokenBucket]) -> None:
        self.name = name
        self.buckets = buckets
        self.consumed_units = [0.0, 0.0]
        self.throttle_count = 0
        self.backlog_units = 0
        self.lag_histogram = LagHistogram()
        self.key_sample: deque[Key] | None = None
        """The most recently accessed keys while the partition is hot, otherwise None."""
        self._units_at_last_check = [0.0, 0.0]
        self._hot_since = 0.0
        self._candidate_split_keys: list[Key] = []

    def find_split_key(self, since: float, now: float, settings: Settings, split_key_length: int) -> Key | None:
        """Evaluate the load from `since` to `now`, and return the key to split at if a split is due.

        Candidate keys are chosen when the partition becomes hot. One is used only if it still divides the traffic after
        `split_after_seconds`, which is never true of a single item or of a monotonic sort key.
        """
        busy_seconds = max(
            (self.consumed_units[direction] - self._units_at_last_check[direction])
            * self.buckets[direction].seconds_per_unit
            for direction in (READ, WRITE)
        )
        self._units_at_last_check = self.consumed_units.copy()
        if busy_seconds < settings.split_heat_share * (now - since):
            self.key_sample = None
        elif self.key_sample is None:
            self.key_sample = deque(maxlen=_KEY_SAMPLE_SIZE)
            self._hot_since = since
            self._candidate_split_keys = []
        elif self.key_sample and not self._candidate_split_keys:
            median = sorted(self.key_sample)[len(self.key_sample) // 2]
            self._candidate_split_keys = [
                median[:PARTITION_PREFIX_LENGTH],
                get_upper_bound(median[:PARTITION_PREFIX_LENGTH]),
                median[:split_key_length],
            ]
            self.key_sample.clear()
        elif self.key_sample and now - self._hot_since >= settings.split_after_seconds:
            keys = sorted(self.key_sample)
            self.key_sample = None
            split_key = max(self._candidate_split_keys, key=lambda split_key: _compute_split_balance(keys, split_key))
            return split_key if _compute_split_balance(keys, split_key) >= settings.split_min_share else None
        return None


def _compute_split_balance(keys: list[Key], split_key: Key) -> float:
    """Return the fraction of the sorted `keys` that is on the smaller side of `split_key`."""
    fraction_below = bisect_left(keys, split_key) / len(keys)
    return min(fraction_below, 1 - fraction_below)
