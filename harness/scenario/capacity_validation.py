"""Checks a scenario's events and auto scaling against its table, so that none can fail in the middle of a run."""

from collections.abc import Iterator

from harness.dynamodb.decrease_quota import DecreaseQuota
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.prices import is_on_demand
from harness.dynamodb.table_updates import apply_table_update, list_index_updates, validate_throughput_change
from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import get_resources_by_name, get_warm_levels, validate_warm_update
from harness.dynamodb.values import Json
from harness.errors import ConfigurationError, format_suggestion
from harness.scenario.flow_analysis import find_steps
from harness.scenario.model.capacity import TableEvent
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import PagedReadSpec


def validate_capacity_changes(scenario: Scenario) -> None:
    """Raise ScenarioLineError for an invalid event or auto scaling policy. The table itself must be valid."""
    definitions = [scenario.table.to_definition()]
    quota = DecreaseQuota()
    for event in _iter_ordered_events(scenario):
        try:
            definitions.append(_apply_event(scenario, event, definitions))
            if not scenario.has_auto_scaling:
                quota.charge_update(definitions[-2], definitions[-1], event.at)
        except DynamoError as error:
            raise event.update_table.create_error(f"DynamoDB would reject this UpdateTable: {error.message}") from None
    _validate_policies(scenario, definitions)
    _validate_flow_reads(scenario, definitions)


def validate_target(scenario: Scenario, *, is_embedded_emulator: bool, is_existing_table: bool) -> None:
    """Raise ConfigurationError if a live run cannot carry out the events or the auto scaling of `scenario`."""
    if is_existing_table:
        if scenario.events:
            raise ConfigurationError(
                f"{scenario.path}:{scenario.events[0].line}: events never change an existing table; omit --table to "
                "run them on a disposable one, or add a design with `events: null`"
            )
    elif scenario.auto_scaling and scenario.has_auto_scaling and not is_embedded_emulator:
        raise ConfigurationError(
            f"{scenario.path}:{scenario.auto_scaling.line}: auto_scaling runs only in a simulation or on the embedded "
            "emulator; omit -H, add a design with `auto_scaling: null` and events that set the capacity, or use "
            "--table with a table that has its own policies"
        )


def _iter_ordered_events(scenario: Scenario) -> Iterator[TableEvent]:
    previous_time = 0.0
    load_seconds = scenario.load_profile.seconds
    for event in scenario.events:
        if event.at < previous_time:
            raise event.create_error(f"events must be in order of time, but {event.at:g}s follows {previous_time:g}s")
        if event.at >= load_seconds > 0:
            raise event.create_error(
                f"the event at {event.at:g}s is not within the load, which lasts {load_seconds:g}s"
            )
        previous_time = event.at
        yield event


def _apply_event(scenario: Scenario, event: TableEvent, definitions: list[Json]) -> Json:
    """Return the table after `event`. `definitions` are its earlier states."""
    update = event.update_table
    request = update.to_request(scenario.table.TableName)
    definition = apply_table_update(definitions[-1], request)
    # Under auto scaling, the capacity at the time of the event is not known.
    if not (scenario.auto_scaling and scenario.auto_scaling.table):
        validate_throughput_change(definitions[-1], request)
    warm_levels = get_warm_levels(definitions)
    for change in (request, *list_index_updates(request, "Update")):
        validate_warm_update(change, warm_levels[change.get("IndexName", BASE_TABLE)])
    defined_names = {attribute.AttributeName for attribute in update.AttributeDefinitions}
    for index in update.created_indexes:
        if index.IndexName in warm_levels:
            raise index.create_error(f"an earlier event drops an index {index.IndexName}; give this one another name")
        if missing_names := [key.AttributeName for key in index.KeySchema if key.AttributeName not in defined_names]:
            raise index.create_error(
                f"UpdateTable needs every key of {index.IndexName} in its own AttributeDefinitions; "
                f"add {', '.join(missing_names)}"
            )
    return definition


def _validate_policies(scenario: Scenario, definitions: list[Json]) -> None:
    auto_scaling = scenario.auto_scaling
    if not (auto_scaling and scenario.has_auto_scaling):
        return
    if all(map(is_on_demand, definitions)):
        raise auto_scaling.create_error(
            "auto_scaling needs a provisioned table; give the table ProvisionedThroughput, or remove auto_scaling"
        )
    for name, scaling in auto_scaling.indexes.items():
        if name not in scenario.index_names:
            suggestion = format_suggestion(name, scenario.index_names)
            raise scaling.create_error(f"auto_scaling: the table has no global index {name!r}; {suggestion}")


def _validate_flow_reads(scenario: Scenario, definitions: list[Json]) -> None:
    """Reject a flow that reads an index which does not exist throughout. Such requests would make the run invalid."""
    temporary_names = {
        name for definition in definitions for name in scenario.index_names - get_resources_by_name(definition).keys()
    }
    for read in find_steps(scenario, PagedReadSpec):
        if read.index in temporary_names:
            raise read.create_error(
                f"a step cannot read {read.index}, which an event adds or drops; "
                "use a reader, which reads only while the index is active"
            )
