"""Checks threshold verdicts against the emulator's true values, over seeded random scenarios.

The probes run in virtual time, so the results do not depend on the machine's speed.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import inf

from msgspec.structs import replace

from benchmarks.random_scenarios import RandomCase
from harness.results.run import Result, ThresholdCheck
from harness.results.thresholds import check_thresholds
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.thresholds import Thresholds
from harness.simulation.runner import simulate_design

CASE_COUNT, UNOBSERVABLE_CASE_COUNT = 500, 100
FIRST_SEED = 1000
METRICS = ("p50", "p90", "p99", "stale")
TOLERANCE = 0.1
# True lags are measured from the commit, in histogram buckets 1% wide. The subtracted round trip has 2.2% buckets.
TRUE_VALUE_PRECISION = 0.005
ROUND_TRIP_PRECISION = 0.011


@dataclass(frozen=True)
class MetricOutcome:
    metric: str
    is_covered: bool
    """The confidence interval contains the true value."""
    is_bounded: bool
    is_false_pass: bool
    """The check passed with a limit that the true value exceeds by more than both TOLERANCE and the interval width."""
    is_measured: bool
    """The check gave a verdict for a limit of twice the true value."""
    is_beyond_interval_pass: bool
    """The true value is above the interval, and the check passed with a limit that it exceeds by over TOLERANCE."""
    check: ThresholdCheck


@dataclass(frozen=True)
class CaseOutcome:
    case: RandomCase
    is_valid: bool
    metrics: list[MetricOutcome]

    @property
    def is_measured(self) -> bool:
        return self.is_valid and all(metric.is_measured for metric in self.metrics)


def check_limit(result: Result, scenario: Scenario, metric: str, limit: float) -> ThresholdCheck:
    if metric == "stale":
        thresholds = Thresholds(stale_read_rate=min(1, limit))
    else:
        thresholds = Thresholds().model_copy(update={"lag": {metric: limit / 1000}})
    (check,) = check_thresholds(result, scenario, thresholds)
    return check


def evaluate_metric(result: Result, scenario: Scenario, metric: str, round_trip_ms: float) -> MetricOutcome:
    index = result.indexes["Index"]
    if metric == "stale":
        true_value = index.true_stale_read_rate
        interval = index.stale_read_interval
        margin = 0.05
        precision = 0.0
    else:
        true_value = index.true_lag_ms[metric]
        interval = index.lag_interval_ms.get(metric)
        margin = 10 + round_trip_ms
        precision = TRUE_VALUE_PRECISION * (true_value + round_trip_ms) + ROUND_TRIP_PRECISION * round_trip_ms
    low = interval.low if interval else 0
    high = interval.high if interval and interval.high is not None else inf
    missed_limit = true_value / (1 + TOLERANCE) - precision - 1e-6
    strict_limit = min(missed_limit, true_value - precision - (high - low))
    lenient_check = check_limit(result, scenario, metric, 2 * true_value + margin)

    def is_limit_met(limit: float) -> bool:
        return limit >= 0 and check_limit(result, scenario, metric, limit).held

    return MetricOutcome(
        metric,
        is_covered=low - precision <= true_value <= high + precision,
        is_bounded=high < inf,
        is_false_pass=is_limit_met(strict_limit),
        is_beyond_interval_pass=true_value - precision > high and is_limit_met(missed_limit),
        is_measured=lenient_check.is_measured,
        check=lenient_check,
    )


def run_case(seed: int, is_observable: bool = True) -> CaseOutcome:
    case = RandomCase.generate(seed, is_observable)
    scenario = case.build_scenario()
    result = simulate_design(
        scenario,
        seed=seed,
        settings=case.build_settings(),
        send_probes=True,
        round_trip=case.round_trip,
        worker_count=case.worker_count,
    )
    # A run on AWS has no true lag that could invalidate it, so the verdicts are evaluated without that check.
    is_valid_on_aws = all(
        finding.severity != "problem" or finding.code == "lag_disagrees_with_truth" for finding in result.findings
    )
    aws_result = replace(result, valid=is_valid_on_aws)
    metrics = [evaluate_metric(aws_result, scenario, metric, case.round_trip * 1000) for metric in METRICS]
    return CaseOutcome(case, result.valid, metrics)


def summarize_outcomes(label: str, outcomes: list[CaseOutcome]) -> dict[str, str]:
    metrics = [metric for outcome in outcomes for metric in outcome.metrics]
    bounded_metrics = [metric for metric in metrics if metric.is_bounded]
    covered_count = sum(metric.is_covered for metric in bounded_metrics)
    return {
        "scenarios": f"{len(outcomes)} {label}",
        "false passes": f"{sum(metric.is_false_pass for metric in metrics)} of {len(metrics):,}",
        "passes with the truth above the interval": str(sum(metric.is_beyond_interval_pass for metric in metrics)),
        "bounded intervals": f"{len(bounded_metrics) / len(metrics):.0%}",
        "of which cover the truth": f"{covered_count / len(bounded_metrics):.1%}",
        "not measured or invalid": f"{sum(not outcome.is_measured for outcome in outcomes) / len(outcomes):.1%}",
        "invalid": str(sum(not outcome.is_valid for outcome in outcomes)),
    }


def run_benchmark() -> list[dict[str, str]]:
    with ProcessPoolExecutor() as pool:
        observable = list(pool.map(run_case, range(FIRST_SEED, FIRST_SEED + CASE_COUNT)))
        seeds = range(FIRST_SEED, FIRST_SEED + UNOBSERVABLE_CASE_COUNT)
        unobservable = list(pool.map(partial(run_case, is_observable=False), seeds))
    return [summarize_outcomes("random", observable), summarize_outcomes("with quick undos", unobservable)]
