"""Finds the `duplicates` counters of a scenario that no goal or threshold checks."""

from collections.abc import Mapping

from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import Thresholds


def find_unchecked_duplicates(
    counters: Mapping[str, float], scenario: Scenario, *limits: Thresholds | None
) -> list[str]:
    """Return the `duplicates` counters that are above 0 and that none of `limits` has a limit for."""
    checked_names = {name for section in limits if section for name in section.counters}
    return [name for name in scenario.duplicates if counters.get(name) and name not in checked_names]
