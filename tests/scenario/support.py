"""Provides helpers that load a scenario from YAML text and run its flows against a recording session."""

from textwrap import dedent

import pytest

from harness.dynamodb.messages import Response
from harness.emulator.settings import Settings
from harness.errors import ScenarioError
from harness.scenario.loader import ScenarioFile
from harness.scenario.workload.compiler import Workload
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.scenario.workload.session import FlowOutcome
from harness.simulation.runner import simulate_design

ARRIVAL_COUNT = 100
NOW = 1_800_000_123.456789

# The header has five lines, so a test's YAML text starts on line 6.
SCENARIO_HEADER = """\
format: 1
name: test
table: {TableName: Things, KeySchema: [{AttributeName: id, KeyType: HASH}], AttributeDefinitions: [
  {AttributeName: id, AttributeType: S}, {AttributeName: tag, AttributeType: S}], GlobalSecondaryIndexes: [
  {IndexName: ByTag, KeySchema: [{AttributeName: tag, KeyType: HASH}], Projection: {ProjectionType: ALL}}]}
"""


def write_scenario(directory, text, header=SCENARIO_HEADER):
    path = directory / "scenario.yaml"
    path.write_text(header + dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def load_scenario_text(directory, text, design=None, header=SCENARIO_HEADER):
    return ScenarioFile.read(write_scenario(directory, text, header)).resolve(design)


def get_load_error(directory, text, design=None, header=SCENARIO_HEADER):
    """Return the message of the ScenarioError that loading `text` raises, without the scenario's path."""
    with pytest.raises(ScenarioError) as exc_info:
        load_scenario_text(directory, text, design, header)
    return str(exc_info.value).removeprefix(f"{directory / 'scenario.yaml'}:")


def simulate_yaml(directory, text, rate=ARRIVAL_COUNT, **settings):
    """Return the result of one second of `rate` arrivals of the scenario `text`, which must run without errors."""
    scenario = load_scenario_text(directory, text).with_load((rate, 1))
    result = simulate_design(scenario, settings=Settings(**{"lag": "0"} | settings), probe_share=0)
    assert (result.problems, result.requests.errors) == ([], {})
    return result


def create_flow_context(number, seed=1):
    return FlowContext(derive_stream_id(seed), number, lambda: NOW)


def generate_items(directory, attributes, count=1, values="{}"):
    """Return the items that a put of `attributes`, given as YAML, generates for the first `count` arrivals."""
    scenario = load_scenario_text(directory, f"values: {values}\npreload: {{count: 1, put: {{id: k, {attributes}}}}}")
    build_item = Workload(scenario).build_preload_item
    return [build_item(create_flow_context(number)) for number in range(count)]


def generate_values(directory, spec, count=1, values="{}"):
    """Return the values of `spec`, without type codes, for the first `count` arrivals. An absent value is None."""
    items = generate_items(directory, f"v: {spec}", count, values)
    return [get_content(item["v"]) if "v" in item else None for item in items]


def get_content(attribute_value):
    """Return `attribute_value` without its type code: "a" for {"S": "a"}."""
    (content,) = attribute_value.values()
    return content


class RecordingSession:
    """A session that records request bodies and waits. GetItem is served from `stored_items`; queries find nothing."""

    def __init__(self, stored_items=(), reject_writes=False):
        self.bodies = []
        self.waits = []
        self.items = []
        """The items of PutItem and BatchWriteItem requests."""
        self._items_by_id = {item["id"]["S"]: item for item in stored_items}
        self._write_outcome = FlowOutcome.REJECTED if reject_writes else None

    def run_flow(self, flow, arrival):
        self.waits += flow(arrival, self)

    def send_write(self, operation, body, flow_context):
        yield from ()
        self.bodies.append(body)
        puts = [request.get("PutRequest", {}) for request in body.get("RequestItems", {}).get("Things", ())]
        self.items += [put["Item"] for put in (body, *puts) if "Item" in put]
        return self._write_outcome

    def send_reads(self, operation, bodies):
        yield from ()
        self.bodies += bodies
        items = [self._items_by_id.get(body["Key"]["id"]["S"]) if "Key" in body else None for body in bodies]
        return [Response(200, "", {"Item": item, "Items": []}, 0, 0) for item in items]

    def increment_counter(self, counter):
        pass


def trace_arrivals(scenario, arrival_count, **options):
    """Return a RecordingSession for each of `arrival_count` arrivals of the flow "f", or else of the first flow."""
    workload = Workload(scenario)
    flow = workload.flows.get("f") or next(iter(workload.flows.values()))
    first_number = scenario.preload.count if scenario.preload else 0
    traces = [RecordingSession(**options) for _ in range(arrival_count)]
    for arrival_index, trace in enumerate(traces):
        trace.run_flow(flow, create_flow_context(first_number + arrival_index * workload.numbers_per_arrival))
    return traces
