"""Defines the shares of a run's arrivals that are sampled.

They are constant during a run: a share that fell as the load rose would underrepresent the peak.
"""

from msgspec import Struct


class SamplingPlan(Struct, frozen=True):
    probe_share: float = 0.0
    """The share of arrivals that are probed, before read capacity limits it."""
    index_shares: dict[str, float] = {}
    """The probed share by index name, after the read capacity limit."""
    inspected_share: float = 0.0
    """The share of arrivals whose writes return the old item, which identifies hot keys without another request."""
    read_units_per_second: dict[str, float] = {}
    """The probes' budget, by resource; one that is absent has no limit."""


NO_PROBES = SamplingPlan()
