"""The sans-I/O task protocol, and the scheduler that runs it.

A task is a generator. It yields its next step, and is resumed with the outcome:

    a Request            ->  its Response
    a list of Requests   ->  their Responses, in the same order; the requests are sent concurrently
    a number of seconds  ->  None, once that time has passed
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from harness.dynamodb.messages import Request, Response

type Task[Result] = Generator[Request | list[Request] | float, Any, Result]

type SendFunction = Callable[[Request, Callable[[Response], None]], None]
"""Sends a request, and later calls the callback exactly once with the response."""


class Scheduler:
    """Runs tasks on the clock, transport and timer that a driver supplies.

    `set_timer(deadline)` must replace any earlier timer. The driver calls `run_due_timers` when the timer expires.
    """

    def __init__(self, clock: Callable[[], float], send: SendFunction, set_timer: Callable[[float], None]) -> None:
        self.clock = clock
        self.in_flight_count = 0
        self.is_halted = False
        self.on_request: Callable[[Request], None] | None = None
        """Called before each request is sent. If it raises, the task ends without sending."""
        self.response_listeners: list[Callable[[Request, Response], None]] = []
        """Called in order with each request and its response, before the task is resumed."""
        self.on_error: Callable[[Exception], None] = _raise_error
        """Called with the exception that ended a task."""
        self._send = send
        self._set_timer = set_timer
        self._timer_deadline = inf
        self._timer_heap: list[tuple[float, int, Task[Any]]] = []
        self._sequence_numbers = count()

    def spawn(self, task: Task[Any]) -> None:
        """Run `task` up to its first step, and schedule the rest."""
        self._resume_task(task, None)

    def run_due_timers(self) -> None:
        """Resume the tasks whose sleep has ended, in order of deadline, and set the timer for the next one."""
        timer_heap = self._timer_heap
        now = self.clock()
        # This keeps the resumed tasks from calling `set_timer`, which is called once below.
        self._timer_deadline = -inf
        while timer_heap and timer_heap[0][0] <= now:
            self._resume_task(heappop(timer_heap)[2], None)
        self._timer_deadline = timer_heap[0][0] if timer_heap else inf
        if timer_heap:
            self._set_timer(self._timer_deadline)

    def halt(self) -> None:
        """End every task at its next step. Responses to requests in flight still reach `response_listeners`."""
        self.is_halted = True
        while self._timer_heap:
            self._timer_heap.pop()[2].close()

    def _resume_task(self, task: Task[Any], resume_value: object) -> None:
        try:
            yielded = task.send(resume_value)
            if self.on_request and not self.is_halted and isinstance(yielded, Request | list):
                for request in yielded if isinstance(yielded, list) else (yielded,):
                    self.on_request(request)
        except StopIteration:
            return
        except Exception as error:
            self.on_error(error)
            task.close()
            return
        if self.is_halted:
            task.close()
        elif type(yielded) is Request:
            self.in_flight_count += 1
            self._send(yielded, partial(self._handle_response, task, yielded))
        elif type(yielded) is list:
            self._send_concurrently(task, yielded)
        else:
            deadline = self.clock() + yielded  # type: ignore[operator]
            heappush(self._timer_heap, (deadline, next(self._sequence_numbers), task))
            if deadline < self._timer_deadline:
                self._timer_deadline = deadline
                self._set_timer(deadline)

    def _handle_response(self, task: Task[Any], request: Request, response: Response) -> None:
        self.in_flight_count -= 1
        for listener in self.response_listeners:
            listener(request, response)
        self._resume_task(task, response)

    def _send_concurrently(self, task: Task[Any], requests: list[Request]) -> None:
        if not requests:
            self._resume_task(task, [])
            return
        responses: dict[int, Response] = {}

        def handle_response(request_index: int, response: Response) -> None:
            self.in_flight_count -= 1
            for listener in self.response_listeners:
                listener(requests[request_index], response)
            responses[request_index] = response
            if len(responses) == len(requests):
                self._resume_task(task, [responses[response_index] for response_index in range(len(requests))])

        self.in_flight_count += len(requests)
        for request_index, request in enumerate(requests):
            self._send(request, partial(handle_response, request_index))


def _raise_error(error: Exception) -> None:
    raise error


def run_in_lockstep[Result](tasks: Sequence[Task[Result]]) -> Task[list[Result]]:
    """Run `tasks` in lockstep, sending their requests together, and return their results in order.

    A task that sleeps is resumed only when no other task has a request to send.
    """
    if len(tasks) == 1:
        return [(yield from tasks[0])]
    results: dict[int, Result] = {}
    resume_values: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    delays: dict[int, float] = {}
    while resume_values or delays:
        if not resume_values:
            yield max(delays.values())
            resume_values, delays = dict.fromkeys(delays), {}
        steps: dict[int, Request | list[Request]] = {}
        for task_index, resume_value in resume_values.items():
            try:
                step = tasks[task_index].send(resume_value)
            except StopIteration as stop:
                results[task_index] = stop.value
            else:
                if isinstance(step, Request | list):
                    steps[task_index] = step
                else:
                    delays[task_index] = step
        requests = [request for step in steps.values() for request in (step if isinstance(step, list) else [step])]
        responses = iter((yield requests) if requests else ())
        resume_values = {
            task_index: [next(responses) for _ in step] if isinstance(step, list) else next(responses)
            for task_index, step in steps.items()
        }
    return [results[task_index] for task_index in range(len(tasks))]


def run_until_cancelled(task: Task[None], is_cancelled: Callable[[], bool]) -> Task[None]:
    """Run `task`, but close it in place of its next request or wait once `is_cancelled` returns True."""
    with closing(task), suppress(StopIteration):
        step = task.send(None)
        while not is_cancelled():
            step = task.send((yield step))
