"""Identifies the root causes of a run's throttles and backlogs, and describes each with its measured values."""

from collections import Counter
from collections.abc import Iterator
from math import inf
from statistics import median

from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED, UNPROCESSED_REASON
from harness.results.run import IndexStats, ResourceStats, RootCause, RunMeasurements
from harness.scenario.model.capacity import AutoScalingSpec
from harness.units import format_ms, format_percentage

_MIN_HOT_KEY_SHARE = 0.1
_REJECTED_RATIO_THRESHOLD = 0.25
_PEAK_DEMAND_RATIO = 0.6
_MIN_BACKLOG_LAG_MS = 1000
_MIN_BACKLOG_SAMPLES = 100
_LIMIT_DESCRIPTIONS = {
    "ProvisionedThroughputExceeded": "its provisioned capacity, which all its partitions share, ran out",
    "MaxOnDemandThroughputExceeded": "its partitions together reached its configured on-demand maximum",
    "AccountLimitExceeded": "its partitions together reached the account's quota",
    "KeyRangeThroughputExceeded": "one of its partitions reached its limit",
}


def _describe_hot_key(resource: ResourceStats) -> str | None:
    hottest_key = resource.hot_keys[0] if isinstance(resource, IndexStats) and resource.hot_keys else None
    if hottest_key and hottest_key.share >= _MIN_HOT_KEY_SHARE:
        return f"{hottest_key.share:.0%} of its writes went to the key {hottest_key.key}"
    return None


def _get_most_common_limit(counts_by_reason: dict[str, int]) -> str:
    """Return the key of _LIMIT_DESCRIPTIONS for the most frequent throttle reason, or "" if it names no limit."""
    reason = max(counts_by_reason, key=counts_by_reason.__getitem__, default="")
    return next((limit for limit in _LIMIT_DESCRIPTIONS if reason.endswith(limit)), "")


def _describe_limit(result: RunMeasurements, name: str, direction: str, limit: str) -> str:
    scaling_text = _describe_auto_scaling(result, name, direction) if limit == "ProvisionedThroughputExceeded" else None
    return scaling_text or _LIMIT_DESCRIPTIONS[limit]


def _diagnose_write_throttles(result: RunMeasurements, name: str, resource: ResourceStats) -> RootCause:
    write_throttles = {reason: count for reason, count in resource.throttled.items() if "Read" not in reason}
    limit = _get_most_common_limit(write_throttles)
    attempt_count = result.writes.non_rejected_count
    share_text = format_percentage(resource.refused_writes / attempt_count)
    if name == BASE_TABLE:
        summary = f"The table throttled {share_text} of writes"
    else:
        summary = f"{name} throttled {share_text} of table writes"
    if result.writes.rejected > attempt_count * _REJECTED_RATIO_THRESHOLD:
        summary += f" ({resource.refused_writes:,} of the {attempt_count:,} that no condition rejected)"
    if limit in ("KeyRangeThroughputExceeded", "") and (hot_key_text := _describe_hot_key(resource)):
        return RootCause("hot_key", name, f"{summary}: {hot_key_text}.")
    if limit:
        return RootCause("capacity", name, f"{summary}: {_describe_limit(result, name, 'write', limit)}.")
    return RootCause("unknown", name, f"{summary}: it gave no reason.")


def _diagnose_read_throttles(result: RunMeasurements, name: str) -> Iterator[RootCause]:
    counts_by_reason = Counter[str]()
    for operation, reasons in result.counts.throttled.get(name, {}).items():
        if "Get" in operation or operation in ("Query", "Scan"):
            counts_by_reason.update(reasons)
    throttled_count = counts_by_reason.total() - result.counts.throttled_probes.get(name, 0)
    if throttled_count > 0:
        limit = _get_most_common_limit(counts_by_reason)
        explanation = "it gave no reason, which is how a hot key's reads are throttled"
        if limit:
            explanation = _describe_limit(result, name, "read", limit)
        yield RootCause("hot_reads", name, f"{name or 'The table'} throttled {throttled_count:,} reads: {explanation}.")


def _describe_backlog_cause(result: RunMeasurements, name: str, index: IndexStats) -> str:
    """Return a clause that names the limit which the index's peak write rate approached, or "" if there is none."""
    peak_write_rate = max(interval.writes_accepted / interval.seconds for interval in result.timeline)
    required_wcu = peak_write_rate / result.target.scale * index.consumed.write / result.writes.accepted
    provisioned_wcu = _get_provisioned_wcu(result, name)
    if provisioned_wcu and required_wcu > provisioned_wcu:
        return (
            f": over all its partitions it needed {required_wcu:,.0f} write units a second, "
            f"and has {provisioned_wcu:,.10g}"
        )
    hot_key_text = _describe_hot_key(index)
    if hot_key_text and required_wcu * index.hot_keys[0].share > result.partition_write_limit / 2:
        return f"; {hot_key_text}"
    return ""


