"""Read and write saved results and comparisons, and reserve their output directories."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.errors import ConfigurationError
from harness.files import read_bytes
from harness.measure.counters import Counters, merge_counts
from harness.measure.findings import Finding, Severity
from harness.options import parse_path
from harness.results.comparison import COMPARISON_FILENAME, Comparison
from harness.results.run import FORMAT_VERSION, Result

RESULT_FILENAME = "result.json"
REPORT_FILENAME = "report.html"
SUMMARY_FILENAME = "summary.md"
_LOCK_FILENAME = ".gsi-harness.lock"
_COMPARISON_HINT = "in Python, open it with load_comparison"
MAX_FILE_BYTES = 200_000_000


class _FormatHeader(msgspec.Struct):
    format: int
    designs: msgspec.Raw = msgspec.Raw()


def write_atomically(output_directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write all files of `contents`, keyed by name, or none. Each appears atomically, in that order."""
    temporary_paths = {name: output_directory / f".{name}.{os.getpid()}" for name in contents}
    with ExitStack() as rollback:
        for name, path in temporary_paths.items():
            rollback.callback(path.unlink, missing_ok=True)
            with path.open("wb") as file:
                file.write(contents[name])
                file.flush()
                os.fsync(file.fileno())
        for name, path in temporary_paths.items():
            rollback.callback(path.replace(output_directory / name).unlink, missing_ok=True)
        rollback.pop_all()


def encode_json(record: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n"


def save_json(path: Path, record: msgspec.Struct) -> None:
    write_atomically(path.parent, {path.name: encode_json(record)})


def _load_record[Record](path: Path, record_type: type[Record], description: str) -> Record:
    content = read_bytes(path, MAX_FILE_BYTES)
    try:
        header = msgspec.json.decode(content, type=_FormatHeader)
        if header.format != FORMAT_VERSION:
            raise ConfigurationError(
                f"{path}: saved in format {header.format}; this version reads format {FORMAT_VERSION}"
            )
        if header.designs and record_type is Result:
            raise ConfigurationError(f"{path}: not a result of gsi-harness but a comparison; {_COMPARISON_HINT}")
        return msgspec.json.decode(content, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConfigurationError(f"{path}: not a {description} of gsi-harness: {error}") from None


def _build_findings(problems: list[str], notes: list[str]) -> list[Finding]:
    """Return findings for a file that was saved without them, with only their texts."""
    texts_by_severity: dict[Severity, list[str]] = {"problem": problems, "note": notes}
    return [Finding("unclassified", severity, text) for severity, texts in texts_by_severity.items() for text in texts]


def _restore_result(result: Result) -> Result:
    # Merging restores the defaultdicts, which decoding turns into plain dicts.
    counts = Counters()
    merge_counts(counts, result.counts)
    return replace(result, counts=counts, findings=result.findings or _build_findings(result.problems, result.notes))


def load_result(path: str | PathLike[str]) -> Result:
    """Open a result.json, or the one in the directory `path`."""
    path = parse_path("path", path)
    if path.is_dir():
        # A comparison is opened only to report that it is one.
        has_only_comparison = (path / COMPARISON_FILENAME).exists() and not (path / RESULT_FILENAME).exists()
        path /= COMPARISON_FILENAME if has_only_comparison else RESULT_FILENAME
    return _restore_result(_load_record(path, Result, "result"))


def load_comparison(path: str | PathLike[str]) -> Comparison:
    """Open a comparison.json, or the one in the directory `path`."""
    path = parse_path("path", path)
    comparison = _load_record(path / COMPARISON_FILENAME if path.is_dir() else path, Comparison, "comparison")
    designs = [
        replace(
            design,
            result=_restore_result(design.result),
            findings=design.findings or _build_findings(design.problems, []),
        )
        for design in comparison.designs
    ]
    return replace(comparison, designs=designs, findings=comparison.findings or _build_findings([], comparison.notes))


def load_result_or_comparison(path: Path) -> Result | Comparison:
    """Open the file `path`, whatever its name, or the record in the directory `path`."""
    if path.is_dir():
        is_comparison = (path / COMPARISON_FILENAME).exists()
    else:
        is_comparison = bool(_load_record(path, _FormatHeader, "result or comparison").designs)
    return load_comparison(path) if is_comparison else load_result(path)


def get_default_output_directory(run_id: str) -> Path:
    return Path("results", run_id)


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and keep other runs from using it. If it is new and stays empty, it is removed again."""
    with ExitStack() as stack:
        try:
            for path in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
                path.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, path)
            lock_path = directory / _LOCK_FILENAME
            fcntl.flock(stack.enter_context(lock_path.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigurationError(f"{directory} is in use by another run; choose another --out") from None
        except OSError as error:
            raise ConfigurationError(f"{directory}: results cannot be saved there: {error.strerror}") from None
        stack.callback(lock_path.unlink, missing_ok=True)
        yield


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def reserve_output_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory` for one run. Raise ConfigurationError if it holds another run's files."""
    with lock_output_directory(directory):
        for name in (RESULT_FILENAME, REPORT_FILENAME, COMPARISON_FILENAME, SUMMARY_FILENAME):
            if (path := directory / name).exists():
                raise ConfigurationError(f"{path} exists, and results are never overwritten; choose another --out")
        yield directory
