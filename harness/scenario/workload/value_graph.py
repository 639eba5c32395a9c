"""Records which named values refer to which, and which ones a part of a scenario uses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager


def _find_reachable(edges: Mapping[str, set[str]], names: Set[str], excluded_names: Set[str]) -> set[str]:
    """Return `names` and all that `edges` lead to from them, without passing through `excluded_names`."""
    reached_names = set(names - excluded_names)
    pending_names = list(reached_names)
    while pending_names:
        new_names = edges.get(pending_names.pop(), set()) - reached_names - excluded_names
        pending_names += new_names
        reached_names |= new_names
    return reached_names


class ValueGraph:
    def __init__(self) -> None:
        self._dependents: dict[str, set[str]] = defaultdict(set)
        self._dependencies: dict[str, set[str]] = defaultdict(set)
        self._collectors: list[set[str]] = []

    def add_reference(self, name: str, referrer_name: str | None) -> None:
        """Record a use of the named value `name` by the named value `referrer_name`, or by a step if that is None."""
        if referrer_name is None:
            for names in self._collectors:
                names.add(name)
        else:
            self._dependents[name].add(referrer_name)
            self._dependencies[referrer_name].add(name)

    @contextmanager
    def collect_references(self) -> Iterator[set[str]]:
        """Yield a set that receives the named values which the steps compiled in the block use directly."""
        self._collectors.append(set())
        try:
            yield self._collectors[-1]
        finally:
            self._collectors.pop()

    def find_dependents(self, name: str) -> set[str]:
        """Return `name` and the named values that use it, directly or transitively."""
        return _find_reachable(self._dependents, {name}, frozenset())

    def find_dependencies(self, names: Set[str], excluded_names: Set[str] = frozenset()) -> set[str]:
        """Return `names` and the named values that they use, except those reached only through `excluded_names`."""
        return _find_reachable(self._dependencies, names, excluded_names)
