"""Decodes an HTTP response into a `Response`, in the same way for every client."""

from zlib import crc32

import msgspec

from harness.dynamodb.errors import get_error_code
from harness.dynamodb.messages import Response
from harness.dynamodb.values import Json

REQUEST_TIMEOUT_SECONDS = 10.0

# AWS's own messages for these can quote the signed request, session token included.
CREDENTIAL_ERROR_MESSAGES = {
    "ExpiredToken": "the AWS credentials have expired; renew them",
    "ExpiredTokenException": "the AWS credentials have expired; renew them",
    "UnrecognizedClientException": "the AWS credentials are not recognised; check the key and the session token",
    "InvalidClientTokenId": "the AWS credentials are not recognised; check the key and the session token",
    "InvalidSignatureException": "the signature was rejected; check the secret key, the region and the clock",
    "SignatureDoesNotMatch": "the signature was rejected; check the secret key, the region and the clock",
    "IncompleteSignature": "the signature was rejected; check the credentials for stray characters",
    "IncompleteSignatureException": "the signature was rejected; check the credentials for stray characters",
}

_decode_json = msgspec.json.Decoder(Json).decode


def decode_response(
    status: int, checksum: bytes | str | None, content: bytes, sent_at: float, received_at: float
) -> Response:
    """Decode the body `content`. `checksum` is the value of the x-amz-crc32 header, if the response has one."""
    if checksum and not (checksum.isdigit() and int(checksum) == crc32(content)):
        return Response.from_transport_error(
            "ChecksumMismatch", "the response body does not match its x-amz-crc32 header", sent_at, received_at
        )
    try:
        body = _decode_json(content)
    except ValueError:
        return Response.from_transport_error(
            f"HTTP{status}", "the response body is not a JSON object", sent_at, received_at
        )
    if status == 200:
        return Response(200, "", body, sent_at, received_at, len(content))
    code = get_error_code(body) or f"HTTP{status}"
    if code in CREDENTIAL_ERROR_MESSAGES:
        body = {"message": CREDENTIAL_ERROR_MESSAGES[code]}
    return Response(status, code, body, sent_at, received_at, len(content))
