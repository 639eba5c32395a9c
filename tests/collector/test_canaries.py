"""Tests the canaries against the emulator's model, in virtual time."""

import gc
import math
from random import Random

import pytest

from harness.aws.journal import Journal, JournalHeader
from harness.collector.canary import MAX_UNDELETED_CANARIES, CanaryRunner, estimate_canary_cost
from harness.collector.canary_items import CanaryItemFactory, PendingCanaries
from harness.collector.health import SourceHealth
from harness.dynamodb.messages import Request, Response
from harness.dynamodb.prices import Prices
from harness.dynamodb.schema import TableSchema
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings
from harness.errors import ConfigurationError
from harness.prometheus.builder import MetricsBuilder
from harness.simulation.driver import SimulationDriver
from tests.support.scenarios import build_index_spec
from tests.support.scraping import MetricsPage, build_create_table_input


@pytest.fixture(autouse=True)
def journal_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "gsi-harness"


class CanarySimulation(SimulationDriver):
    """Operations in `dropped_requests` time out without effect. Those in `dropped_responses` time out after it."""

    def __init__(self, lag, table=None, key_overrides=(), interval=1.0, timeout=10.0):
        super().__init__(Emulator(Settings(lag=lag)))
        self.dropped_requests = set()
        self.dropped_responses = set()
        self.log_messages = []
        table = table or build_create_table_input()
        self.emulator.handle_request("CreateTable", table, 0.0)
        self.item_factory = CanaryItemFactory(TableSchema.parse(table), key_overrides)
        journal = Journal.create(JournalHeader("url", "region", None, "Things", "run", 0))
        pending = PendingCanaries(self.item_factory.schema, journal)
        self.health = SourceHealth("canary", interval, lambda: self.now, self.log_messages.append)
        self.runner = CanaryRunner(self.create_scheduler(), self.item_factory, pending, self.health, timeout)
        self.runner.start(interval)

    def send(self, request, on_response):
        timeout_response = Response.from_transport_error("Timeout", "no response", self.now, self.now)
        if request.operation in self.dropped_requests:
            super().send(Request("ListTables", {}), lambda _: on_response(timeout_response))
        elif request.operation in self.dropped_responses:
            super().send(request, lambda _: on_response(timeout_response))
        else:
            super().send(request, on_response)

    def advance_and_scrape(self, seconds):
        """Return the metrics after `seconds`. Their counters are those of the last whole second."""
        self.sleep(seconds)
        builder = MetricsBuilder("")
        self.runner.add_metrics(builder)
        self.health.add_metrics(builder)
        return MetricsPage.from_builder(builder)

    def call_emulator(self, operation, **request):
        return self.emulator.handle_request(operation, {"TableName": "Things", **request}, self.now)

    @property
    def stored_items(self):
        return self.call_emulator("Scan", ConsistentRead=True)["Items"]


@pytest.mark.parametrize("attribute_type", "SNB")
def test_a_known_lag_is_measured_for_every_index_and_key_type(attribute_type):
    table = build_create_table_input(
        build_index_spec(),
        build_index_spec("Inverted", ("state", "id"), "KEYS_ONLY"),
        build_index_spec("Bare", ("other",), "KEYS_ONLY"),
    )
    for attribute in table["AttributeDefinitions"]:
        attribute["AttributeType"] = attribute_type
    simulation = CanarySimulation("200ms", table)
    metrics = simulation.advance_and_scrape(600.9)
    assert metrics.get_values("recent_lag_quantile_seconds", quantile="0.5") == pytest.approx([0.2] * 3, rel=0.05)
    assert metrics.get_values("immediate_reads_total", outcome="missing") == [200] * 3
    assert metrics.get_value("writes_total", outcome="accepted") == 1200
    assert simulation.stored_items == simulation.log_messages == []


def test_zero_lag_produces_no_stale_reads():
    metrics = CanarySimulation("0").advance_and_scrape(51.5)
    assert metrics.get_total("immediate_reads_total") == 51
    assert metrics.get_value("immediate_reads_total", outcome="fresh") == 51
    assert metrics.get_values("recent_lag_quantile_seconds") == [0] * 4


def test_scrapes_do_not_change_the_metrics_or_the_log(monkeypatch):
    # Both simulations need the same jitter in their probe schedules.
    monkeypatch.setattr("harness.collector.canary.Random", lambda: Random(1))

    def run_simulation(scrape_count):
        simulation = CanarySimulation("0", interval=0.25)
        simulation.dropped_requests = {"DeleteItem"}
        for _ in range(scrape_count):
            simulation.advance_and_scrape(1 / 1024)
        metrics = simulation.advance_and_scrape(1.5 - scrape_count / 1024)
        return metrics.content, simulation.log_messages

    assert run_simulation(scrape_count=50) == run_simulation(scrape_count=0)


def test_metrics_and_failures_are_reported_within_a_second_when_the_interval_is_long():
    simulation = CanarySimulation("10ms", interval=300.0)
    simulation.dropped_requests = {"DeleteItem"}
    simulation.sleep(1.01)
    assert simulation.log_messages == ["canary: Timeout: no response; continuing"]
    assert simulation.advance_and_scrape(0).get_value("recent_lag_samples") == 1


