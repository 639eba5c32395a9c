"""Chooses the factor by which a simulation scales a large load and its limits down."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from harness.comparison.candidates import has_sweeper, reads_all_pages
from harness.comparison.demand import CapacityDemand
from harness.comparison.max_rate import MIN_BUCKET_REQUESTS, MaxRateEstimate
from harness.comparison.resolution import compute_min_capacity_scale, compute_min_split_scale
from harness.emulator.model.partitions import WRITE
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.measure.findings import Finding
from harness.scenario.flow_analysis import find_steps
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import KeyedSpec, ReadStep, WriteStep
from harness.simulation.driver import MAX_SIMULATED_ARRIVALS
from harness.simulation.emulator_settings import build_emulator_settings

# Bounds on the number of arrivals in one simulated run.
_MIN_ARRIVALS = 1500
_MIN_ARRIVALS_TO_FILL_PAGES = 10_000
_MIN_ARRIVALS_IF_STATEFUL = 100_000
_MAX_ARRIVALS_FOR_LOW_CAPACITY = 60_000
_MAX_ARRIVALS_FOR_SPLITS = 150_000
_DEFAULT_MAX_ARRIVALS = 300_000
_SCALE_STEP = 4

_FULL_PAGE_RATIO = 0.9
_MIN_BUFFERED_WRITES = 10
_BUCKET_SHARE_OF_PEAK = 0.015
_MAX_USEFUL_SCALE = 0.5


@dataclass(frozen=True)
class SimulationScale:
    factor: float = 1.0
    bucket_seconds: float | None = None
    """Above the emulator's setting, if scaled token buckets would otherwise cause spurious throttles."""
    findings: tuple[Finding, ...] = ()
    min_accurate_factor: float = 0.0
    """Below it, token buckets and the index buffer hold so few requests that arrival jitter causes throttles."""
    stretches_transactions: bool = False
    """Whether `transaction_seconds` is divided by `factor`, to keep the conflicts of the full load."""
    design_findings: tuple[Finding, ...] = ()
    """Warnings about one design. `findings` concern the whole comparison."""


def _iter_distortions(scenario: Scenario, demand: CapacityDemand) -> Iterator[str]:
    """Yield each reason, other than capacity, why an arrival's outcome depends on the number of other arrivals."""
    if find_steps(scenario, ReadStep) or any(write.condition for write in find_steps(scenario, WriteStep)):
        yield "flows read or test what other arrivals wrote"
    if demand.has_overwrites or scenario.duplicates or any(step.key for step in find_steps(scenario, KeyedSpec)):
        yield "arrivals share items"
    if scenario.preload:
        yield "the table is preloaded"
    if any(reader.query and reads_all_pages(reader) for reader in scenario.readers.values()):
        yield "a reader pages through all that a key holds"


def _has_partial_pages(scenario: Scenario, demand: CapacityDemand) -> bool:
    """Return True if a reader's pages are not full, so that its cost depends on the size of the table."""
    for name, sample in demand.readers.items():
        read = scenario.readers[name].query or scenario.readers[name].scan
        assert read
        # Fetches from the table are requests too, but scan nothing.
        page_count = max(1, sample.requests - sample.completed * read.fetch)
        if sample.scanned < _FULL_PAGE_RATIO * page_count * (read.limit or inf):
            return True
    return False


def _compute_min_buffer_scale(rate_estimates: Sequence[MaxRateEstimate], settings: Settings) -> float:
    """Return the smallest factor at which the index buffer holds _MIN_BUFFERED_WRITES of the largest typical write."""
    write_charges = (
        usage.typical_charge
        for estimate in rate_estimates
        for (_, direction), usage in estimate.demand.per_arrival.items()
        if direction == WRITE
    )
    return _MIN_BUFFERED_WRITES * max(write_charges, default=1) / (settings.index_buffer_units * settings.scale)


def _limit_factor(factor: float, max_factor: float) -> float:
    """Return `factor` to two significant digits: 1 if it would save little time, but at most `max_factor`."""
    if factor > _MAX_USEFUL_SCALE:
        factor = 1.0
    return float(f"{min(factor, max_factor):.2g}")


