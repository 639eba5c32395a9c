"""The deadline, the retry quota at a scale, and the requests that a retry sends."""

from random import Random

import pytest

from harness.dynamodb.messages import Response
from harness.emulator.settings import Settings
from harness.errors import ScenarioError
from harness.scenario.loader import coerce_scenario
from harness.scenario.model.retry import RetryPolicy
from harness.scenario.workload.session import FlowOutcome
from harness.simulation.runner import simulate_design
from tests.engine.retry_support import SEED, SessionRunner
from tests.support.scenarios import (
    build_capacity,
    build_index_spec,
    build_put_step,
    build_scenario,
    build_table_spec,
    write_scenario_file,
)

ITEM = {"id": {"S": "one"}}
PUT = {"TableName": "Things", "Item": ITEM}
GET = {"TableName": "Things", "Key": ITEM}
CALLS = [("PutItem", PUT), ("GetItem", GET)]
TRANSACTION = {"TransactItems": [{"Put": PUT}]}
SUCCESS = (200, "", {})
THROTTLE = (400, "ThrottlingException", {})
CONDITION_FAILURE = (400, "ConditionalCheckFailedException", {})


def create_sender(*responses, round_trip=0):
    """Return a send function that returns `responses` in order, and then repeats the last."""
    remaining_responses = iter(responses)
    return lambda request, now: Response(*next(remaining_responses, responses[-1]), now, now + round_trip)


def build_cancellation(*codes):
    return 400, "TransactionCanceledException", {"CancellationReasons": [{"Code": code} for code in codes]}


def get_send_times(runner):
    return [send_time for send_time, _ in runner.sent_requests]


@pytest.mark.parametrize("call", CALLS)
def test_deadline_spans_round_trips_and_waits(call):
    runner = SessionRunner({"preset": "legacy", "deadline": "1s"}, create_sender(THROTTLE, round_trip=0.1))
    assert not runner.send_call(*call)
    # The fifth attempt would be sent at 1.15 s.
    assert get_send_times(runner) == pytest.approx([0, 0.15, 0.35, 0.65])
    assert [request.is_retry for _, request in runner.sent_requests] == [False, True, True, True]
    assert not runner.send_call(*call)
    assert len(runner.sent_requests) == 4


@pytest.mark.parametrize("call", CALLS)
def test_late_timer_sends_nothing_after_the_deadline(call):
    runner = SessionRunner({"attempts": 9, "deadline": "1s"}, create_sender(THROTTLE, SUCCESS), timer_delay=1)
    assert not runner.send_call(*call)
    assert get_send_times(runner) == [0]
    assert runner.counters.writes["retried"] == 0


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("round_trip", "is_successful"), [(0.9, True), (1.1, False)])
def test_response_after_the_deadline_fails_the_call(call, round_trip, is_successful):
    runner = SessionRunner({"deadline": "1s"}, create_sender(SUCCESS, round_trip=round_trip))
    assert runner.send_call(*call) == is_successful
    assert runner.counters.writes["given_up"] == 0


@pytest.mark.parametrize(
    ("retry", "response", "expected_outcome", "expected_attempts"),
    [
        ({"attempts": 3}, build_cancellation("TransactionConflict", "ConditionalCheckFailed"), FlowOutcome.REJECTED, 1),
        ({"attempts": 3}, build_cancellation("TransactionConflict", "None"), FlowOutcome.FAILED, 3),
        ({"preset": "standard"}, build_cancellation("TransactionConflict", "None"), FlowOutcome.FAILED, 1),
        ({"preset": "standard"}, build_cancellation("ConditionalCheckFailed"), FlowOutcome.REJECTED, 1),
    ],
)
def test_outcome_of_a_cancelled_transaction(retry, response, expected_outcome, expected_attempts):
    runner = SessionRunner(retry, create_sender(response))
    assert runner.send_write("TransactWriteItems", TRANSACTION) is expected_outcome
    assert len(runner.sent_requests) == expected_attempts


@pytest.mark.parametrize(("retry", "is_retried"), [({"attempts": 2}, True), ({"preset": "legacy"}, False)])
def test_only_a_custom_policy_resends_unprocessed_items(retry, is_retried):
    writes = [{"PutRequest": {"Item": {"id": {"S": key}}}} for key in "abc"]
    unprocessed_items = {"Things": writes[1:]}
    runner = SessionRunner(retry, create_sender((200, "", {"UnprocessedItems": unprocessed_items}), SUCCESS))
    assert runner.send_call("BatchWriteItem", {"RequestItems": {"Things": writes}}) == is_retried
    retries = [(request.is_retry, request.body["RequestItems"]) for _, request in runner.sent_requests[1:]]
    assert retries == [(True, unprocessed_items)] * is_retried
    assert runner.counters.writes["retried" if is_retried else "given_up"] == 2


