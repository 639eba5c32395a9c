"""Tests the life cycle of a disposable table, and the checks of an existing table."""

import pytest

from harness.aws import tables
from harness.aws.endpoint import describe_table, resolve_endpoint
from harness.aws.tables import DisposableTable, validate_existing_table
from harness.errors import ConfigurationError, EndpointError, LimitError
from harness.scenario.model.table import TableSpec
from tests.aws.support import (
    ACCOUNT,
    EXISTING_TABLE_OPTIONS,
    RUN_ID,
    SERVER_ERROR,
    build_description,
    override_responses,
)
from tests.support.scenarios import build_table_spec, write_scenario_file

pytestmark = pytest.mark.usefixtures("no_backoff")
KINESIS_OPERATION = "DescribeKinesisStreamingDestination"
IN_USE_ERROR = (400, "ResourceInUseException", "being created")
CREATING_DESCRIPTION = {
    "TableStatus": "CREATING",
    "GlobalSecondaryIndexes": [{"IndexName": "ByState", "IndexStatus": "CREATING"}],
    "WarmThroughput": {"Status": "UPDATING"},
}


@pytest.fixture
def disposable_table(proxy, monkeypatch):
    """A table whose lease is always due for renewal."""
    monkeypatch.setattr(tables, "_LEASE_RENEWAL_SECONDS", 0)
    monkeypatch.setattr(tables, "_LEASE_RETRY_SECONDS", 0)
    return DisposableTable(resolve_endpoint(proxy.url), TableSpec.model_validate(build_table_spec()), RUN_ID)


def queue_responses(proxy, **queues):
    """Respond to each operation from its queue. For None, or when the queue is empty, forward to the emulator."""
    proxy.intercept = lambda operation, *_: queues[operation].pop(0) if queues.get(operation) else None


def build_creating_description(disposable_table):
    arn = f"arn:aws:dynamodb:us-east-1:000000000000:table/{disposable_table.name}"
    return {"Table": CREATING_DESCRIPTION | {"TableArn": arn}}


def test_every_poll_reports_progress_and_renews_the_lease(proxy, disposable_table, caplog):
    not_found = (400, "ResourceNotFoundException", "")
    creating = build_creating_description(disposable_table)
    queue_responses(
        proxy, DescribeTable=[None, not_found, creating, creating], TagResource=[IN_USE_ERROR, IN_USE_ERROR]
    )
    messages = []
    disposable_table.create(messages.append)
    assert messages == [
        "table not visible yet",
        *["table CREATING, index ByState CREATING, warming"] * 2,
        "table ACTIVE",
    ]
    assert proxy.operations.count("TagResource") == 3
    assert caplog.text.count("was not renewed") == 1


def test_an_aborted_wait_still_deletes_the_table_under_its_lease(emulator, proxy, disposable_table, caplog):
    def abort_wait(_):
        raise LimitError("stopped")

    queue_responses(
        proxy, DescribeTable=[None, build_creating_description(disposable_table)], DeleteTable=[IN_USE_ERROR]
    )
    with pytest.raises(LimitError, match="stopped"):
        disposable_table.create(abort_wait)
    proxy.operations.clear()
    disposable_table.delete()
    assert proxy.operations == ["DeleteTable", "DescribeTable", "TagResource", "DeleteTable"]
    assert "Waiting to delete the table" in caplog.text
    assert emulator.call("ListTables", {})["TableNames"] == ["Things"]


def test_a_table_is_deleted_if_an_earlier_create_attempt_may_have_succeeded(proxy, disposable_table):
    queue_responses(proxy, CreateTable=[SERVER_ERROR, (400, "AccessDeniedException", "")])
    with pytest.raises(EndpointError):
        disposable_table.create(print)
    disposable_table.delete()
    assert "DeleteTable" in proxy.operations


def test_a_run_is_rejected_when_the_kinesis_check_fails(launcher, proxy):
    override_responses(proxy, **{KINESIS_OPERATION: SERVER_ERROR})
    options = "--scenario", write_scenario_file(launcher.directory), "-H", "aws", *EXISTING_TABLE_OPTIONS
    locust = launcher.start_locust(*options, environment={"AWS_ENDPOINT_URL_DYNAMODB": proxy.url}).assert_exit_code(2)
    assert "could not be checked for a Kinesis stream" in locust.error_line
    assert set(proxy.operations) == {"DescribeTable", KINESIS_OPERATION}


@pytest.mark.parametrize(
    ("response", "expected_error"),
    [
        (SERVER_ERROR, "could not be checked"),
        ((400, "ThrottlingException", ""), "could not be checked"),
        ((400, "ValidationException", ""), "could not be checked"),
        ("reset", "could not be checked"),
        ({}, "could not be checked"),
        ({"KinesisDataStreamDestinations": [{"DestinationStatus": "ENABLING"}]}, "has a Kinesis stream"),
        ({"KinesisDataStreamDestinations": [{"DestinationStatus": "DISABLED"}]}, None),
        ({"TableName": "Things", "KinesisDataStreamDestinations": []}, None),
        ((400, "UnknownOperationException", ""), None),
    ],
    ids=str,
)
def test_the_kinesis_check_fails_closed_behind_a_loopback_tunnel(emulator, proxy, response, expected_error):
    description = build_description(emulator, TableArn=f"arn:aws:dynamodb:us-east-1:{ACCOUNT}:table/Things")
    override_responses(proxy, DescribeTable=description, **{KINESIS_OPERATION: response})
    endpoint = resolve_endpoint(proxy.url)
    if expected_error:
        error_type = EndpointError if expected_error == "could not be checked" else ConfigurationError
        with pytest.raises(error_type, match=expected_error):
            validate_existing_table(endpoint, describe_table(endpoint, "Things"), allow_streams=False)
    assert (
        validate_existing_table(
            endpoint, describe_table(endpoint, "Things"), allow_streams=bool(expected_error)
        ).TableName
        == "Things"
    )
