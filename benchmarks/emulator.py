"""Measures the emulator's throughput against dynalite and moto, and its memory per item.

Throughput is in requests per CPU-second of the server process, so a slow client does not affect it. Every server is
pinned to one core and gets the same requests over 32 connections (moto: one). Each value is the median of several
rounds. Throttling is off, the default lag is on, and every response must be a success.
"""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import psutil
import uvloop
from httptools import HttpResponseParser

from benchmarks.processes import CLIENT_CORE, ROOT, SERVER_CORE, find_free_port, start_process

type Json = dict[str, Any]
type Request = tuple[str, Json]

HOST = "127.0.0.1"
CONNECTION_COUNT = 32
WARM_UP_ROUNDS = 2
ROUNDS = 5
ROUND_CPU_SECONDS = 0.5
PRELOAD_COUNT = 1000
SMALL_ITEM_COUNT = 10_000
LARGE_ITEM_COUNT = 1_000_000
SERVER_COMMANDS = {
    "emulator": [sys.executable, "-m", "harness", "emulator", "--no-throttle", "--set", "memory_limit_mb=8192"],
    "dynalite": ["dynalite", "--createTableMs", "0", "--deleteTableMs", "0"],
    "moto": ["moto_server"],
}
SEARCH_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / ".tools/node_modules/.bin"), *os.get_exec_path()]
)
REQUEST_HEADER_TEMPLATE = (
    "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-amz-json-1.0\r\nX-Amz-Date: 20270101T000000Z\r\n"
    "Authorization: AWS4-HMAC-SHA256 Credential=testing/20270101/us-east-1/dynamodb/aws4_request, "
    "SignedHeaders=content-type;host;x-amz-date;x-amz-target, Signature=" + "0" * 64 + "\r\n"
    "X-Amz-Target: DynamoDB_20120810.{}\r\nContent-Length: {}\r\n\r\n"
)


class ResultRow(NamedTuple):
    """One row of the results. A peer's value is None if it is not installed or lacks the operation."""

    name: str
    unit: str
    emulator: float
    dynalite: float | None = None
    moto: float | None = None

    def format_cells(self) -> dict[str, str]:
        values = {name: getattr(self, name) for name in SERVER_COMMANDS}
        return {
            "What": self.name,
            "Unit": self.unit,
            **{name: "" if value is None else f"{value:,.0f}" for name, value in values.items()},
            "Against dynalite": f"{self.emulator / self.dynalite:.1f}x" if self.dynalite else "",
        }


def build_key(number: int) -> Json:
    return {"customer": {"S": f"customer-{number * 7919 % 100_003}"}, "id": {"S": f"order-{number:09}"}}


def build_item(number: int, padding_bytes: int = 240) -> Json:
    """Return an item whose DynamoDB size is about 330 bytes with the default `padding_bytes`."""
    return build_key(number) | {
        "order_state": {"S": f"STATE-{number % 4}"},
        "created_at": {"N": str(1_800_000_000_000 + number)},
        "price": {"N": f"{number % 500 + 1}.95"},
        "gift": {"BOOL": number % 2 == 0},
        "note": {"S": "x" * padding_bytes},
    }


def build_table_definition(name: str, index_count: int) -> Json:
    def build_key_schema(partition_key: str, sort_key: str) -> list[Json]:
        return [{"AttributeName": partition_key, "KeyType": "HASH"}, {"AttributeName": sort_key, "KeyType": "RANGE"}]

    index = {"KeySchema": build_key_schema("order_state", "created_at"), "Projection": {"ProjectionType": "ALL"}}
    types = {"customer": "S", "id": "S", "order_state": "S", "created_at": "N"}
    return {
        "TableName": name,
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": build_key_schema("customer", "id"),
        "AttributeDefinitions": [
            {"AttributeName": attribute, "AttributeType": type_code} for attribute, type_code in types.items()
        ],
        "GlobalSecondaryIndexes": [{"IndexName": f"ByState{number}", **index} for number in range(index_count)],
    }


def build_put(table_name: str, number: int, padding_bytes: int = 240) -> Request:
    return "PutItem", {"TableName": table_name, "Item": build_item(PRELOAD_COUNT + number, padding_bytes)}


