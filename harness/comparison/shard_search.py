"""Searches for the minimum shard count with which a design meets its goals, evaluating each count as `compare` does."""

from dataclasses import replace
from math import ceil

from harness.comparison.advice import format_arrival_rate, format_failures
from harness.comparison.aggregation import DesignEvaluation
from harness.comparison.candidates import Candidate, ScenarioOverrides, find_shard_value_name
from harness.comparison.simulator import DesignSimulator
from harness.emulator.model.partitions import WRITE
from harness.options import MAX_SHARDS
from harness.results.comparison import CapacityLimit, ShardSearchResult, ShardTrial
from harness.scenario.model.values import ShardSpec

_HEADROOM_RATIO = 1.1
_MAX_EXTRA_TRIALS = 8


class _ShardCountSearch:
    def __init__(self, candidate: Candidate, simulator: DesignSimulator, trials: dict[int, DesignEvaluation]) -> None:
        self.trials = trials
        """By shard count."""
        self.target_rate = candidate.scenario.load_profile.peak_rate
        self._candidate = candidate
        self._simulator = simulator

    def get_trial(self, shard_count: int) -> DesignEvaluation:
        """Return the evaluation with `shard_count` shards, and simulate it on first use."""
        if shard_count not in self.trials:
            scenario = ScenarioOverrides(shards=shard_count).apply_to(self._candidate.scenario)
            candidate = replace(self._candidate, scenario=scenario)
            progress_label = f"Trying a shard count of {shard_count}"
            self.trials[shard_count] = self._simulator.run_single_design(candidate, progress_label)
        return self.trials[shard_count]

    def is_sufficient(self, shard_count: int) -> bool:
        """Return True if `shard_count` passes, or fails with spare capacity, so that more shards would not help."""
        trial = self.get_trial(shard_count)
        estimate = trial.rate_estimate
        min_rate = min(map(estimate.get_seed_rate, estimate.constraint_by_seed), default=estimate.rate)
        # Conflicts begin far below the rate at which an item is always held.
        has_spare_capacity = min_rate >= _HEADROOM_RATIO * self.target_rate and not trial.metrics.conflict_share
        return trial.metrics.passed or has_spare_capacity

    def compute_lower_bound(self, shard_count: int) -> int:
        """Return the count below which one shard exceeds a partition's WCU, from the trial of `shard_count`."""
        hottest_key_utilizations = [
            max(constraint.units_by_key.values()) * self.target_rate / constraint.capacity
            for constraint in self.get_trial(shard_count).rate_estimate.constraints
            if constraint.units_by_key and constraint.capacity_key[1] == WRITE
        ]
        return max(1, ceil(max(hottest_key_utilizations, default=0) * shard_count / _HEADROOM_RATIO))

    def find_min_count(self, initial_count: int) -> int:
        """Return the minimum sufficient shard count, or the last count tried if none is sufficient."""
        low = 0
        high = initial_count
        while not self.is_sufficient(high):
            if high == MAX_SHARDS or self.get_trial(high).rate_estimate.get_non_partition_limit(self.target_rate):
                return high
            low = high
            high = min(MAX_SHARDS, max(2 * high, self.compute_lower_bound(high)))
        while high - low > 1:
            midpoint = (low + high) // 2
            if self.is_sufficient(midpoint):
                high = midpoint
            else:
                low = midpoint
        # The outcome is not monotonic: a count can fail through its key placement while a smaller one passes.
        for shard_count in self.list_untried_counts(high)[-_MAX_EXTRA_TRIALS:]:
            if self.get_trial(shard_count).metrics.passed:
                while shard_count > 1 and self.get_trial(shard_count - 1).metrics.passed:
                    shard_count -= 1
                return shard_count
        return high

    def list_untried_counts(self, shard_count: int) -> list[int]:
        """Return the counts from the lower bound to below `shard_count` that have no trial."""
        counts = range(self.compute_lower_bound(shard_count), shard_count)
        return [count for count in counts if count not in self.trials]


def _describe_outcome(search: _ShardCountSearch, design: str, shard_count: int) -> tuple[str, CapacityLimit | None]:
    """Return the conclusion of a search that ended at `shard_count`, and the limit that shards cannot raise, if any."""
    trial = search.get_trial(shard_count)
    goals_text = f"the goals at {format_arrival_rate(search.target_rate)}"
    if not trial.metrics.passed:
        if limit := trial.rate_estimate.get_non_partition_limit(search.target_rate):
            return f"No shard count lets {design} meet {goals_text}, however well keys spread: {limit.text}.", limit
        if search.is_sufficient(shard_count):
            failures_text = format_failures(trial.metrics)
            return f"Shards are not what keeps {design} from {goals_text}: with {shard_count}, {failures_text}.", None
        limit = trial.metrics.limit
        cause = limit.text if limit and not trial.metrics.conflict_share else format_failures(trial.metrics)
        return f"Even {shard_count} shards do not let {design} meet {goals_text}: {cause}.", limit
    if shard_count == 1:
        return f"{design} meets {goals_text} with a single shard, so it needs none.", None
    qualifier = "the fewest found" if search.list_untried_counts(shard_count) else "the fewest"
    failures_text = format_failures(search.get_trial(shard_count - 1).metrics)
    probability = trial.rate_estimate.get_sustain_probability(search.target_rate)
    text = (
        f"{shard_count} shards are {qualifier} with which {design} meets {goals_text}; with {shard_count - 1}, "
        f"{failures_text}. {shard_count} shards sustain that rate in {probability:.0%} of key placements, "
        "and more shards add a margin against uneven placement."
    )
    return text, None


def search_shard_count(
    candidate: Candidate, simulator: DesignSimulator, initial_trial: DesignEvaluation | None = None
) -> ShardSearchResult:
    """Search for the minimum shard count of `candidate`, which must have a `shard` value.

    `initial_trial` is the evaluation with the candidate's own shard count, if it has already run with this load.
    """
    value_name = find_shard_value_name(candidate.scenario) or ""
    shard_spec = candidate.scenario.values[value_name]
    assert isinstance(shard_spec, ShardSpec)
    search = _ShardCountSearch(candidate, simulator, {shard_spec.shard: initial_trial} if initial_trial else {})
    shard_count = search.find_min_count(shard_spec.shard)
    text, limit = _describe_outcome(search, candidate.name, shard_count)
    trials = [
        ShardTrial(
            shards=count,
            passed=trial.metrics.passed,
            max_rate=trial.metrics.max_rate,
            text=format_failures(trial.metrics) or "meets the goals",
        )
        for count, trial in sorted(search.trials.items())
    ]
    return ShardSearchResult(
        design=candidate.name,
        value=value_name,
        target_rate=search.target_rate,
        shards=shard_count if search.get_trial(shard_count).metrics.passed else None,
        limit=limit,
        trials=trials,
        text=text,
    )
