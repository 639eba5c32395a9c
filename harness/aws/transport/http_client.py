"""A minimal DynamoDB HTTP client on gevent's event loop. It signs requests and never retries them.

Requests and responses are handled in event-loop callbacks, without a greenlet per request. Only opening a connection,
which may block on DNS and TLS, uses a greenlet. A connection carries one request at a time.
"""

import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from time import monotonic

import gevent
import httptools
import msgspec
from gevent.pool import Group

from harness.aws.endpoint import Endpoint
from harness.aws.transport.connector import Connector
from harness.aws.transport.responses import REQUEST_TIMEOUT_SECONDS, decode_response
from harness.aws.transport.sigv4 import Signer, SigningCredentials
from harness.dynamodb.messages import Request, Response
from harness.errors import HarnessError

# A probe's first query must not wait for a connection to open.
_SPARE_CONNECTIONS = 8
_MAX_PENDING_CONNECTS = 32
_READ_EVENT = 1
_WRITE_EVENT = 2
_WOULD_BLOCK_ERRORS = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

type _ResponseCallback = Callable[[Response], None]
_encode_json = msgspec.json.Encoder().encode


class _ClientConnection:
    """A keep-alive connection. `on_header`, `on_body` and `on_message_complete` are httptools callbacks."""

    def __init__(self, sock: socket.socket, client: WireClient) -> None:
        self.on_response: _ResponseCallback | None = None
        self.sent_at = 0.0
        self._socket = sock
        self._client = client
        self._parser = httptools.HttpResponseParser(self)
        self._body = b""
        self._checksum: bytes | None = None
        self._is_complete = False
        self._is_reusable = False
        self._send_buffer = b""
        loop = gevent.get_hub().loop
        self._read_watcher = loop.io(sock.fileno(), _READ_EVENT)
        self._write_watcher = loop.io(sock.fileno(), _WRITE_EVENT)
        self._read_watcher.start(self._read_response)

    def send(self, message: bytes, on_response: _ResponseCallback) -> None:
        self.on_response = on_response
        self.sent_at = monotonic()
        try:
            written_bytes = self._socket.send(message)
        except OSError:
            # If the connection is broken, `_flush_send_buffer` reports it, so `send` never calls `on_response` itself.
            written_bytes = 0
        if written_bytes < len(message):
            self._send_buffer = message[written_bytes:]
            self._write_watcher.start(self._flush_send_buffer)

    def _flush_send_buffer(self) -> None:
        try:
            self._send_buffer = self._send_buffer[self._socket.send(self._send_buffer) :]
        except _WOULD_BLOCK_ERRORS:
            return
        except OSError as error:
            self.fail_request("ConnectionError", str(error))
        if not self._send_buffer:
            self._write_watcher.stop()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) == 11 and name.lower() == b"x-amz-crc32":
            self._checksum = value

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        self._is_complete = True
        self._is_reusable = self._parser.should_keep_alive()

    def _read_response(self) -> None:
        try:
            data = self._socket.recv(65536)
            received_at = monotonic()
            self._parser.feed_data(data)
        except _WOULD_BLOCK_ERRORS:
            return
        except (OSError, httptools.HttpParserError) as error:
            self.fail_request("ConnectionError", str(error))
            return
        on_response = self.on_response
        if self._is_complete and on_response:
            response = decode_response(
                self._parser.get_status_code(), self._checksum, self._body, self.sent_at, received_at
            )
            self.on_response = None
            self._body = b""
            self._checksum = None
            self._is_complete = False
            if self._is_reusable and not self._send_buffer:
                self._client.release_connection(self)
            else:
                self.close()
            on_response(response)
        elif not data or not on_response:
            self.fail_request("ConnectionError", "the connection was closed before the response was complete")

    def fail_request(self, error_code: str, message: str) -> None:
        """Close the connection, and complete its request, if it has one, with a transport error."""
        on_response = self.on_response
        self.on_response = None
        self.close()
        if on_response:
            on_response(Response.from_transport_error(error_code, message, self.sent_at, monotonic()))

    def close(self) -> None:
        self._send_buffer = b""
        for watcher in (self._read_watcher, self._write_watcher):
            watcher.stop()
        self._socket.close()
        self._client.remove_connection(self)


def _get_credentials(endpoint: Endpoint) -> SigningCredentials:
    credentials = endpoint.get_credentials()
    return SigningCredentials(credentials.access_key, credentials.secret_key, credentials.token)


