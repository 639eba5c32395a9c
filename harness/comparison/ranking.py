"""Ranks designs by one criterion after another. A criterion separates designs only if they differ significantly."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt
from typing import Literal, NamedTuple

from harness.results.comparison import CriterionCode, DesignMetrics, MetricRange

_PASSED_CRITERIA: tuple[CriterionCode, ...] = (
    "whole_scan",
    "completed_share",
    "accepted_share",
    "cost_per_million",
    "load_cost",
    "flow_latency",
    "max_rate",
    "counters",
    "lag_p99",
    "read_units",
)
_FAILED_CRITERIA: tuple[CriterionCode, ...] = (
    "validity",
    "effective_writes",
    "completed_share",
    "stored_share",
    "accepted_share",
    "served_share",
    "counters",
    "flow_latency",
    "lag_p99",
    "max_rate",
    "whole_scan",
    "cost_per_million",
    "load_cost",
)


class Score(NamedTuple):
    """A design's value on one criterion, with its range over the seeds. Lower is better."""

    value: float
    low: float
    high: float
    resolution: float
    """The smallest significant difference, even if every seed gave the same value."""

    def is_tied_with(self, other: Score) -> bool:
        has_overlap = self.low <= other.high and other.low <= self.high
        difference = abs(self.value - other.value)
        return has_overlap or (difference < inf and difference <= max(self.resolution, other.resolution))


type Criterion = Callable[[DesignMetrics], Score]


def _build_exact_score(value: float, resolution: float = 0) -> Score:
    return Score(value, value, value, resolution)


def _build_score(value: float | None, value_range: MetricRange | None, resolution: float, sign: int = 1) -> Score:
    if value is None or value_range is None:
        return _build_exact_score(inf)
    low, high = sorted((sign * value_range.low, sign * value_range.high))
    return Score(sign * value, low, high, resolution)


def score_accepted_share(design: DesignMetrics) -> Score:
    return _build_score(design.accepted_share, design.spread.get("accepted_share"), 0.005, -1)


def _score_completed_share(design: DesignMetrics) -> Score:
    return _build_score(design.completed_share, design.spread.get("completed_share"), 0.005, -1)


def compute_stored_share(design: DesignMetrics) -> float | None:
    """Return the share of writes stored after any number of attempts, or None if no write was retried."""
    writes = design.result.writes
    return writes.accepted / (writes.accepted + writes.given_up) if writes.retried else None


def _score_stored_share(design: DesignMetrics) -> Score:
    """Score the stored share. Retries lower the accepted share, but are better than losing writes."""
    share = compute_stored_share(design)
    return score_accepted_share(design) if share is None else _build_exact_score(-share, resolution=0.005)


def score_max_rate(design: DesignMetrics) -> Score:
    """Score the sustained rate. It is the median over many key placements, so the range over the seeds is ignored."""
    if design.max_rate is None:
        return _build_exact_score(-inf)
    return _build_exact_score(-design.max_rate, resolution=0.05 * design.max_rate)


def _score_served_share(design: DesignMetrics) -> Score:
    shares = [reader.served_share for reader in design.readers.values() if reader.served_share is not None]
    return _build_exact_score(-min(shares, default=1), resolution=0.02)


def _score_lag(design: DesignMetrics) -> Score:
    if not design.indexes:
        return _build_exact_score(0)
    # A healthy index's p99 is estimated from a few samples, and varies by this much.
    resolution = max(100, 0.15 * (design.lag_p99_ms or 0))
    return _build_score(design.lag_p99_ms, design.spread.get("lag_p99_ms"), resolution)


def _score_flow_latency(design: DesignMetrics) -> Score:
    resolution = max(10, 0.15 * (design.flow_latency_ms or 0))
    return _build_score(design.flow_latency_ms, design.spread.get("flow_latency_ms"), resolution)


def _score_cost(metric: Literal["cost_per_million", "load_cost"], design: DesignMetrics) -> Score:
    if any(check.metric in ("accepted_share", "completed_share") and not check.held for check in design.checks):
        # Throttled writes and the remaining steps of failed flows are not billed, which must not improve the rank.
        return _build_exact_score(inf)
    dollars = getattr(design, metric)
    return _build_score(dollars, design.spread.get(metric), 0.02 * (dollars or 0))


def _score_read_units(design: DesignMetrics) -> Score:
    return _build_score(design.read_units, design.spread.get("read_units"), 0.1 * (design.read_units or 0))


def _score_counters(counter_names: Collection[str], design: DesignMetrics) -> Score:
    total = sum(design.counters.get(name, 0) for name in counter_names)
    value_ranges = [design.spread[f"counters.{name}"] for name in counter_names if name in design.counters]
    low = sum(value_range.low for value_range in value_ranges)
    high = sum(value_range.high for value_range in value_ranges)
    return Score(total, low, high, 2 * sqrt(total / design.runs))


