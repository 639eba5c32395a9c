"""Opens connections to an endpoint: directly or through a proxy, with or without TLS."""

import socket
from http.client import HTTPConnection, HTTPSConnection
from ssl import SSLContext
from urllib.parse import unquote, urlsplit

from urllib3.util import make_headers

from harness.aws.endpoint import Endpoint
from harness.aws.tls import create_ssl_context
from harness.aws.transport.responses import REQUEST_TIMEOUT_SECONDS
from harness.errors import ConfigurationError


class Connector:
    @classmethod
    def create(cls, endpoint: Endpoint) -> Connector:
        """Load the CA bundle if `endpoint` uses TLS, and return a connector."""
        is_https = urlsplit(endpoint.url).scheme == "https"
        return cls(endpoint, create_ssl_context(endpoint.ca_bundle) if is_https else None)

    def __init__(self, endpoint: Endpoint, ssl_context: SSLContext | None) -> None:
        target = urlsplit(endpoint.url)
        is_https = target.scheme == "https"
        self.host = target.netloc.removesuffix(":443" if is_https else ":80").lower()
        self.request_prefix = "POST / HTTP/1.1"
        self._ssl_context = ssl_context
        self._address = target.netloc
        self._tunnel_headers: dict[str, str] | None = None
        if proxy_url := endpoint.proxies.get(target.scheme):
            proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
            if proxy.scheme != "http":
                raise ConfigurationError(f"the wire client cannot use a {proxy.scheme} proxy; use --client boto3")
            proxy_credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}" if proxy.username else None
            headers = make_headers(proxy_basic_auth=proxy_credentials)
            self._address = f"{proxy.netloc.rpartition('@')[2]}{'' if proxy.port else ':80'}"
            if is_https:
                self._tunnel_headers = headers
            else:
                lines = [f"POST {endpoint.url}/ HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
                self.request_prefix = "\r\n".join(lines)

    def connect(self) -> socket.socket:
        """Block until a connection is ready for a request, and return its socket in non-blocking mode."""
        if self._ssl_context:
            connection: HTTPConnection = HTTPSConnection(
                self._address, timeout=REQUEST_TIMEOUT_SECONDS, context=self._ssl_context
            )
        else:
            connection = HTTPConnection(self._address, timeout=REQUEST_TIMEOUT_SECONDS)
        if self._tunnel_headers is not None:
            connection.set_tunnel(self.host, headers=self._tunnel_headers)
        connection.connect()
        sock: socket.socket = connection.sock
        sock.setblocking(False)
        return sock
