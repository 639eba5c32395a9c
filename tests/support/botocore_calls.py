"""Sends calls through one botocore client, and prints the waits and the outcome of each as JSON.

It runs as a script in any environment that has botocore, and reads its arguments as JSON from standard input.
"""

import json
import random
import sys
from unittest.mock import patch

import botocore.session
from botocore import xform_name
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError


def send_call(client, operation, body):
    with patch("botocore.endpoint.time.sleep") as sleep:
        try:
            response = getattr(client, xform_name(operation))(**body)
            is_successful = not (response.get("UnprocessedItems") or response.get("UnprocessedKeys"))
        except BotoCoreError, ClientError:
            is_successful = False
    return {"waits": [call.args[0] for call in sleep.call_args_list], "is_successful": is_successful}


def send_calls(url, retries, seed, calls):
    client = botocore.session.get_session().create_client("dynamodb", endpoint_url=url, config=Config(retries=retries))
    # botocore draws its jitter from the global generator.
    random.seed(seed)
    return [send_call(client, operation, body) for operation, body in calls]


if __name__ == "__main__":
    json.dump(send_calls(**json.load(sys.stdin)), sys.stdout)
