"""Tests `aws login`, account endpoints, CA bundles and an unreachable STS, through a loopback proxy that mocks AWS."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import SSLError

from harness.aws.endpoint import resolve_endpoint
from harness.aws.transport.connector import Connector
from harness.collector.clients import open_client
from tests.aws.support import (
    ACCOUNT,
    build_description,
    create_non_strict_authority,
    list_item_ids,
    override_responses,
    simulate_killed_run,
)
from tests.support.fault_proxy import FaultProxy, is_signature_valid
from tests.support.processes import wait_until
from tests.support.scenarios import write_scenario_file
from tests.support.scraping import start_collector

ACCOUNT_HOST = f"{ACCOUNT}.ddb.eu-west-1.amazonaws.com"
REGIONAL_HOST = "dynamodb.eu-west-1.amazonaws.com"
STS_HOST = "sts.eu-west-1.amazonaws.com"
ROLE_HOST = "444455556666.ddb.eu-west-1.amazonaws.com"
AWS_CONFIG = f"""
[profile dev]
login_session = arn:aws:iam::{ACCOUNT}:user/dev
[profile role]
role_arn = arn:aws:iam::444455556666:role/load
source_profile = dev
[profile process]
credential_process = aws configure export-credentials --profile=dev --format=process
[profile broken]
credential_process = no-such-credential-program
"""
FAKE_AWS_CLI = """#!/bin/sh
[ "$*" = "configure export-credentials --profile=dev --format=process" ] || exit 252
cd "${0%/*}"
echo >> calls
read -r credentials < credentials.json
echo "$credentials"
[ ! -e expired ] || { printf '\\nYour session has expired.\\n' >&2; exit 253; }
"""
ASSUME_ROLE_RESPONSE = b"""<AssumeRoleResponse><AssumeRoleResult>
<AssumedRoleUser><Arn>arn:aws:sts::444455556666:assumed-role/load/session</Arn></AssumedRoleUser>
<Credentials><AccessKeyId>role</AccessKeyId><SecretAccessKey>role-secret</SecretAccessKey>
<SessionToken>role-token</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration></Credentials>
</AssumeRoleResult></AssumeRoleResponse>"""
SECRET_PATTERN = re.compile(r"(first|second|role)-(secret|token)")


class FakeCli:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        (directory / "aws").write_text(FAKE_AWS_CLI)
        (directory / "aws").chmod(0o755)
        self.issue_credentials("first")

    def issue_credentials(self, key, minutes=15):
        expiration = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        credentials = {"AccessKeyId": key, "SecretAccessKey": f"{key}-secret", "SessionToken": f"{key}-token"}
        content = json.dumps({"Version": 1, **credentials, "Expiration": expiration})
        (self.directory / "credentials.json").write_text(content + "\n")

    def expire_session(self):
        (self.directory / "expired").touch()

    @property
    def call_count(self):
        return len((self.directory / "calls").read_text())


def check_signature(operation, headers, body):
    key = re.search(r"Credential=(\w+)/", headers["Authorization"])[1]
    if headers["X-Amz-Security-Token"] != f"{key}-token" or not is_signature_valid(headers, body, f"{key}-secret"):
        return 400, "InvalidSignatureException", str(headers)
    return ASSUME_ROLE_RESPONSE if b"Action=AssumeRole" in body else None


@pytest.fixture
def cli(tmp_path, set_environment):
    """The profile `dev`, signed in with a fake AWS CLI that is the only program on PATH."""
    fake_cli = FakeCli(tmp_path / "bin")
    (tmp_path / "config").write_text(AWS_CONFIG)
    set_environment(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, PATH=fake_cli.directory)
    set_environment(AWS_CONFIG_FILE=tmp_path / "config", AWS_PROFILE="dev", AWS_DEFAULT_REGION="eu-west-1")
    return fake_cli


@pytest.fixture
def proxy(emulator, tmp_path, set_environment, cli, no_backoff):
    """An HTTPS proxy with no route to STS. Its CA fails strict verification, and is in the directory ~/certificates."""
    authority = create_non_strict_authority()
    (tmp_path / "certificates").mkdir()
    authority.cert_pem.write_to_path(tmp_path / "certificates/0123abcd.0")
    hostnames = ACCOUNT_HOST, REGIONAL_HOST, STS_HOST, ROLE_HOST
    with FaultProxy(emulator, authority, as_proxy=True, hostnames=hostnames) as server:
        server.intercept = check_signature
        server.unreachable_hosts = (STS_HOST,)
        set_environment(https_proxy=server.url, HOME=tmp_path, AWS_CA_BUNDLE="~/certificates")
        yield server


def list_tunnel_hosts(proxy):
    return {target.removesuffix(":443") for target, _ in proxy.tunnels}


@pytest.mark.parametrize(
    ("options", "process_count"),
    [
        pytest.param(("--processes", 1), 2, id="wire worker"),
        pytest.param(("--client", "boto3"), 1, id="boto3"),
        pytest.param(("--client", "boto3", "--processes", 1), 2, id="boto3 worker"),
    ],
)
def test_a_run_uses_the_login_without_sts_and_logs_no_credentials(launcher, proxy, cli, options, process_count):
    scenario = write_scenario_file(launcher.directory, rate=20, seconds=0.5)
    locust = launcher.start_locust("--scenario", scenario, "-H", "aws", "-L", "DEBUG", *options).assert_completed()
    assert (locust.result["writes"]["accepted"], locust.result["requests"]["errors"]) == (10, {})
    assert f"Account {ACCOUNT}" in locust.output
    assert list_tunnel_hosts(proxy) - {STS_HOST} == {ACCOUNT_HOST}
    assert sum(target.startswith(STS_HOST) for target, _ in proxy.tunnels) == 1
    assert cli.call_count <= 2 * process_count
    assert "/DEBUG/" in locust.output
    assert not SECRET_PATTERN.search(locust.output)
    assert not any(SECRET_PATTERN.search(path.read_text()) for path in locust.output_directory.iterdir())


def test_the_collector_uses_the_login_and_the_account_endpoint_without_sts(launcher, emulator, proxy, cli):
    options = "--no-cloudwatch", "--allow-writes", "--allow-streams", "--endpoint-url", "aws"
    collector = start_collector(launcher, "overridden", *options).wait_for_output("Canaries")
    wait_until(lambda: "Query" in proxy.operations)
    collector.popen.terminate()
    assert not SECRET_PATTERN.search(collector.assert_exit_code(0).output)
    assert "account 000000000000" in collector.output
    assert (list_tunnel_hosts(proxy), cli.call_count) == ({ACCOUNT_HOST}, 1)
    assert list_item_ids(emulator) == ["user"]


def test_import_assumes_a_role_from_a_login_profile(proxy, run_command, set_environment):
    proxy.unreachable_hosts = ()
    set_environment(AWS_PROFILE="role")
    status, output = run_command("import", "Things", "--endpoint-url", "aws")
    assert status == 0, output
    assert list_tunnel_hosts(proxy) == {STS_HOST, ROLE_HOST}


def test_cleanup_at_the_account_endpoint_removes_a_regional_runs_items(emulator, proxy, run_command):
    description = build_description(emulator)
    del description["Table"]["TableId"]
    override_responses(proxy, DescribeTable=description)
    simulate_killed_run(emulator, f"https://{REGIONAL_HOST}")
    assert "removed 2 items" in run_command("cleanup", "-H", "aws").output
    assert list_tunnel_hosts(proxy) == {REGIONAL_HOST, ACCOUNT_HOST}


@pytest.mark.parametrize("profile", ["dev", "role"])
@pytest.mark.parametrize(
    ("break_cli", "expected_message"),
    [
        (lambda cli: (cli.directory / "aws").unlink(), "install version 2 and add it to PATH"),
        (
            FakeCli.expire_session,
            "(Your session has expired.); if the session has expired, run: aws login --profile dev",
        ),
        (lambda cli: (cli.directory / "credentials.json").write_text("first-secret\n"), "no temporary credentials"),
    ],
    ids=["missing", "expired", "invalid output"],
)
def test_an_unusable_login_prints_a_one_line_error(
    proxy, cli, run_command, set_environment, profile, break_cli, expected_message
):
    set_environment(AWS_PROFILE=profile)
    break_cli(cli)
    status, output = run_command("cleanup", "-H", "aws")
    assert (status, output.count("\n"), proxy.tunnels) == (2, 1, [])
    assert expected_message in output
    assert not SECRET_PATTERN.search(output)


def test_a_loopback_url_needs_no_login(emulator, cli, run_command):
    cli.expire_session()
    assert run_command("cleanup", "-H", emulator.url).status == 0


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"AWS_PROFILE": "broken"}, "no-such-credential-program: No such file"),
        ({"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_SESSION_TOKEN": "first-token\nx"}, "line break"),
        ({"AWS_CA_BUNDLE": "~/missing.pem"}, "missing.pem cannot be loaded"),
        ({"AWS_CA_BUNDLE": "~/config"}, "config cannot be loaded"),
        ({"AWS_CA_BUNDLE": "~/bin"}, "openssl rehash"),
        ({"AWS_CA_BUNDLE": ""}, "certificate was not accepted"),
    ],
    ids=str,
)
def test_invalid_settings_are_rejected_without_printing_secrets(
    proxy, run_command, set_environment, variables, expected_message
):
    set_environment(**variables)
    status, output = run_command("import", "Things", "-H", "aws")
    assert (status, proxy.operations) == (2, [])
    assert expected_message in output
    assert not SECRET_PATTERN.search(output)


def test_login_credentials_are_refreshed_only_near_expiry(proxy, cli):
    endpoint = resolve_endpoint("aws")
    cli.issue_credentials("second", minutes=27)
    assert endpoint.get_credentials().access_key == "first"
    endpoint.session.get_credentials()._time_fetcher = lambda: datetime.now(UTC) + timedelta(minutes=12)
    assert {endpoint.get_credentials().access_key for _ in range(50)} == {"second"}
    assert cli.call_count == 2


def test_a_role_is_refreshed_with_renewed_login_credentials(proxy, cli, set_environment, monkeypatch):
    proxy.unreachable_hosts = ()
    set_environment(AWS_PROFILE="role")
    cli.issue_credentials("first", minutes=3)
    endpoint = resolve_endpoint("aws")
    cli.issue_credentials("second")
    authorizations = []
    proxy.intercept = lambda _, headers, body: authorizations.append(headers["Authorization"]) or ASSUME_ROLE_RESPONSE
    monkeypatch.setattr("botocore.credentials.CachedCredentialFetcher._is_expired", lambda *_: True)
    endpoint.session.get_credentials()._time_fetcher = lambda: datetime(2099, 12, 31, 23, 55, tzinfo=UTC)
    assert {endpoint.get_credentials().access_key for _ in range(50)} == {"role"}
    assert "Credential=second/" in authorizations[0]
    assert len(authorizations) < 10


@pytest.mark.parametrize("profile", ["dev", "process"])
def test_credential_refresh_near_expiry_is_rate_limited(proxy, cli, set_environment, profile):
    set_environment(AWS_PROFILE=profile)
    cli.issue_credentials("first", minutes=3)
    endpoint = resolve_endpoint("aws")
    if profile == "dev":
        cli.expire_session()
    assert {endpoint.get_credentials().access_key for _ in range(50)} == {"first"}
    assert cli.call_count < 10


@pytest.mark.parametrize(
    ("host", "ca_bundle"), [("other.example", "~/certificates"), (REGIONAL_HOST, None)], ids=["host name", "unknown CA"]
)
def test_the_wire_client_and_the_collector_reject_an_invalid_certificate(proxy, set_environment, host, ca_bundle):
    async def list_tables():
        async with open_client(endpoint, "dynamodb", max_attempts=1) as client:
            await client.list_tables()

    set_environment(AWS_CA_BUNDLE=ca_bundle)
    endpoint = resolve_endpoint(f"https://{host}")
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        Connector.create(endpoint).connect()
    with pytest.raises(SSLError):
        asyncio.run(list_tables())
    assert proxy.operations == []
