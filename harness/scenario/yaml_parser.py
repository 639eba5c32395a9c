"""Parses YAML (and therefore JSON) into values that record their line numbers, without implicit type resolution.

Only true, false, null and plain decimal numbers are converted. Other scalars, such as `no`, `2027-01-04`, `007` and
`1e3`, remain strings. Fractions are parsed as Decimal and keep every digit.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml import events

from harness.errors import ConfigurationError
from harness.files import create_size_error, read_bytes

MAX_BYTES = 2_000_000
MAX_NODES = 200_000
MAX_DEPTH = 64

_KEYWORD_VALUES = {
    spelling: value
    for keyword, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (keyword, keyword.title(), keyword.upper())
}
_NUMBER_PATTERN = re.compile(r"(?!-0$)-?(0|[1-9]\d{0,129})(\.\d{1,130})?", re.ASCII)


class YamlString(str):
    line = 0
    blank = False
    """Whether this string is a mapping key whose value is omitted, as opposed to an explicit null."""


class _YamlInteger(int):
    line = 0


class _YamlDecimal(Decimal):
    line = 0


class YamlMapping(dict[str, Any]):
    """A mapping whose keys are YamlString instances, so each key has its own line number."""

    line = 0


class YamlSequence(list[Any]):
    line = 0


class _Anchor(NamedTuple):
    value: Any
    node_count: int
    """The number of nodes in `value`, with aliases expanded."""
    height: int
    """The number of nesting levels below `value`."""


type TagHandler = Callable[[str, Any], Any]


def get_line_number(data: Any, path: Iterable[str | int] = ()) -> int:
    """Return the line number of the deepest element of `data` on `path`, or 0. Missing segments are skipped."""
    line: int = getattr(data, "line", 0)
    for segment in path:
        if isinstance(data, dict) and segment in data:
            line = getattr(next(key for key in data if key == segment), "line", line)
            data = data[segment]
        elif isinstance(data, list) and isinstance(segment, int) and segment < len(data):
            data = data[segment]
            line = getattr(data, "line", line)
    return line


def _get_event_line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _YamlParser:
    def __init__(self, path: Path, content: bytes, on_tag: TagHandler | None) -> None:
        self._path = path
        self._events = yaml.parse(content, yaml.CBaseLoader)
        self._on_tag = on_tag
        self._anchors: dict[str, _Anchor] = {}
        self._node_count = 0
        self._max_depth = 0

    def parse_document(self) -> Any:
        documents: list[Any] = []
        for event in self._events:
            if not isinstance(event, events.NodeEvent):
                continue
            document = self._parse_node(event, 0)
            if document is None:
                continue
            if documents:
                raise self._create_error(event, "a second YAML document starts here; the file must contain only one")
            documents.append(document)
        if not documents:
            raise ConfigurationError(f"{self._path}: the file is empty")
        return documents[0]

    def _create_error(self, event: Any, cause: str) -> ConfigurationError:
        return ConfigurationError(f"{self._path}:{_get_event_line(event)}: {cause}")

    def _count_nodes(self, event: Any, node_count: int, depth: int) -> None:
        self._node_count += node_count
        self._max_depth = max(self._max_depth, depth)
        if depth > MAX_DEPTH:
            raise self._create_error(event, f"nested more than {MAX_DEPTH} levels deep")
        if self._node_count > MAX_NODES:
            raise self._create_error(event, f"more than {MAX_NODES:,} values once aliases are expanded")

    def _parse_node(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            anchor = self._anchors.get(str(event.anchor))
            if anchor is None:
                raise self._create_error(event, f"the alias *{event.anchor} is undefined or recursive")
            self._count_nodes(event, anchor.node_count, depth + anchor.height)
            return anchor.value
        initial_node_count = self._node_count
        initial_max_depth = self._max_depth
        self._max_depth = 0
        # A long string counts as several nodes, so that MAX_NODES also limits its expansion through aliases.
        self._count_nodes(event, 1 + len(getattr(event, "value", "")) // 100, depth)
        is_scalar = isinstance(event, events.ScalarEvent)
        value = self._parse_scalar(event) if is_scalar else self._parse_collection(event, depth)
        if hasattr(value, "line"):
            value.line = _get_event_line(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            if self._on_tag is None:
                raise self._create_error(event, f"the YAML tag {event.tag} is not supported")
            value = self._on_tag(str(event.tag), value)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(value, self._node_count - initial_node_count, self._max_depth - depth)
        self._max_depth = max(self._max_depth, initial_max_depth)
        return value

    @staticmethod
    def _parse_scalar(event: Any) -> Any:
        text = event.value
        if event.style or event.tag:
            return YamlString(text)
        if text in _KEYWORD_VALUES:
            return _KEYWORD_VALUES[text]
        if _NUMBER_PATTERN.fullmatch(text):
            return _YamlDecimal(text) if "." in text else _YamlInteger(text)
        return YamlString(text)

    def _parse_collection(self, start_event: Any, depth: int) -> YamlMapping | YamlSequence:
        if isinstance(start_event, events.SequenceStartEvent):
            return self._parse_sequence(depth)
        return self._parse_mapping(depth)

    def _parse_sequence(self, depth: int) -> YamlSequence:
        sequence = YamlSequence()
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            sequence.append(self._parse_node(event, depth + 1))
        return sequence

    def _parse_mapping(self, depth: int) -> YamlMapping:
        mapping = YamlMapping()
        merge_entries = YamlMapping()
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._create_error(event, "a key must be a scalar; put a template in quotes")
            key = YamlString(event.value)
            key.line = _get_event_line(event)
            if key in mapping:
                first_line = get_line_number(mapping, [key])
                raise self._create_error(event, f"{key!r} is given twice; it is also on line {first_line}")
            value_event = next(self._events)
            value = self._parse_node(value_event, depth + 1)
            key.blank = value is None and getattr(value_event, "value", None) == ""
            if key == "<<" and not event.style:
                sources = value if isinstance(value, list) else [value]
                for source in sources:
                    if not isinstance(source, dict):
                        raise self._create_error(event, "<< takes a mapping or a list of mappings")
                    merge_entries = YamlMapping({**source, **merge_entries})
            else:
                mapping[key] = value
        mapping.update({key: value for key, value in merge_entries.items() if key not in mapping})
        return mapping


def build_unique_key_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict, or raise ValueError for a duplicate key, which `json` would silently overwrite."""
    members = dict(pairs)
    if len(members) < len(pairs):
        duplicate_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"{duplicate_key!r} is given twice")
    return members


def parse_yaml(path: Path, content: bytes, on_tag: TagHandler | None = None) -> Any:
    """Return the single document in `content`, or raise ConfigurationError with `path` and the line number.

    A node with a tag such as !Ref is replaced by `on_tag(tag, value)`. Without `on_tag`, tags are rejected.
    """
    if len(content) > MAX_BYTES:
        raise create_size_error(path, MAX_BYTES)
    try:
        return _YamlParser(path, content, on_tag).parse_document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
        if "cannot start any token" in str(error.problem):
            context = "; indent with spaces, and put text that starts with @, % or ` in quotes"
        raise ConfigurationError(f"{path}:{line}: not valid YAML: {error.problem}{context}") from None
    except yaml.reader.ReaderError as error:
        message = f"{path}: byte {error.position} is not text ({error.reason}); save the file as UTF-8"
        raise ConfigurationError(message) from None


def read_yaml(path: Path) -> Any:
    return parse_yaml(path, read_bytes(path, MAX_BYTES))
