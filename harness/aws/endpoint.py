"""Resolves an endpoint's URL, region and credentials as boto3 does, and creates its botocore clients."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import botocore.exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.session import Session
from botocore.utils import get_environ_proxies

from harness.aws.credentials import load_credentials
from harness.aws.hosts import get_arn_account, get_aws_region, is_account_host, is_loopback, is_regional_dual_stack_url
from harness.aws.tls import create_ssl_context, resolve_ca_bundle
from harness.aws.transport.responses import CREDENTIAL_ERROR_MESSAGES, REQUEST_TIMEOUT_SECONDS
from harness.dynamodb.values import Json
from harness.errors import ConfigurationError, EndpointError, HarnessError
from harness.text import escape_control_characters

# The type stubs are a development dependency, so even a lazy import could fail at run time.
if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient

AWS_HOST = "aws"
_LOCAL_REGION = "us-east-1"
# A VPC gateway endpoint has no route to STS, and botocore's defaults would wait there for five minutes.
_CREDENTIAL_CLIENT_CONFIG = Config(connect_timeout=5, retries={"mode": "standard", "total_max_attempts": 3})
_CALLER_IDENTITY_CONFIG = Config(
    connect_timeout=1, read_timeout=REQUEST_TIMEOUT_SECONDS, retries={"mode": "standard", "total_max_attempts": 1}
)
_MAX_ERROR_MESSAGE_LENGTH = 400
# botocore's other errors are about local settings, parameters or credentials.
_ENDPOINT_ERROR_TYPES = (
    botocore.exceptions.ChecksumError,
    botocore.exceptions.ClientError,
    botocore.exceptions.ConnectionError,
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
    botocore.exceptions.PaginationError,
    ResponseParserError,
)


@dataclass
class Endpoint:
    target_type: Literal["emulator", "endpoint", "aws"]
    url: str
    region: str
    session: Any
    table_account: str | None = None
    """The account in the ARN of the last table that `find_table` described."""

    @property
    def is_billable(self) -> bool:
        """Whether requests may leave this machine. A proxy can forward even a loopback URL anywhere."""
        if self.target_type == AWS_HOST or not is_loopback(self.url):
            return True
        return bool(self.proxies.get(urlsplit(self.url).scheme))

    @property
    def proxies(self) -> dict[str, str]:
        return {} if self.target_type == "emulator" else get_environ_proxies(self.url)

    @property
    def ca_bundle(self) -> str:
        return resolve_ca_bundle(self.session.get_config_variable("ca_bundle"))

    def get_credentials(self) -> Any:
        """Return the current access key, secret key and token, refreshing them if they are about to expire."""
        with translate_boto_errors(self.url):
            return self.session.get_credentials().get_frozen_credentials()

    def build_client_arguments(
        self, config_class: Any, max_attempts: int, max_connections: int = 10, **config_options: Any
    ) -> Json:
        """Return the arguments of a botocore or aiobotocore client that sends to `url`, whatever the environment."""
        # botocore's endpoint rules reject the regional dual-stack URL as `endpoint_url`, so they must derive it.
        is_dual_stack = is_regional_dual_stack_url(self.url, self.region)
        config = config_class(
            retries={"mode": "standard", "total_max_attempts": max_attempts},
            max_pool_connections=max_connections,
            connect_timeout=REQUEST_TIMEOUT_SECONDS,
            read_timeout=REQUEST_TIMEOUT_SECONDS,
            proxies=self.proxies,
            use_dualstack_endpoint=is_dual_stack,
            use_fips_endpoint=False,
            account_id_endpoint_mode="disabled",
            ignore_configured_endpoint_urls=True,
            **config_options,
        )
        url = None if is_dual_stack else self.url
        return {"region_name": self.region, "endpoint_url": url, "verify": self.ca_bundle, "config": config}

    def create_client(self, max_attempts: int, max_connections: int = 10) -> DynamoDBClient:
        with translate_boto_errors(self.url):
            arguments = self.build_client_arguments(Config, max_attempts, max_connections)
            client: DynamoDBClient = self.session.create_client("dynamodb", **arguments)
        return client

    @cached_property
    def control_client(self) -> DynamoDBClient:
        """The client for control-plane requests. They are not measured, so it retries them."""
        return self.create_client(max_attempts=3)

    def get_configured_url(self, service: str) -> str:
        with translate_boto_errors(self.url):
            return str(self.session.create_client(service, self.region).meta.endpoint_url)

    def get_account_label(self) -> str:
        """Return the account id for display, or "unknown". STS is optional."""
        if account := self.table_account or self._fetch_caller_account():
            return account
        # This can come from AWS_ACCOUNT_ID, which is not verified against the access key.
        declared_account = self.get_credentials().account_id
        return f"{declared_account} (not confirmed by STS)" if declared_account else "unknown"

    def _fetch_caller_account(self) -> str | None:
        """Return the account id from STS GetCallerIdentity, or None if STS is unavailable or must not be called."""
        if self.target_type != AWS_HOST:
            return None
        with suppress(HarnessError, KeyError), translate_boto_errors(self.url):
            # If `url` is not an AWS host, call STS only if it is configured at the same URL.
            if get_aws_region(self.url) or self.get_configured_url("sts") == self.url:
                sts = self.session.create_client("sts", self.region, config=_CALLER_IDENTITY_CONFIG)
                return escape_control_characters(sts.get_caller_identity()["Account"])
        return None


def create_isolated_session() -> Any:
    """Return a botocore session with dummy credentials that ignores AWS environment variables and config files."""
    defaults = {name: (None, None, default, None) for name, (_, _, default, _) in Session.SESSION_VARIABLES.items()}
    empty_file_setting = (None, None, os.devnull, None)
    session = Session(defaults | {"config_file": empty_file_setting, "credentials_file": empty_file_setting})
    session.set_credentials("emulator", "emulator")
    return session


def create_embedded_endpoint(url: str) -> Endpoint:
    return Endpoint("emulator", url, _LOCAL_REGION, create_isolated_session())


def _validate_url(host: str, option_name: str, expected_value: str) -> str:
    """Return the scheme and authority of `host`. Raise ConfigurationError unless it is a bare HTTP or HTTPS URL."""
    if "@" in host:
        raise ConfigurationError(f"{option_name} must not contain a user name or password")
    try:
        url_parts = urlsplit(host)
        is_valid = url_parts.scheme in ("http", "https") and url_parts.hostname and url_parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or url_parts.path.strip("/") or url_parts.query or not re.fullmatch(r"[!-~]+", host):
        raise ConfigurationError(f"{option_name} takes {expected_value} such as http://127.0.0.1:8000, not {host!r}")
    return f"{url_parts.scheme}://{url_parts.netloc}"


def _resolve_dynamodb_url(session: Any, region: str | None) -> tuple[str, str]:
    """Return the URL and the region of boto3's requests, without sending one.

    `client.meta.endpoint_url` is not enough: botocore chooses the account endpoint for each request.
    """

    def return_url(params: Json, **_: Any) -> tuple[Any, Json]:
        return AWSResponse(params["url"], 200, {}, None), {"url": params["url"]}

    with closing(session.create_client("dynamodb", region)) as client:
        client.meta.events.register("before-call.dynamodb", return_url)
        return client.list_tables()["url"], client.meta.region_name


def resolve_endpoint(
    host: str, region: str | None = None, *, option_name: str = "-H", accepts_aws: bool = True
) -> Endpoint:
    """Return the endpoint for `host`, which is a URL or, if `accepts_aws`, "aws".

    Error messages name `option_name` as the source of `host`.
    """
    expected_value = f"`{AWS_HOST}` or a URL" if accepts_aws else "a URL"
    url = None if accepts_aws and host == AWS_HOST else _validate_url(host, option_name, expected_value)
    with translate_boto_errors(host):
        session = Session()
        region = region or (url and get_aws_region(url)) or session.get_config_variable("region")
        # The clients that botocore creates to fetch credentials use these two settings as well.
        session.set_config_variable("ca_bundle", resolve_ca_bundle(session.get_config_variable("ca_bundle")))
        session.set_default_client_config(_CREDENTIAL_CLIENT_CONFIG)
        load_credentials(session, is_optional=url is not None and is_loopback(url))
        if url is None:
            url, region = _resolve_dynamodb_url(session, region)
            url = _validate_url(url, "AWS_ENDPOINT_URL", "a URL")
    target_type: Literal["endpoint", "aws"] = "aws" if host == AWS_HOST or get_aws_region(url) else "endpoint"
    endpoint = Endpoint(target_type, url, region or _LOCAL_REGION, session)
    if url.startswith("https:"):
        # botocore would report an unreadable bundle as a rejected certificate.
        create_ssl_context(endpoint.ca_bundle)
    return endpoint


def get_boto_error_code(error: Exception) -> str:
    response = getattr(error, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))


def format_boto_error(error: Exception, endpoint_name: str) -> str:
    """Return a one-line message for a botocore `error`, with control characters escaped."""
    return escape_control_characters(_format_unescaped_error(error, endpoint_name))


def _format_unescaped_error(error: Exception, endpoint_name: str) -> str:
    exceptions = botocore.exceptions
    match error:
        case exceptions.ClientError():
            code = get_boto_error_code(error)
            if code in CREDENTIAL_ERROR_MESSAGES:
                return f"{endpoint_name}: {CREDENTIAL_ERROR_MESSAGES[code]}"
            summary = "access was denied for" if code.startswith("AccessDenied") else f"{code or 'an error'} from"
            message = _collapse_whitespace(error.response.get("Error", {}).get("Message", ""))
            return f"{endpoint_name}: {summary} {error.operation_name}: {message[:_MAX_ERROR_MESSAGE_LENGTH]}"
        case exceptions.SSLError():
            cause = error.kwargs["error"]
            return f"{endpoint_name}: its certificate was not accepted ({cause}); set AWS_CA_BUNDLE to trust other CAs"
        case exceptions.ProxyConnectionError():
            return f"{endpoint_name}: the proxy cannot be reached"
        case exceptions.ConnectionError() | exceptions.HTTPClientError():
            message = f"{endpoint_name} cannot be reached: {error}"
            if is_account_host(endpoint_name):
                message += "; AWS_ACCOUNT_ID_ENDPOINT_MODE=disabled selects the regional host"
            return message
        case ResponseParserError():
            # Its message quotes the response body, which may hold credentials.
            return f"{endpoint_name}: a response could not be parsed"
        case exceptions.NoCredentialsError():
            return f"{endpoint_name}: no AWS credentials were found; set AWS_PROFILE or log in"
        case exceptions.NoRegionError():
            return f"{endpoint_name}: no AWS region is set; set AWS_DEFAULT_REGION or use a profile that has one"
    return f"{endpoint_name}: {_collapse_whitespace(error)}"


def _collapse_whitespace(value: object) -> str:
    return " ".join(str(value).split())


@contextmanager
def translate_boto_errors(endpoint_url: str) -> Iterator[None]:
    """Convert botocore's errors to EndpointError if a request failed, and to ConfigurationError otherwise."""
    try:
        yield
    except _ENDPOINT_ERROR_TYPES as error:
        raise EndpointError(format_boto_error(error, endpoint_url)) from error
    # botocore raises RuntimeError for credentials that are still expired after a refresh.
    except (botocore.exceptions.BotoCoreError, RuntimeError) as error:
        raise ConfigurationError(format_boto_error(error, endpoint_url)) from error


def find_table(endpoint: Endpoint, name: str) -> Json | None:
    """Return the description of the table `name`, or None if DescribeTable reports that it does not exist."""
    with translate_boto_errors(endpoint.url):
        try:
            description = endpoint.control_client.describe_table(TableName=name).get("Table")
        except endpoint.control_client.exceptions.ResourceNotFoundException:
            return None
    if not description:
        raise EndpointError(f"{endpoint.url} is not a DynamoDB endpoint: the response to DescribeTable has no Table")
    endpoint.table_account = get_arn_account(description.get("TableArn"))
    return dict(description)


def describe_table(endpoint: Endpoint, name: str) -> Json:
    """Return the description of the table `name`. Raise EndpointError if it does not exist."""
    description = find_table(endpoint, name)
    if description is None:
        raise EndpointError(f"{endpoint.url} has no table {name!r} in {endpoint.region}")
    return description
