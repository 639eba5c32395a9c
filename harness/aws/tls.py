"""Resolves the CA bundle and creates the TLS context, so that every client verifies certificates in the same way."""

import atexit
import os
import re
import ssl
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from botocore.httpsession import get_cert_path

from harness.errors import ConfigurationError

_HASHED_CERTIFICATE_PATTERN = re.compile(r"[0-9a-f]{8}\.\d+")


def resolve_ca_bundle(configured_path: str | None) -> str:
    """Return a PEM file for botocore's `ca_bundle` setting, with botocore's fallbacks if `configured_path` is empty."""
    path = os.path.expanduser(get_cert_path(configured_path or os.environ.get("REQUESTS_CA_BUNDLE") or True))
    return _concatenate_certificates(Path(path)) if os.path.isdir(path) else str(path)


@cache
def _concatenate_certificates(directory: Path) -> str:
    """Copy an OpenSSL CA directory into a temporary file, because botocore and aiobotocore accept only files."""
    try:
        paths = [path for path in directory.iterdir() if _HASHED_CERTIFICATE_PATTERN.fullmatch(path.name)]
        certificates = [path.read_bytes() for path in paths if path.exists()]
        if not certificates:
            raise ConfigurationError(
                f"the CA directory {directory} has no hashed certificate names; run `openssl rehash` on it"
            )
        with NamedTemporaryFile(prefix="gsi-harness-ca-", suffix=".pem", delete=False) as bundle:
            atexit.register(Path(bundle.name).unlink, missing_ok=True)
            bundle.write(b"\n".join(certificates))
    except OSError as error:
        raise ConfigurationError(f"the CA directory {directory} cannot be loaded: {error.strerror}") from None
    return bundle.name


def create_ssl_context(ca_bundle: str) -> ssl.SSLContext:
    """Return a context that verifies the chain and the host name as boto3 does.

    `ssl.create_default_context` sets VERIFY_X509_STRICT, which rejects CAs that boto3 accepts, such as those of
    TLS-inspecting proxies that lack the key usage extension.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(ca_bundle)
    except OSError as error:
        raise ConfigurationError(
            f"the CA bundle {ca_bundle} cannot be loaded: {error.strerror}; check AWS_CA_BUNDLE"
        ) from None
    return context
