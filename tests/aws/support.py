"""Creates test items, journals and certificate authorities."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.aws.endpoint import describe_table, resolve_endpoint
from harness.aws.journal import Journal, JournalHeader
from harness.aws.write_guard import RUN_ID_ATTRIBUTE

ACCOUNT = "111122223333"
RUN_ID = "20270104-120000-0123abcd"
USER_ITEM = {"id": {"S": "user"}, "state": {"S": "REAL"}, "at": {"S": "noon"}}
EXISTING_TABLE_OPTIONS = ("--table", "Things", "--allow-writes")
SERVER_ERROR = (500, "InternalServerError", "internal error")


def list_item_ids(emulator):
    items = emulator.call("Scan", {"TableName": "Things", "ConsistentRead": True})["Items"]
    return sorted(item["id"]["S"] for item in items)


def put_test_item(emulator, item_id):
    emulator.call("PutItem", {"TableName": "Things", "Item": {"id": {"S": item_id}, RUN_ID_ATTRIBUTE: {"S": RUN_ID}}})


def simulate_killed_run(emulator, host, item_ids=("a", "b")):
    """Leave test items and their journal, as a killed run against `host` does."""
    with closing(Journal.create(build_journal_header(resolve_endpoint(host)))) as journal:
        for item_id in item_ids:
            journal.append_key({"id": {"S": item_id}})
            put_test_item(emulator, item_id)


def override_responses(proxy, **responses):
    proxy.intercept = lambda operation, *_: responses.get(operation)


def build_description(emulator, name="Things", **members):
    return {"Table": emulator.call("DescribeTable", {"TableName": name})["Table"] | members}


def create_non_strict_authority():
    """Return a CA without the key usage extension, which boto3 accepts and VERIFY_X509_STRICT rejects."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Proxy")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return trustme.CA.from_pem(certificate.public_bytes(pem), private_key)


def build_journal_header(endpoint):
    return JournalHeader.from_description(endpoint, "Things", describe_table(endpoint, "Things"), RUN_ID)
