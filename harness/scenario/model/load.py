"""Defines the arrival rate over time: a scenario's load stages and the profile that is computed from them."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated, NamedTuple

from pydantic import Field

from harness.options import MAX_RATE
from harness.scenario.model.base import PositiveDuration, ScenarioNode, create_range_validator

Rate = Annotated[float, Field(ge=0, le=MAX_RATE)]


class LoadStage(ScenarioNode):
    duration: PositiveDuration = Field(alias="for")
    rate: Annotated[tuple[Rate, Rate], create_range_validator(float)]
    """Arrivals per second, or [start, end] for a linear ramp."""


def truncate_load(load: Sequence[LoadStage], seconds: float) -> list[LoadStage]:
    """Return the first `seconds` of `load`. A ramp that is cut keeps its slope."""
    stages = []
    for stage in load:
        if seconds > 0:
            fraction = min(1, seconds / stage.duration)
            start_rate, end_rate = stage.rate
            rate = start_rate, start_rate + (end_rate - start_rate) * fraction
            stages.append(stage.model_copy(update={"duration": stage.duration * fraction, "rate": rate}))
        seconds -= stage.duration
    return stages


class Ramp(NamedTuple):
    """An interval of `seconds` in which the arrival rate changes linearly from `start_rate` to `end_rate`."""

    seconds: float
    start_rate: float
    end_rate: float

    @property
    def arrival_count(self) -> float:
        return self.seconds * (self.start_rate + self.end_rate) / 2


class LoadProfile:
    """A piecewise linear arrival rate, with its total duration, arrival count and peak rate."""

    def __init__(self, ramps: Sequence[Ramp]) -> None:
        self.ramps = ramps
        self.seconds = sum(ramp.seconds for ramp in ramps)
        self.arrival_count = sum(ramp.arrival_count for ramp in ramps)
        self.peak_rate = max((max(ramp.start_rate, ramp.end_rate) for ramp in ramps), default=0.0)
        self.start_rate = ramps[0].start_rate if ramps else 0.0

    def iter_timed_ramps(self) -> Iterator[tuple[float, float, Ramp]]:
        """Yield the start time and the end time of each ramp, with the ramp."""
        for ramp, end in zip(self.ramps, accumulate(ramp.seconds for ramp in self.ramps), strict=True):
            yield end - ramp.seconds, end, ramp

    def find_peak_period(self) -> tuple[float, float]:
        """Return the start and end of the last period at the peak rate. They are equal if a ramp only touches it."""
        start = end = 0.0
        for ramp_start, ramp_end, ramp in self.iter_timed_ramps():
            points = ((ramp_start, ramp.start_rate), (ramp_end, ramp.end_rate))
            if peak_times := [time for time, rate in points if rate == self.peak_rate]:
                if peak_times[0] != end:
                    start = peak_times[0]
                end = peak_times[-1]
        return start, end

    @classmethod
    def from_stages(cls, stages: Sequence[LoadStage], scale: float = 1.0) -> LoadProfile:
        """Return the profile of `stages`, with every rate multiplied by `scale`."""
        return cls([Ramp(stage.duration, stage.rate[0] * scale, stage.rate[1] * scale) for stage in stages])
