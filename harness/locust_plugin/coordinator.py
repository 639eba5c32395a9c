"""Take one run through its phases on the master: set-up, preload, load, result and clean-up."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

import gevent
from gevent.event import Event

from harness.aws.journal import JournalHeader, format_cleanup_command
from harness.aws.journal_cleanup import delete_journaled_items
from harness.aws.tables import DisposableTable
from harness.emulator.settings import describe_settings
from harness.engine.engine import Engine, EngineConfig
from harness.engine.phases import run_duplicate_scan, run_preload
from harness.engine.run_id import generate_run_id, get_versions
from harness.errors import CleanupError, ExitCode, HarnessError, RunError
from harness.locust_plugin import messages
from harness.locust_plugin.collector_process import run_collector
from harness.locust_plugin.gevent_driver import GeventDriver
from harness.locust_plugin.load_phase import LoadPhase
from harness.locust_plugin.plan import RunPlan
from harness.locust_plugin.resources import RunResources, open_resources
from harness.locust_plugin.run_state import RunEvent, RunState
from harness.locust_plugin.worker import open_write_guard
from harness.locust_plugin.worker_pool import WorkerPool
from harness.measure.aggregator import MetricsAggregator
from harness.prometheus.live import RunMetricsExporter
from harness.report.files import save_run
from harness.report.formatting import format_duration
from harness.report.terminal_run import format_progress_line
from harness.results.builder import RunMetadata, build_result
from harness.results.run import Result, TargetInfo
from harness.results.storage import get_default_output_directory, reserve_output_directory
from harness.results.thresholds import get_exit_code
from harness.scenario.flow_analysis import get_max_wait_seconds
from harness.scheduler import Task
from harness.simulation.sensitivity import add_sensitivity_findings

_SETUP_LOG_INTERVAL_SECONDS = 10
_PROGRESS_INTERVAL_SECONDS = 2
_LEASE_POLL_INTERVAL_SECONDS = 10
_RUN_TIME_TOLERANCE_SECONDS = 1

logger = logging.getLogger("gsi-harness")


class RunCoordinator:
    """One run. With `nest_output`, its files go to a subdirectory of --out, which an earlier run has used."""

    def __init__(
        self, plan: RunPlan, runner: Any, metrics: RunMetricsExporter, show_progress: bool, nest_output: bool
    ) -> None:
        self.id = generate_run_id()
        self.plan = plan
        self.state = RunState.CREATED
        self.status_text = "Setting up"
        """The current step, for display."""
        self.worker_pool = WorkerPool(runner, self.id)
        self.aggregator = MetricsAggregator()
        self.output_directory = get_default_output_directory(self.id)
        if plan.options.out:
            self.output_directory = Path(plan.options.out, self.id if nest_output else "")
        self.error: HarnessError | None = None
        """The error that ended the run."""
        self.cleanup_errors: list[CleanupError] = []
        self._metrics = metrics
        self._show_progress = show_progress
        self._metadata: RunMetadata | None = None
        self._result: Result | None = None
        self._preload_engine: Engine | None = None
        self._stop_time: float | None = None
        self._deleted_item_count = 0
        self._has_crashed = False
        self._setup_ended = Event()
        self._run_ended = Event()

    @property
    def metadata(self) -> RunMetadata:
        """The metadata at the start of the load. It requires `state.has_load_started`."""
        assert self._metadata is not None
        return self._metadata

    @property
    def result(self) -> Result:
        """The saved result. It requires `state.has_result`."""
        assert self._result is not None
        return self._result

    @property
    def errors(self) -> list[HarnessError]:
        return [self.error, *self.cleanup_errors] if self.error else [*self.cleanup_errors]

    @property
    def exit_code(self) -> ExitCode:
        if self.state.has_result:
            exit_code = get_exit_code(self.result)
        elif self.error and not self._has_crashed:
            exit_code = ExitCode.USAGE_ERROR
        else:
            exit_code = ExitCode.INVALID_RUN
        # A table that was not deleted may still be billed, so the run must not exit with success.
        return max(exit_code, ExitCode.USAGE_ERROR) if self.cleanup_errors else exit_code

    @property
    def is_stop_requested(self) -> bool:
        return self._stop_time is not None

    def start(self) -> None:
        """Run all phases in a new greenlet."""
        self._handle_event(RunEvent.STARTED)
        gevent.spawn(self._run_to_end)

    def stop(self) -> None:
        """Request an early end without waiting. A started load still gets its result, and clean-up still runs."""
        self._stop_time = self._stop_time or time.monotonic()
        if self._preload_engine and self.state is RunState.SETTING_UP:
            self._preload_engine.scheduler.halt()

    def wait_for_setup(self) -> None:
        """Block until the load has started, or the run has ended without it."""
        self._setup_ended.wait()

    def wait_for_end(self, timeout: float | None = None) -> None:
        """Block until `state` is final, or for at most `timeout` seconds."""
        self._run_ended.wait(timeout)

    def _handle_event(self, event: RunEvent) -> None:
        self.state = self.state.get_next_state(event)
        if self.state is not RunState.SETTING_UP:
            self._setup_ended.set()
        if self.state.is_final:
            self._run_ended.set()

    def _run_to_end(self) -> None:
        try:
            with ExitStack() as stack:
                self._run_phases(stack)
        except HarnessError as error:
            self.error = error
        except Exception as error:
            logger.exception("The run failed with an unexpected error")
            self.error = RunError(f"unexpected error: {error!r}")
            self._has_crashed = True
        finally:
            self._handle_event(RunEvent.ENDED)

    def _run_phases(self, stack: ExitStack) -> None:
        """Run each phase in order. Closing `stack` is the clean-up phase."""
        stack.enter_context(reserve_output_directory(self.output_directory))
        _log_duration(self.plan)
        if self.plan.users.is_open_ended and self.plan.scenario.retry.max_attempts > 1:
            logger.warning("The scenario's retry policy does not apply to Python users, whose client never retries.")
        self.status_text = "Checking the endpoint and the cost"
        resources = open_resources(self.plan, self.id, stack)
        self._raise_if_stopped()
        self._set_up_table(resources, stack)
        self._raise_if_stopped()
        self._run_preload(resources)
        stack.callback(self._stop_workers, resources)
        self._raise_if_stopped()
        self._prepare_workers(resources)
        self._raise_if_stopped()
        metadata = self._run_load(resources)
        self._count_duplicates(resources)
        self._save_result(resources, replace(metadata, cost=resources.cost_tracker.get_cost()))

    def _raise_if_stopped(self) -> None:
        if self.is_stop_requested:
            raise RunError("stopped before the load began")

    def _check_setup_may_continue(self, resources: RunResources) -> None:
        resources.cost_tracker.check_deadline()
        self._raise_if_stopped()

    def _set_up_table(self, resources: RunResources, stack: ExitStack) -> None:
        """Create the disposable table, if there is one, and register the table's clean-up on `stack`."""
        if table := resources.disposable_table:
            if not resources.emulator:
                stack.callback(self._run_cleanup, resources, table.delete, f"the table {table.name}")
                logger.info(f"Creating the table {table.name}")
            self._create_table(resources, table)
            stack.callback(gevent.spawn(_renew_lease_periodically, table).kill)
        else:
            description = f"test items in {resources.table_name}"
            stack.callback(self._run_cleanup, resources, lambda: self._delete_remaining_items(resources), description)
        if self.plan.options.cloudwatch:
            stack.enter_context(run_collector(self.plan.options, resources.table_name))

    def _create_table(self, resources: RunResources, table: DisposableTable) -> None:
        start_time = time.monotonic()
        last_log_time = start_time

        def handle_poll(table_status: str) -> None:
            nonlocal last_log_time
            now = time.monotonic()
            self.status_text = f"Creating the table {table.name}: {table_status} ({now - start_time:.0f} s)"
            if now - last_log_time >= _SETUP_LOG_INTERVAL_SECONDS:
                last_log_time = now
                logger.info(self.status_text)
            self._check_setup_may_continue(resources)

        self.status_text = f"Creating the table {table.name}"
        table.create(handle_poll)

    def _run_preload(self, resources: RunResources) -> None:
        if not resources.scenario.preload:
            return
        total_count = resources.scenario.preload.count
        logger.info(f"Preloading {total_count:,} items")
        if resources.scenario.has_auto_scaling:
            # The declared capacity may be far below what auto scaling gives the table.
            resources.start_emulator_run()

        def track_engine(engine: Engine) -> None:
            self._preload_engine = engine
            engine.scheduler.spawn(show_progress(engine))

        def show_progress(engine: Engine) -> Task[None]:
            for second in count():
                accepted_count = engine.recorder.counters.writes["accepted"]
                self.status_text = f"Preloading: {accepted_count:,} of {total_count:,} items"
                if second and second % _SETUP_LOG_INTERVAL_SECONDS == 0:
                    logger.info(self.status_text)
                yield 1.0

        with (
            self._open_driver(resources) as driver,
            open_write_guard(resources.journal_header, resources.scenario) as guard,
        ):
            config = self._build_unmeasured_config(resources)
            run_preload(driver, config, resources.cost_tracker, guard, on_start=track_engine)

    def _prepare_workers(self, resources: RunResources) -> None:
        self.status_text = "Preparing the workers"
        options = self.plan.options
        command = messages.Prepare(
            run_id=self.id,
            scenario=resources.scenario.to_dict(),
            table_name=resources.table_name,
            seed=options.seed,
            sampling=resources.sampling,
            max_in_flight=options.max_in_flight,
            is_open_ended=self.plan.users.is_open_ended,
            client_type=options.client,
            endpoint_type=resources.endpoint.target_type,
            endpoint_url=resources.endpoint.url,
            region=resources.endpoint.region,
            journal_header=resources.journal_header,
            worker_count=len(self.worker_pool.worker_ids),
        )
        self.worker_pool.prepare_workers(command, lambda: self._check_setup_may_continue(resources))

    def _run_load(self, resources: RunResources) -> RunMetadata:
        """Run the measured load, and return the metadata with what is known once it has ended."""
        metadata = self._metadata = self._build_metadata(resources)
        self._metrics.start_run(self.aggregator, metadata, resources.emulator.url if resources.emulator else None)
        scenario = metadata.scenario
        logger.info(f"Run {self.id}: {scenario.name}, design {scenario.design}; metrics at {self._metrics.url}")
        load_phase = LoadPhase(
            self.id,
            resources,
            self.worker_pool,
            self.aggregator,
            lambda: self.is_stop_requested,
            self._print_progress,
            lambda: self._open_driver(resources),
        )
        load_phase.start()
        self.status_text = "Running"
        self._handle_event(RunEvent.LOAD_STARTED)
        load_phase.wait()
        self.status_text = "Saving the result"
        return replace(
            metadata,
            true_lags=resources.call_emulator("DescribeLagRecording").get("Indexes", {}),
            stop_reason=self._get_early_stop_reason(load_phase.start_time),
        )

    def _build_metadata(self, resources: RunResources) -> RunMetadata:
        target = TargetInfo(
            kind=resources.endpoint.target_type,
            table=resources.table_name,
            endpoint=None if resources.emulator else resources.endpoint.url,
            client=self.plan.options.client,
            workers=len(self.worker_pool.worker_ids),
        )
        return RunMetadata(
            run_id=self.id,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            scenario=resources.scenario,
            seed=self.plan.options.seed,
            target=target,
            probe_share=resources.sampling.probe_share,
            index_probe_shares=resources.sampling.index_shares,
            versions=get_versions(),
            overrides=self.plan.overrides,
            assumptions=describe_settings(self.plan.emulator_settings) if resources.emulator else [],
        )

    def _print_progress(self, elapsed_seconds: int) -> None:
        if self._show_progress and elapsed_seconds % _PROGRESS_INTERVAL_SECONDS == 0:
            line = format_progress_line(self.aggregator, self.metadata.get_index_names(self.aggregator.totals))
            with suppress(OSError):
                print(line, file=sys.stderr, flush=True)

    def _get_early_stop_reason(self, load_start_time: float) -> str | None:
        plan = self.plan
        if self._stop_time is not None:
            if not plan.users.is_open_ended:
                return "a stop was requested; the lag of each pending probe counts as at least its wait so far"
            # Python users run until they are stopped, so a stop is early only before the planned end.
            planned_seconds = plan.options.run_time or plan.scenario.load_profile.seconds
            if self._stop_time < load_start_time + planned_seconds - _RUN_TIME_TOLERANCE_SECONDS:
                return "a stop was requested before -t or the scenario's load had ended"
        return "-t ended the scenario's load before its peak" if plan.is_peak_cut_off else None

    def _count_duplicates(self, resources: RunResources) -> None:
        if not resources.scenario.duplicates:
            return
        self.status_text = "Counting duplicates"
        config = self._build_unmeasured_config(resources)
        try:
            with self._open_driver(resources) as driver:
                run_duplicate_scan(driver, config, resources.cost_tracker, self.aggregator)
        except HarnessError as error:
            self.aggregator.add_problem("duplicates_not_counted", str(error))

    def _save_result(self, resources: RunResources, metadata: RunMetadata) -> None:
        result = add_sensitivity_findings(
            build_result(self.aggregator, metadata),
            resources.scenario,
            self.plan.emulator_settings,
            resources.start_demand,
            can_simulate=bool(resources.emulator) and not self.plan.users.is_open_ended,
        )
        self._result = save_run(result, self.output_directory)
        self._handle_event(RunEvent.RESULT_SAVED)
        self._metrics.finish_run(self._result)

    def _open_driver(self, resources: RunResources) -> closing[GeventDriver]:
        return closing(GeventDriver.open(resources.endpoint, self.plan.options.client, self.plan.options.max_in_flight))

    def _build_unmeasured_config(self, resources: RunResources) -> EngineConfig:
        """Return the engine config for the preload and the duplicate scan, which run on the master."""
        return EngineConfig(resources.scenario, resources.table_name, self.plan.options.seed)

    def _stop_workers(self, resources: RunResources) -> None:
        self.worker_pool.broadcast_command(messages.Stop(self.id))
        if resources.journal_header:
            self._delete_worker_items(resources.journal_header)

    def _delete_worker_items(self, journal_header: JournalHeader) -> None:
        self.status_text = f"Removing the test items from {journal_header.table}"
        logger.info(self.status_text)
        self._deleted_item_count += self.worker_pool.delete_test_items()
        # `_delete_remaining_items` covers the workers whose journals are on this machine.
        for worker_id in self.worker_pool.list_uncleaned_remote_workers():
            error = CleanupError(
                f"worker {worker_id} did not remove its test items from {journal_header.table}. "
                f"On its machine, run: {format_cleanup_command(journal_header)}"
            )
            self.cleanup_errors.append(error)

    def _delete_remaining_items(self, resources: RunResources) -> None:
        """Delete the items that are still listed in the run's journals on this machine."""
        cleanup_results = list(delete_journaled_items(resources.endpoint, self.id))
        if any(result.deleted_count is None for result in cleanup_results):
            raise CleanupError("a worker is still running")
        self._deleted_item_count += sum(result.deleted_count or 0 for result in cleanup_results)
        logger.info(f"Removed {self._deleted_item_count:,} test items from {resources.table_name}")

    def _run_cleanup(self, resources: RunResources, cleanup: Callable[[], None], description: str) -> None:
        """Call `cleanup`. If it fails, record a CleanupError with the command that removes `description`."""
        self.status_text = f"Removing {description}"
        try:
            cleanup()
        except HarnessError as error:
            if resources.journal_header:
                command = format_cleanup_command(resources.journal_header)
            else:
                command = f"gsi-harness cleanup -H {self.plan.options.host}"
            self.cleanup_errors.append(CleanupError(f"could not remove {description} ({error}). Run: {command}"))


def _log_duration(plan: RunPlan) -> None:
    if plan.users.is_open_ended:
        return
    load_seconds = plan.scenario.load_profile.seconds
    wait_seconds = get_max_wait_seconds(plan.scenario)
    total_duration = format_duration(load_seconds + wait_seconds)
    if wait_seconds < 1:
        logger.info(f"This run takes {total_duration}")
        return
    # If the waits dominate, --loglevel WARNING must show the message too.
    level = logging.WARNING if wait_seconds > load_seconds else logging.INFO
    logger.log(
        level,
        f"This run takes up to {total_duration}: {format_duration(load_seconds)} of load, "
        f"and up to {format_duration(wait_seconds)} more until the last flow ends",
    )


def _renew_lease_periodically(table: DisposableTable) -> None:
    while True:
        gevent.sleep(_LEASE_POLL_INTERVAL_SECONDS)
        table.renew_lease()
