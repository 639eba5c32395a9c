"""Tracks, while steps are compiled in order, what earlier steps of the same arrival may have done."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from harness.scenario.model.base import ScenarioNode

NO_IMPLICIT_KEY_MESSAGE = (
    "no put, update or delete precedes this step, so it needs a key; "
    "a batch, a check and other actions of the same transaction do not provide one"
)


class UnsharedValue(NamedTuple):
    """A named value that a batch draws anew for each item, and that a later read uses as a key."""

    name: str
    batch_line: int
    read_line: int

    def format_warning(self) -> str:
        return (
            f"The batch at line {self.batch_line} draws {self.name!r} anew for each item, so the read at line "
            f"{self.read_line} uses another value. To read the batch's items, add `shared: [{self.name}]` to it."
        )


@dataclass(frozen=True)
class FlowState:
    """The union over all execution paths to a step. Weights and the values of conditions are ignored."""

    is_reachable: bool = True
    read_names: frozenset[str] = frozenset()
    """The `as` names that may hold an item."""
    has_implicit_key: bool = False
    """Whether a put, update or delete may have named an item."""
    call_counts: Counter[str] = field(default_factory=Counter)
    """The maximum number of calls so far, by routine."""
    redrawn_values: frozenset[tuple[str, int]] = frozenset()
    """The random named values that a batch may have written without sharing them, each with the batch's line."""


def merge_states(states: Iterable[FlowState]) -> FlowState:
    """Return the state after alternative paths, given the state at the end of each."""
    reachable_states = [state for state in states if state.is_reachable]
    if not reachable_states:
        return FlowState(is_reachable=False)
    return FlowState(
        read_names=frozenset().union(*(state.read_names for state in reachable_states)),
        has_implicit_key=any(state.has_implicit_key for state in reachable_states),
        call_counts=reduce(or_, (state.call_counts for state in reachable_states)),
        redrawn_values=frozenset().union(*(state.redrawn_values for state in reachable_states)),
    )


class DataflowAnalysis:
    """Finds references that no execution path defines.

    A routine or YAML anchor is compiled once for each use. A reference in it is valid if any use can define it, so
    references are identified by their source line and not by their expansion.
    """

    def __init__(self) -> None:
        self.state = FlowState()
        self.each_depth = 0
        """The number of `each` lists that enclose the current step."""
        self.unshared_values: set[UnsharedValue] = set()
        self._defined_references: set[tuple[int, str]] = set()
        self._undefined_references: dict[tuple[int, str], ScenarioNode] = {}

    def record_call(self, routine: str) -> int:
        """Return the call's index, which exceeds that of every earlier call of `routine` on a path to it."""
        call_counts = self.state.call_counts
        self.state = replace(self.state, call_counts=call_counts + Counter([routine]))
        return call_counts[routine]

    def record_write(self) -> None:
        self.state = replace(self.state, has_implicit_key=True)

    def record_stop(self) -> None:
        self.state = FlowState(is_reachable=False)

    @contextmanager
    def enter_each(self, item_names: Set[str]) -> Iterator[None]:
        """Analyze the block as the steps for one returned item. They do not affect the steps after the read."""
        state = self.state
        self.state = replace(state, read_names=state.read_names | item_names, has_implicit_key=True)
        self.each_depth += 1
        yield
        self.each_depth -= 1
        self.state = state

    def record_redrawn_values(self, names: Set[str], batch: ScenarioNode) -> None:
        redrawn_values = self.state.redrawn_values | {(name, batch.line) for name in names}
        self.state = replace(self.state, redrawn_values=redrawn_values)

    def record_key_lookup(self, names: Set[str], read: ScenarioNode) -> None:
        """Record that the key of `read` depends on the named values `names`."""
        for name, batch_line in self.state.redrawn_values:
            if name in names and self.state.is_reachable:
                self.unshared_values.add(UnsharedValue(name, batch_line, read.line))

    def require_read(self, name: str, node: ScenarioNode) -> None:
        message = (
            f"{name!r} never has a value here: a read with `as: {name}` must find an item earlier in the same flow, "
            "on a path that leads to this step"
        )
        self._record_reference(name in self.state.read_names, node, message)

    def require_implicit_key(self, node: ScenarioNode) -> None:
        self._record_reference(self.state.has_implicit_key, node, NO_IMPLICIT_KEY_MESSAGE)

    def validate_references(self) -> None:
        """Raise ScenarioLineError for the first reachable reference that is undefined in all of its expansions."""
        for (line, message), node in self._undefined_references.items():
            if (line, message) not in self._defined_references:
                raise node.create_error(message)

    def _record_reference(self, is_defined: bool, node: ScenarioNode, message: str) -> None:
        if is_defined:
            self._defined_references.add((node.line, message))
        elif self.state.is_reachable:
            self._undefined_references.setdefault((node.line, message), node)
