"""Formats a comparison's verdict and advice, from the measured causes and their values."""

from collections.abc import Iterator, Mapping, Sequence

from harness.comparison.candidates import find_full_scan_readers
from harness.comparison.constraints import CapacityConstraint
from harness.comparison.contention import is_conflict_retried
from harness.comparison.max_rate import MaxRateEstimate
from harness.comparison.ranking import Ranking, compute_stored_share, score_accepted_share, score_max_rate
from harness.comparison.timing_advice import find_repartitioned_resources, iter_timing_advice
from harness.emulator.model.partitions import READ, WRITE
from harness.report.formatting import format_number
from harness.results.comparison import DesignMetrics
from harness.results.flow_limits import format_completed_share
from harness.scenario.model.scenario import Scenario
from harness.simulation.emulator_settings import build_emulator_settings
from harness.units import format_ms, format_percentage

_LOW_SEED_RATE_RATIO = 0.8
_MIN_SUSTAIN_PROBABILITY = 0.98
_WIDE_PROJECTION_UNITS = 1.5
_MAX_BOTTLENECKS = 3
_SIGNIFICANT_PROBE_SHARE = 0.25
_DEPENDENCY_TEMPLATES = {
    "depends_on_burst": " The pass of {} depends on burst capacity, which AWS does not guarantee.",
    "depends_on_scaling_delays": " The verdict on {} depends on the delays of scaling, which AWS does not publish.",
}
_REMEDIATION_BY_LIMIT_TYPE = {
    "provisioned": "provision more",
    "max_capacity": "raise the max_capacity of its auto scaling policy",
    "maximum": "raise that maximum",
    "quota": "ask AWS for a higher quota",
}


def join_names(names: Sequence[str]) -> str:
    """Return `names` as "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def format_arrival_rate(rate: float) -> str:
    return f"{rate:,.0f} arrivals a second" if rate >= 10 else f"{rate:.2g} arrivals a second"


def format_failures(design: DesignMetrics) -> str:
    """Return the problems of `design`, or else up to two of its failed checks, with measured ones first."""
    sorted_checks = sorted(design.checks, key=lambda check: not check.is_measured)
    failed_checks = [check.text for check in sorted_checks if not check.held]
    return "; ".join(design.problems or failed_checks[:2])


def _describe_bottleneck(constraint: CapacityConstraint, peak_rate: float, is_temporary: bool) -> str:
    """`is_temporary` is whether a split or on-demand growth ended the throttling of the constraint's resource."""
    limit = constraint.to_limit()
    required_units = constraint.compute_demand(peak_rate)
    capacity = constraint.capacity
    resource_name = limit.resource or "the table"

    def format_demand(subject: str, partition_count: int = 1) -> str:
        demand_text = f"{required_units * partition_count:,.0f} {limit.direction} units a second"
        return f"at the peak {subject} needs {demand_text}, and has {capacity * partition_count:,.0f}"

    if limit.kind != "partition":
        resource_text = format_demand(f"{resource_name} as a whole")
        return f"Insufficient capacity: {resource_text}; {_REMEDIATION_BY_LIMIT_TYPE[limit.kind]}."
    if not constraint.units_by_key:
        resource_text = format_demand(f"{resource_name} as a whole", constraint.partition_count)
        resource_text += f" ({capacity:,.0f} for each partition){' until they split' * is_temporary}"
        return f"Too few partitions: {resource_text}; raise its warm throughput{' before the peak' * is_temporary}."
    partition_text = format_demand(f"the partition of {resource_name} with {constraint.keys_text}")
    partition_text += " until it splits" * is_temporary
    if constraint.capacity_key[1] == READ:
        return f"Hot reads: {partition_text}; cache the result, or read smaller pages less often."
    if max(constraint.units_by_key.values()) * peak_rate > capacity:
        if is_temporary:
            return f"Hot key: {partition_text}. To avoid the wait for that split, spread the key over more shards."
        return f"Hot key: {partition_text}. More capacity cannot raise that limit; spread the key over more shards."
    return f"Shared partition: {partition_text}; more shards or more warm throughput would separate its keys."


