"""Stores the item histories of one worker, within a memory limit."""

from collections import OrderedDict
from typing import Any

from harness.dynamodb.values import get_item_size
from harness.probes.history import ItemHistory

type ItemIdentity = tuple[Any, ...]

_MAX_BYTES = 128 * 2**20
_OVERHEAD_BYTES_PER_INDEX = 2500


class HistoryStore:
    def __init__(self, retention_seconds: float) -> None:
        self.histories: dict[ItemIdentity, ItemHistory] = {}
        self._retention_seconds = retention_seconds
        self._idle_histories: OrderedDict[ItemIdentity, tuple[float, int]] = OrderedDict()
        """The release time and size in bytes of each history that is not in use, oldest first."""
        self._idle_bytes = 0

    def acquire_history(self, history: ItemHistory) -> None:
        self.histories[history.identity] = history
        self._idle_bytes -= self._idle_histories.pop(history.identity, (0, 0))[1]

    def release_history(self, history: ItemHistory, now: float, should_retain: bool) -> None:
        """If `history` is not in use, drop it now or, with `should_retain`, after the retention time."""
        if (
            history.is_in_use
            or history.identity in self._idle_histories
            or self.histories.get(history.identity) is not history
        ):
            return
        if not should_retain:
            del self.histories[history.identity]
            return
        size_bytes = 2 * get_item_size(history.item or {}) + _OVERHEAD_BYTES_PER_INDEX * (1 + len(history.entries))
        self._idle_histories[history.identity] = now, size_bytes
        self._idle_bytes += size_bytes
        while (
            self._idle_bytes > _MAX_BYTES
            or next(iter(self._idle_histories.values()))[0] < now - self._retention_seconds
        ):
            identity, (_, size_bytes) = self._idle_histories.popitem(last=False)
            self._idle_bytes -= size_bytes
            del self.histories[identity]
