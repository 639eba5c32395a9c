"""Sends PutItem requests with plain aioboto3: python -m benchmarks.peers.aioboto3_put URL"""

import asyncio
import sys

import aioboto3
from aiobotocore.config import AioConfig

from benchmarks.peers.put_request import build_put_request


async def main(url: str) -> None:
    config = AioConfig(max_pool_connections=32)
    async with aioboto3.Session().client("dynamodb", endpoint_url=url, config=config) as client:

        async def send_puts() -> None:
            while True:
                await client.put_item(**build_put_request())

        await asyncio.wait_for(asyncio.gather(*(send_puts() for _ in range(32))), 120)


asyncio.run(main(sys.argv[1]))
