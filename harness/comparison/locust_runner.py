"""Run designs through Locust, one after another, under one cap on their total cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from harness.aws.endpoint import resolve_endpoint
from harness.comparison.candidates import Candidate, ScenarioOverrides
from harness.comparison.process_pool import ProgressCallback
from harness.errors import CostLimitError, HarnessError
from harness.locust_plugin.launcher import run_load_test
from harness.results.run import Result
from harness.simulation.cost_estimate import DEFAULT_MAX_COST, estimate_cost
from harness.simulation.probe_planning import plan_probes


def allocate_cost_budget(
    candidates: Sequence[Candidate], repeats: int, host: str | None, max_cost: float | None
) -> list[float | None]:
    """Return the cap for one run of each candidate: a share of `max_cost` in proportion to its estimate."""
    if host and resolve_endpoint(host).is_billable and max_cost is None:
        max_cost = DEFAULT_MAX_COST
    if max_cost is None:
        return [None] * len(candidates)
    scenarios = [candidate.scenario for candidate in candidates]
    estimates = [estimate_cost(scenario, plan_probes(scenario).probe_share, False).total for scenario in scenarios]
    total_cost = sum(estimates) * repeats
    if total_cost > max_cost:
        breakdown = ", ".join(
            f"{candidate.name} ${dollars:.2f}" for candidate, dollars in zip(candidates, estimates, strict=True)
        )
        raise CostLimitError(
            f"the estimated cost of all runs together, ${total_cost:.2f}, is above --max-cost {max_cost:g}; "
            f"nothing was written. Each run: {breakdown}"
        )
    return [max_cost * dollars / total_cost if total_cost else 0.0 for dollars in estimates]


@dataclass(frozen=True)
class LocustRunner:
    overrides: ScenarioOverrides
    host: str | None
    """None for the embedded emulator."""
    output_directory: Path | None

    def run_candidates(
        self,
        candidates: Sequence[Candidate],
        seeds: Sequence[int],
        cost_limits: Sequence[float | None],
        on_progress: ProgressCallback,
    ) -> list[tuple[Candidate, list[Result]]]:
        runs: list[tuple[Candidate, list[Result]]] = [(candidate, []) for candidate in candidates]
        # Seed by seed, so that a target that slows down over time does not penalize only the last design.
        jobs = list(product(seeds, zip(runs, cost_limits, strict=True)))
        for run_number, (seed, ((candidate, results), max_cost)) in enumerate(jobs, 1):
            on_progress(f"Running {candidate.name} live, seed {seed}", run_number - 1, len(jobs))
            results.append(self._run_candidate(candidate, seed, max_cost, run_number))
        return runs

    def _run_candidate(self, candidate: Candidate, seed: int, max_cost: float | None, run_number: int) -> Result:
        try:
            return run_load_test(
                candidate.scenario,
                host=self.host,
                rate=self.overrides.rate,
                duration=self.overrides.seconds,
                seed=seed,
                emulator=self.overrides.emulator,
                max_cost=max_cost,
                output_directory=self.output_directory and self.output_directory / "runs" / str(run_number),
            )
        except HarnessError as error:
            error.args = (f"the run of {candidate.name} failed: {error}",)
            raise
