"""Sends the peers' PutItem request from a `DynamoUser`."""

from locust import task

from benchmarks.peers.put_request import build_put_request
from harness.users import DynamoUser


class Writer(DynamoUser):
    scenario = "audit_log"

    @task
    def put_item(self):
        self.client.put_item(**build_put_request(self.table_name))
