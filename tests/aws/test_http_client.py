"""Tests the HTTP client against a scripted loopback server.

Each test plays the server on gevent's cooperative sockets, so the client's callbacks run whenever the test waits.
Nothing is monkey-patched, and there are no threads.
"""

import json
import struct
import time
from contextlib import ExitStack, closing
from http.client import parse_headers
from zlib import crc32

import gevent
import pytest
from gevent import monkey, socket

from harness.aws.endpoint import create_embedded_endpoint
from harness.aws.transport import http_client
from harness.aws.transport.http_client import WireClient
from harness.dynamodb.messages import NO_RESPONSE, Request

TEST_TIMEOUT_SECONDS = 40
# More than the kernel's send and receive buffers hold together.
LARGE_BODY = {"padding": "0123456789abcdef" * 2**20}


def encode_response(body, status=200, checksum=None, connection="keep-alive"):
    content = json.dumps(body).encode()
    head = (
        f"HTTP/1.1 {status} Status\r\nConnection: {connection}\r\nContent-Length: {len(content)}\r\n"
        f"X-Amz-Crc32: {crc32(content) if checksum is None else checksum}\r\n\r\n"
    )
    return head.encode() + content


def run_event_loop():
    """Let the client handle the socket events that are ready."""
    gevent.sleep(0.001)


