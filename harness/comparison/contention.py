"""Detects transactions that contend for items, and keeps their conflicts in a scaled simulation.

A transaction holds its items for `transaction_seconds`, so the share of conflicts depends on the product of that time
and the rate. A run at a scaled rate has the same share only if the time is divided by the same factor.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from harness.comparison.demand import build_sample_scenario
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.measure.findings import Finding
from harness.probes.sampling import NO_PROBES
from harness.results.run import Result, ThresholdCheck
from harness.scenario.flow_analysis import find_steps
from harness.scenario.model.retry import RetryPolicy
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import TransactionStep
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.emulator_settings import build_emulator_settings
from harness.units import QUANTILES, format_ms

_SAMPLE_ARRIVALS = 2000
# With a hold time this many times as long, the sample detects about one conflict in 10,000 arrivals.
_SAMPLE_HOLD_FACTOR = 20
# Conflicts per flow. Half the tail of p99.9, the highest quantile that a goal can limit.
_NEGLIGIBLE_CONFLICT_RATIO = 0.0005
_UNKNOWN_LATENCY_CODE = "flow_latency_unknown"
_UNKNOWN_LATENCY_REASON = "a scaled run cannot time the retries of conflicts; give --scale 1, with a shorter --time"


def detect_contention(scenario: Scenario, seed: int) -> bool:
    """Return True if an unthrottled sample shows that transactions conflict at the peak rate, or come close to it."""
    settings = build_emulator_settings(scenario, seed)
    if not (settings.transaction_seconds and find_steps(scenario, TransactionStep)):
        return False
    rate = scenario.load_profile.peak_rate
    sample = build_sample_scenario(scenario, rate, min(_SAMPLE_ARRIVALS / rate, scenario.load_profile.seconds))
    sample = sample.model_copy(update={"readers": {}, "retry": RetryPolicy()})
    settings = replace(settings, throttle=False, transaction_seconds=settings.transaction_seconds * _SAMPLE_HOLD_FACTOR)
    return run_simulation(SimulationDriver(Emulator(settings)), sample, seed, NO_PROBES).writes.conflicted > 0


def is_conflict_retried(policy: RetryPolicy) -> bool:
    return policy.preset is None and policy.max_attempts > 1


def _stretch_retry_policy(policy: RetryPolicy, factor: float, hold_seconds: float, is_throttled: bool) -> RetryPolicy:
    """Return `policy` for a run in which transactions take `hold_seconds` divided by `factor`."""
    if policy.preset or is_throttled:
        # A preset does not retry conflicts, and a longer back-off would outlast throttling that the true one does not.
        deadline = policy.deadline and policy.deadline + hold_seconds / factor - hold_seconds
        return policy.model_copy(update={"deadline": deadline})
    durations = {"backoff": policy.backoff, "max_backoff": policy.max_backoff, "deadline": policy.deadline}
    return policy.model_copy(update={name: seconds and seconds / factor for name, seconds in durations.items()})


def run_with_stretched_transactions(
    simulate: Callable[[Scenario, Settings], Result], scenario: Scenario, settings: Settings, factor: float
) -> Result:
    """Return a run of `simulate`, which scales the load by `factor`, that has the conflicts of the full load.

    Its latencies are those of a second run with the true `transaction_seconds`. That run has too few conflicts, so flow
    latencies are unknown if conflicts are retried.
    """
    timed_run = simulate(scenario, settings)
    hold_seconds = settings.transaction_seconds
    is_throttled = bool(timed_run.counts.throttled)
    policy = _stretch_retry_policy(scenario.retry, factor, hold_seconds, is_throttled)
    result = simulate(
        scenario.model_copy(update={"retry": policy}), replace(settings, transaction_seconds=hold_seconds / factor)
    )
    text = (
        f"To keep the conflicts of the full load at a scale of {factor:g}, transactions held their items for "
        f"{format_ms(hold_seconds / factor * 1000)}, not {format_ms(hold_seconds * 1000)}. That delays the later steps "
        "of a flow, which can distort counters and stale reads. Latencies are from a run with the true time."
    )
    if is_conflict_retried(policy) and result.counts.throttled and not is_throttled:
        text += " Retries of throttled requests also waited longer, so lost flows may be understated."
    findings = [Finding("stretched_transactions", "warning", text)]
    latencies = {name: flow.latency_ms for name, flow in timed_run.flows.items()}
    if is_conflict_retried(policy) and result.writes.conflicted > _NEGLIGIBLE_CONFLICT_RATIO * result.arrivals.started:
        latencies = {name: dict.fromkeys(QUANTILES) for name in latencies}
        text = f"Flow latency is not measured: {_UNKNOWN_LATENCY_REASON}."
        if is_throttled:
            text += " Retries met the same transaction again, so lost flows are overstated."
        findings.append(Finding(_UNKNOWN_LATENCY_CODE, "warning", text))
    activities = {
        name: replace(counters, latency=timed_run.counts.activities[name].latency)
        for name, counters in result.counts.activities.items()
    }
    return replace(
        result,
        requests=replace(result.requests, latency_ms=timed_run.requests.latency_ms),
        flows={name: replace(flow, latency_ms=latencies[name]) for name, flow in result.flows.items()},
        counts=replace(result.counts, activities=activities),
        findings=[*result.findings, *findings],
        notes=[*result.notes, *(finding.text for finding in findings)],
    )


def mask_unknown_latency(checks: Sequence[ThresholdCheck], results: Sequence[Result]) -> list[ThresholdCheck]:
    """Return `checks` with those on flow latency marked as not measured, if any of `results` does not know it."""
    is_unknown = any(finding.code == _UNKNOWN_LATENCY_CODE for result in results for finding in result.findings)

    def mask_check(check: ThresholdCheck) -> ThresholdCheck:
        text = f"{check.name} must be at most {format_ms(check.limit)}, but is not measured: {_UNKNOWN_LATENCY_REASON}"
        return replace(check, value=None, interval=None, held=False, code="too_few_samples", text=text)

    return [mask_check(check) if is_unknown and check.metric == "flow_latency" else check for check in checks]
