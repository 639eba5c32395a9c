"""Records on disk the keys that a run may have created in an existing table, so that they survive a killed process.

A journal is a JSON Lines file: a header, then one key per line. Each line is complete before its request is sent.
The writer holds a file lock, which the operating system releases however the process ends. So a journal that can be
locked is not in use.
"""

import fcntl
import logging
import os
import secrets
import shlex
import shutil
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

import msgspec

from harness.aws.endpoint import Endpoint, find_table
from harness.aws.hosts import get_aws_region, is_dynamodb_host
from harness.aws.tables import get_machine_id
from harness.dynamodb.values import Item, Json
from harness.errors import RunError
from harness.files import get_state_directory

_JOURNAL_SUFFIX = ".journal"

log = logging.getLogger("gsi-harness")


class JournalHeader(msgspec.Struct, frozen=True):
    url: str
    region: str
    table_arn: str | None
    """Distinguishes the table from one of the same name in another account."""
    table: str
    run: str
    rate: float
    """The run's rate. Items are deleted no faster than they were written, so that cleanup is not throttled."""
    table_id: str | None = None
    """Distinguishes the tables of two emulators, whose ARNs are equal."""

    @classmethod
    def from_description(
        cls, endpoint: Endpoint, table_name: str, description: Json, run_id: str, rate: float = 0
    ) -> JournalHeader:
        table_arn = _get_arn(description)
        return cls(endpoint.url, endpoint.region, table_arn, table_name, run_id, rate, description.get("TableId"))

    def _is_dynamodb_host_pair(self, endpoint: Endpoint) -> bool:
        return is_dynamodb_host(self.url) and is_dynamodb_host(endpoint.url)

    def is_same_service(self, endpoint: Endpoint) -> bool:
        """Return True if the host name and region of `endpoint` show that it is the service that the run used."""
        is_same_host = self.url == endpoint.url or self._is_dynamodb_host_pair(endpoint)
        return is_same_host and self.region == endpoint.region

    def find_mismatch(self, endpoint: Endpoint, description: Json | None) -> str | None:
        """Return why the table with `description` at `endpoint` may not be the run's, or None if it is."""
        if description is None:
            return f"{endpoint.url} has no such table in {endpoint.region}"
        if _get_arn(description) != self.table_arn:
            return f"the table here is {_get_arn(description)}, and the run's was {self.table_arn}"
        # On AWS an ARN is unique. A new TableId there can be a restored backup, which holds the run's items.
        if self.table_id and not self._is_dynamodb_host_pair(endpoint):
            return None if description.get("TableId") == self.table_id else "the table here has another TableId"
        return None if self.is_same_service(endpoint) else "nothing proves that the table here is the same one"


_HEADER_DECODER = msgspec.json.Decoder(JournalHeader)
_KEY_DECODER: msgspec.json.Decoder[Item] = msgspec.json.Decoder(Item)


def _get_arn(description: Json) -> str:
    return str(description.get("TableArn", ""))


def find_table_arn(endpoint: Endpoint, table_name: str) -> str | None:
    description = find_table(endpoint, table_name)
    return None if description is None else _get_arn(description)


def get_journal_directory_id() -> str:
    """Return an id that is equal for processes that share a journal directory."""
    return f"{get_machine_id()}:{get_state_directory()}"


def _create_write_error(path: Path, error: OSError) -> RunError:
    return RunError(f"the journal of test items, {path}, cannot be written: {error.strerror}")


class Journal:
    """A journal file, which stays open and locked until `close` or `discard`."""

    def __init__(self, header: JournalHeader, path: Path, file: FileIO) -> None:
        self.header = header
        self._path = path
        self._file = file
        self._size = 0

    @classmethod
    def create(cls, header: JournalHeader) -> Journal:
        path = get_state_directory() / f"{header.run}-{secrets.token_hex(4)}{_JOURNAL_SUFFIX}"
        # The file is renamed only when it is locked and has its header, so cleanup never reads a partial journal.
        temporary_path = path.with_suffix(".tmp")
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = temporary_path.open("xb+", buffering=0)
            journal = cls(header, path, file)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                journal._append_line(header)
                temporary_path.rename(path)
            except OSError:
                file.close()
                temporary_path.unlink(missing_ok=True)
                raise
        except OSError as error:
            raise _create_write_error(path, error) from None
        return journal

    def append_key(self, key: Item) -> None:
        """Append `key`, or raise RunError, in which case its item must not be written."""
        try:
            self._append_line(key)
        except OSError as error:
            raise _create_write_error(self._path, error) from None

    def _append_line(self, record: JournalHeader | Item) -> None:
        line = msgspec.json.encode(record) + b"\n"
        written_bytes = 0
        try:
            # On a full disk a write is short, and only the next one fails.
            while written_bytes < len(line):
                written_bytes += os.pwrite(self._file.fileno(), line[written_bytes:], self._size + written_bytes)
        except OSError:
            # If this fails too, the next line overwrites the partial one.
            with suppress(OSError):
                self._file.truncate(self._size)
            raise
        self._size += written_bytes

    def close(self) -> None:
        """Unlock the journal and keep it for cleanup. If it was deleted while open, restore it from the descriptor."""
        if self._file.closed:
            return
        with self._file:
            try:
                if not self._path.exists():
                    self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    with self._path.open("xb") as restored_file:
                        shutil.copyfileobj(self._file, restored_file)
            except OSError as error:
                command = format_cleanup_command(self.header, scan=True)
                log.error(f"{_create_write_error(self._path, error)}. Test items may remain. Run: {command}")

    def discard(self) -> None:
        """Delete the journal. Call this only if none of its keys can still be in the table."""
        self._path.unlink(missing_ok=True)
        self._file.close()


def format_cleanup_command(header: JournalHeader, scan: bool = False) -> str:
    """Return the shell command that deletes the run's items: from its journals or, with `scan`, by a table scan."""
    arguments = ["gsi-harness", "cleanup", "-H", header.url, "--table", header.table]
    if scan:
        arguments += ["--scan-for", header.run]
    region_prefix = "" if get_aws_region(header.url) else f"AWS_DEFAULT_REGION={shlex.quote(header.region)} "
    return region_prefix + shlex.join(arguments)


def list_journals(run_id: str | None) -> list[Path]:
    """Return the paths of the journals of `run_id`, or of all runs if it is None."""
    try:
        paths = sorted(get_state_directory().iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise RunError(f"the journals in {get_state_directory()} cannot be listed: {error.strerror}") from None
    return [
        path
        for path in paths
        if path.suffix == _JOURNAL_SUFFIX and (run_id is None or path.name.startswith(f"{run_id}-"))
    ]


def try_lock(file: BinaryIO) -> bool:
    """Lock `file` until it is closed and return True, or return False if it is already locked."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_run_active(run_id: str) -> bool:
    """Return True if a process on this machine has locked a journal of `run_id`."""
    for path in list_journals(run_id):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if not try_lock(file):
                return True
    return False


def _decode_line[Record](line: bytes, decoder: msgspec.json.Decoder[Record]) -> Record | None:
    if not line.endswith(b"\n"):
        return None
    try:
        return decoder.decode(line)
    except ValueError, RecursionError:
        return None


def decode_header(line: bytes) -> JournalHeader | None:
    """Return the header in the first `line` of a journal, or None if the line is truncated or invalid."""
    return _decode_line(line, _HEADER_DECODER)


def decode_key(line: bytes) -> Item | None:
    """Return the key in a later `line` of a journal, or None if the line is truncated or invalid."""
    return _decode_line(line, _KEY_DECODER)
