"""Sends a `Request` through boto3 or aioboto3, without retries, and times it at the HTTP layer."""

from base64 import b64decode
from contextvars import ContextVar
from time import monotonic
from typing import Any

from botocore import xform_name

from harness.aws.endpoint import format_boto_error
from harness.aws.transport.responses import decode_response
from harness.dynamodb.messages import Request, Response

_current_call: ContextVar[SdkCall] = ContextVar("call")


def decode_binary_values(value: Any) -> Any:
    """Return `value` with its binary values converted from the wire format's base64 to the SDK's bytes."""
    if isinstance(value, list):
        return [decode_binary_values(member) for member in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("B"), str):
        return {"B": b64decode(value["B"])}
    if isinstance(value.get("BS"), list) and all(isinstance(member, str) for member in value["BS"]):
        return {"BS": [b64decode(member) for member in value["BS"]]}
    return {name: decode_binary_values(member) for name, member in value.items()}


class SdkCall:
    """One request and its timing. Create it in the greenlet or asyncio task that will call `start`."""

    def __init__(self, request: Request) -> None:
        self.sent_at = monotonic()
        self.response: Response | None = None
        self._request = request
        _current_call.set(self)

    def start(self, client: Any) -> Any:
        """Send the request with `client`, from `instrument_client`. For an aioboto3 client, await the result."""
        client_method = getattr(client, xform_name(self._request.operation))
        return client_method(**decode_binary_values(self._request.body))

    def get_response(self, error: Exception | None) -> Response:
        """Return the HTTP response or, if none arrived, a transport error for the `error` that `start` raised."""
        if self.response:
            return self.response
        assert error is not None
        return Response.from_transport_error(
            type(error).__name__, format_boto_error(error, "the endpoint"), self.sent_at, monotonic()
        )


def instrument_client(client: Any) -> Any:
    """Make `client` record each request's send time and raw response in the current `SdkCall`, and return it."""

    def record_send_time(**_: Any) -> None:
        _current_call.get().sent_at = monotonic()

    def record_response(response_dict: dict[str, Any], **_: Any) -> None:
        call = _current_call.get()
        checksum = response_dict["headers"].get("x-amz-crc32")
        call.response = decode_response(
            response_dict["status_code"], checksum, response_dict["body"], call.sent_at, monotonic()
        )

    client.meta.events.register("before-send.dynamodb", record_send_time)
    client.meta.events.register("before-parse.dynamodb", record_response)
    return client
