"""Drive an engine on gevent's event loop, with the wire client or boto3."""

import time
from collections.abc import Callable
from typing import Any

import gevent
from gevent.event import AsyncResult

from harness.aws.endpoint import Endpoint
from harness.aws.transport.http_client import WireClient
from harness.aws.transport.sdk_client import SdkCall, instrument_client
from harness.dynamodb.messages import Request, Response
from harness.engine.driver import Driver
from harness.scheduler import Scheduler, Task


class Boto3Client:
    """Sends each request with boto3, in a greenlet of its own."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @classmethod
    def open(cls, endpoint: Endpoint, max_connections: int) -> Boto3Client:
        return cls(instrument_client(endpoint.create_client(max_attempts=1, max_connections=max_connections)))

    def send(self, request: Request, on_response: Callable[[Response], None]) -> None:
        gevent.spawn_raw(self._execute_request, request, on_response)

    def close(self) -> None:
        self._client.close()

    def _execute_request(self, request: Request, on_response: Callable[[Response], None]) -> None:
        call = SdkCall(request)
        exception = None
        try:
            call.start(self._client)
        except Exception as error:
            exception = error
        on_response(call.get_response(exception))


class GeventDriver(Driver):
    def __init__(self, client: WireClient | Boto3Client) -> None:
        self._client = client

    @classmethod
    def open(cls, endpoint: Endpoint, client_type: str, max_connections: int) -> GeventDriver:
        client_class = WireClient if client_type == "wire" else Boto3Client
        return cls(client_class.open(endpoint, max_connections))

    def close(self) -> None:
        self._client.close()

    def get_wall_time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        gevent.sleep(seconds)

    def create_scheduler(self) -> Scheduler:
        loop = gevent.get_hub().loop
        timer = loop.timer(0)

        def set_timer(deadline: float) -> None:
            nonlocal timer
            timer.stop()
            timer = loop.timer(max(0.0, deadline - time.monotonic()))
            timer.start(scheduler.run_due_timers, update=True)

        scheduler = Scheduler(time.monotonic, self._client.send, set_timer)
        return scheduler


def run_task_blocking[Outcome](scheduler: Scheduler, task: Task[Outcome]) -> Outcome | None:
    """Run `task` while the calling greenlet waits. Return its value, or None if `scheduler` halts first."""
    async_result: Any = AsyncResult()

    def capture_result() -> Task[None]:
        try:
            async_result.set((yield from task))
        except GeneratorExit:
            async_result.set(None)
        except Exception as error:
            async_result.set_exception(error)

    scheduler.spawn(capture_result())
    outcome: Outcome | None = async_result.get()
    return outcome
