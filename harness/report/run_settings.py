"""Format the settings of a run or a comparison: its scenario, the emulator's lag and the command-line overrides."""

from collections import defaultdict

from harness.report.formatting import format_duration, join_truncated
from harness.report.scenario_text import format_rate_range, list_scenario_settings
from harness.results.comparison import Comparison
from harness.results.run import Result
from harness.scenario.model.scenario import Scenario

_OVERRIDES_LABEL = "Overrides"
_LAG_DESCRIPTIONS = {"published": "published (fitted to a measurement of AWS)"}


def _format_load(result: Result, scenario: Scenario) -> str:
    if not scenario.load:
        return "paced by the Python users, with no arrival rate"
    duration = format_duration(scenario.load_profile.seconds)
    rates = format_rate_range(scenario.load)
    return f"{rates} arrivals a second{', planned' if result.stopped_early else ''} for {duration}"


def _format_lag_setting(result: Result) -> str:
    assumptions = result.emulator.assumptions if result.emulator else []
    lag_setting: str = next((row["value"] for row in assumptions if row["name"] == "lag"), "")
    return _LAG_DESCRIPTIONS.get(lag_setting, lag_setting)


def _get_settings(result: Result) -> dict[str, str]:
    """Return the text of each setting by its label. It is empty if the run does not use the setting."""
    scenario = Scenario.model_validate(result.resolved_scenario)
    return {
        "Load": _format_load(result, scenario),
        **{label: join_truncated(phrases, "; ") for label, phrases in list_scenario_settings(scenario).items()},
        "Lag setting": _format_lag_setting(result),
        _OVERRIDES_LABEL: " ".join(result.overrides),
    }


def _format_settings(settings: dict[str, str]) -> str:
    return " ".join(f"{label}: {text}." for label, text in settings.items() if text)


def format_run_settings(result: Result) -> str:
    return _format_settings(_get_settings(result))


def format_comparison_settings(comparison: Comparison) -> str:
    """Format the settings of `comparison`. One that differs between designs is listed by design."""
    design_names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for design in comparison.designs:
        for label, text in _get_settings(design.result).items():
            design_names[label][text].append(design.name)

    def format_by_design(names_by_text: dict[str, list[str]]) -> str:
        if len(names_by_text) == 1:
            return next(iter(names_by_text))
        return "; ".join(f"{text or 'none'} for {', '.join(names)}" for text, names in names_by_text.items())

    settings = {label: format_by_design(names_by_text) for label, names_by_text in design_names.items()}
    if comparison.overrides:
        settings[_OVERRIDES_LABEL] = " ".join(comparison.overrides)
    return _format_settings(settings)
