"""Run a scenario in virtual time, against a new emulator."""

from collections.abc import Mapping
from os import PathLike

from msgspec.structs import replace

from harness import options
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.results.calibration import EMULATOR_ROUND_TRIP_SECONDS
from harness.results.overrides import format_overrides, list_emulator_options, list_load_options
from harness.results.run import Result
from harness.scenario.loader import coerce_scenario, validate_table_creation
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import MAX_SIMULATED_ARRIVALS, SimulationDriver, run_simulation
from harness.simulation.emulator_settings import build_emulator_settings, merge_setting_overrides
from harness.simulation.probe_planning import plan_probes
from harness.simulation.sensitivity import add_sensitivity_findings
from harness.simulation.steady_state import estimate_start_demand


def simulate_scenario(
    scenario: Scenario | str | PathLike[str],
    *,
    seed: int = 1,
    rate: float | None = None,
    duration: float | str | None = None,
    lag: str | None = None,
    calibrate: str | PathLike[str] | None = None,
    emulator: Mapping[str, object] | None = None,
) -> Result:
    """Run `scenario` once in virtual time, in the calling process. The same arguments give the same result.

    `rate` or `duration` replaces the scenario's load with a flat one. `lag`, `calibrate` and `emulator` override the
    emulator's settings.
    """
    scenario, seed = coerce_scenario(scenario), options.parse_seed(seed)
    rate, seconds = options.RATE.parse("rate", rate), options.DURATION.parse("duration", duration)
    if rate or seconds:
        scenario = scenario.with_flat_load(rate, seconds)
    validate_table_creation(scenario)
    _validate_load(scenario)
    setting_overrides = merge_setting_overrides(emulator, lag, calibrate)
    settings = build_emulator_settings(scenario, seed).with_overrides(setting_overrides)
    recorded_options = [*list_load_options(rate, seconds), *list_emulator_options(emulator, lag, calibrate)]
    start_demand = estimate_start_demand(scenario)
    result = run_simulation(SimulationDriver(Emulator(settings)), scenario, seed, start_demand=start_demand)
    result = add_sensitivity_findings(result, scenario, settings, start_demand)
    return replace(result, overrides=format_overrides(recorded_options))


def _validate_load(scenario: Scenario) -> None:
    arrival_count = scenario.load_profile.arrival_count
    if not (scenario.flows and arrival_count):
        raise ConfigurationError(f"{scenario.path}: there are no arrivals; it needs flows, and a load or a rate")
    if arrival_count > MAX_SIMULATED_ARRIVALS:
        raise ConfigurationError(
            f"{scenario.path}: {arrival_count:,.0f} arrivals exceed the limit of {MAX_SIMULATED_ARRIVALS:,} for one "
            "simulation; lower rate or duration, or use compare_designs, which scales the load down"
        )


def simulate_design(
    scenario: Scenario,
    *,
    seed: int = 1,
    settings: Settings | None = None,
    send_probes: bool = False,
    probe_share: float | None = None,
    round_trip: float = EMULATOR_ROUND_TRIP_SECONDS,
    worker_count: int = 1,
) -> Result:
    """Run `scenario` once. `settings` replace the scenario's own, and their `scale` applies to the load too.

    Lag and staleness come from the model, unless `send_probes` or a `probe_share` asks for the probes of a live run.
    """
    settings = settings or build_emulator_settings(scenario, seed)
    sampling = None
    if send_probes or probe_share is not None:
        sampling = plan_probes(scenario, probe_share, scale=settings.scale)
    driver = SimulationDriver(Emulator(settings), round_trip)
    start_demand = estimate_start_demand(scenario)
    return run_simulation(driver, scenario, seed, sampling, settings.scale, worker_count, start_demand=start_demand)
