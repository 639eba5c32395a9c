"""Forward every DynamoDB request to Locust's own statistics and `request` listeners."""

from typing import Any

import gevent
from gevent.event import Event
from locust.runners import WorkerRunner

from harness.dynamodb.messages import Request, Response
from harness.locust_plugin import locust_internals

_FLUSH_INTERVAL_SECONDS = 0.005
# The final snapshot waits for the flush, so this must be well below WORKER_TIMEOUT_SECONDS.
_FINAL_FLUSH_TIMEOUT_SECONDS = 4


class StatsForwarder:
    """Fires `request` from a greenlet, because responses arrive in event-loop callbacks, which must not block."""

    def __init__(self, environment: Any, test_started: Event) -> None:
        self.pending_responses: list[tuple[Request, Response]] = []
        self._fire_request_event = environment.events.request.fire
        self._exclude_failure = environment.gsi_user_failures.exclude_request
        self._runner = environment.runner
        self._test_started = test_started
        self._is_open = True
        self._forwarded_count = 0
        self._greenlet = gevent.Greenlet(self._flush_periodically)

    @property
    def response_count(self) -> int:
        return self._forwarded_count + len(self.pending_responses)

    def start(self) -> None:
        self._greenlet.start()

    def flush_final_stats(self) -> None:
        """Forward the pending responses and send the statistics now: a quitting master waits only 0.5 s for them."""
        self._is_open = False
        self._greenlet.join(_FINAL_FLUSH_TIMEOUT_SECONDS)
        if isinstance(self._runner, WorkerRunner):
            locust_internals.send_worker_stats(self._runner)

    def close(self) -> None:
        self._is_open = False
        # A run may be stopped before Locust has fired `test_start` in this worker.
        self._test_started.set()
        self._greenlet.join()

    def _flush_periodically(self) -> None:
        if isinstance(self._runner, WorkerRunner):
            # A worker clears its statistics just before `test_start`, which reaches it after the load has begun.
            self._test_started.wait()
        while self._is_open or self.pending_responses:
            gevent.sleep(_FLUSH_INTERVAL_SECONDS)
            batch = self.pending_responses.copy()
            self.pending_responses.clear()
            self._forwarded_count += len(batch)
            for request, response in batch:
                index_name = request.body.get("IndexName")
                name = f"{request.label} {index_name}" if index_name else request.label
                if response.error:
                    self._exclude_failure(request.operation, name)
                self._fire_request_event(
                    request_type=request.operation,
                    name=name,
                    response_time=(response.received_at - response.sent_at) * 1000,
                    response_length=response.size,
                    exception=response.error or None,
                    context={},
                )
