"""Reads and projects document paths, such as `lines[2].price`."""

from collections.abc import Iterable
from typing import Any

from harness.dynamodb.expressions.syntax import DocumentPath, ExpressionError
from harness.dynamodb.values import AttributeValue, Item

type _PathTrie = dict[Any, Any]
"""Maps each path segment to a subtrie, or to the DocumentPath that ends with that segment."""


def get_value_at_path(item: Item, path: DocumentPath) -> AttributeValue | None:
    value: AttributeValue | None = {"M": item}
    for segment in path:
        if value is None:
            break
        value = _get_child(value, segment)
    return value


def _get_child(value: AttributeValue, segment: str | int) -> AttributeValue | None:
    if isinstance(segment, str):
        members: Item = value.get("M", {})
        return members.get(segment)
    elements: list[AttributeValue] = value.get("L", [])
    return elements[segment] if segment < len(elements) else None


class PathProjection:
    """A set of non-overlapping paths. Calling it with an item returns only the values at those paths."""

    def __init__(self, paths: Iterable[DocumentPath]) -> None:
        self._trie: _PathTrie = {}
        for path in paths:
            self._add_path(path)
        self.attributes: frozenset[str] = frozenset(self._trie)

    def __call__(self, item: Item) -> Item:
        projected_item: Item = (_project_value({"M": item}, self._trie) or {"M": {}})["M"]
        return projected_item

    def _add_path(self, path: DocumentPath) -> None:
        """Add `path` to the trie. Raise ExpressionError if it overlaps or conflicts with an existing path."""
        node = self._trie
        for depth, segment in enumerate(path, 1):
            if node and type(next(iter(node))) is not type(segment):
                raise _create_path_error("conflict", node, path)
            if segment in node and (depth == len(path) or not isinstance(node[segment], dict)):
                raise _create_path_error("overlap", node[segment], path)
            node = node.setdefault(segment, path if depth == len(path) else {})


def _create_path_error(verb: str, existing_path: Any, path: DocumentPath) -> ExpressionError:
    while isinstance(existing_path, dict):
        existing_path = next(iter(existing_path.values()))
    return ExpressionError(
        f"Two document paths {verb} with each other; must remove or rewrite one of these paths; "
        f"path one: [{_format_path(existing_path)}], path two: [{_format_path(path)}]"
    )


def _format_path(path: DocumentPath) -> str:
    return ", ".join(segment if isinstance(segment, str) else f"[{segment}]" for segment in path)


def _project_value(value: AttributeValue, trie: _PathTrie) -> AttributeValue | None:
    children = {}
    for segment, subtrie in trie.items():
        child = _get_child(value, segment)
        if child is not None and isinstance(subtrie, dict):
            child = _project_value(child, subtrie)
        if child is not None:
            children[segment] = child
    if not children:
        return None
    return {"M": children} if "M" in value else {"L": [children[offset] for offset in sorted(children)]}
