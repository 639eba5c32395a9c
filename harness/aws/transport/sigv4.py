"""Signs DynamoDB requests with Signature Version 4. State that does not depend on the body is cached for a second."""

import hmac
import time
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

_CONTENT_TYPE = "application/x-amz-json-1.0"
_SHA256_BLOCK_BYTES = 64


class SigningCredentials(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


class _SigningState(NamedTuple):
    canonical_hash: Any
    """The SHA-256 state after the canonical request, up to the hash of the body."""
    inner_hash: Any
    """The HMAC's inner state after the key and the string to sign, up to the hash of the canonical request."""
    outer_hash: Any
    """The HMAC's outer state after the key."""
    request_head: bytes
    """The HTTP request up to the signature."""


class Signer:
    def __init__(
        self,
        host: str,
        region: str,
        credentials: SigningCredentials,
        request_prefix: str = "POST / HTTP/1.1",
        clock: Callable[[], float] = time.time,
    ) -> None:
        """Create a signer whose requests start with `request_prefix`: the request line and any unsigned headers."""
        self._host = host
        self._region = region
        self._request_prefix = request_prefix
        self._clock = clock
        self._cached_second = 0
        self._signing_states: dict[str, _SigningState] = {}
        self.credentials = credentials
        """May be replaced at any time; it takes effect within a second."""

    def build_signed_request(self, operation: str, body: bytes) -> bytes:
        """Return the complete HTTP request for `operation`, with its headers and `body`."""
        second = int(self._clock())
        if second != self._cached_second:
            self._cached_second = second
            self._signing_states = {}
        state = self._signing_states.get(operation) or self._prepare_signing_state(operation)
        canonical_hash, inner_hash, outer_hash, request_head = state
        canonical_hash = canonical_hash.copy()
        inner_hash = inner_hash.copy()
        outer_hash = outer_hash.copy()
        canonical_hash.update(sha256(body).hexdigest().encode())
        inner_hash.update(canonical_hash.hexdigest().encode())
        outer_hash.update(inner_hash.digest())
        signature = outer_hash.hexdigest().encode()
        return b"%b%b\r\ncontent-length: %d\r\n\r\n%b" % (request_head, signature, len(body), body)

    def _prepare_signing_state(self, operation: str) -> _SigningState:
        credentials = self.credentials
        timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self._cached_second))
        headers = {"content-type": _CONTENT_TYPE, "host": self._host, "x-amz-date": timestamp}
        if credentials.token:
            headers["x-amz-security-token"] = credentials.token.strip()
        headers["x-amz-target"] = f"DynamoDB_20120810.{operation}"
        signed_headers = ";".join(headers)
        scope = f"{timestamp[:8]}/{self._region}/dynamodb/aws4_request"

        signing_key = f"AWS4{credentials.secret_key}".encode()
        for scope_component in scope.split("/"):
            signing_key = hmac.digest(signing_key, scope_component.encode(), "sha256")
        signing_key = signing_key.ljust(_SHA256_BLOCK_BYTES, b"\0")
        canonical_headers = "".join(f"{name}:{value}\n" for name, value in headers.items())
        header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        authorization = f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, SignedHeaders={signed_headers}"
        self._signing_states[operation] = _SigningState(
            sha256(f"POST\n/\n\n{canonical_headers}\n{signed_headers}\n".encode()),
            sha256(bytes(byte ^ 0x36 for byte in signing_key) + f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n".encode()),
            sha256(bytes(byte ^ 0x5C for byte in signing_key)),
            f"{self._request_prefix}\r\n{header_lines}authorization: {authorization}, Signature=".encode(),
        )
        return self._signing_states[operation]
