"""Start, stop and report runs on Locust's events, in the master or in the only process."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import gevent
import psutil
from locust.event import EventHook
from locust.runners import MasterRunner

from harness.errors import CleanupError, ExitCode, HarnessError
from harness.locust_plugin import locust_internals, messages
from harness.locust_plugin.coordinator import RunCoordinator
from harness.locust_plugin.launch_options import LaunchOptions
from harness.locust_plugin.options import RunOptions
from harness.locust_plugin.plan import RunPlan, UserClassSummary, build_plan
from harness.options import LOOPBACK_HOST
from harness.processes import get_termination_signals
from harness.prometheus.live import RunMetricsExporter
from harness.report.terminal_run import print_summary
from harness.results.storage import REPORT_FILENAME
from harness.text import escape_control_characters

type UserClassSummarizer = Callable[[Iterable[Any]], UserClassSummary]

logger = logging.getLogger("gsi-harness")

errors_reported = EventHook()
"""Fired with `errors`, the HarnessErrors that kept a run from starting, finishing or cleaning up."""


class MasterHooks:
    """`options` apply to the first run, and `first_plan` is its plan, if that could be built at launch."""

    def __init__(
        self,
        environment: Any,
        summarize_user_classes: UserClassSummarizer,
        launch_options: LaunchOptions,
        metrics: RunMetricsExporter,
        options: RunOptions,
        first_plan: RunPlan | None,
    ) -> None:
        self.runs: list[RunCoordinator] = []
        """Every run of this process, oldest first."""
        self.launch_options = launch_options
        self._environment = environment
        self._parsed_options = environment.parsed_options
        self._summarize_user_classes = summarize_user_classes
        self._metrics = metrics
        self._options = options
        self._next_plan = first_plan
        self._show_progress = self._parsed_options.headless and not self._parsed_options.only_summary
        self._externally_stopped_run: RunCoordinator | None = None
        self._planning_error: HarnessError | None = None
        self._user_failure_message: str | None = None
        self._has_quit = False

    @property
    def latest_run(self) -> RunCoordinator | None:
        return self.runs[-1] if self.runs else None

    @property
    def active_run(self) -> RunCoordinator | None:
        """The latest run, from the start of its set-up to the end of its clean-up."""
        run = self.latest_run
        return run if run and not run.state.is_final else None

    def register(self) -> None:
        """Listen for Locust's events, the workers' replies and SIGHUP."""
        environment = self._environment
        self._configure_locust()
        if signal.SIGHUP in get_termination_signals():
            # Closing the terminal must still delete the table.
            gevent.signal_handler(signal.SIGHUP, os.kill, os.getpid(), signal.SIGTERM)
        environment.runner.register_message(messages.REPLY_MESSAGE_TYPE, self._handle_reply)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._stop_active_run)
        environment.events.quitting.add_listener(self._on_quitting)
        environment.events.quit.add_listener(self._on_quit)

    def prepare_run(self, options: RunOptions, user_classes: Iterable[Any]) -> None:
        """Plan the run that the next `test_start` event begins, or raise ConfigurationError."""
        self._next_plan = build_plan(options, self._summarize_user_classes(user_classes))
        self._options = options

    def request_stop(self) -> None:
        """Stop the active run without waiting for it. The caller stops Locust's users."""
        if run := self.active_run:
            self._externally_stopped_run = run
            run.stop()

    def _configure_locust(self) -> None:
        parsed_options = self._parsed_options
        # The coordinator's progress line replaces Locust's periodic table.
        parsed_options.only_summary = parsed_options.only_summary or not parsed_options.print_stats
        if parsed_options.headless or parsed_options.autostart:
            # The plan applies -t. Locust's timer would include set-up, and cut off the last flows and probes.
            locust_internals.disable_run_time_timer(parsed_options)
            users = self._summarize_user_classes(self._environment.user_classes)
            if self._options.run_time or not users.is_open_ended:
                locust_internals.suppress_run_time_message()
        has_separate_workers = isinstance(self._environment.runner, MasterRunner) and not parsed_options.processes
        if has_separate_workers and parsed_options.master_bind_host == LOOPBACK_HOST:
            logger.info("Only workers on this machine can connect; give --master-bind-host for others.")

    def _handle_reply(self, msg: Any, **_: Any) -> None:
        if self.latest_run:
            self.latest_run.worker_pool.enqueue_reply(msg.node_id, messages.decode_reply(msg.data))

    def _on_test_start(self, **_: Any) -> None:
        """Start a run, and block Locust from spawning users until the load has started."""
        self._stop_active_run()
        try:
            run = self._start_run(self._take_plan())
            run.wait_for_setup()
            if not run.state.has_load_started or run.is_stop_requested:
                raise gevent.GreenletExit
        except gevent.GreenletExit:
            # Locust fires no event if it kills this greenlet during set-up.
            if self.active_run:
                self.active_run.stop()
            locust_internals.reset_user_dispatcher(self._environment.runner)
            raise

    def _take_plan(self) -> RunPlan:
        """Return the prepared plan or a new one. If planning fails, report the error and raise GreenletExit."""
        plan = self._next_plan
        self._next_plan = None
        try:
            return plan or build_plan(self._options, self._summarize_user_classes(self._environment.user_classes))
        except HarnessError as error:
            if self._parsed_options.headless:
                self._planning_error = error
                gevent.spawn(self._environment.runner.quit)
            else:
                self._report_outcome(None, [error])
            raise gevent.GreenletExit from None

    def _start_run(self, plan: RunPlan) -> RunCoordinator:
        # Locust has already decided not to start its timer, and locustfiles may read the value.
        self._parsed_options.run_time = plan.options.run_time
        for class_name in plan.users.idle_class_names:
            logger.warning(f"--tags and --exclude-tags select no task of {class_name}, so it sends no requests.")
        has_earlier_output = any(run.state.has_load_started for run in self.runs)
        run = RunCoordinator(plan, self._environment.runner, self._metrics, self._show_progress, has_earlier_output)
        self.runs.append(run)
        run.start()
        gevent.spawn(self._finish_run, run)
        return run

    def _finish_run(self, run: RunCoordinator) -> None:
        """Wait for `run`, enforcing -t for Python users. Then stop Locust, unless Locust stopped the run."""
        run.wait_for_setup()
        if run.plan.users.is_open_ended and run.plan.options.run_time:
            # A gevent timer counts from the loop's cached time, which set-up may have left stale.
            gevent.get_hub().loop.update_now()
            run.wait_for_end(run.plan.options.run_time)
            run.stop()
        run.wait_for_end()
        was_stopped_externally = run is self._externally_stopped_run
        if self._parsed_options.headless:
            # Locust stops a test whose last worker is lost, but does not quit.
            if not was_stopped_externally or run.worker_pool.lost_worker_ids:
                self._environment.runner.quit()
            return
        self._report_outcome(run, run.errors)
        if not was_stopped_externally:
            self._stop_web_test()

    def _stop_web_test(self) -> None:
        web_ui = self._environment.web_ui
        locust_internals.stop_web_test(web_ui)
        if self._parsed_options.autostart and self._parsed_options.autoquit != -1:
            gevent.sleep(self._parsed_options.autoquit)
            self._environment.runner.quit()
            web_ui.stop()

    def _stop_active_run(self, **_: Any) -> None:
        """Stop the active run and wait for its clean-up. Another Ctrl-C exits at once."""
        if run := self.active_run:
            self.request_stop()
            try:
                run.wait_for_end()
            except KeyboardInterrupt:
                error = CleanupError("interrupted again before clean-up finished; run `gsi-harness cleanup`")
                errors_reported.fire(errors=[error])
                _print_error(error)
                os._exit(ExitCode.INVALID_RUN)

    def _on_quitting(self, **_: Any) -> None:
        self._stop_active_run()
        environment = self._environment
        exit_codes = [run.exit_code for run in self.runs if run is self.latest_run or run.cleanup_errors]
        if self._planning_error:
            exit_codes.append(ExitCode.USAGE_ERROR)
        if not exit_codes:
            return
        if self.launch_options.has_other_users and isinstance(environment.runner, MasterRunner):
            # Workers send their last failures when they quit, which Locust would request only after this listener.
            environment.runner.quit()
        exit_code = max(exit_codes)
        if failures := environment.gsi_user_failures.format_failures():
            self._user_failure_message = f"{failures} outside the DynamoDB load; see Locust's own report"
            exit_code = exit_code or self._parsed_options.exit_code_on_error
        environment.process_exit_code = exit_code

    def _on_quit(self, **_: Any) -> None:
        """Print the outcome after Locust's tables, so that it is the last output. Then stop serving metrics."""
        # After SIGTERM, Locust shuts down both in its signal handler and in its main greenlet.
        if not self._has_quit:
            self._has_quit = True
            if self._parsed_options.headless:
                errors = [error for run in self.runs for error in run.errors]
                if self._planning_error:
                    errors.append(self._planning_error)
                self._report_outcome(self.latest_run, errors)
            if self._user_failure_message:
                _print_error(self._user_failure_message)
        with suppress(KeyboardInterrupt):
            self._metrics.wait_for_final_scrape()
        self._metrics.close()

    def _report_outcome(self, run: RunCoordinator | None, errors: list[HarnessError]) -> None:
        """Fire `errors_reported`, print the summary of `run` if it has a result, and then show `errors`."""
        errors_reported.fire(errors=errors)
        if run and run.state.has_result:
            # With --json, standard output holds only Locust's statistics.
            print_summary(run.result, run.output_directory / REPORT_FILENAME, to_stderr=self._parsed_options.json)
        for error in errors:
            if self._parsed_options.headless:
                _print_error(error)
            else:
                # The web UI shows the log.
                logger.error(escape_control_characters(str(error)))


