"""Tests the scope of read items (`as`) and of the implicit key."""

from itertools import count

import pytest

from harness.scenario.model.scenario import Scenario
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.rng import FlowContext
from tests.scenario.support import NOW, RecordingSession, get_load_error, load_scenario_text, trace_arrivals

ORDER = {"id": {"S": "order-1"}, "tag": {"S": "NEW"}}
READ_STEP = "{get: {key: {id: order-1}}, as: order}"
REFERENCING_STEP = "{put: {id: copy, tag: '{order.tag}'}}"
CHECK_ACTION = "{check: {key: {id: checked}}, condition: {id: {exists: true}}}"
UPDATE_STEP = "{update: {set: {tag: x}}}"


def format_flow(*steps):
    return f"flows: {{f: {{steps: [{', '.join(steps)}]}}}}\n"


def format_read(**branches):
    return READ_STEP[:-1] + "".join(f", {keyword}: [{steps}]" for keyword, steps in branches.items()) + "}"


def trace_flow(directory, text, reject_writes=False):
    return trace_arrivals(load_scenario_text(directory, text), 1, stored_items=[ORDER], reject_writes=reject_writes)[0]


def test_a_batch_keeps_read_items_and_regenerates_named_values(tmp_path):
    batch = "{batch: 3, put: {id: '{id}', tag: '{order.tag}'}}"
    trace = trace_flow(tmp_path, "values: {id: {uuid: v4}}\n" + format_flow("{put: {id: '{id}'}}", READ_STEP, batch))
    assert [item.get("tag") for item in trace.items] == [None, *[{"S": "NEW"}] * 3]
    assert len({item["id"]["S"] for item in trace.items}) == 4


def test_a_batch_delete_uses_a_read_item(tmp_path):
    batch = "{batch: 2, delete: {id: '{order.id}#{line}'}}"
    trace = trace_flow(tmp_path, "values: {line: {sequence: 0}}\n" + format_flow(format_read(found=batch)))
    deletes = trace.bodies[-1]["RequestItems"]["Things"]
    assert [delete["DeleteRequest"]["Key"]["id"]["S"] for delete in deletes] == ["order-1#1", "order-1#2"]


def test_a_transaction_and_its_rejected_steps_use_a_read_item(tmp_path):
    batch = "{batch: 1, put: {id: b, tag: '{order.tag}'}}"
    transaction = f"{{transaction: [{REFERENCING_STEP}], rejected: [{batch}]}}"
    trace = trace_flow(tmp_path, format_flow(READ_STEP, transaction), reject_writes=True)
    assert trace.bodies[1]["TransactItems"][0]["Put"]["Item"]["tag"] == {"S": "NEW"}
    assert trace.items == [{"id": {"S": "b"}, "tag": {"S": "NEW"}}]


def test_a_fan_out_uses_a_read_item(tmp_path):
    query = "{query: {index: ByTag, key: {tag: '{order.tag}#{shard}'}, fan_out: shard}}"
    trace = trace_flow(tmp_path, "values: {shard: {shard: 2}}\n" + format_flow(format_read(found=query)))
    assert [body["ExpressionAttributeValues"][":k0"]["S"] for body in trace.bodies[1:]] == ["NEW#0", "NEW#1"]


def test_a_named_timestamp_first_used_in_a_fan_out_is_generated_once(tmp_path):
    values = "values: {shard: {shard: 3}, now: {timestamp: seconds}, tag: '{now}#{shard}'}\n"
    query = "{query: {index: ByTag, key: {tag: '{tag}'}, fan_out: shard}}"
    flow = Workload(load_scenario_text(tmp_path, values + format_flow(query, "{put: {id: '{now}'}}"))).flows["f"]
    trace = RecordingSession()
    start_time = int(NOW)
    trace.run_flow(flow, FlowContext(1, 0, count(start_time).__next__))
    tags = [body["ExpressionAttributeValues"][":k0"]["S"] for body in trace.bodies[:3]]
    assert tags == [f"{start_time}#{shard}" for shard in range(3)]
    assert trace.items == [{"id": {"S": str(start_time)}}]


def test_a_later_read_with_the_same_name_replaces_the_item(tmp_path):
    missing_read = READ_STEP.replace("order-1", "unknown")
    steps = [READ_STEP, REFERENCING_STEP, missing_read, REFERENCING_STEP, READ_STEP, REFERENCING_STEP]
    trace = trace_flow(tmp_path, format_flow(*steps))
    assert [item.get("tag") for item in trace.items] == [{"S": "NEW"}, None, {"S": "NEW"}]


