"""Test TLS, proxies, credentials and IAM through `locust`, on loopback."""

import base64
import json
import re
import sys

import boto3
import pytest
import trustme

from tests.support.fault_proxy import FaultProxy, is_signature_valid
from tests.support.processes import wait_until_listening
from tests.support.programs import ROOT, find_free_port
from tests.support.scenarios import build_put_step, build_table_spec, build_update_step, write_scenario_file

NO_CREDENTIALS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
# botocore refreshes credentials from 15 minutes before they expire; the first ones expire after 15 min 3 s.
CREDENTIAL_PROCESS_SCRIPT = """
import datetime, json, pathlib, sys
expiry_file = pathlib.Path(sys.argv[1])
if not expiry_file.exists():
    expiry_file.write_text((datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=903)).isoformat())
remaining_time = datetime.datetime.fromisoformat(expiry_file.read_text()) - datetime.datetime.now(datetime.UTC)
age = "old" if remaining_time.total_seconds() > 900 else "new"
print(json.dumps({"Version": 1, "AccessKeyId": age, "SecretAccessKey": f"{age}-secret", "SessionToken": f"{age}-token",
                  "Expiration": expiry_file.read_text() if age == "old" else "2100-01-01T00:00:00Z"}))
"""


@pytest.fixture
def certificate_authority(launcher):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(launcher.directory / "ca.pem")
    return authority


@pytest.mark.parametrize("client", ["wire", "boto3"])
def test_run_over_tls_refreshes_expiring_credentials(launcher, emulator, certificate_authority, client):
    (launcher.directory / "issuer.py").write_text(CREDENTIAL_PROCESS_SCRIPT)
    (launcher.directory / "config").write_text(
        "[profile load]\nregion = eu-west-1\nca_bundle = ca.pem\n"
        f"credential_process = {sys.executable} issuer.py expiry\n"
    )
    put_access_keys = []

    def verify_signature(operation, headers, body):
        access_key_id = headers["X-Amz-Security-Token"].removesuffix("-token")
        has_matching_key = f"Credential={access_key_id}/" in headers["Authorization"]
        if not (has_matching_key and is_signature_valid(headers, body, f"{access_key_id}-secret")):
            return 400, "InvalidSignatureException", "invalid signature"
        if operation == "PutItem":
            put_access_keys.append(access_key_id)
        return None

    with FaultProxy(emulator, certificate_authority) as proxy:
        proxy.intercept = verify_signature
        environment = NO_CREDENTIALS | {"AWS_CONFIG_FILE": "config", "AWS_PROFILE": "load", "AWS_DEFAULT_REGION": None}
        scenario_path = write_scenario_file(
            launcher.directory, build_put_step(body={"pad": [10, 40_000]}), rate=5, seconds=5
        )
        locust = launcher.start_locust(
            "--scenario", scenario_path, "-H", proxy.url, "--client", client, "-L", "DEBUG", environment=environment
        )
        result = locust.assert_completed().result
    assert (result["writes"]["accepted"], result["requests"]["errors"]) == (25, {})
    assert put_access_keys[-1] == "new"
    assert put_access_keys == sorted(put_access_keys, reverse=True)
    all_output = locust.output + "".join(path.read_text() for path in locust.output_directory.iterdir())
    assert not re.search("(old|new)-(secret|token)", all_output)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_requests_go_through_the_proxy(launcher, emulator, certificate_authority, scheme):
    with FaultProxy(emulator, certificate_authority, as_proxy=True) as proxy:
        environment = {f"{scheme}_proxy": proxy.url.replace("//", "//me:p%40ss@"), "AWS_CA_BUNDLE": "ca.pem"}
        scenario_path = write_scenario_file(launcher.directory, rate=10, seconds=1)
        locust = launcher.start_locust(
            "--scenario", scenario_path, "-H", f"{scheme}://127.0.0.1:1", environment=environment
        ).assert_completed()
    assert locust.result["writes"]["accepted"] == proxy.operations.count("PutItem") == 10
    authorization = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert set(proxy.tunnels) == ({("127.0.0.1:1", authorization)} if scheme == "https" else set())


def test_untrusted_certificate_is_rejected(launcher, emulator, certificate_authority):
    with FaultProxy(emulator, certificate_authority) as proxy:
        scenario_path = write_scenario_file(launcher.directory)
        locust = launcher.start_locust("--scenario", scenario_path, "-H", proxy.url).assert_exit_code(2)
    assert "certificate was not accepted" in locust.error_line
    assert proxy.operations == []


@pytest.mark.parametrize(
    ("code", "expected_message"),
    [("ExpiredTokenException", "have expired"), ("AccessDeniedException", "not authorized")],
)
@pytest.mark.parametrize("denied_operation", ["DescribeTable", "PutItem"])
def test_rejected_credentials_report_the_cause(launcher, emulator, code, expected_message, denied_operation):
    with FaultProxy(emulator) as proxy:
        proxy.intercept = lambda operation, *_: (400, code, "not authorized") if operation == denied_operation else None
        locust = launcher.start_locust(
            "--scenario", write_scenario_file(launcher.directory, seconds=60), "-H", proxy.url
        )
        if denied_operation == "PutItem":
            assert expected_message in locust.assert_exit_code(3).result["problems"][0]
        else:
            assert expected_message in locust.assert_exit_code(2).error_line
    assert emulator.call("ListTables", {})["TableNames"] == []


@pytest.mark.parametrize("mode", ["DisposableTable", "ExistingTable"])
def test_documented_iam_policy_is_sufficient_on_moto(launcher, mode):
    policies = re.findall(r"```json\n(.*?)```", (ROOT / "docs/aws.md").read_text(), re.DOTALL)
    (policy,) = [json.loads(text) for text in policies if f'"{mode}"' in text]
    # moto does not match DynamoDB's resources, so only the actions are tested.
    policy["Statement"] = [statement | {"Resource": "*"} for statement in policy["Statement"]]
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    launcher.start_process(
        "moto_server", "--host", "127.0.0.1", "--port", port, environment={"INITIAL_NO_AUTH_ACTION_COUNT": 4}
    )
    wait_until_listening(port)
    boto3.client("dynamodb", endpoint_url=url).create_table(**build_table_spec(), BillingMode="PAY_PER_REQUEST")
    iam = boto3.client("iam", endpoint_url=url)
    iam.create_user(UserName="load")
    iam.put_user_policy(UserName="load", PolicyName="load", PolicyDocument=json.dumps(policy))
    access_key = iam.create_access_key(UserName="load")["AccessKey"]

    environment = {
        "AWS_ACCESS_KEY_ID": access_key["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": access_key["SecretAccessKey"],
        "AWS_ENDPOINT_URL": url,
    }
    scenario_path = write_scenario_file(
        launcher.directory, build_put_step(), {"wait": "300ms"}, build_update_step(state="DONE"), rate=5, seconds=1
    )
    # moto answers DescribeKinesisStreamingDestination with HTTP 500.
    existing_table_options = (
        ["--table", "Things", "--allow-writes", "--allow-streams"] if mode == "ExistingTable" else []
    )
    locust = launcher.start_locust(
        "--scenario", scenario_path, "-H", "aws", *existing_table_options, environment=environment
    ).assert_completed()
    assert (locust.result["writes"]["accepted"], locust.result["requests"]["errors"]) == (10, {})
    assert "Account 123456789012" in locust.output
    assert "could not" not in locust.output
