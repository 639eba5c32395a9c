"""Test the conflicts of write transactions, in virtual time and through boto3."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError
from pytest import approx

from harness.simulation.runner import simulate_design
from tests.emulator.support import TABLE, EmulatorClient, make_table, to_wire
from tests.support.scenarios import build_put_step, build_scenario, build_update_step

COUNTER_UPDATE = {"update": {"key": {"id": "stock"}, "add": {"sold": 1}}}


def make_put_actions(*keys):
    return [{"Put": {"TableName": TABLE, "Item": to_wire(pk=key)}} for key in keys]


@pytest.fixture
def client():
    client = EmulatorClient(make_table("pk"), transaction_seconds=0.01)
    client.call("TransactWriteItems", TransactItems=make_put_actions("a"))
    client.now = 0.009
    return client


@pytest.mark.parametrize(("operation", "member"), [("PutItem", "Item"), ("UpdateItem", "Key"), ("DeleteItem", "Key")])
def test_a_single_write_conflicts_until_the_transaction_ends(client, operation, member):
    assert client.expect_error(operation, **{member: to_wire(pk="a")}).code == "TransactionConflictException"
    assert client.try_call(operation, **{member: to_wire(pk="b")}) is None
    client.now = 0.01
    assert client.try_call(operation, **{member: to_wire(pk="a")}) is None


def test_another_transaction_is_cancelled_and_holds_nothing(client):
    error = client.expect_error("TransactWriteItems", TransactItems=make_put_actions("b", "a"))
    assert [reason["Code"] for reason in error.members["CancellationReasons"]] == ["None", "TransactionConflict"]
    assert client.read_all_items(ConsistentRead=True) == [to_wire(pk="a")]
    assert client.try_call("PutItem", Item=to_wire(pk="b")) is None


def test_only_a_transactional_read_conflicts(client):
    assert client.try_call("GetItem", Key=to_wire(pk="a")) is None
    error = client.expect_error(
        "TransactGetItems", TransactItems=[{"Get": {"TableName": TABLE, "Key": to_wire(pk="a")}}]
    )
    assert error.message.endswith("[TransactionConflict]")


@pytest.mark.gsi_emulator(transaction_seconds=0.5)
def test_boto3_sees_conflicts_between_concurrent_transactions_but_not_between_sequential_ones(gsi_emulator):
    dynamodb = gsi_emulator.client()
    dynamodb.create_table(**make_table("pk"))

    def send_transaction(_):
        try:
            dynamodb.transact_write_items(TransactItems=make_put_actions("a"))
        except ClientError as error:
            return error.response["CancellationReasons"][0]["Code"]
        dynamodb.put_item(TableName=TABLE, Item=to_wire(pk="b"))
        return "committed"

    assert [send_transaction(number) for number in range(2)] == ["committed"] * 2
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send_transaction, range(8))) == {"committed", "TransactionConflict"}


def test_a_hot_item_commits_one_transaction_for_each_hold_and_conflicts_are_counted_apart():
    scenario = build_scenario(
        {"transaction": [build_put_step(), COUNTER_UPDATE]}, rate=100, seconds=10, emulator={"transaction_seconds": 0.1}
    )
    result = simulate_design(scenario)

    # After each hold of 100 ms, the next arrival takes 10 ms on average.
    assert result.flows["thing"].completed == approx(10 / 0.11, rel=0.03)
    writes = result.writes
    assert (writes.conflicted, writes.throttled, writes.rejected) == (2000 - writes.accepted, 0, 0)
    assert writes.accepted_share == writes.accepted / 2000
    assert (result.valid, result.causes[0].kind) == (True, "conflicts")


@pytest.mark.parametrize("send_probes", [False, True])
def test_a_flow_does_not_conflict_with_itself_and_lag_starts_at_the_acknowledgement(send_probes):
    steps = [{"transaction": [build_put_step()]}, {"transaction": [build_update_step(note="x")]}]
    result = simulate_design(
        build_scenario(*steps, emulator={"transaction_seconds": 0.1, "lag": "50ms"}), send_probes=send_probes
    )

    assert (result.valid, result.writes.accepted_share) == (True, 1)
    assert result.indexes["ByState"].lag_ms["p50"] == approx(50, rel=0.1)
    assert result.flows["thing"].latency_ms["p50"] == approx(200, rel=0.03)


@pytest.mark.parametrize(("rate", "worker_count"), [(10, 1), (50, 1), (50, 3)])
def test_the_share_of_conflicts_is_that_of_erlangs_loss_formula(rate, worker_count):
    scenario = build_scenario({"transaction": [COUNTER_UPDATE]}, rate=rate, seconds=5003 / rate)
    result = simulate_design(scenario, worker_count=worker_count)

    offered_load = rate * 0.01
    assert result.arrivals.started == 5003
    assert 1 - result.completed_share == approx(offered_load / (1 + offered_load), rel=0.1)