@pytest.mark.parametrize(
    "text",
    [
        f"flows: {{a: {{steps: [{READ_STEP}]}}, b: {{steps: [{REFERENCING_STEP}]}}}}",
        f"flows: {{b: {{steps: [{REFERENCING_STEP}]}}, a: {{steps: [{READ_STEP}]}}}}",
        format_flow(REFERENCING_STEP, READ_STEP),
        format_flow(format_read(missing=REFERENCING_STEP)),
        format_flow(READ_STEP, format_read(missing=REFERENCING_STEP)),
        format_flow(format_read(found="{stop: true}"), REFERENCING_STEP),
        format_flow(f"{{branch: [{{steps: [{READ_STEP}]}}, {{steps: [{REFERENCING_STEP}]}}]}}"),
        format_flow(f"{{if: 1, equals: 2, then: [{READ_STEP}], else: [{REFERENCING_STEP}]}}"),
        format_flow(f"{{put: {{id: a}}, rejected: [{READ_STEP}]}}", REFERENCING_STEP),
        format_flow(READ_STEP) + "preload: {count: 1, put: {id: a, tag: '{order.tag}'}}",
        format_flow(READ_STEP) + "readers: {r: {rate: 1, scan: {filter: {tag: '{order.tag}'}}}}",
    ],
)
def test_a_reference_that_never_has_a_value_is_an_error(tmp_path, text):
    line = 6 + text.count("\n", 0, text.index("{order.tag}"))
    assert get_load_error(tmp_path, text).startswith(f"{line}: 'order' never has a value here")


def test_a_named_value_cannot_use_a_read_item(tmp_path):
    message = get_load_error(tmp_path, "values: {tag: '{order.tag}'}\n" + format_flow(READ_STEP))
    assert message == "6: 'order' is an item that a step reads, so a named value cannot use it"


@pytest.mark.parametrize(
    ("text", "expected_tag"),
    [
        (format_flow(f"{{if: 1, equals: 1, then: [{READ_STEP}]}}", REFERENCING_STEP), {"S": "NEW"}),
        (format_flow(f"{{branch: [{{weight: 0, steps: [{READ_STEP}]}}, {{}}]}}", REFERENCING_STEP), None),
        (f"routines: {{load: [{READ_STEP}]}}\n" + format_flow("{do: load}", REFERENCING_STEP), {"S": "NEW"}),
        (
            f"routines: {{save: [{REFERENCING_STEP}]}}\n"
            + format_flow(format_read(found="{do: save}", missing="{do: save}")),
            {"S": "NEW"},
        ),
        (
            f"routines: {{save: [{REFERENCING_STEP}]}}\n"
            f"flows: {{f: {{steps: [{{do: save}}]}}, g: {{steps: [{READ_STEP}, {{do: save}}]}}}}",
            None,
        ),
        (f"flows:\n  g: {{steps: [{READ_STEP}, &save {REFERENCING_STEP}]}}\n  f: {{steps: [*save]}}", None),
    ],
)
def test_a_reference_that_can_have_a_value_is_valid(tmp_path, text, expected_tag):
    scenario = load_scenario_text(tmp_path, text)
    for variant in (scenario, Scenario.model_validate(scenario.to_dict())):
        (item,) = trace_arrivals(variant, 1, stored_items=[ORDER])[0].items
        assert item.get("tag") == expected_tag


@pytest.mark.parametrize(
    ("step", "expected_id"),
    [
        ("{batch: 2, put: {id: {uuid: v4}}}", "first"),
        (READ_STEP, "first"),
        (f"{{transaction: [{CHECK_ACTION}]}}", "first"),
        (f"{{transaction: [{{put: {{id: second}}}}, {CHECK_ACTION}]}}", "second"),
        ("{transaction: [{put: {id: second}}, {delete: {key: {id: third}}}]}", "third"),
    ],
)
def test_the_implicit_key_is_that_of_the_last_put_update_or_delete(tmp_path, step, expected_id):
    trace = trace_flow(tmp_path, format_flow("{put: {id: first}}", step, UPDATE_STEP))
    assert trace.bodies[-1]["Key"] == {"id": {"S": expected_id}}


@pytest.mark.parametrize("action", [CHECK_ACTION, "{put: {id: second}}"])
def test_the_implicit_key_in_a_transaction_is_that_of_the_preceding_step(tmp_path, action):
    trace = trace_flow(tmp_path, format_flow("{put: {id: first}}", f"{{transaction: [{action}, {UPDATE_STEP}]}}"))
    assert trace.bodies[-1]["TransactItems"][1]["Update"]["Key"] == {"id": {"S": "first"}}


@pytest.mark.parametrize(
    "steps",
    [
        ["{batch: 2, put: {id: {uuid: v4}}}", UPDATE_STEP],
        [f"{{transaction: [{CHECK_ACTION}]}}", UPDATE_STEP],
        [f"{{transaction: [{{put: {{id: a}}}}, {UPDATE_STEP}]}}"],
        [format_read(found=UPDATE_STEP)],
    ],
)
def test_an_implicit_key_that_no_write_can_define_is_an_error(tmp_path, steps):
    assert get_load_error(tmp_path, format_flow(*steps)).startswith("6: no put, update or delete precedes this step")
