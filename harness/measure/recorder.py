"""Records each response of one worker in the counters of the current snapshot."""

from harness.dynamodb import throttles
from harness.dynamodb.errors import get_error_message
from harness.dynamodb.item_writes import get_item_writes, get_unprocessed_writes
from harness.dynamodb.messages import PROBE_LABEL, SINGLE_WRITE_OPERATIONS, WRITE_OPERATIONS, Request, Response
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.throttles import BASE_TABLE, UNATTRIBUTED, UNPROCESSED_REASON
from harness.dynamodb.values import Json
from harness.measure import histogram
from harness.measure.counters import IntervalSnapshot, prune_hot_keys
from harness.measure.demand import DemandEstimator, add_consumed_capacity
from harness.measure.rejected_writes import RejectedWriteCosts

MAX_KEYS_PER_SNAPSHOT = 20


class MetricsRecorder:
    def __init__(self, schema: TableSchema, start_time: float, default_item_units: float = 1.0) -> None:
        """`default_item_units` is the assumed WCU of an item of unknown size in a cancelled transaction."""
        self._rejected_writes = RejectedWriteCosts(schema.name, default_item_units)
        self._demand = DemandEstimator(schema)
        self._served_samples = self._demand.served_samples
        self._schema = schema
        self._start_time = start_time
        self.snapshot = IntervalSnapshot(0)
        self.counters = self.snapshot.counters

    def take_snapshot(self) -> IntervalSnapshot:
        """Return the current snapshot, and start an empty one for the next second."""
        snapshot = self.snapshot
        self.snapshot = IntervalSnapshot(snapshot.second + 1)
        self.counters = self.snapshot.counters
        prune_hot_keys(snapshot.counters, MAX_KEYS_PER_SNAPSHOT)
        return snapshot

    def record_lag_interval(self, index_name: str, acknowledged_at: float, encoded_interval: int) -> None:
        self.counters.indexes[index_name].brackets[encoded_interval] += 1
        self.snapshot.brackets[index_name][int(acknowledged_at - self._start_time)][encoded_interval] += 1

    def record_read(self, label: str, is_served: bool) -> None:
        activity = self.counters.activities[label]
        activity.reads += 1
        activity.failed_reads += not is_served

    def record_response(self, request: Request, response: Response) -> None:
        counters, operation, body = self.counters, request.operation, response.body
        counters.latency[operation][histogram.get_bucket_index(response.received_at - response.sent_at)] += 1
        if response.error:
            self._record_failure(request, response)
            return
        direction, variant, served_count = "write", request.body.get("UpdateExpression"), 1
        if operation in SINGLE_WRITE_OPERATIONS:
            counters.writes["accepted"] += 1
        elif operation in WRITE_OPERATIONS:
            if operation == "TransactWriteItems":
                self._rejected_writes.add_accepted_transaction(request, response)
            unprocessed_count = len(get_unprocessed_writes(response, self._schema.name))
            served_count = len(get_item_writes(request, self._schema.name)) - unprocessed_count
            counters.writes["accepted"] += served_count
            if unprocessed_count:
                self._record_throttle(request, UNATTRIBUTED, UNPROCESSED_REASON, unprocessed_count, unprocessed_count)
        else:
            direction, variant = "read", request.body.get("IndexName")
            if operation == "BatchGetItem":
                unprocessed_count = _count_keys(body.get("UnprocessedKeys"))
                served_count = _count_keys(request.body["RequestItems"]) - unprocessed_count
                if unprocessed_count:
                    # Only a table can be read by key.
                    self._record_throttle(request, BASE_TABLE, UNPROCESSED_REASON, unprocessed_count, unprocessed_count)
        if consumed_capacity := body.get("ConsumedCapacity"):
            add_consumed_capacity(counters.consumed[request.label][direction], consumed_capacity)
            self._served_samples[request.label, operation, variant] = consumed_capacity, served_count
        if request.is_retry:
            counters.retried_requests += 1
            add_consumed_capacity(counters.retried_units[direction], consumed_capacity or [])

    def _record_throttle(
        self, request: Request, resource: str, reason: str, throttle_count: int, entry_count: int
    ) -> None:
        """Record `throttle_count` throttles of `entry_count` written items, batch keys or reads in all."""
        counters = self.counters
        counters.throttled[resource][request.operation][reason] += throttle_count
        if request.label == PROBE_LABEL:
            counters.throttled_probes[resource] += throttle_count
        direction = "write" if request.operation in WRITE_OPERATIONS else "read"
        if direction == "write" and entry_count:
            counters.writes["throttled"] += entry_count
            counters.refused_writes[resource] += entry_count
        for name, units in self._demand.estimate_units(request, entry_count, resource).items():
            counters.throttled_units[direction][name] += units
            if request.is_retry:
                counters.retried_units[direction][name] += units

    def _record_failure(self, request: Request, response: Response) -> None:
        counters = self.counters
        counters.retried_requests += request.is_retry
        is_write = request.operation in WRITE_OPERATIONS
        item_count = len(get_item_writes(request, self._schema.name)) if is_write else 0
        if throttle := throttles.classify_throttle(request, response, self._schema):
            entry_count = item_count if is_write else _count_keys(request.body.get("RequestItems")) or 1
            self._record_throttle(request, *throttle, 1, entry_count)
        elif (is_rejected := throttles.is_condition_failure(response)) or throttles.is_transaction_conflict(response):
            counters.writes["rejected" if is_rejected else "conflicted"] += item_count
            if is_write:
                units = self._rejected_writes.get_units(request, response)
                counters.consumed[request.label]["write"][BASE_TABLE] += units
                if request.is_retry:
                    counters.retried_units["write"][BASE_TABLE] += units
        else:
            counters.writes["failed"] += item_count
            counters.errors[response.error] += 1
            self.snapshot.first_errors.setdefault(response.error, get_error_message(response.body)[:300])


def _count_keys(request_items: Json | None) -> int:
    """Return the number of keys in BatchGetItem's RequestItems or UnprocessedKeys."""
    return sum(len(table_request["Keys"]) for table_request in (request_items or {}).values())
