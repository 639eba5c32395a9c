"""Tests that `gsi-harness cleanup` deletes only what is proven abandoned, and reports what it keeps."""

import shlex
from contextlib import closing

import psutil
import pytest

from harness.aws.endpoint import resolve_endpoint
from harness.aws.journal import Journal
from harness.aws.tables import LEASE_TAG, OWNER_TAG, RUN_TAG, get_machine_id
from tests.aws.support import (
    RUN_ID,
    SERVER_ERROR,
    build_description,
    build_journal_header,
    list_item_ids,
    override_responses,
    put_test_item,
    simulate_killed_run,
)
from tests.support.scenarios import build_table_spec

pytestmark = pytest.mark.usefixtures("no_backoff")


def create_disposable_table(emulator, prefix="abandoned", owner="elsewhere/1"):
    name = f"{prefix}-gsih-{RUN_ID}"
    tags = {RUN_TAG: RUN_ID, OWNER_TAG: owner, LEASE_TAG: "1"}
    tag_list = [{"Key": key, "Value": value} for key, value in tags.items()]
    emulator.call("CreateTable", build_table_spec(TableName=name, BillingMode="PAY_PER_REQUEST", Tags=tag_list))
    return name


def test_the_nothing_to_clean_up_message_names_the_endpoint(emulator, run_command):
    status, output = run_command("cleanup", "--endpoint-url", emulator.url)
    assert status == 0
    assert output.startswith(f"Nothing is left to clean up at {emulator.url} in us-east-1")


def test_the_same_table_is_cleaned_up_through_a_host_alias(emulator, run_command):
    simulate_killed_run(emulator, emulator.url)
    assert "removed 2 items" in run_command("cleanup", "-H", emulator.url.replace("127.0.0.1", "localhost")).output
    assert list_item_ids(emulator) == ["user"]


@pytest.mark.parametrize(
    ("response", "options", "reason"),
    [
        ((400, "ResourceNotFoundException", ""), [], "has no such table in us-east-1"),
        ((400, "AccessDeniedException", "\x1b[2J"), [], r"access was denied for DescribeTable: \x1b[2J"),
        ({"TableArn": "arn:\x1b[2J"}, [], r"the table here is arn:\x1b[2J"),
        ({"TableId": "other"}, [], "another TableId"),
        ({}, ["--table", "Others"], "--table is Others"),
    ],
)
def test_a_skipped_journal_is_reported_with_a_valid_cleanup_command(
    emulator, proxy, journal_directory, run_command, set_environment, response, options, reason
):
    set_environment(AWS_DEFAULT_REGION="eu-west-1")
    simulate_killed_run(emulator, emulator.url)
    (path,) = journal_directory.iterdir()
    set_environment(AWS_DEFAULT_REGION="us-east-1")
    if isinstance(response, dict):
        response = build_description(emulator, **response)
    override_responses(proxy, DescribeTable=response)
    status, output = run_command("cleanup", "-H", proxy.url, *options)
    assert status == 0
    assert output.startswith(f"kept the journal {path}")
    assert reason in output
    assert "Nothing is left" not in output
    assert "DeleteItem" not in proxy.operations

    variable, program, *arguments = shlex.split(output.rpartition("run: ")[2])
    assert (variable, program) == ("AWS_DEFAULT_REGION=eu-west-1", "gsi-harness")
    set_environment(AWS_DEFAULT_REGION="eu-west-1")
    assert "removed 2 items" in run_command(*arguments).output


@pytest.mark.parametrize(
    "responses",
    [
        {"DeleteItem": (400, "ValidationException", "KMS key disabled")},
        {"DeleteItem": (400, "ResourceNotFoundException", "not found")},
        {"DeleteItem": SERVER_ERROR},
        {"DescribeTable": SERVER_ERROR},
        {"DescribeTable": {}},
    ],
    ids=str,
)
def test_a_failed_deletion_keeps_the_journal(emulator, proxy, journal_directory, run_command, responses):
    simulate_killed_run(emulator, proxy.url)
    override_responses(proxy, **responses)
    status, output = run_command("cleanup", "-H", proxy.url)
    assert status == 2
    assert f"kept the journal {next(journal_directory.iterdir())}" in output


def test_an_unlistable_journal_directory_is_an_error(emulator, journal_directory, run_command):
    journal_directory.parent.mkdir()
    journal_directory.touch()
    status, output = run_command("cleanup", "-H", emulator.url)
    assert status == 2
    assert "cannot be listed" in output


def test_a_dry_run_lists_items_and_tables_and_deletes_nothing(emulator, proxy, run_command):
    simulate_killed_run(emulator, proxy.url)
    name = create_disposable_table(emulator)
    expected_output = f"Things: would remove up to 2 items of run {RUN_ID}\n{name}: would delete\n"
    assert run_command("cleanup", "-H", proxy.url, "--dry-run") == (0, expected_output)
    assert not {"DeleteItem", "DeleteTable"} & set(proxy.operations)


def test_a_scan_deletes_only_the_items_of_the_run(emulator, run_command):
    put_test_item(emulator, "a")
    command = "cleanup", "-H", emulator.url, "--table", "Things", "--scan-for", RUN_ID
    assert run_command(*command, "--dry-run") == (0, f"Things: would remove 1 items of run {RUN_ID}\n")
    assert run_command(*command) == (0, f"Things: removed 1 items of run {RUN_ID}\n")
    assert list_item_ids(emulator) == ["user"]


def test_a_scan_for_an_active_run_is_rejected(proxy, run_command):
    with closing(Journal.create(build_journal_header(resolve_endpoint(proxy.url)))):
        status, output = run_command("cleanup", "-H", proxy.url, "--table", "Things", "--scan-for", RUN_ID)
    assert status == 2
    assert "still active" in output
    assert "Scan" not in proxy.operations


@pytest.mark.parametrize(
    ("responses", "expected_status"),
    [
        ({"ListTables": {}}, 2),
        ({"ListTagsOfResource": SERVER_ERROR}, 2),
        ({"ListTagsOfResource": (400, "ResourceNotFoundException", "")}, 0),
        ({"DescribeTable": "CREATING"}, 0),
    ],
    ids=str,
)
def test_a_table_is_kept_unless_it_is_proven_abandoned(emulator, proxy, run_command, responses, expected_status):
    name = create_disposable_table(emulator)
    if table_status := responses.get("DescribeTable"):
        responses = {"DescribeTable": build_description(emulator, name, TableStatus=table_status)}
    override_responses(proxy, **responses)
    status, output = run_command("cleanup", "-H", proxy.url)
    assert status == expected_status
    assert "Nothing is left" not in output
    assert "DeleteTable" not in proxy.operations


def test_a_process_that_cannot_be_inspected_counts_as_running(emulator, run_command, monkeypatch):
    def deny_access(process):
        raise psutil.AccessDenied(process.pid)

    create_disposable_table(emulator, owner=f"{get_machine_id()}/{psutil.Process().pid}")
    monkeypatch.setattr(psutil.Process, "status", deny_access)
    assert "still active" in run_command("cleanup", "-H", emulator.url).output


def test_one_failure_does_not_stop_the_other_deletions(emulator, proxy, run_command):
    def fail_protected_deletion(operation, _, body):
        return SERVER_ERROR if operation == "DeleteTable" and b"a-protected" in body else None

    protected_name = create_disposable_table(emulator, "a-protected")
    create_disposable_table(emulator, "b-abandoned")
    proxy.intercept = fail_protected_deletion
    assert run_command("cleanup", "-H", proxy.url).status == 2
    assert emulator.call("ListTables", {})["TableNames"] == ["Things", protected_name]
