"""Loads and validates scenario files. Errors are ScenarioError, with the path, the line number and the cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness import bundled
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.throughput import ThroughputViolation, find_creation_violations, format_resource, get_resources
from harness.dynamodb.validation.table import validate_table
from harness.dynamodb.values import Item, Json
from harness.errors import ConfigurationError, HarnessError, ScenarioError, format_suggestion
from harness.options import parse_path, validate_type
from harness.scenario.capacity_validation import validate_capacity_changes
from harness.scenario.design_overrides import apply_design
from harness.scenario.model.base import ScenarioLineError, ScenarioNode, find_nodes
from harness.scenario.model.scenario import DEFAULT_DESIGN, FORMAT_VERSION, Design, Scenario, ScenarioDocument
from harness.scenario.model.values import RowsSpec
from harness.scenario.sample_data import read_rows
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from harness.scenario.yaml_parser import get_line_number, read_yaml

_DRY_RUN_ARRIVAL_COUNT = 20
_MAX_DRY_RUN_REQUESTS = 5000
# Pydantic adds segments for union tags and validators to an error's location. They are not keys of the file.
_INTERNAL_SEGMENT_PREFIXES = ("<", "[key]", "function-", "constrained-")


def find_scenario(name: str | PathLike[str]) -> Path:
    """Return `name` as a path, or the path of the bundled scenario `name` if no such file exists."""
    path = parse_path("path", name)
    if path.exists() and not path.is_dir():
        return path
    bundled_paths = {yaml_path.stem: yaml_path for yaml_path in bundled.LOCUSTFILES_DIRECTORY.glob("**/*.yaml")}
    return bundled_paths.get(fspath(name), path)


def load_scenario(path: str | PathLike[str], design: str | None = None) -> Scenario:
    """Return `design`, by default the first, of the scenario file `path` or of the bundled scenario of that name.

    Raise ScenarioError if the file or its sample data is unreadable or invalid, and ConfigurationError if the file
    has no such design.
    """
    return ScenarioFile.read(find_scenario(path)).resolve(design)


def coerce_scenario(scenario: Scenario | str | PathLike[str]) -> Scenario:
    """Return `scenario` itself, or the first design of the file that it names."""
    validate_type("scenario", scenario, Scenario | str | PathLike, "a path or what load_scenario returned")
    return scenario if isinstance(scenario, Scenario) else load_scenario(scenario)


def validate_table_creation(scenario: Scenario) -> None:
    """Raise ScenarioError if CreateTable would reject the throughput values of `scenario`."""
    for resource_index, violation, cause in _iter_creation_violations(scenario):
        spec = (scenario.table, *scenario.table.GlobalSecondaryIndexes)[resource_index]
        raise ScenarioError(f"{scenario.path}:{getattr(spec, violation.member).line}: {cause}")


class ScenarioFile:
    """The parsed contents of a scenario file, from which each design's Scenario is resolved."""

    @classmethod
    def read(cls, path: Path) -> ScenarioFile:
        """Parse the file `path`, or raise ScenarioError if it is unreadable or invalid."""
        try:
            data = read_yaml(path)
        except HarnessError as error:
            raise ScenarioError(str(error)) from None
        return cls(path, data)

    def __init__(self, path: Path, data: Any) -> None:
        self.path = path
        self._data = data
        self._rows_by_file: dict[str, list[Item]] = {}
        with self._translate_errors():
            self._document = _validate_document(data)
        self.name = self._document.name
        descriptions = {name: design.description if design else "" for name, design in self._document.designs.items()}
        self.designs = descriptions or {DEFAULT_DESIGN: ""}
        """The description of each design, by name. The first design is the default."""

    def resolve_design_name(self, requested_name: str | None) -> str:
        """Return `requested_name`, by default the first design's name, or raise ConfigurationError if it is unknown."""
        validate_type("design", requested_name, str | None, "the name of a design")
        if requested_name and requested_name not in self.designs:
            suggestion = format_suggestion(requested_name, self.designs)
            raise ConfigurationError(f"{self.path}: there is no design {requested_name!r}; {suggestion}")
        return requested_name or next(iter(self.designs))

    def resolve(self, design: str | None = None) -> Scenario:
        """Return the scenario of `design`, without the checks that apply only if its table is to be created."""
        name = self.resolve_design_name(design)
        with self._open_design(name) as data:
            sections = _validate_model(Scenario, {key: value for key, value in data.items() if key != "designs"})
            scenario = sections.with_source(self.path, name, self._read_sample_data(sections))
            workload = _compile_and_dry_run(scenario)
            self._validate_overrides(name, workload)
            self._validate_names(scenario, workload)
        return scenario

    def resolve_for_creation(self, design: str | None = None) -> Scenario:
        """Return the scenario of `design`, or raise ScenarioError if CreateTable would reject its throughput values."""
        scenario = self.resolve(design)
        for resource_index, violation, cause in _iter_creation_violations(scenario):
            with self._open_design(scenario.design) as data:
                source = list(get_resources(data["table"]))[resource_index]
                raise ScenarioLineError(get_line_number(source, [violation.member, violation.name]), cause)
        return scenario

    def create_error(self, key_path: list[str], cause: str) -> ScenarioError:
        """Return an error at the line of `key_path`, for validation that another package performs."""
        return ScenarioError(f"{self.path}:{get_line_number(self._data, key_path)}: {cause}")

    def _read_sample_data(self, scenario: Scenario) -> dict[str, list[Item]]:
        """Return the rows of each file that a `rows` value of `scenario` names. All designs share one copy."""
        file_names = [spec.rows for spec in find_nodes(scenario, RowsSpec)]
        for file_name in file_names:
            if file_name not in self._rows_by_file:
                self._rows_by_file[file_name] = read_rows(self.path.parent / file_name)
        return {file_name: self._rows_by_file[file_name] for file_name in file_names}

    def _validate_overrides(self, design_name: str, workload: Workload) -> None:
        """Raise ScenarioLineError if the design adds a value or a routine that is never used.

        A misspelled override has no effect, so the design would be compared as an alternative while being identical.
        """
        design = self._document.designs.get(design_name) or Design()
        used_names_by_section = {"values": workload.value_compiler.used_names, "routines": workload.used_routines}
        for section, used_names in used_names_by_section.items():
            added_names = [name for name in getattr(design, section) if name not in getattr(self._document, section)]
            self._require_known_names(added_names, used_names, ["designs", design_name, section], "nothing uses")

    def _validate_names(self, scenario: Scenario, workload: Workload) -> None:
        """Raise ScenarioLineError if `duplicates`, `thresholds` or `goals` contains an undefined name.

        The metric for a misspelled name would be 0, which passes any limit.
        """
        written_attributes = workload.value_compiler.written_attributes
        self._require_known_names(scenario.duplicates.values(), written_attributes, ["duplicates"], "no step writes")
        # Thresholds may name an index that exists only in another design.
        index_names = {*scenario.index_names, *self._document.index_names}
        index_names |= {name for design in self._document.designs.values() if design for name in design.indexes}
        for section, limits in (("thresholds", scenario.thresholds), ("goals", scenario.goals)):
            if limits is None:
                continue
            self._require_known_names(
                limits.indexes, index_names, [section, "indexes"], "the table has no global index"
            )
            self._require_known_names(
                limits.counters, workload.counter_names, [section, "counters"], "there is no counter"
            )

    def _require_known_names(
        self, names: Iterable[str], valid_names: set[str], key_path: list[str], message_prefix: str
    ) -> None:
        """Raise ScenarioLineError for the first of `names`, which are at `key_path`, that is not in `valid_names`."""
        for name in names:
            if name not in valid_names:
                cause = f"{message_prefix} {name!r}; {format_suggestion(name, sorted(valid_names))}"
                raise ScenarioLineError(get_line_number(self._data, [*key_path, name]), cause)

    @contextmanager
    def _open_design(self, name: str) -> Iterator[Any]:
        """Yield the file's data with the overrides of design `name`, and name that design in errors."""
        has_designs = bool(self._document.designs)
        with self._translate_errors(f" (design {name})" if has_designs else ""):
            yield apply_design(self._data, name) if has_designs else self._data

    @contextmanager
    def _translate_errors(self, message_suffix: str = "") -> Iterator[None]:
        """Convert ScenarioLineError and RecursionError to a ScenarioError that starts with the file's path."""
        try:
            yield
        except ScenarioLineError as error:
            line_suffix = f":{error.line}" if error.line else ""
            raise ScenarioError(f"{self.path}{line_suffix}: {error}{message_suffix}") from None
        except RecursionError:
            raise ScenarioError(f"{self.path}: values or routines are nested too deeply{message_suffix}") from None


