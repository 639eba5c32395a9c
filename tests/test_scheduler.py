"""Tests of the task protocol, in virtual time."""

from heapq import heappop, heappush
from itertools import accumulate, count
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.dynamodb.messages import Request, Response
from harness.scheduler import Scheduler, run_in_lockstep, run_until_cancelled


class VirtualDriver:
    """Responds to each request with its own body, after the `latency` in that body."""

    def __init__(self):
        self.now = 0
        self.sent_requests = []
        self.scheduler = Scheduler(lambda: self.now, self._send, self._set_timer)
        self.timer_deadline = inf
        self._response_heap = []
        self._sequence_numbers = count()

    def _send(self, request, on_response):
        self.sent_requests.append((self.now, request.body["name"]))
        response = Response(200, "", request.body, self.now, self.now + request.body["latency"])
        heappush(self._response_heap, (response.received_at, next(self._sequence_numbers), response, on_response))

    def _set_timer(self, deadline):
        self.timer_deadline = deadline

    def run_tasks(self, *tasks):
        """Spawn `tasks`, and run until no response or timer is pending."""
        for task in tasks:
            self.scheduler.spawn(task)
        while self._response_heap or self.timer_deadline < inf:
            if self._response_heap and self._response_heap[0][0] <= self.timer_deadline:
                self.now, _, response, on_response = heappop(self._response_heap)
                on_response(response)
            else:
                self.now = self.timer_deadline
                self.timer_deadline = inf
                self.scheduler.run_due_timers()


@pytest.fixture
def driver():
    return VirtualDriver()


def build_request(name, latency=1):
    return Request("GetItem", {"name": name, "latency": latency})


def get_names(messages):
    """Return the name in a request or response, the names in a list of them, or None for anything else."""
    if isinstance(messages, list):
        return [message.body["name"] for message in messages]
    return messages.body["name"] if isinstance(messages, Request | Response) else None


def run_steps(driver, log, *steps):
    """Yield each of `steps`, and append the time and the response names of each resumption to `log`."""
    for step in steps:
        outcome = yield step
        log.append((driver.now, get_names(outcome)))
    return log


def record_close(driver, log, task):
    try:
        yield from task
    except GeneratorExit:
        log.append((driver.now, "closed"))
        raise


def store_result(results, task):
    results.append((yield from task))


def halt_after(driver, seconds):
    yield seconds
    driver.scheduler.halt()


def raise_after(step):
    yield step
    raise ValueError("task failed")


def test_task_is_resumed_with_its_response_or_after_its_sleep(driver):
    log = []
    driver.run_tasks(run_steps(driver, log, build_request("a", 2), 5, build_request("b", 1), 0))
    assert log == [(2, "a"), (7, None), (8, "b"), (8, None)]


def test_request_list_is_sent_concurrently_and_responses_keep_request_order(driver):
    log = []
    driver.scheduler.spawn(run_steps(driver, log, [build_request("slow", 3), build_request("fast", 1)]))
    assert driver.scheduler.in_flight_count == 2
    driver.run_tasks()
    assert log == [(3, ["slow", "fast"])]
    assert driver.scheduler.in_flight_count == 0


def test_empty_request_list_resumes_the_task_immediately(driver):
    log = []
    driver.run_tasks(run_steps(driver, log, [], 1))
    assert log == [(0, []), (1, None)]


def test_timers_expire_by_deadline_then_in_order_of_scheduling(driver):
    sleeps = {"last": 9, "first": 1, "tie 1": 5, "tie 2": 5}
    driver.run_tasks(*(run_steps(driver, [], seconds, build_request(name)) for name, seconds in sleeps.items()))
    assert driver.sent_requests == [(1, "first"), (5, "tie 1"), (5, "tie 2"), (9, "last")]


def test_early_timer_resumes_no_task_and_is_set_again(driver):
    log = []
    driver.scheduler.spawn(run_steps(driver, log, 5))
    driver.now = 4
    driver.timer_deadline = inf
    driver.scheduler.run_due_timers()
    assert log == []
    driver.run_tasks()
    assert log == [(5, None)]


@pytest.mark.parametrize("step", [build_request("a"), [build_request("a")]])
def test_response_listeners_are_called_in_order_before_the_task_resumes(driver, step):
    log = []
    for label in ("first", "second"):
        driver.scheduler.response_listeners.append(
            lambda request, response, label=label: log.append((label, get_names([request, response])))
        )
    driver.run_tasks(run_steps(driver, log, step))
    assert log == [("first", ["a", "a"]), ("second", ["a", "a"]), (1, get_names(step))]


def test_halt_closes_tasks_and_still_reports_responses_in_flight(driver):
    sleeping_log, waiting_log, responses = [], [], []
    driver.scheduler.response_listeners.append(lambda request, response: responses.append(response))
    driver.run_tasks(
        record_close(driver, sleeping_log, run_steps(driver, sleeping_log, 10)),
        record_close(driver, waiting_log, run_steps(driver, waiting_log, build_request("a", 3), build_request("b"))),
        halt_after(driver, 1),
    )
    assert sleeping_log == [(1, "closed")]
    assert waiting_log == [(3, "a"), (3, "closed")]
    assert get_names(responses) == ["a"]
    assert driver.scheduler.in_flight_count == 0