def _iter_conflict_advice(design: DesignMetrics, scenario: Scenario, rate_estimate: MaxRateEstimate) -> Iterator[str]:
    if not design.conflict_share:
        return
    hold_text = format_ms(build_emulator_settings(scenario, 0).transaction_seconds * 1000)
    text = (
        f"Conflicts: concurrent writes need the same items, and a transaction is assumed to hold its items for "
        f"{hold_text}. More capacity cannot help."
    )
    for constraint in rate_estimate.constraints:
        if constraint.limit_type == "item":
            transaction_rate = constraint.compute_demand(scenario.load_profile.peak_rate)
            text = (
                f"Hot item: at the peak {format_number(transaction_rate)} transactions a second need the item with "
                f"{constraint.keys_text}, and each is assumed to hold it for {hold_text}. More capacity cannot help; "
                "shard the item, or write it outside the transaction."
            )
    if not is_conflict_retried(scenario.retry):
        text += " The SDKs do not retry conflicts; a retry policy without a preset does."
    yield text


def _iter_bottleneck_advice(design: DesignMetrics, rate_estimate: MaxRateEstimate, peak_rate: float) -> Iterator[str]:
    repartitioned_resources = find_repartitioned_resources(design.result)
    limiting_constraints = {
        constraint.capacity_key: constraint
        for constraint in reversed(rate_estimate.constraints)
        if constraint.max_rate < peak_rate and constraint.limit_type != "item"
    }
    bottlenecks = sorted(limiting_constraints.values(), key=lambda constraint: constraint.max_rate)
    for constraint in bottlenecks[:_MAX_BOTTLENECKS]:
        yield _describe_bottleneck(constraint, peak_rate, constraint.capacity_key[0] in repartitioned_resources)


def _format_max_rate(design: DesignMetrics, max_rate: float) -> str:
    """Format `max_rate`, the sustained rate of `design`, with the condition under which it holds."""
    text = format_arrival_rate(max_rate)
    if design.limit and design.limit.kind == "item":
        return f"at most {text}, with conflicts at lower rates too"
    changes = design.result.capacity_changes
    has_scaled_up = any(change.cause == "auto_scaling" and change.after > change.before for change in changes)
    if has_scaled_up or (design.limit and design.limit.kind == "max_capacity"):
        return f"{text} once auto scaling has caught up"
    if design.limit and design.limit.resource in find_repartitioned_resources(design.result):
        return f"{text} until partitions split"
    return text


def _iter_capacity_advice(design: DesignMetrics, rate_estimate: MaxRateEstimate, peak_rate: float) -> Iterator[str]:
    for name in design.indexes:
        usage = rate_estimate.demand.per_arrival.get((name, WRITE))
        if usage and usage.typical_charge >= _WIDE_PROJECTION_UNITS:
            yield (
                f"Wide projection: a write to {name} costs {usage.typical_charge:.2g} units, or {usage.units:.3g} for "
                "an arrival, over the whole index. An entry of up to 1 KB costs 1; project only what readers need."
            )
    if design.limit and design.max_rate is not None:
        yield f"It sustains {_format_max_rate(design, design.max_rate)}: {design.limit.text}."
        seed = min(rate_estimate.constraint_by_seed, key=rate_estimate.get_seed_rate)
        rate = rate_estimate.get_seed_rate(seed)
        if rate < _LOW_SEED_RATE_RATIO * rate_estimate.rate:
            limit = rate_estimate.constraint_by_seed[seed].to_limit()
            yield f"Uneven key placement: with seed {seed} it sustains only {rate:,.0f}: {limit.text}."
    probability = rate_estimate.get_sustain_probability(peak_rate)
    if 0 < probability < _MIN_SUSTAIN_PROBABILITY:
        yield f"Which keys share a partition is random, and {probability:.0%} of placements sustain the peak."


