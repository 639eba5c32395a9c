"""Tests URL resolution, billability and error types. AWS host names are only computed; nothing is sent to them."""

import pytest

from harness.aws.endpoint import describe_table, resolve_endpoint
from harness.collector.clients import resolve_cloudwatch_endpoint
from harness.errors import ConfigurationError, EndpointError
from tests.aws.support import ACCOUNT, SERVER_ERROR, override_responses


class RequestCapturedError(Exception):
    pass


def capture_request_url(client):
    def raise_url(request, **_):
        raise RequestCapturedError(request.url)

    client.meta.events.register("request-created", raise_url)
    with pytest.raises(RequestCapturedError) as exception_info:
        client.list_tables()
    return str(exception_info.value).removesuffix("/")


@pytest.mark.parametrize(
    ("variables", "expected_host"),
    [
        ({}, f"{ACCOUNT}.ddb.us-east-1.amazonaws.com"),
        ({"AWS_ACCOUNT_ID": None}, "dynamodb.us-east-1.amazonaws.com"),
        ({"AWS_ACCOUNT_ID_ENDPOINT_MODE": "disabled"}, "dynamodb.us-east-1.amazonaws.com"),
        ({"AWS_ACCOUNT_ID_ENDPOINT_MODE": "required"}, f"{ACCOUNT}.ddb.us-east-1.amazonaws.com"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, "dynamodb-fips.us-east-1.amazonaws.com"),
        ({"AWS_USE_DUALSTACK_ENDPOINT": "true"}, f"{ACCOUNT}.ddb.us-east-1.api.aws"),
        ({"AWS_USE_DUALSTACK_ENDPOINT": "true", "AWS_ACCOUNT_ID": None}, "dynamodb.us-east-1.api.aws"),
        ({"AWS_DEFAULT_REGION": "cn-north-1"}, "dynamodb.cn-north-1.amazonaws.com.cn"),
        ({"AWS_DEFAULT_REGION": "eusc-de-east-1"}, "dynamodb.eusc-de-east-1.amazonaws.eu"),
    ],
    ids=str,
)
def test_master_and_workers_use_the_url_that_boto3_would(set_environment, variables, expected_host):
    set_environment(**{"AWS_ACCOUNT_ID": ACCOUNT} | variables)
    master = resolve_endpoint("aws")
    assert master.url == capture_request_url(master.control_client) == f"https://{expected_host}"

    set_environment(AWS_ACCOUNT_ID="999999999999", AWS_USE_FIPS_ENDPOINT="true", AWS_ENDPOINT_URL="http://127.0.0.1:9")
    worker = resolve_endpoint(master.url, master.region)
    assert (worker.target_type, capture_request_url(worker.control_client)) == ("aws", master.url)


def test_a_required_account_endpoint_needs_an_account_id(set_environment):
    set_environment(AWS_ACCOUNT_ID_ENDPOINT_MODE="required")
    with pytest.raises(ConfigurationError, match="AccountIdEndpointMode is required"):
        resolve_endpoint("aws")


@pytest.mark.parametrize(
    ("host", "variables", "expected_message"),
    [
        ("localhost:8000", {}, "-H takes"),
        ("aws", {"AWS_PROFILE": "missing"}, "could not be found"),
        ("aws", {"AWS_DEFAULT_REGION": None}, "no AWS region"),
        ("aws", {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no AWS credentials"),
    ],
    ids=str,
)
def test_invalid_settings_raise_a_configuration_error(set_environment, host, variables, expected_message):
    set_environment(**variables)
    with pytest.raises(ConfigurationError, match=expected_message):
        resolve_endpoint(host)


@pytest.mark.parametrize(
    "response",
    ["reset", SERVER_ERROR, (400, "AccessDeniedException", ""), (400, "ResourceNotFoundException", ""), {}],
    ids=str,
)
def test_a_failed_request_raises_an_endpoint_error(proxy, no_backoff, response):
    override_responses(proxy, DescribeTable=response)
    with pytest.raises(EndpointError):
        describe_table(resolve_endpoint(proxy.url), "Things")


def test_a_european_sovereign_cloud_host_is_aws():
    endpoint = resolve_endpoint("https://dynamodb.eusc-de-east-1.amazonaws.eu")
    assert (endpoint.target_type, endpoint.region) == ("aws", "eusc-de-east-1")
    assert resolve_cloudwatch_endpoint(endpoint, None).url == "https://monitoring.eusc-de-east-1.amazonaws.eu"


@pytest.mark.parametrize(
    ("host", "variables", "is_billable"),
    [
        ("http://127.0.0.1:8000", {}, False),
        ("http://127.0.0.1:8000", {"AWS_ENDPOINT_URL": "https://elsewhere.example"}, False),
        ("http://127.0.0.1:8000", {"http_proxy": "http://127.0.0.1:3128"}, True),
        ("http://127.0.0.1:8000", {"http_proxy": "http://127.0.0.1:3128", "no_proxy": "127.0.0.1"}, False),
        ("http://127.0.0.1:8000", {"https_proxy": "http://127.0.0.1:3128"}, False),
        ("aws", {"AWS_ENDPOINT_URL": "http://127.0.0.1:8000"}, True),
    ],
    ids=str,
)
def test_only_a_direct_loopback_url_is_not_billable(set_environment, host, variables, is_billable):
    set_environment(**variables)
    endpoint = resolve_endpoint(host)
    assert endpoint.is_billable == is_billable
    assert capture_request_url(endpoint.control_client) == "http://127.0.0.1:8000"
