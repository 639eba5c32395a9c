"""Send a run's commands to its workers, wait for their replies, and track which workers have been lost."""

import time
from collections.abc import Callable
from typing import Any

from gevent.queue import Empty, Queue
from locust.runners import MasterRunner
from msgspec.structs import replace

from harness.aws.journal import get_journal_directory_id
from harness.errors import RunError
from harness.locust_plugin import locust_internals, messages

_LOCAL_WORKER_ID = "local"
# A worker sends a snapshot every second, also while it waits for a request to time out.
WORKER_TIMEOUT_SECONDS = 8
_DISCONNECTED_TIMEOUT_SECONDS = 1
_READY_TIMEOUT_SECONDS = 60
_CLEANUP_TIMEOUT_SECONDS = 24 * 3600
_POLL_INTERVAL_SECONDS = 0.1


class WorkerPool:
    """The workers that were connected when the run was created. A single process is its own only worker."""

    def __init__(self, runner: Any, run_id: str) -> None:
        self._runner = runner
        self._run_id = run_id
        self._is_distributed = isinstance(runner, MasterRunner)
        self._reply_queue: Any = Queue()
        self._journal_directory_ids: dict[int, str] = {}
        self._cleaned_worker_indexes: set[int] = set()
        self.worker_ids = (
            locust_internals.list_connected_workers(runner) if self._is_distributed else [_LOCAL_WORKER_ID]
        )
        self.lost_worker_ids: list[str] = []

    def enqueue_reply(self, worker_id: str, reply: messages.WorkerReply) -> None:
        if reply.run_id == self._run_id:
            self._reply_queue.put((worker_id, reply))

    def broadcast_command(self, command: messages.Command) -> None:
        for worker_id in self.worker_ids:
            self._send_command(command, worker_id)

    def prepare_workers(self, command: messages.Prepare, on_poll: Callable[[], None]) -> None:
        """Send `command` and wait until all workers are ready. Raise a worker's error, or RunError on a timeout."""

        def handle_reply(reply: messages.WorkerReply) -> bool:
            assert isinstance(reply, messages.Ready)
            self._journal_directory_ids[reply.worker_index] = reply.journal_directory_id
            if reply.error:
                worker_id = self.worker_ids[reply.worker_index]
                raise reply.error.to_exception(f"worker {worker_id}: " if self._is_distributed else "")
            return True

        for worker_index, worker_id in enumerate(self.worker_ids):
            self._send_command(replace(command, worker_index=worker_index), worker_id)
        self.wait_for_replies(handle_reply, _READY_TIMEOUT_SECONDS, on_poll)
        if self.lost_worker_ids:
            raise RunError(f"worker {self.lost_worker_ids[0]} did not reply; check that it runs the same locustfile")

    def delete_test_items(self) -> int:
        """Make each worker delete its items from the existing table, and return how many were deleted."""
        deleted_count = 0

        def handle_reply(reply: messages.WorkerReply) -> bool:
            nonlocal deleted_count
            if not isinstance(reply, messages.CleanupDone):
                return False
            if reply.deleted_count is not None:
                deleted_count += reply.deleted_count
                self._cleaned_worker_indexes.add(reply.worker_index)
            return True

        self.broadcast_command(messages.Cleanup(self._run_id))
        self.wait_for_replies(handle_reply, _CLEANUP_TIMEOUT_SECONDS, lambda: None)
        return deleted_count

    def list_uncleaned_remote_workers(self) -> list[str]:
        """Return the workers that have not deleted their items, and whose journals this process cannot read."""
        return [
            self.worker_ids[worker_index]
            for worker_index, directory_id in self._journal_directory_ids.items()
            if worker_index not in self._cleaned_worker_indexes and directory_id != get_journal_directory_id()
        ]

    def wait_for_replies(
        self, handle_reply: Callable[[messages.WorkerReply], bool], timeout: float, on_poll: Callable[[], None]
    ) -> None:
        """Pass replies to `handle_reply` until it has returned True for each worker that is not lost.

        A worker is lost if it sends no reply for `timeout` seconds. `on_poll` is called after every reply and at least
        ten times per second, and may raise.
        """
        last_reply_times = {
            worker_id: time.monotonic() for worker_id in self.worker_ids if worker_id not in self.lost_worker_ids
        }
        while last_reply_times:
            try:
                worker_id, reply = self._reply_queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                pass
            else:
                if worker_id in last_reply_times:
                    last_reply_times[worker_id] = time.monotonic()
                    if handle_reply(reply):
                        del last_reply_times[worker_id]
            if self._reply_queue.empty():
                for worker_id, last_reply_time in list(last_reply_times.items()):
                    if time.monotonic() - last_reply_time > self._get_timeout(worker_id, timeout):
                        self.lost_worker_ids.append(worker_id)
                        del last_reply_times[worker_id]
            on_poll()

    def _send_command(self, command: messages.Command, worker_id: str) -> None:
        self._runner.send_message(messages.COMMAND_MESSAGE_TYPE, messages.encode_message(command), client_id=worker_id)

    def _get_timeout(self, worker_id: str, default_timeout: float) -> float:
        if not self._is_distributed:
            return default_timeout
        match locust_internals.get_connection_state(self._runner, worker_id):
            case "connected":
                return default_timeout
            case "missing":
                return min(default_timeout, WORKER_TIMEOUT_SECONDS)
            case "disconnected":
                return _DISCONNECTED_TIMEOUT_SECONDS