class WireClient:
    """A pool of up to `max_connections` connections. Requests are queued while no connection is idle."""

    def __init__(self, endpoint: Endpoint, connector: Connector, signer: Signer, max_connections: int) -> None:
        self._endpoint = endpoint
        self._connector = connector
        self._signer = signer
        self._max_connections = max_connections
        self._connections: set[_ClientConnection] = set()
        self._idle_connections: list[_ClientConnection] = []
        self._request_queue: deque[tuple[Request, _ResponseCallback, float]] = deque()
        self._connecting_count = 0
        self._greenlets = Group()

    @classmethod
    def open(cls, endpoint: Endpoint, max_connections: int) -> WireClient:
        """Return a client whose first connections are ready."""
        connector = Connector.create(endpoint)
        signer = Signer(connector.host, endpoint.region, _get_credentials(endpoint), connector.request_prefix)
        client = cls(endpoint, connector, signer, max_connections)
        client._replenish_pool()
        client._greenlets.join()
        client._greenlets.spawn(client._enforce_timeouts)
        client._greenlets.spawn(client._refresh_credentials)
        return client

    def send(self, request: Request, on_response: _ResponseCallback) -> None:
        """Send `request`. The event loop later calls `on_response` exactly once, unless the client is closed first."""
        idle_connections = self._idle_connections
        if idle_connections:
            message = self._signer.build_signed_request(request.operation, _encode_json(request.body))
            idle_connections.pop().send(message, on_response)
        else:
            self._request_queue.append((request, on_response, monotonic()))
        if len(idle_connections) < _SPARE_CONNECTIONS:
            self._replenish_pool()

    def close(self) -> None:
        self._request_queue.clear()
        self._greenlets.kill()
        for connection in list(self._connections):
            connection.close()

    def release_connection(self, connection: _ClientConnection) -> None:
        self._idle_connections.append(connection)
        if self._request_queue:
            request, on_response, _ = self._request_queue.popleft()
            self.send(request, on_response)

    def remove_connection(self, connection: _ClientConnection) -> None:
        self._connections.discard(connection)
        if connection in self._idle_connections:
            self._idle_connections.remove(connection)
        if self._request_queue:
            self._replenish_pool()

    def _replenish_pool(self) -> None:
        missing_count = _SPARE_CONNECTIONS + len(self._request_queue) - len(self._idle_connections)
        required_count = min(missing_count, _MAX_PENDING_CONNECTS)
        while self._connecting_count < min(required_count, self._max_connections - len(self._connections)):
            self._connecting_count += 1
            self._greenlets.spawn(self._open_connection)

    def _open_connection(self) -> None:
        start_time = monotonic()
        try:
            connection = _ClientConnection(self._connector.connect(), self)
        except (OSError, HTTPException) as error:
            self._connecting_count -= 1
            error_code = "CertificateError" if isinstance(error, ssl.SSLCertVerificationError) else "ConnectionError"
            failure_count = len(self._request_queue)
            # With no open connection, every queued request would fail in the same way. Otherwise only one fails.
            if self._connections:
                failure_count = min(1, failure_count)
            for _ in range(failure_count):
                _, on_response, _ = self._request_queue.popleft()
                on_response(Response.from_transport_error(error_code, str(error), start_time, monotonic()))
        else:
            self._connecting_count -= 1
            self._connections.add(connection)
            self.release_connection(connection)

    def _enforce_timeouts(self) -> None:
        message = f"no response within {REQUEST_TIMEOUT_SECONDS:g} s"
        while True:
            gevent.sleep(0.5)
            cutoff_time = monotonic() - REQUEST_TIMEOUT_SECONDS
            while self._request_queue and self._request_queue[0][2] < cutoff_time:
                _, on_response, queued_at = self._request_queue.popleft()
                on_response(Response.from_transport_error("Timeout", message, queued_at, monotonic()))
            for connection in list(self._connections):
                if connection.on_response and connection.sent_at < cutoff_time:
                    connection.fail_request("Timeout", message)

    def _refresh_credentials(self) -> None:
        while True:
            gevent.sleep(1)
            # If the refresh fails, the old credentials may still be valid. Once they expire, the responses report it.
            with suppress(HarnessError):
                self._signer.credentials = _get_credentials(self._endpoint)