def _get_provisioned_wcu(result: RunMeasurements, index_name: str) -> float:
    """Return the index's WCU, at full scale, in the interval in which its demand was furthest above them, or 0."""
    write_rates = [
        rates for interval in result.timeline if (rates := interval.capacity.get(index_name, {}).get("write"))
    ]
    shortfalls = [(rates.demand - rates.provisioned, rates.provisioned) for rates in write_rates if rates.provisioned]
    return max(shortfalls, default=(0, 0.0))[1] / result.target.scale


def _describe_auto_scaling(result: RunMeasurements, name: str, direction: str) -> str | None:
    """Return why a resource with a scaling policy ran out of capacity, or None if it has no policy."""
    auto_scaling = AutoScalingSpec.model_validate(result.resolved_scenario.get("auto_scaling") or {})
    policies = {(resource, direction): policy for resource, direction, policy in auto_scaling.iter_policies()}
    if not (policy := policies.get((name, direction))):
        return None
    all_rates = [interval.capacity.get(name, {}).get(direction) for interval in result.timeline]
    demands = [rates.demand / result.target.scale for rates in all_rates if rates] or [0]
    # The highest interval alone overstates the peak, because a scaled run has few requests in each.
    peak_demand = median(demand for demand in demands if demand >= _PEAK_DEMAND_RATIO * max(demands))
    units_text = f"about {peak_demand:,.0f} {direction} units a second"
    quota_units = result.get_emulator_setting("quota_units", inf)
    if peak_demand > quota_units * result.limit_scale and quota_units < policy.max_capacity:
        return f"it needed {units_text}, above the account's quota of {quota_units:,}"
    if peak_demand > policy.max_capacity * result.limit_scale:
        return f"it needed {units_text}, above auto scaling's max_capacity of {policy.max_capacity:,}"
    return f"its demand rose to {units_text}, faster than auto scaling followed"


def _diagnose_backlog(result: RunMeasurements, name: str, index: IndexStats) -> Iterator[RootCause]:
    p99 = index.lag_ms["p99"]
    interval = index.lag_interval_ms.get("p99")
    lower_bound_ms = interval.low if interval else 0
    lag_ms = lower_bound_ms if p99 is None else p99
    if not index.refused_writes and index.lag_samples >= _MIN_BACKLOG_SAMPLES and lag_ms >= _MIN_BACKLOG_LAG_MS:
        lag_text = f"at least {format_ms(lag_ms)}" if p99 is None else f"{format_ms(lag_ms)} at p99"
        yield RootCause("backlog", name, f"{name} lagged by {lag_text}{_describe_backlog_cause(result, name, index)}.")


def diagnose_run(result: RunMeasurements) -> list[RootCause]:
    """Return at least one root cause: write throttles and conflicts first, then backlogs, then read throttles."""
    resources: dict[str, ResourceStats] = {**result.indexes, BASE_TABLE: result.table}
    write_throttles = [
        (resource.refused_writes, _diagnose_write_throttles(result, name, resource))
        for name, resource in resources.items()
        if resource.refused_writes
    ]
    root_causes = [cause for _, cause in sorted(write_throttles, key=lambda pair: -pair[0])]
    # Unattributed throttles follow the attributed ones regardless of count, because only those say what to change.
    if unattributed_count := result.unattributed.refused_writes:
        has_unprocessed_items = UNPROCESSED_REASON in result.unattributed.throttled
        outcome_text = "came back unprocessed from batches" if has_unprocessed_items else "were throttled"
        share_text = format_percentage(unattributed_count / result.writes.non_rejected_count)
        text = f"{share_text} of writes {outcome_text}; the responses do not name the table or index."
        root_causes.append(RootCause("unknown", UNATTRIBUTED, text))
    if conflicted_count := result.writes.conflicted:
        share_text = format_percentage(conflicted_count / result.writes.non_rejected_count)
        text = (
            f"{share_text} of writes failed with a transaction conflict: another transaction held one of their items."
        )
        is_main_cause = conflicted_count > result.writes.throttled
        root_causes.insert(0 if is_main_cause else len(root_causes), RootCause("conflicts", BASE_TABLE, text))
    root_causes += [cause for name, index in result.indexes.items() for cause in _diagnose_backlog(result, name, index)]
    root_causes += [cause for name in resources for cause in _diagnose_read_throttles(result, name)]
    default_text = "Only the probes were throttled." if result.counts.throttled else "Nothing was throttled."
    return root_causes or [RootCause("none", BASE_TABLE, default_text)]
