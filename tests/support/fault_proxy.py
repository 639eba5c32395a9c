"""Proxy the emulator, with optional TLS and injected faults, and verify signatures with botocore."""

import json
import socket
import ssl
import struct
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


def is_signature_valid(headers, body, secret):
    fields = dict(field.split("=") for field in headers["Authorization"].split(" ", 1)[1].split(", "))
    _, _, region, service, _ = fields["Credential"].split("/")
    signed_headers = {name: headers[name] for name in fields["SignedHeaders"].split(";")}
    request = AWSRequest("POST", "https://proxy/", signed_headers, body)
    request.context["timestamp"] = headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("unused", secret), service, region)
    return auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request) == fields["Signature"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        operation = self.headers.get("X-Amz-Target", "").rpartition(".")[2]
        self.server.operations.append(operation)
        override = self.server.intercept(operation, self.headers, body)
        if override == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif override == "stall":
            self.server.closing.wait()
            self.close_connection = True
        elif isinstance(override, bytes):
            self._write_response(200, override)
        elif isinstance(override, dict):
            self._write_response(200, json.dumps(override).encode())
        elif override:
            status, code, message = override
            self._write_response(status, json.dumps({"__type": f"x#{code}", "message": message}).encode())
        else:
            upstream = HTTPConnection("127.0.0.1", self.server.emulator.port)
            upstream.request("POST", "/", body, {"X-Amz-Target": self.headers["X-Amz-Target"]})
            response = upstream.getresponse()
            self._write_response(response.status, response.read())
            upstream.close()

    def do_CONNECT(self):
        """Open a tunnel whose destination is always this server, over TLS."""
        self.server.tunnels.append((self.path, self.headers["Proxy-Authorization"]))
        if self.path.startswith(self.server.unreachable_hosts):
            self.server.closing.wait()
            self.close_connection = True
            return
        self.send_response(200)
        self.end_headers()
        tunnel_socket = self.server.tunnel_tls.wrap_socket(self.connection, server_side=True)
        _Handler(tunnel_socket, self.client_address, self.server)
        self.close_connection = True

    def _write_response(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class FaultProxy(ThreadingHTTPServer):
    """Forwards each request to `emulator`, unless `intercept(operation, headers, body)` returns an override.

    An override is "reset", "stall", the body of a 200 response (bytes or a dict), or (status, error code, message).
    """

    request_queue_size = 1024

    def __init__(self, emulator, certificate_authority=None, as_proxy=False, hostnames=("127.0.0.1",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.emulator = emulator
        self.operations = []
        self.tunnels = []
        self.unreachable_hosts = ()
        self.intercept = lambda operation, headers, body: None
        self.closing = threading.Event()
        if certificate_authority:
            self.tunnel_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate_authority.issue_cert(*hostnames).configure_cert(self.tunnel_tls)
        uses_tls = certificate_authority and not as_proxy
        if uses_tls:
            self.socket = self.tunnel_tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if uses_tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """Print nothing: tests expect clients to disconnect or reject the certificate."""

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
