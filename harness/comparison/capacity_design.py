"""Describes in text how the capacity of a design differs from that of the others."""

from collections import defaultdict
from collections.abc import Sequence

from harness.comparison.advice import join_names
from harness.dynamodb.throughput import DIRECTIONS, get_read_write_units, get_resources_by_name
from harness.dynamodb.values import Json
from harness.report.formatting import UNIT_NAMES, format_resource_name, join_truncated
from harness.report.scenario_text import list_event_descriptions, list_scaling_descriptions
from harness.scenario.model.scenario import Scenario

_MEMBER_TEMPLATES = {
    "ProvisionedThroughput": "{} provisioned",
    "OnDemandThroughput": "at most {}",
    "WarmThroughput": "warmed to {}",
}


def _describe_capacity(resource: Json) -> str:
    phrases = [] if resource.get("ProvisionedThroughput") else ["on demand"]
    for member, template in _MEMBER_TEMPLATES.items():
        units_by_direction = zip(DIRECTIONS, get_read_write_units(resource, member), strict=True)
        if amounts := [f"{units:,} {UNIT_NAMES[direction]}" for direction, units in units_by_direction if units]:
            phrases.append(template.format(" and ".join(amounts)))
    return ", ".join(phrases)


def _list_capacity_differences(scenarios: Sequence[Scenario]) -> list[list[str]]:
    """Return, for each scenario, phrases on the resources that another scenario creates with other capacity."""
    tables = [get_resources_by_name(scenario.table.to_definition()) for scenario in scenarios]
    texts_by_scenario = [{name: _describe_capacity(table[name]) for name in table} for table in tables]
    phrases_by_scenario = []
    for texts in texts_by_scenario:
        names_by_text = defaultdict(list)
        for name, text in texts.items():
            if any(other_texts.get(name, text) != text for other_texts in texts_by_scenario):
                names_by_text[text].append(format_resource_name(name))
        phrases_by_scenario.append([f"{text} for {join_names(names)}" for text, names in names_by_text.items()])
    return phrases_by_scenario


def describe_capacity_designs(scenarios: Sequence[Scenario]) -> list[str]:
    """Describe, for each scenario, the capacity, auto scaling and events that differ among `scenarios`, or give ""."""
    phrases_by_label = {
        "Capacity": _list_capacity_differences(scenarios),
        "Auto scaling": [list_scaling_descriptions(scenario) for scenario in scenarios],
        "Events": [list_event_descriptions(scenario) for scenario in scenarios],
    }
    return [
        " ".join(
            f"{label}: {join_truncated(phrases[offset], '; ')}."
            for label, phrases in phrases_by_label.items()
            if phrases[offset] and any(other_phrases != phrases[offset] for other_phrases in phrases)
        )
        for offset in range(len(scenarios))
    ]
