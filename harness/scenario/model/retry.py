"""Defines how the application under test retries its requests."""

from typing import Literal, Self

from pydantic import Field, model_validator

from harness.scenario.model.base import Duration, PositiveDuration, ScenarioNode, create_key_error

_PRESET_ATTEMPTS = {"standard": 4, "legacy": 10}
# The legacy back-off has no upper bound. With this many attempts, the waits of one call add up to 14 minutes.
_MAX_LEGACY_ATTEMPTS = 15


class RetryPolicy(ScenarioNode):
    preset: Literal["standard", "legacy"] | None = None
    """A retry mode of the AWS SDKs, as botocore implements it. It sets the waits and the errors that are retried."""
    attempts: int = Field(default=1, ge=1, le=100)
    """The maximum number of attempts, including the first. A preset defaults to 4 (standard) or 10 (legacy)."""
    backoff: Duration = 0.05
    """The upper bound of the first random back-off. The bound doubles with each attempt, up to `max_backoff`."""
    max_backoff: Duration = 5.0
    deadline: PositiveDuration | None = None
    """The time from a request's first attempt by which it must have succeeded. No attempt is sent after it."""
    clients: int = Field(default=1, ge=1, le=1_000_000)
    """The number of SDK clients that share the load. With the standard preset, each has a retry quota of 500 tokens."""

    @property
    def max_attempts(self) -> int:
        """`attempts` if it is set, or else the preset's default."""
        if self.preset and "attempts" not in self.model_fields_set:
            return _PRESET_ATTEMPTS[self.preset]
        return self.attempts

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        for key in ("backoff", "max_backoff"):
            if self.preset and key in self.model_fields_set:
                raise create_key_error(key, f"the {self.preset} preset sets the back-off; remove {key} or preset")
        if "clients" in self.model_fields_set and self.preset != "standard":
            raise create_key_error("clients", "clients sizes the retry quota, which only preset: standard has")
        if self.preset == "legacy" and self.attempts > _MAX_LEGACY_ATTEMPTS and self.deadline is None:
            cause = (
                "the legacy preset doubles its back-off without an upper bound; "
                f"set attempts to at most {_MAX_LEGACY_ATTEMPTS}, or set a deadline"
            )
            raise create_key_error("attempts", cause)
        return self
