"""Builds the audit log's PutItem request for the Python peers."""

import random
import time
from itertools import count

_serial_numbers = count()


def build_put_request(table_name: str = "AuditLog") -> dict:
    now_ms = int(time.time() * 1000)
    item = {
        "workspace": {"S": f"ws-{random.randrange(5000)}"},
        "event": {"S": f"{now_ms}#{next(_serial_numbers)}"},
        "actor": {"S": "sync-service"},
        "at": {"N": str(now_ms)},
        "action": {"S": "document.update"},
        "details": {"S": "x" * 260},
    }
    return {"TableName": table_name, "Item": item, "ReturnConsumedCapacity": "INDEXES"}
