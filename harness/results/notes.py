"""Finds the warnings and notes of a run. Neither makes the run invalid."""

from collections.abc import Iterator

from harness.measure.counters import AMBIGUOUS_READS, INSPECTED_WRITES, UNCHANGED_WRITES, IndexCounters, ProbeOutcome
from harness.measure.findings import Finding
from harness.results.run import RunMeasurements
from harness.results.validity import describe_errors, has_too_many_errors
from harness.scenario.flow_analysis import has_write_steps
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import Thresholds
from harness.scenario.model.values import iter_value_specs
from harness.units import format_percentage

_MIN_INSPECTED_WRITES = 10
_LOST_SHARE_THRESHOLD = 0.01

_REVERTED_WRITE_MESSAGE = (
    "a write undid another before any query showed the state between them; spread the writes over more items or "
    "more time, or project an attribute that changes with every write"
)
_LOST_SAMPLE_MESSAGES = {
    ProbeOutcome.REVERTED: _REVERTED_WRITE_MESSAGE,
    ProbeOutcome.PAGE_TRUNCATED: (
        "an index key has more entries than probes.read_budget, and the endpoint failed the check of paging among "
        "equal keys; raise probes.read_budget, or use another endpoint"
    ),
    ProbeOutcome.OVER_BUDGET: (
        "the probes had used their share of the read capacity; provision more, or give --probe-share"
    ),
    ProbeOutcome.READ_FAILED: "their reads were throttled or failed; add read capacity, or lower --probe-share",
    ProbeOutcome.SKIPPED: "too many were waiting at once; lower --probe-share",
    ProbeOutcome.CANCELLED: "the run ended first, or an event dropped the index",
    ProbeOutcome.TIMED_OUT: "they timed out; raise probes.timeout",
}


def count_lost_samples(index_counters: IndexCounters) -> int:
    """Return the number of probes that were right-censored for a reason other than the timeout."""
    return sum(
        index_counters.probes.get(outcome, 0)
        for outcome in _LOST_SAMPLE_MESSAGES
        if outcome is not ProbeOutcome.TIMED_OUT
    )


def describe_lost_samples(index_counters: IndexCounters, is_stale_read_rate: bool = False) -> str:
    """Return the main reason why samples are missing or imprecise, and what to change."""
    probe_counts = index_counters.probes
    read_count = max(1, sum(index_counters.immediate.values()))
    inconclusive_count = index_counters.immediate.get("inconclusive", 0)
    ambiguous_count = probe_counts.get(AMBIGUOUS_READS, 0)
    censored_counts = {outcome: probe_counts.get(outcome, 0) for outcome in _LOST_SAMPLE_MESSAGES}
    outcome, outcome_count = max(censored_counts.items(), key=lambda pair: pair[1])
    if not is_stale_read_rate and outcome_count:
        share_text = format_percentage(sum(censored_counts.values()) / read_count)
        return f"{share_text} of probes never saw their write, because {_LOST_SAMPLE_MESSAGES[outcome]}"
    if probe_counts.get("reversed", 0) > max(1, inconclusive_count / 10):
        return "writes that one query saw were missing from a later one, so a replica lags by an unknown time"
    if not inconclusive_count:
        return (
            "items are rewritten so often that a probe may take an old state for a new one; write more distinct items"
        )
    if 2 * ambiguous_count >= inconclusive_count:
        cause = _REVERTED_WRITE_MESSAGE
    elif 2 * outcome_count >= inconclusive_count and outcome is not ProbeOutcome.TIMED_OUT:
        cause = _LOST_SAMPLE_MESSAGES[outcome]
    else:
        cause = "they were throttled, failed or were sent late; add read capacity or workers, or lower --probe-share"
    return f"{format_percentage(inconclusive_count / read_count)} of immediate reads were inconclusive, because {cause}"


def _get_ineffective_shares(result: RunMeasurements) -> tuple[float, float]:
    """Return the rejected share and the unchanged share of the writes that were accepted or rejected."""
    writes, counts = result.writes, result.counts.writes
    rejected_share = writes.rejected / max(1, writes.rejected + writes.accepted)
    inspected_count = counts.get(INSPECTED_WRITES, 0)
    if not result.indexes or inspected_count < _MIN_INSPECTED_WRITES:
        return rejected_share, 0.0
    return rejected_share, (1 - rejected_share) * counts.get(UNCHANGED_WRITES, 0) / inspected_count


def get_ineffective_share(result: RunMeasurements) -> float:
    return sum(_get_ineffective_shares(result))


def is_capacity_reported(result: RunMeasurements) -> bool:
    """Return whether the target reported consumed WCU for every resource that was written."""
    resources = [
        (result.table, result.writes.accepted),
        *((index, index.hot_keys) for index in result.indexes.values()),
    ]
    return all(resource.consumed.write for resource, was_written in resources if was_written)


def find_guessed_values(*scenarios: Scenario) -> Iterator[Finding]:
    names = dict.fromkeys(name for scenario in scenarios for name, spec in iter_value_specs(scenario) if spec.guessed)
    if names:
        text = f"These values are guesses, and decide which keys are hot: {', '.join(names)}."
        yield Finding("guessed_values", "warning", text)