def build_index_key_update(table_name: str, number: int) -> Request:
    return "UpdateItem", {
        "TableName": table_name,
        "Key": build_key(number % PRELOAD_COUNT),
        "UpdateExpression": "SET order_state = :state, paid_at = :at",
        "ConditionExpression": "attribute_exists(id)",
        "ExpressionAttributeValues": {":state": {"S": f"MOVED-{number // PRELOAD_COUNT}"}, ":at": {"N": str(number)}},
    }


def build_query(table_name: str, number: int, operator: str = "=", **parameters: int) -> Request:
    item = build_item(number)
    return "Query", {
        "TableName": table_name,
        "IndexName": "ByState0",
        "KeyConditionExpression": f"order_state = :state AND created_at {operator} :at",
        "ExpressionAttributeValues": {":state": item["order_state"], ":at": item["created_at"]},
        **parameters,
    }


def build_batch_write(table_name: str, start: int) -> Request:
    entries = [{"PutRequest": {"Item": build_item(number)}} for number in range(start, start + 25)]
    return "BatchWriteItem", {"RequestItems": {table_name: entries}}


def build_transaction(table_name: str, number: int) -> Request:
    return "TransactWriteItems", {
        "TransactItems": [{"Put": build_put(table_name, 4 * number + offset)[1]} for offset in range(4)]
    }


def build_scan(table_name: str, number: int) -> Request:
    return "Scan", {"TableName": table_name, "Limit": 100, "ExclusiveStartKey": build_key(number % PRELOAD_COUNT)}


class BenchmarkCase(NamedTuple):
    name: str
    build_request: Callable[[str, int], Request]
    index_count: int = 1
    unsupported_by: tuple[str, ...] = ()


CASES = [
    BenchmarkCase("PutItem", build_put),
    BenchmarkCase("UpdateItem, moving an index key", build_index_key_update),
    BenchmarkCase("Index Query, 1 entry", lambda table_name, number: build_query(table_name, number % PRELOAD_COUNT)),
    BenchmarkCase(
        "Index Query, 25 entries",
        lambda table_name, number: build_query(table_name, number % (PRELOAD_COUNT - 100), ">=", Limit=25),
    ),
    BenchmarkCase("Scan, 100 items", build_scan),
    BenchmarkCase(
        "BatchWriteItem, 25 items",
        lambda table_name, number: build_batch_write(table_name, PRELOAD_COUNT + 25 * number),
    ),
    BenchmarkCase("TransactWriteItems, 4 items", build_transaction, unsupported_by=("dynalite",)),
    BenchmarkCase("PutItem, 100 KB", lambda table_name, number: build_put(table_name, number % PRELOAD_COUNT, 100_000)),
    BenchmarkCase("PutItem, 20 indexes", build_put, index_count=20),
]


class _ResponseReader:
    """The callbacks of httptools."""

    def __init__(self) -> None:
        self.body = b""
        self.is_complete = False
        self.keep_alive = False
        self.parser = HttpResponseParser(self)

    def on_body(self, chunk: bytes) -> None:
        self.body = chunk

    def on_message_complete(self) -> None:
        self.is_complete = True
        self.keep_alive = self.parser.should_keep_alive()


class BenchmarkServer:
    def __init__(self, process: psutil.Process, port: int, connection_count: int) -> None:
        self.process = process
        self.port = port
        self.connection_count = connection_count

    def get_cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def send_requests(self, requests: Iterable[Request]) -> None:
        async def send_concurrently(pending: Iterator[Request]) -> None:
            await asyncio.gather(*(self._send_sequentially(pending) for _ in range(self.connection_count)))

        uvloop.run(send_concurrently(iter(requests)))

    async def _send_sequentially(self, pending: Iterator[Request]) -> None:
        writer = None
        for operation, request in pending:
            if writer is None:
                reader, writer = await asyncio.open_connection(HOST, self.port)
            body = msgspec.json.encode(request)
            response = _ResponseReader()
            writer.write(REQUEST_HEADER_TEMPLATE.format(operation, len(body)).encode() + body)
            while not response.is_complete and (data := await reader.read(2**20)):
                response.parser.feed_data(data)
            if not response.is_complete or response.parser.get_status_code() != 200:
                raise RuntimeError(f"{operation} failed: {response.body[:300]!r}")
            if not response.keep_alive:
                writer.close()
                writer = None
        if writer is not None:
            writer.close()

    def create_table(self, table_name: str, index_count: int, item_count: int) -> None:
        self.send_requests([("CreateTable", build_table_definition(table_name, index_count))])
        time.sleep(0.05)
        self.load_items(table_name, 0, item_count)

    def load_items(self, table_name: str, start: int, end: int) -> None:
        self.send_requests(build_batch_write(table_name, number) for number in range(start, end, 25))

    def measure_throughput(self, requests: Iterator[Request]) -> float:
        """Send `requests` for one round, and return the number per CPU-second of the server."""
        start = self.get_cpu_seconds()
        sent_count = 0

        def iter_round_requests() -> Iterator[Request]:
            nonlocal sent_count
            while self.get_cpu_seconds() - start < ROUND_CPU_SECONDS:
                batch_size = 1 + sent_count // 8
                sent_count += batch_size
                yield from islice(requests, batch_size)

        self.send_requests(iter_round_requests())
        return sent_count / (self.get_cpu_seconds() - start)


