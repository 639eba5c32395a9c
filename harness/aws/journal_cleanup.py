"""Deletes the items that journals list, and then the journals."""

import shlex
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from harness.aws.endpoint import Endpoint, find_table
from harness.aws.item_deletion import delete_marked_items
from harness.aws.journal import (
    JournalHeader,
    decode_header,
    decode_key,
    format_cleanup_command,
    list_journals,
    try_lock,
)
from harness.dynamodb.values import Json
from harness.errors import CleanupError, HarnessError
from harness.text import escape_control_characters


class JournalKeepCause(Enum):
    IN_USE = auto()
    OTHER_TABLE = auto()
    CORRUPT = auto()
    FAILED = auto()


class JournalCleanupResult(NamedTuple):
    path: Path
    header: JournalHeader | None
    """None if the header cannot be read."""
    key_count: int = 0
    deleted_count: int | None = None
    """None if the deletion was not attempted or did not complete."""
    keep_cause: JournalKeepCause | None = None
    """Why items may remain. None if all were deleted, or would be without `dry_run`."""
    reason: str = ""

    @property
    def is_failure(self) -> bool:
        """Whether the journal was kept because of an error, and not because it is in use or for another table."""
        return self.keep_cause in (JournalKeepCause.CORRUPT, JournalKeepCause.FAILED)

    def format_keep_message(self) -> str:
        """Return one line that names a kept journal, the reason, and the command that deletes its items."""
        header = self.header
        path = shlex.quote(str(self.path))
        if header is None:
            run_id = shlex.quote(self.path.stem.rpartition("-")[0] or "RUN_ID")
            subject = ""
            command = f"gsi-harness cleanup -H HOST --table TABLE --scan-for {run_id}"
        else:
            subject = f" of run {header.run} (table {header.table} at {header.url}, {header.region})"
            command = format_cleanup_command(header, scan=self.keep_cause is JournalKeepCause.CORRUPT)
        if self.keep_cause is JournalKeepCause.CORRUPT:
            advice = f"To find its items by a scan, run: {command} && rm {path}"
        elif self.keep_cause is JournalKeepCause.OTHER_TABLE:
            advice = f"If its table no longer exists, delete the file; otherwise run: {command}"
        else:
            advice = f"To remove its items later, run: {command}"
        return escape_control_characters(f"kept the journal {path}{subject}: {self.reason}. {advice}")


def _delete_items_and_journal(
    endpoint: Endpoint, path: Path, header: JournalHeader, file: BinaryIO, dry_run: bool
) -> JournalCleanupResult:
    unique_lines = dict.fromkeys(file)
    # The lines are decoded twice, so that the decoded keys of a large journal are never all in memory.
    corrupt_count = sum(not decode_key(line) for line in unique_lines)
    keys = filter(None, map(decode_key, unique_lines))
    key_count = len(unique_lines) - corrupt_count
    deleted_count = 0 if dry_run else delete_marked_items(endpoint, header.table, header.run, keys, header.rate)
    if corrupt_count:
        reason = f"it is corrupt, with {corrupt_count:,} of {len(unique_lines):,} keys unreadable"
        return JournalCleanupResult(path, header, key_count, deleted_count, JournalKeepCause.CORRUPT, reason)
    if not dry_run:
        path.unlink(missing_ok=True)
    return JournalCleanupResult(path, header, key_count, deleted_count)


def _clean_up_journal(
    endpoint: Endpoint,
    path: Path,
    table_name: str | None,
    dry_run: bool,
    find_description: Callable[[str], Json | None],
) -> JournalCleanupResult | None:
    """Delete the items of the journal at `path` if that is safe. Return None if another process has deleted it."""
    header = None
    is_table_verified = False

    def build_keep_result(cause: JournalKeepCause, reason: str) -> JournalCleanupResult:
        return JournalCleanupResult(path, header, keep_cause=cause, reason=reason)

    try:
        with path.open("rb") as file:
            header = decode_header(file.readline())
            if header is None:
                return build_keep_result(JournalKeepCause.CORRUPT, "it is corrupt, with an unreadable header")
            if not try_lock(file):
                return build_keep_result(JournalKeepCause.IN_USE, "its run is still active")
            if table_name not in (None, header.table):
                return build_keep_result(JournalKeepCause.OTHER_TABLE, f"--table is {table_name}")
            if mismatch := header.find_mismatch(endpoint, find_description(header.table)):
                return build_keep_result(JournalKeepCause.OTHER_TABLE, mismatch)
            is_table_verified = True
            return _delete_items_and_journal(endpoint, path, header, file, dry_run)
    except FileNotFoundError:
        return None
    except OSError as error:
        return build_keep_result(JournalKeepCause.FAILED, str(error.strerror))
    except HarnessError as error:
        if is_table_verified or (header and header.is_same_service(endpoint)):
            return build_keep_result(JournalKeepCause.FAILED, str(error))
        # The journal is for another endpoint, so an error from DescribeTable at this one is not a failure.
        return build_keep_result(JournalKeepCause.OTHER_TABLE, str(error))


def delete_journaled_items(
    endpoint: Endpoint, run_id: str | None = None, table_name: str | None = None, dry_run: bool = False
) -> Iterator[JournalCleanupResult]:
    """Delete the items that this machine's journals list for `endpoint`, and yield a result for every journal.

    With `run_id`, process only that run's journals, and raise CleanupError at the end if one that is not in use
    was kept.
    """
    find_description = cache(partial(find_table, endpoint))
    error_messages = []
    for path in list_journals(run_id):
        if result := _clean_up_journal(endpoint, path, table_name, dry_run, find_description):
            if result.keep_cause not in (None, JournalKeepCause.IN_USE):
                error_messages.append(result.format_keep_message())
            yield result
    if run_id and error_messages:
        raise CleanupError("; ".join(error_messages))
