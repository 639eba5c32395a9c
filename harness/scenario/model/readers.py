"""Defines readers: queries and scans that have their own rate."""

from typing import Self

from pydantic import Field, model_validator

from harness.options import MAX_RATE
from harness.scenario.model.base import Name, PositiveDuration, ScenarioNode
from harness.scenario.model.load import LoadProfile, LoadStage, Ramp, Rate, truncate_load
from harness.scenario.model.steps import PagedReadSpec, PagedReadStep, QuerySpec, Steps


class ReaderSpec(ScenarioNode):
    rate: Rate | None = None
    """Reads per second, independent of the arrival rate."""
    every: PositiveDuration | None = None
    """The interval between reads, as an alternative to `rate`."""
    load: list[LoadStage] | None = Field(default=None, min_length=1, max_length=1000)
    """Stages of reads per second, as an alternative to `rate`. The reader stops when they or the run's load end."""
    query: QuerySpec | None = None
    scan: PagedReadSpec | None = None
    name: Name | None = Field(default=None, alias="as")
    """The name under which the `each` steps can use their item, as {name.attribute}."""
    each: Steps = []
    """The steps to run for every returned item, page by page. Their default key is that item's key."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if [self.rate, self.every, self.load].count(None) != 2:
            raise ValueError("set exactly one of rate, every and load")
        if (self.query is None) == (self.scan is None):
            raise ValueError("set exactly one of query and scan")
        if self.name and not self.each:
            raise ValueError("a reader's `as` names the item for its `each` steps; add each, or remove as")
        if self.peak_rate > MAX_RATE:
            raise ValueError(f"the read rate exceeds the limit of {MAX_RATE:,} per second; increase every")
        return self

    @property
    def read(self) -> PagedReadSpec:
        read = self.query or self.scan
        assert read is not None
        return read

    def to_step(self) -> PagedReadStep:
        """Return the step, without its query or scan, that a flow would use for one read."""
        step = PagedReadStep().model_copy(update={"name": self.name, "each": self.each})
        step._line = self.line
        return step

    @property
    def peak_rate(self) -> float:
        """The highest number of reads per second."""
        if self.load:
            return LoadProfile.from_stages(self.load).peak_rate
        return 1 / self.every if self.every else self.rate or 0

    def get_load_profile(self, seconds: float, scale: float = 1.0) -> LoadProfile:
        """Return the read rate during a load of `seconds`, multiplied by `scale`."""
        if self.load:
            return LoadProfile.from_stages(truncate_load(self.load, seconds), scale)
        return LoadProfile([Ramp(seconds, self.peak_rate * scale, self.peak_rate * scale)])

    def count_reads(self, seconds: float) -> float:
        """Return the number of reads during a load of `seconds`."""
        return self.get_load_profile(seconds).arrival_count

    def with_rate(self, reads_per_second: float) -> Self:
        """Return a copy with a constant rate."""
        return self.model_copy(update={"rate": reads_per_second, "every": None, "load": None})

    def with_scaled_rate(self, factor: float) -> Self:
        """Return a copy with every rate multiplied by `factor`."""
        if not self.load:
            return self.with_rate(self.peak_rate * factor)
        load = [stage.model_copy(update={"rate": tuple(rate * factor for rate in stage.rate)}) for stage in self.load]
        return self.model_copy(update={"load": load})
