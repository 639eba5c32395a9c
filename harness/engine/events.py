"""Sends a scenario's UpdateTable events at their times, and follows each until it is complete."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from harness.dynamodb.messages import Request, Response
from harness.dynamodb.throttles import BASE_TABLE, is_transient_failure
from harness.dynamodb.throughput import get_resources_by_name
from harness.dynamodb.values import Json
from harness.measure.aggregator import MetricsAggregator
from harness.measure.capacity_history import EventOutcome
from harness.scenario.model.capacity import TableUpdate
from harness.scenario.model.scenario import Scenario
from harness.scheduler import Scheduler, Task

PROBE_GRACE_SECONDS = 2.5
"""The time from the notice that an index will be dropped until workers stop reading it. No probe starts in it."""
# The notice also leaves time for the reads in flight.
_DROP_NOTICE_SECONDS = PROBE_GRACE_SECONDS + 0.5
_POLL_SECONDS = 1.0
_MAX_TRANSIENT_ERRORS = 5


def _is_applied(update: TableUpdate, description: Json) -> bool:
    """Return True if `description`, from DescribeTable, shows `update` in effect, apart from building an index."""
    resources = get_resources_by_name(description)
    if description.get("TableStatus") != "ACTIVE" or resources.keys() & update.deleted_index_names:
        return False
    updated_names = [change.Update.IndexName for change in update.GlobalSecondaryIndexUpdates if change.Update]
    for name in (BASE_TABLE, *updated_names):
        resource = resources.get(name, {})
        if "UPDATING" in (resource.get("IndexStatus"), resource.get("WarmThroughput", {}).get("Status")):
            return False
    return all(index.IndexName in resources for index in update.created_indexes)


def _is_built(index_name: str, description: Json) -> bool:
    index = get_resources_by_name(description).get(index_name)
    return index is not None and index.get("IndexStatus", "ACTIVE") == "ACTIVE"


class EventRunner:
    """Keeps `aggregator.event_outcomes` up to date, and adds a problem if the target rejects an event.

    `table_name` must be a disposable table. `on_index_change` receives the name of an index and True once it has been
    built, or False just before it is dropped. Halting `scheduler` ends the runner.
    """

    def __init__(
        self,
        scenario: Scenario,
        table_name: str,
        scheduler: Scheduler,
        aggregator: MetricsAggregator,
        on_index_change: Callable[[str, bool], None],
    ) -> None:
        self._events = scenario.events
        self._table_name = table_name
        self._scheduler = scheduler
        self._aggregator = aggregator
        self._on_index_change = on_index_change
        self._start_time = 0.0
        self._is_building_index = False

    def start(self, load_start_time: float) -> None:
        self._start_time = load_start_time
        self._aggregator.event_outcomes = [
            EventOutcome(event.at, event.update_table.to_dict()) for event in self._events
        ]
        self._scheduler.spawn(self._send_events())

    def _get_elapsed_seconds(self) -> float:
        return self._scheduler.clock() - self._start_time

    def _record_time(self, event_index: int, field_name: str) -> None:
        outcomes = self._aggregator.event_outcomes
        outcomes[event_index] = replace(outcomes[event_index], **{field_name: round(self._get_elapsed_seconds(), 2)})

    def _send_events(self) -> Task[None]:
        """Send each event once the previous one is in effect, so that their order is that of the table's states."""
        for event_index, event in enumerate(self._events):
            update = event.update_table
            notice_seconds = _DROP_NOTICE_SECONDS if update.deleted_index_names else 0.0
            yield max(0.0, event.at - notice_seconds - self._get_elapsed_seconds())
            # DynamoDB creates or deletes one index at a time.
            while self._is_building_index and (update.created_indexes or update.deleted_index_names):
                yield _POLL_SECONDS
            for name in update.deleted_index_names:
                self._on_index_change(name, False)
                yield notice_seconds
            response = yield from self._send_update(update)
            if response.error:
                text = f"the event at {event.at:g} s failed, so the run was aborted: {response.error_description}"
                self._aggregator.add_problem("event_failed", text)
                return
            self._record_time(event_index, "sent_at")
            description = yield from self._poll_table(partial(_is_applied, update))
            if update.created_indexes:
                self._is_building_index = True
                self._scheduler.spawn(
                    self._wait_for_index(event_index, update.created_indexes[0].IndexName, description)
                )
            else:
                self._record_time(event_index, "completed_at")

    def _send_update(self, update: TableUpdate) -> Task[Response]:
        """Send `update`, and repeat it while the table is busy or the error is transient."""
        transient_count = 0
        while True:
            response: Response = yield Request("UpdateTable", update.to_request(self._table_name))
            is_transient = is_transient_failure(response)
            transient_count += is_transient
            is_busy = response.error == "ResourceInUseException"
            if not (is_busy or (is_transient and transient_count < _MAX_TRANSIENT_ERRORS)):
                return response
            yield _POLL_SECONDS

    def _poll_table(self, is_done: Callable[[Json], bool]) -> Task[Json]:
        """Return the first description of the table for which `is_done` is True."""
        while True:
            # DescribeTable is eventually consistent, so an immediate request could show the earlier state.
            yield _POLL_SECONDS
            response: Response = yield Request("DescribeTable", {"TableName": self._table_name})
            description: Json = response.body.get("Table", {})
            if not response.error and is_done(description):
                return description

    def _wait_for_index(self, event_index: int, index_name: str, description: Json) -> Task[None]:
        if not _is_built(index_name, description):
            yield from self._poll_table(partial(_is_built, index_name))
        self._record_time(event_index, "completed_at")
        self._is_building_index = False
        self._on_index_change(index_name, True)
