"""Runs a flow that is written in Python instead of YAML.

Usage: locust -f locustfiles/examples/python_flow.py --headless -u 50 -r 50 -t 20
"""

import time
import uuid
from datetime import UTC, datetime

from boto3.dynamodb.conditions import Key
from locust import between, task

from harness.users import DynamoUser


class Shopper(DynamoUser):
    scenario = "flash_sale"  # Supplies the table and the readers; its flows are not run.
    wait_time = between(0.1, 0.5)

    @task
    def place_order(self):
        key = {"customer_id": str(uuid.uuid4()), "order_id": str(uuid.uuid4())}
        self.table.put_item(Item={**key, "order_state": "PENDING", "created_at": datetime.now(UTC).isoformat()})

        response = self.table.query(IndexName="ByOrder", KeyConditionExpression=Key("order_id").eq(key["order_id"]))
        if not response["Items"]:
            self.count("orders not yet listed")

        time.sleep(1)
        self.table.update_item(
            Key=key, UpdateExpression="SET order_state = :paid", ExpressionAttributeValues={":paid": "PAID"}
        )