def _validate_document(data: Any) -> ScenarioDocument:
    if not isinstance(data, dict) or "format" not in data:
        hint = "`gsi-harness import` generates one from a table definition"
        raise ScenarioLineError(1, f"not a scenario file: `format: {FORMAT_VERSION}` is missing; {hint}")
    if data["format"] != FORMAT_VERSION:
        cause = f"this version reads only `format: {FORMAT_VERSION}`"
        raise ScenarioLineError(get_line_number(data, ["format"]), cause)
    if "rows" in data:
        cause = "rows belongs under values, as in user: {rows: users.csv}"
        raise ScenarioLineError(get_line_number(data, ["rows"]), cause)
    return _validate_model(ScenarioDocument, data)


def _validate_model[Model: ScenarioNode](model: type[Model], data: Any) -> Model:
    """Return `data` as an instance of `model`, or raise ScenarioLineError for its first validation error."""
    try:
        return model.model_validate(data)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    path = [segment for segment in error["loc"] if not str(segment).startswith(_INTERNAL_SEGMENT_PREFIXES)]
    cause = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing" and isinstance(path[-1], str):
        cause = f"{path.pop()!r} is missing"
    elif error["type"] == "string_pattern_mismatch":
        cause = "the string cannot be empty or contain control characters, and a name cannot contain (, ), { or }"
    elif error["type"] in ("model_type", "dict_type"):
        cause = "expected a mapping of keys to values"
    key_path = [*path, error["ctx"]["key"]] if error["type"] == "bad_key" else path
    line = get_line_number(data, key_path) or 1
    location = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in path).lstrip(".")
    raise ScenarioLineError(line, f"{location}: {cause}" if location else cause)


