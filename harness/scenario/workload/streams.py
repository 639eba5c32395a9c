"""Assigns each source of randomness in a scenario a stream that no other source shares."""

from dataclasses import dataclass, replace
from typing import Self

from harness.scenario.workload.rng import derive_stream_id

# The stream that selects arrivals for probing. A named value that shared it would bias the probes' sample.
_PROBE_STREAM_TEXT = "probe"


@dataclass(frozen=True)
class StreamLabel:
    """The location of a step or value in a scenario, with routines expanded."""

    text: str
    """The seed of the stream. It contains user-defined names, so two locations can have the same text."""
    path: tuple[object, ...]
    """The segments of the location, which identify it unambiguously."""
    call_index: int = 0
    """The maximum number of earlier calls, by the same arrival, of the routine that contains the location."""

    @classmethod
    def create_root(cls, section: str, name: str) -> Self:
        return cls(name, (section, name))

    @classmethod
    def create_for_call(cls, routine: str, call_index: int) -> Self:
        suffix = f"({call_index})" if call_index else ""
        return cls(f"routine {routine}{suffix}", ("routines", routine, call_index), call_index)

    def join(self, segment: str | int) -> Self:
        """Return the label of a child that is identified by a keyword or a list offset."""
        return replace(self, text=f"{self.text}/{segment}", path=(*self.path, segment))

    def join_attribute(self, name: str) -> Self:
        return replace(self, text=f"{self.text}/{name}", path=(*self.path, ("attribute", name)))


class StreamRegistry:
    def __init__(self) -> None:
        self._paths_by_seed: dict[tuple[str, ...], tuple[object, ...]] = {(_PROBE_STREAM_TEXT,): ()}

    def allocate(self, label: StreamLabel, *qualifiers: str) -> int:
        """Return the stream id for `label`: derived from its text, or from its path if another label has that text."""
        seed = (label.text, *qualifiers)
        if self._paths_by_seed.setdefault(seed, label.path) == label.path:
            return derive_stream_id(*seed)
        return derive_stream_id(label.path, *qualifiers)
