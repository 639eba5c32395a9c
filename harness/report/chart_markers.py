"""Build the markers of a run's time charts: scaling steps, events and partition splits."""

from collections import defaultdict
from collections.abc import Iterator

from harness.dynamodb.throttles import BASE_TABLE
from harness.measure.capacity_history import CapacityChange, ChangeCause, EventOutcome
from harness.report.capacity_text import describe_changes, describe_event_update
from harness.report.formatting import format_duration
from harness.report.svg import ChartMarker, MarkerKind
from harness.results.run import Result
from harness.scenario.model.capacity import TableUpdate

_KINDS_BY_CAUSE: dict[ChangeCause, MarkerKind] = {
    "auto_scaling": "scaling",
    "event": "event",
    "split": "split",
    "growth": "growth",
}


def _build_marker(time: float, kind: MarkerKind, text: str) -> ChartMarker:
    return ChartMarker(time, kind, f"{format_duration(time)}: {text}")


def _iter_change_markers(changes: list[CapacityChange]) -> Iterator[ChartMarker]:
    """Yield one marker for all of `changes` that have the same time, cause and resource."""
    groups = defaultdict(list)
    for change in changes:
        groups[change.time, change.cause, change.resource].append(change)
    for (time, cause, _), group in groups.items():
        yield _build_marker(time, _KINDS_BY_CAUSE[cause], describe_changes(*group))


def _iter_event_markers(outcome: EventOutcome) -> Iterator[ChartMarker]:
    for time, state in ((outcome.sent_at, "sent"), (outcome.completed_at, "complete")):
        if time is not None:
            yield _build_marker(time, "event", f"UpdateTable {state} ({describe_event_update(outcome)})")


def _affects_resource(outcome: EventOutcome, resource: str) -> bool:
    """Return True if the event names `resource` or switches the billing mode. Every event can affect the table."""
    update = TableUpdate.model_validate(outcome.update_table)
    actions = (action.Create or action.Update or action.Delete for action in update.GlobalSecondaryIndexUpdates)
    index_names = [action.IndexName for action in actions if action]
    return bool(update.BillingMode) or resource in (BASE_TABLE, *index_names)


def list_event_markers(result: Result) -> list[ChartMarker]:
    return [marker for outcome in result.events for marker in _iter_event_markers(outcome)]


def list_resource_markers(result: Result, resource: str, direction: str) -> list[ChartMarker]:
    """Return the markers of the events, capacity changes and splits that concern `direction` of `resource`."""
    events = [outcome for outcome in result.events if _affects_resource(outcome, resource)]
    changes = [
        change
        for change in result.capacity_changes
        if change.resource == resource and change.quantity in (direction, "partitions")
    ]
    return [
        *(marker for outcome in events for marker in _iter_event_markers(outcome)),
        *_iter_change_markers(changes),
    ]


def list_all_markers(result: Result) -> list[ChartMarker]:
    markers = [*list_event_markers(result), *_iter_change_markers(result.capacity_changes)]
    return sorted(markers, key=lambda marker: marker.time)
