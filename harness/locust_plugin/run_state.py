"""Define the states of a run and the transitions between them.

A stop request is not a state: it can arrive in any active state, and the run still passes through the remaining ones.
"""

from enum import Enum, auto


class RunState(Enum):
    CREATED = auto()
    SETTING_UP = auto()
    """The table, the preload and the workers are being prepared, or rolled back after an error."""
    RUNNING = auto()
    """The load has started, and no result has been saved."""
    CLEANING_UP = auto()
    """The result is saved, and the table or the test items are being deleted."""
    COMPLETED = auto()
    NOT_STARTED = auto()
    """Set-up failed or was stopped, so no load was sent."""
    FAILED = auto()
    """The load started, but there is no result."""

    @property
    def is_final(self) -> bool:
        return not _TRANSITIONS[self]

    @property
    def has_load_started(self) -> bool:
        return self in (RunState.RUNNING, RunState.CLEANING_UP, RunState.COMPLETED, RunState.FAILED)

    @property
    def has_result(self) -> bool:
        return self in (RunState.CLEANING_UP, RunState.COMPLETED)

    def get_next_state(self, event: RunEvent) -> RunState:
        """Return the state after `event`. Raise RuntimeError if `event` is not allowed in this state."""
        if event not in _TRANSITIONS[self]:
            raise RuntimeError(f"the event {event.name} is not allowed in the run state {self.name}")
        return _TRANSITIONS[self][event]


class RunEvent(Enum):
    STARTED = auto()
    LOAD_STARTED = auto()
    RESULT_SAVED = auto()
    ENDED = auto()
    """Clean-up has been attempted, and the run holds no more resources."""


_TRANSITIONS: dict[RunState, dict[RunEvent, RunState]] = {
    RunState.CREATED: {RunEvent.STARTED: RunState.SETTING_UP},
    RunState.SETTING_UP: {RunEvent.LOAD_STARTED: RunState.RUNNING, RunEvent.ENDED: RunState.NOT_STARTED},
    RunState.RUNNING: {RunEvent.RESULT_SAVED: RunState.CLEANING_UP, RunEvent.ENDED: RunState.FAILED},
    RunState.CLEANING_UP: {RunEvent.ENDED: RunState.COMPLETED},
    RunState.COMPLETED: {},
    RunState.NOT_STARTED: {},
    RunState.FAILED: {},
}
