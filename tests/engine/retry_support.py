"""Runs the calls of one session synchronously, in virtual time, against a function that returns responses."""

from random import Random

from harness.dynamodb.messages import WRITE_OPERATIONS, Request
from harness.engine.engine import Engine, EngineConfig
from harness.engine.retry import RetryController
from harness.engine.session import MeasuredSession
from harness.scenario.workload.rng import FlowContext
from harness.scheduler import Scheduler
from tests.support.scenarios import build_scenario

SEED = 7


class SessionRunner:
    """`send(request, now)` returns a Response. Every wait lasts `timer_delay` seconds longer than requested."""

    def __init__(self, retry, send, load_share=1, timer_delay=0):
        self.now = 0.0
        self.waits = []
        self.sent_requests = []
        """Pairs of the send time and the request."""
        self._send = send
        self._timer_delay = timer_delay
        scenario = build_scenario(retry=retry)
        engine = Engine(EngineConfig(scenario, "Things", SEED), Scheduler(self.get_time, None, None), self.get_time)
        self.counters = engine.recorder.counters
        retries = RetryController(scenario.retry, Random(SEED), self.get_time, load_share)
        self.session = MeasuredSession("thing", "Things", engine.recorder, engine.probes, retries, None)

    def get_time(self):
        return self.now

    def send_write(self, operation, body):
        return self._run_task(self.session.send_write(operation, dict(body), FlowContext(0, 0, self.get_time)))

    def send_reads(self, operation, *bodies):
        return self._run_task(self.session.send_reads(operation, list(bodies)))

    def send_call(self, operation, body):
        """Return True if the write or read succeeded."""
        if operation in WRITE_OPERATIONS:
            return self.send_write(operation, body) is None
        return self.send_reads(operation, body) is not None

    def _send_requests(self, requests):
        self.sent_requests += [(self.now, request) for request in requests]
        responses = [self._send(request, self.now) for request in requests]
        self.now = max(response.received_at for response in responses)
        return responses

    def _run_task(self, task):
        self.waits, self.sent_requests = [], []
        resume_value = None
        while True:
            try:
                step = task.send(resume_value)
            except StopIteration as stop:
                return stop.value
            if isinstance(step, Request):
                (resume_value,) = self._send_requests([step])
            elif isinstance(step, list):
                resume_value = self._send_requests(step)
            else:
                self.waits.append(step)
                self.now += step + self._timer_delay
                resume_value = None
