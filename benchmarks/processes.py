"""Starts processes on given cores, and measures their requests per CPU-second."""

import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import psutil
import trustme

ROOT = Path(__file__).parent.parent
CLIENT_CORE, SERVER_CORE = sorted(os.sched_getaffinity(0))[:2]
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith("AWS_") and "proxy" not in name.lower()
} | {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "K6_NO_USAGE_REPORT": "true",
    "PYTHONPATH": str(ROOT),
}


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def list_process_tree(process: subprocess.Popen) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


@contextmanager
def start_process(
    command: list, core: int | None, directory: Path, **extra_environment: str
) -> Iterator[subprocess.Popen]:
    affinity_prefix = [] if core is None else ["taskset", "-c", core]
    with (directory / "log").open("a") as log:
        process = subprocess.Popen(
            list(map(str, affinity_prefix + command)),
            cwd=directory,
            env=ENVIRONMENT | extra_environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for descendant in list_process_tree(process):
                descendant.kill()
        process.wait()


def build_locust_command(locustfile: str | Path, *options: object) -> list:
    port = find_free_port()
    port_options = ["--master-bind-port", port, "--master-port", port]
    return [sys.executable, "-m", "locust", "-f", ROOT / locustfile, "--headless", *port_options, *options]


def build_harness_command(locustfile: str | Path, *options: object) -> list:
    return build_locust_command(locustfile, "--metrics-port", 0, *options)


@dataclass
class SinkServer:
    url: str
    directory: Path

    @property
    def ca_path(self) -> str:
        return str(self.directory / "ca.pem")

    def fetch_stats(self) -> dict:
        opener = build_opener(ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_path)))
        with opener.open(self.url, timeout=10) as response:
            return json.load(response)


@contextmanager
def start_sink(use_tls: bool = False, lag: str = "published") -> Iterator[SinkServer]:
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        port = find_free_port()
        ca = trustme.CA()
        ca.cert_pem.write_to_path(directory / "ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
        command = [sys.executable, "-m", "benchmarks.sink", port, lag]
        if use_tls:
            command.append("server.pem")
        with start_process(command, SERVER_CORE, directory) as process:
            while "ready" not in (directory / "log").read_text() and process.poll() is None:
                time.sleep(0.05)
            yield SinkServer(f"{'https' if use_tls else 'http'}://127.0.0.1:{port}", directory)


def measure_requests_per_cpu_second(
    command: list, server: SinkServer, warm_up_seconds: float = 1.5, seconds: float = 3
) -> float:
    """Return the requests that `server` counts in `seconds`, per CPU-second of `command` and its child processes."""
    environment = {"AWS_CA_BUNDLE": server.ca_path, "SSL_CERT_FILE": server.ca_path, "TARGET": server.url}
    with start_process(command, CLIENT_CORE, server.directory, **environment) as process:

        def read_counters() -> tuple[int, float]:
            if process.poll() is not None:
                raise RuntimeError(f"{command} ended early:\n{(server.directory / 'log').read_text()[-2000:]}")
            request_count = server.fetch_stats()["requests"]
            cpu_seconds = sum(sum(member.cpu_times()[:2]) for member in list_process_tree(process))
            return request_count, cpu_seconds

        while read_counters()[0] < 300:
            time.sleep(0.25)
        time.sleep(warm_up_seconds)
        start_count, start_cpu_seconds = read_counters()
        time.sleep(seconds)
        end_count, end_cpu_seconds = read_counters()
    return (end_count - start_count) / (end_cpu_seconds - start_cpu_seconds)
