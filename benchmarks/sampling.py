"""Measures the sampling error of the lag estimate by probe count, in virtual time."""

from statistics import mean, stdev

from harness.emulator.settings import Settings
from harness.scenario.loader import ScenarioFile, find_scenario
from harness.simulation.runner import simulate_design

SEEDS = range(1, 21)
RATE = 250


def compute_relative_errors(probe_count: int, sigma: float, seed: int) -> dict[str, float]:
    scenario = ScenarioFile.read(find_scenario("audit_log")).resolve().with_load((RATE, probe_count / RATE))
    settings = Settings(throttle=False, seed=seed, lag=f"lognormal:median=50ms,sigma={sigma}")
    result = simulate_design(scenario, seed=seed, settings=settings, probe_share=1)
    measured_lag_ms = result.indexes["ByActor"].lag_ms
    true_lag_ms = result.emulator.stats["indexes"]["ByActor"]["true_lag_ms"]
    return {quantile: measured_lag_ms[quantile] / true_lag_ms[quantile] - 1 for quantile in ("p50", "p99")}


def run_benchmark() -> list[dict[str, str]]:
    rows = []
    for sigma in (0.25, 0.8):
        for probe_count in (1000, 3000, 15_000):
            errors_by_seed = [compute_relative_errors(probe_count, sigma, seed) for seed in SEEDS]
            row = {"sigma": str(sigma), "probes": f"{probe_count:,}"}
            for quantile in errors_by_seed[0]:
                errors = [run_errors[quantile] for run_errors in errors_by_seed]
                row[f"{quantile} error"] = f"{mean(errors):+.1%} ± {stdev(errors):.1%}"
            rows.append(row)
    return rows
