"""Finds whether a verdict depends on burst capacity or on the delays of scaling, by simulating other assumptions."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from harness.emulator.service import Emulator
from harness.emulator.settings import PLAUSIBLE_SCALING_DELAY_SECONDS, SCALING_DELAY_SETTINGS, Settings
from harness.measure.findings import Finding
from harness.results.run import Result
from harness.results.scaling import to_full_scale
from harness.results.thresholds import check_thresholds
from harness.scenario.model.scenario import Scenario
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.start_request import StartDemand
from harness.units import format_percentage

_NO_BURST, _SHORT_DELAYS, _LONG_DELAYS = "no burst", "short delays", "long delays"
# The size to which the simulations that follow a live run are scaled down, so that each takes a few seconds.
_MAX_ARRIVALS_AFTER_LIVE_RUN = 30_000
# Below this scale, chance delays partition splits and scaling steps.
_MIN_SCALE = 0.02

type _Outcome = tuple[Result, bool]
"""A result, and whether it passed."""


def _find_burst_resources(result: Result) -> list[str]:
    """Return the resources that consumed more than their provisioned capacity at some time."""
    if not result.timeline:
        return []
    # A peak that is shorter than an interval is higher than the interval's mean.
    peak_rate = Scenario.model_validate(result.resolved_scenario).load_profile.peak_rate * result.target.scale
    max_interval_rate = max(interval.arrivals / interval.seconds for interval in result.timeline)
    peak_factor = max(1.0, peak_rate / max_interval_rate) if max_interval_rate else 1.0
    resources = (
        resource
        for interval in result.timeline
        for resource, rates_by_direction in interval.capacity.items()
        for rates in rates_by_direction.values()
        if rates.provisioned and rates.consumed * peak_factor > rates.provisioned
    )
    return list(dict.fromkeys(resources))


def _can_delays_matter(result: Result) -> bool:
    is_stressed = result.throttling or result.drain_s or _find_burst_resources(result)
    has_scaled = any(change.cause == "auto_scaling" for change in result.capacity_changes)
    return bool(result.events or has_scaled or (is_stressed and result.resolved_scenario.get("auto_scaling")))


def list_variants(result: Result, is_passed: bool) -> dict[str, dict[str, float]]:
    """Return, by name, each set of emulator settings with which the verdict of `result` could differ."""
    variants: dict[str, dict[str, float]] = {}
    if not result.valid or result.stopped_early:
        return variants
    if is_passed and _find_burst_resources(result):
        variants[_NO_BURST] = {"burst_seconds": 0, "initial_burst_seconds": 0}
    if result.emulator and _can_delays_matter(result):
        for name, seconds in zip((_SHORT_DELAYS, _LONG_DELAYS), PLAUSIBLE_SCALING_DELAY_SECONDS, strict=True):
            variants[name] = dict.fromkeys(SCALING_DELAY_SETTINGS, seconds)
    return variants


def _describe_outcome(result: Result, is_passed: bool) -> str:
    if not result.valid:
        return f"is not valid ({result.problems[0]})"
    lost_share = sum(flow.failed for flow in result.flows.values()) / max(1, result.arrivals.started)
    loss_text = f"loses {format_percentage(lost_share)} of flows" if lost_share else "loses no flow"
    readers = result.readers.values()
    if failed_count := sum(reader.failed for reader in readers):
        read_count = sum(reader.finished_count for reader in readers)
        loss_text += f", while {format_percentage(failed_count / read_count)} of the readers' reads fail"
    return f"{'passes' if is_passed else 'fails'} and {loss_text}"


def _format_burst_resources(result: Result) -> str:
    return " and ".join(resource or "the table" for resource in _find_burst_resources(result))


def build_sensitivity_findings(result: Result, is_passed: bool, outcomes: Mapping[str, _Outcome]) -> list[Finding]:
    """Return the findings for `result`, given the outcome of each variant in `list_variants`."""
    findings = []
    if _NO_BURST in outcomes and not outcomes[_NO_BURST][1]:
        text = (
            f"This pass depends on the burst capacity of {_format_burst_resources(result)}, which AWS does not "
            f"guarantee: without it, the run {_describe_outcome(*outcomes[_NO_BURST])}."
        )
        findings.append(Finding("depends_on_burst", "warning", text))
    if _SHORT_DELAYS in outcomes:
        short, long = outcomes[_SHORT_DELAYS], outcomes[_LONG_DELAYS]
        min_seconds, max_seconds = PLAUSIBLE_SCALING_DELAY_SECONDS
        is_stable = short[1] == long[1] == is_passed
        text = (
            f"The verdict {'does not depend' if is_stable else 'depends'} on the delays of scaling, which AWS does not "
            f"publish: if the alarm and UpdateTable take {min_seconds} s each, the run {_describe_outcome(*short)}; at "
            f"{max_seconds} s each, it {_describe_outcome(*long)}."
        )
        if is_stable:
            findings.append(Finding("scaling_delays", "note", text))
        else:
            findings.append(Finding("depends_on_scaling_delays", "warning", text))
    return findings


def _iter_unsimulated_findings(result: Result, variants: Mapping[str, object]) -> Iterator[Finding]:
    """Yield what can be said of a run that no simulation reproduces."""
    if _NO_BURST in variants:
        text = (
            f"This pass may depend on burst capacity, which AWS does not guarantee: {_format_burst_resources(result)} "
            "consumed more than was provisioned."
        )
        yield Finding("depends_on_burst", "warning", text)
    if _SHORT_DELAYS in variants:
        text = (
            "The verdict may depend on the delays of scaling, which AWS does not publish; run again with other values "
            f"of the emulator's {' and '.join(SCALING_DELAY_SETTINGS)}."
        )
        yield Finding("depends_on_scaling_delays", "warning", text)


def _is_passed(result: Result, scenario: Scenario) -> bool:
    """Return True if `result` exceeds no threshold or goal or, if `scenario` has neither, was not throttled."""
    sections = [section for section in (scenario.thresholds, scenario.goals) if section]
    if not (sections and result.valid):
        return result.valid and not result.throttling
    result = replace(result, counters=to_full_scale(result).counters)
    checks = (check for section in sections for check in check_thresholds(result, scenario, section))
    return all(check.code != "limit_exceeded" for check in checks)


def add_sensitivity_findings(
    result: Result, scenario: Scenario, settings: Settings, start_demand: StartDemand | None, can_simulate: bool = True
) -> Result:
    """Return `result`, which is of a single run at full scale, with its findings on burst capacity and delays."""
    is_passed = _is_passed(result, scenario)
    if not (variants := list_variants(result, is_passed)):
        return result
    is_live = result.target.kind != "simulation"
    scale = min(1.0, _MAX_ARRIVALS_AFTER_LIVE_RUN / (scenario.load_profile.arrival_count or 1)) if is_live else 1.0

    def simulate_variant(overrides: Mapping[str, float]) -> _Outcome:
        driver = SimulationDriver(Emulator(replace(settings, scale=settings.scale * scale, **overrides)))
        variant_result = run_simulation(driver, scenario, result.seed, scale=scale, start_demand=start_demand)
        return variant_result, _is_passed(variant_result, scenario)

    # A scaled load would meet fewer transaction conflicts.
    is_scale_accurate = scale == 1 or (scale >= _MIN_SCALE and not result.writes.conflicted)
    if can_simulate and is_scale_accurate and (not is_live or simulate_variant({})[1] == is_passed):
        outcomes = {name: simulate_variant(overrides) for name, overrides in variants.items()}
        findings = build_sensitivity_findings(result, is_passed, outcomes)
    else:
        findings = list(_iter_unsimulated_findings(result, variants))
    notes = [*result.notes, *(finding.text for finding in findings)]
    return replace(result, findings=[*result.findings, *findings], notes=notes)
