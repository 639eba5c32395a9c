"""Provides a helper that simulates a bundled scenario."""

from harness.emulator.settings import Settings
from harness.results.thresholds import get_exit_code
from harness.scenario.loader import load_scenario
from harness.scenario.model.scenario import Scenario
from harness.simulation.runner import simulate_design


def simulate_bundled(name, design=None, *, seconds=None, probe_share=0.02, values=None, **settings):
    """Simulate the bundled scenario `name`, assert that its exit code is 0, and return the result.

    `seconds` replaces the load with the first stage's rate for that duration. `values` overrides named values.
    """
    scenario = load_scenario(name, design)
    if values:
        document = scenario.to_dict()
        scenario = Scenario.model_validate(document | {"values": document["values"] | values})
    if seconds:
        scenario = scenario.with_load((scenario.load[0].rate[0], seconds))
    result = simulate_design(scenario, settings=Settings(seed=1, **settings), probe_share=probe_share)
    assert (get_exit_code(result), result.requests.errors) == (0, {})
    return result
