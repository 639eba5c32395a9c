"""Loads a botocore session's credentials."""

import re
from collections.abc import Callable
from math import inf
from time import monotonic, time
from typing import Any

from botocore.credentials import RefreshableCredentials
from botocore.exceptions import CredentialRetrievalError, NoCredentialsError
from botocore.utils import parse_timestamp

from harness.aws.login import LoginError, register_login_provider
from harness.dynamodb.values import Json
from harness.errors import ConfigurationError

_MIN_REFRESH_INTERVAL_SECONDS = 10
# The credential methods whose refresh can start a subprocess. A role's does if its source profile's does.
_SUBPROCESS_METHODS = ("login", "custom-process", "assume-role")


class _RateLimitedRefresh:
    """Caches the result or the exception of `refresh` for up to _MIN_REFRESH_INTERVAL_SECONDS.

    Near expiry botocore refreshes for every request. With short-lived credentials, or a failing refresh, each
    request would start a subprocess.
    """

    def __init__(self, refresh: Callable[[], Json]) -> None:
        self._refresh = refresh
        self._last_result: Json | Exception = {}
        self._next_refresh_time = -inf

    def __call__(self) -> Json:
        if monotonic() >= self._next_refresh_time:
            interval: float = _MIN_REFRESH_INTERVAL_SECONDS
            try:
                metadata = self._refresh()
                remaining_seconds = parse_timestamp(metadata["expiry_time"]).timestamp() - time()
                # The cache entry expires one second before the credentials do.
                interval = min(interval, remaining_seconds - 1)
                self._last_result = metadata
            except Exception as error:
                self._last_result = _wrap_process_error(error)
            self._next_refresh_time = monotonic() + interval
        if isinstance(self._last_result, Exception):
            raise self._last_result.with_traceback(None)
        return self._last_result


def _wrap_process_error(error: Exception) -> Exception:
    """Convert the errors that botocore leaves unhandled when `credential_process` is missing or prints no JSON."""
    if isinstance(error, OSError | ValueError):
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else "invalid output or settings"
        wrapped_error: Exception = CredentialRetrievalError(provider="the profile", error_msg=cause)
        return wrapped_error
    return error


def load_credentials(session: Any, is_optional: bool) -> None:
    """Load the credentials of `session`. If `is_optional`, use dummy ones when there are none or the login fails."""
    register_login_provider(session)
    if is_optional:
        # A loopback endpoint needs no instance role, and the lookup would leave the machine.
        session.get_component("credential_provider").remove("iam-role")
    try:
        credentials = session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        frozen_credentials = credentials.get_frozen_credentials()
    except NoCredentialsError, LoginError:
        if not is_optional:
            raise
        session.set_credentials("local", "local")
        return
    except (OSError, ValueError) as error:
        raise _wrap_process_error(error) from None
    # http.client rejects such a header with an error message that quotes it.
    if re.search(r"[^\t -~]", f"{frozen_credentials.access_key}{frozen_credentials.token}"):
        raise ConfigurationError(
            "the AWS access key id or session token contains a line break or another invalid character"
        )
    if isinstance(credentials, RefreshableCredentials) and credentials.method in _SUBPROCESS_METHODS:
        credentials._refresh_using = _RateLimitedRefresh(credentials._refresh_using)
