"""Loads saved results as the candidates and runs of a comparison."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from pydantic import ValidationError

from harness.comparison.candidates import Candidate, make_names_unique
from harness.comparison.goals import get_goals
from harness.dynamodb.throughput import drop_rejected_values, get_resources
from harness.errors import ConfigurationError
from harness.measure.findings import Finding
from harness.results.run import Result
from harness.results.storage import load_result
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.table import TableSpec

_EMULATED_TARGETS = ("emulator", "simulation")


class _SavedRun(NamedTuple):
    path: Path
    result: Result
    scenario: Scenario

    @property
    def is_emulated(self) -> bool:
        return self.result.target.kind in _EMULATED_TARGETS

    @property
    def load_stages(self) -> list[tuple[float, tuple[float, float]]]:
        return [(stage.duration, stage.rate) for stage in self.scenario.load]


def _get_comparable_settings(result: Result) -> dict[str, object]:
    """Return the emulator settings of `result`, except those that may differ between comparable runs."""
    ignored_names = ("seed", "scale", "bucket_seconds") if result.target.scale != 1 else ("seed",)
    rows = result.emulator.assumptions if result.emulator else []
    return {row["name"]: row["value"] for row in rows if row["name"] not in ignored_names}


def _restore_scenario(path: Path, result: Result) -> Scenario:
    try:
        scenario = Scenario.model_validate(result.resolved_scenario | {"emulator": _get_comparable_settings(result)})
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise ConfigurationError(f"{path}: the scenario saved in it cannot be read: {cause}") from None
    if not (scenario.flows and result.arrivals.planned):
        raise ConfigurationError(
            f"{path}: that run had no arrivals of a scenario's flows, so there is nothing to compare"
        )
    # The comparison creates the table in the emulator, and a result may hold values that CreateTable rejects.
    table, *indexes = map(drop_rejected_values, get_resources(scenario.table.to_dict()))
    table_spec = TableSpec.model_validate(table | {"GlobalSecondaryIndexes": indexes})
    return scenario.model_copy(update={"table": table_spec}).with_source(None, result.design)


def _find_differences(runs: Sequence[_SavedRun]) -> Iterator[Finding]:
    values_by_label: dict[str, list[object]] = {
        "scenarios": [run.result.scenario for run in runs],
        "targets": [run.result.target.kind if run.is_emulated else run.result.target.endpoint for run in runs],
        "emulator settings": [run.scenario.emulator for run in runs],
        "prices": [run.result.cost.prices for run in runs],
        "goals, and the first one's apply": [get_goals(run.scenario)[0].to_dict() for run in runs],
    }
    for label, values in values_by_label.items():
        if any(value != values[0] for value in values):
            yield Finding("runs_differ", "warning", f"These runs had different {label}.")


def _validate_comparable(runs: Sequence[_SavedRun]) -> None:
    """Raise ConfigurationError unless `runs` have the same load, and are all emulated or all real."""
    first_run = runs[0]
    for run in runs[1:]:
        prefix = f"{run.path} and {first_run.path} cannot be compared"
        if run.load_stages != first_run.load_stages:
            raise ConfigurationError(f"{prefix}: their runs had different loads")
        if run.is_emulated != first_run.is_emulated:
            raise ConfigurationError(f"{prefix}: one ran on the emulator, and the other on a real endpoint")


def _group_repeats(runs: Sequence[_SavedRun]) -> list[list[_SavedRun]]:
    """Group `runs` by design, target and scenario. If that gives only one group, return one group for each run."""
    runs_by_key: dict[bytes, list[_SavedRun]] = {}
    for run in runs:
        target = run.result.target
        key = (run.result.design, target.kind, None if run.is_emulated else target.endpoint, run.scenario.to_dict())
        runs_by_key.setdefault(msgspec.json.encode(key, order="sorted"), []).append(run)
    return list(runs_by_key.values()) if len(runs_by_key) > 1 else [[run] for run in runs]


def load_runs(paths: Sequence[Path]) -> tuple[list[tuple[Candidate, list[Result]]], list[Finding]]:
    """Return each candidate with its results from `paths`, and warnings about differences between the runs.

    Runs of the same design count as its repeats, unless there is no other design to compare it with.
    """
    results = [load_result(path) for path in paths]
    runs = [
        _SavedRun(path, result, _restore_scenario(path, result)) for path, result in zip(paths, results, strict=True)
    ]
    _validate_comparable(runs)
    groups = _group_repeats(runs)
    names = make_names_unique([group[0].result.design for group in groups])
    goals = {"goals": runs[0].scenario.goals, "thresholds": runs[0].scenario.thresholds}
    candidate_results = []
    for name, group in zip(names, groups, strict=True):
        description = f"From {', '.join(str(run.path) for run in group)}."
        candidate = Candidate(name, description, group[0].scenario.model_copy(update=goals))
        candidate_results.append((candidate, [run.result for run in group]))
    return candidate_results, list(_find_differences(runs))
