"""Provides the emulator endpoint that the `gsi_emulator` fixture returns to an application's tests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config

from harness.emulator.server.process import EmulatorProcess
from harness.options import LOOPBACK_HOST

REGION = "us-east-1"
DUMMY_CREDENTIAL = "emulator"


class EmulatorEndpoint(EmulatorProcess):
    def get_environment(self) -> dict[str, str]:
        """Return the environment variables that point an AWS SDK at this endpoint, with dummy credentials."""
        excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        no_proxy = f"{excluded_hosts},{LOOPBACK_HOST}" if excluded_hosts else LOOPBACK_HOST
        return {
            "AWS_ENDPOINT_URL_DYNAMODB": self.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_ACCESS_KEY_ID": DUMMY_CREDENTIAL,
            "AWS_SECRET_ACCESS_KEY": DUMMY_CREDENTIAL,
            "AWS_DEFAULT_REGION": REGION,
            "no_proxy": no_proxy,
        }

    def client(self) -> Any:
        """Return a boto3 client that does not retry, so that a test sees every throttle."""
        config = Config(retries={"mode": "standard", "total_max_attempts": 1}, proxies={})
        session = boto3.Session(DUMMY_CREDENTIAL, DUMMY_CREDENTIAL, region_name=REGION)
        return session.client("dynamodb", endpoint_url=self.url, config=config)

    def hold(self, table: str, index: str) -> None:
        """Withhold later writes to `table` from its global index `index` until `release` is called."""
        self.call("HoldIndex", {"TableName": table, "IndexName": index})

    def release(self, table: str, index: str) -> None:
        """Replicate the held writes in order. With no lag and no throttling they are visible when this returns."""
        self.call("ReleaseIndex", {"TableName": table, "IndexName": index})

    @contextmanager
    def held(self, table: str, index: str) -> Iterator[None]:
        """Hold `index` for the duration of the `with` block."""
        self.hold(table, index)
        try:
            yield
        finally:
            self.release(table, index)