@pytest.mark.parametrize(
    ("retry", "draw_indexes"), [({"preset": "standard"}, [0, 1, 2]), ({"attempts": 2, "backoff": "1s"}, [0, 0, 0])]
)
def test_fan_out_waits_separately_only_under_a_preset(retry, draw_indexes):
    def send_request(request, now):
        return Response(*((200, "", request.body) if request.is_retry else THROTTLE), now, now)

    runner = SessionRunner(retry, send_request)
    responses = runner.send_reads("Query", *({"Limit": shard} for shard in range(3)))
    assert [response.body["Limit"] for response in responses] == [0, 1, 2]
    rng = Random(SEED)
    draws = [rng.random() for _ in range(3)]
    assert [response.sent_at for response in responses] == pytest.approx([draws[index] for index in draw_indexes])


@pytest.mark.parametrize(
    ("clients", "load_share", "expected_retries"), [(1, 1, 100), (3, 1, 300), (8, 1 / 4, 200), (1, 1e-4, 5)]
)
def test_quota_follows_clients_and_load_share(clients, load_share, expected_retries):
    runner = SessionRunner({"preset": "standard", "clients": clients}, create_sender(THROTTLE), load_share)
    for _ in range(120):
        runner.send_write("PutItem", PUT)
    assert runner.counters.writes["retried"] == expected_retries


def test_condition_failure_refunds_no_tokens():
    runner = SessionRunner({"preset": "standard"}, create_sender(*[THROTTLE, CONDITION_FAILURE] * 100, THROTTLE))
    outcomes = [runner.send_write("PutItem", PUT) for _ in range(101)]
    assert outcomes == [*[FlowOutcome.REJECTED] * 100, FlowOutcome.FAILED]
    assert runner.waits == []


@pytest.mark.parametrize(("scale", "worker_count"), [(0.2, 1), (0.2, 4), (0.02, 1)])
def test_retries_in_an_overload_do_not_depend_on_scale_or_workers(scale, worker_count):
    table = build_table_spec(build_index_spec(**build_capacity(4000)), **build_capacity(500))
    step = build_put_step(state={"uuid": "v4"})
    scenario = build_scenario(step, table=table, rate=1000, seconds=30, retry={"preset": "standard"})
    settings = Settings(scale=scale, burst_seconds=1, initial_burst_seconds=0)
    result = simulate_design(scenario, settings=settings, worker_count=worker_count)
    # Half of the arrivals succeed. Each refunds 1 token, or 5 after a retry, and a retry costs 5. If a share p of the
    # retries succeeds, 5r = (0.5 - pr) + 5pr. With p = 0.5 / (1 + r), r is 0.155, which bounds it from above because
    # retries arrive irregularly; p = 0 gives 0.1.
    assert 0.1 < result.writes.retried / result.arrivals.started < 0.16
    assert result.flows["thing"].completed / result.arrivals.started == pytest.approx(0.52, abs=0.02)


@pytest.mark.parametrize(
    ("retry", "key", "expected_message"),
    [
        ({"preset": "standard", "backoff": "1s"}, "backoff", "the standard preset sets the back-off"),
        ({"preset": "legacy", "max_backoff": "1s"}, "max_backoff", "the legacy preset sets the back-off"),
        ({"preset": "legacy", "clients": 2}, "clients", "only preset: standard"),
        ({"preset": "legacy", "attempts": 16}, "attempts", "at most 15, or set a deadline"),
        ({"preset": "adaptive"}, "preset", "'standard' or 'legacy'"),
        ({"deadline": 0}, "deadline", "0"),
    ],
)
def test_invalid_policy_is_reported_at_its_line(tmp_path, retry, key, expected_message):
    path = write_scenario_file(tmp_path, retry=retry)
    line = next(number for number, text in enumerate(path.read_text().splitlines(), 1) if f'"{key}"' in text)
    with pytest.raises(ScenarioError, match=rf"things.yaml:{line}: .*{expected_message}"):
        coerce_scenario(path)


@pytest.mark.parametrize(("retry", "expected_attempts"), [({}, 10), ({"attempts": 1}, 1)])
def test_attempts_survive_serialization_for_workers(retry, expected_attempts):
    policy = RetryPolicy.model_validate({"preset": "legacy"} | retry)
    assert RetryPolicy.model_validate(policy.to_dict()).max_attempts == expected_attempts
