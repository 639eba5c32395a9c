"""Tests the `each` steps of queries and scans, in flows and in readers."""

from textwrap import dedent

import pytest

from harness.aws.write_guard import OwnershipGuard
from harness.dynamodb.messages import Response
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.measure.counters import ProbeOutcome
from harness.scenario.flow_analysis import get_max_wait_seconds, has_write_steps
from harness.scenario.model.base import ScenarioLineError
from harness.scenario.model.scenario import Scenario
from harness.scenario.model.steps import MAX_EACH_ITEMS
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.session import FlowOutcome
from harness.simulation.driver import SimulationDriver, run_simulation
from harness.simulation.runner import simulate_design
from tests.scenario.support import (
    RecordingSession,
    create_flow_context,
    get_content,
    get_load_error,
    load_scenario_text,
    simulate_yaml,
)

PRELOAD = """\
values: {n: {sequence: 0}, third: {sequence: 0, cycle: 3}, shard: {shard: 3}, tag: 'T#{shard}'}
preload: {count: 30, put: {id: '{n}', n: '{n}', tag: 'T#{third}'}}
"""
HOLDS_HEADER = """\
format: 1
name: holds
table:
  TableName: Holds
  KeySchema: [{AttributeName: id, KeyType: HASH}]
  AttributeDefinitions:
    - {AttributeName: id, AttributeType: S}
    - {AttributeName: state, AttributeType: S}
    - {AttributeName: expires_at, AttributeType: N}
  GlobalSecondaryIndexes:
    - IndexName: ByExpiry
      KeySchema: [{AttributeName: state, KeyType: HASH}, {AttributeName: expires_at, KeyType: RANGE}]
      Projection: {ProjectionType: KEYS_ONLY}
"""
HOLDS = """
    flows:
      hold: {steps: [{put: {id: {uuid: v4}, state: HELD, expires_at: {timestamp: millis, offset: 3s}}}]}
    readers:
      sweep:
        every: 1s
        query: {index: ByExpiry, key: {state: HELD, expires_at: {lt: {timestamp: millis}}}, limit: 7, pages: all}
        each:
          - {update: {remove: [state]}, condition: {state: HELD}}
          - count: released
    load: [{for: 5s, rate: 40}, {for: 6s, rate: 0}]
"""


class PagedSession(RecordingSession):
    """Serves `pages`, each a string of one-letter ids or None for a failure. Fetches lack the item "x"."""

    def __init__(self, pages, outcomes_by_id=None):
        super().__init__()
        self.events = []
        self._pages = pages
        self._outcomes_by_id = outcomes_by_id or {}

    def send_reads(self, operation, bodies):
        yield from ()
        (body,) = bodies
        if operation == "BatchGetItem":
            keys = [key for key in reversed(body["RequestItems"]["Things"]["Keys"]) if key != {"id": {"S": "x"}}]
            items = [key | {"source": {"S": "table"}} for key in keys]
            return [Response(200, "", {"Responses": {"Things": items}}, 0, 0)]
        page_index = body.get("ExclusiveStartKey", 0)
        self.events.append(f"page {page_index}")
        if self._pages[page_index] is None:
            return None
        page = {"Items": [{"id": {"S": item_id}} for item_id in self._pages[page_index]]}
        if page_index + 1 < len(self._pages):
            page["LastEvaluatedKey"] = page_index + 1
        return [Response(200, "", page, 0, 0)]

    def send_write(self, operation, body, flow_context):
        yield from super().send_write(operation, body, flow_context)
        item_id = get_content(body["Key"]["id"]) if "Key" in body else "put"
        self.events.append(item_id)
        return self._outcomes_by_id.get(item_id)

    def increment_counter(self, counter):
        self.events.append(counter)


def format_flow(steps, sections=""):
    return f"flows: {{f: {{steps: [{steps}]}}}}\n{sections}"


def run_flow(directory, steps, session, sections="", arrival=None):
    """Run one arrival of the flow `steps` in `session`, and return its outcome."""
    flow = Workload(load_scenario_text(directory, format_flow(steps, sections))).flows["f"]
    task = flow(arrival or create_flow_context(0), session)
    while True:
        try:
            session.waits.append(next(task))
        except StopIteration as stop:
            return stop.value


def test_each_page_is_processed_before_the_next_is_read(tmp_path):
    session = PagedSession(["ab", "", "c"])
    step = "{scan: {pages: all}, each: [{delete: {}}], found: [{count: found}], missing: [{count: missing}]}"
    assert run_flow(tmp_path, step, session) is None
    assert session.events == ["page 0", "a", "b", "page 1", "page 2", "c", "found"]


