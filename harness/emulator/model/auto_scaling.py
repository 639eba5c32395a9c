"""Models target tracking for one direction of one table or index.

Auto scaling sees only consumed capacity, so it does not know of throttled demand and climbs a large spike in steps.
"""

from collections import deque
from math import ceil
from typing import Annotated

import msgspec

from harness.emulator.settings import Settings

_SCALE_UP_PERIODS = 2
_SCALE_DOWN_PERIODS = 15


class TrackingPolicy(msgspec.Struct, frozen=True):
    resource: str
    direction: str
    min_capacity: Annotated[int, msgspec.Meta(ge=1)]
    max_capacity: Annotated[int, msgspec.Meta(ge=1)]
    target_utilization: Annotated[float, msgspec.Meta(ge=0.2, le=0.9)]


class TargetTracker:
    """Chooses capacity from consumption. Both are in units per second, before the setting `scale` applies."""

    def __init__(self, policy: TrackingPolicy, settings: Settings) -> None:
        self.policy = policy
        self.pending_capacities: deque[int] = deque()
        """The capacities that were requested and have not taken effect, oldest first."""
        self._settings = settings
        self._recent_rates: deque[float] = deque(maxlen=_SCALE_UP_PERIODS)
        self._low_period_count = 0
        self._capacity = 0

    def clamp_capacity(self, capacity: int) -> int:
        return min(max(capacity, self.policy.min_capacity), self.policy.max_capacity, self._settings.quota_units)

    def compute_target_capacity(self, rate: float) -> int:
        return self.clamp_capacity(ceil(round(rate / self.policy.target_utilization, 6)))

    def evaluate_period(self, rate: float, capacity: int) -> int | None:
        """Return the capacity to request after a period that consumed `rate` out of `capacity`, or None."""
        settings, target = self._settings, self.policy.target_utilization
        if capacity != self._capacity:
            self._capacity = capacity
            self._low_period_count = 0
        self._recent_rates.append(rate)
        is_low = rate < (target - settings.scale_down_gap) * capacity
        self._low_period_count = self._low_period_count + 1 if is_low else 0

        desired_capacity = self.compute_target_capacity(rate)
        margin = 1 + settings.scale_up_margin
        if len(self._recent_rates) == _SCALE_UP_PERIODS and min(self._recent_rates) > target * capacity * margin:
            # As during a scale-out cooldown, only a larger step can follow one that is pending.
            latest_capacity = max([capacity, *self.pending_capacities])
            is_larger = desired_capacity > latest_capacity and rate > target * latest_capacity * margin
            return desired_capacity if is_larger else None
        if self._low_period_count >= _SCALE_DOWN_PERIODS and desired_capacity < capacity:
            return None if self.pending_capacities else desired_capacity
        return None
