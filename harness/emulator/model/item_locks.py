"""Tracks the items that write transactions hold."""

from collections import OrderedDict

from harness.emulator.model.keyspace import Key


class ItemLocks:
    def __init__(self) -> None:
        self.release_times: OrderedDict[Key, float] = OrderedDict()
        """In ascending order, because every transaction holds its items equally long."""

    def is_locked(self, key: Key, now: float) -> bool:
        release_times = self.release_times
        while release_times and next(iter(release_times.values())) <= now:
            release_times.popitem(last=False)
        return key in release_times

    def lock_item(self, key: Key, release_time: float) -> None:
        """Hold the item with `key`, which must not be locked, until `release_time`."""
        self.release_times[key] = release_time
