"""A server that is fast enough to make the load generator the bottleneck: python -m benchmarks.sink PORT LAG [PEM]

It acknowledges a PutItem without ReturnValues and does not store it. Every other request, including a probed write,
goes to the emulator.
"""

import asyncio
import gc
import ssl
import sys
import time
from zlib import crc32

import msgspec
import uvloop
from httptools import HttpRequestParser

from harness.dynamodb.errors import DynamoError
from harness.emulator.service import Emulator
from harness.emulator.settings import Settings


def encode_response(status: int, content: object) -> bytes:
    body = msgspec.json.encode(content)
    headers = "Content-Type: application/x-amz-json-1.0\r\nConnection: keep-alive\r\nx-amzn-RequestId: " + "0" * 52
    head = f"HTTP/1.1 {status} -\r\n{headers}\r\nx-amz-crc32: {crc32(body)}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


_ONE_CAPACITY_UNIT = {"CapacityUnits": 1.0}
_CONSUMED_CAPACITY = {
    "TableName": "AuditLog",
    "CapacityUnits": 2.0,
    "Table": _ONE_CAPACITY_UNIT,
    "GlobalSecondaryIndexes": {"ByActor": _ONE_CAPACITY_UNIT},
}
PUT_ITEM_RESPONSE = encode_response(200, {"ConsumedCapacity": _CONSUMED_CAPACITY})


class SinkProtocol(asyncio.Protocol):
    emulator: Emulator
    request_count = 0

    def connection_made(self, transport):
        self.write = transport.write
        self.parser = HttpRequestParser(self)
        self.target = self.body = b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_header(self, name, value):
        if len(name) == 12 and name.lower() == b"x-amz-target":
            self.target = value

    def on_body(self, chunk):
        self.body += chunk

    def on_message_complete(self):
        operation = self.target.rpartition(b".")[2]
        body = self.body
        self.target = self.body = b""
        SinkProtocol.request_count += 1
        if operation == b"PutItem" and b"ReturnValues" not in body:
            self.write(PUT_ITEM_RESPONSE)
        elif not operation:
            stats = self.emulator.get_stats(time.monotonic())
            self.write(encode_response(200, stats | {"requests": SinkProtocol.request_count}))
        else:
            try:
                response = self.emulator.handle_request(operation.decode(), msgspec.json.decode(body), time.monotonic())
                self.write(encode_response(200, response))
            except DynamoError as error:
                self.write(encode_response(error.status, error.to_response_body()))


async def run_server(port: int, lag: str, certificate_path: str | None) -> None:
    SinkProtocol.emulator = Emulator(Settings(throttle=False, lag=lag))
    gc.disable()
    ssl_context = None
    if certificate_path:
        ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ssl_context.load_cert_chain(certificate_path)
    await asyncio.get_running_loop().create_server(SinkProtocol, "127.0.0.1", port, ssl=ssl_context, backlog=4096)
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(run_server(int(sys.argv[1]), sys.argv[2], sys.argv[3] if len(sys.argv) > 3 else None))
