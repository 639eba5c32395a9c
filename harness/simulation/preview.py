"""Previews what a design would write, for `gsi-harness check`, from a short simulation with no limits and no lag."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import ceil

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.item_writes import get_item_writes
from harness.dynamodb.messages import WRITE_OPERATIONS
from harness.dynamodb.values import Item
from harness.emulator.operations.tables import validate_quota
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError, HarnessError, ScenarioError
from harness.measure.findings import Finding
from harness.report.formatting import format_duration
from harness.results.notes import find_idle_readers, get_ineffective_share
from harness.results.run import Result
from harness.scenario.flow_analysis import get_max_wait_seconds
from harness.scenario.loader import ScenarioFile
from harness.scenario.model.scenario import Scenario
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.dry_run import dry_run_workload
from harness.simulation.runner import simulate_design

_MAX_ARRIVALS = 1000
_MAX_SIMULATED_WRITES = 4000
_BYTES_PER_WRITE_EQUIVALENT = 10_000
_SIMULATION_SECONDS = 10
_MAX_PRELOAD_COUNT = 20_000
_SAMPLE_ITEM_COUNT = 2
_RESAMPLE_INEFFECTIVE_SHARE = 0.3
_LARGE_SAMPLE_FACTOR = 10
_LONG_WAIT_SECONDS = 60


@dataclass(frozen=True)
class DesignPreview:
    sample_items: dict[str, list[Item]]
    """By flow name."""
    result: Result
    peak_rate: float
    partition_write_units: float
    warnings: list[Finding]


def build_preview(scenario_file: ScenarioFile, design: str) -> DesignPreview:
    """Return the preview of `design`. Raise ScenarioError if the design cannot run."""
    scenario = scenario_file.resolve_for_creation(design)
    settings = Settings()
    for name, value in scenario.emulator.items():
        try:
            settings = settings.with_overrides({name: value})
        except HarnessError as error:
            raise scenario_file.create_error(["emulator", name], str(error)) from None
    sample_items, arrival_count = _sample_workload(scenario)
    profile = scenario.load_profile
    try:
        _validate_quota(scenario, settings)
        result = _simulate_arrivals(scenario, arrival_count)
        # The share of writes that change nothing grows with the load, as its items and values begin to repeat.
        if profile.arrival_count and get_ineffective_share(result) > _RESAMPLE_INEFFECTIVE_SHARE:
            larger_count = ceil(min(profile.arrival_count, _LARGE_SAMPLE_FACTOR * arrival_count))
            result = _simulate_arrivals(scenario, larger_count)
    except HarnessError as error:
        raise ScenarioError(f"{scenario_file.path}: {error} (design {design})") from None
    if result.requests.total or scenario.flows:
        for finding in result.findings:
            if finding.severity == "problem" or finding.code == "failed_requests":
                raise ScenarioError(f"{scenario_file.path}: {finding.text} (design {design})")
    warnings = [*_iter_warnings(scenario), *(finding for finding in result.findings if finding.severity == "warning")]
    return DesignPreview(sample_items, result, profile.peak_rate, settings.partition_write_units, warnings)


def _validate_quota(scenario: Scenario, settings: Settings) -> None:
    """Raise ConfigurationError if the table, as it is created or after an event, exceeds the emulator's quota."""
    for definition in scenario.get_table_definitions():
        try:
            validate_quota(definition, settings)
        except DynamoError as error:
            raise ConfigurationError(f"the table {scenario.table.TableName} is invalid: {error.message}") from None


def _sample_workload(scenario: Scenario) -> tuple[dict[str, list[Item]], int]:
    """Return sample items by flow name, and the number of arrivals that can be simulated in about a second."""
    puts: dict[str, list[Item]] = defaultdict(list)
    updates: dict[str, list[Item]] = defaultdict(list)
    work_by_label: Counter[str] = Counter()
    for request in dry_run_workload(Workload(scenario), _SAMPLE_ITEM_COUNT):
        writes = get_item_writes(request, scenario.table.TableName) if request.operation in WRITE_OPERATIONS else []
        work_by_label[request.label] += max(1, len(writes)) + len(str(request.body)) // _BYTES_PER_WRITE_EQUIVALENT
        for write in writes:
            with suppress(DynamoError):
                if item := write.apply_to(None):
                    (puts if write.action == "Put" else updates)[request.label].append(item)
    sample_items = {name: (puts[name] or updates[name])[:_SAMPLE_ITEM_COUNT] for name in scenario.flows}
    max_flow_work = max((work_by_label[name] for name in scenario.flows), default=0) or 1
    return sample_items, max(20, min(_MAX_ARRIVALS, _MAX_SIMULATED_WRITES * _SAMPLE_ITEM_COUNT // max_flow_work))


def _simulate_arrivals(scenario: Scenario, arrival_count: int) -> Result:
    """Simulate `arrival_count` arrivals, and two reads of each reader to validate its requests."""
    sample = scenario.with_static_table().with_load((arrival_count / _SIMULATION_SECONDS, _SIMULATION_SECONDS))
    sample.readers = {name: reader.with_rate(2 / _SIMULATION_SECONDS) for name, reader in scenario.readers.items()}
    if preload := scenario.preload:
        sample.preload = preload.model_copy(update={"count": min(preload.count, _MAX_PRELOAD_COUNT)})
    return simulate_design(sample, settings=Settings(throttle=False, lag="0", transaction_seconds=0))


def _iter_warnings(scenario: Scenario) -> Iterator[Finding]:
    if not scenario.flows and not scenario.readers:
        yield Finding("no_activity", "warning", "There are no flows and no readers.")
    elif not scenario.load:
        yield Finding("no_load", "warning", "There is no load, so a run needs --rate and -t.")
    elif (wait_seconds := get_max_wait_seconds(scenario)) > _LONG_WAIT_SECONDS:
        text = f"A live run lasts up to {format_duration(wait_seconds)} beyond its load, until the last flow ends."
        yield Finding("long_waits", "warning", text)
    yield from find_idle_readers(scenario)
    for value in Workload(scenario).unshared_values:
        yield Finding("unshared_batch_value", "warning", value.format_warning())
    if scenario.preload and scenario.preload.count > _MAX_PRELOAD_COUNT:
        text = f"Only {_MAX_PRELOAD_COUNT:,} items were preloaded, so changes to the others were costed as new items."
        yield Finding("partial_preload", "warning", text)
