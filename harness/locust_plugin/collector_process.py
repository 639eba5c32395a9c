"""Run `gsi-harness collect` in a child process for --cloudwatch."""

import logging
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import cast

from harness.errors import RunError
from harness.locust_plugin.options import RunOptions
from harness.processes import build_module_command

logger = logging.getLogger("gsi-harness")


@contextmanager
def run_collector(options: RunOptions, table_name: str) -> Iterator[None]:
    """Collect the metrics of `table_name` until the block ends. Raise RunError if the collector does not start."""
    command = build_module_command(
        "harness",
        "collect",
        f"--host={options.host}",
        f"--table={table_name}",
        f"--metrics-host={options.metrics_host}",
        f"--metrics-port={options.cloudwatch_port}",
        "--exit-with-stdin",
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        # The collector prints its URL, the metrics that it reads and their cost in a single write.
        startup_output = cast(BufferedReader, process.stdout).read1().decode().strip()
        if not startup_output:
            raise RunError("--cloudwatch: the collector did not start")
        for line in startup_output.splitlines():
            logger.info(line)
        yield
