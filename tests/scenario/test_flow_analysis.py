"""Tests the maximum wait of a flow and the detection of write steps."""

import pytest

from harness.scenario.flow_analysis import get_max_wait_seconds, has_write_steps
from harness.scenario.model.scenario import Scenario
from tests.scenario.support import load_scenario_text, trace_arrivals

GET = "get: {key: {id: a}}"
PUT = "put: {id: a}, condition: {id: {exists: false}}"


def load_flow(directory, steps, routines="{}"):
    return load_scenario_text(directory, f"routines: {routines}\nflows: {{f: {{steps: [{steps}]}}}}")


@pytest.mark.parametrize(
    ("steps", "expected_seconds"),
    [
        (f"{{{PUT}}}", 0),
        ("{wait: 2s}, {wait: [5s, 3s]}", 7),
        ("{branch: [{steps: [{wait: 1s}]}, {steps: [{wait: 4s}]}, {weight: 0, steps: [{wait: 9s}]}]}, {wait: 1s}", 5),
        ("{if: 1, equals: 2, then: [{wait: 3s}], else: [{wait: 2s}]}", 3),
        ("{if: 1, equals: 2, then: [{wait: 3s}, {stop: true}]}, {wait: 2s}", 3),
        ("{wait: 1s}, {stop: true}, {wait: 2s}", 1),
        (f"{{wait: 1s}}, {{{PUT}, rejected: [{{wait: 5s}}]}}, {{wait: 2s}}", 6),
        (f"{{transaction: [{{{PUT}}}], rejected: [{{wait: 1s}}]}}, {{wait: 2s}}", 2),
        (f"{{{GET}, again: {{attempts: 4, backoff: 1s}}, found: [{{wait: 1s}}], missing: [{{wait: 2s}}]}}", 9),
        ("{do: pause}, {do: pause}", 20),
    ],
)
def test_max_wait_is_that_of_the_longest_path(tmp_path, steps, expected_seconds):
    assert get_max_wait_seconds(load_flow(tmp_path, steps, "{pause: [{wait: 10s}]}")) == expected_seconds


def test_max_wait_is_the_maximum_over_flows_with_arrivals(tmp_path):
    text = "flows: {a: {steps: [{wait: 1s}]}, b: {steps: [{wait: 2s}]}, c: {weight: 0, steps: [{wait: 3s}]}}"
    assert get_max_wait_seconds(load_scenario_text(tmp_path, text)) == 2


def test_a_scenario_without_flows_neither_waits_nor_writes(tmp_path):
    scenario = load_scenario_text(tmp_path, "preload: {count: 1, put: {id: a}}\nreaders: {r: {rate: 1, scan: {}}}")
    assert (get_max_wait_seconds(scenario), has_write_steps(scenario)) == (0, False)


@pytest.mark.parametrize(
    ("backoff", "expected_waits"), [("20m", [1200, 2400, 3600, 3600]), ("2h", [7200, 7200, 7200, 7200])]
)
def test_reread_backoff_is_capped(tmp_path, backoff, expected_waits):
    scenario = load_flow(tmp_path, f"{{{GET}, again: {{backoff: {backoff}}}}}")
    assert trace_arrivals(scenario, 1)[0].waits == expected_waits
    assert get_max_wait_seconds(scenario) == sum(expected_waits)


def test_each_routine_is_analyzed_once(tmp_path):
    routines = {f"r{depth}": [{"do": f"r{depth + 1}"}] * 2 for depth in range(30)} | {"r30": [{"wait": "1s"}]}
    scenario = Scenario.model_validate(load_flow(tmp_path, "{do: r0}", "{r0: []}").to_dict() | {"routines": routines})
    assert (get_max_wait_seconds(scenario), has_write_steps(scenario)) == (2**30, False)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (f"{{{GET}}}, {{wait: 1s}}", False),
        ("{do: save}", True),
        (f"{{{GET}, missing: [{{delete: {{key: {{id: a}}}}}}]}}", True),
        ("{if: 1, equals: 2, else: [{batch: 2, put: {id: a}}]}", True),
        (f"{{branch: [{{}}, {{steps: [{{transaction: [{{{PUT}}}]}}]}}]}}", True),
    ],
)
def test_write_steps_are_found_at_any_depth(tmp_path, steps, expected):
    assert has_write_steps(load_flow(tmp_path, steps, "{save: [{put: {id: a}}]}")) is expected
