"""Generates run ids, and reports the software versions that a result records."""

import platform
import secrets
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version


def generate_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"


@cache
def get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("gsi-harness", "locust", "boto3")}
