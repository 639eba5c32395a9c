"""Tracks the `--var` values, the table names, the skipped sources and the expansion limit of one import."""

from collections.abc import Iterable, Mapping
from typing import Any

from harness.errors import ConfigurationError, format_suggestion
from harness.importers.unresolved import DESCRIBE_TABLE_HINT

MAX_EXPANSION = 500_000
_CHARS_PER_VALUE = 50
"""A string counts towards MAX_EXPANSION as one value, plus one for each run of this many characters."""


class ImportContext:
    """The state of one import. `source` is its name in messages, and `variables` has the `--var` values."""

    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        self.source = source
        self.defaulted_variables: dict[str, None] = {}
        """The names of the variables whose default value was used, as an ordered set."""
        self.skipped_sources: list[str] = []
        """Modules, nested stacks and other parts of the source that were not read and may define more tables."""
        self.table_names: set[str] = set()
        """The resolved names of the tables that were read, including those that cannot be selected."""
        self._variables = variables
        self._valid_names: set[str] = set()
        self._expanded_value_count = 0

    def declare_variables(self, names: Iterable[str]) -> None:
        """Mark `names` as valid for `--var`, even if they are never looked up."""
        self._valid_names.update(names)

    def lookup_variable(self, *names: str) -> str | None:
        """Declare `names`, and return the `--var` value of the first that has one, or None."""
        self.declare_variables(names)
        return next((self._variables[name] for name in names if name in self._variables), None)

    def validate_variables(self) -> None:
        """Raise ConfigurationError if a `--var` name was never declared.

        A misspelled name would leave the default value in effect, which might omit an index.
        """
        for name in self._variables:
            if name not in self._valid_names:
                suggestion = format_suggestion(name, sorted(self._valid_names))
                raise ConfigurationError(f"{self.source}: no table uses the --var name {name!r}; {suggestion}")

    def track_expansion(self, value: Any) -> Any:
        """Count `value`, the result of a reference or a function, towards MAX_EXPANSION, and return it.

        Raise ConfigurationError above that limit, which stops definitions that expand exponentially.
        """
        stack = [value]
        while stack:
            node = stack.pop()
            self._expanded_value_count += 1
            if isinstance(node, str):
                self._expanded_value_count += len(node) // _CHARS_PER_VALUE
            elif isinstance(node, dict):
                stack += node.values()
            elif isinstance(node, list):
                stack += node
            if self._expanded_value_count > MAX_EXPANSION:
                cause = f"more than {MAX_EXPANSION:,} values once references are expanded"
                raise ConfigurationError(f"{self.source}: {cause}; {DESCRIBE_TABLE_HINT}")
        return value

    def join_texts(self, separator: str, texts: Iterable[str]) -> str:
        """Return `separator.join(texts)`, counting it towards MAX_EXPANSION before the result is allocated."""
        segments = [segment for text in texts for segment in (separator, text)]
        return "".join(self.track_expansion(segments[1:]))