@contextmanager
def start_server(name: str) -> Iterator[BenchmarkServer]:
    program, *arguments = SERVER_COMMANDS[name]
    port = find_free_port()
    command = [shutil.which(program, path=SEARCH_PATH), *arguments, "--host", HOST, "--port", port]
    with TemporaryDirectory() as directory, start_process(command, SERVER_CORE, Path(directory)) as child:
        process = psutil.Process(child.pid)
        while not any(connection.status == psutil.CONN_LISTEN for connection in process.net_connections()):
            if child.poll() is not None:
                raise RuntimeError(f"{name} did not start")
            time.sleep(0.05)
        # moto fails on concurrent transactions, and is no faster with more connections.
        yield BenchmarkServer(process, port, 1 if name == "moto" else CONNECTION_COUNT)


def _compare_servers(case: BenchmarkCase, servers: dict[str, BenchmarkServer]) -> ResultRow:
    table_name = f"orders-{CASES.index(case)}"
    supported_servers = {name: server for name, server in servers.items() if name not in case.unsupported_by}
    streams = {name: (case.build_request(table_name, number) for number in count()) for name in supported_servers}
    for server in supported_servers.values():
        server.create_table(table_name, case.index_count, PRELOAD_COUNT)
    # Rounds alternate between the servers, so that noise affects them equally. Node's JIT runs during the warm-up.
    rounds = [
        {name: server.measure_throughput(streams[name]) for name, server in supported_servers.items()}
        for _ in range(WARM_UP_ROUNDS + ROUNDS)
    ]
    for server in supported_servers.values():
        server.send_requests([("DeleteTable", {"TableName": table_name})])
    medians = {name: median(round_rates[name] for round_rates in rounds[WARM_UP_ROUNDS:]) for name in supported_servers}
    return ResultRow(case.name, "requests/CPU-s", **medians)


def _measure_scaling(server: BenchmarkServer) -> Iterator[ResultRow]:
    def measure_point_queries(item_count: int) -> ResultRow:
        rng = Random(0)
        requests = (build_query("orders", rng.randrange(item_count)) for _ in count())
        rate = median(server.measure_throughput(requests) for _ in range(ROUNDS))
        return ResultRow(f"Index Query, 1 entry of {item_count:,}", "requests/CPU-s", rate)

    server.create_table("orders", 1, SMALL_ITEM_COUNT)
    yield measure_point_queries(SMALL_ITEM_COUNT)
    initial_rss = server.process.memory_info().rss
    server.load_items("orders", SMALL_ITEM_COUNT, LARGE_ITEM_COUNT)
    rss_growth = server.process.memory_info().rss - initial_rss
    yield measure_point_queries(LARGE_ITEM_COUNT)
    yield ResultRow(
        "Memory for a 330-byte item and its index entry", "bytes", rss_growth / (LARGE_ITEM_COUNT - SMALL_ITEM_COUNT)
    )


def run_benchmark() -> list[dict[str, str]]:
    cores = os.sched_getaffinity(0)
    installed_names = [name for name, command in SERVER_COMMANDS.items() if shutil.which(command[0], path=SEARCH_PATH)]
    os.sched_setaffinity(0, {CLIENT_CORE})
    try:
        with ExitStack() as stack:
            servers = {name: stack.enter_context(start_server(name)) for name in installed_names}
            comparison_rows = [_compare_servers(case, servers) for case in CASES]
        with start_server("emulator") as server:
            return [row.format_cells() for row in (*comparison_rows, *_measure_scaling(server))]
    finally:
        os.sched_setaffinity(0, cores)
