"""Restore each user class's own `host` when the web form's Host is cleared."""

from collections.abc import Sequence
from typing import Any


class UserHostRestorer:
    """Locust copies a non-empty Host onto every user class, where it would otherwise stay for all later runs."""

    def __init__(self, user_classes: Sequence[Any]) -> None:
        self._original_hosts = {user_class: user_class.host for user_class in user_classes}
        self._applied_host: str | None = None

    def restore_hosts(self, environment: Any, **_: Any) -> None:
        """Handle `test_start`, which Locust fires before it copies `environment.host`."""
        for user_class in self._original_hosts:
            if self._applied_host and user_class.host == self._applied_host:
                user_class.host = self._original_hosts[user_class]
        self._original_hosts = {user_class: user_class.host for user_class in self._original_hosts}
        self._applied_host = environment.host
