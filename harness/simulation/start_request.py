"""Builds the request with which a run puts the emulator's table into its starting state."""

from harness.dynamodb.values import Json
from harness.scenario.model.scenario import Scenario

type StartDemand = dict[tuple[str, str], float]
"""The units per second of the load's first stage, by resource and direction."""


def has_baseline(scenario: Scenario) -> bool:
    """Return True if the load rises above its first stage, which an on-demand table is then assumed to have served.

    A load that starts at its peak asks whether the table, as it is defined, can take that peak.
    """
    profile = scenario.load_profile
    return 0 < profile.start_rate < profile.peak_rate


def build_start_request(
    scenario: Scenario, table_name: str, start_demand: StartDemand | None, scale: float = 1.0
) -> Json:
    """Return the input of the emulator's StartRun, for a load that is multiplied by `scale`."""
    return {
        "TableName": table_name,
        "Policies": [
            {"resource": resource, "direction": direction, **policy.model_dump()}
            for (resource, direction), policy in scenario.scaling_policies.items()
        ],
        "Demand": None if start_demand is None else [(*key, units * scale) for key, units in start_demand.items()],
        "HasOnDemandPeak": has_baseline(scenario),
    }
