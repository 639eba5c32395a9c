"""Estimates the demand of a scenario's first stage, which determines the state in which its table starts."""

from collections import defaultdict

from harness.dynamodb.prices import is_on_demand
from harness.scenario.model.scenario import Scenario
from harness.simulation.probe_planning import simulate_sample
from harness.simulation.start_request import StartDemand, has_baseline

# Auto scaling turns an error of the sample into a wrong capacity, and burst capacity hardly depends on it.
_SCALING_SAMPLE_ARRIVALS = 3000
_BURST_SAMPLE_ARRIVALS = 300


def estimate_start_demand(scenario: Scenario) -> StartDemand | None:
    """Return the units per second at the start of the load. None means that the table starts as a new one."""
    profile = scenario.load_profile
    if not (scenario.flows and profile.seconds):
        return None
    if is_on_demand(scenario.table.to_definition()) and not has_baseline(scenario):
        return None
    max_arrivals = _SCALING_SAMPLE_ARRIVALS if scenario.has_auto_scaling else _BURST_SAMPLE_ARRIVALS
    counters = simulate_sample(scenario, 0, max_arrivals)
    total_weight = sum(flow.weight for flow in scenario.flows.values())
    rates = {name: profile.start_rate * flow.weight / total_weight for name, flow in scenario.flows.items()}
    rates |= {name: reader.get_load_profile(profile.seconds).start_rate for name, reader in scenario.readers.items()}
    demand: StartDemand = defaultdict(float)
    for name, rate in rates.items():
        execution_count = sum(counters.activities[name].endings.values())
        for direction, units_by_resource in counters.consumed.get(name, {}).items():
            for resource, units in units_by_resource.items():
                demand[resource, direction] += rate * units / max(1, execution_count)
    return dict(demand)
