"""Builds the designs that a comparison runs, and inspects the structure of their scenarios."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import ConfigurationError
from harness.scenario.flow_analysis import find_steps
from harness.scenario.loader import ScenarioFile
from harness.scenario.model.readers import ReaderSpec
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import ReadStep
from harness.scenario.model.values import ShardSpec
from harness.simulation.emulator_settings import build_emulator_settings

MAX_LOAD_SECONDS = 86_400


@dataclass(frozen=True)
class Candidate:
    name: str
    """Unique in its comparison, even if a design is listed twice."""
    description: str
    scenario: Scenario


@dataclass(frozen=True)
class ScenarioOverrides:
    """The options that replace a scenario's load, shard count and emulator settings."""

    rate: float | None = None
    seconds: float | None = None
    shards: int | None = None
    emulator: Mapping[str, Any] | None = None

    def apply_to(self, scenario: Scenario) -> Scenario:
        if self.rate is not None or self.seconds is not None:
            scenario = scenario.with_flat_load(self.rate, self.seconds)
        if self.shards and (name := find_shard_value_name(scenario)):
            shard_spec = scenario.values[name].model_copy(update={"shard": self.shards})
            scenario = scenario.model_copy(update={"values": scenario.values | {name: shard_spec}})
        return scenario.model_copy(update={"emulator": {**scenario.emulator, **(self.emulator or {})}})


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Return `names` with " (2)", " (3)", ... appended to repeats. A design's name cannot contain parentheses."""
    occurrence_counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        occurrence_counts[name] += 1
        unique_names.append(name if occurrence_counts[name] == 1 else f"{name} ({occurrence_counts[name]})")
    return unique_names


def _build_candidate(scenario_file: ScenarioFile, name: str, design: str, overrides: ScenarioOverrides) -> Candidate:
    scenario = scenario_file.resolve_for_creation(design)
    description = " ".join(scenario_file.designs[design].split())
    shard = scenario.values.get(find_shard_value_name(scenario) or "")
    if description and isinstance(shard, ShardSpec) and overrides.shards not in (None, shard.shard):
        # The description may name the scenario's own count.
        description += f" (Run with a shard count of {overrides.shards}, not {shard.shard}.)"
    return Candidate(name, description, overrides.apply_to(scenario))


def build_candidates(
    scenario_file: ScenarioFile, designs: Sequence[str], overrides: ScenarioOverrides
) -> list[Candidate]:
    """Return a candidate for each of `designs`, or for every design of `scenario_file` if `designs` is empty."""
    designs = [scenario_file.resolve_design_name(design) for design in designs] or list(scenario_file.designs)
    candidates = [
        _build_candidate(scenario_file, name, design, overrides)
        for name, design in zip(make_names_unique(designs), designs, strict=True)
    ]
    for candidate in candidates:
        profile = candidate.scenario.load_profile
        if not (candidate.scenario.flows and profile.arrival_count):
            raise ConfigurationError(
                f"{scenario_file.path}: there are no arrivals to compare; it needs flows, and a load or --rate"
            )
        if profile.seconds > MAX_LOAD_SECONDS:
            raise ConfigurationError(
                f"{scenario_file.path}: its load lasts over a day; give a shorter one with --rate and --time"
            )
        # This raises ConfigurationError for an invalid setting before any design has run.
        build_emulator_settings(candidate.scenario, 0)
    return candidates


def has_sweeper(scenario: Scenario) -> bool:
    """Return True if a reader or a flow runs steps for each item that it reads."""
    reads = (*scenario.readers.values(), *find_steps(scenario, ReadStep))
    return any(getattr(read, "each", None) for read in reads)


def find_shard_value_name(scenario: Scenario) -> str | None:
    """Return the name of the first `shard` value of `scenario`, or None."""
    return next((name for name, spec in scenario.values.items() if isinstance(spec, ShardSpec)), None)


def reads_all_pages(reader: ReaderSpec) -> bool:
    return any(read and read.pages == "all" for read in (reader.query, reader.scan))


def find_full_scan_readers(scenario: Scenario) -> list[str]:
    """Return the names of the readers that scan all pages, whose cost grows with the table."""
    return [name for name, reader in scenario.readers.items() if reader.scan and reads_all_pages(reader)]
