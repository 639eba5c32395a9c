"""Runs the emulator as a child process. It uses only I/O that gevent can patch, and does not import the server."""

import subprocess
from http.client import HTTPConnection
from typing import Self

import msgspec

from harness.dynamodb.errors import get_error_message
from harness.dynamodb.values import Json
from harness.emulator.settings import Settings
from harness.errors import EndpointError, RunError
from harness.options import LOOPBACK_HOST
from harness.processes import build_module_command

REQUEST_TIMEOUT_SECONDS = 30


class EmulatorProcess:
    """An emulator that serves on a free loopback port until `stop` is called or this process exits or is killed."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.port = 0
        self.pid = 0
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK_HOST}:{self.port}"

    def start(self) -> Self:
        # The child exits when its standard input closes. In a new session it does not receive the terminal's SIGINT.
        self._child = child = subprocess.Popen(
            build_module_command("harness.emulator.server.child", msgspec.json.encode(self.settings).decode()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert child.stdout is not None
        self.pid = child.pid
        port = child.stdout.readline().strip()
        if not port.isdigit():
            self.stop()
            raise RunError(f"the emulator did not start: it exited with status {child.returncode}")
        self.port = int(port)
        return self

    def stop(self) -> None:
        if self._child is not None:
            with self._child as child:
                child.kill()
            self._child = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stats(self) -> Json:
        """Return the emulator's counts and its process's `cpu_seconds`. Raise OSError if the process has exited."""
        return self._send_request("GET", "/stats")

    def call(self, operation: str, request: Json) -> Json:
        """Send `request` in DynamoDB's JSON format and return the response. Raise EndpointError if it is rejected."""
        headers = {"X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        return self._send_request("POST", "/", msgspec.json.encode(request), headers)

    def _send_request(
        self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> Json:
        connection = HTTPConnection(LOOPBACK_HOST, self.port, timeout=REQUEST_TIMEOUT_SECONDS)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response_body: Json = msgspec.json.decode(response.read())
        finally:
            connection.close()
        if response.status != 200:
            raise EndpointError(get_error_message(response_body))
        return response_body
