"""Deletes what killed runs left at an endpoint and no journal lists: disposable tables, and items found by a scan."""

import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from harness.aws.endpoint import Endpoint, describe_table, find_table, translate_boto_errors
from harness.aws.item_deletion import delete_marked_items
from harness.aws.journal import is_run_active
from harness.aws.tables import DISPOSABLE_NAME_PATTERN, LEASE_TAG, OWNER_TAG, RUN_TAG, delete_table, get_machine_id
from harness.aws.write_guard import RUN_ID_ATTRIBUTE
from harness.dynamodb.schema import TableSchema
from harness.dynamodb.values import Item, Json
from harness.errors import ConfigurationError, EndpointError, HarnessError


class TableCleanupResult(NamedTuple):
    table_name: str
    keep_reason: str | None = None
    """None if the table was deleted, or would be without `dry_run`."""
    is_failure: bool = False
    """Whether the table was kept because of an error."""


def _is_process_running(pid: int) -> bool:
    """Return False only if the process is known to have ended."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _find_keep_reason(run_id: str, tags: dict[str, str], status: str | None) -> str | None:
    """Return why a table with `tags` and `status` must be kept, or None if `run_id` created it and has ended."""
    owner_machine_id, _, pid = tags.get(OWNER_TAG, "").partition("/")
    lease_expiry = tags.get(LEASE_TAG, "")
    if tags.get(RUN_TAG) != run_id or not (pid.isdecimal() and lease_expiry.isdecimal()):
        return "its tags do not prove that a run created it"
    if owner_machine_id == get_machine_id():
        return f"its run is still active, as process {pid}" if _is_process_running(int(pid)) else None
    remaining_seconds = int(lease_expiry) - time.time()
    if remaining_seconds > 0:
        return f"a run on another machine may be using it; try again in {remaining_seconds:.0f} s"
    # TagResource can be rejected in these states, so an expired lease does not prove that the run has ended.
    if status in ("CREATING", "UPDATING"):
        return f"it is {status}, and a run on another machine may be waiting for it; try again when it is ACTIVE"
    return None


def _list_table_names(endpoint: Endpoint) -> list[str]:
    table_names = []
    with translate_boto_errors(endpoint.url):
        for page in endpoint.control_client.get_paginator("list_tables").paginate():
            if "TableNames" not in page:
                raise EndpointError(f"{endpoint.url}: the response to ListTables has no TableNames")
            table_names += page["TableNames"]
    return table_names


def _fetch_tags(endpoint: Endpoint, table_arn: str) -> dict[str, str] | None:
    """Return the tags of `table_arn`, or None if ListTagsOfResource does not find the table."""
    with translate_boto_errors(endpoint.url):
        client = endpoint.control_client
        try:
            pages = list(client.get_paginator("list_tags_of_resource").paginate(ResourceArn=table_arn))
        except client.exceptions.ResourceNotFoundException:
            return None
    return {tag["Key"]: tag["Value"] for page in pages for tag in page.get("Tags", ())}


def _clean_up_table(
    endpoint: Endpoint, table_name: str, run_id: str, dry_run: bool, on_wait: Callable[[str], None]
) -> TableCleanupResult | None:
    """Delete the table if it is abandoned. Return None if it is already deleted or being deleted."""
    description = find_table(endpoint, table_name)
    if description is None or description.get("TableStatus") == "DELETING":
        return None
    tags = _fetch_tags(endpoint, description.get("TableArn", ""))
    if tags is None:
        return TableCleanupResult(table_name, "its tags are not available; try again")
    if keep_reason := _find_keep_reason(run_id, tags, description.get("TableStatus")):
        return TableCleanupResult(table_name, keep_reason)
    if not dry_run:
        delete_table(endpoint, table_name, on_wait)
    return TableCleanupResult(table_name)


def delete_abandoned_tables(
    endpoint: Endpoint, table_name: str | None, dry_run: bool, on_wait: Callable[[str], None]
) -> Iterator[TableCleanupResult]:
    """Delete the disposable tables whose runs have ended, and yield a result for every disposable table.

    With `table_name`, consider only that table. `on_wait` receives the messages of `delete_table`.
    """
    for name in [table_name] if table_name else _list_table_names(endpoint):
        name_match = DISPOSABLE_NAME_PATTERN.fullmatch(name)
        if name_match is None:
            continue
        try:
            result = _clean_up_table(endpoint, name, name_match[1], dry_run, on_wait)
        except HarnessError as error:
            result = TableCleanupResult(name, f"a request failed: {error}", is_failure=True)
        if result:
            yield result


def delete_scanned_items(endpoint: Endpoint, table_name: str, run_id: str, dry_run: bool) -> int:
    """Scan the whole table and delete the items of `run_id`, which needs no journal. Return the number of items."""
    if is_run_active(run_id):
        raise ConfigurationError(f"--scan-for: run {run_id} is still active on this machine")
    keys = _scan_marked_keys(endpoint, table_name, run_id)
    if dry_run:
        return sum(1 for _ in keys)
    return delete_marked_items(endpoint, table_name, run_id, keys)


def _scan_marked_keys(endpoint: Endpoint, table_name: str, run_id: str) -> Iterator[Item]:
    schema = TableSchema.parse(describe_table(endpoint, table_name))
    with translate_boto_errors(endpoint.url):
        paginator = endpoint.create_client(max_attempts=6).get_paginator("scan")
        pages = paginator.paginate(
            TableName=table_name,
            ConsistentRead=True,
            FilterExpression="#mark = :run",
            ExpressionAttributeNames={"#mark": RUN_ID_ATTRIBUTE},
            ExpressionAttributeValues={":run": {"S": run_id}},
        )
        for page in pages:
            items: list[Json] = page["Items"]
            yield from (_encode_binary_values(schema.extract_key(item)) for item in items)


def _encode_binary_values(key: Item) -> Item:
    """Return `key` with its binary values converted from the SDK's bytes to the wire format's base64."""
    return {name: {"B": b64encode(value["B"]).decode()} if "B" in value else value for name, value in key.items()}
