"""Handles the emulator's own operations for a load test: its start, and the true lag of its writes."""

import msgspec

from harness.dynamodb.errors import create_validation_error
from harness.dynamodb.validation.parameters import get_required
from harness.dynamodb.values import Json
from harness.emulator.model.auto_scaling import TrackingPolicy
from harness.emulator.model.catalog import TableCatalog
from harness.emulator.model.table_run import TableRun


class _StartRunRequest(msgspec.Struct, rename="pascal"):
    table_name: str
    policies: list[TrackingPolicy] = []
    demand: list[tuple[str, str, float]] | None = None
    """The resource, the direction and the units per second that the table has been serving; None for a new table."""
    has_on_demand_peak: bool = False


def start_run(catalog: TableCatalog, request: Json, now: float) -> Json:
    """Put the table into a steady state, start its auto scaling, and record its changes from `now` on."""
    try:
        parameters = msgspec.convert(request, _StartRunRequest)
    except msgspec.ValidationError as error:
        raise create_validation_error(str(error)) from None
    table = catalog.get_table(parameters.table_name, now)
    table.run = TableRun(table, parameters.policies, now)
    demand = None
    if parameters.demand is not None:
        demand = {(resource, direction): units for resource, direction, units in parameters.demand}
    table.run.set_starting_state(demand, parameters.has_on_demand_peak)
    return {}


def start_lag_recording(catalog: TableCatalog, request: Json, now: float) -> Json:
    """Record the lag of the writes from `now` on: for the index IndexName, or else for every index."""
    for index in catalog.get_table(get_required(request, "TableName", str), now).global_indexes:
        if request.get("IndexName") in (None, index.name):
            index.start_lag_recording(now)
    return {}


def describe_lag_recording(catalog: TableCatalog, request: Json, now: float) -> Json:
    """Return, by index, pairs of a lag in seconds and its count. A write that is still queued counts with its age."""
    lags = {}
    for index in catalog.get_table(get_required(request, "TableName", str), now).global_indexes:
        if (histogram := index.get_recorded_lags(now)) is not None:
            lags[index.name] = histogram.get_counts()
    return {"Indexes": lags}