def test_fetched_items_keep_the_order_of_the_index_and_omit_deleted_items(tmp_path):
    session = PagedSession(["axbc"])
    step = "{scan: {fetch: true}, as: item, each: [{put: {id: '{item.id} in {item.source}'}}]}"
    run_flow(tmp_path, step, session)
    assert [get_content(item["id"]) for item in session.items] == ["a in table", "b in table", "c in table"]


@pytest.mark.parametrize(
    ("outcome", "expected_events", "expected_outcome"),
    [
        (FlowOutcome.REJECTED, ["page 0", "a", "rejected", "page 1", "b", "done", "after"], None),
        (FlowOutcome.FAILED, ["page 0", "a", "page 1", "b", "done"], FlowOutcome.FAILED),
    ],
)
def test_unsuccessful_write_ends_only_the_steps_of_its_item(tmp_path, outcome, expected_events, expected_outcome):
    session = PagedSession(["a", "b"], {"a": outcome})
    steps = "{scan: {pages: all}, each: [{delete: {}, rejected: [{count: rejected}]}, {count: done}]}, {count: after}"
    assert run_flow(tmp_path, steps, session) is expected_outcome
    assert session.events == expected_events


def test_stop_ends_only_the_steps_of_its_item(tmp_path):
    session = PagedSession(["abc"])
    each = "[{if: '{item.id}', equals: b, then: [{stop: true}]}, {delete: {}}]"
    run_flow(tmp_path, f"{{scan: {{}}, as: item, each: {each}}}, {{count: after}}", session)
    assert session.events == ["page 0", "a", "c", "after"]


def test_failed_page_ends_the_flow(tmp_path):
    session = PagedSession(["a", None, "b"])
    assert run_flow(tmp_path, "{scan: {pages: all}, each: [{delete: {}}]}", session) is FlowOutcome.FAILED
    assert session.events == ["page 0", "a", "page 1"]


def test_later_steps_keep_the_implicit_key_and_get_the_first_item(tmp_path):
    session = PagedSession(["ab"])
    scan = "{scan: {}, as: item, each: [{delete: {}}], found: [{delete: {}}, {delete: {key: {id: '{item.id}'}}}]}"
    run_flow(tmp_path, "{delete: {key: {id: own}}}, " + scan, session)
    assert session.events == ["own", "page 0", "a", "b", "own", "a"]


def test_nested_each_can_use_both_items(tmp_path):
    session = PagedSession(["ab"])
    inner_step = "{scan: {}, as: inner, each: [{put: {id: '{outer.id}{inner.id}', other: {uuid: v4}}}]}"
    run_flow(tmp_path, f"{{scan: {{}}, as: outer, each: [{inner_step}]}}", session)
    assert [get_content(item["id"]) for item in session.items] == ["aa", "ab", "ba", "bb"]
    assert len({get_content(item["other"]) for item in session.items}) == 4


def test_inline_values_are_drawn_for_each_item_and_named_values_once(tmp_path):
    sections = "values: {run: {uuid: v4}, label: 'R#{run}', n: {sequence: 7}}\n"
    sections += "routines: {save: [{put: {id: {uuid: v4}, label: '{label}', n: '{n}'}}]}"
    batch = "{batch: 2, shared: [run, n], put: {id: {uuid: v4}, label: '{label}', n: '{n}'}}"
    loop = f"{{scan: {{pages: all}}, each: [{{do: save}}, {batch}]}}"
    session, repeated_session, plain_session = (PagedSession(["ab", "c"]) for _ in range(3))
    run_flow(tmp_path, f"{loop}, {loop}, {{do: save}}", session, sections)
    run_flow(tmp_path, f"{loop}, {loop}, {{do: save}}", repeated_session, sections)
    run_flow(tmp_path, "{do: save}", plain_session, sections)
    assert session.items == repeated_session.items
    assert len({get_content(item["id"]) for item in session.items}) == 2 * 3 * 3 + 1
    (expected_item,) = plain_session.items
    assert all((item["label"], item["n"]) == (expected_item["label"], {"N": "7"}) for item in session.items)


def test_waits_and_branches_are_drawn_for_each_item(tmp_path):
    session = PagedSession(["a" * 1000])
    arrival = create_flow_context(0)
    each = "[{wait: [1s, 3s]}, {branch: [{steps: [{count: rare}]}, {weight: 3}]}]"
    run_flow(tmp_path, f"{{scan: {{}}, each: {each}}}", session, arrival=arrival)
    assert session.events.count("rare") == pytest.approx(250, abs=55)
    assert len(set(session.waits)) == 1000
    assert arrival.wait_seconds == pytest.approx(sum(session.waits))
    assert arrival.wait_seconds == pytest.approx(2000, abs=75)


