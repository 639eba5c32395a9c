"""Defines the limits of the `thresholds` and `goals` sections."""

from typing import Annotated, Literal

from pydantic import Field

from harness.scenario.model.base import Dollars, Duration, Ratio, ScenarioNode


class IndexThresholds(ScenarioNode):
    stale_read_rate: Ratio | None = None
    lag: dict[Literal["p50", "p90", "p99", "p999"], Duration] = {}


class Thresholds(IndexThresholds):
    """Limits that apply to every index, to the indexes named in `indexes`, and to the whole run."""

    indexes: dict[str, IndexThresholds] = {}
    accepted_share: Ratio | None = None
    """The minimum fraction of write attempts that are accepted."""
    served_share: Ratio | None = None
    """The minimum fraction of reads that are served, for each reader and each flow."""
    completed_share: Ratio | None = None
    """The minimum fraction of flows that do not fail. A flow that its own condition rejects counts as completed."""
    flow_latency: dict[Literal["p50", "p90", "p99", "p999"], Duration] = {}
    """The maximum duration of each flow, including retries. A flow that fails counts as slower than any limit."""
    ineffective_share: Ratio = 0.9
    """If a larger fraction of writes is rejected or changes nothing, metrics that depend on writes are not measured."""
    cost_per_million: Dollars | None = None
    """The maximum cost in US dollars per million arrivals, excluding probes."""
    counters: dict[str, Annotated[int, Field(ge=0)]] = {}
    """The maximum value of each counter, by name."""
