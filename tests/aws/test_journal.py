"""Tests journals on a full disk, corrupt journals, and the cleanup at the end of a run."""

import json
import resource
import shutil
from contextlib import closing

import pytest

from harness.aws.endpoint import resolve_endpoint
from harness.aws.journal import Journal, JournalHeader
from harness.aws.journal_cleanup import delete_journaled_items
from harness.collector.canary_items import PendingCanaries
from harness.dynamodb.schema import TableSchema
from harness.errors import CleanupError, RunError
from tests.aws.support import (
    EXISTING_TABLE_OPTIONS,
    RUN_ID,
    build_description,
    build_journal_header,
    list_item_ids,
    override_responses,
    put_test_item,
    simulate_killed_run,
)
from tests.support.file_limits import limit_file_size
from tests.support.scenarios import build_put_step, write_scenario_file
from tests.support.scraping import build_create_table_input, start_collector

JOURNAL_HEADER = JournalHeader("http://127.0.0.1:8000", "us-east-1", "arn", "Things", RUN_ID, 0)
# As on a full disk, the write that crosses the limit is short and the next one fails. The limit is then lifted.
FULL_DISK_LOCUSTFILE = """
import resource, signal
from harness.users import ScenarioUser

class User(ScenarioUser):
    pass

original = resource.getrlimit(resource.RLIMIT_FSIZE)
signal.signal(signal.SIGXFSZ, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, original))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, original[1]))
"""


PYTHON_USER_SOURCE = """
import uuid
from locust import constant, task
from harness.users import DynamoUser

class Writer(DynamoUser):
    wait_time = constant(0.01)

    @task
    def write(self):
        self.table.put_item(Item={"id": uuid.uuid4().hex * 40})
"""


@pytest.mark.parametrize("has_python_user", [False, True])
def test_a_run_on_a_full_disk_leaves_no_item(launcher, emulator, journal_directory, has_python_user):
    locustfile = launcher.directory / "full_disk.py"
    locustfile.write_text(FULL_DISK_LOCUSTFILE + PYTHON_USER_SOURCE * has_python_user)
    scenario = write_scenario_file(
        launcher.directory, build_put_step(id={"pad": 1500}), rate=50, seconds=20, probes={"share": 0}
    )
    options = "--scenario", scenario, "-H", emulator.url, *EXISTING_TABLE_OPTIONS
    options += ("Writer",) * has_python_user
    locust = launcher.start_locust(*options, locustfile=locustfile, environment={"PYTHONDONTWRITEBYTECODE": 1})
    result = locust.assert_exit_code(3).result
    assert any("cannot be written: File too large" in problem for problem in result["problems"])
    assert result["writes"]["accepted"] > 0
    assert list_item_ids(emulator) == ["user"]
    assert not list(journal_directory.iterdir())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_the_collector_writes_no_unjournaled_canary(launcher, emulator, run_command):
    emulator.call("HoldIndex", {"TableName": "Things", "IndexName": "ByState"})
    collector = start_collector(launcher, emulator.url, "--allow-writes", "--canary-every", "20ms")
    collector.wait_for_output("Canaries")
    resource.prlimit(collector.popen.pid, resource.RLIMIT_FSIZE, (1500, 1500))
    collector.wait_for_output("canary: the journal of test items").kill_process_tree()
    assert run_command("cleanup", "-H", emulator.url).status == 0
    assert list_item_ids(emulator) == ["user"]


def test_a_partial_header_leaves_no_file(journal_directory):
    with pytest.raises(RunError, match="cannot be written"), limit_file_size(20):
        Journal.create(JOURNAL_HEADER)
    assert not list(journal_directory.iterdir())


def test_a_partial_line_does_not_corrupt_later_lines(journal_directory):
    with closing(Journal.create(JOURNAL_HEADER)) as journal:
        (path,) = journal_directory.iterdir()
        header = path.read_text()
        with pytest.raises(RunError), limit_file_size(len(header) + 50):
            journal.append_key({"id": {"S": "x" * 100}})
        journal.append_key({"id": {"S": "b"}})
    assert path.read_text() == header + '{"id":{"S":"b"}}\n'


