"""The emulator's settings, from a scenario and from the options that all commands share."""

from collections.abc import Iterable, Mapping
from os import PathLike

from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.options import parse_path, validate_type

# `gsi-harness emulator` starts without numpy and pydantic.
lazy from harness.results.calibration import calibrate_lag_setting
lazy from harness.results.storage import load_result
lazy from harness.scenario.model.scenario import Scenario


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Return the value of each NAME=VALUE in `assignments`, by name."""
    settings = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise ConfigurationError(f"an emulator setting is NAME=VALUE, not {assignment!r}")
        settings[name] = value
    return settings


def merge_setting_overrides(
    settings: Mapping[str, object] | None, lag: str | None, calibration_path: str | PathLike[str] | None
) -> dict[str, object]:
    """Return `settings` with the lag that `lag` gives, or that the result at `calibration_path` measured."""
    validate_type("emulator", settings, Mapping | None, "a mapping of names to values")
    if lag == "":
        lag = None
    if lag is not None and calibration_path:
        raise ConfigurationError("give either --lag or --calibrate")
    if calibration_path:
        lag = calibrate_lag_setting(load_result(parse_path("calibrate", calibration_path)))
    overrides = {**(settings or {}), **({} if lag is None else {"lag": lag})}
    # As text, a value of any numeric type is read as it is on the command line.
    return {name: str(value) for name, value in overrides.items()}


def build_emulator_settings(scenario: Scenario, seed: int) -> Settings:
    return Settings(seed=seed).with_overrides(scenario.emulator)
