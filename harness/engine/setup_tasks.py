"""The unmeasured tasks before and after the load: the preload, and the scan that counts duplicates."""

from collections import Counter
from collections.abc import Iterator

from harness.dynamodb.messages import UNMEASURED_LABEL
from harness.dynamodb.values import Item, Json, to_comparable
from harness.engine.engine import Engine
from harness.errors import EndpointError
from harness.scenario.model.retry import RetryPolicy
from harness.scenario.workload.rng import FlowContext, derive_stream_id
from harness.scenario.workload.session import FlowOutcome
from harness.scheduler import Task

SETUP_RETRY_POLICY = RetryPolicy.model_validate({"attempts": 100, "backoff": "50ms", "max_backoff": "2s"})
_CONCURRENCY = 32
_BUDGET_POLL_SECONDS = 0.005
# Probing the last few items makes the engine wait until the indexes have caught up with the preload.
_PROBED_ITEM_COUNT = 50


def create_preload_tasks(engine: Engine, send_probes: bool = True) -> list[Task[None]]:
    """Return concurrent tasks that together write the preload. `engine` is unmeasured, with a probe share of 0."""
    generate_item = engine.workload.build_preload_item
    preload_spec = engine.config.scenario.preload
    if generate_item is None or preload_spec is None:
        return []
    session = engine.create_session(UNMEASURED_LABEL, SETUP_RETRY_POLICY)
    salt = derive_stream_id(engine.config.seed, "preload")

    def put_item(item: Item, flow_context: FlowContext) -> Task[None]:
        # A request reserves more than it costs, so near the cap the preload sends fewer at a time.
        while engine.budget and engine.scheduler.in_flight_count and not engine.budget.can_afford_put(item):
            yield _BUDGET_POLL_SECONDS
        write_counts = engine.recorder.counters.writes
        while True:
            accepted_count = write_counts["accepted"]
            failed_count = write_counts["failed"]
            body = {"TableName": engine.config.table_name, "Item": item}
            outcome = yield from session.send_write("PutItem", body, flow_context)
            if outcome is not FlowOutcome.FAILED:
                return
            # With little write capacity, other items can consume all of it during this item's attempts.
            if write_counts["accepted"] == accepted_count or write_counts["failed"] > failed_count:
                raise EndpointError(f"the preload failed: {_format_failure(engine)}")

    def put_items(item_numbers: Iterator[int]) -> Task[None]:
        for item_number in item_numbers:
            if send_probes and item_number >= preload_spec.count - _PROBED_ITEM_COUNT:
                engine.probes.set_probe_shares(dict.fromkeys(engine.probes.context.indexes, 1.0))
            flow_context = FlowContext(salt, item_number, engine.wall_clock)
            yield from put_item(generate_item(flow_context), flow_context)

    item_numbers = iter(range(preload_spec.count))
    return [put_items(item_numbers) for _ in range(_CONCURRENCY)]


def count_duplicates(engine: Engine) -> Task[dict[str, int]]:
    """Return, for each of the scenario's `duplicates`, the number of items that repeat another item's value."""
    attributes = engine.config.scenario.duplicates
    session = engine.create_session(UNMEASURED_LABEL, SETUP_RETRY_POLICY)
    value_counts_by_attribute: dict[str, Counter[object]] = {attribute: Counter() for attribute in attributes.values()}
    attribute_names = {
        f"#a{attribute_index}": attribute for attribute_index, attribute in enumerate(value_counts_by_attribute)
    }
    scan_request: Json = {
        "TableName": engine.config.table_name,
        "ConsistentRead": True,
        "ProjectionExpression": ", ".join(attribute_names),
        "ExpressionAttributeNames": attribute_names,
    }
    while True:
        responses = yield from session.send_reads("Scan", [scan_request])
        if responses is None:
            raise EndpointError(_format_failure(engine))
        page = responses[0].body
        for attribute, value_counts in value_counts_by_attribute.items():
            value_counts.update(to_comparable(item[attribute]) for item in page["Items"] if attribute in item)
        if not (last_key := page.get("LastEvaluatedKey")):
            break
        scan_request = scan_request | {"ExclusiveStartKey": last_key}
    return {
        counter_name: value_counts_by_attribute[attribute].total() - len(value_counts_by_attribute[attribute])
        for counter_name, attribute in attributes.items()
    }


def _format_failure(engine: Engine) -> str:
    errors = engine.recorder.snapshot.first_errors
    return "; ".join(f"{code}: {message}" for code, message in errors.items()) or "it was throttled for minutes"
