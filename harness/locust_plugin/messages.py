"""Define the commands and replies that the coordinator and the workers exchange as Locust custom messages."""

from typing import Any, Literal, Self

import msgspec

from harness import errors
from harness.aws.journal import JournalHeader
from harness.engine.engine import EngineConfig
from harness.measure.counters import IntervalSnapshot
from harness.measure.limits import EngineLimits
from harness.probes.sampling import SamplingPlan
from harness.scenario.model.scenario import Scenario

COMMAND_MESSAGE_TYPE = "gsi_command"
REPLY_MESSAGE_TYPE = "gsi_reply"


class WorkerError(msgspec.Struct):
    """A worker's HarnessError, in a form that can be encoded."""

    class_name: str
    message: str

    @classmethod
    def from_exception(cls, error: errors.HarnessError) -> Self:
        return cls(type(error).__name__, str(error))

    def to_exception(self, message_prefix: str = "") -> errors.HarnessError:
        """Return an error of the original class, or a RunError if harness.errors has no such class."""
        error_class = getattr(errors, self.class_name, None)
        if not (isinstance(error_class, type) and issubclass(error_class, errors.HarnessError)):
            error_class = errors.RunError
        return error_class(message_prefix + self.message)


class Message(msgspec.Struct, tag=True):
    run_id: str


class Prepare(Message):
    """Tells a worker to connect to the endpoint. It holds no credentials: each worker resolves its own."""

    scenario: dict[str, Any]
    table_name: str
    seed: int
    sampling: SamplingPlan
    max_in_flight: int
    is_open_ended: bool
    client_type: str
    endpoint_type: Literal["emulator", "endpoint", "aws"]
    endpoint_url: str
    region: str
    journal_header: JournalHeader | None
    """Set only for an existing table."""
    worker_count: int
    worker_index: int = 0

    def build_engine_config(self) -> EngineConfig:
        """Return the worker's engine config, without the limits that `Start` adds."""
        return EngineConfig(
            scenario=Scenario.model_validate(self.scenario),
            table_name=self.table_name,
            seed=self.seed,
            sampling=self.sampling,
            worker_index=self.worker_index,
            worker_count=self.worker_count,
            max_in_flight=self.max_in_flight,
        )


class Start(Message):
    limits: EngineLimits
    """The worker's share of each limit."""
    mean_preloaded_units: float


class SetIndexActive(Message):
    """Tells a worker that an event has added an index, or is about to drop it."""

    index_name: str
    is_active: bool


class Stop(Message):
    pass


class Cleanup(Message):
    """Tells a worker to delete its test items from the existing table, once all workers have finished."""


class Ready(Message):
    worker_index: int
    journal_directory_id: str
    error: WorkerError | None


class MetricsUpdate(Message):
    snapshot: IntervalSnapshot


class CleanupDone(Message):
    worker_index: int
    deleted_count: int | None
    """None if the deletion failed."""


type Command = Prepare | Start | SetIndexActive | Stop | Cleanup
type WorkerReply = Ready | MetricsUpdate | CleanupDone

encode_message = msgspec.msgpack.Encoder().encode
decode_command = msgspec.msgpack.Decoder(Command).decode
decode_reply = msgspec.msgpack.Decoder(WorkerReply).decode
