"""Deletes the items that are marked with a run's id from an existing table."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched

from botocore.exceptions import ClientError, ParamValidationError

from harness.aws.endpoint import Endpoint, describe_table, get_boto_error_code, translate_boto_errors
from harness.aws.transport.sdk_client import decode_binary_values
from harness.aws.write_guard import RUN_ID_ATTRIBUTE
from harness.dynamodb.errors import DynamoError
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.validation.items import normalize_value
from harness.dynamodb.validation.keys import MAX_PARTITION_KEY_BYTES, MAX_SORT_KEY_BYTES
from harness.dynamodb.values import Item

_CONCURRENCY = 8
_MIN_DELETES_PER_SECOND = 50
_INVALID_REQUEST_CODES = ("ValidationException", "SerializationException")


def _is_invalid_request_error(error: Exception) -> bool:
    """Return True if `error` is from client-side validation, or is DynamoDB's response to an invalid request."""
    return not isinstance(error, ClientError) or get_boto_error_code(error) in _INVALID_REQUEST_CODES


def _is_valid_key(schema: TableSchema, key: Item) -> bool:
    if key.keys() != set(schema.key):
        return False
    for name, max_bytes in zip(schema.key, (MAX_PARTITION_KEY_BYTES, MAX_SORT_KEY_BYTES), strict=False):
        if key[name].keys() != {schema.attribute_types[name]}:
            return False
        try:
            _, size = normalize_value(key[name])
        except DynamoError:
            return False
        if not 0 < size <= max_bytes:
            return False
    return True


def delete_marked_items(endpoint: Endpoint, table_name: str, run_id: str, keys: Iterable[Item], rate: float = 0) -> int:
    """Delete the items with `keys` that are marked with `run_id`, and return their number.

    Send at most `rate` requests per second, or _MIN_DELETES_PER_SECOND if that is higher. Raise EndpointError unless
    every item is then known to be absent or not the run's.
    """
    client = endpoint.create_client(max_attempts=6, max_connections=_CONCURRENCY)

    @cache
    def fetch_schema() -> TableSchema:
        return TableSchema.parse(describe_table(endpoint, table_name))

    def delete_item(key: Item) -> bool:
        try:
            client.delete_item(
                TableName=table_name,
                Key=decode_binary_values(key),
                ConditionExpression="#mark = :run",
                ExpressionAttributeNames={"#mark": RUN_ID_ATTRIBUTE},
                ExpressionAttributeValues={":run": {"S": run_id}},
            )
        except client.exceptions.ConditionalCheckFailedException:
            return False
        except (ClientError, ParamValidationError, ValueError) as error:
            # The write of an invalid key was rejected too. For a valid key, the same error code has another cause.
            if _is_invalid_request_error(error) and not _is_valid_key(fetch_schema(), key):
                return False
            raise
        return True

    deleted_count = 0
    with translate_boto_errors(endpoint.url), ThreadPoolExecutor(_CONCURRENCY) as executor:
        for batch in batched(keys, _CONCURRENCY, strict=False):
            next_batch_time = time.monotonic() + len(batch) / max(rate, _MIN_DELETES_PER_SECOND)
            deleted_count += sum(executor.map(delete_item, batch))
            time.sleep(max(0, next_batch_time - time.monotonic()))
    return deleted_count
