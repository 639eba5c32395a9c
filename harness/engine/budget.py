"""Keeps one engine's requests within its share of --max-cost.

A request is sent only if the budget covers the maximum cost of it and of all other requests in flight. That maximum
follows from the size of the largest item that the run has written or is writing. The other items of an existing table
may have any size up to DynamoDB's limit. When the response arrives, the actual cost replaces the reservation.

Measuring each item before it is sent is slow, so it starts only when the budget no longer covers requests for items
of DynamoDB's maximum size. Until then, sizes are taken from the responses.
"""

from math import ceil, inf
from typing import NamedTuple

from harness.dynamodb.capacity import MAX_PAGE_BYTES, compute_write_units
from harness.dynamodb.item_writes import ItemWrite
from harness.dynamodb.messages import SINGLE_WRITE_OPERATIONS, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.prices import Prices
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.throttles import is_throttled
from harness.dynamodb.values import Item, get_item_size
from harness.dynamodb.write_costs import (
    MAX_ITEM_UNITS,
    get_billed_actions,
    get_put_units,
    get_rejected_actions,
    get_table_units,
    get_unit_multiplier,
)
from harness.engine.cleanup_reserve import CleanupReserve
from harness.engine.item_sizes import ItemSizeBounds, get_update_size
from harness.errors import CostLimitError
from harness.measure.limits import BudgetUsage, EngineLimits

_WRITE_UNITS_PER_READ_UNIT = 4
_MAX_PAGE_READ_UNITS = (compute_write_units(MAX_PAGE_BYTES) + MAX_ITEM_UNITS) / _WRITE_UNITS_PER_READ_UNIT


class _Reservation(NamedTuple):
    """A request costs at most `fixed_dollars + dollars_per_item_unit * the largest item's write units`."""

    fixed_dollars: float
    dollars_per_item_unit: float


def _count_read_items(request: Request) -> float:
    body = request.body
    match request.operation:
        case "GetItem":
            return 1
        case "BatchGetItem":
            return sum(len(table_request["Keys"]) for table_request in body["RequestItems"].values())
        case "TransactGetItems":
            return len(body["TransactItems"])
    return float(body.get("Limit") or inf)


