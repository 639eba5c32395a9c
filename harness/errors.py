"""The errors that users see as a message without a traceback, and the exit codes."""

from collections.abc import Collection
from difflib import get_close_matches
from enum import IntEnum
from typing import Any


class ExitCode(IntEnum):
    OK = 0
    THRESHOLD_FAILED = 1
    USAGE_ERROR = 2
    INVALID_RUN = 3


class HarnessError(Exception):
    """Base class of the errors that gsi-harness raises on purpose. The message names the location and the cause."""


class ConfigurationError(HarnessError):
    """An option, an argument, an input file or the environment is invalid, or a safety guard rejects it."""


class ScenarioError(ConfigurationError):
    """A scenario file is invalid. The message starts with its path and line."""


class EndpointError(HarnessError):
    """An endpoint is unreachable, or it rejected a request that the run requires."""


class LimitError(HarnessError):
    """A run has reached --max-throttles or --max-cost."""


class CostLimitError(LimitError):
    """The estimated cost, the next request or the next billed hour could exceed --max-cost."""


class RunError(HarnessError):
    """A run could not be completed or saved: a child process failed, or a local file could not be written."""


class CleanupError(RunError):
    """A run left a table or items behind. The message says how to remove them."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
        """The run's `Result`, if it has one."""


def format_suggestion(name: str, valid_names: Collection[str]) -> str:
    """Return a hint for an error about the unknown `name`: its closest match, or else all of `valid_names`."""
    close_matches = get_close_matches(name, valid_names, n=1)
    if close_matches:
        return f"did you mean {close_matches[0]!r}?"
    return f"valid names: {', '.join(valid_names)}" if valid_names else "there are none"
