"""Keeps credentials out of the logs of the `gsi-harness` and `locust` commands."""

import logging


def suppress_sdk_logs() -> None:
    """Set the AWS SDK's loggers to ERROR. At lower levels they log whole requests, including the session token."""
    for logger_name in ("botocore", "boto3", "aiobotocore", "urllib3"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
