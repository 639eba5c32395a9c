"""Tests that a simulation waits for its table to become ACTIVE."""

import pytest

from harness.emulator.settings import Settings
from harness.simulation.runner import simulate_design
from tests.support.scenarios import build_scenario


@pytest.mark.parametrize("send_probes", [False, True])
def test_load_starts_only_when_the_table_is_active(send_probes):
    settings = Settings(lag="200ms", create_seconds=90)
    result = simulate_design(build_scenario(seconds=2), settings=settings, send_probes=send_probes)
    assert result.requests.errors == {}
    assert result.writes.accepted == result.arrivals.planned == 200
    assert result.timeline[0].writes_accepted > 0
    assert result.seconds < settings.create_seconds
