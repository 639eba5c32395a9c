"""Selects the WarmThroughput values to copy into a scenario. AWS charges for them when a run creates its table."""

from harness.dynamodb.throughput import (
    drop_rejected_values,
    find_creation_violations,
    format_resource,
    get_charged_warm_units,
)
from harness.dynamodb.values import Json

WARM_OBSERVED_MARKER = "(warm throughput is observed)"
"""Importers set this member on a table or index whose WarmThroughput was reported by DynamoDB, not declared."""


def filter_warm_throughput(resource: Json) -> list[str]:
    """Remove observed and invalid WarmThroughput values from `resource`, and return notes for the user."""
    resource_label = format_resource(resource)
    is_observed = resource.pop(WARM_OBSERVED_MARKER, False)
    charged_units = {name: resource["WarmThroughput"][name] for name in get_charged_warm_units(resource)}
    if is_observed:
        resource.pop("WarmThroughput", None)
        return [_format_observed_note(resource_label, charged_units)] if charged_units else []

    notes = [
        f"WarmThroughput.{violation.name} of the {resource_label} is left out: it is {violation.units}, "
        f"and CreateTable rejects less than {violation.min_units}."
        for violation in find_creation_violations(resource)
    ]
    if charged_units:
        notes.append(
            f"WarmThroughput of the {resource_label} is kept; AWS charges for warming a disposable table to it."
        )
    if accepted_units := drop_rejected_values(resource).get("WarmThroughput"):
        resource["WarmThroughput"] = accepted_units
    else:
        resource.pop("WarmThroughput", None)
    return notes


def _format_observed_note(resource_label: str, charged_units: dict[str, int]) -> str:
    values = ", ".join(f"{name}: {units}" for name, units in charged_units.items())
    return (
        f"The warm throughput of the deployed {resource_label} is the highest level that it ever had. "
        "It is left out, because AWS charges for warming a disposable table. "
        f"To start with as many partitions, add this to the {resource_label}:\n"
        f"  WarmThroughput: {{{values}}}"
    )