def choose_scale(
    designs: Sequence[tuple[Scenario, MaxRateEstimate]], requested_factor: float | None = None
) -> SimulationScale:
    """Return one scale for `designs`, which have the same load. Raise ConfigurationError if a run would be too large.

    `min_accurate_scale` is the smallest factor at which each busy token bucket holds MIN_BUCKET_REQUESTS requests and
    the index buffer _MIN_BUFFERED_WRITES writes. Below it, arrival jitter causes spurious throttles.
    """
    scenario = designs[0][0]
    rate_estimates = [estimate for _, estimate in designs]
    profile = scenario.load_profile
    settings = build_emulator_settings(scenario, 0)
    peak_start, peak_end = profile.find_peak_period()
    request_rate = min(estimate.get_min_request_rate(profile.peak_rate) for estimate in rate_estimates)
    max_bucket_seconds = max(settings.bucket_seconds, _BUCKET_SHARE_OF_PEAK * (peak_end - peak_start))
    min_bucket_scale = MIN_BUCKET_REQUESTS / (request_rate * max_bucket_seconds)
    min_accurate_scale = min(1.0, max(_compute_min_buffer_scale(rate_estimates, settings), min_bucket_scale))

    reasons = (reason for design, estimate in designs for reason in _iter_distortions(design, estimate.demand))
    distortions = list(dict.fromkeys(reasons))
    min_arrivals = _MIN_ARRIVALS_IF_STATEFUL if distortions else _MIN_ARRIVALS
    if any(_has_partial_pages(design, estimate.demand) for design, estimate in designs):
        distortions.append("a reader's pages fill up as the table grows")
        min_arrivals = max(min_arrivals, _MIN_ARRIVALS_TO_FILL_PAGES)

    min_factor = max(min_accurate_scale, min_arrivals / profile.arrival_count)
    max_factor = max(_DEFAULT_MAX_ARRIVALS / profile.arrival_count, min_accurate_scale / 2)
    factor = requested_factor or _limit_factor(min_factor, max_factor)
    arrival_count = profile.arrival_count * factor
    if arrival_count > MAX_SIMULATED_ARRIVALS:
        raise ConfigurationError(
            f"at a scale of {factor:g} one run has {arrival_count:,.0f} arrivals, and at most "
            f"{MAX_SIMULATED_ARRIVALS:,} can be simulated; shorten --time, or give a smaller --scale"
        )
    if factor == 1:
        return SimulationScale()

    required_bucket_seconds = min(MIN_BUCKET_REQUESTS / request_rate, settings.bucket_seconds) / factor
    bucket_seconds = max(settings.bucket_seconds, min(required_bucket_seconds, max_bucket_seconds))
    text = f"Load and limits were scaled by a factor of {factor:g}; every metric is given at full scale."
    findings = [Finding("scaled", "note", text)]
    if bucket_seconds > 1.1 * settings.bucket_seconds:
        text = (
            f"Scaled limits would cause spurious throttles, so each keeps {bucket_seconds:.0f} s of unused capacity. "
            "The first throttle can come later than it would at full scale, with fewer flows lost."
        )
        findings.append(Finding("deepened_buckets", "note", text))
    if factor < 0.9 * min_accurate_scale:
        text = (
            f"Below a scale of {min_accurate_scale:.2g}, arrival jitter adds throttles and lag to designs near their "
            "limits."
        )
        findings.append(Finding("scale_too_small", "warning", text))
    if distortions:
        text = f"Scaling can distort counters and read costs here, because {' and '.join(distortions)}; try --scale 1."
        findings.append(Finding("scale_distorts", "warning", text))
    return SimulationScale(factor, bucket_seconds, tuple(findings), 0.9 * min_accurate_scale)


def choose_design_scale(
    scenario: Scenario, rate_estimate: MaxRateEstimate, shared_scale: SimulationScale, *, is_fixed: bool
) -> SimulationScale:
    """Return `shared_scale` adapted to one design's conflicts, capacity and splits. `is_fixed` keeps its factor."""
    arrival_count = scenario.load_profile.arrival_count
    capacity_factor = compute_min_capacity_scale(scenario, rate_estimate)
    split_factor = compute_min_split_scale(scenario, rate_estimate)
    scale = shared_scale
    if not is_fixed:
        factor = _limit_factor(capacity_factor, _MAX_ARRIVALS_FOR_LOW_CAPACITY / arrival_count)
        # Unlike scaling steps, splits gain little from a factor that falls short.
        if split_factor * arrival_count <= _MAX_ARRIVALS_FOR_SPLITS:
            factor = max(factor, _limit_factor(split_factor, 1))
        if (rate_estimate.has_contention or has_sweeper(scenario)) and arrival_count <= _DEFAULT_MAX_ARRIVALS:
            factor = 1.0
        if factor > scale.factor:
            scale = choose_scale([(scenario, rate_estimate)], factor)
    if scale.factor == 1:
        return scale
    design_findings = []
    if scale.factor < 0.9 * capacity_factor:
        text = (
            f"At a scale of {scale.factor:g} its lowest capacity serves few requests a minute, so the first throttles "
            f"and scaling steps are imprecise. They need a scale of {capacity_factor:.2g}."
        )
        design_findings.append(Finding("capacity_unresolved", "warning", text))
    if scale.factor < 0.9 * split_factor:
        text = (
            f"At a scale of {scale.factor:g} chance can delay the splits of its hot partitions, which overstates "
            f"throttles and lost flows. Splits need a scale of {split_factor:.2g}."
        )
        design_findings.append(Finding("splits_unresolved", "warning", text))
    if has_sweeper(scenario):
        text = (
            f"At a scale of {scale.factor:g} its `each` steps get fewer items at the same speed, so a sweep that would "
            "fall behind may keep up; give --scale 1, with a shorter --time."
        )
        design_findings.append(Finding("sweeper_scaled", "warning", text))
    return replace(scale, stretches_transactions=rate_estimate.has_contention, design_findings=tuple(design_findings))


def choose_larger_scale(
    scenario: Scenario, rate_estimate: MaxRateEstimate, scale: SimulationScale
) -> SimulationScale | None:
    """Return the scale for another run of one design, or None if a larger run would take too long."""
    min_factor = max(_SCALE_STEP * scale.factor, scale.min_accurate_factor / 0.9)
    factor = _limit_factor(min_factor, _DEFAULT_MAX_ARRIVALS / scenario.load_profile.arrival_count)
    if factor < min(1.0, 1.5 * scale.factor):
        return None
    return choose_design_scale(
        scenario, rate_estimate, choose_scale([(scenario, rate_estimate)], factor), is_fixed=True
    )
