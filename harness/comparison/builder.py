"""Builds a `Comparison` from simulated, live or saved runs of its designs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from harness.comparison.advantage import find_advantage
from harness.comparison.advice import build_design_advice, build_overall_advice, format_verdict, join_names
from harness.comparison.aggregation import DesignEvaluation, evaluate_design
from harness.comparison.candidates import (
    Candidate,
    ScenarioOverrides,
    find_full_scan_readers,
    find_shard_value_name,
)
from harness.comparison.demand import CapacityDemand
from harness.comparison.goals import format_goals, get_goals
from harness.comparison.key_design import describe_key_designs
from harness.comparison.max_rate import MaxRateEstimate
from harness.comparison.notes import iter_findings
from harness.comparison.process_pool import ProcessPool
from harness.comparison.ranking import Ranking, rank_designs
from harness.comparison.shard_search import search_shard_count
from harness.comparison.simulator import DesignSimulator
from harness.engine.run_id import get_versions
from harness.measure.findings import Finding
from harness.results.comparison import Comparison, DesignSummary, ShardSearchResult
from harness.results.run import Result
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.values import RowsSpec, iter_value_specs

_MAX_AUTO_SEARCH_ARRIVALS = 20_000


class ComparisonMetadata(NamedTuple):
    run_id: str
    started_at: str
    overrides: list[str]
    """See `Comparison.overrides`."""


def compare_simulated(
    candidates: Sequence[Candidate],
    simulator: DesignSimulator,
    metadata: ComparisonMetadata,
    shard_rate: float | None = None,
) -> Comparison:
    """Simulate and rank `candidates`, and search for the minimum shard count of the best one that has shards.

    The search uses a flat load at `shard_rate`, or else the load of the comparison.
    """
    rate_estimates = simulator.estimate_max_rates(candidates)
    evaluations, scale_findings = simulator.run_designs(candidates, rate_estimates)
    ranking = _rank_evaluations(evaluations)
    shard_search, shard_findings = _run_shard_search(evaluations, ranking, simulator, shard_rate)
    findings = [*scale_findings, *iter_findings(evaluations), *shard_findings]
    return _build_comparison(evaluations, ranking, simulator.seeds, metadata, findings, shard_search)


def compare_runs(
    runs: Sequence[tuple[Candidate, list[Result]]],
    pool: ProcessPool,
    metadata: ComparisonMetadata,
    findings: Sequence[Finding],
) -> Comparison:
    """Rank the candidates of `runs`, whose results are from live runs or from saved files."""
    candidates = [candidate for candidate, _ in runs]
    seeds = sorted({result.seed for _, results in runs for result in results})
    missing_files = sorted({name for candidate in candidates for name in _find_missing_row_files(candidate.scenario)})
    if missing_files:
        no_demand = CapacityDemand({}, [], {}, has_overwrites=False)
        rate_estimates = [MaxRateEstimate.create_unlimited(no_demand)] * len(candidates)
        files_text = join_names(missing_files)
        rate_note = f"There are no sustained rates, because results do not keep the sample rows of {files_text}."
    else:
        rate_estimates = DesignSimulator(pool, seeds).estimate_max_rates(candidates)
        rate_note = "Sustained rates and the advice on limits come from the emulator's model, not from these runs."
    evaluations = [
        evaluate_design(candidate, results, rate_estimate)
        for (candidate, results), rate_estimate in zip(runs, rate_estimates, strict=True)
    ]
    findings = [*findings, Finding("sustained_rate_source", "note", rate_note), *iter_findings(evaluations)]
    return _build_comparison(evaluations, _rank_evaluations(evaluations), seeds, metadata, findings)


def _find_missing_row_files(scenario: Scenario) -> set[str]:
    return {spec.rows for _, spec in iter_value_specs(scenario) if isinstance(spec, RowsSpec)} - scenario.rows.keys()


def _rank_evaluations(evaluations: Sequence[DesignEvaluation]) -> Ranking:
    candidates = [evaluation.candidate for evaluation in evaluations]
    counter_names = {name for candidate in candidates for name in get_goals(candidate.scenario)[0].counters}
    full_scan_designs = [candidate.name for candidate in candidates if find_full_scan_readers(candidate.scenario)]
    return rank_designs([evaluation.metrics for evaluation in evaluations], counter_names, full_scan_designs)


def _run_shard_search(
    evaluations: Sequence[DesignEvaluation], ranking: Ranking, simulator: DesignSimulator, shard_rate: float | None
) -> tuple[ShardSearchResult | None, list[Finding]]:
    """Return the search for the best design that has shards, or None and a note if the search would be slow."""
    sharded_evaluations = [
        evaluation for evaluation in evaluations if find_shard_value_name(evaluation.candidate.scenario)
    ]
    if not sharded_evaluations:
        return None, []
    best = min(sharded_evaluations, key=lambda evaluation: ranking.ranks[evaluation.candidate.name])
    if shard_rate:
        flat_scenario = ScenarioOverrides(rate=shard_rate).apply_to(best.candidate.scenario)
        return search_shard_count(replace(best.candidate, scenario=flat_scenario), simulator), []
    peak_rate = best.candidate.scenario.load_profile.peak_rate
    ends_at_first_trial = not best.metrics.passed and best.rate_estimate.get_non_partition_limit(peak_rate)
    if ends_at_first_trial or best.metrics.result.arrivals.planned <= _MAX_AUTO_SEARCH_ARRIVALS:
        return search_shard_count(best.candidate, simulator, best), []
    text = "A shard search would take long with this load; --shard-rate asks for one."
    return None, [Finding("shard_search_skipped", "note", text)]


def _build_summaries(evaluations: Sequence[DesignEvaluation], ranking: Ranking) -> list[DesignSummary]:
    """Return the saved record of each of `evaluations`, best first."""
    key_designs = describe_key_designs([evaluation.candidate.scenario for evaluation in evaluations])
    summaries = {}
    for (candidate, metrics, rate_estimate), key_design in zip(evaluations, key_designs, strict=True):
        summaries[candidate.name] = DesignSummary(
            **structs.asdict(metrics),
            rank=ranking.ranks[candidate.name],
            tied_with=ranking.get_ties(candidate.name),
            advice=build_design_advice(metrics, candidate.scenario, rate_estimate),
            key_design=key_design,
        )
    return [summaries[design.name] for design in ranking.designs]


def _build_comparison(
    evaluations: Sequence[DesignEvaluation],
    ranking: Ranking,
    seeds: Sequence[int],
    metadata: ComparisonMetadata,
    findings: list[Finding],
    shard_search: ShardSearchResult | None = None,
) -> Comparison:
    """Return the saved record of the comparison. The first of `evaluations` is the baseline."""
    scenario = evaluations[0].candidate.scenario
    baseline = evaluations[0].metrics
    goals, goals_from = get_goals(scenario)
    profile = scenario.load_profile
    designs = _build_summaries(evaluations, ranking)
    assumptions = baseline.result.emulator.assumptions if baseline.result.emulator else []
    return Comparison(
        run=metadata.run_id,
        started_at=metadata.started_at,
        scenario=scenario.name,
        description=scenario.description,
        target=baseline.result.target.kind,
        seeds=list(seeds),
        scale=min(design.result.target.scale for design in designs),
        peak_rate=profile.peak_rate,
        seconds=profile.seconds,
        goals=goals.to_dict(),
        goals_from=goals_from,
        goals_text=format_goals(goals),
        verdict=format_verdict(ranking, profile.peak_rate),
        winners=[design.name for design in designs if design.passed and design.rank == 1],
        advice=build_overall_advice(ranking, baseline, {design.name: design.advice for design in designs}),
        designs=designs,
        shard_search=shard_search,
        notes=[finding.text for finding in findings],
        prices=scenario.effective_prices,
        assumptions=[row for row in assumptions if row["name"] != "seed"],
        versions=get_versions(),
        findings=findings,
        advantage=find_advantage(ranking),
        overrides=metadata.overrides,
    )
