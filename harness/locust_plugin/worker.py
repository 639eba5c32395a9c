"""Send one process's share of a run's load, as the coordinator commands, and reply with a snapshot every second."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import gevent
from gevent.event import Event
from locust.runners import WorkerRunner

from harness.aws.endpoint import Endpoint, create_embedded_endpoint, resolve_endpoint
from harness.aws.journal import Journal, JournalHeader, find_table_arn, get_journal_directory_id
from harness.aws.journal_cleanup import delete_journaled_items
from harness.aws.write_guard import OwnershipGuard
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.schema import TableSchema
from harness.engine.engine import Engine
from harness.errors import EndpointError, HarnessError
from harness.locust_plugin import messages
from harness.locust_plugin.gevent_driver import GeventDriver
from harness.locust_plugin.stats_forwarder import StatsForwarder
from harness.measure import histogram
from harness.measure.counters import IntervalSnapshot
from harness.options import MAX_DURATION_SECONDS
from harness.scenario.model.scenario import Scenario
from harness.scheduler import Task

_DELAY_SAMPLE_INTERVAL_SECONDS = 0.0073
# An idle event loop rounds its sleeps up to whole milliseconds; that delays timers but not responses.
_TIMER_ROUNDING_SECONDS = 0.001
_MAX_FAILING_SECONDS = 3
_ENGINE_START_TIMEOUT_SECONDS = 60
_PROBE_DRAIN_TIMEOUT_SECONDS = 5


@contextmanager
def open_write_guard(journal_header: JournalHeader | None, scenario: Scenario) -> Iterator[OwnershipGuard | None]:
    """Yield the guard for an existing table, with a new journal. Yield None if `journal_header` is None."""
    if journal_header is None:
        yield None
        return
    with closing(Journal.create(journal_header)) as journal:
        schema = TableSchema.parse(scenario.table.to_definition())
        yield OwnershipGuard(schema, journal_header.run, journal.append_key)


class LoadWorker:
    def __init__(
        self, command: messages.Prepare, environment: Any, send_reply: Callable[[messages.WorkerReply], None]
    ) -> None:
        self.prepare_command = command
        self.engine: Engine | None = None
        self.started = Event()
        """Set when `engine` is running."""
        self.test_started = Event()
        """Set when Locust has fired `test_start` in this process."""
        self.is_stopping = False
        self._environment = environment
        self._send_reply = send_reply
        self._failing_seconds = 0
        self._start_or_stop_requested = Event()
        self._start_command: messages.Start | None = None
        self._endpoint: Endpoint | None = None
        self._greenlet = gevent.Greenlet(self._run_load)

    def start(self) -> None:
        """Connect to the endpoint in a new greenlet, reply with `Ready`, and wait for `start_load` or `stop`."""
        self._greenlet.start()

    def start_load(self, command: messages.Start) -> None:
        self._start_command = command
        self._start_or_stop_requested.set()

    def set_index_active(self, command: messages.SetIndexActive) -> None:
        # An event at the very start of the load can precede the engine.
        if self.started.wait(_ENGINE_START_TIMEOUT_SECONDS) and self.engine:
            self.engine.set_index_active(command.index_name, command.is_active)

    def stop(self) -> None:
        self.is_stopping = True
        self._start_or_stop_requested.set()
        if self.engine:
            # A stop is the normal end of an open-ended run, so its pending probes get time to finish.
            drain_seconds = _PROBE_DRAIN_TIMEOUT_SECONDS if self.prepare_command.is_open_ended else 0
            gevent.spawn_later(drain_seconds, self.engine.scheduler.halt)

    def shut_down(self) -> None:
        """Stop without a command from the coordinator, and wait until the final snapshot is sent."""
        if self.engine and not (self.is_stopping or self.engine.is_finished):
            self.engine.recorder.snapshot.was_interrupted = True
        self.stop()
        self._greenlet.join()

    def delete_test_items(self) -> None:
        """Wait for the load to end, delete the journaled items, and reply with `CleanupDone`."""
        command = self.prepare_command
        self._greenlet.join()
        deleted_count = None
        if self._endpoint and command.journal_header:
            with suppress(HarnessError):
                cleanup_results = delete_journaled_items(self._endpoint, command.run_id)
                deleted_count = sum(result.deleted_count or 0 for result in cleanup_results)
        self._send_reply(messages.CleanupDone(command.run_id, command.worker_index, deleted_count))

    def _run_load(self) -> None:
        command = self.prepare_command
        with ExitStack() as stack:
            try:
                config = command.build_engine_config()
                self._endpoint = self._resolve_endpoint()
                self._verify_table(self._endpoint)
                driver = GeventDriver.open(self._endpoint, command.client_type, command.max_in_flight)
                stack.callback(driver.close)
                guard = stack.enter_context(open_write_guard(command.journal_header, config.scenario))
            except HarnessError as error:
                self._send_ready(messages.WorkerError.from_exception(error))
                return
            _limit_gc_pauses(stack)
            self._send_ready(None)

            self._start_or_stop_requested.wait()
            start_command = self._start_command
            if self.is_stopping or start_command is None:
                self._send_snapshot(IntervalSnapshot(0, worker_index=command.worker_index, is_final=True))
                return
            config = replace(
                config, limits=start_command.limits, mean_preloaded_units=start_command.mean_preloaded_units
            )
            self.engine = Engine(config, driver.create_scheduler(), time.time, guard)
            self._run_engine(self.engine, driver, stack)

    def _resolve_endpoint(self) -> Endpoint:
        command = self.prepare_command
        if command.endpoint_type == "emulator":
            return create_embedded_endpoint(command.endpoint_url)
        return resolve_endpoint(command.endpoint_url, command.region)

    def _verify_table(self, endpoint: Endpoint) -> None:
        """Raise EndpointError if `endpoint` does not have the master's table.

        That happens with credentials for another account, or with a loopback URL on another machine.
        """
        command = self.prepare_command
        header = command.journal_header
        is_separate_process = isinstance(self._environment.runner, WorkerRunner)
        if not (is_separate_process and (command.worker_count > 1 or header)):
            return
        table_arn = find_table_arn(endpoint, command.table_name)
        if table_arn is None or (header and table_arn != header.table_arn):
            raise EndpointError(
                f"the master's table {command.table_name} was not found at {command.endpoint_url}; "
                "check the worker's credentials, and that the URL is not a loopback address of another machine"
            )

    def _run_engine(self, engine: Engine, driver: GeventDriver, stack: ExitStack) -> None:
        is_open_ended = self.prepare_command.is_open_ended
        scheduler = engine.scheduler
        forwarder = StatsForwarder(self._environment, self.test_started)
        forwarder.start()
        stack.callback(forwarder.close)
        stack.callback(scheduler.halt)
        pending_responses = forwarder.pending_responses

        def handle_response(request: Request, response: Response) -> None:
            pending_responses.append((request, response))

        def expects_more_load() -> bool:
            return is_open_ended and not (self.is_stopping or scheduler.is_halted)

        scheduler.response_listeners.append(handle_response)
        scheduler.spawn(_sample_loop_delay(engine, forwarder))
        engine.start_flows()
        engine.start_readers(MAX_DURATION_SECONDS if is_open_ended else None)
        self.started.set()
        for snapshot in driver.iter_snapshots(engine, expects_more_load):
            self._abort_if_failing(engine, snapshot)
            if snapshot.is_final:
                forwarder.flush_final_stats()
            self._send_snapshot(snapshot)

    def _send_ready(self, error: messages.WorkerError | None) -> None:
        command = self.prepare_command
        self._send_reply(messages.Ready(command.run_id, command.worker_index, get_journal_directory_id(), error))

    def _send_snapshot(self, snapshot: IntervalSnapshot) -> None:
        self._send_reply(messages.MetricsUpdate(self.prepare_command.run_id, snapshot))

    def _abort_if_failing(self, engine: Engine, snapshot: IntervalSnapshot) -> None:
        """Abort `engine` if most requests have timed out in `snapshot`, or failed for `_MAX_FAILING_SECONDS`."""
        error_counts = snapshot.counters.errors
        request_count = snapshot.counters.request_count
        if request_count:
            is_failing = sum(error_counts.values()) > request_count / 2
            self._failing_seconds = self._failing_seconds + 1 if is_failing else 0
        is_timing_out = error_counts.get("Timeout", 0) > request_count / 2
        if error_counts and (is_timing_out or self._failing_seconds >= _MAX_FAILING_SECONDS):
            error_code = max(error_counts, key=error_counts.__getitem__)
            engine.abort(
                "endpoint_failing",
                f"the run was aborted: requests to {self.prepare_command.endpoint_url} "
                f"fail with {error_code}: {snapshot.first_errors[error_code]}",
            )


def _sample_loop_delay(engine: Engine, forwarder: StatsForwarder) -> Task[None]:
    """Record how long a response waits before it is timed: one event-loop iteration, or longer if descheduled."""
    clock = engine.scheduler.clock
    while True:
        deadline = clock() + _DELAY_SAMPLE_INTERVAL_SECONDS
        previous_count = forwarder.response_count
        yield _DELAY_SAMPLE_INTERVAL_SECONDS
        wake_time = clock()
        yield 1e-9
        delay = max(clock() - wake_time, wake_time - deadline - _TIMER_ROUNDING_SECONDS)
        # Each sample is weighted by its responses, so that a long idle period does not hide a short overload.
        if response_count := forwarder.response_count - previous_count:
            engine.recorder.counters.loop_delay[histogram.get_bucket_index(delay)] += response_count


def _limit_gc_pauses(stack: ExitStack) -> None:
    """Avoid full garbage collections until `stack` is closed.

    A full collection delays responses by tens of milliseconds, and flows create almost no reference cycles.
    """
    stack.callback(gc.set_threshold, *gc.get_threshold())
    stack.callback(gc.unfreeze)
    gc.freeze()
    # Small young generations keep each pause near a millisecond, however many flows and probes are waiting.
    gc.set_threshold(1000, 1, 100_000)
