"""Tests steps and readers against the emulator in virtual time."""

import pytest

from harness.results.thresholds import get_exit_code
from tests.scenario.support import ARRIVAL_COUNT, simulate_yaml


def format_flow(*steps):
    return "values: {id: {uuid: v4}}\nflows: {f: {steps: [" + ", ".join(steps) + "]}}\n"


PUT_STEP = "{put: {id: '{id}', tag: '{id}', size: 5, name: 'a#b', obsolete: x}}"


@pytest.mark.parametrize(
    ("condition", "is_satisfied"),
    [
        ("size: 5", True),
        ("size: '5'", False),
        ("size: {ne: 5}", False),
        ("size: {gt: 4, le: 5}", True),
        ("size: {ge: 5, lt: 5}", False),
        ("size: {between: [1, 5]}, name: {begins_with: 'a#'}", True),
        ("name: {contains: c}", False),
        ("size: {one_of: [1, 5]}", True),
        ("name: {exists: true}, other: {exists: false}", True),
        ("'size) OR (size': 5", False),
    ],
)
def test_condition_accepts_or_rejects_the_write(tmp_path, condition, is_satisfied):
    delete = f"{{delete: {{}}, condition: {{{condition}}}, rejected: [{{count: rejected}}]}}"
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP, delete, "{count: done}"), rate=5)
    assert result.counters == {"done": 5 * is_satisfied, "rejected": 5 * (not is_satisfied)}
    assert result.flows["f"].rejected == 5 * (not is_satisfied)


def test_an_update_sets_adds_and_removes(tmp_path):
    update = "{update: {set: {name: new, tag: null}, add: {size: 2}, remove: [obsolete]}}"
    condition = "{name: new, size: 7, tag: {exists: false}, obsolete: {exists: false}}"
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP, update, f"{{delete: {{}}, condition: {condition}}}"))
    assert result.flows["f"].completed == ARRIVAL_COUNT


def test_if_step_branches_on_a_read_item(tmp_path):
    if_step = "{if: '{item.size}', equals: 5.0, then: [{count: five}, {stop: true}], else: [{count: other}]}"
    get_step = f"{{get: {{consistent: true}}, as: item, found: [{if_step}]}}"
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP, get_step, "{count: after}"))
    assert result.counters == {"five": ARRIVAL_COUNT, "other": 0, "after": 0}


def test_reread_repeats_until_the_item_is_visible(tmp_path):
    query = "{query: {index: ByTag, key: {tag: '{id}'}}, again: {attempts: 9, backoff: 10ms}, missing: [{count: no}]}"
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP, query), lag="50ms")
    # The queries are sent at 0, 10, 30 and 70 ms; only the last is later than the 50 ms lag.
    assert (result.counters["no"], result.requests.by_operation["Query"]) == (0, 4 * ARRIVAL_COUNT)


def test_flows_and_branches_follow_their_weights(tmp_path):
    text = """
        flows:
          rare: {steps: [{get: {key: {id: a}}}]}
          common: {weight: 3, steps: [{branch: [{weight: 2, steps: [{count: a}]}, {steps: [{count: b}]}]}]}
    """
    result = simulate_yaml(tmp_path, text, rate=4000, throttle=False)
    assert result.flows["rare"].completed == pytest.approx(1000, abs=110)
    assert result.counters == {"a": pytest.approx(2000, abs=130), "b": pytest.approx(1000, abs=110)}


def test_cyclic_sequence_is_uniform_with_batches(tmp_path):
    text = """
        values: {id: {sequence: 1}, tag: {sequence: 0, cycle: 4}}
        flows: {f: {steps: [{put: {id: '{id}', tag: '{tag}'}}, {batch: 3, put: {id: '{id}', other: '{tag}'}}]}}
        duplicates: {ids: id, tags: tag, others: other}
    """
    result = simulate_yaml(tmp_path, text)
    assert result.counters == {"ids": 0, "tags": ARRIVAL_COUNT - 4, "others": 3 * ARRIVAL_COUNT - 4}


@pytest.mark.parametrize(
    ("read_spec", "request_count", "scanned_count", "returned_count"),
    [
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4}", 1, 4, 4),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4, pages: 2}", 2, 8, 8),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4, pages: all, descending: true}", 3, 10, 10),
        ("query: {index: ByTag, key: {tag: '{tag}'}, fan_out: shard, filter: {n: {lt: 7}}}", 3, 30, 7),
        ("query: {index: ByTag, key: {tag: '{tag}'}, fetch: true}", 2, 10, 10),
        ("scan: {filter: {n: {ge: 28}}, limit: 20, pages: all}", 2, 30, 2),
    ],
)
def test_reader_counts_requests_and_items(tmp_path, read_spec, request_count, scanned_count, returned_count):
    text = f"""
        values: {{n: {{sequence: 0}}, third: {{sequence: 0, cycle: 3}}, shard: {{shard: 3}}, tag: 'T#{{shard}}'}}
        preload: {{count: 30, put: {{id: '{{n}}', n: '{{n}}', tag: 'T#{{third}}'}}}}
        readers: {{r: {{every: 200ms, {read_spec}}}}}
    """
    reader = simulate_yaml(tmp_path, text).readers["r"]
    assert (reader.completed, reader.requests) == (5, 5 * request_count)
    assert (reader.scanned, reader.returned) == (5 * scanned_count, 5 * returned_count)


@pytest.mark.parametrize(("limit", "expected_exit_code"), [(1.26, 0), (1.24, 1)])
def test_a_threshold_sets_the_exit_code(tmp_path, limit, expected_exit_code):
    # Each arrival consumes 2 WCU at $0.625 per million, so a million arrivals cost $1.25.
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP) + f"thresholds: {{cost_per_million: {limit}}}")
    assert get_exit_code(result) == expected_exit_code


def test_two_calls_of_a_routine_store_two_items(tmp_path):
    text = "routines: {save: [{put: {id: {uuid: v4}, tag: a}}]}\nduplicates: {repeated_tags: tag}\n"
    result = simulate_yaml(tmp_path, text + format_flow("{do: save}", "{do: save}"))
    assert result.counters == {"repeated_tags": 2 * ARRIVAL_COUNT - 1}


def test_batch_items_are_stored_with_a_read_value(tmp_path):
    copy_step = "{get: {consistent: true}, as: source, found: [{batch: 2, put: {id: '{id}', tag: '{source.tag}'}}]}"
    result = simulate_yaml(tmp_path, format_flow(PUT_STEP, copy_step) + "duplicates: {copied_tags: tag}")
    assert result.counters == {"copied_tags": 2 * ARRIVAL_COUNT}
