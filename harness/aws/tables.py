"""Creates and deletes a run's disposable table, and checks that an existing table is safe to write to."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from botocore.exceptions import ClientError

from harness.aws.endpoint import Endpoint, find_table, get_boto_error_code, translate_boto_errors
from harness.aws.hosts import get_arn_account, is_dynamodb_host
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Json
from harness.errors import ConfigurationError, EndpointError, HarnessError
from harness.scenario.model.table import TableSpec
from harness.text import escape_control_characters

# The type stubs are a development dependency, so even a lazy import could fail at run time.
if TYPE_CHECKING:
    from types_boto3_dynamodb.type_defs import TagTypeDef

RUN_TAG = "gsi-harness:run"
OWNER_TAG = "gsi-harness:owner"
LEASE_TAG = "gsi-harness:in-use-until"
LEASE_SECONDS = 300
DISPOSABLE_NAME_PATTERN = re.compile(r".+-gsih-(\d{8}-\d{6}-[0-9a-f]{8})")
_READY_TIMEOUT_SECONDS = 3600
_LEASE_RENEWAL_SECONDS = LEASE_SECONDS / 5
_LEASE_RETRY_SECONDS = 10
_DELETE_ATTEMPTS_PER_REPORT = 10
# The accounts in the ARNs of the emulator, DynamoDB Local, dynalite and LocalStack, and in moto's.
_PLACEHOLDER_ACCOUNTS = ("000000000000", "123456789012")

log = logging.getLogger("gsi-harness")


def get_machine_id() -> str:
    """Return an id that is equal for processes in the same PID namespace. It differs between containers and boots."""
    first_process = psutil.Process(min(filter(None, psutil.pids())))
    identifiers = [socket.gethostname(), f"{first_process.create_time():.0f}"]
    # Cloned machines, and containers on the host's network, can share a host name and start in the same second.
    with suppress(OSError):
        identifiers += [os.readlink("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id").read_text()]
    return sha256(" ".join(identifiers).encode()).hexdigest()[:16]


def _build_lease_tag() -> TagTypeDef:
    return {"Key": LEASE_TAG, "Value": str(int(time.time()) + LEASE_SECONDS)}


def _is_warming(description: Json) -> bool:
    resources = (description, *description.get("GlobalSecondaryIndexes", ()))
    return any(resource.get("WarmThroughput", {}).get("Status", "ACTIVE") != "ACTIVE" for resource in resources)


def _list_pending_indexes(description: Json) -> list[Json]:
    indexes = description.get("GlobalSecondaryIndexes", ())
    return [index for index in indexes if index.get("IndexStatus", "ACTIVE") != "ACTIVE"]


def _is_ready(description: Json) -> bool:
    is_active = description.get("TableStatus") == "ACTIVE"
    return is_active and not (_list_pending_indexes(description) or _is_warming(description))


def _format_status(description: Json) -> str:
    statuses = [f"table {description.get('TableStatus')}"]
    statuses += [f"index {index['IndexName']} {index['IndexStatus']}" for index in _list_pending_indexes(description)]
    if _is_warming(description):
        statuses.append("warming")
    return escape_control_characters(", ".join(statuses))


class DisposableTable:
    def __init__(self, endpoint: Endpoint, table: TableSpec, run_id: str) -> None:
        self.name = f"{table.TableName[:200]}-gsih-{run_id}"
        self.may_exist = False
        self._endpoint = endpoint
        self._definition = table.to_definition(self.name)
        self._run_id = run_id
        self._arn = ""
        self._next_renewal_time = time.monotonic() + _LEASE_RENEWAL_SECONDS
        self._has_renewal_failed = False

    def create(self, on_progress: Callable[[str], None]) -> None:
        """Create the table and wait until it is active. `on_progress` gets its status at every poll, and may raise."""
        owner = f"{get_machine_id()}/{psutil.Process().pid}"
        tags: list[TagTypeDef] = [
            {"Key": RUN_TAG, "Value": self._run_id},
            {"Key": OWNER_TAG, "Value": owner},
            _build_lease_tag(),
        ]
        # This also tests the endpoint. If it fails, `may_exist` stays False and `delete` sends no request.
        if find_table(self._endpoint, self.name):
            raise EndpointError(f"{self._endpoint.url} already has a table {self.name}")
        self.may_exist = True
        with translate_boto_errors(self._endpoint.url):
            try:
                self._endpoint.control_client.create_table(**self._definition, Tags=tags)
            except ClientError as error:
                # The name is unique, so ResourceInUseException can only be the response to a retry of this request.
                if get_boto_error_code(error) != "ResourceInUseException":
                    # An earlier attempt may have created the table even though the last one was rejected.
                    metadata = error.response["ResponseMetadata"]
                    self.may_exist = metadata["HTTPStatusCode"] >= 500 or metadata.get("RetryAttempts", 0) > 0
                    raise
        self._wait_until_ready(on_progress)

    def _wait_until_ready(self, on_progress: Callable[[str], None]) -> None:
        start_time = time.monotonic()
        while (elapsed_seconds := time.monotonic() - start_time) < _READY_TIMEOUT_SECONDS:
            description = self._poll_table()
            # DescribeTable is eventually consistent, and may not find a new table yet.
            on_progress(_format_status(description) if description else "table not visible yet")
            if description and _is_ready(description):
                return
            time.sleep(min(2, 0.05 + elapsed_seconds / 4))
        raise EndpointError(f"the table {self.name} did not become active within {_READY_TIMEOUT_SECONDS} s")

    def _poll_table(self) -> Json | None:
        """Describe the table, and renew its lease if that is due."""
        description = find_table(self._endpoint, self.name)
        if description and not self._arn:
            self._arn = description.get("TableArn", "")
            if self._endpoint.is_billable:
                # With no route to STS, this may be the first line that shows the account.
                log.info(f"The table's ARN is {escape_control_characters(self._arn)}")
        self.renew_lease()
        return description

    def renew_lease(self) -> None:
        """Extend the lease tag, which keeps `cleanup` on other machines from deleting the table, if that is due."""
        if not self._arn or time.monotonic() < self._next_renewal_time:
            return
        self._next_renewal_time = time.monotonic() + _LEASE_RETRY_SECONDS
        try:
            with translate_boto_errors(self._endpoint.url):
                self._endpoint.control_client.tag_resource(ResourceArn=self._arn, Tags=[_build_lease_tag()])
        except HarnessError as error:
            if not self._has_renewal_failed:
                log.warning(f"The lease of the table {self.name} was not renewed, and will be retried: {error}")
            self._has_renewal_failed = True
        else:
            self._next_renewal_time = time.monotonic() + _LEASE_RENEWAL_SECONDS
            self._has_renewal_failed = False

    def delete(self) -> None:
        def report_wait(message: str) -> None:
            log.warning(message)
            with suppress(HarnessError):
                self._poll_table()

        if self.may_exist:
            delete_table(self._endpoint, self.name, report_wait)


def delete_table(endpoint: Endpoint, name: str, on_wait: Callable[[str], None]) -> None:
    """Delete the table `name`. While it is in use, retry, and pass a message to `on_wait` about every 10 s."""
    client = endpoint.control_client
    start_time = time.monotonic()
    with translate_boto_errors(endpoint.url), suppress(client.exceptions.ResourceNotFoundException):
        for attempt in count():
            try:
                client.delete_table(TableName=name)
                return
            except client.exceptions.ResourceInUseException:
                elapsed_seconds = time.monotonic() - start_time
                if elapsed_seconds > _READY_TIMEOUT_SECONDS:
                    raise
            if attempt % _DELETE_ATTEMPTS_PER_REPORT == 0:
                on_wait(
                    f"Waiting to delete the table {name}, which is being created or updated ({elapsed_seconds:.0f} s)"
                )
            time.sleep(1)


def has_kinesis_destination(endpoint: Endpoint, description: Json) -> bool:
    """Return True if the table streams to Kinesis. Raise EndpointError if that cannot be determined."""
    # A loopback URL can be a tunnel to AWS, which the table's ARN then shows.
    if not endpoint.is_billable and get_arn_account(description.get("TableArn")) in (None, *_PLACEHOLDER_ACCOUNTS):
        return False
    with translate_boto_errors(endpoint.url):
        try:
            response = endpoint.control_client.describe_kinesis_streaming_destination(
                TableName=description["TableName"]
            )
        except ClientError as error:
            # An emulator that lacks the operation has no destinations.
            if get_boto_error_code(error) == "UnknownOperationException" and not is_dynamodb_host(endpoint.url):
                return False
            raise
    if not response.keys() & {"TableName", "KinesisDataStreamDestinations"}:
        raise EndpointError(f"{endpoint.url}: the response to DescribeKinesisStreamingDestination is empty")
    destinations = response.get("KinesisDataStreamDestinations", ())
    return any(destination.get("DestinationStatus") != "DISABLED" for destination in destinations)


def _find_replication_target(endpoint: Endpoint, description: Json) -> str | None:
    if description.get("Replicas"):
        return "replicas"
    if description.get("StreamSpecification", {}).get("StreamEnabled"):
        return "a stream"
    try:
        return "a Kinesis stream" if has_kinesis_destination(endpoint, description) else None
    except EndpointError as error:
        raise EndpointError(
            f"the table could not be checked for a Kinesis stream ({error}); --allow-streams skips the check"
        ) from error


def validate_existing_table(endpoint: Endpoint, description: Json, allow_streams: bool) -> TableSpec:
    """Return the keys and indexes in `description`, after checking that test items may be written to the table.

    Raise ConfigurationError if it has replicas or a stream, unless `allow_streams`, and EndpointError if it is not
    active.
    """
    name = description["TableName"]
    if not allow_streams and (replication_target := _find_replication_target(endpoint, description)):
        raise ConfigurationError(
            f"the table {name} has {replication_target}, so test items would reach other systems; "
            "pass --allow-streams to allow that"
        )
    if not _is_ready(description):
        raise EndpointError(f"the table {name} or one of its indexes is not active ({_format_status(description)})")
    index_fields = ("IndexName", "KeySchema", "Projection")
    definition = {field: description[field] for field in ("TableName", "KeySchema", "AttributeDefinitions")}
    for index_list_field in ("GlobalSecondaryIndexes", "LocalSecondaryIndexes"):
        definition[index_list_field] = [
            {field: index[field] for field in index_fields} for index in description.get(index_list_field, ())
        ]
    return TableSpec.model_validate(definition)


def _list_key_attributes(table: TableSpec) -> list[tuple[str, str]]:
    """Return the name and the type of each attribute of the primary key of `table`."""
    schema = TableSchema.parse(table.to_definition())
    return [(name, schema.attribute_types[name]) for name in schema.key]


def _format_primary_key(table: TableSpec) -> str:
    return ", ".join(f"{name} ({attribute_type})" for name, attribute_type in _list_key_attributes(table))


def validate_key_schema(expected: TableSpec, actual: TableSpec) -> None:
    """Raise ConfigurationError if the primary keys of `expected` and `actual` differ in names or types."""
    if _list_key_attributes(expected) != _list_key_attributes(actual):
        raise ConfigurationError(
            f"the table {actual.TableName} is keyed by {_format_primary_key(actual)}, "
            f"but the scenario's by {_format_primary_key(expected)}"
        )