def test_too_many_items_raise_an_error_at_the_line_of_the_read(tmp_path):
    session = PagedSession(["a", "b" * MAX_EACH_ITEMS])
    with pytest.raises(ScenarioLineError, match="more than 100,000 items for `each`") as exc_info:
        run_flow(tmp_path, "{scan: {pages: all}, each: [{delete: {}}]}", session)
    assert (exc_info.value.line, session.events) == (6, ["page 0", "a", "page 1"])


@pytest.mark.parametrize(
    ("read", "expected_count"),
    [
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4}", 4),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4, pages: all}", 10),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4, pages: 2, fan_out: shard}", 24),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4, pages: all, fan_out: shard, fetch: true}", 30),
        ("query: {index: ByTag, key: {tag: '{tag}'}, limit: 4}, again: {until: missing}", 10),
        ("scan: {filter: {n: {lt: 7}}, limit: 4, pages: all}", 7),
    ],
)
def test_each_deletes_every_returned_item_once(tmp_path, read, expected_count):
    each = "[{delete: {}, condition: {n: '{item.n}'}}, {count: deleted}]"
    steps = f"{{{read}, as: item, each: {each}}}, {{scan: {{}}, each: [{{count: remaining}}]}}"
    result = simulate_yaml(tmp_path, format_flow(steps, PRELOAD), rate=1)
    assert result.counters == {"deleted": expected_count, "remaining": 30 - expected_count}
    assert result.writes.attempted == expected_count


@pytest.mark.parametrize("worker_count", [1, 3])
def test_reader_releases_each_expired_hold_once(tmp_path, worker_count):
    scenario = load_scenario_text(tmp_path, HOLDS, header=HOLDS_HEADER)
    result = simulate_design(scenario, settings=Settings(lag="0"), worker_count=worker_count)
    reader = result.readers["sweep"]
    assert (result.problems, result.counters, reader.completed) == ([], {"released": 200}, 11)
    # A release is 1 WCU in the table and 1 in the index.
    assert reader.consumed.write == 2 * 200


def test_stale_index_makes_a_reader_repeat_writes_that_are_rejected(tmp_path):
    scenario = load_scenario_text(tmp_path, HOLDS, header=HOLDS_HEADER)
    result = simulate_design(scenario, settings=Settings(lag="2s"))
    reader = result.readers["sweep"]
    assert (result.counters, reader.completed) == ({"released": 200}, 11)
    assert result.writes.rejected == reader.returned - 200 > 200


def test_probes_sample_the_items_of_one_read_independently(tmp_path):
    text = PRELOAD.replace("30", "400") + format_flow("{scan: {}, each: [{update: {set: {tag: {uuid: v4}}}}]}")
    scenario = load_scenario_text(tmp_path, text).with_load((1, 1))
    index = simulate_design(scenario, settings=Settings(lag="50ms"), probe_share=0.25).indexes["ByTag"]
    # A change of the index key is a delete and an insert, so each sampled write has two probes.
    assert index.probes[ProbeOutcome.VISIBLE] == pytest.approx(2 * 100, abs=70)
    assert index.lag_ms["p50"] == pytest.approx(50, rel=0.25)


def test_each_cannot_change_the_items_of_an_existing_table(tmp_path):
    each = "[{branch: [{steps: [{delete: {}}]}, {steps: [{update: {set: {tag: swept}}}]}]}]"
    text = f"readers: {{r: {{every: 1s, scan: {{}}, each: {each}}}}}\nload: [{{for: 1s, rate: 0}}]"
    scenario = load_scenario_text(tmp_path, text)
    emulator = Emulator(Settings(lag="0", create_seconds=0))
    driver = SimulationDriver(emulator)
    emulator.handle_request("CreateTable", scenario.table.to_definition(), driver.now)
    for number in range(20):
        emulator.handle_request("PutItem", {"TableName": "Things", "Item": {"id": {"S": str(number)}}}, driver.now)
    original_page = emulator.handle_request("Scan", {"TableName": "Things", "ConsistentRead": True}, driver.now)
    driver.sleep(5)
    result = run_simulation(driver, scenario, 1, guard=OwnershipGuard(Workload(scenario).schema, "run", lambda _: None))
    assert result.writes.rejected == 20
    assert emulator.handle_request("Scan", {"TableName": "Things"}, driver.server_time) == original_page


def test_batch_in_a_reader_reserves_numbers_so_that_an_existing_table_refuses_it(tmp_path):
    text = "readers: {r: {rate: 1, scan: {}, each: [{batch: 2, put: {id: {uuid: v4}}}]}}"
    assert Workload(load_scenario_text(tmp_path, text)).numbers_per_arrival == 3


