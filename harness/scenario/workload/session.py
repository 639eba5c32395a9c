"""The protocol through which a compiled flow sends its requests."""

from enum import StrEnum
from typing import Protocol

from harness.dynamodb.messages import Response
from harness.dynamodb.values import Json
from harness.scenario.workload.rng import FlowContext
from harness.scheduler import Task


class FlowOutcome(StrEnum):
    COMPLETED = "completed"
    REJECTED = "rejected"
    """A write's condition failed."""
    FAILED = "failed"
    """A request was throttled or failed on its last attempt."""


class FlowSession(Protocol):
    """Sends a flow's requests, with retries and probes."""

    def send_write(self, operation: str, body: Json, flow_context: FlowContext) -> Task[FlowOutcome | None]:
        """Send one write, and return None if it was accepted, or else the flow's outcome."""

    def send_reads(self, operation: str, bodies: list[Json]) -> Task[list[Response] | None]:
        """Send `bodies` concurrently, and return their responses, or None if any request failed."""

    def increment_counter(self, counter: str) -> None: ...
