"""Serve metrics over HTTP for Prometheus to scrape, using only modules that gevent can patch."""

import errno
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from itertools import pairwise
from socketserver import ThreadingTCPServer
from threading import Event, Thread
from typing import Self
from urllib.request import ProxyHandler, build_opener

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from harness.errors import ConfigurationError

_MAX_SCRAPE_WAIT_SECONDS = 20.0
_DEFAULT_SCRAPE_INTERVAL_SECONDS = 1.0
_SHUTDOWN_POLL_SECONDS = 0.1

# Built once, because an opener loads the system's certificates, which takes tens of milliseconds.
_NO_PROXY_OPENER = build_opener(ProxyHandler({}))


def fetch_local_url(url: str, timeout: float) -> bytes:
    """Return the response body of `url`, which is on this machine. Proxy environment variables are ignored."""
    with _NO_PROXY_OPENER.open(url, timeout=timeout) as response:
        return bytes(response.read())


def _is_address_error(error: Exception) -> bool:
    return isinstance(error, socket.gaierror | TypeError) or getattr(error, "errno", None) == errno.EADDRNOTAVAIL


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _RequestHandler(BaseHTTPRequestHandler):
    server: _HttpServer
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] in ("/", "/metrics"):
            self.server.handle_scrape(self)
        else:
            self.send_error(404, "See /metrics")

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: a line for each scrape would flood the run's output."""


class _HttpServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    handle_scrape: Callable[[BaseHTTPRequestHandler], None]


class _Ipv6HttpServer(_HttpServer):
    address_family = socket.AF_INET6


def _bind_http_server(host: str, port: int) -> _HttpServer:
    server_class = _Ipv6HttpServer if ":" in host else _HttpServer
    try:
        return server_class((host, port), _RequestHandler)
    except (OSError, OverflowError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        option = "--metrics-host" if _is_address_error(error) else "--metrics-port"
        message = f"metrics cannot be served on {_format_address(host, port)}: {reason}; choose another {option}"
        raise ConfigurationError(message) from None


class MetricsServer:
    """Responds to each scrape with the return value of `render_metrics`, which it calls in a server thread."""

    def __init__(self, http_server: _HttpServer, host: str, render_metrics: Callable[[], bytes]) -> None:
        self.render_metrics = render_metrics
        self.port: int = http_server.server_address[1]
        self.url = f"http://{_format_address(host, self.port)}/metrics"
        self._http_server = http_server
        self._scrape_times: deque[float] = deque(maxlen=4)
        self._next_scrape_served = Event()

    @classmethod
    def start(cls, host: str, port: int, render_metrics: Callable[[], bytes]) -> Self:
        """Return a running server. A `port` of 0 selects a free one. Raise ConfigurationError if it cannot bind."""
        http_server = _bind_http_server(host, port)
        server = cls(http_server, host, render_metrics)
        http_server.handle_scrape = server._handle_scrape
        Thread(target=http_server.serve_forever, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        return server

    def _handle_scrape(self, request: BaseHTTPRequestHandler) -> None:
        # Read before rendering, so that a scrape that began before mark_final() does not count as the final one.
        served_event = self._next_scrape_served
        self._scrape_times.append(time.monotonic())
        body = self.render_metrics()
        request.send_response(200)
        request.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)
        served_event.set()

    def mark_final(self) -> None:
        """Record that the metrics have changed for the last time."""
        self._next_scrape_served = Event()

    def wait_for_final_scrape(self) -> None:
        """Wait until a scrape after `mark_final` is served, or is overdue judging by the recent scrape intervals."""
        scrape_times = list(self._scrape_times)
        if not scrape_times:
            return
        intervals = [later - earlier for earlier, later in pairwise(scrape_times)]
        deadline = scrape_times[-1] + 1.2 * max(intervals, default=_DEFAULT_SCRAPE_INTERVAL_SECONDS) + 1
        self._next_scrape_served.wait(max(0, min(deadline - time.monotonic(), _MAX_SCRAPE_WAIT_SECONDS)))

    def close(self) -> None:
        self._http_server.shutdown()
        self._http_server.server_close()
