import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.emulator.server.process import EmulatorProcess
from harness.emulator.settings import Settings


@pytest.fixture
def emulator():
    """An emulator whose lag is long enough that a busy test machine does not make runs invalid."""
    with EmulatorProcess(Settings(lag="400ms", index_buffer_units=100)) as process:
        yield process


class _RecordingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_response(500 if self.path == "/broken" else 200)
        self.send_header("Content-Length", 0)
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def http_server():
    """An HTTP server that is not DynamoDB, and records each request's method and path in `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RecordingHandler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
