"""Save a result or a comparison together with its reports, or regenerate the reports of a saved one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from jinja2 import UndefinedError
from msgspec.structs import replace

from harness.errors import ConfigurationError, RunError
from harness.measure.findings import Finding
from harness.options import parse_path, validate_type
from harness.report.render import GENERATED_MARKER, render_comparison_reports, render_run_reports
from harness.results.comparison import COMPARISON_FILENAME, Comparison, DesignSummary
from harness.results.run import Result, ThresholdCheck
from harness.results.storage import (
    REPORT_FILENAME,
    RESULT_FILENAME,
    SUMMARY_FILENAME,
    encode_json,
    load_comparison,
    load_result,
    load_result_or_comparison,
    lock_output_directory,
    reserve_output_directory,
    save_json,
    write_atomically,
)

__all__ = ["is_saved", "load_result", "regenerate_reports", "save_comparison", "save_run", "write_report"]

NOT_SAVED_CODE = "not_saved"
"""The code of the finding that invalidates a record whose files could not all be written."""


def is_saved(record: Result | Comparison) -> bool:
    return all(finding.code != NOT_SAVED_CODE for finding in record.findings)


def _invalidate_checks(checks: list[ThresholdCheck]) -> list[ThresholdCheck]:
    """Return `checks` with none held, because the run is invalid."""
    return [
        replace(check, held=False, code="invalid_run", text=f"{check.name} is not measured: the run is not valid")
        if check.held
        else check
        for check in checks
    ]


def _add_problem[Record: (Result, DesignSummary)](record: Record, problem: Finding) -> Record:
    return replace(record, valid=False, problems=[*record.problems, problem.text], findings=[*record.findings, problem])


def _invalidate_result(result: Result, problem: Finding) -> Result:
    return replace(_add_problem(result, problem), thresholds=_invalidate_checks(result.thresholds))


def _invalidate_comparison(comparison: Comparison, problem: Finding) -> Comparison:
    designs = [
        replace(
            _add_problem(design, problem),
            passed=False,
            checks=_invalidate_checks(design.checks),
            result=_invalidate_result(design.result, problem),
        )
        for design in comparison.designs
    ]
    return replace(
        comparison,
        designs=designs,
        winners=[],
        advantage=None,
        verdict=f"There is no winner: {problem.text}.",
        notes=[*comparison.notes, problem.text],
        findings=[*comparison.findings, problem],
    )


def _save_record[Record: (Result, Comparison)](
    record: Record,
    path: Path,
    invalidate: Callable[[Record, Finding], Record],
) -> Record:
    """Catch every exception, even in rendering: the measurements may have cost money, and must be kept."""
    try:
        # The JSON file is renamed last, so if it exists, the reports do.
        write_atomically(path.parent, _render_reports(record) | {path.name: encode_json(record)})
    except Exception as error:
        reason = (isinstance(error, OSError) and error.strerror) or repr(error)
        text = f"the {path.stem} could not be saved whole in {path.parent}: {reason}"
        record = invalidate(record, Finding(NOT_SAVED_CODE, "problem", text))
        with suppress(Exception):
            save_json(path, record)
        with suppress(Exception):
            write_atomically(path.parent, _render_reports(record))
    return record


def save_run(result: Result, output_directory: Path) -> Result:
    """Save `result` and its reports, and return it. On failure, save what can be saved and return an invalid copy."""
    return _save_record(result, output_directory / RESULT_FILENAME, _invalidate_result)


def save_comparison(comparison: Comparison, output_directory: Path) -> Comparison:
    """Save `comparison` as `save_run` does. On failure, every design of the returned copy is invalid."""
    path = output_directory / COMPARISON_FILENAME
    return _save_record(comparison, path, _invalidate_comparison)


def write_report(result: Result | Comparison, output_directory: str | PathLike[str]) -> Path:
    """Save `result` as JSON, report.html and summary.md in `output_directory`. Return the path of report.html.

    If the directory already holds this record, only the two reports are replaced. Another record is never overwritten.
    """
    validate_type("result", result, Result | Comparison, "a Result or a Comparison")
    directory = parse_path("output_directory", output_directory)
    is_comparison = isinstance(result, Comparison)
    json_path = directory / (COMPARISON_FILENAME if is_comparison else RESULT_FILENAME)
    if json_path.exists() and (load_comparison if is_comparison else load_result)(json_path) == result:
        return _replace_reports(result, directory)[0]
    with reserve_output_directory(directory), _translate_write_errors(directory):
        write_atomically(directory, _render_reports(result) | {json_path.name: encode_json(result)})
    return directory / REPORT_FILENAME


def regenerate_reports(path: Path, output_directory: Path | None = None) -> list[Path]:
    """Write the reports of the result or comparison saved at `path`, by default beside it. Return their paths."""
    directory = output_directory or (path if path.is_dir() else path.parent)
    try:
        return _replace_reports(load_result_or_comparison(path), directory)
    except (ArithmeticError, LookupError, TypeError, ValueError, UndefinedError) as error:
        # Decoding checks each field's type, but not that the fields of an edited file are still consistent.
        raise ConfigurationError(f"{path}: its values are inconsistent ({type(error).__name__}: {error})") from None


def _render_reports(record: Result | Comparison) -> dict[str, bytes]:
    return render_comparison_reports(record) if isinstance(record, Comparison) else render_run_reports(record)


def _replace_reports(record: Result | Comparison, directory: Path) -> list[Path]:
    report_paths = [directory / REPORT_FILENAME, directory / SUMMARY_FILENAME]
    with lock_output_directory(directory), _translate_write_errors(directory):
        for path in report_paths:
            if path.exists() and GENERATED_MARKER.encode() not in path.read_bytes():
                raise ConfigurationError(
                    f"{path} already exists and was not generated by gsi-harness; use a different --out directory"
                )
        write_atomically(directory, _render_reports(record))
    return report_paths


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"{error.filename or directory}: {error.strerror}") from None
