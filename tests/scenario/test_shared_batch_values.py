"""Tests a batch's `shared` values, and the detection of values that are probably missing from them."""

import pytest

from harness.scenario.workload.compiler import Workload
from tests.scenario.support import ARRIVAL_COUNT, get_load_error, load_scenario_text, simulate_yaml, trace_arrivals

VALUES = "values: {parcel: {uuid: v4}, label: 'P#{parcel}', n: {sequence: 1}, slot: {shard: 4}, state: NEW}\n"
QUERY = "{query: {index: ByTag, key: {tag: '{label}'}}, missing: [{count: missing}]}"


def format_batch(shared="[]", tag="{label}"):
    return f"{{batch: 3, shared: {shared}, put: {{id: {{uuid: v4}}, tag: '{tag}'}}}}"


def format_flow(*steps):
    return VALUES + "flows:\n  f:\n    steps:\n" + "".join(f"      - {step}\n" for step in steps)


@pytest.mark.parametrize(("shared", "expected_count"), [("[parcel]", 3), ("[label]", 3), ("[]", 0), ("[n]", 0)])
def test_query_finds_the_batch_only_by_a_shared_value(tmp_path, shared, expected_count):
    result = simulate_yaml(tmp_path, format_flow(format_batch(shared), "{wait: 1s}", QUERY))
    assert result.flows["f"].returned == expected_count * ARRIVAL_COUNT
    assert result.counters["missing"] == (0 if expected_count else ARRIVAL_COUNT)


def test_sharing_changes_only_the_shared_values(tmp_path):
    def generate_batches(shared):
        batch = f"{{batch: 3, shared: {shared}, put: {{id: '{{parcel}}#{{n}}', n: '{{n}}', other: {{uuid: v4}}}}}}"
        scenario = load_scenario_text(tmp_path, format_flow("{put: {id: '{parcel}'}}", batch))
        return [trace.items for trace in trace_arrivals(scenario, 5)]

    for (header, *items), (_, *unshared_items) in zip(*map(generate_batches, ("[parcel]", "[]")), strict=True):
        assert len(items) == 3
        assert items == [item | {"id": {"S": f"{header['id']['S']}#{item['n']['N']}"}} for item in unshared_items]


def test_batch_delete_removes_the_items_of_a_shared_value(tmp_path):
    steps = "{put: {id: '{label}'}}", "{batch: 2, shared: [parcel], delete: {id: '{label}'}}"
    result = simulate_yaml(tmp_path, format_flow(*steps, "{get: {consistent: true}, missing: [{count: deleted}]}"))
    assert result.counters == {"deleted": ARRIVAL_COUNT}


@pytest.mark.parametrize(
    ("shared", "expected_message"),
    [
        ("[parcle]", "11: there is no value named 'parcle'; did you mean 'parcel'?"),
        ("[order]", "11: shared: 'order' is a read item, which every item of a batch can use; remove it"),
        ("parcel", "11: flows.f.steps[1].shared: Input should be a valid list"),
    ],
)
def test_invalid_shared_name_is_an_error(tmp_path, shared, expected_message):
    text = format_flow("{get: {key: {id: a}}, as: order}", format_batch(shared))
    assert get_load_error(tmp_path, text) == expected_message


@pytest.mark.parametrize(
    ("steps", "expected_values"),
    [
        ([format_batch(), QUERY], [("parcel", 10, 11)]),
        ([format_batch(), "{get: {key: {id: '{parcel}'}}}"], [("parcel", 10, 11)]),
        ([format_batch("[parcel]"), QUERY], []),
        ([format_batch("[label]"), QUERY], []),
        ([QUERY, format_batch()], []),
        ([f"{{branch: [{{steps: [{format_batch()}]}}, {{steps: [{QUERY}]}}]}}"], []),
        ([format_batch(), "{put: {id: '{parcel}'}}", "{get: {key: {id: '{parcel}'}}}"], []),
        ([format_batch(tag="{state}"), "{query: {index: ByTag, key: {tag: '{state}'}}}"], []),
        ([format_batch(tag="{slot}"), "{query: {index: ByTag, key: {tag: '{slot}'}, fan_out: slot}}"], []),
    ],
)
def test_unshared_value_is_detected_if_a_later_read_uses_it_as_a_key(tmp_path, steps, expected_values):
    assert Workload(load_scenario_text(tmp_path, format_flow(*steps))).unshared_values == expected_values


def test_warning_names_the_lines_and_the_fix(tmp_path):
    (value,) = Workload(load_scenario_text(tmp_path, format_flow(format_batch(), QUERY))).unshared_values
    assert value.format_warning() == (
        "The batch at line 10 draws 'parcel' anew for each item, so the read at line 11 uses another value. "
        "To read the batch's items, add `shared: [parcel]` to it."
    )
