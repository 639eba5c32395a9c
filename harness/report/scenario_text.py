"""Describe a scenario's auto scaling policies, events, retry policy and staged readers, for reports and `check`."""

from collections import defaultdict
from collections.abc import Iterator

from harness.dynamodb.throttles import BASE_TABLE
from harness.report.formatting import UNIT_NAMES, format_duration, format_resource_name, join_truncated
from harness.scenario.model.capacity import TableUpdate
from harness.scenario.model.load import LoadProfile, LoadStage
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.table import CapacitySpec

_BILLING_MODE_LABELS = {"PROVISIONED": "provisioned capacity", "PAY_PER_REQUEST": "on demand"}


def format_rate_range(stages: list[LoadStage]) -> str:
    """Format the lowest and the highest rate of `stages`, or one rate if they are equal."""
    rates = (min(min(stage.rate) for stage in stages), LoadProfile.from_stages(stages).peak_rate)
    return " to ".join(dict.fromkeys(f"{round(rate, 3):,.10g}" for rate in rates))


def _format_units(write_units: int | None, read_units: int | None) -> str:
    """Format the values that are set. In OnDemandThroughput, -1 removes a maximum."""
    return " and ".join(
        f"{'unlimited' if units < 0 else f'{units:,}'} {UNIT_NAMES[direction]}"
        for direction, units in (("write", write_units), ("read", read_units))
        if units is not None
    )


def _iter_capacity_actions(resource: str, spec: CapacitySpec) -> Iterator[str]:
    name = format_resource_name(resource)
    if provisioned := spec.ProvisionedThroughput:
        yield f"set {name} to {_format_units(provisioned.WriteCapacityUnits, provisioned.ReadCapacityUnits)}"
    if maximum := spec.OnDemandThroughput:
        yield f"set the maximum of {name} to {_format_units(maximum.MaxWriteRequestUnits, maximum.MaxReadRequestUnits)}"
    if warm := spec.WarmThroughput:
        yield f"warm {name} to {_format_units(warm.WriteUnitsPerSecond, warm.ReadUnitsPerSecond)}"


def describe_table_update(update: TableUpdate) -> str:
    actions = [f"switch to {_BILLING_MODE_LABELS[update.BillingMode]}"] if update.BillingMode else []
    actions += [f"add index {index.IndexName}" for index in update.created_indexes]
    actions += [f"drop index {name}" for name in update.deleted_index_names]
    actions += _iter_capacity_actions(BASE_TABLE, update)
    for index_update in update.GlobalSecondaryIndexUpdates:
        if index_update.Update:
            actions += _iter_capacity_actions(index_update.Update.IndexName, index_update.Update)
    return join_truncated(actions)


def list_event_descriptions(scenario: Scenario) -> list[str]:
    return [f"at {format_duration(event.at)}, {describe_table_update(event.update_table)}" for event in scenario.events]


def list_scaling_descriptions(scenario: Scenario) -> list[str]:
    """Return a phrase for each distinct policy, with the resources that have it."""
    names_by_policy = defaultdict(list)
    for resource, direction, policy in scenario.auto_scaling.iter_policies() if scenario.auto_scaling else ():
        names_by_policy[direction, policy.min_capacity, policy.max_capacity, policy.target_utilization].append(
            format_resource_name(resource)
        )
    return [
        f"{min_units:,} to {max_units:,} {UNIT_NAMES[direction]} at {target * 100:g}% ({join_truncated(names)})"
        for (direction, min_units, max_units, target), names in names_by_policy.items()
    ]


def _list_staged_reader_descriptions(scenario: Scenario) -> list[str]:
    return [
        f"{name}, {format_rate_range(reader.load)} reads a second"
        for name, reader in scenario.readers.items()
        if reader.load
    ]


def _list_retry_descriptions(scenario: Scenario) -> list[str]:
    """Return one phrase for the retry policy, or none if requests are not retried."""
    policy = scenario.retry
    if policy.max_attempts == 1 and not policy.deadline:
        return []
    phrases = [
        f"{policy.preset} preset" if policy.preset else "",
        f"up to {policy.max_attempts} attempts" if policy.max_attempts > 1 else "none",
        f"{policy.clients:,} clients" if policy.clients > 1 else "",
        f"deadline {policy.deadline:g} s" if policy.deadline else "",
    ]
    return [", ".join(filter(None, phrases))]


def list_scenario_settings(scenario: Scenario) -> dict[str, list[str]]:
    """Return the phrases of each setting by its label. A setting that `scenario` does not use has none."""
    return {
        "Auto scaling": list_scaling_descriptions(scenario),
        "Events": list_event_descriptions(scenario),
        "Retries": _list_retry_descriptions(scenario),
        "Staged readers": _list_staged_reader_descriptions(scenario),
    }