def _score_effectiveness(design: DesignMetrics) -> Score:
    """Penalize a design whose writes mostly change nothing, which inflates its accepted share."""
    return _build_exact_score(any(check.code == "ineffective_writes" for check in design.checks))


def _split_by_score(designs: list[DesignMetrics], get_score: Criterion) -> Iterator[list[DesignMetrics]]:
    """Yield groups of tied designs, best first. Each group keeps the order of `designs`."""
    while designs:
        # Ties are not transitive. Comparing with the best score keeps a chain of ties from joining best and worst.
        best_score = min(map(get_score, designs), key=lambda score: score.value)
        yield [design for design in designs if get_score(design).is_tied_with(best_score)]
        designs = [design for design in designs if not get_score(design).is_tied_with(best_score)]


class _TiedGroup(NamedTuple):
    designs: list[DesignMetrics]
    separating_criterion: CriterionCode | None
    """The criterion that separates it from the previous group; None for the first group."""


def _iter_tied_groups(
    group: _TiedGroup, codes: Sequence[CriterionCode], criteria: Mapping[CriterionCode, Criterion]
) -> Iterator[_TiedGroup]:
    """Split `group` by each of `codes` in turn, and yield the resulting groups, best first."""
    if not codes:
        yield group
        return
    separating_criterion = group.separating_criterion
    for designs in _split_by_score(group.designs, criteria[codes[0]]):
        yield from _iter_tied_groups(_TiedGroup(designs, separating_criterion), codes[1:], criteria)
        separating_criterion = codes[0]


@dataclass(frozen=True)
class Ranking:
    designs: list[DesignMetrics]
    """Best first."""
    ranks: dict[str, int]
    """By design name, from 1. Designs that tie share a rank."""
    deciding_criterion: CriterionCode | None
    """The criterion that separates the first rank from the second; None if all designs tie."""
    criteria: Mapping[CriterionCode, Criterion]

    def get_ties(self, name: str) -> list[str]:
        """Return the names of the other designs that have the same rank as design `name`."""
        return [other for other, rank in self.ranks.items() if rank == self.ranks[name] and other != name]


def _find_unused_criteria(designs: Sequence[DesignMetrics]) -> set[CriterionCode]:
    """Return the criteria that do not apply to `designs`, given the metrics that their goals limit."""
    goal_metrics = {check.metric for design in designs for check in design.checks}
    unused_codes: set[CriterionCode] = set()
    if "completed_share" not in goal_metrics:
        unused_codes.add("completed_share")
    elif "accepted_share" not in goal_metrics:
        # Retries lower the accepted share even if they store every write.
        unused_codes.add("accepted_share")
    if "flow_latency" not in goal_metrics:
        unused_codes.add("flow_latency")
    if any(design.load_cost is None for design in designs):
        # A result that was saved without it must not rank below one that has it.
        unused_codes.add("load_cost")
    return unused_codes


def rank_designs(
    designs: Sequence[DesignMetrics], counter_names: Collection[str], full_scan_designs: Collection[str]
) -> Ranking:
    """Rank `designs`, with those that meet the goals first.

    `counter_names` are the counters that the goals limit. `full_scan_designs` are the names of the designs with a
    reader that scans the whole table, whose cost is low only because a run's table is small.
    """
    criteria: dict[CriterionCode, Criterion] = {
        "validity": lambda design: _build_exact_score(not design.valid),
        "effective_writes": _score_effectiveness,
        "whole_scan": lambda design: _build_exact_score(design.name in full_scan_designs),
        "completed_share": _score_completed_share,
        "stored_share": _score_stored_share,
        "accepted_share": score_accepted_share,
        "served_share": _score_served_share,
        "cost_per_million": partial(_score_cost, "cost_per_million"),
        "load_cost": partial(_score_cost, "load_cost"),
        "flow_latency": _score_flow_latency,
        "max_rate": score_max_rate,
        "counters": partial(_score_counters, counter_names),
        "lag_p99": _score_lag,
        "read_units": _score_read_units,
    }
    passed = [design for design in designs if design.passed]
    failed = [design for design in designs if not design.passed]
    unused_codes = _find_unused_criteria(designs)
    passed_codes = [code for code in _PASSED_CRITERIA if code not in unused_codes]
    failed_codes = [code for code in _FAILED_CRITERIA if code not in unused_codes]
    groups = [
        *_iter_tied_groups(_TiedGroup(passed, None), passed_codes, criteria),
        *_iter_tied_groups(_TiedGroup(failed, "goals" if passed else None), failed_codes, criteria),
    ]
    ranked_designs: list[DesignMetrics] = []
    ranks: dict[str, int] = {}
    for group in groups:
        ranks |= {design.name: len(ranked_designs) + 1 for design in group.designs}
        ranked_designs += group.designs
    deciding_criterion = groups[1].separating_criterion if len(groups) > 1 else None
    return Ranking(ranked_designs, ranks, deciding_criterion, criteria)
