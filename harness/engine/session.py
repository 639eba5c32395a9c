"""Sends the requests of one flow or reader, with the write guard, the probes and the scenario's retry policy."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.dynamodb.item_writes import get_item_writes
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.throttles import is_condition_failure, is_throttled
from harness.dynamodb.values import Json
from harness.dynamodb.write_costs import request_stored_items
from harness.engine.retry import Call, RetryController
from harness.measure.recorder import MetricsRecorder
from harness.probes.manager import ProbeManager
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.scenario.workload.session import FlowOutcome
from harness.scheduler import Task

type WriteGuard = Callable[[Request], Request]
"""Rewrites a request so that it cannot modify items that the run does not own."""

PROBE_STREAM_ID = derive_stream_id("probe")


@dataclass(slots=True)
class _PendingRead:
    """One of the concurrent requests of a read."""

    request_index: int
    request: Request
    call: Call
    delay: float = 0.0
    """The seconds that remain until its next attempt."""


def _create_retry(request: Request, unprocessed_entries: Json | None) -> Request:
    body = request.body | {"RequestItems": unprocessed_entries} if unprocessed_entries else request.body
    return Request(request.operation, body, request.label, is_retry=True)


class MeasuredSession:
    def __init__(
        self,
        label: str,
        table_name: str,
        recorder: MetricsRecorder,
        probes: ProbeManager,
        retries: RetryController,
        guard: WriteGuard | None,
    ) -> None:
        self.label = label
        self._table_name = table_name
        self._recorder = recorder
        self._probes = probes
        self._retries = retries
        self._guard = guard

    def increment_counter(self, counter: str) -> None:
        self._recorder.counters.counters[counter] += 1

    def send_write(self, operation: str, body: Json, flow_context: FlowContext) -> Task[FlowOutcome | None]:
        """Send a write, with retries. Return None if it succeeded, or else the outcome that ends the flow."""
        body["ReturnConsumedCapacity"] = "INDEXES"
        request = Request(operation, body, self.label)
        if self._guard:
            request = self._guard(request)
        request = request_stored_items(request)
        retries = self._retries
        call = None
        while True:
            excluded_seconds = flow_context.wait_seconds
            response = yield from self._probes.send_write(
                request, flow_context.get_random(PROBE_STREAM_ID), flow_context
            )
            self._recorder.counters.activities[self.label].requests += 1
            unprocessed_items = response.body.get("UnprocessedItems")
            is_accepted = not (response.error or unprocessed_items)
            if is_accepted and not retries.tracks_successes:
                return None
            if call is None:
                call = retries.start_call(response)
            else:
                # The reads that a probe sends before a write do not count towards the deadline.
                call.expires_at += flow_context.wait_seconds - excluded_seconds
            is_on_time = retries.record_response(call, response)
            if is_accepted:
                return None if is_on_time else FlowOutcome.FAILED
            if is_condition_failure(response) and not is_throttled(response):
                return FlowOutcome.REJECTED if is_on_time else FlowOutcome.FAILED
            request = _create_retry(request, unprocessed_items)
            item_count = len(get_item_writes(request, self._table_name))
            if delays := is_on_time and retries.plan_retries([(call, response)]):
                yield delays[0]
            if not delays or retries.is_expired(call):
                self._recorder.counters.writes["given_up"] += item_count
                return FlowOutcome.FAILED
            self._recorder.counters.writes["retried"] += item_count

    def send_reads(self, operation: str, bodies: list[Json]) -> Task[list[Response] | None]:
        """Send `bodies` concurrently, with retries. Return the responses in request order, or None if one failed."""
        requests = [Request(operation, body | {"ReturnConsumedCapacity": "INDEXES"}, self.label) for body in bodies]
        responses: list[Response] = yield requests
        served_responses: list[Response] | None = responses
        if not self._record_read_responses(responses) or self._retries.tracks_successes:
            served_responses = yield from self._retry_reads(requests, responses)
        self._recorder.record_read(self.label, is_served=served_responses is not None)
        return served_responses

    def _record_read_responses(self, responses: list[Response]) -> bool:
        """Count `responses`, and return True if none has an error or unprocessed keys."""
        counters = self._recorder.counters.activities[self.label]
        counters.requests += len(responses)
        is_complete = True
        for response in responses:
            counters.scanned += response.body.get("ScannedCount", 0)
            counters.returned += response.body.get("Count", 0)
            if response.error or response.body.get("UnprocessedKeys"):
                is_complete = False
        return is_complete

    def _retry_reads(self, requests: list[Request], responses: list[Response]) -> Task[list[Response] | None]:
        """Continue a read from the `responses` to its first attempts. Each request is retried when it is due."""
        retries = self._retries
        sent_reads = [
            _PendingRead(request_index, request, retries.start_call(responses[request_index]))
            for request_index, request in enumerate(requests)
        ]
        waiting_reads: list[_PendingRead] = []
        successful_responses: list[tuple[int, Response]] = []
        while True:
            failures: list[tuple[Call, Response]] = []
            failed_reads = []
            is_on_time = True
            for read, response in zip(sent_reads, responses, strict=True):
                is_on_time &= retries.record_response(read.call, response)
                if not response.error:
                    successful_responses.append((read.request_index, response))
                if (unprocessed_keys := response.body.get("UnprocessedKeys")) or response.error:
                    read.request = _create_retry(read.request, unprocessed_keys)
                    failed_reads.append(read)
                    failures.append((read.call, response))
            if not is_on_time or (delays := retries.plan_retries(failures)) is None:
                return None
            for read, delay in zip(failed_reads, delays, strict=True):
                read.delay = delay
            waiting_reads += failed_reads
            if not waiting_reads:
                return [response for _, response in sorted(successful_responses, key=lambda pair: pair[0])]

            min_delay = min(read.delay for read in waiting_reads)
            sent_reads = [read for read in waiting_reads if read.delay == min_delay]
            waiting_reads = [read for read in waiting_reads if read.delay > min_delay]
            start_time = retries.clock()
            yield min_delay
            if any(retries.is_expired(read.call) for read in sent_reads):
                return None
            responses = yield [read.request for read in sent_reads]
            self._record_read_responses(responses)
            elapsed_seconds = retries.clock() - start_time
            for read in waiting_reads:
                read.delay = max(0.0, read.delay - elapsed_seconds)