def test_a_stalled_index_is_sampled_at_a_fixed_rate_within_the_cost_estimate_and_its_samples_expire():
    simulation = CanarySimulation("10ms")
    simulation.call_emulator("HoldIndex", IndexName="ByState")
    metrics = simulation.advance_and_scrape(101.5)
    assert metrics.get_value("immediate_reads_total", outcome="missing") == 101
    assert 4 < metrics.get_value("oldest_unseen_seconds") <= 10
    assert math.isnan(metrics.get_value("recent_lag_quantile_seconds", quantile="0.5"))
    write_units = metrics.get_total("consumed_capacity_units_total")
    read_units = metrics.get_total("probe_capacity_units_total")
    cost_per_canary = Prices().get_request_cost(read_units, write_units) / 101
    assert 0.8 < cost_per_canary / estimate_canary_cost(simulation.item_factory, "run", 10) <= 1

    simulation.call_emulator("ReleaseIndex", IndexName="ByState")
    assert simulation.advance_and_scrape(620).get_value("recent_lag_quantile_seconds", quantile="0.999") < 0.02


def test_key_overrides_are_measured_when_many_entries_share_the_index_key():
    simulation = CanarySimulation(
        "200ms", build_create_table_input(build_index_spec(keys=["state"])), ["state=PENDING"]
    )
    for number in range(500):
        simulation.call_emulator("PutItem", Item={"id": {"S": str(number)}, "state": {"S": "PENDING"}})
    metrics = simulation.advance_and_scrape(201.5)
    assert metrics.get_value("immediate_reads_total", outcome="missing") == 201
    assert metrics.get_value("recent_lag_quantile_seconds", quantile="0.5") == pytest.approx(0.2, rel=0.05)
    assert simulation.log_messages == []


def test_a_user_item_with_a_canary_key_is_not_modified():
    simulation = CanarySimulation("0")
    user_item = simulation.item_factory.create_item() | {"note": {"S": "user"}}
    simulation.call_emulator("PutItem", Item=user_item)
    simulation.item_factory.create_item = lambda: {name: user_item[name] for name in ("id", "state", "at")}
    assert simulation.advance_and_scrape(6.5).get_value("writes_total", outcome="rejected") == 5
    simulation.dropped_responses = {"PutItem"}
    simulation.advance_and_scrape(30)
    assert simulation.stored_items == [user_item]


@pytest.mark.parametrize(
    ("dropped_requests", "dropped_responses"),
    [
        pytest.param({"DeleteItem"}, set(), id="dropped deletes"),
        pytest.param(set(), {"PutItem"}, id="dropped responses"),
        pytest.param({"PutItem", "Query", "DeleteItem"}, set(), id="outage"),
    ],
)
def test_undeleted_canaries_are_bounded_during_a_fault_and_deleted_after_it(
    dropped_requests, dropped_responses, journal_directory
):
    simulation = CanarySimulation("10ms")
    simulation.dropped_requests = dropped_requests
    simulation.dropped_responses = dropped_responses
    metrics = simulation.advance_and_scrape(500.5)
    assert len(simulation.stored_items) <= metrics.get_value("items") <= MAX_UNDELETED_CANARIES + 1
    assert metrics.get_value("data_age_seconds") > 390
    (journal,) = journal_directory.iterdir()
    assert all(item["id"]["S"] in journal.read_text() for item in simulation.stored_items)

    simulation.dropped_requests = simulation.dropped_responses = ()
    metrics = simulation.advance_and_scrape(100)
    assert (simulation.stored_items, metrics.get_value("items")) == ([], 0)
    assert metrics.get_value("data_age_seconds") < 2
    assert simulation.log_messages[0] == "canary: Timeout: no response; continuing"
    assert simulation.log_messages[-1] == "canary: recovered"


def count_reachable_entries(root, excluded):
    visited_ids = {id(node) for node in excluded}
    stack = [root]
    entry_count = 0
    while stack:
        node = stack.pop()
        if id(node) not in visited_ids and not callable(node) and not isinstance(node, int | float | str):
            visited_ids.add(id(node))
            stack += gc.get_referents(node)
            entry_count += len(node) if isinstance(node, dict) else 1
    return entry_count


def test_memory_and_journal_size_are_bounded(journal_directory):
    simulation = CanarySimulation("3ms", interval=5.0)
    sizes = []
    for seconds in (1000, 9000):
        simulation.sleep(seconds)
        sizes.append(count_reachable_entries(simulation.runner, excluded=[simulation]))
    assert sizes[1] < 1.1 * sizes[0]
    (journal,) = journal_directory.iterdir()
    assert len(journal.read_text().splitlines()) <= 102


@pytest.mark.parametrize(
    ("key_overrides", "expected_message"),
    [
        (["state"], "expected ATTRIBUTE=VALUE"),
        (["stat=NEW"], "did you mean 'state'"),
        (["state=A", "state=B"], "given twice"),
        (["id=1"], "omit id"),
        (["at=soon"], "at is of type N"),
        ([f"state={'x' * 1025}"], "longer than 1,024 bytes"),
    ],
)
def test_invalid_key_overrides_are_rejected(key_overrides, expected_message):
    schema = TableSchema.parse(build_create_table_input())
    schema.attribute_types["at"] = "N"
    with pytest.raises(ConfigurationError, match=expected_message):
        CanaryItemFactory(schema, key_overrides)
