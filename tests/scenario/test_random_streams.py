"""Tests that each routine call and each location in a scenario has its own random stream and sequence numbers."""

from collections import Counter

import pytest

from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.rng import derive_stream_id
from tests.scenario.support import create_flow_context, get_content, load_scenario_text, trace_arrivals

ARRIVAL_COUNT = 200


def collect_attribute(scenario, attribute="id"):
    """Return, for each arrival, the values of `attribute` in its puts and batch puts."""
    traces = trace_arrivals(scenario, ARRIVAL_COUNT)
    return [[get_content(item[attribute]) for item in trace.items] for trace in traces]


def load_calls(directory, routine, steps="{do: save}, {do: save}", extra=""):
    text = f"""
        routines:
          save: [{routine}]
          pair: [{{do: save}}, {{do: save}}]
        flows: {{f: {{steps: [{steps}]}}}}
        {extra}
    """
    return load_scenario_text(directory, text)


@pytest.mark.parametrize(
    "spec", ["{uuid: v4}", "{uuid: v7}", "{uniform: [1, 1000000000000]}", "{sequence: 1}", "{sequence: 1, cycle: 9000}"]
)
@pytest.mark.parametrize(
    ("steps", "call_count"),
    [
        ("{do: save}, {do: save}", 2),
        ("{do: pair}, {do: save}, {do: pair}", 5),
        ("{branch: [{steps: [{do: pair}]}, {steps: [{do: save}, {do: save}]}]}, {do: save}", 3),
    ],
)
def test_each_call_writes_a_distinct_item(tmp_path, spec, steps, call_count):
    ids = collect_attribute(load_calls(tmp_path, f"{{put: {{id: {spec}}}}}", steps))
    assert len({item_id for arrival_ids in ids for item_id in arrival_ids}) == call_count * ARRIVAL_COUNT


def test_a_named_value_is_shared_by_all_calls(tmp_path):
    ids = collect_attribute(load_calls(tmp_path, "{put: {id: '{id}'}}", extra="values: {id: {uuid: v4}}"))
    assert [first for first, _ in ids] == [second for _, second in ids]
    assert len({first for first, _ in ids}) == ARRIVAL_COUNT


def test_waits_and_branches_are_independent_per_call(tmp_path):
    routine = "{wait: [1s, 2s]}, {branch: [{steps: [{put: {id: a}}]}, {steps: [{put: {id: b}}]}]}"
    scenario = load_calls(tmp_path, routine)
    assert all(len(set(trace.waits)) == 2 for trace in trace_arrivals(scenario, ARRIVAL_COUNT))
    path_counts = Counter("".join(ids) for ids in collect_attribute(scenario))
    assert path_counts == pytest.approx(dict.fromkeys(["aa", "ab", "ba", "bb"], ARRIVAL_COUNT / 4), abs=20)


def test_the_first_call_uses_the_stream_of_the_routine(tmp_path):
    ids = collect_attribute(load_calls(tmp_path, "{put: {id: {shard: 1000}}}"))
    stream_id = derive_stream_id("routine save/0/id")
    samples = [create_flow_context(number).get_random(stream_id) for number in range(ARRIVAL_COUNT)]
    assert [first for first, _ in ids] == [str(int(sample * 1000)) for sample in samples]


def test_calls_generate_the_same_values_in_every_design(tmp_path):
    text = """
        routines: {save: [{put: {id: {uuid: v4}}}]}
        flows: {f: {steps: [{do: save}, {do: save}]}}
        designs:
          base: {}
          changed:
            routines: {save: [{put: {id: {uuid: v4}, version: {sequence: 1}}}]}
            flows: {f: {steps: [{wait: 1s}, {do: save}, {count: saved}, {do: save}]}}
    """
    base_ids = collect_attribute(load_scenario_text(tmp_path, text, "base"))
    assert collect_attribute(load_scenario_text(tmp_path, text, "changed")) == base_ids


def test_sequences_of_calls_batches_and_the_preload_are_disjoint(tmp_path):
    routine = "{put: &item {id: {sequence: 1}}}, {batch: 2, put: *item}, {batch: 3, put: *item}"
    scenario = load_calls(tmp_path, routine, extra="preload: {count: 7, put: *item}")
    preload_ids = [Workload(scenario).build_preload_item(create_flow_context(number))["id"]["S"] for number in range(7)]
    assert preload_ids == list("1234567")
    flow_ids = [item_id for ids in collect_attribute(scenario) for item_id in ids]
    assert len({*preload_ids, *flow_ids}) == 7 + 12 * ARRIVAL_COUNT


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("{sequence: 1}", ["12", "34", "56", "78"]),
        ("{sequence: 1, repeat: 2}", ["12", "12", "34", "34"]),
        ("{sequence: 0, cycle: 4}", ["02", "13", "20", "31"]),
    ],
)
def test_sequence_numbers_of_two_calls(tmp_path, spec, expected):
    scenario = load_calls(tmp_path, f"{{put: {{id: {spec}}}}}")
    assert ["".join(ids) for ids in collect_attribute(scenario)[:4]] == expected
    assert Workload(scenario).numbers_per_arrival == 1


def test_mutually_exclusive_calls_leave_no_gaps_in_a_sequence(tmp_path):
    steps = "{branch: [{steps: [{do: save}]}, {steps: [{do: save}]}]}"
    ids = collect_attribute(load_calls(tmp_path, "{put: {id: {sequence: 0}}}", steps))
    assert ids == [[str(number)] for number in range(ARRIVAL_COUNT)]


@pytest.mark.parametrize(
    "text",
    [
        "values: {f/0/id: {uuid: v4}}\nflows: {f: {steps: [{put: {id: {uuid: v4}}}, {put: {id: '{f/0/id}'}}]}}",
        "values: {f: {choice: [{map: {id: {uuid: v4}}}]}}\n"
        "flows: {f: {steps: [{put: {id: {uuid: v4}}}, {put: {id: '{f.id}'}}]}}",
        "values: {a: {choice: [{uuid: v7}]}, a/0: {uuid: v7}}\n"
        "flows: {f: {steps: [{put: {id: '{a}'}}, {put: {id: '{a/0}'}}]}}",
        "routines: {r: [{put: {id: {uuid: v4}}}]}\nflows: {routine r: {steps: [{put: {id: {uuid: v4}}}, {do: r}]}}",
    ],
    ids=["value named as a path", "value named as a flow", "two values", "flow named as a routine"],
)
def test_names_with_equal_label_text_have_independent_streams(tmp_path, text):
    assert [len(set(ids)) for ids in collect_attribute(load_scenario_text(tmp_path, text))] == [2] * ARRIVAL_COUNT


def test_an_attribute_named_as_a_path_has_an_independent_stream(tmp_path):
    text = "flows: {f: {steps: [{put: {id: k, a: {choice: [{uuid: v4}]}, a/0: {uuid: v4}}}]}}"
    (item,) = trace_arrivals(load_scenario_text(tmp_path, text), 1)[0].items
    assert item["a"] != item["a/0"]


def test_a_value_named_probe_is_independent_of_probe_sampling(tmp_path):
    scenario = load_scenario_text(
        tmp_path, "values: {probe: {shard: 2}}\nflows: {f: {steps: [{put: {id: '{probe}'}}]}}"
    )
    ids = collect_attribute(scenario)
    stream_id = derive_stream_id("probe")
    probed_numbers = [n for n in range(ARRIVAL_COUNT) if create_flow_context(n).get_random(stream_id) < 0.25]
    assert {ids[number][0] for number in probed_numbers} == {"0", "1"}