def _iter_read_advice(design: DesignMetrics, scenario: Scenario) -> Iterator[str]:
    for name in find_full_scan_readers(scenario):
        reader = design.readers[name]
        if reader.scanned is not None:
            interval_seconds = 1 / scenario.readers[name].peak_rate
            yield (
                f"{name!r} scans {reader.scanned:,.0f} items for {reader.read_units:,.0f} read units each time, even "
                f"on this run's small table, and sees a change up to {interval_seconds:.3g} s late. "
                "Its cost grows with the table, so it ranks below other designs that pass."
            )
    for cause in design.result.causes:
        resource = design.result.indexes.get(cause.resource, design.result.table)
        probe_units = resource.probe_consumed.read
        load_units = resource.consumed.read
        if cause.kind == "hot_reads" and probe_units > _SIGNIFICANT_PROBE_SHARE * (probe_units + load_units):
            share = format_percentage(probe_units / (probe_units + load_units))
            yield f"Probes took {share} of the read units of {cause.resource or 'the table'}; lower probes.share."


def build_design_advice(design: DesignMetrics, scenario: Scenario, rate_estimate: MaxRateEstimate) -> list[str]:
    """Return sentences on what limits `design`, starting with the main cause of its throttles or lag."""
    # The text of a hot_reads cause has the counts of the scaled run, so the share of failed reads replaces it.
    causes = [cause.text for cause in design.result.causes if cause.kind not in ("none", "hot_reads")]
    advice = [
        *causes[:1],
        *iter_timing_advice(design, scenario, rate_estimate),
        *_iter_conflict_advice(design, scenario, rate_estimate),
    ]
    if (stored_share := compute_stored_share(design)) is not None:
        share_text = format_percentage(stored_share)
        text = f"Every attempt counts in the accepted share; with retries, {share_text} of writes were stored."
        if any(check.metric == "accepted_share" and not check.held for check in design.checks):
            text += " To judge a design that retries, set the goals completed_share and flow_latency in its place."
        advice.append(text)
    for name, reader in design.readers.items():
        if reader.served_share is not None and reader.served_share < 1:
            advice.append(
                f"{format_percentage(1 - reader.served_share)} of the reads of {name!r} were throttled or failed."
            )
    for check in design.checks:
        if check.metric == "counter" and check.code == "limit_exceeded" and check.name in design.counters:
            count = design.counters[check.name]
            advice.append(f"{check.name!r} comes to {count:,.0f} in a run, against a goal of {check.limit:,.0f}.")
    peak_rate = scenario.load_profile.peak_rate
    advice += _iter_bottleneck_advice(design, rate_estimate, peak_rate)
    advice += _iter_capacity_advice(design, rate_estimate, peak_rate)
    return [*advice, *causes[1:], *_iter_read_advice(design, scenario)]


def _format_key_metrics(design: DesignMetrics) -> str:
    clauses = []
    if design.completed_share is not None and any(check.metric == "completed_share" for check in design.checks):
        clauses.append(f"completes {format_completed_share(design.completed_share)} of flows")
    elif design.accepted_share is not None:
        clauses.append(f"accepts {format_percentage(design.accepted_share)} of writes")
    if design.max_rate is not None:
        clauses.append(f"sustains {_format_max_rate(design, design.max_rate)}")
    if design.cost_per_million is not None:
        clauses.append(f"costs ${design.cost_per_million:,.2f} per million arrivals")
    return f"{design.name} {join_names(clauses or ['has no metrics'])}"


def _format_dependencies(designs: Sequence[DesignMetrics]) -> str:
    """Return a sentence for each assumption on which the verdict of some of `designs` depends."""
    text = ""
    for code, template in _DEPENDENCY_TEMPLATES.items():
        if names := [design.name for design in designs if any(finding.code == code for finding in design.findings)]:
            text += template.format(join_names(names))
    return text


def format_verdict(ranking: Ranking, peak_rate: float) -> str:
    """Return a few sentences on whether the best design meets the goals at `peak_rate`, and on what that depends."""
    return _format_outcome(ranking, peak_rate) + _format_dependencies(ranking.designs)


