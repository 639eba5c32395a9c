"""Separate the failures that decide Locust's exit code from DynamoDB's errors, which are part of the run's result."""

from collections.abc import Callable
from typing import Any

from locust import User
from locust.runners import WorkerRunner

_EXCLUDE_REQUEST_MESSAGE_TYPE = "gsi_exclude_request"
_USER_EXCEPTION_MESSAGE_TYPE = "gsi_user_exception"


class UserFailureTracker:
    """Each process classifies its own failures. The master, or the only process, applies that to Locust's totals."""

    def __init__(self, environment: Any, is_other_user: Callable[[type[User]], bool]) -> None:
        self._runner = environment.runner
        self._events = environment.events
        self._is_other_user = is_other_user
        self._excluded_requests: set[tuple[str, str]] = set()
        self._has_exception = False

    def register(self) -> None:
        self._events.user_error.add_listener(self._on_user_error)
        self._events.test_start.add_listener(self._on_test_start)
        if not isinstance(self._runner, WorkerRunner):
            self._runner.register_message(_EXCLUDE_REQUEST_MESSAGE_TYPE, self._on_excluded_request)
            self._runner.register_message(_USER_EXCEPTION_MESSAGE_TYPE, self._on_user_exception)

    def exclude_request(self, request_type: str, name: str) -> None:
        """Mark a statistics entry as DynamoDB's. Call it before the failure is logged, so the master has it first."""
        if (request_type, name) not in self._excluded_requests:
            self._excluded_requests.add((request_type, name))
            self._runner.send_message(_EXCLUDE_REQUEST_MESSAGE_TYPE, [request_type, name])

    def format_failures(self) -> str | None:
        """Describe the failures other than DynamoDB requests and DynamoUser exceptions, or return None."""
        errors = self._runner.errors.values()
        failure_count = sum(
            error.occurrences for error in errors if (error.method, error.name) not in self._excluded_requests
        )
        failures = []
        if failure_count:
            failures.append(f"{failure_count:,} {'request' if failure_count == 1 else 'requests'} failed")
        # The web UI's Reset button clears `exceptions`.
        if self._has_exception and self._runner.exceptions:
            failures.append("a user raised an exception")
        return " and ".join(failures) or None

    def _on_user_error(self, user_instance: Any, **_: Any) -> None:
        # Locust passes the TaskSet for an exception in a task, and the User for one in on_start.
        user = user_instance if isinstance(user_instance, User) else user_instance.user
        if self._is_other_user(type(user)):
            self._runner.send_message(_USER_EXCEPTION_MESSAGE_TYPE)

    def _on_test_start(self, **_: Any) -> None:
        self._has_exception = False

    def _on_excluded_request(self, msg: Any, **_: Any) -> None:
        request_type, name = msg.data
        self._excluded_requests.add((request_type, name))

    def _on_user_exception(self, **_: Any) -> None:
        self._has_exception = True
