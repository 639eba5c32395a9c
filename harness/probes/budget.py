"""Limits the RCU that probes consume from a table or index whose read capacity is limited."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from harness.dynamodb.messages import PROBE_LABEL, Request, Response
from harness.dynamodb.values import Json
from harness.scheduler import Task

OVER_BUDGET_ERROR = "ProbeBudgetExceeded"
"""The error code of a read that was not sent because it would exceed the budget."""

_MIN_READ_UNITS = 0.5


class ReadBudget:
    def __init__(self, units_per_second: Mapping[str, float], load_seconds: float, clock: Callable[[], float]) -> None:
        """`units_per_second` is by resource; one that is absent has no limit.

        The units for all of `load_seconds` are available from the start. The probe share spreads them over the load.
        """
        self._units_per_second = units_per_second
        self._load_seconds = load_seconds
        self._clock = clock
        self._start_time = clock()
        self._consumed_units: dict[str, float] = defaultdict(float)

    def send_read(self, resource: str, operation: str, body: Json) -> Task[Response]:
        """Send a probe's read and charge it to `resource`, or return an OVER_BUDGET_ERROR response."""
        request = Request(operation, body | {"ReturnConsumedCapacity": "INDEXES"}, PROBE_LABEL)
        if (units_per_second := self._units_per_second.get(resource)) is not None:
            now = self._clock()
            available_units = units_per_second * max(self._load_seconds, now - self._start_time)
            if self._consumed_units[resource] + _MIN_READ_UNITS > available_units:
                return Response.from_transport_error(OVER_BUDGET_ERROR, "", now, now)
            self._consumed_units[resource] += _MIN_READ_UNITS
        response: Response = yield request
        if units_per_second is None:
            return response
        self._consumed_units[resource] += max(0.0, response.consumed_units - _MIN_READ_UNITS)
        return response
