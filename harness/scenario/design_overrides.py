"""Applies a design's overrides to parsed YAML, before validation, so that errors have the overrides' line numbers."""

from typing import Any

from harness.errors import format_suggestion
from harness.scenario.model.base import ScenarioLineError
from harness.scenario.yaml_parser import YamlMapping, get_line_number

_REPLACED_SECTIONS = ("preload", "retry", "auto_scaling", "events")


def _merge_overrides(base: Any, overrides: Any, keep_null: bool = False) -> YamlMapping:
    """Return `base` updated with `overrides`. A null override removes its key, unless `keep_null` is set."""
    # Keys have line numbers, and `base | overrides` would keep the key objects of `base`.
    keys = {key: key for key in base} | {key: key for key in overrides}
    merged = YamlMapping({key: overrides[key] if key in overrides else base[key] for key in keys.values()})
    merged.line = get_line_number(overrides) or get_line_number(base)
    for key, value in overrides.items():
        if value is None and not keep_null:
            del merged[key]
    return merged


def _get_entries_by_name(table: Any, member: str, name_key: str) -> dict[str, Any]:
    """Return the entries of the list `table[member]` by their `name_key`.

    The list is checked because it can come from the overrides of a parent design, which are not validated yet.
    """
    entries = table.get(member, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) and name_key in entry for entry in entries):
        cause = f"table.{member} must be a list of mappings that each have {name_key!r}"
        raise ScenarioLineError(get_line_number(table, [member]), cause)
    return {str(entry[name_key]): entry for entry in entries}


def _apply_index_overrides(table: Any, overrides_by_index: Any) -> list[Any]:
    """Return the global indexes of `table` with those in `overrides_by_index` changed, added or removed."""
    indexes = _get_entries_by_name(table, "GlobalSecondaryIndexes", "IndexName")
    for name, overrides in overrides_by_index.items():
        if name not in indexes and "KeySchema" not in (overrides or ()):
            cause = f"the table has no index {name!r}; {format_suggestion(name, indexes)}"
            raise ScenarioLineError(get_line_number(name), cause)
        if overrides is None:
            del indexes[name]
        else:
            indexes[name] = _merge_overrides(indexes.get(name, {"IndexName": name}), overrides)
    return list(indexes.values())


def _apply_table_overrides(table: Any, design: Any) -> YamlMapping:
    overrides = design.get("table", {})
    merged = _merge_overrides(table, overrides)
    if overrides.get("AttributeDefinitions") is not None:
        definitions = _get_entries_by_name(table, "AttributeDefinitions", "AttributeName")
        definitions |= _get_entries_by_name(overrides, "AttributeDefinitions", "AttributeName")
        merged["AttributeDefinitions"] = list(definitions.values())
    if "indexes" in design:
        if "GlobalSecondaryIndexes" in overrides:
            cause = "a design cannot set both indexes and table.GlobalSecondaryIndexes"
            raise ScenarioLineError(get_line_number(design, ["indexes"]), cause)
        merged["GlobalSecondaryIndexes"] = _apply_index_overrides(merged, design["indexes"])
    return merged


def _drop_obsolete_policies(data: YamlMapping, design: Any) -> YamlMapping:
    """Return `data` without the inherited auto scaling of what `design` removes or switches to on demand."""
    auto_scaling = data.get("auto_scaling")
    if not auto_scaling:
        return data
    if design.get("table", {}).get("BillingMode") == "PAY_PER_REQUEST":
        return _merge_overrides(data, {"auto_scaling": None})
    if isinstance(policies := auto_scaling.get("indexes"), dict):
        removed_indexes = {name: None for name, overrides in design.get("indexes", {}).items() if overrides is None}
        auto_scaling = _merge_overrides(auto_scaling, {"indexes": _merge_overrides(policies, removed_indexes)})
    return _merge_overrides(data, {"auto_scaling": auto_scaling})


def _linearize_designs(
    designs: Any, name_node: object, descendants: tuple[str, ...], linearization: list[str]
) -> list[str]:
    """Append the ancestors of the design `name_node`, and then that design, to `linearization`, and return it."""
    name = str(name_node)
    line = get_line_number(name_node)
    if name not in designs:
        raise ScenarioLineError(line, f"there is no design {name!r}; {format_suggestion(name, designs)}")
    if name in descendants:
        raise ScenarioLineError(line, f"design {name!r} extends itself")
    if name not in linearization:
        for parent in (designs[name] or {}).get("extends", ()):
            _linearize_designs(designs, parent, (*descendants, name), linearization)
        linearization.append(name)
    return linearization


def apply_design(document: YamlMapping, name: str) -> YamlMapping:
    """Return `document`, a valid ScenarioDocument, with the overrides of design `name` and without `designs`.

    The result is not validated as a Scenario.
    """
    data = _merge_overrides(document, {"designs": None})
    for ancestor in _linearize_designs(document["designs"], name, (), []):
        design = document["designs"][ancestor] or {}
        data["table"] = _apply_table_overrides(data["table"], design)
        for section in ("values", "routines", "flows", "readers"):
            base = data.get(section, {})
            overrides = design.get(section, {})
            # Under `values`, null defines an absent value. In the other sections it removes the entry.
            keep_null = section == "values"
            for key, override in overrides.items():
                if override is None and not keep_null and key not in base:
                    cause = f"{section} has no {key!r} to remove; {format_suggestion(key, base)}"
                    raise ScenarioLineError(get_line_number(key), cause)
            data[section] = _merge_overrides(base, overrides, keep_null)
        replaced_sections = {section: design[section] for section in design if section in _REPLACED_SECTIONS}
        data = _merge_overrides(_drop_obsolete_policies(data, design), replaced_sections)
        for section in ("thresholds", "goals"):
            if section in design:
                # Without `goals`, the thresholds are the goals.
                base = data.get(section) or data.get("thresholds") or {}
                limits = None if design[section] is None else _merge_overrides(base, design[section])
                data = _merge_overrides(data, {section: limits})
    return data
