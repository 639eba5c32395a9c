"""Defines the sixteen throttling reasons and builds the error that DynamoDB returns for each."""

from harness.dynamodb.errors import DynamoError
from harness.dynamodb.throughput import DIRECTIONS
from harness.dynamodb.values import Json
from harness.emulator.model.partitions import READ, WRITE, Partition

# Lazy because that module imports this one.
lazy from harness.emulator.model.throughput import Throughput

PROVISIONED = "ProvisionedThroughputExceeded"
KEY_RANGE = "KeyRangeThroughputExceeded"
MAX_ON_DEMAND = "MaxOnDemandThroughputExceeded"
ACCOUNT_LIMIT = "AccountLimitExceeded"

_TABLE_PROVISIONED_MESSAGE = (
    "The level of configured provisioned throughput for the table was exceeded. "
    "Consider increasing your provisioning level with the UpdateTable API."
)
_INDEX_PROVISIONED_MESSAGE = (
    "The level of configured provisioned throughput for one or more global secondary indexes of the table was "
    "exceeded. Consider increasing your provisioning level for the under-provisioned global secondary indexes with "
    "the UpdateTable API"
)
_TABLE_SCALING_MESSAGE = (
    "Throughput exceeds the current capacity of your table or index. DynamoDB is automatically scaling your table or "
    "index so please try again shortly. If exceptions persist, check if you have a hot key: "
    "https://docs.aws.amazon.com/amazondynamodb/latest/developerguide/bp-partition-key-design.html"
)
_INDEX_SCALING_MESSAGE = (
    "Throughput exceeds the current capacity for one or more global secondary indexes. "
    "DynamoDB is automatically scaling your index so please try again shortly."
)
_MAX_ON_DEMAND_MESSAGE = "Throughput exceeds the maximum OnDemandThroughput configured on table or index"
_ACCOUNT_LIMIT_MESSAGE = (
    "Throughput exceeds the current throughput limit for your account. "
    "Please contact AWS Support at https://aws.amazon.com/support request a limit increase"
)


class EmulatedThrottle:
    """The limit that throttles a request."""

    __slots__ = ("cause", "direction", "partition", "throughput")

    def __init__(self, throughput: Throughput, partition: Partition, direction: int, cause: str) -> None:
        self.throughput = throughput
        self.partition = partition
        self.direction = direction
        self.cause = cause

    @property
    def reason(self) -> str:
        resource_type = "Index" if self.throughput.is_index else "Table"
        return f"{resource_type}{DIRECTIONS[self.direction].title()}{self.cause}"

    @property
    def is_back_pressure(self) -> bool:
        return self.throughput.is_index and self.direction == WRITE

    def record(self) -> None:
        self.throughput.throttle_counts[self.reason] += 1
        self.partition.throttle_count += 1

    def record_and_build_error(self) -> DynamoError:
        """Count a throttled request and return its error."""
        self.record()
        if self.cause == ACCOUNT_LIMIT:
            code, member = "RequestLimitExceeded", "ThrottlingReasons"
        elif self.throughput.is_on_demand:
            code, member = "ThrottlingException", "throttlingReasons"
        else:
            code, member = "ProvisionedThroughputExceededException", "ThrottlingReasons"
        error = DynamoError(code, self._message)
        # DynamoDB omits the reason for reads of a hot key of an on-demand table or of a provisioned index.
        is_hot_key_read = self.cause == KEY_RANGE and self.direction == READ
        if not is_hot_key_read or self.throughput.is_on_demand == self.throughput.is_index:
            error.members[member] = [{"reason": self.reason, "resource": self.throughput.arn}]
        return error

    def build_cancellation_reason(self) -> Json:
        return {"Code": "ThrottlingError" if self.throughput.is_on_demand else PROVISIONED, "Message": self._message}

    @property
    def _message(self) -> str:
        if self.cause == MAX_ON_DEMAND:
            return _MAX_ON_DEMAND_MESSAGE
        if self.cause == ACCOUNT_LIMIT:
            return _ACCOUNT_LIMIT_MESSAGE
        if self.throughput.is_on_demand:
            return _INDEX_SCALING_MESSAGE if self.is_back_pressure else _TABLE_SCALING_MESSAGE
        return _INDEX_PROVISIONED_MESSAGE if self.is_back_pressure else _TABLE_PROVISIONED_MESSAGE
