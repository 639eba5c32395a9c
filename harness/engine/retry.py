"""Decides whether and when the application under test sends a failed request again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from random import Random

from harness.dynamodb.messages import Response
from harness.engine.retry_rules import create_retry_rule
from harness.scenario.model.retry import RetryPolicy

_QUOTA_TOKENS_PER_CLIENT = 500
_FIRST_ATTEMPT_REFUND = 1
# A quota of a few tokens would overflow after a few successes, and then deny retries that the whole quota allows.
_MIN_QUOTA_TOKENS = 25


def _get_quota_share(policy: RetryPolicy, load_share: float) -> float:
    return _QUOTA_TOKENS_PER_CLIENT * policy.clients * load_share


def is_quota_enlarged(policy: RetryPolicy, load_share: float) -> bool:
    """Return True if an engine with `load_share` has more than its share of the retry quota."""
    return policy.preset == "standard" and _get_quota_share(policy, load_share) < _MIN_QUOTA_TOKENS


@dataclass(slots=True)
class Call:
    """The state of one request across its attempts."""

    expires_at: float
    attempt: int = 1
    quota_refund: int = _FIRST_ATTEMPT_REFUND
    """The tokens that a success returns to the quota: the cost of the last retry, if there was one."""


class RetryController:
    """Shared by all sessions of one engine that have `policy`.

    `load_share` is the engine's share of the application's load: the simulation's scale over the worker count. The
    engine has that share of the retry quotas of all clients, in one pool.
    """

    def __init__(self, policy: RetryPolicy, rng: Random, clock: Callable[[], float], load_share: float) -> None:
        self.clock = clock
        self.tracks_successes = policy.preset == "standard" or policy.deadline is not None
        """If False, a request whose first attempt succeeds needs no Call."""
        self._rng = rng
        self._get_backoff = create_retry_rule(policy)
        self._max_attempts = policy.max_attempts
        self._timeout = policy.deadline or inf
        self._shares_jitter = policy.preset is None
        self._max_tokens = max(_MIN_QUOTA_TOKENS, _get_quota_share(policy, load_share))
        self._tokens = self._max_tokens

    def start_call(self, first_response: Response) -> Call:
        return Call(first_response.sent_at + self._timeout)

    def record_response(self, call: Call, response: Response) -> bool:
        """Return True if `response` arrived by the deadline. If it also has no error, refund the quota."""
        if response.received_at > call.expires_at:
            return False
        if not response.error:
            self._tokens = min(self._max_tokens, self._tokens + call.quota_refund)
        return True

    def is_expired(self, call: Call) -> bool:
        return self.clock() >= call.expires_at

    def plan_retries(self, failures: Sequence[tuple[Call, Response]]) -> list[float] | None:
        """Return the seconds to wait before the next attempt of each call, or None if any of them is not retried.

        `failures` are concurrent. A preset draws a jitter for each, and a custom policy draws one for all.
        """
        backoffs = []
        for call, response in failures:
            if call.attempt == self._max_attempts or (backoff := self._get_backoff(response)) is None:
                return None
            backoffs.append(backoff)
        delays: list[float] = []
        jitter = 1.0
        for (call, _), backoff in zip(failures, backoffs, strict=True):
            if backoff.quota_cost > self._tokens:
                return None
            # An SDK takes the tokens before it waits, so they are spent even if the deadline prevents the retry.
            self._tokens -= backoff.quota_cost
            if backoff.has_jitter and not (self._shares_jitter and delays):
                jitter = self._rng.random()
            delay = jitter * backoff.get_max_delay(call.attempt)
            if self.clock() + delay >= call.expires_at:
                return None
            delays.append(delay)
            call.attempt += 1
            call.quota_refund = backoff.quota_cost
        return delays
