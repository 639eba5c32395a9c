import string
from datetime import UTC, datetime
from unittest import mock
from zlib import crc32

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st

from harness.aws.transport.responses import decode_response
from harness.aws.transport.sigv4 import Signer, SigningCredentials

secret_strategy = st.text(string.ascii_letters + string.digits + "+/=", min_size=1, max_size=200)


def parse_headers(message):
    return dict(line.split(": ", 1) for line in message.partition(b"\r\n\r\n")[0].decode().split("\r\n")[1:])


@given(
    credentials=st.builds(SigningCredentials, st.just("AKIDEXAMPLE"), secret_strategy, st.none() | secret_strategy),
    host=st.sampled_from(["dynamodb.eu-west-1.amazonaws.com", "127.0.0.1:8000", "[::1]:8000"]),
    calls=st.lists(
        st.tuples(st.integers(1_800_057_595, 1_800_057_605), st.sampled_from(["PutItem", "Query"]), st.binary()),
        min_size=1,
        max_size=5,
    ),
)
def test_signatures_match_botocore_across_second_and_date_boundaries(credentials, host, calls):
    signer = Signer(host, "eu-west-1", credentials, clock=iter([second for second, _, _ in calls]).__next__)
    for second, operation, body in calls:
        message = signer.build_signed_request(operation, body)
        request_headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"DynamoDB_20120810.{operation}",
        }
        botocore_request = AWSRequest("POST", f"https://{host}/", request_headers, body)
        with mock.patch("botocore.auth.get_current_datetime", return_value=datetime.fromtimestamp(second, UTC)):
            SigV4Auth(Credentials(*credentials), "dynamodb", "eu-west-1").add_auth(botocore_request)
        expected = {name.lower(): value for name, value in botocore_request.headers.items()}
        assert parse_headers(message) == expected | {"host": host, "content-length": str(len(body))}
        assert message.endswith(b"\r\n\r\n" + body)


@pytest.mark.parametrize(
    ("status", "checksum", "content", "error"),
    [
        (200, str(crc32(b"{}")), b"{}", ""),
        (200, "1", b"{}", "ChecksumMismatch"),
        (200, None, b"<html>", "HTTP200"),
        (200, None, b"[]", "HTTP200"),
        (502, None, b"", "HTTP502"),
    ],
)
def test_a_corrupt_or_non_dynamodb_response_is_an_error(status, checksum, content, error):
    assert decode_response(status, checksum, content, 0, 1).error == error


def test_a_signature_error_does_not_expose_the_session_token():
    content = b'{"__type": "x#InvalidSignatureException", "message": "x-amz-security-token:SECRET"}'
    assert "SECRET" not in decode_response(400, None, content, 0, 1).error_description
