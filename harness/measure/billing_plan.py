"""Bounds what a scenario's table is billed apart from its requests, before it is known when its events take effect."""

from itertools import accumulate, count
from math import ceil, floor, inf

from harness.dynamodb.prices import is_on_demand
from harness.dynamodb.throughput import get_provisioned_units
from harness.measure.cost import SECONDS_PER_HOUR
from harness.scenario.model.scenario import Scenario

TEARDOWN_SECONDS = 60
"""The time reserved for the last responses, saving the result and deleting the table."""
MAX_UPDATE_SECONDS = 600
"""An assumption. The slowest update is warming, and raising warm throughput has been measured at up to 514 s."""


def count_billed_hours(table_seconds: float) -> int:
    """Return the hours billed for a table that exists for `table_seconds`. A started hour counts in full."""
    return max(1, ceil(table_seconds / SECONDS_PER_HOUR))


class BillingPlan:
    """An increase counts from the time of its event. A decrease never counts, because it may be delayed or refused.

    In the methods, `load_offset` is the time in seconds from the creation of the table to the start of the load.
    """

    def __init__(self, scenario: Scenario) -> None:
        prices = scenario.effective_prices
        definitions = scenario.get_table_definitions()
        self.has_on_demand_period = any(map(is_on_demand, definitions))
        self.has_provisioned_period = not all(map(is_on_demand, definitions))
        self.warm_throughput_dollars = prices.get_warm_throughput_cost(*definitions)
        self.pending_update_seconds = MAX_UPDATE_SECONDS if scenario.events else 0
        """The time for which an event can delay the deletion of the table."""
        self.backfill_count = len(scenario.added_indexes)
        max_units = {key: policy.max_capacity for key, policy in scenario.scaling_policies.items()}
        hourly_costs = [
            prices.get_hourly_cost({key: max(units, max_units.get(key, 0)) for key, units in by_key.items() if units})
            for by_key in map(get_provisioned_units, definitions)
        ]
        event_times = [-inf, *(event.at for event in scenario.events)]
        self._hourly_steps = list(zip(event_times, accumulate(hourly_costs, max), strict=True))

    def get_capacity_cost(self, table_seconds: float, load_offset: float) -> float:
        return sum(self._get_hour_cost(hour, load_offset) for hour in range(count_billed_hours(table_seconds)))

    def count_affordable_hours(self, dollars: float, load_offset: float) -> float:
        """Return the number of whole hours that `dollars` pay for, which is infinite if capacity is free."""
        final_cost = self._hourly_steps[-1][1]
        for hour in count():
            hour_cost = self._get_hour_cost(hour, load_offset)
            if hour_cost == final_cost:
                return hour + floor(dollars / hour_cost + 1e-9) if hour_cost else inf
            dollars -= hour_cost
            if dollars < -1e-9:
                break
        return hour

    def _get_hour_cost(self, hour: int, load_offset: float) -> float:
        end_time = (hour + 1) * SECONDS_PER_HOUR - load_offset
        return max(hourly_cost for time, hourly_cost in self._hourly_steps if time < end_time)