def test_task_spawned_after_halt_sends_nothing(driver):
    reserved_requests = []
    driver.scheduler.on_request = reserved_requests.append
    driver.scheduler.halt()
    driver.run_tasks(run_steps(driver, [], build_request("a")))
    assert driver.sent_requests == reserved_requests == []


def test_task_error_propagates_by_default(driver):
    with pytest.raises(ValueError, match="task failed"):
        driver.run_tasks(raise_after(build_request("a")))


def test_on_error_receives_a_task_error_and_other_tasks_continue(driver):
    errors, log = [], []
    driver.scheduler.on_error = errors.append
    driver.run_tasks(raise_after(1), run_steps(driver, log, 1, 1))
    assert [str(error) for error in errors] == ["task failed"]
    assert log == [(1, None), (2, None)]


@pytest.mark.parametrize("step", [build_request("invalid"), [build_request("b"), build_request("invalid")]])
def test_error_in_on_request_closes_the_task_without_sending(driver, step):
    def validate_request(request):
        if request.body["name"] == "invalid":
            raise ValueError("invalid request")

    errors, log = [], []
    driver.scheduler.on_request = validate_request
    driver.scheduler.on_error = errors.append
    driver.run_tasks(record_close(driver, log, run_steps(driver, log, build_request("a"), step)))
    assert driver.sent_requests == [(0, "a")]
    assert log == [(1, "a"), (1, "closed")]
    assert [str(error) for error in errors] == ["invalid request"]


def test_lockstep_sends_requests_together_and_defers_sleeping_tasks(driver):
    results = []
    tasks = [
        run_steps(driver, [], 5, build_request("after sleep")),
        run_steps(driver, [], build_request("a", 1), build_request("b", 1)),
        run_steps(driver, [], [build_request("c", 3), build_request("d", 2)]),
    ]
    driver.run_tasks(store_result(results, run_in_lockstep(tasks)))
    assert driver.sent_requests == [(0, "a"), (0, "c"), (0, "d"), (3, "b"), (9, "after sleep")]
    assert results == [[[(9, None), (10, "after sleep")], [(3, "a"), (4, "b")], [(3, ["c", "d"])]]]


def test_cancelled_task_is_closed_instead_of_sending_its_next_request(driver):
    log = []
    task = record_close(driver, log, run_steps(driver, log, build_request("a"), 1, build_request("b")))
    driver.run_tasks(run_until_cancelled(task, lambda: driver.now >= 2))
    assert driver.sent_requests == [(0, "a")]
    assert log == [(1, "a"), (2, None), (2, "closed")]


def test_task_that_is_never_cancelled_runs_to_its_end(driver):
    log = []
    driver.run_tasks(run_until_cancelled(run_steps(driver, log, build_request("a"), 1), lambda: False))
    assert log == [(1, "a"), (2, None)]


# The Hypothesis profile in conftest.py is derandomized, so every run draws the same examples.
SECONDS = st.integers(0, 5)
REQUESTS = st.builds(build_request, st.integers(0, 1000), SECONDS)
STEP_LISTS = st.lists(st.lists(SECONDS | REQUESTS | st.lists(REQUESTS, max_size=3), max_size=6), max_size=6)


def list_requests(step):
    if isinstance(step, list):
        return step
    return [step] if isinstance(step, Request) else []


def get_duration(step):
    if isinstance(step, int):
        return step
    return max((request.body["latency"] for request in list_requests(step)), default=0)


@given(STEP_LISTS)
def test_concurrent_tasks_each_run_as_if_alone(step_lists):
    driver = VirtualDriver()
    reserved_requests, settled_requests = [], []
    driver.scheduler.on_request = reserved_requests.append
    driver.scheduler.response_listeners.append(lambda request, response: settled_requests.append(request))
    logs = [[] for _ in step_lists]
    driver.run_tasks(*(run_steps(driver, log, *steps) for log, steps in zip(logs, step_lists, strict=True)))

    for log, steps in zip(logs, step_lists, strict=True):
        assert log == list(zip(accumulate(map(get_duration, steps)), map(get_names, steps), strict=True))
    request_ids = sorted(id(request) for steps in step_lists for step in steps for request in list_requests(step))
    assert sorted(map(id, reserved_requests)) == sorted(map(id, settled_requests)) == request_ids
    assert driver.scheduler.in_flight_count == 0


@given(STEP_LISTS, st.integers(0, 15))
def test_no_request_is_sent_after_halt_and_every_response_is_reported(step_lists, halt_time):
    driver = VirtualDriver()
    responses = []
    driver.scheduler.response_listeners.append(lambda request, response: responses.append(response))
    driver.run_tasks(halt_after(driver, halt_time), *(run_steps(driver, [], *steps) for steps in step_lists))
    assert all(sent_at <= halt_time for sent_at, _ in driver.sent_requests)
    assert len(responses) == len(driver.sent_requests)
    assert driver.scheduler.in_flight_count == 0


@given(STEP_LISTS)
def test_lockstep_gives_each_task_its_own_responses(step_lists):
    driver = VirtualDriver()
    results = []
    tasks = [run_steps(driver, [], *steps) for steps in step_lists]
    driver.run_tasks(store_result(results, run_in_lockstep(tasks)))
    (logs,) = results
    assert [[names for _, names in log] for log in logs] == [list(map(get_names, steps)) for steps in step_lists]