def _iter_creation_violations(scenario: Scenario) -> Iterator[tuple[int, ThroughputViolation, str]]:
    """Yield (offset in `get_resources`, violation, error text) for each value that CreateTable would reject."""
    for resource_index, resource in enumerate(get_resources(scenario.table.to_definition())):
        for violation in find_creation_violations(resource):
            yield resource_index, violation, _format_violation(resource, violation)


def _format_violation(resource: Json, violation: ThroughputViolation) -> str:
    if violation.member == "OnDemandThroughput":
        suggestion = "which only UpdateTable accepts; remove it to have no maximum"
    else:
        level = "its provisioned units" if "ProvisionedThroughput" in resource else "the initial on-demand level"
        suggestion = f"below {level}; remove it or raise it to at least {violation.min_units}"
    return (
        f"CreateTable would reject the {format_resource(resource)}: "
        f"{violation.member}.{violation.name} is {violation.units}, {suggestion}"
    )


def _compile_and_dry_run(scenario: Scenario) -> Workload:
    """Return the workload of `scenario`, or raise ScenarioLineError if its table or a generated request is invalid."""
    try:
        validate_table(scenario.table.to_definition())
    except DynamoError as error:
        raise scenario.table.create_error(f"DynamoDB would reject this table: {error.message}") from None
    validate_capacity_changes(scenario)
    workload = Workload(scenario)
    # Some errors, such as an absent key attribute, are raised only when a request is built.
    for _ in islice(dry_run_workload(workload, _DRY_RUN_ARRIVAL_COUNT), _MAX_DRY_RUN_REQUESTS):
        pass
    return workload
