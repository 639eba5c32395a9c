"""Tests the scenario model: load replacement, prices and the traversal of the node tree."""

import msgspec
import pytest

from harness.dynamodb.prices import Prices
from harness.scenario.model.base import find_nodes
from harness.scenario.model.load import Ramp
from harness.scenario.model.scenario import DEFAULT_FLAT_LOAD_SECONDS, PriceOverrides
from harness.scenario.model.steps import CountStep, PutStep
from harness.scenario.model.values import iter_value_specs
from tests.scenario.support import load_scenario_text

LOAD = "load: [{for: 10s, rate: [0, 300]}, {for: 5s, rate: 100}]\n"


@pytest.mark.parametrize(
    ("text", "rate", "seconds", "expected_ramp"),
    [
        (LOAD, 50, 2.5, Ramp(2.5, 50, 50)),
        (LOAD, 50, None, Ramp(15, 50, 50)),
        (LOAD, None, 2.5, Ramp(2.5, 300, 300)),
        (LOAD, None, None, Ramp(15, 300, 300)),
        ("", 50, None, Ramp(DEFAULT_FLAT_LOAD_SECONDS, 50, 50)),
    ],
)
def test_flat_load_defaults_to_the_peak_rate_and_the_duration(tmp_path, text, rate, seconds, expected_ramp):
    scenario = load_scenario_text(tmp_path, text)
    assert scenario.with_flat_load(rate, seconds).load_profile.ramps == [expected_ramp]


def test_flat_load_changes_only_the_load_of_a_copy(tmp_path):
    scenario = load_scenario_text(tmp_path, LOAD + "designs: {first: null, second: null}", "second")
    original_data = scenario.to_dict()
    flat_scenario = scenario.with_flat_load(50, 2)
    assert scenario.to_dict() == original_data
    assert flat_scenario.to_dict() == original_data | {"load": [{"for": "2s", "rate": [50, 50]}]}
    assert (flat_scenario.path, flat_scenario.design) == (scenario.path, "second")


def test_price_overrides_have_the_fields_of_prices():
    assert PriceOverrides.keys() == [field.name for field in msgspec.structs.fields(Prices)]


def test_prices_without_an_override_keep_their_defaults(tmp_path):
    scenario = load_scenario_text(tmp_path, "prices: {as_of: 2027-01-04, million_writes: 0}")
    assert scenario.effective_prices == Prices(as_of="2027-01-04", million_writes=0)


def test_nodes_are_found_in_pre_order_without_expanding_routines(tmp_path):
    text = """
        routines: {unused: [{count: in routine}]}
        flows:
          f:
            steps:
              - {put: {id: a}, rejected: [{count: rejected}]}
              - branch: [{steps: [{count: first}]}, {steps: [{do: unused}, {count: second}]}]
    """
    nodes = find_nodes(load_scenario_text(tmp_path, text).flows, PutStep | CountStep)
    assert [getattr(node, "count", "put") for node in nodes] == ["put", "rejected", "first", "second"]


def test_value_specs_have_the_name_of_the_enclosing_value_or_attribute(tmp_path):
    text = """
        values: {state: {choice: [a, {map: {member: 1}}]}}
        flows: {f: {steps: [{put: {id: {uuid: v4}}, condition: {tag: {between: [1, b]}}}]}}
    """
    specs = iter_value_specs(load_scenario_text(tmp_path, text))
    assert [(name, type(spec).__name__) for name, spec in specs] == [
        ("state", "ChoiceSpec"),
        ("state", "TemplateSpec"),
        ("state", "MapSpec"),
        ("member", "NumberSpec"),
        ("tag", "NumberSpec"),
        ("tag", "TemplateSpec"),
        ("id", "UuidSpec"),
    ]