@pytest.mark.parametrize(("step", "is_writing"), [("{do: release}", True), ("{get: {}}", False)])
def test_reader_writes_if_its_steps_do(tmp_path, step, is_writing):
    text = f"routines: {{release: [{{delete: {{}}}}]}}\nreaders: {{r: {{rate: 1, scan: {{}}, each: [{step}]}}}}"
    assert has_write_steps(load_scenario_text(tmp_path, text)) == is_writing


@pytest.mark.parametrize(
    ("read", "expected_seconds"),
    [
        ("scan: {limit: 10, pages: 3}", 30 * 2),
        ("scan: {limit: 10}, again: {until: found, attempts: 2, backoff: 1s}", 10 * 2 + 1),
        ("scan: {limit: 10}, again: {until: missing, attempts: 2, backoff: 1s}", 20 * 2 + 1),
        ("query: {key: {id: '{shard}'}, limit: 10, fan_out: shard}", 30 * 2),
        ("query: {key: {id: '{state}'}, limit: 10, fan_out: state}", 20 * 2),
        ("scan: {limit: 10, pages: all}", MAX_EACH_ITEMS * 2),
        ("scan: {}", MAX_EACH_ITEMS * 2),
    ],
)
def test_max_wait_is_that_of_the_most_items(tmp_path, read, expected_seconds):
    values = "values: {shard: {shard: 3}, state: {choice: [a, b]}}\n"
    members = f"{read}, each: [{{wait: [1s, 2s]}}, {{stop: true}}]"
    flow_scenario = load_scenario_text(tmp_path, format_flow(f"{{{members}}}, {{wait: 5s}}", values))
    assert get_max_wait_seconds(flow_scenario) == expected_seconds + 5
    if "again" not in read:
        reader_scenario = load_scenario_text(tmp_path, f"{values}readers: {{r: {{rate: 1, {members}}}}}")
        assert get_max_wait_seconds(reader_scenario) == expected_seconds


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (format_flow("{get: {key: {id: a}}, each: [{count: a}]}"), "6: flows.f.steps[0]: unknown key 'each'"),
        (format_flow("{scan: {}, each: [{delete: {}}]}, {delete: {}}"), "6: no put, update or delete precedes"),
        (format_flow("{scan: {}, each: [{put: {id: {sequence: 1}}}]}"), "6: in `each`, a sequence would give"),
        (
            format_flow("{scan: {}, each: [{do: save}]}", "routines: {save: [{put: {id: {sequence: 1, cycle: 9}}}]}"),
            "7: in `each`, a sequence would give",
        ),
        (
            format_flow("{scan: {}, each: [{batch: 2, put: {id: '{k}'}}]}", "values: {n: {sequence: 1}, k: 'K{n}'}"),
            "6: in `each`, a batch would repeat the numbers of the sequence in 'n'",
        ),
        (
            format_flow("{scan: {}, each: [{get: {}, as: inner}]}, {put: {id: '{inner.id}'}}"),
            "6: 'inner' never has a value here",
        ),
        (format_flow("{scan: {}, each: [" * 4 + "{count: a}" + "]}" * 4), "6: `each` steps nest more than 3 deep"),
        ("readers: {r: {rate: 1, scan: {}, as: item}}", "6: readers.r: a reader's `as` names the item for its `each`"),
        (
            "values: {item: 1}\nreaders: {r: {rate: 1, scan: {}, as: item, each: [{count: a}]}}",
            "7: 'item' already names a value",
        ),
        (
            """
            readers:
              first: {rate: 1, scan: {}, as: item, each: [{count: a}]}
              second: {rate: 1, scan: {}, each: [{put: {id: '{item.id}'}}]}
            """,
            "8: 'item' never has a value here",
        ),
        (
            "readers: {r: {rate: 1, scan: {}, as: item, each: [{count: a}]}}\n"
            "preload: {count: 1, put: {id: '{item.id}'}}",
            "7: 'item' never has a value here",
        ),
    ],
)
def test_invalid_each_is_reported_at_its_line(tmp_path, text, expected_message):
    assert get_load_error(tmp_path, dedent(text)).startswith(expected_message)


def test_reader_with_each_round_trips(tmp_path):
    text = "readers: {r: {rate: 1, scan: {}, as: item, each: [{put: {id: '{item.id}'}}]}}"
    data = load_scenario_text(tmp_path, text).to_dict()
    assert data["readers"]["r"].keys() == {"rate", "scan", "as", "each"}
    assert Scenario.model_validate(data).to_dict() == data
