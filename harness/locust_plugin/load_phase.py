"""Supervise the measured phase of a run on the master: aggregate the workers' snapshots and stop them if needed."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import inf

import gevent

from harness.engine.events import EventRunner
from harness.locust_plugin import messages
from harness.locust_plugin.gevent_driver import GeventDriver
from harness.locust_plugin.resources import RunResources
from harness.locust_plugin.worker_pool import WORKER_TIMEOUT_SECONDS, WorkerPool
from harness.measure.aggregator import MetricsAggregator
from harness.measure.limits import BudgetUsage, EngineLimits


class LoadPhase:
    """`on_progress` receives the elapsed seconds each time all workers have reported another second."""

    def __init__(
        self,
        run_id: str,
        resources: RunResources,
        worker_pool: WorkerPool,
        aggregator: MetricsAggregator,
        is_stop_requested: Callable[[], bool],
        on_progress: Callable[[int], None],
        open_driver: Callable[[], closing[GeventDriver]],
    ) -> None:
        self.start_time = 0.0
        self._run_id = run_id
        self._resources = resources
        self._worker_pool = worker_pool
        self._aggregator = aggregator
        self._is_stop_requested = is_stop_requested
        self._on_progress = on_progress
        self._open_driver = open_driver
        self._worker_limits = EngineLimits()
        self._reported_seconds = 0
        self._has_sent_stop = False
        self._has_worker_stopped_early = False

    def start(self) -> None:
        """Tell the workers to start sending, each with its share of the limits."""
        cost_tracker = self._resources.cost_tracker
        self._resources.start_emulator_run()
        self.start_time = time.monotonic()
        cost_tracker.start_load()
        self._sample_emulator()
        self._resources.call_emulator("StartLagRecording")
        self._worker_limits = cost_tracker.get_limits(len(self._worker_pool.worker_ids))
        command = messages.Start(self._run_id, self._worker_limits, cost_tracker.mean_preloaded_units)
        self._worker_pool.broadcast_command(command)

    def wait(self) -> None:
        """Aggregate snapshots until each worker has finished or is lost. Then record the load's cost and problems."""
        aggregator = self._aggregator
        with self._run_events():
            self._worker_pool.wait_for_replies(self._handle_reply, WORKER_TIMEOUT_SECONDS, self._check_progress)
        self._sample_emulator()
        for worker_id in self._worker_pool.lost_worker_ids:
            aggregator.add_problem("worker_lost", f"worker {worker_id} was lost, so its last counts are missing")
            if self._worker_limits.dollars < inf:
                # A lost worker may keep sending until it has used its whole share of --max-cost.
                worker_index = self._worker_pool.worker_ids.index(worker_id)
                aggregator.budget_usages[worker_index] = BudgetUsage(self._worker_limits.dollars)
        if self._has_worker_stopped_early and not self._is_stop_requested():
            aggregator.add_problem("worker_stopped", "a worker was stopped before the others")
        self._resources.cost_tracker.add_load(aggregator)

    @contextmanager
    def _run_events(self) -> Iterator[None]:
        """Send the scenario's events while the block runs. Only a disposable table ever gets them."""
        scenario, table = self._resources.scenario, self._resources.disposable_table
        if not (scenario.events and table):
            yield
            return
        with self._open_driver() as driver:
            scheduler = driver.create_scheduler()
            scheduler.on_error = lambda error: self._aggregator.add_problem(
                "event_failed", f"an event raised {error!r}"
            )
            EventRunner(scenario, table.name, scheduler, self._aggregator, self._set_index_active).start(
                self.start_time
            )
            try:
                yield
            finally:
                scheduler.halt()

    def _set_index_active(self, name: str, is_active: bool) -> None:
        # The event runner calls this on the event loop, which must not block.
        gevent.spawn(self._announce_index, name, is_active)

    def _announce_index(self, name: str, is_active: bool) -> None:
        if is_active:
            self._resources.call_emulator("StartLagRecording", {"IndexName": name})
        self._worker_pool.broadcast_command(messages.SetIndexActive(self._run_id, name, is_active))

    def _handle_reply(self, reply: messages.WorkerReply) -> bool:
        assert isinstance(reply, messages.MetricsUpdate)
        self._aggregator.add_snapshot(reply.snapshot)
        self._has_worker_stopped_early |= reply.snapshot.was_interrupted
        return reply.snapshot.is_final

    def _check_progress(self) -> None:
        if not self._has_sent_stop and self._should_stop():
            self._has_sent_stop = True
            self._worker_pool.broadcast_command(messages.Stop(self._run_id))
        if self._is_next_second_complete():
            self._reported_seconds = self._aggregator.elapsed_seconds
            self._sample_emulator()
            self._on_progress(self._reported_seconds)

    def _should_stop(self) -> bool:
        has_problem = bool(self._aggregator.problems or self._worker_pool.lost_worker_ids)
        return has_problem or self._has_worker_stopped_early or self._is_stop_requested()

    def _is_next_second_complete(self) -> bool:
        if self._aggregator.elapsed_seconds <= self._reported_seconds:
            return False
        snapshots = self._aggregator.recent_snapshots
        new_snapshot_count = sum(snapshot.second >= self._reported_seconds for snapshot in snapshots)
        return new_snapshot_count >= len(self._worker_pool.worker_ids)

    def _sample_emulator(self) -> None:
        if stats := self._resources.get_emulator_stats():
            self._aggregator.add_emulator_sample(time.monotonic() - self.start_time, stats)
