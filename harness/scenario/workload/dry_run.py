"""Runs a workload against a stub session, to produce its requests without sending them."""

from collections.abc import Iterator

from harness.dynamodb.messages import Request, Response
from harness.dynamodb.values import Json
from harness.scenario.workload.compiler import CompiledStep, Workload
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.scenario.workload.session import FlowOutcome
from harness.scheduler import Task

_FIXED_EPOCH_SECONDS = 1_800_000_000.0


class _StubSession:
    """A session in which writes are accepted and reads return no items."""

    def __init__(self, label: str) -> None:
        self._label = label

    def send_write(self, operation: str, body: Json, flow_context: FlowContext) -> Task[FlowOutcome | None]:
        yield Request(operation, body, self._label)
        return None

    def send_reads(self, operation: str, bodies: list[Json]) -> Task[list[Response] | None]:
        for body in bodies:
            yield Request(operation, body, self._label)
        return [Response(200, "", {"Items": []}, 0, 0) for _ in bodies]

    def increment_counter(self, counter: str) -> None:
        pass


def dry_run_workload(workload: Workload, arrival_count: int) -> Iterator[Request]:
    """Yield the requests of `arrival_count` arrivals of the preload and of every flow and reader."""
    activities: dict[str, CompiledStep] = workload.flows | workload.readers
    salt = derive_stream_id("rehearsal")
    for arrival_index in range(arrival_count):
        arrival = FlowContext(salt, arrival_index * workload.numbers_per_arrival, lambda: _FIXED_EPOCH_SECONDS)
        if workload.build_preload_item:
            yield Request("PutItem", {"Item": workload.build_preload_item(arrival.create_sibling(0))})
        for name, activity in activities.items():
            for yielded in activity(arrival.create_sibling(0), _StubSession(name)):
                if isinstance(yielded, Request):
                    yield yielded
