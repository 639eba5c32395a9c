"""Reads and merges JSON and YAML source documents."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness.errors import ConfigurationError
from harness.files import read_bytes
from harness.scenario.yaml_parser import build_unique_key_dict, parse_yaml

MAX_JSON_BYTES = 50_000_000


def _expand_tag(tag: str, value: Any) -> dict[str, Any]:
    name = tag.lstrip("!")
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


def read_document(path: Path) -> Any:
    """Parse `path` as JSON or YAML. CloudFormation tags such as `!Sub` are expanded to their long form, `Fn::Sub`."""
    content = read_bytes(path, MAX_JSON_BYTES)
    try:
        return json.loads(content, parse_float=Decimal, object_pairs_hook=build_unique_key_dict)
    except ValueError as error:
        if path.suffix.lower() == ".json":
            raise ConfigurationError(f"{path}: not valid JSON: {error}") from None
    return parse_yaml(path, content, _expand_tag)


def merge_recursively(first: Any, second: Any) -> Any:
    """Return `first` updated with `second`. Mappings are merged, and any other value of `second` replaces."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: merge_recursively(first.get(key), value) for key, value in second.items()}
