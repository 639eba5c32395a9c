"""Models the capacity of one table or global index, with token buckets for the resource and for each partition.

Capacity is not divided among partitions. Any partition may use all of it, up to the per-partition limit.
"""

import math
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Sequence

from harness.dynamodb.throughput import CAPACITY_MEMBERS, get_initial_warm_throughput, get_read_write_units
from harness.dynamodb.values import Json
from harness.emulator.model.hooks import ResourceLimits, ResourceLimitType
from harness.emulator.model.keyspace import HASH_SPACE_SIZE, Key
from harness.emulator.model.partitions import READ, WRITE, Partition, TokenBucket
from harness.emulator.model.throttling import ACCOUNT_LIMIT, KEY_RANGE, MAX_ON_DEMAND, PROVISIONED, EmulatedThrottle
from harness.emulator.settings import Settings

_LIMIT_TYPE_BY_CAUSE: dict[str, ResourceLimitType] = {
    PROVISIONED: "provisioned",
    MAX_ON_DEMAND: "maximum",
    ACCOUNT_LIMIT: "quota",
}


class Throughput:
    def __init__(self, arn: str, definition: Json, split_key_length: int, settings: Settings, now: float) -> None:
        """Create the partitions for `definition`. A partition boundary has at most `split_key_length` key elements."""
        self.arn = arn
        self.is_index = "/index/" in arn
        self.is_on_demand = False
        self.warm_units = [0.0, 0.0]
        """The read and write units per second that determine the partition count. They never decrease."""
        self.warming_end_time = math.inf
        """When the warm throughput that an UpdateTable requested takes effect; infinite if none is pending."""
        self._requested_warm = get_read_write_units(definition, "WarmThroughput")
        self.throttle_counts: Counter[str] = Counter()
        self.buckets: list[TokenBucket] = []
        self.capacity_listener: Callable[[int, float, str], None] | None = None
        """Called with the direction, the units and the partition key whenever capacity is consumed."""
        self._throttle_causes: list[str] = []
        self._settings = settings
        self._split_key_length = split_key_length
        self._partition_limits = (settings.partition_read_units, settings.partition_write_units)
        self._start_keys: list[Key] = [(0,)]
        self.partitions = [self._create_partition(0, now)]
        self._hash_range_count = 0
        self._units_at_last_check = [0.0, 0.0]
        self._pending_growth: deque[tuple[float, list[float]]] = deque()
        self.configure(definition, now)

    def configure(self, definition: Json, now: float) -> None:
        """Replace the resource's token buckets and raise its warm throughput to match `definition`."""
        settings = self._settings
        provisioned, maximum, warm = (get_read_write_units(definition, member) for member in CAPACITY_MEMBERS)
        self.is_on_demand = not any(provisioned)
        previous_buckets, previous_causes = self.buckets, self._throttle_causes
        self.buckets = []
        self._throttle_causes = []
        for direction in (READ, WRITE):
            depth = balance = settings.bucket_seconds
            if not self.is_on_demand:
                units, cause = provisioned[direction], PROVISIONED
                depth = max(depth, settings.burst_seconds)
                balance = max(balance, settings.initial_burst_seconds)
            elif 0 < maximum[direction] <= settings.quota_units:
                units, cause = maximum[direction], MAX_ON_DEMAND
            else:
                units, cause = settings.quota_units, ACCOUNT_LIMIT
            self.buckets.append(TokenBucket(self._scale_rate(units), depth, now, balance))
            self._throttle_causes.append(cause)
            if previous_causes and previous_causes[direction] == cause:
                self.buckets[direction].inherit_balance(previous_buckets[direction], now)
        self._initial_warm = get_initial_warm_throughput(definition)
        min_units: Sequence[float] = provisioned
        if self.is_on_demand:
            min_units = [limit * settings.on_demand_partitions for limit in self._partition_limits]
        if warm != self._requested_warm:
            is_increase = any(requested > current for requested, current in zip(warm, self.warm_units, strict=True))
            self._requested_warm = warm
            self.warming_end_time = now + settings.create_seconds if is_increase else math.inf
        active_warm = self.warm_units if previous_buckets else warm
        self._raise_warm_throughput([max(pair) for pair in zip(min_units, active_warm, strict=True)], now)

    def finish_warming(self, now: float) -> bool:
        """Apply the pending warm throughput if it is due at `now`, and return whether it was."""
        if now < self.warming_end_time:
            return False
        self.warming_end_time = math.inf
        self._raise_warm_throughput(self._requested_warm, now)
        return True

    def get_warm_throughput(self) -> dict[str, int]:
        """Return the values that DescribeTable shows: the highest level reached, and at least DynamoDB's initial one.

        The two differ only if the settings give a new on-demand table less capacity than DynamoDB does.
        """
        levels = zip(self._initial_warm.items(), self.warm_units, strict=True)
        return {name: max(initial_units, round(units)) for (name, initial_units), units in levels}

    def get_limits(self, direction: int) -> ResourceLimits:
        return ResourceLimits(
            limit_type=_LIMIT_TYPE_BY_CAUSE[self._throttle_causes[direction]],
            total_units_per_second=self.buckets[direction].units_per_second,
            partition_units_per_second=self.partitions[0].buckets[direction].units_per_second,
            partition_start_keys=tuple(self._start_keys),
        )

    def get_partition(self, key: Key) -> Partition:
        return self.partitions[bisect_right(self._start_keys, key) - 1]

    def check_throttle(self, partition: Partition, direction: int, now: float) -> EmulatedThrottle | None:
        """Return the limit that would throttle a request to `partition` at `now`, or None."""
        if partition.buckets[direction].empty_at > now or self.buckets[direction].empty_at > now:
            return self.get_limiting_throttle(partition, direction)
        return None

    def get_limiting_throttle(self, partition: Partition, direction: int) -> EmulatedThrottle:
        """Return the limit of the resource or of `partition`, whichever has capacity again later."""
        is_resource_limit = self.buckets[direction].empty_at >= partition.buckets[direction].empty_at
        cause = self._throttle_causes[direction] if is_resource_limit else KEY_RANGE
        return EmulatedThrottle(self, partition, direction, cause)

    def consume_capacity(self, partition: Partition, direction: int, units: float, key: Key, now: float) -> None:
        self.buckets[direction].consume(units, now)
        partition.buckets[direction].consume(units, now)
        partition.consumed_units[direction] += units
        if partition.key_sample is not None:
            partition.key_sample.append(key)
        if self.capacity_listener is not None:
            # The key of a Scan that finds no item has a hash but no partition key.
            self.capacity_listener(direction, units, key[1] if len(key) > 1 else "")

    def get_consumed_units(self) -> list[float]:
        return [
            sum(partition.consumed_units[direction] for partition in self.partitions) for direction in (READ, WRITE)
        ]

    def split_hot_partitions(self, since: float, now: float) -> None:
        """Evaluate the load from `since` to `now`, and split each partition that has been hot for long enough."""
        split_keys = [
            partition.find_split_key(since, now, self._settings, self._split_key_length)
            for partition in self.partitions
        ]
        for split_key in split_keys:
            if split_key is not None:
                self._split_partition(split_key, now)

    def grow_on_demand_capacity(self, since: float, now: float) -> None:
        """Record the load from `since` to `now`, and grow to the peaks that are `growth_seconds` old."""
        settings = self._settings
        consumed = self.get_consumed_units()
        rates = [
            (total - previous) / (now - since) / settings.scale
            for total, previous in zip(consumed, self._units_at_last_check, strict=True)
        ]
        self._units_at_last_check = consumed
        if self.is_on_demand:
            self._pending_growth.append((now + settings.growth_seconds, rates))
        while self._pending_growth and self._pending_growth[0][0] <= now:
            self.grow_to_peak(self._pending_growth.popleft()[1], now)

    def grow_to_peak(self, peak_rates: Sequence[float], now: float) -> None:
        settings = self._settings
        units = [min(settings.growth_factor * rate, settings.quota_units) for rate in peak_rates]
        self._raise_warm_throughput(units, now)

    def _raise_warm_throughput(self, units: Sequence[float], now: float) -> None:
        """Raise `warm_units` to at least `units`, and add the partitions that this requires.

        A new resource gets exactly the required number of equal hash ranges. Later, every range is halved until there
        are enough.
        """
        self.warm_units = [max(pair) for pair in zip(self.warm_units, units, strict=True)]
        required_count = max(
            math.ceil(warm / limit) for warm, limit in zip(self.warm_units, self._partition_limits, strict=True)
        )
        while self._hash_range_count < required_count:
            self._hash_range_count = 2 * self._hash_range_count or required_count
            for range_index in range(self._hash_range_count):
                self._split_partition((HASH_SPACE_SIZE * range_index // self._hash_range_count,), now)

    def _split_partition(self, split_key: Key, now: float) -> None:
        offset = bisect_right(self._start_keys, split_key)
        if self._start_keys[offset - 1] != split_key:
            self._start_keys.insert(offset, split_key)
            self.partitions.insert(offset, self._create_partition(len(self.partitions), now))

    def _create_partition(self, partition_id: int, now: float) -> Partition:
        depth = self._settings.bucket_seconds
        read, write = (TokenBucket(self._scale_rate(limit), depth, now, depth) for limit in self._partition_limits)
        return Partition(str(partition_id), (read, write))

    def _scale_rate(self, units: float) -> float:
        return units * self._settings.scale if self._settings.throttle else math.inf