class ServerConnection:
    def __init__(self, sock):
        self.socket = sock
        self.socket.settimeout(TEST_TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = sock.makefile("rb")

    def read_request(self):
        """Return the decoded body of the next request."""
        assert self._reader.readline() == b"POST / HTTP/1.1\r\n"
        headers = parse_headers(self._reader)
        return json.loads(self._reader.read(int(headers["Content-Length"])))

    def echo_request(self, **response_options):
        self.socket.sendall(encode_response(self.read_request(), **response_options))

    def wait_for_eof(self):
        self._reader.read()

    def close(self):
        self._reader.close()
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


class ScriptedServer:
    def __init__(self, listener, exit_stack):
        self.listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._exit_stack = exit_stack

    def accept_connection(self):
        sock, _ = self.listener.accept()
        return self._exit_stack.enter_context(closing(ServerConnection(sock)))


class Call:
    """Records every callback for one request."""

    def __init__(self):
        self.responses = []

    def wait_for_response(self):
        deadline = time.monotonic() + TEST_TIMEOUT_SECONDS
        while not self.responses:
            assert time.monotonic() < deadline, "the callback was not called"
            run_event_loop()
        return self.responses[0]


@pytest.fixture
def server():
    with ExitStack() as exit_stack, socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        listener.settimeout(TEST_TIMEOUT_SECONDS)
        yield ScriptedServer(listener, exit_stack)


@pytest.fixture
def send_request(server, monkeypatch):
    """A function that sends a body through a client with one connection, and returns its `Call`.

    The teardown checks that every request got exactly one callback, and that no event-loop callback raised.
    """
    calls = []
    loop_errors = []
    monkeypatch.setattr(gevent.get_hub(), "print_exception", lambda _, __, error, ___: loop_errors.append(error))
    monkeypatch.setattr(http_client, "REQUEST_TIMEOUT_SECONDS", TEST_TIMEOUT_SECONDS)

    def send_body(body):
        call = Call()
        calls.append(call)
        client.send(Request("PutItem", body), call.responses.append)
        assert call.responses == []
        return call

    with closing(WireClient.open(create_embedded_endpoint(server.url), max_connections=1)) as client:
        yield send_body
        run_event_loop()
    assert [len(call.responses) for call in calls] == [1] * len(calls)
    assert loop_errors == []
    assert not monkey.is_anything_patched()


def assert_request_succeeds_on_new_connection(server, send_request):
    call = send_request({"id": "next"})
    server.accept_connection().echo_request()
    assert call.wait_for_response().body == {"id": "next"}


def test_a_response_that_arrives_byte_by_byte_is_delivered_when_it_is_complete(server, send_request):
    call = send_request({"id": "a"})
    connection = server.accept_connection()
    message = encode_response(connection.read_request())
    for byte in message[:-1]:
        connection.socket.sendall(bytes([byte]))
        run_event_loop()
    assert call.responses == []
    last_byte_time = time.monotonic()
    connection.socket.sendall(message[-1:])
    response = call.wait_for_response()
    assert (response.status, response.error, response.body) == (200, "", {"id": "a"})
    assert response.sent_at < last_byte_time <= response.received_at


def test_queued_requests_reuse_a_keep_alive_connection_in_order(server, send_request):
    bodies = [{"number": number} for number in range(5)]
    calls = [send_request(body) for body in bodies]
    connection = server.accept_connection()
    for body in bodies:
        assert connection.read_request() == body
        connection.socket.sendall(encode_response(body))
    assert [call.wait_for_response().body for call in calls] == bodies


def test_an_error_response_keeps_the_connection_open(server, send_request):
    call = send_request({"__type": "x#ThrottlingException"})
    next_call = send_request({})
    connection = server.accept_connection()
    connection.echo_request(status=400)
    connection.echo_request()
    response = call.wait_for_response()
    assert (response.status, response.error) == (400, "ThrottlingException")
    assert next_call.wait_for_response().status == 200


def test_a_connection_close_header_prevents_reuse(server, send_request):
    call = send_request({})
    server.accept_connection().echo_request(connection="close")
    assert call.wait_for_response().status == 200
    assert_request_succeeds_on_new_connection(server, send_request)


@pytest.mark.parametrize("disconnect", [ServerConnection.close, ServerConnection.reset])
@pytest.mark.parametrize("end_offset", [0, 30, -1], ids=["before the head", "in the head", "in the body"])
def test_a_disconnect_mid_response_fails_the_request_without_a_retry(server, send_request, disconnect, end_offset):
    call = send_request({"id": "a"})
    connection = server.accept_connection()
    connection.socket.sendall(encode_response(connection.read_request())[:end_offset])
    run_event_loop()
    disconnect(connection)
    response = call.wait_for_response()
    assert (response.status, response.error) == (NO_RESPONSE, "ConnectionError")
    assert_request_succeeds_on_new_connection(server, send_request)


def test_a_response_that_is_not_http_fails_the_request(server, send_request):
    call = send_request({})
    server.accept_connection().socket.sendall(b"SSH-2.0-OpenSSH\r\n")
    assert call.wait_for_response().error == "ConnectionError"
    assert_request_succeeds_on_new_connection(server, send_request)


def test_an_unsolicited_response_is_not_delivered_to_the_next_request(server, send_request):
    connection = server.accept_connection()
    connection.socket.sendall(encode_response({"id": "unsolicited"}, status=408))
    connection.wait_for_eof()
    assert_request_succeeds_on_new_connection(server, send_request)


def test_sent_and_queued_requests_time_out(server, send_request, monkeypatch):
    calls = [send_request({"number": number}) for number in range(3)]
    connection = server.accept_connection()
    connection.read_request()
    with monkeypatch.context() as patch:
        patch.setattr(http_client, "REQUEST_TIMEOUT_SECONDS", 0)
        responses = [call.wait_for_response() for call in calls]
    assert [(response.status, response.error) for response in responses] == [(NO_RESPONSE, "Timeout")] * 3
    # The client closes the connection, so a late response cannot be delivered to another request.
    connection.wait_for_eof()
    assert_request_succeeds_on_new_connection(server, send_request)


def test_a_crc32_mismatch_fails_only_its_own_request(server, send_request):
    call = send_request({"id": "a"})
    next_call = send_request({"id": "b"})
    connection = server.accept_connection()
    connection.echo_request(checksum=1)
    connection.read_request()
    connection.socket.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
    response = call.wait_for_response()
    assert (response.status, response.error) == (NO_RESPONSE, "ChecksumMismatch")
    assert next_call.wait_for_response().status == 200


def test_a_request_that_fills_the_send_buffer_is_sent_completely(server, send_request):
    call = send_request(LARGE_BODY)
    next_call = send_request({"id": "next"})
    connection = server.accept_connection()
    is_body_intact = connection.read_request() == LARGE_BODY
    assert is_body_intact
    connection.socket.sendall(encode_response({}))
    connection.echo_request()
    assert call.wait_for_response().status == 200
    assert next_call.wait_for_response().body == {"id": "next"}


def test_a_reset_while_the_send_buffer_is_full_fails_the_request(server, send_request):
    call = send_request(LARGE_BODY)
    server.accept_connection().reset()
    assert call.wait_for_response().error == "ConnectionError"
    assert_request_succeeds_on_new_connection(server, send_request)


def test_a_response_while_the_send_buffer_is_full_prevents_reuse(server, send_request):
    call = send_request(LARGE_BODY)
    server.accept_connection().socket.sendall(encode_response({}, status=413))
    assert call.wait_for_response().error == "HTTP413"
    assert_request_succeeds_on_new_connection(server, send_request)


def test_a_failed_connect_fails_every_queued_request(server, send_request):
    connection = server.accept_connection()
    server.listener.close()
    calls = [send_request({"number": number}) for number in range(3)]
    connection.reset()
    assert [call.wait_for_response().error for call in calls] == ["ConnectionError"] * 3
