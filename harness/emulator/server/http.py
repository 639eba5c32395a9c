"""Serves DynamoDB's JSON protocol on POST /, and GET /stats and /metrics. Signatures are not verified."""

import asyncio
import gc
import logging
import socket
import time
from collections import deque
from http import HTTPStatus
from typing import Any, cast
from zlib import crc32

import msgspec
import uvloop
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from harness.dynamodb.errors import DynamoError, create_validation_error
from harness.dynamodb.values import Json
from harness.emulator.server import metrics
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_HEADER_BYTES = 64 * 1024
LISTEN_BACKLOG = 8192

_JSON_CONTENT_TYPE = b"application/x-amz-json-1.0"
_RESPONSE_TEMPLATE = (
    b"HTTP/1.1 %b\r\nContent-Type: %b\r\nContent-Length: %d\r\nx-amz-crc32: %d\r\nx-amzn-RequestId: %032X\r\n%b\r\n%b"
)
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}".encode() for status in HTTPStatus}
_TARGET_LENGTH = len("x-amz-target")
_EXPECT_LENGTH = len("expect")
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder().encode

type _HttpResponse = tuple[int, bytes, bytes]
"""Status, content type and body."""


def _build_error_response(error: DynamoError) -> _HttpResponse:
    return error.status, _JSON_CONTENT_TYPE, _encode(error.to_response_body())


def _build_serialization_error_response(message: str, status: int = 400) -> _HttpResponse:
    return _build_error_response(DynamoError("SerializationException", message, status))


class _Application:
    def __init__(self, settings: Settings) -> None:
        self.response_count = 0
        self._start_time = time.perf_counter()
        self._emulator = Emulator(settings, epoch=time.time(), raw_items=True)
        self.response_due_at = 0.0
        """The `perf_counter` time before which the latest response must not be sent, or 0. The reader resets it."""

    def handle_post(self, target: bytes, body: bytes) -> _HttpResponse:
        operation = target.rpartition(b".")[2].decode("latin-1")
        try:
            request: Json = _decode(body)
        except (ValueError, RecursionError) as error:
            return _build_serialization_error_response(f"The request is not a JSON object: {error}")
        try:
            response = self._emulator.handle_request(operation, request, time.perf_counter() - self._start_time)
            if delay := self._emulator.get_response_delay(operation):
                self.response_due_at = time.perf_counter() + delay
            return 200, _JSON_CONTENT_TYPE, _encode(response)
        except DynamoError as error:
            # The traceback's frames reference the error, a cycle that only the garbage collector could free.
            return _build_error_response(error.with_traceback(None))
        except Exception:
            logging.exception("the emulator failed on a %s request", operation)
            message = "The emulator failed; see its log for the cause"
            return _build_error_response(DynamoError("InternalServerError", message, 500))

    def handle_get(self, path: bytes) -> _HttpResponse:
        now = time.perf_counter() - self._start_time
        if path == b"/metrics":
            return 200, metrics.CONTENT_TYPE.encode(), metrics.render_metrics(self._emulator, now)
        if path == b"/stats":
            stats = self._emulator.get_stats(now) | {"cpu_seconds": time.process_time()}
            return 200, b"application/json", _encode(stats)
        if path == b"/":
            return 200, b"text/plain", b"healthy: the gsi-harness DynamoDB emulator. See /stats and /metrics.\n"
        return 404, b"text/plain", b"Not found. Valid paths: /stats, /metrics.\n"


class _HttpProtocol(asyncio.Protocol):
    """One HTTP/1.1 connection. The `on_` methods are callbacks of httptools."""

    def __init__(self, application: _Application) -> None:
        self._application = application
        self._url = self._target = b""
        self._body: list[bytes] = []
        self._body_bytes = self._header_bytes = 0
        self._delayed_responses: deque[tuple[float, _HttpResponse, bool]] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._parser = HttpRequestParser(self)

    def connection_lost(self, error: Exception | None) -> None:
        del self._parser

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._header_bytes > MAX_HEADER_BYTES:
            response = _build_serialization_error_response(f"The headers exceed {MAX_HEADER_BYTES} bytes", 431)
            self._send_response(response, keep_alive=False)
            return
        self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except HttpParserUpgrade:
            self._transport.close()
        except HttpParserError as error:
            response = _build_serialization_error_response(f"The request is not valid HTTP: {error}")
            self._send_response(response, keep_alive=False)

    def on_url(self, chunk: bytes) -> None:
        self._url += chunk

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(name) == _TARGET_LENGTH and name.lower() == b"x-amz-target":
            self._target = value
        elif len(name) == _EXPECT_LENGTH and name.lower() == b"expect":
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self._header_bytes = 0
        self._body_bytes += len(chunk)
        # Read and discard the rest of an oversized body, because a client that is still sending would miss the 413.
        if self._body_bytes <= MAX_BODY_BYTES:
            self._body.append(chunk)

    def on_message_complete(self) -> None:
        if self._body_bytes > MAX_BODY_BYTES:
            error = create_validation_error(f"Request size exceeded {MAX_BODY_BYTES} bytes")
            response = 413, _JSON_CONTENT_TYPE, _encode(error.to_response_body())
        elif self._parser.get_method() == b"POST":
            response = self._application.handle_post(self._target, b"".join(self._body))
        else:
            response = self._application.handle_get(self._url.partition(b"?")[0])
        self._url = self._target = b""
        self._body.clear()
        self._body_bytes = self._header_bytes = 0
        application = self._application
        if application.response_due_at or self._delayed_responses:
            self._delayed_responses.append((application.response_due_at, response, self._parser.should_keep_alive()))
            application.response_due_at = 0.0
            if len(self._delayed_responses) == 1:
                self._send_due_responses()
        else:
            self._send_response(response, self._parser.should_keep_alive())

    def _send_due_responses(self) -> None:
        """Send the delayed responses in request order. The event loop's timers can fire up to a millisecond early."""
        while self._delayed_responses:
            due_at, response, keep_alive = self._delayed_responses[0]
            if (remaining_seconds := due_at - time.perf_counter()) > 0:
                asyncio.get_running_loop().call_later(remaining_seconds, self._send_due_responses)
                return
            self._delayed_responses.popleft()
            self._send_response(response, keep_alive)

    def _send_response(self, response: _HttpResponse, keep_alive: bool) -> None:
        if self._transport.is_closing():
            return
        status, content_type, body = response
        self._application.response_count += 1
        request_id = self._application.response_count
        connection = b"Connection: keep-alive\r\n" if keep_alive else b"Connection: close\r\n"
        fields = (_STATUS_LINES[status], content_type, len(body), crc32(body), request_id, connection, body)
        self._transport.write(_RESPONSE_TEMPLATE % fields)
        if not keep_alive:
            self._transport.close()


def create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)


def run_server(settings: Settings, listener: socket.socket, shutdown_fd: int | None = None) -> None:
    """Serve on `listener` until interrupted, or until `shutdown_fd` becomes readable, as it does at end of file."""
    application = _Application(settings)

    async def serve_requests() -> None:
        loop = asyncio.get_running_loop()
        shutdown_event = asyncio.Event()
        if shutdown_fd is not None:
            loop.add_reader(shutdown_fd, shutdown_event.set)
        await loop.create_server(lambda: _HttpProtocol(application), sock=listener, backlog=LISTEN_BACKLOG)
        await shutdown_event.wait()

    # Disable full garbage collections: they traverse every stored key, and the pause would be measured as lag.
    # The young generations are still collected.
    gc.freeze()
    gc.set_threshold(2000, 5, 2**31 - 1)
    uvloop.run(serve_requests())
