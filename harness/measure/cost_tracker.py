"""Tracks the cost of a run from the creation of its table to its deletion, and divides --max-cost among its phases."""

from collections.abc import Callable, Iterable
from math import inf

from msgspec.structs import replace

from harness.dynamodb.prices import Prices
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import get_provisioned_units
from harness.errors import CostLimitError
from harness.measure.aggregator import MetricsAggregator
from harness.measure.billing_plan import TEARDOWN_SECONDS, BillingPlan, count_billed_hours
from harness.measure.capacity_history import CapacityHistory
from harness.measure.cost import (
    SECONDS_PER_HOUR,
    CostBreakdown,
    compute_backfill_cost,
    compute_on_demand_cost,
    compute_warming_cost,
)
from harness.measure.counters import Counters
from harness.measure.limits import BudgetUsage, EngineLimits
from harness.scenario.model.scenario import Scenario

HOUR_LIMIT_MESSAGE = "another provisioned hour would exceed --max-cost"


def _compute_request_cost(counters: Counters, prices: Prices) -> float:
    return prices.get_request_cost(counters.get_consumed_units("read"), counters.get_consumed_units("write"))


class CostTracker:
    """Tracks one run's cost. Construct it just before the table is created, when the provisioned hours start."""

    def __init__(
        self,
        scenario: Scenario,
        clock: Callable[[], float],
        max_cost: float | None = None,
        *,
        is_existing_table: bool = False,
        max_throttle_count: int | None = None,
        max_item_units: int = 1,
        estimate: CostBreakdown | None = None,
    ) -> None:
        """`max_item_units` is the size, in WCU, of the largest item that the flows are expected to write.

        If an event switches the billing mode, hours and requests each get their `estimate` and half the rest.
        """
        self._scenario = scenario
        self._clock = clock
        self._start_time = clock()
        self._load_start_time: float | None = None
        self._prices = scenario.effective_prices
        self._plan = plan = BillingPlan(scenario)
        available_dollars = inf if max_cost is None else max_cost - plan.warm_throughput_dollars
        self._capacity_dollars = available_dollars
        self._remaining_dollars = available_dollars if plan.has_on_demand_period else inf
        if max_cost is not None and plan.has_on_demand_period and plan.has_provisioned_period:
            estimate = estimate or CostBreakdown(warm_throughput=plan.warm_throughput_dollars)
            self._capacity_dollars = estimate.provisioned_hours + (max_cost - estimate.total) / 2
            self._remaining_dollars -= self._capacity_dollars
        self._has_deadline = max_cost is not None and plan.has_provisioned_period
        self._is_existing_table = is_existing_table
        self._max_throttle_count = max_throttle_count
        self._max_item_units = 1
        self._expected_item_units = max_item_units
        self._cleanup_units = 0.0
        self._preload_counters = Counters()
        self._aggregator = MetricsAggregator()
        self._duplicate_scan_counters = Counters()

    @property
    def mean_preloaded_units(self) -> float:
        item_count = self._preload_counters.writes.get("accepted", 0)
        if not item_count:
            return 1.0
        return max(1.0, self._preload_counters.get_consumed_units("write", BASE_TABLE) / item_count)

    def check_deadline(self) -> None:
        """Raise CostLimitError if the table must be deleted now to keep its provisioned hours within `max_cost`."""
        if self._get_remaining_seconds() < 0:
            raise CostLimitError(HOUR_LIMIT_MESSAGE)

    def get_limits(self, worker_count: int = 1) -> EngineLimits:
        """Return the limits of each of the `worker_count` engines of the phase that begins now."""
        return EngineLimits(
            dollars=self._remaining_dollars / worker_count,
            seconds=self._get_remaining_seconds(),
            throttle_count=self._max_throttle_count and self._max_throttle_count // worker_count,
            is_existing_table=self._is_existing_table,
            backfill_count=self._plan.backfill_count,
            has_other_workers=worker_count > 1,
            # A single engine sees every item that is written after the preload.
            max_item_units=max(self._max_item_units, self._expected_item_units if worker_count > 1 else 1),
        )

    def add_preload(self, counters: Counters, usage: BudgetUsage) -> None:
        self._preload_counters = counters
        self._add_usages([usage])

    def start_load(self) -> None:
        """Record that the times of the scenario's events count from now."""
        self._load_start_time = self._clock()

    def add_load(self, aggregator: MetricsAggregator) -> None:
        self._aggregator = aggregator
        self._add_usages(aggregator.budget_usages.values())

    def add_duplicate_scan(self, counters: Counters, usage: BudgetUsage) -> None:
        self._duplicate_scan_counters = counters
        self._add_usages([usage])

    def get_cost(self) -> CostBreakdown:
        """Return the cost so far, including an upper bound on the cleanup of an existing table."""
        prices, scenario, aggregator = self._prices, self._scenario, self._aggregator
        history = aggregator.get_capacity_history(scenario)
        preload_units = self._preload_counters.get_consumed_units("write", BASE_TABLE)
        cost = replace(
            compute_on_demand_cost(aggregator, history, prices),
            provisioned_hours=self._compute_hours_cost(history),
            warm_throughput=compute_warming_cost(aggregator, scenario),
            backfill=compute_backfill_cost(aggregator, history, scenario, preload_units),
        )
        if not any(history.initial_units.values()):
            cost = replace(cost, preload=_compute_request_cost(self._preload_counters, prices))
        if not any(history.get_final_units().values()):
            scan_dollars = _compute_request_cost(self._duplicate_scan_counters, prices)
            cost = replace(cost, cleanup=scan_dollars + prices.get_request_cost(0, self._cleanup_units))
        return cost

    def _compute_hours_cost(self, history: CapacityHistory) -> float:
        """Return the cost of each started hour, at the highest capacity that the table had in it."""
        prices = self._prices
        hour_costs = []
        for hour in range(count_billed_hours(self._clock() - self._start_time)):
            start = hour * SECONDS_PER_HOUR - self._get_load_offset()
            periods = history.iter_periods(start, start + SECONDS_PER_HOUR)
            hour_costs.append(max(prices.get_hourly_cost(units) for _, _, units in periods))
        # An update that is still pending takes effect before the table can be deleted.
        updated_definitions = self._scenario.get_table_definitions()[1:]
        for outcome, definition in zip(self._aggregator.event_outcomes, updated_definitions, strict=False):
            if outcome.sent_at is not None and outcome.completed_at is None:
                hour_costs[-1] = max(hour_costs[-1], prices.get_hourly_cost(get_provisioned_units(definition)))
        return sum(hour_costs)

    def _get_load_offset(self) -> float:
        """Return the seconds from the table's creation to the start of the load, which is at the earliest now."""
        return (self._clock() if self._load_start_time is None else self._load_start_time) - self._start_time

    def _get_remaining_seconds(self) -> float:
        """Return the time until the table must be deleted to keep its provisioned hours within `max_cost`."""
        if not self._has_deadline:
            return inf
        hours = self._plan.count_affordable_hours(self._capacity_dollars, self._get_load_offset())
        reserved_seconds = TEARDOWN_SECONDS + self._plan.pending_update_seconds
        return self._start_time + hours * SECONDS_PER_HOUR - reserved_seconds - self._clock()

    def _add_usages(self, usages: Iterable[BudgetUsage]) -> None:
        for usage in usages:
            self._remaining_dollars -= usage.dollars
            self._cleanup_units += usage.cleanup_units
            self._max_item_units = max(self._max_item_units, usage.max_item_units)
