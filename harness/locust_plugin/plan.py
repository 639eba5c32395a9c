"""Build a run's plan from its options, its user classes and its scenario, without contacting the endpoint."""

from dataclasses import dataclass
from pathlib import Path

from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.locust_plugin.options import RunOptions
from harness.results.overrides import format_overrides, list_emulator_options
from harness.scenario.loader import ScenarioFile, find_scenario, validate_table_creation
from harness.scenario.model.load import LoadProfile, truncate_load
from harness.scenario.model.scenario import DEFAULT_FLAT_LOAD_SECONDS, Scenario
from harness.simulation.emulator_settings import build_emulator_settings, merge_setting_overrides, parse_assignments


@dataclass(frozen=True)
class UserClassSummary:
    """The properties of the selected user classes that affect a run."""

    scenarios: list[Scenario | str | Path]
    has_scenario_user: bool
    is_open_ended: bool
    """True if a DynamoUser class has a task, so that the run lasts until Locust stops it."""
    idle_class_names: list[str]
    """The DynamoUser classes that --tags and --exclude-tags leave without a task."""


@dataclass(frozen=True)
class RunPlan:
    options: RunOptions
    users: UserClassSummary
    scenario: Scenario
    """The scenario with --rate and -t applied. `RunResources.scenario` also has an existing table's schema."""
    emulator_settings: Settings
    is_peak_cut_off: bool
    """True if -t ends the scenario's load before it reaches its highest rate."""
    overrides: list[str]
    """See `Result.overrides`."""


def build_plan(options: RunOptions, users: UserClassSummary) -> RunPlan:
    """Return the plan of a run, or raise ConfigurationError if the options or user classes do not define one."""
    _validate_users(users)
    scenario = _resolve_scenario(_select_scenario(options, users), options)
    is_peak_cut_off = False
    if not users.has_scenario_user:
        if options.rate:
            raise ConfigurationError("--rate paces a scenario's flows; Python users are paced by -u and wait_time")
        scenario = scenario.model_copy(update={"flows": {}, "load": []})
    elif not scenario.flows:
        raise ConfigurationError(f"{scenario.path}: there are no flows to run")
    elif options.rate:
        scenario = scenario.with_load((options.rate, options.run_time or DEFAULT_FLAT_LOAD_SECONDS))
    elif not scenario.load:
        raise ConfigurationError(f"{scenario.path}: there is no load; add stages, or give --rate")
    elif options.run_time:
        load = truncate_load(scenario.load, options.run_time)
        is_peak_cut_off = LoadProfile.from_stages(load).peak_rate < scenario.load_profile.peak_rate - 1e-6
        scenario = scenario.model_copy(update={"load": load})
    overrides = merge_setting_overrides(parse_assignments(options.emulator), options.lag, options.calibrate)
    settings = build_emulator_settings(scenario, options.seed).with_overrides(overrides)
    return RunPlan(options, users, scenario, settings, is_peak_cut_off, _format_overrides(options))


def _validate_users(users: UserClassSummary) -> None:
    if users.has_scenario_user or users.is_open_ended:
        return
    if users.idle_class_names:
        raise ConfigurationError(
            f"--tags and --exclude-tags select no task of {', '.join(users.idle_class_names)}, "
            "so the run has no DynamoDB load"
        )
    raise ConfigurationError("no ScenarioUser or DynamoUser class is selected, so the run has no DynamoDB load")


def _select_scenario(options: RunOptions, users: UserClassSummary) -> Scenario | str | Path:
    if options.scenario:
        return options.scenario
    if not users.scenarios:
        raise ConfigurationError("name a scenario with --scenario FILE; `gsi-harness import` writes one for your table")
    if len(users.scenarios) > 1:
        raise ConfigurationError(
            f"a run has one scenario, but the user classes name {len(users.scenarios)}; run one locustfile at a time"
        )
    return users.scenarios[0]


def _resolve_scenario(source: Scenario | str | Path, options: RunOptions) -> Scenario:
    if isinstance(source, Scenario):
        if options.design not in (None, source.design):
            raise ConfigurationError(f"--design {options.design}: the user class has loaded design {source.design}")
        if not options.table:
            validate_table_creation(source)
        return source
    scenario_file = ScenarioFile.read(find_scenario(source))
    resolve_design = scenario_file.resolve if options.table else scenario_file.resolve_for_creation
    return resolve_design(options.design)


def _format_overrides(options: RunOptions) -> list[str]:
    values = [
        ("--rate", options.rate),
        ("-t", options.run_time and f"{options.run_time}s"),
        ("--probe-share", options.probe_share),
        *list_emulator_options(parse_assignments(options.emulator), options.lag, options.calibrate),
    ]
    return format_overrides(values)
