"""Checks a result against thresholds or goals."""

from collections.abc import Iterator
from dataclasses import replace

from harness.dynamodb.prices import is_on_demand
from harness.errors import ExitCode
from harness.measure.estimates import LagEstimate, get_stale_read_bounds
from harness.results.checks import (
    MIN_EXPECTED_EVENTS,
    SCALE_SUGGESTION,
    Measurement,
    UnmeasuredReason,
    build_check,
    build_share_measurement,
    get_dropped_share,
    get_required_sample_count,
)
from harness.results.flow_limits import iter_flow_measurements
from harness.results.notes import describe_lost_samples, get_ineffective_share, is_capacity_reported
from harness.results.run import Result, RunMeasurements, ThresholdCheck
from harness.scenario.flow_analysis import has_write_steps
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import Thresholds
from harness.units import QUANTILES, format_lag, format_percentage


def _get_incomplete_run_reason(result: RunMeasurements, is_valid: bool) -> UnmeasuredReason | None:
    if not is_valid:
        return "invalid_run", "the run is not valid"
    if result.stopped_early:
        return "stopped_early", "the load was stopped early; run it to its end"
    if unfinished_count := result.unfinished_flow_count:
        return "unfinished_flows", f"{unfinished_count:,} flows did not finish; let the run last until they do"
    return None


def _get_sample_size_reason(result: RunMeasurements, name: str, tail_share: float) -> UnmeasuredReason | None:
    """Return why the index `name` has too few samples for a limit that `tail_share` of writes may exceed, or None."""
    index = result.indexes[name]
    sample_count = sum(index.immediate.values())
    is_model = result.lag_source == "model"
    probe_share = result.probe_share if index.probe_share is None else index.probe_share
    is_fully_sampled = result.target.scale == 1 and (is_model or probe_share == 1)
    if is_model:
        suggestion = SCALE_SUGGESTION
    elif probe_share < result.probe_share:
        suggestion = "its read capacity limits the probes; provision more, run longer, or give --probe-share"
    else:
        suggestion = "raise --probe-share or run longer"
    if not sample_count:
        if is_fully_sampled or (not is_model and index.hot_keys == [] and not index.consumed.write and probe_share):
            return "no_samples", f"no write changed {name}; write its key attributes, or limit only the other indexes"
        return "no_samples", f"no write to {name} was sampled; {suggestion}"
    required_count = get_required_sample_count(tail_share)
    if sample_count < required_count and not is_fully_sampled:
        return "too_few_samples", f"it needs {required_count:,} samples and has {sample_count:,}; {suggestion}"
    return None


def _iter_index_measurements(result: RunMeasurements, name: str, thresholds: Thresholds) -> Iterator[Measurement]:
    index = result.indexes[name]
    index_counters = result.counts.get_index_counters(name)
    index_thresholds = thresholds.indexes.get(name, thresholds)
    stale_limit = index_thresholds.stale_read_rate
    if stale_limit is None:
        stale_limit = thresholds.stale_read_rate
    lag_limits = thresholds.lag | index_thresholds.lag
    if stale_limit is None and not lag_limits:
        return
    estimate = None
    if result.lag_source == "probes" and any(index_counters.immediate.values()):
        estimate = LagEstimate.from_probes(index_counters)
        estimate = replace(estimate, false_fresh_share=estimate.false_fresh_share + get_dropped_share(result))

    if stale_limit is not None:
        yield Measurement(
            "stale_read_rate",
            f"{name} stale-read rate",
            stale_limit,
            index.stale_read_rate,
            format_percentage,
            name,
            interval=index.stale_read_interval,
            bounds=get_stale_read_bounds(index_counters, estimate.false_fresh_share) if estimate else None,
            lost_samples_text=describe_lost_samples(index_counters, is_stale_read_rate=True),
            reason=_get_sample_size_reason(result, name, stale_limit),
        )
    for quantile, seconds in lag_limits.items():
        probability = QUANTILES[quantile]
        bounds_ms = None
        if estimate:
            bounds_ms = estimate.get_best_case(probability) * 1000, estimate.get_worst_case(probability) * 1000
        yield Measurement(
            "lag",
            f"{name} {quantile} lag",
            seconds * 1000,
            index.lag_ms[quantile],
            lambda milliseconds: format_lag(milliseconds, index.lag_resolution_ms),
            name,
            interval=index.lag_interval_ms.get(quantile),
            bounds=bounds_ms,
            lost_samples_text=describe_lost_samples(index_counters),
            reason=_get_sample_size_reason(result, name, 1 - probability),
        )


def count_reads(result: RunMeasurements, name: str) -> tuple[int, int]:
    """Return how many reads the reader, flow or Python user `name` made, and how many of them failed."""
    if reader := result.readers.get(name):
        return reader.completed + reader.failed, reader.failed
    activity_counters = result.counts.activities[name]
    return activity_counters.reads, activity_counters.failed_reads


