"""The diagnosis of a backlog uses the limits that the emulator applied."""

import pytest

from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.simulation.driver import SimulationDriver, run_simulation
from tests.support.scenarios import build_capacity, build_index_spec, build_scenario, build_table_spec


def describe_backlog(settings, load_scale=1.0, **scenario_fields):
    """Return the backlog diagnosis of a load that writes to a single index key."""
    driver = SimulationDriver(Emulator(settings))
    result = run_simulation(driver, build_scenario(**scenario_fields), 1, scale=load_scale)
    (cause,) = [cause for cause in result.causes if cause.kind == "backlog"]
    return cause.text


@pytest.mark.parametrize(
    ("settings", "load_scale", "rate", "is_hot_key"),
    [
        ({}, 1, 100, False),
        ({"scale": 0.15}, 1, 100, True),
        ({"partition_write_units": 150}, 1, 100, True),
        ({"scale": 0.15}, 0.15, 400, False),
        ({"scale": 0.15}, 0.15, 800, True),
        ({"scale": 10}, 1, 800, False),
    ],
)
def test_hot_key_is_named_only_near_the_scaled_partition_limit(settings, load_scale, rate, is_hot_key):
    text = describe_backlog(Settings(lag="2s", **settings), load_scale, rate=rate)
    assert ("went to the key NEW" in text) == is_hot_key


def test_provisioned_limit_is_scaled():
    table = build_table_spec(build_index_spec(**build_capacity(800)), **build_capacity(2000))
    text = describe_backlog(Settings(lag="2s", scale=0.1), table=table)
    assert "needed 100 write units a second, and has 80." in text
