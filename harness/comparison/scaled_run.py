"""Runs one simulation whose load and limits are scaled down by one factor."""

from msgspec.structs import replace

from harness.comparison.candidates import find_full_scan_readers
from harness.comparison.contention import run_with_stretched_transactions
from harness.comparison.scaling import SimulationScale
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.results.run import Result
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.emulator_settings import build_emulator_settings
from harness.simulation.start_request import StartDemand

_MIN_READ_COUNT = 10


def _scale_scenario(scenario: Scenario, factor: float) -> Scenario:
    """Return `scenario` prepared for an engine that multiplies its rates by `factor`.

    Reader rates are raised so that up to _MIN_READ_COUNT reads remain after scaling. The preload, which the engine
    does not scale, is scaled here if a reader scans the whole table.
    """
    if factor == 1:
        return scenario
    seconds = scenario.load_profile.seconds
    full_scan_readers = find_full_scan_readers(scenario)
    readers = {
        name: reader.with_scaled_rate(
            max(1, _MIN_READ_COUNT / max(_MIN_READ_COUNT, reader.count_reads(seconds)) / factor)
        )
        for name, reader in scenario.readers.items()
        if name not in full_scan_readers
    }
    preload = scenario.preload
    if preload and full_scan_readers:
        preload = preload.model_copy(update={"count": round(preload.count * factor)})
    return scenario.model_copy(update={"readers": scenario.readers | readers, "preload": preload})


def run_scaled_simulation(
    scenario: Scenario, seed: int, scale: SimulationScale, start_demand: StartDemand | None
) -> Result:
    """Simulate `scenario` at `scale`. The result has the counts of the scaled run, and the unscaled scenario."""

    def simulate(scaled_scenario: Scenario, scaled_settings: Settings) -> Result:
        driver = SimulationDriver(Emulator(scaled_settings))
        return run_simulation(driver, scaled_scenario, seed, scale=scale.factor, start_demand=start_demand)

    settings = build_emulator_settings(scenario, seed)
    bucket_seconds = scale.bucket_seconds or settings.bucket_seconds
    settings = replace(settings, scale=settings.scale * scale.factor, bucket_seconds=bucket_seconds)
    if scale.stretches_transactions:
        result = run_with_stretched_transactions(
            simulate, _scale_scenario(scenario, scale.factor), settings, scale.factor
        )
    else:
        result = simulate(_scale_scenario(scenario, scale.factor), settings)
    # A result omits some sections, such as the sample rows.
    resolved_scenario = {
        section: value for section, value in scenario.to_dict().items() if section in result.resolved_scenario
    }
    return replace(result, resolved_scenario=resolved_scenario)