def _iter_served_measurements(result: RunMeasurements, scenario: Scenario, limit: float) -> Iterator[Measurement]:
    reader_names = [name for name, reader in scenario.readers.items() if reader.count_reads(result.seconds)]
    # A result that was saved without read counts still shows which flows consumed read capacity.
    other_names = {name for name, flow in result.flows.items() if flow.consumed.read}
    for name, activity_counters in result.counts.activities.items():
        if activity_counters.reads and name not in scenario.readers:
            other_names.add(name)
    dropped_reads = result.counts.arrivals.get("reads_dropped", 0)
    for name in (*reader_names, *sorted(other_names)):
        read_count, failed_count = count_reads(result, name)
        if name in reader_names:
            dropped_share = dropped_reads / max(1, read_count + dropped_reads)
        else:
            dropped_share = get_dropped_share(result)
        value = 1 - failed_count / read_count if read_count else None
        yield build_share_measurement("served_share", f"served share of {name}", name, limit, value, dropped_share)


def _iter_write_measurements(result: RunMeasurements, thresholds: Thresholds) -> Iterator[Measurement]:
    if (limit := thresholds.accepted_share) is not None:
        value = result.writes.accepted_share
        yield build_share_measurement("accepted_share", "accepted share", None, limit, value, get_dropped_share(result))
    for name in result.indexes:
        yield from _iter_index_measurements(result, name, thresholds)


def _get_cost_measurement(result: RunMeasurements, scenario: Scenario, limit: float) -> Measurement:
    value = result.cost.per_million_arrivals
    reason: UnmeasuredReason | None = None
    if is_on_demand(scenario.table.to_definition()) and not is_capacity_reported(result):
        reason = "no_samples", "the target does not report all consumed capacity; run on the emulator or on AWS"
    elif value is None:
        reason = "no_samples", "no arrival of a flow was started; it applies only to a scenario's flows"
    return Measurement("cost_per_million", "cost per million arrivals", limit, value, "${:.2f}".format, reason=reason)


def _get_counter_measurement(result: RunMeasurements, name: str, limit: int) -> Measurement:
    reason: UnmeasuredReason | None = None
    if (scale := result.target.scale) < 1 and limit * scale < MIN_EXPECTED_EVENTS:
        text = f"a scale of {scale:g} can miss so few events; give --scale 1, with a shorter --time"
        reason = "too_few_samples", text
    return Measurement("counter", name, limit, result.counters.get(name, 0), "{:,.0f}".format, name, reason=reason)


def _iter_measurements(result: RunMeasurements, scenario: Scenario, thresholds: Thresholds) -> Iterator[Measurement]:
    is_read_only = bool(scenario.flows) and not (result.writes.attempted or has_write_steps(scenario))
    ineffective_reason: UnmeasuredReason | None = None
    if (share := get_ineffective_share(result)) > thresholds.ineffective_share:
        text = (
            f"{format_percentage(share)} of writes were rejected or changed nothing; write more distinct items, or "
            "raise ineffective_share if that is intended"
        )
        ineffective_reason = "ineffective_writes", text
    if not is_read_only:
        for measurement in _iter_write_measurements(result, thresholds):
            yield replace(measurement, reason=ineffective_reason or measurement.reason)
    for measurement in iter_flow_measurements(result, scenario, thresholds):
        yield replace(measurement, reason=measurement.reason or ineffective_reason)
    if thresholds.served_share is not None:
        yield from _iter_served_measurements(result, scenario, thresholds.served_share)
    if thresholds.cost_per_million is not None:
        measurement = _get_cost_measurement(result, scenario, thresholds.cost_per_million)
        yield replace(measurement, reason=ineffective_reason or measurement.reason)
    for name, limit in thresholds.counters.items():
        yield _get_counter_measurement(result, name, limit)


def check_measurements(
    result: RunMeasurements, scenario: Scenario, thresholds: Thresholds, *, is_valid: bool
) -> list[ThresholdCheck]:
    """Return one check for each limit that applies. Limits on writes and indexes do not apply to a read-only load."""
    run_reason = _get_incomplete_run_reason(result, is_valid)
    return [build_check(measurement, run_reason) for measurement in _iter_measurements(result, scenario, thresholds)]


def check_thresholds(result: Result, scenario: Scenario, thresholds: Thresholds) -> list[ThresholdCheck]:
    """Return the checks of a complete `result` against `thresholds`, which may differ from the scenario's own."""
    return check_measurements(result, scenario, thresholds, is_valid=result.valid)


def get_exit_code(result: Result) -> ExitCode:
    if not result.valid:
        return ExitCode.INVALID_RUN
    return ExitCode.OK if all(check.held for check in result.thresholds) else ExitCode.THRESHOLD_FAILED
