"""Runs designs in virtual time, once for each seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, islice
from typing import NamedTuple

from harness.comparison.aggregation import DesignEvaluation, evaluate_design
from harness.comparison.candidates import Candidate, ScenarioOverrides
from harness.comparison.contention import mask_unknown_latency
from harness.comparison.extrapolation import extrapolate_result
from harness.comparison.goals import get_goals
from harness.comparison.max_rate import MaxRateEstimate, estimate_max_rate
from harness.comparison.process_pool import ProcessPool
from harness.comparison.sample_size import is_verdict_conclusive
from harness.comparison.scaled_run import run_scaled_simulation
from harness.comparison.scaling import SimulationScale, choose_design_scale, choose_larger_scale, choose_scale
from harness.measure.findings import Finding
from harness.results.run import Result, ThresholdCheck
from harness.results.thresholds import check_thresholds
from harness.scenario.model.scenario import Scenario
from harness.simulation.sensitivity import build_sensitivity_findings, list_variants


def _check_run(run: Result, scenario: Scenario, rate_estimate: MaxRateEstimate) -> tuple[Result, list[ThresholdCheck]]:
    """Return `run` at full scale, and its checks against the goals of `scenario`."""
    result = extrapolate_result(run, scenario, rate_estimate.demand)
    return result, mask_unknown_latency(check_thresholds(result, scenario, get_goals(scenario)[0]), [result])


class _SimulatedDesign(NamedTuple):
    evaluation: DesignEvaluation
    scale: SimulationScale
    runs: Sequence[Result]

    def is_run_passed(self, run: Result) -> bool:
        _, checks = _check_run(run, self.evaluation.candidate.scenario, self.evaluation.rate_estimate)
        return run.valid and all(check.held for check in checks)

    def find_deciding_run(self) -> Result:
        """Return the median run, unless only other runs fail the design."""
        median_run = self.evaluation.metrics.result
        return next((run for run in (median_run, *self.runs) if not self.is_run_passed(run)), median_run)


def _is_scale_sufficient(
    scenario: Scenario, rate_estimate: MaxRateEstimate, scale: SimulationScale, runs: Sequence[Result]
) -> bool:
    """Return True if `runs` at `scale` give the verdict that full-scale runs would."""
    if scale.factor == 1:
        return True
    checked_runs = [_check_run(run, scenario, rate_estimate) for run in runs]
    flow_names = [name for name, flow in scenario.flows.items() if flow.weight]
    return scale.factor >= scale.min_accurate_factor and is_verdict_conclusive(checked_runs, flow_names)


def _build_scale_findings(
    shared_scale: SimulationScale, initial_scales: dict[str, SimulationScale], final_scales: dict[str, SimulationScale]
) -> list[Finding]:
    """Return the findings of the smallest of `final_scales`, and notes on the designs that ran at a larger scale."""
    findings = list(min(final_scales.values(), key=lambda scale: scale.factor).findings)
    adapted_labels, rerun_labels = [], []
    for name, scale in final_scales.items():
        if scale.factor != initial_scales[name].factor:
            rerun_labels.append(f"{name} at {scale.factor:g}")
        elif scale.factor != shared_scale.factor:
            adapted_labels.append(f"{name} at {scale.factor:g}")
    if adapted_labels and findings:
        text = f"To resolve conflicts, sweeps, low capacity or splits, it ran {', '.join(adapted_labels)}."
        findings.append(Finding("scale_adapted", "note", text))
    if rerun_labels:
        text = f"A scale of {shared_scale.factor:g} could have changed a verdict, so it ran {', '.join(rerun_labels)}."
        findings.append(Finding("scale_raised", "note", text))
    return findings


@dataclass(frozen=True)
class DesignSimulator:
    pool: ProcessPool
    seeds: Sequence[int]
    requested_scale: float | None = None

    def estimate_max_rates(self, candidates: Sequence[Candidate]) -> list[MaxRateEstimate]:
        jobs = [(candidate.scenario, self.seeds) for candidate in candidates]
        return self.pool.run_jobs("Finding sustained rates", estimate_max_rate, jobs)

    def run_designs(
        self, candidates: Sequence[Candidate], rate_estimates: Sequence[MaxRateEstimate]
    ) -> tuple[list[DesignEvaluation], list[Finding]]:
        """Return the evaluation of each of `candidates`, with its sensitivity, and the findings about scaling."""
        simulated_designs, findings = self._run_at_sufficient_scale(candidates, rate_estimates, "Running designs")
        return self._add_sensitivity_findings(simulated_designs), findings

    def _add_sensitivity_findings(self, designs: Sequence[_SimulatedDesign]) -> list[DesignEvaluation]:
        """Repeat the deciding run of each design with other assumptions, and note where its verdict changes."""
        deciding_runs = [design.find_deciding_run() for design in designs]
        variant_names = []
        jobs = []
        for design, run in zip(designs, deciding_runs, strict=True):
            candidate, metrics, estimate = design.evaluation
            variants = list_variants(run, metrics.passed)
            variant_names.append(list(variants))
            for overrides in variants.values():
                scenario = ScenarioOverrides(emulator=overrides).apply_to(candidate.scenario)
                jobs.append((scenario, run.seed, design.scale, estimate.start_demand))
        variant_runs = iter(self.pool.run_jobs("Varying assumptions", run_scaled_simulation, jobs) if jobs else ())
        evaluations = []
        for design, run, names in zip(designs, deciding_runs, variant_names, strict=True):
            outcomes = {
                name: (variant_run, design.is_run_passed(variant_run))
                for name, variant_run in zip(names, islice(variant_runs, len(names)), strict=True)
            }
            findings = build_sensitivity_findings(run, design.evaluation.metrics.passed, outcomes)
            evaluations.append(design.evaluation.with_findings(findings))
        return evaluations

    def _run_at_sufficient_scale(
        self, candidates: Sequence[Candidate], rate_estimates: Sequence[MaxRateEstimate], progress_label: str
    ) -> tuple[list[_SimulatedDesign], list[Finding]]:
        """Return the runs of each of `candidates`, and the findings about scaling.

        A design whose verdict could be an effect of the scale is run again at a larger one.
        """
        designs = list(zip(candidates, rate_estimates, strict=True))
        scenario_estimates = [(candidate.scenario, estimate) for candidate, estimate in designs]
        shared_scale = choose_scale(scenario_estimates, self.requested_scale)
        is_fixed = self.requested_scale is not None
        initial_scales = {
            candidate.name: choose_design_scale(candidate.scenario, estimate, shared_scale, is_fixed=is_fixed)
            for candidate, estimate in designs
        }
        scales = dict(initial_scales)
        simulated_designs: dict[str, _SimulatedDesign] = {}
        pending_designs = designs
        while pending_designs:
            jobs = [
                (candidate.scenario, seed, scales[candidate.name], estimate.start_demand)
                for candidate, estimate in pending_designs
                for seed in self.seeds
            ]
            results = self.pool.run_jobs(progress_label, run_scaled_simulation, jobs)
            runs_by_design = batched(results, len(self.seeds), strict=True)
            rerun_designs = []
            for (candidate, estimate), runs in zip(pending_designs, runs_by_design, strict=True):
                scale = scales[candidate.name]
                evaluation = evaluate_design(candidate, runs, estimate).with_findings(scale.design_findings)
                simulated_designs[candidate.name] = _SimulatedDesign(evaluation, scale, runs)
                if _is_scale_sufficient(candidate.scenario, estimate, scale, runs):
                    continue
                if larger_scale := choose_larger_scale(candidate.scenario, estimate, scale):
                    scales[candidate.name] = larger_scale
                    rerun_designs.append((candidate, estimate))
            pending_designs = rerun_designs
        return list(simulated_designs.values()), _build_scale_findings(shared_scale, initial_scales, scales)

    def run_single_design(self, candidate: Candidate, progress_label: str) -> DesignEvaluation:
        """Estimate the sustained rate of `candidate`, and run it at a scale that is chosen for it alone."""
        rate_estimates = self.pool.run_jobs(
            progress_label, estimate_max_rate, [(candidate.scenario, self.seeds, False)]
        )
        (design,), _ = self._run_at_sufficient_scale([candidate], rate_estimates, progress_label)
        return design.evaluation
