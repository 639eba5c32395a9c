"""Sends PutItem requests with plain Locust and boto3, without measuring indexes."""

from functools import cache

import boto3
from botocore.config import Config
from locust import User, task

from benchmarks.peers.put_request import build_put_request


@cache
def get_client(url):
    return boto3.client("dynamodb", endpoint_url=url, config=Config(max_pool_connections=32))


class Writer(User):
    @task
    def put_item(self):
        with self.environment.events.request.measure("PutItem", "event"):
            get_client(self.host).put_item(**build_put_request())