def install_master_hooks(
    environment: Any, summarize_user_classes: UserClassSummarizer, other_classes: Sequence[Any]
) -> MasterHooks:
    """Validate the launch options, serve metrics and register the hooks. Exit with status 2 on an error.

    `other_classes` are the user classes for which -H is not the DynamoDB endpoint.
    """
    parsed_options = environment.parsed_options
    try:
        launch_options = LaunchOptions.from_parsed_options(parsed_options, environment.user_classes, other_classes)
        for notice in launch_options.notices:
            logger.warning(escape_control_characters(notice))
        # Locust's own reports name this as the target.
        environment.host = parsed_options.host = launch_options.get_form_values()["host"] or None
        options = launch_options.resolve_options()
        users = summarize_user_classes(environment.user_classes)
        # In the web UI, the scenario may still be chosen in the form.
        has_scenario = options.scenario or len(users.scenarios) == 1
        starts_automatically = parsed_options.headless or parsed_options.autostart
        first_plan = build_plan(options, users) if has_scenario or starts_automatically else None
        metrics = RunMetricsExporter.start(options.metrics_host, options.metrics_port)
    except HarnessError as error:
        _abort_launch(error)
    hooks = MasterHooks(environment, summarize_user_classes, launch_options, metrics, options, first_plan)
    hooks.register()
    return hooks


def _abort_launch(error: HarnessError) -> NoReturn:
    errors_reported.fire(errors=[error])
    _print_error(error)
    # Forked workers would keep trying to connect for minutes.
    children = psutil.Process().children()
    for child in children:
        child.terminate()
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        time.sleep(0.01)
    sys.stdout.flush()
    os._exit(ExitCode.USAGE_ERROR)


def _print_error(error: HarnessError | str) -> None:
    print(f"gsi-harness: {escape_control_characters(str(error))}", file=sys.stderr, flush=True)
