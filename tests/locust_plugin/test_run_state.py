"""Test the transitions between a run's states."""

from functools import reduce

import pytest

from harness.locust_plugin.run_state import RunEvent, RunState


@pytest.mark.parametrize(
    ("events", "expected_state", "has_load_started", "has_result"),
    [
        ([], RunState.NOT_STARTED, False, False),
        ([RunEvent.LOAD_STARTED], RunState.FAILED, True, False),
        ([RunEvent.LOAD_STARTED, RunEvent.RESULT_SAVED], RunState.COMPLETED, True, True),
    ],
)
def test_run_can_end_in_every_active_state(events, expected_state, has_load_started, has_result):
    active_state = reduce(RunState.get_next_state, [RunEvent.STARTED, *events], RunState.CREATED)
    final_state = active_state.get_next_state(RunEvent.ENDED)
    assert final_state is expected_state
    assert (active_state.is_final, final_state.is_final) == (False, True)
    for state in (active_state, final_state):
        assert (state.has_load_started, state.has_result) == (has_load_started, has_result)


def test_result_before_load_is_rejected():
    with pytest.raises(RuntimeError, match=r"RESULT_SAVED .* SETTING_UP"):
        RunState.SETTING_UP.get_next_state(RunEvent.RESULT_SAVED)
