"""Generates the JSON Schema of scenario files. Run this module to write locustfiles/scenario.schema.json."""

import json
from typing import Any

from harness import bundled
from harness.scenario.model.scenario import ScenarioDocument

SCHEMA_PATH = bundled.LOCUSTFILES_DIRECTORY / "scenario.schema.json"


def _simplify_schema(node: Any) -> Any:
    """Return `node` without titles, which only repeat names, and with anyOf in place of oneOf.

    oneOf would reject a batch step, which also has the keys of a put step.
    """
    if isinstance(node, list):
        return [_simplify_schema(member) for member in node]
    if not isinstance(node, dict):
        return node
    simplified = {}
    for key, member in node.items():
        if key == "title" and isinstance(member, str):
            continue
        simplified["anyOf" if key == "oneOf" else key] = _simplify_schema(member)
    return simplified


def format_schema() -> str:
    schema = _simplify_schema(ScenarioDocument.model_json_schema())
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_PATH.write_text(format_schema())
