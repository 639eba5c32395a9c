"""Reads the `custom` settings of the Serverless Framework's plugins for DynamoDB auto scaling."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from harness.dynamodb.throttles import BASE_TABLE
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Json
from harness.importers.documents import merge_recursively
from harness.importers.scaling_resources import ScalingResource, build_scaling_resources, collect_resources
from harness.importers.tables import RawTable
from harness.importers.unresolved import (
    UnresolvedValueError,
    as_bool,
    as_decimal,
    as_list,
    as_mapping,
    as_text,
    require_resolved,
    try_evaluate,
)

_PLUGIN_PATTERN = re.compile("dynamo.*auto-?scal", re.IGNORECASE)
_ALL_TABLES_PLUGIN = "serverless-plugin-dynamodb-autoscaling"
"""This plugin scales every table and index by default. The others scale those that a list in `custom` names."""
_LIST_SETTINGS = ("custom.capacities", "custom.autoscaling")
_LIST_ENTRY_KEYS = {"minimum", "maximum", "usage", "targetUsage"}
_ENTITY_KEYS = {*DIRECTIONS, "minCapacity", "maxCapacity", "targetUsage", "scaleInCooldown", "scaleOutCooldown"}
# All the plugins have these defaults.
_DEFAULT_MIN_CAPACITY = 5
_DEFAULT_MAX_CAPACITY = 200
_DEFAULT_TARGET_PERCENTAGE = 75


def read_plugin_scaling(get_setting: Callable[[str], Any], table: RawTable) -> tuple[list[ScalingResource], list[str]]:
    """Return the scaling resources that plugins add to `table`, and notes for the user.

    `get_setting(address)` returns the value at a dotted address of serverless.yml, with its variables resolved.
    """
    notes: list[str] = []
    return collect_resources("the settings of plugins", _iter_plugin_scaling(get_setting, table, notes)), notes


def _iter_plugin_scaling(
    get_setting: Callable[[str], Any], table: RawTable, notes: list[str]
) -> Iterator[ScalingResource]:
    plugins = get_setting("plugins")
    names = as_list(plugins.get("modules") if isinstance(plugins, dict) else plugins)
    scaling_plugins = [name for name in names if isinstance(name, str) and _PLUGIN_PATTERN.search(name)]
    if _ALL_TABLES_PLUGIN in scaling_plugins:
        yield from _iter_configured_scaling(get_setting("custom.dynamodbAutoscaling.tablesConfig"), table)
    elif scaling_plugins:
        entries = next(filter(None, map(get_setting, _LIST_SETTINGS)), None)
        if entries is None:
            raise UnresolvedValueError(f"{scaling_plugins[0]} has no {' or '.join(_LIST_SETTINGS)}")
        for entry in map(as_mapping, as_list(entries)):
            yield from _iter_listed_scaling(entry, table.label, notes)
    else:
        # An unresolved name may be that of a scaling plugin.
        for name in names:
            require_resolved(name)


def _list_names(value: Any) -> list[str]:
    return [as_text(name) for name in (value if isinstance(value, list) else [value]) if name]


def _convert_to_percentage(share: Any) -> Any:
    return try_evaluate(lambda: as_decimal(share) * 100) if share else _DEFAULT_TARGET_PERCENTAGE


def _iter_listed_scaling(entry: Json, table_label: str, notes: list[str]) -> Iterator[ScalingResource]:
    """Yield the resources that an `entry` of one of _LIST_SETTINGS adds to the table `table_label`."""
    if table_label not in _list_names(entry.get("table")):
        return
    resource_names = _list_names(entry.get("index"))
    if not as_bool(entry.get("indexOnly")):
        resource_names.append(BASE_TABLE)
    for direction in DIRECTIONS:
        if entry.get(direction) in (None, False):
            continue
        settings = {} if entry[direction] is True else as_mapping(entry[direction])
        if unknown_keys := sorted(settings.keys() - _LIST_ENTRY_KEYS):
            notes.append(f"These {direction} settings of the scaling plugin are left out: {', '.join(unknown_keys)}.")
        for name in resource_names:
            yield from build_scaling_resources(
                table_label,
                name,
                direction,
                settings.get("minimum") or _DEFAULT_MIN_CAPACITY,
                settings.get("maximum") or _DEFAULT_MAX_CAPACITY,
                {"TargetValue": settings.get("targetUsage") or _convert_to_percentage(settings.get("usage"))},
            )


def _iter_configured_scaling(tables_config: Any, table: RawTable) -> Iterator[ScalingResource]:
    """Yield the resources that _ALL_TABLES_PLUGIN adds to `table`. A later pattern overrides an earlier one."""
    config = _expand_table_config(True)
    for pattern, table_config in as_mapping(tables_config).items():
        if fnmatchcase(table.label, pattern):
            config = merge_recursively(config, _expand_table_config(table_config))
    if not config:
        return
    entities = [(BASE_TABLE, config["table"])]
    if index_configs := config["indexes"]:
        for index in as_list(as_mapping(table.members).get("GlobalSecondaryIndexes")):
            name = as_text(as_mapping(index).get("IndexName"))
            # Contrary to its README, the plugin applies "*" to an index that is set to false.
            entities.append((name, index_configs.get(name) or index_configs["*"]))
    for name, entity in entities:
        for direction, settings in (entity or {}).items():
            if settings:
                yield from build_scaling_resources(table.label, name, direction, *settings)


def _expand_config(config: Any, expand: Callable[[Json], Any]) -> Any:
    """Return False if `config` is false, and otherwise `expand(config)`. True and null select the defaults."""
    return require_resolved(config) is not False and expand(config if isinstance(config, dict) else {})


def _expand_table_config(config: Any) -> Any:
    def expand(settings: Json) -> Json:
        if not settings.keys() & {"table", "indexes"}:
            settings = {"table": settings, "indexes": {"*": settings}}
        return {
            "table": _expand_config(settings.get("table"), _expand_entity),
            "indexes": _expand_config(settings.get("indexes"), _expand_indexes),
        }

    return _expand_config(config, expand)


def _expand_indexes(settings: Json) -> Json:
    configs = {"*": settings} if settings.keys() <= _ENTITY_KEYS else {"*": True} | settings
    return {name: _expand_config(config, _expand_entity) for name, config in configs.items()}


def _expand_entity(settings: Json) -> Json:
    configs = settings if settings.keys() & set(DIRECTIONS) else dict.fromkeys(DIRECTIONS, settings)
    return {direction: _expand_config(configs.get(direction), _expand_dimension) for direction in DIRECTIONS}


def _expand_dimension(settings: Json) -> tuple[Any, Any, Json]:
    """Return the minimum, the maximum and the policy configuration."""
    return (
        settings.get("minCapacity") or _DEFAULT_MIN_CAPACITY,
        settings.get("maxCapacity") or _DEFAULT_MAX_CAPACITY,
        {
            "TargetValue": _convert_to_percentage(settings.get("targetUsage")),
            "ScaleInCooldown": settings.get("scaleInCooldown"),
            "ScaleOutCooldown": settings.get("scaleOutCooldown"),
        },
    )
