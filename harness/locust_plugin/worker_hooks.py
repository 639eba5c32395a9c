"""Handle Locust's events and the coordinator's commands in a worker, or in the only process."""

import os
import time
from typing import Any

import gevent
from locust.runners import WorkerRunner

from harness.errors import ExitCode
from harness.locust_plugin import messages
from harness.locust_plugin.worker import LoadWorker

_MASTER_HEARTBEAT_TIMEOUT_SECONDS = 10
_MASTER_POLL_INTERVAL_SECONDS = 0.2


class WorkerHooks:
    def __init__(self, environment: Any) -> None:
        self.worker: LoadWorker | None = None
        """The worker of the latest run."""
        self._environment = environment
        self._last_heartbeat_time = time.monotonic()

    def register(self) -> None:
        """Listen for commands. In a worker process, also start monitoring the master."""
        environment = self._environment
        environment.runner.register_message(messages.COMMAND_MESSAGE_TYPE, self._handle_command)
        if not isinstance(environment.runner, WorkerRunner):
            return
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.quitting.add_listener(self._shut_down_worker)
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        gevent.spawn(self._monitor_master, os.getppid() if environment.parsed_options.processes else None)
        # Throttled requests are measurements, so they must not make the worker exit with 1.
        environment.process_exit_code = ExitCode.OK

    def _handle_command(self, msg: Any, **_: Any) -> None:
        command = messages.decode_command(msg.data)
        if isinstance(command, messages.Prepare):
            self.worker = LoadWorker(command, self._environment, self._send_reply)
            self.worker.start()
        elif self.worker and self.worker.prepare_command.run_id == command.run_id:
            match command:
                case messages.Start():
                    self.worker.start_load(command)
                case messages.SetIndexActive():
                    gevent.spawn(self.worker.set_index_active, command)
                case messages.Stop():
                    self.worker.stop()
                case messages.Cleanup():
                    gevent.spawn(self.worker.delete_test_items)

    def _send_reply(self, reply: messages.WorkerReply) -> None:
        self._environment.runner.send_message(messages.REPLY_MESSAGE_TYPE, messages.encode_message(reply))

    def _on_test_start(self, **_: Any) -> None:
        if self.worker:
            self.worker.test_started.set()

    def _shut_down_worker(self, **_: Any) -> None:
        if self.worker:
            self.worker.shut_down()

    def _on_heartbeat(self, **_: Any) -> None:
        self._last_heartbeat_time = time.monotonic()

    def _monitor_master(self, parent_pid: int | None) -> None:
        """Stop the load if the master's heartbeats stop. In a forked worker, quit when `parent_pid` has exited."""
        while parent_pid is None or os.getppid() == parent_pid:
            gevent.sleep(_MASTER_POLL_INTERVAL_SECONDS)
            if time.monotonic() - self._last_heartbeat_time > _MASTER_HEARTBEAT_TIMEOUT_SECONDS:
                self._shut_down_worker()
        self._shut_down_worker()
        self._environment.runner.quit()