def _format_outcome(ranking: Ranking, peak_rate: float) -> str:
    designs = ranking.designs
    best = designs[0]
    goals_text = f"the goals at a peak of {format_arrival_rate(peak_rate)}"
    if not best.valid:
        return f"No run can be trusted: {format_failures(best)}."
    if not best.passed:
        if len(designs) == 1:
            return f"{best.name} does not meet {goals_text}: {format_failures(best)}."
        return f"No design meets {goals_text}. {best.name} ranks first, but {format_failures(best)}."
    passed_count = sum(design.passed for design in designs)
    if tied_names := ranking.get_ties(best.name):
        first_sentence = f"{join_names([best.name, *tied_names])} tie for first place and meet {goals_text}"
    elif passed_count > 1:
        first_sentence = f"{best.name} is the best of the {passed_count} designs that meet {goals_text}"
    else:
        first_sentence = f"{'Only ' if len(designs) > 1 else ''}{best.name} meets {goals_text}"
    verdict = f"{first_sentence}. {_format_key_metrics(best)}."
    if best.max_rate is not None and best.max_rate < peak_rate:
        if best.conflict_share or find_repartitioned_resources(best.result):
            verdict += " It passes only because the goals allow the attempts that fail at this peak."
        elif any(finding.code == "depends_on_burst" for finding in best.findings):
            verdict += " It cannot sustain this peak."
        else:
            verdict += " It passes only through buffers, burst capacity or key placement, and cannot sustain this peak."
    return verdict


def _fails_without_improvement(design: DesignMetrics, baseline: DesignMetrics) -> bool:
    scores = [(criterion(design), criterion(baseline)) for criterion in (score_accepted_share, score_max_rate)]
    return not design.passed and all(
        score.is_tied_with(baseline_score) or score.value > baseline_score.value for score, baseline_score in scores
    )


def _describe_hot_key(design: DesignMetrics) -> str | None:
    for cause in design.result.causes:
        if cause.kind == "hot_key":
            hottest_key = design.result.indexes[cause.resource].hot_keys[0]
            return f"{design.name} sends {hottest_key.share:.0%} of the writes of {cause.resource} to {hottest_key.key}"
    return None


def _iter_ineffective_design_advice(designs: Sequence[DesignMetrics], baseline: DesignMetrics) -> Iterator[str]:
    """Yield a sentence on the designs that have a hot key as `baseline` does, and do not improve on it."""
    if not _describe_hot_key(baseline):
        return
    ineffective_designs = [
        design
        for design in designs
        if design.name != baseline.name and _fails_without_improvement(design, baseline) and _describe_hot_key(design)
    ]
    if ineffective_designs:
        names_text = join_names([design.name for design in ineffective_designs])
        max_rate_text = format_arrival_rate(max(design.max_rate or 0 for design in ineffective_designs))
        hot_keys_text = "; ".join(str(_describe_hot_key(design)) for design in ineffective_designs)
        yield (
            f"{names_text} did no better than {baseline.name}, sustaining at most {max_rate_text}, "
            f"because one key stays hot: {hot_keys_text}."
        )


def build_overall_advice(
    ranking: Ranking, baseline: DesignMetrics, advice_by_design: Mapping[str, list[str]]
) -> list[str]:
    """Return the advice on `baseline`, on the designs that do not improve on it, on the best, and on cheaper ones."""
    best = ranking.designs[0]
    advice = [f"{baseline.name}: {sentence}" for sentence in advice_by_design[baseline.name][:3]]
    advice += _iter_ineffective_design_advice(ranking.designs, baseline)
    if best.name != baseline.name:
        advice += [f"{best.name}: {sentence}" for sentence in advice_by_design[best.name][:3]]
    for design in ranking.designs:
        is_cheaper = best.cost_per_million is not None and (design.cost_per_million or 0) < best.cost_per_million
        if design.passed and is_cheaper and ranking.ranks[design.name] > 1:
            advice += [f"{design.name}: {sentence}" for sentence in advice_by_design[design.name][-1:]]
    return advice
