"""Format the cost of a run as text."""

from harness.measure.cost import CostBreakdown
from harness.report.formatting import format_dollars
from harness.results.run import Result

COST_COMPONENT_LABELS = {
    "table_writes": "table writes",
    "index_writes": "index writes",
    "reads": "reads",
    "probes": "probes",
    "preload": "preload",
    "cleanup": "clean-up",
    "provisioned_hours": "provisioned hours",
    "backfill": "backfill",
    "warm_throughput": "warm throughput",
}


def format_small_dollars(dollars: float) -> str:
    return "<$0.0001" if 0 < dollars < 0.0001 else f"${dollars:,.4f}"


def format_cost_breakdown(cost: CostBreakdown) -> str:
    components = (
        f"{COST_COMPONENT_LABELS[name]} {format_small_dollars(dollars)}"
        for name, dollars in cost.get_components().items()
    )
    return ", ".join(components) or "nothing"


def describe_load_cost(result: Result) -> str | None:
    """Return a sentence with what the whole load would cost in production, or None if `result` does not have it."""
    if not (cost := result.cost.load) or not cost.total:
        return None
    return f"{format_small_dollars(cost.total)} in production ({format_cost_breakdown(cost)})."


def describe_cost(result: Result) -> str | None:
    """Return a sentence with the cost per million arrivals and the cost of the run, or None if `result` has neither."""
    cost = result.cost
    phrases = []
    if cost.per_million_arrivals is not None:
        phrases.append(f"{format_dollars(cost.per_million_arrivals)} for a million arrivals")
    if cost.run:
        phrases.append(f"{format_small_dollars(cost.run.total)} for this whole run ({format_cost_breakdown(cost.run)})")
    if not phrases:
        return None
    subject = "Cost" if result.target.kind == "aws" else "What AWS would charge,"
    return f"{subject} at prices of {cost.prices.as_of}: {'; '.join(phrases)}."