def test_a_failed_rotation_keeps_only_the_old_canary_journal(journal_directory):
    schema = TableSchema.parse(build_create_table_input())
    with closing(PendingCanaries(schema, Journal.create(JOURNAL_HEADER))) as pending:
        for number in range(100):
            pending.add_key({"id": {"S": str(number)}})
        with pytest.raises(RunError), limit_file_size(500):
            pending.add_key({"id": {"S": "rejected"}})
        (path,) = journal_directory.iterdir()
        assert len(path.read_text().splitlines()) - 1 == len(pending.keys) == 100


def test_a_journal_of_the_first_release_is_cleaned_up(emulator, journal_directory, run_command):
    arn = build_description(emulator)["Table"]["TableArn"]
    header = {"url": emulator.url, "region": "us-east-1", "table_arn": arn, "table": "Things", "run": RUN_ID, "rate": 5}
    journal_directory.mkdir(parents=True)
    (journal_directory / f"{RUN_ID}-00000000.journal").write_text(json.dumps(header) + '\n{"id":{"S":"a"}}\n')
    put_test_item(emulator, "a")
    assert "nothing proves" in run_command("cleanup", "-H", emulator.url.replace("127.0.0.1", "localhost")).output
    assert run_command("cleanup", "-H", emulator.url) == (0, f"Things: removed 1 items of run {RUN_ID}\n")


@pytest.mark.parametrize(
    ("corrupt_content", "remaining_ids"),
    [
        pytest.param(lambda content: b"", ["a", "b"], id="empty"),
        pytest.param(lambda content: content[:30], ["a", "b"], id="truncated header"),
        pytest.param(lambda content: b"\xff\x00" + content, ["a", "b"], id="binary header"),
        pytest.param(lambda content: content[:-4], ["b"], id="truncated key"),
        pytest.param(lambda content: content.replace(b'{"S":"a"}}', b'{"S"'), ["a"], id="partial key"),
        pytest.param(lambda content: content.replace(b'{"S":"a"}', b"7"), ["a"], id="wrong type"),
    ],
)
def test_a_corrupt_journal_is_kept_and_reported(
    emulator, journal_directory, run_command, corrupt_content, remaining_ids
):
    simulate_killed_run(emulator, emulator.url)
    (path,) = journal_directory.iterdir()
    path.write_bytes(corrupt_content(path.read_bytes()))
    status, output = run_command("cleanup", "-H", emulator.url)
    assert status == 2
    assert f"kept the journal {path}" in output
    assert "it is corrupt" in output
    assert f"--scan-for {RUN_ID}" in output
    assert list_item_ids(emulator) == [*remaining_ids, "user"]
    with pytest.raises(CleanupError, match="it is corrupt"):
        list(delete_journaled_items(resolve_endpoint(emulator.url), RUN_ID))


def test_a_journal_that_is_deleted_during_the_run_is_restored(emulator, journal_directory):
    endpoint = resolve_endpoint(emulator.url)
    with closing(Journal.create(build_journal_header(endpoint))) as journal:
        journal.append_key({"id": {"S": "a"}})
        put_test_item(emulator, "a")
        shutil.rmtree(journal_directory)
    assert [result.deleted_count for result in delete_journaled_items(endpoint, RUN_ID)] == [1]


def test_a_run_that_skips_its_own_journal_fails(launcher, emulator, proxy):
    other_table = build_description(emulator, TableArn="arn:aws:dynamodb:us-east-1:999999999999:table/Things")

    def switch_table_after_first_write(operation, *_):
        if operation == "PutItem":
            override_responses(proxy, DescribeTable=other_table)

    proxy.intercept = switch_table_after_first_write
    scenario = write_scenario_file(launcher.directory, rate=10, seconds=0.5, probes={"share": 0})
    locust = launcher.start_locust("--scenario", scenario, "-H", proxy.url, *EXISTING_TABLE_OPTIONS)
    output = locust.assert_exit_code(2, 3).output
    assert "kept the journal" in output
    assert "999999999999" in output
    assert "Removed" not in output