class RequestBudget:
    def __init__(self, limits: EngineLimits, prices: Prices, schema: TableSchema) -> None:
        self._max_dollars = limits.dollars
        self._is_existing_table = limits.is_existing_table
        self._backfill_count = limits.backfill_count
        self._schema = schema
        self._read_price = prices.get_request_cost(1, 0)
        self._write_price = prices.get_request_cost(0, 1)
        self._size_bounds = ItemSizeBounds(schema, limits.max_item_units, limits.has_other_workers)
        self._cleanup_reserve = CleanupReserve(schema)
        self._spent_dollars = 0.0
        self._is_measuring_items = limits.is_existing_table
        self._in_flight: dict[int, tuple[Request, _Reservation, int]] = {}
        """By `id(request)`: the request, its reservation, and the number of times that it is in flight."""
        self._reserved_fixed_dollars = self._reserved_dollars_per_item_unit = 0.0
        self._single_write_reservation = self._compute_write_reservation(1, 1)

    def get_usage(self) -> BudgetUsage:
        dollars = self._spent_dollars + self._cleanup_reserve.write_units * self._write_price
        return BudgetUsage(dollars, self._cleanup_reserve.write_units, self._size_bounds.max_units)

    def can_afford_put(self, item: Item) -> bool:
        """Return True if the budget covers a put of `item`, including the attribute that the ownership guard adds."""
        fixed_dollars, dollars_per_item_unit = self._single_write_reservation
        fixed_dollars += self._is_existing_table * MAX_ITEM_UNITS * self._write_price
        reservation = _Reservation(fixed_dollars, dollars_per_item_unit)
        if self._can_afford(reservation, MAX_ITEM_UNITS):
            return True
        self._start_measuring_items()
        item_units = max(
            self._size_bounds.max_units, compute_write_units(get_item_size(item)) + self._is_existing_table
        )
        return self._can_afford(reservation, item_units)

    def reserve_cleanup(self, request: Request) -> None:
        """Reserve the cost of deleting the new keys of `request`, or raise CostLimitError.

        Call this before the keys are journaled, because each is deleted even if `request` is never sent.
        """
        for action in self._get_actions(request):
            if self._cleanup_reserve.is_new_key(action):
                self._require_budget(_Reservation(MAX_ITEM_UNITS * self._write_price, 0))
                self._cleanup_reserve.add_key(action)

    def reserve_request(self, request: Request) -> None:
        """Reserve the maximum cost of `request` before it is sent. Raise CostLimitError if that exceeds the budget."""
        request_id = id(request)
        in_flight_count = 0
        if request_id in self._in_flight:
            _, reservation, in_flight_count = self._in_flight[request_id]
        elif request.operation in SINGLE_WRITE_OPERATIONS:
            reservation = self._single_write_reservation
        elif request.operation in WRITE_OPERATIONS:
            action_count = len(self._get_actions(request))
            reservation = self._compute_write_reservation(action_count, get_unit_multiplier(request))
        else:
            reservation = self._compute_read_reservation(request)
        if self._is_measuring_items or not self._can_afford(reservation, MAX_ITEM_UNITS):
            self._start_measuring_items()
            self._measure_items(request)
            self._require_budget(reservation)
        self._in_flight[request_id] = request, reservation, in_flight_count + 1
        self._reserved_fixed_dollars += reservation.fixed_dollars
        self._reserved_dollars_per_item_unit += reservation.dollars_per_item_unit

    def settle_request(self, request: Request, response: Response) -> None:
        """Replace the reservation of `request` with the cost that `response` shows."""
        _, reservation, in_flight_count = self._in_flight.pop(id(request))
        if in_flight_count > 1:
            self._in_flight[id(request)] = request, reservation, in_flight_count - 1
        self._reserved_fixed_dollars -= reservation.fixed_dollars
        self._reserved_dollars_per_item_unit -= reservation.dollars_per_item_unit
        units = response.consumed_units
        if self._backfill_count and request.operation in WRITE_OPERATIONS:
            self._spent_dollars += self._backfill_count * get_table_units(response) * self._write_price
        if units and request.operation in SINGLE_WRITE_OPERATIONS and not self._is_measuring_items:
            self._spent_dollars += units * self._write_price
            if (item_units := ceil(get_table_units(response))) > self._size_bounds.initial_units:
                self._size_bounds.record_size(self._get_actions(request)[0], item_units)
            return
        if not self._is_measuring_items:
            self._measure_items(request)
        actions = self._get_actions(request)
        for action in actions:
            self._size_bounds.end_write(action)
        if units:
            self._spent_dollars += units * (self._write_price if actions else self._read_price)
            if actions and request.operation != "BatchWriteItem":
                table_units = ceil(get_table_units(response) / get_unit_multiplier(request))
                self._record_accepted_write(actions, table_units, response)
        elif response.error and is_throttled(response):
            pass
        elif actions and response.status == 400:
            self._charge_rejected_write(request, response)
        else:
            self._charge_indeterminate_request(reservation, actions, response)

    def _get_actions(self, request: Request) -> list[ItemWrite]:
        return get_billed_actions(request, self._schema.name) if request.operation in WRITE_OPERATIONS else []

    def _measure_items(self, request: Request) -> None:
        for action in self._get_actions(request):
            self._size_bounds.begin_write(action)

    def _start_measuring_items(self) -> None:
        if not self._is_measuring_items:
            self._is_measuring_items = True
            for request, _, in_flight_count in self._in_flight.values():
                for _ in range(in_flight_count):
                    self._measure_items(request)

    def _compute_write_reservation(self, action_count: int, multiplier: int) -> _Reservation:
        # A key change is two index writes. On an existing table, the item's cleanup costs one write in each resource.
        index_count = len(self._schema.indexes)
        writes_per_action = multiplier * (1 + self._backfill_count) + 2 * index_count
        writes_per_action += self._is_existing_table * (1 + index_count)
        return _Reservation(
            self._is_existing_table * action_count * multiplier * MAX_ITEM_UNITS * self._write_price,
            action_count * writes_per_action * self._write_price,
        )

    def _compute_read_reservation(self, request: Request) -> _Reservation:
        item_count = _count_read_items(request)
        price = self._read_price * get_unit_multiplier(request)
        rounding_units = item_count
        if request.operation in ("Query", "Scan"):
            if not request.body.get("ConsistentRead"):
                price /= 2
            rounding_units = 1
            item_units = MAX_ITEM_UNITS if self._is_existing_table else self._size_bounds.max_units
            if item_count * item_units / _WRITE_UNITS_PER_READ_UNIT > _MAX_PAGE_READ_UNITS:
                return _Reservation(_MAX_PAGE_READ_UNITS * price, 0)
        dollars_per_item_unit = item_count * price / _WRITE_UNITS_PER_READ_UNIT
        if self._is_existing_table:
            return _Reservation(rounding_units * price + dollars_per_item_unit * MAX_ITEM_UNITS, 0)
        return _Reservation(rounding_units * price, dollars_per_item_unit)

    def _can_afford(self, reservation: _Reservation, item_units: int) -> bool:
        dollars = self._spent_dollars + self._cleanup_reserve.write_units * self._write_price
        dollars += self._reserved_fixed_dollars + reservation.fixed_dollars
        dollars += (self._reserved_dollars_per_item_unit + reservation.dollars_per_item_unit) * item_units
        return dollars <= self._max_dollars

    def _require_budget(self, reservation: _Reservation) -> None:
        if not self._can_afford(reservation, self._size_bounds.max_units):
            raise CostLimitError("one more request could exceed --max-cost")

    def _record_accepted_write(self, actions: list[ItemWrite], table_units: int, response: Response) -> None:
        """Record the item sizes that follow from `table_units`: the WCU of all `actions`, without the multiplier."""
        if len(actions) == 1 or table_units <= len(actions):
            unit_bounds = [max(1, table_units // len(actions))] * len(actions)
        else:
            # Each action cost at least its minimum, so none can have cost more than that and the remainder.
            min_units = [get_put_units(action) for action in actions]
            unit_bounds = [units + max(0, table_units - sum(min_units)) for units in min_units]
        for action, units in zip(actions, unit_bounds, strict=True):
            if action.action != "ConditionCheck":
                self._size_bounds.record_size(action, units)
            if self._is_existing_table:
                item_units = get_put_units(action) if action.action == "Put" else units
                self._cleanup_reserve.record_accepted_write(action, item_units, response)

    def _charge_indeterminate_request(
        self, reservation: _Reservation, actions: list[ItemWrite], response: Response
    ) -> None:
        """Charge all of `reservation`, because the request may have been executed at an unknown cost."""
        size_bounds = self._size_bounds
        self._spent_dollars += reservation.fixed_dollars + reservation.dollars_per_item_unit * size_bounds.max_units
        for action in actions:
            if action.action == "Update":
                added_units = compute_write_units(get_update_size(action))
                size_bounds.record_size(action, size_bounds.get_max_units(action) + added_units)
            if self._is_existing_table:
                self._cleanup_reserve.record_indeterminate_write(action, size_bounds.max_units, response)

    def _charge_rejected_write(self, request: Request, response: Response) -> None:
        for action, stored_units in get_rejected_actions(request, response, self._schema.name):
            if stored_units is None:
                stored_units = MAX_ITEM_UNITS if self._is_existing_table else self._size_bounds.get_max_units(action)
            elif self._is_existing_table:
                self._cleanup_reserve.record_rejected_write(action, stored_units, response)
            else:
                self._size_bounds.record_size(action, stored_units)
            # AWS charges the size that the write would have given the item, if that is larger.
            update_units = get_update_size(action) // 1024 if action.action == "Update" else 0
            units = max(stored_units + update_units, get_put_units(action))
            self._spent_dollars += units * get_unit_multiplier(request) * self._write_price