def _find_ineffective_writes(result: RunMeasurements, scenario: Scenario) -> Iterator[Finding]:
    rejected_share, unchanged_share = _get_ineffective_shares(result)
    limits = [section.ineffective_share for section in (scenario.thresholds, scenario.goals) if section]
    if rejected_share + unchanged_share > min(limits, default=Thresholds().ineffective_share):
        shares = {"change nothing": unchanged_share, "are rejected by their conditions": rejected_share}
        summary = " and ".join(
            f"{format_percentage(share)} of writes {description}" for description, share in shares.items() if share
        )
        target = "the indexes are" if result.indexes else "the table is"
        text = f"{summary}, so {target} not exercised at the stated rate. Write more distinct items or values."
        yield Finding("ineffective_writes", "warning", text)


def _iter_index_findings(result: RunMeasurements, scenario: Scenario, name: str) -> Iterator[Finding]:
    index = result.indexes[name]
    index_counters = result.counts.get_index_counters(name)
    sample_count = sum(index.immediate.values())

    def build_warning(code: str, text: str) -> Finding:
        return Finding(code, "warning", f"{name}: {text}.", name)

    def build_note(code: str, text: str) -> Finding:
        return Finding(code, "note", f"{name}: {text}.", name)

    if name not in scenario.index_names:
        yield build_warning("unknown_index", "this index appeared during the run, so its lag is not measured")
        return
    if name in result.unbuilt_index_names:
        yield build_warning("index_not_built", "the run ended before it was built, so its lag is not measured")
        return
    if sample_count and (index.lag_ms["p99"] is None or index.lost_samples > _LOST_SHARE_THRESHOLD * sample_count):
        yield build_warning("lost_samples", describe_lost_samples(index_counters))
    elif sample_count and index.stale_read_rate is None:
        yield build_warning("inconclusive_reads", describe_lost_samples(index_counters, is_stale_read_rate=True))
    elif timeout_count := index.probes.get(ProbeOutcome.TIMED_OUT, 0):
        text = f"{timeout_count:,} probes timed out, and count as at least {scenario.probes.timeout:g} s"
        yield build_note("probe_timeouts", text)
    if throttled_count := result.counts.throttled_probes.get(name, 0):
        text = f"{throttled_count:,} of its throttled requests were probes, which take read capacity from readers"
        yield build_warning("throttled_probes", f"{text}; lower --probe-share")
    if index.probe_share is not None and index.probe_share < result.probe_share:
        text = f"only {format_percentage(index.probe_share)} of arrivals were probed, to spare read capacity"
        yield build_note("probe_share_limited", f"{text}; --probe-share overrides that")
    if non_monotonic_count := index.probes.get("reversed", 0):
        text = f"{non_monotonic_count:,} of {index.probes['rechecked']:,} repeated queries went from fresh to stale"
        yield build_note("non_monotonic_reads", text)
    if index.hot_keys and not index.consumed.write:
        text = "the target does not report its capacity, so capacity and cost leave it out"
        yield build_warning("capacity_not_reported", text)
    elif not index.consumed.write and not sample_count and (result.writes.attempted or has_write_steps(scenario)):
        text = "no write changed it; an item enters an index only with all its key attributes"
        yield build_warning("index_not_exercised", text)


def _iter_event_findings(result: RunMeasurements, scenario: Scenario) -> Iterator[Finding]:
    load_seconds = scenario.load_profile.seconds or result.seconds
    for outcome in result.events:
        if outcome.sent_at is None:
            text = f"The event at {outcome.at:g} s had not been accepted when the run ended."
            yield Finding("event_not_sent", "warning", text)
        elif outcome.completed_at is None or outcome.completed_at > load_seconds:
            text = f"The event at {outcome.at:g} s was not complete when the load ended; make the load longer"
            if result.emulator:
                delay_seconds = result.get_emulator_setting("update_table_seconds", 0)
                text += f", or lower the emulator's update_table_seconds, which is {delay_seconds:g}"
            yield Finding("event_incomplete", "warning", f"{text}.")


def find_idle_readers(scenario: Scenario) -> Iterator[Finding]:
    """Yield a warning for each reader whose stages have reads only after the load has ended."""
    seconds = scenario.load_profile.seconds
    for name, reader in scenario.readers.items():
        if seconds and reader.peak_rate and not reader.count_reads(seconds):
            text = f"The reader {name!r} reads nothing: its rate is 0 until the load has ended."
            yield Finding("idle_reader", "warning", text)


def iter_notes(result: RunMeasurements, scenario: Scenario, error_examples: dict[str, str]) -> Iterator[Finding]:
    yield from find_guessed_values(scenario)
    yield from _find_ineffective_writes(result, scenario)
    yield from _iter_event_findings(result, scenario)
    yield from find_idle_readers(scenario)
    if result.first_throttle_s is not None and not result.emulator and scenario.table.ProvisionedThroughput:
        text = "The table was new, so it had not saved the burst capacity that a table in production would have."
        yield Finding("new_table", "note", text)
    if unfinished_count := result.unfinished_flow_count:
        text = f"{unfinished_count:,} flows had not finished when the run ended, so their later steps are not counted."
        yield Finding("unfinished_flows", "warning", text)
    if result.requests.errors and not has_too_many_errors(result):
        yield Finding("failed_requests", "warning", describe_errors(result, error_examples))
    for name in result.indexes:
        yield from _iter_index_findings(result, scenario, name)
