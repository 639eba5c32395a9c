"""Creates aioboto3 clients for an endpoint, and runs a scheduler on one."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import aioboto3
from aiobotocore.config import AioConfig
from aiobotocore.credentials import AioCredentials
from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import AioSession
from botocore.credentials import RefreshableCredentials

from harness.aws.endpoint import AWS_HOST, Endpoint, resolve_endpoint
from harness.aws.hosts import get_aws_region, is_loopback
from harness.aws.tls import create_ssl_context
from harness.aws.transport.sdk_client import SdkCall
from harness.dynamodb.messages import Request, Response
from harness.scheduler import Scheduler

# High enough that no request waits for a connection, because its send time is recorded before that wait.
_MAX_CONNECTIONS = 1000


class _SharedCredentials(AioCredentials):  # type: ignore[misc]
    """Wraps botocore's `sync_credentials`, so that they are resolved once and both SDKs use the same identity."""

    def __init__(self, sync_credentials: Any, initial: Any) -> None:
        super().__init__(initial.access_key, initial.secret_key, initial.token, account_id=initial.account_id)
        self._sync_credentials = sync_credentials

    async def load_credentials(self) -> _SharedCredentials:
        return self

    async def get_frozen_credentials(self) -> Any:
        # A refresh blocks on a request or a subprocess.
        if isinstance(self._sync_credentials, RefreshableCredentials) and self._sync_credentials.refresh_needed():
            return await asyncio.to_thread(self._sync_credentials.get_frozen_credentials)
        return self._sync_credentials.get_frozen_credentials()


class _VerifyingHttpSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore 2.25 does not check the host name, and through a proxy it does not verify the certificate at all."""

    def _get_ssl_context(self) -> ssl.SSLContext:
        return create_ssl_context(self._verify)

    def _setup_proxy_ssl_context(self, proxy_url: str) -> ssl.SSLContext:
        return self._get_ssl_context()


def open_client(endpoint: Endpoint, service: str, max_attempts: int) -> AbstractAsyncContextManager[Any]:
    session = AioSession()
    credentials = _SharedCredentials(endpoint.session.get_credentials(), initial=endpoint.get_credentials())
    session.register_component("credential_provider", credentials)
    arguments = endpoint.build_client_arguments(
        AioConfig, max_attempts, _MAX_CONNECTIONS, http_session_cls=_VerifyingHttpSession
    )
    client: AbstractAsyncContextManager[Any] = aioboto3.Session(botocore_session=session).client(service, **arguments)
    return client


def resolve_cloudwatch_endpoint(dynamodb: Endpoint, requested_url: str | None) -> Endpoint | None:
    """Return the CloudWatch endpoint at `requested_url`, or else the one that belongs to `dynamodb`, or None.

    AWS's CloudWatch is never the default for a table that is not on AWS.
    """
    if requested_url:
        return resolve_endpoint(requested_url, dynamodb.region, option_name="--cloudwatch-url", accepts_aws=False)
    url = dynamodb.get_configured_url("cloudwatch")
    is_same_host = urlsplit(url).hostname == urlsplit(dynamodb.url).hostname
    is_on_aws = dynamodb.target_type == AWS_HOST and get_aws_region(dynamodb.url)
    if is_on_aws or is_loopback(url) or is_same_host:
        return replace(dynamodb, target_type="aws" if is_on_aws else "endpoint", url=url)
    return None


class AsyncioTransport:
    """Runs a scheduler's requests and timers on the running event loop, with a client from `instrument_client`."""

    def __init__(self, client: Any) -> None:
        self.scheduler = Scheduler(monotonic, self._send_request, self._set_timer)
        self._client = client
        self._timer: asyncio.TimerHandle | None = None
        self._pending_tasks: set[asyncio.Task[None]] = set()

    async def shut_down(self) -> None:
        """Halt the scheduler, and wait for the requests in flight."""
        self.scheduler.halt()
        await asyncio.gather(*self._pending_tasks)

    def _set_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(deadline - monotonic(), self.scheduler.run_due_timers)

    def _send_request(self, request: Request, on_response: Callable[[Response], None]) -> None:
        task = asyncio.create_task(self._execute_request(request, on_response))
        self._pending_tasks.add(task)
        task.add_done_callback(self._pending_tasks.discard)

    async def _execute_request(self, request: Request, on_response: Callable[[Response], None]) -> None:
        call = SdkCall(request)
        failure = None
        try:
            await call.start(self._client)
        except Exception as error:
            failure = error
        on_response(call.get_response(failure))
