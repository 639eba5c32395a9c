"""The entry points of a comparison: validate its options, run it, and save it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from harness import options
from harness.comparison.builder import ComparisonMetadata, compare_runs, compare_simulated
from harness.comparison.candidates import Candidate, ScenarioOverrides, build_candidates, find_shard_value_name
from harness.comparison.process_pool import ProcessPool, ProgressCallback, get_default_process_count
from harness.comparison.saved_runs import load_runs
from harness.comparison.simulator import DesignSimulator
from harness.engine.run_id import generate_run_id
from harness.errors import ConfigurationError
from harness.options import parse_path, reject_options, validate_type
from harness.report.files import save_comparison
from harness.results.comparison import Comparison
from harness.results.overrides import format_overrides, list_emulator_options, list_load_options
from harness.results.storage import reserve_output_directory
from harness.scenario.capacity_validation import validate_target
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.simulation.emulator_settings import merge_setting_overrides
lazy from harness.comparison.locust_runner import LocustRunner, allocate_cost_budget

_LONG_LOAD_ARRIVALS = 10_000_000


def compare_designs(
    path: str | PathLike[str],
    designs: Sequence[str] | None = None,
    *,
    rate: float | None = None,
    duration: float | str | None = None,
    seed: int = 1,
    repeats: int | None = None,
    scale: float | None = None,
    shards: int | None = None,
    shard_rate: float | None = None,
    lag: str | None = None,
    calibrate: str | PathLike[str] | None = None,
    emulator: Mapping[str, object] | None = None,
    host: str | None = None,
    live: bool = False,
    max_cost: float | None = None,
    jobs: int | None = None,
    output_directory: str | PathLike[str] | None = None,
    run_id: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> Comparison:
    """Run `designs` of the scenario file `path`, by default all of them, and rank them.

    They run in virtual time, unless `host` or `live` selects Locust. The parameters are those of `gsi-harness
    compare`. Nothing is saved without `output_directory`.
    """
    rate, shard_rate = options.RATE.parse("rate", rate), options.RATE.parse("shard_rate", shard_rate)
    seconds = options.DURATION.parse("duration", duration)
    first_seed, repeats = options.parse_seed(seed), options.REPEAT_COUNT.parse("repeats", repeats)
    scale, shards = options.SCALE.parse("scale", scale), options.SHARD_COUNT.parse("shards", shards)
    max_cost = options.DOLLARS.parse("max_cost", max_cost)
    validate_type("path", path, str | PathLike, "the path of a scenario file, which holds the designs")
    validate_type("designs", designs, list | tuple | None, "a list of names")
    validate_type("host", host, str | None, 'a URL, "aws" or None')
    validate_type("live", live, bool, "True or False")
    if host is not None:
        reason = "is for the embedded emulator, which -H replaces"
        reject_options(reason, lag=lag, emulator=emulator or None, calibrate=calibrate, live=live or None)
    if is_live := live or host is not None:
        reject_options("is for simulated runs", scale=scale, shards=shards, shard_rate=shard_rate)
    else:
        reject_options("is for live runs", max_cost=max_cost)

    scenario_file = ScenarioFile.read(find_scenario(path))
    overrides = ScenarioOverrides(rate, seconds, shards, merge_setting_overrides(emulator, lag, calibrate))
    candidates = build_candidates(scenario_file, designs or (), overrides)
    if not any(find_shard_value_name(candidate.scenario) for candidate in candidates):
        reject_options("needs a design that has a shard among its named values", shards=shards, shard_rate=shard_rate)
    for candidate in candidates if is_live else ():
        validate_target(candidate.scenario, is_embedded_emulator=host is None, is_existing_table=False)
    seeds = range(first_seed, first_seed + (repeats or _get_default_repeats(candidates[0], is_live)))
    options.SEED.parse("the seed of the last repeat", seeds[-1])
    cost_limits = allocate_cost_budget(candidates, len(seeds), host, max_cost) if is_live else []

    def compare(pool: ProcessPool, metadata: ComparisonMetadata, directory: Path | None) -> Comparison:
        if not is_live:
            return compare_simulated(candidates, DesignSimulator(pool, seeds, scale), metadata, shard_rate)
        runs = LocustRunner(overrides, host, directory).run_candidates(candidates, seeds, cost_limits, pool.on_progress)
        return compare_runs(runs, pool, metadata, [])

    recorded_options = [
        *list_load_options(rate, seconds),
        ("--shards", shards),
        ("--shard-rate", shard_rate),
        ("--scale", scale),
        *list_emulator_options(emulator, lag, calibrate),
    ]
    return _run_comparison(compare, format_overrides(recorded_options), jobs, output_directory, run_id, on_progress)


def compare_results(
    paths: Iterable[str | PathLike[str]],
    *,
    jobs: int | None = None,
    output_directory: str | PathLike[str] | None = None,
    run_id: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> Comparison:
    """Rank the saved results at `paths`. Results of the same design count as its repeats."""
    if isinstance(paths, str | PathLike) or not (paths := list(paths)):
        raise ConfigurationError("paths: expected a list of one or more paths")
    result_paths = [parse_path("paths", path) for path in paths]
    runs, warnings = load_runs(result_paths)

    def compare(pool: ProcessPool, metadata: ComparisonMetadata, _: Path | None) -> Comparison:
        return compare_runs(runs, pool, metadata, warnings)

    return _run_comparison(compare, [], jobs, output_directory, run_id, on_progress)


def _get_default_repeats(baseline: Candidate, is_live: bool) -> int:
    if is_live:
        return 1
    return 2 if baseline.scenario.load_profile.arrival_count > _LONG_LOAD_ARRIVALS else 3


def _run_comparison(
    compare: Callable[[ProcessPool, ComparisonMetadata, Path | None], Comparison],
    overrides: list[str],
    jobs: int | None,
    output_directory: str | PathLike[str] | None,
    run_id: str | None,
    on_progress: ProgressCallback | None,
) -> Comparison:
    process_count = options.PROCESS_COUNT.parse("jobs", jobs) or get_default_process_count()
    validate_type("run_id", run_id, str | None, "a string")
    started_at = datetime.now(UTC).isoformat(timespec="seconds")
    metadata = ComparisonMetadata(run_id or generate_run_id(), started_at, overrides)
    with ExitStack() as stack:
        directory = None
        if output_directory is not None:
            directory = stack.enter_context(reserve_output_directory(parse_path("output_directory", output_directory)))
        with ProcessPool(process_count, on_progress) as pool:
            comparison = compare(pool, metadata, directory)
        return save_comparison(comparison, directory) if directory else comparison
