"""Measures memory, series count and result size over 20 minutes: at a high rate, and with a tenfold backlog."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import psutil

from benchmarks.processes import CLIENT_CORE, build_locust_command, find_free_port, start_process, start_sink

DURATION_MINUTES = 20


def count_series(port: int) -> int:
    """Return the number of series served on `port`, except the emulator's, which grow as its partitions split."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=10) as response:
        return sum(line.startswith(b"gsi_") and not line.startswith(b"gsi_emulator_") for line in response)


def monitor_run(name: str, locustfile: str, core: int | None, *options: object) -> dict[str, str]:
    port = find_free_port()
    rss_samples_mb = []
    series_counts = set()
    command = build_locust_command(
        locustfile, "-t", f"{DURATION_MINUTES}m", "--metrics-port", port, "--out", "out", *options
    )
    with TemporaryDirectory() as directory, start_process(command, core, Path(directory)) as process:
        for _ in range(DURATION_MINUTES):
            time.sleep(59.5)
            rss_samples_mb.append(psutil.Process(process.pid).memory_info().rss / 1e6)
            series_counts.add(count_series(port))
        exit_code = process.wait()
        result_bytes = Path(directory, "out/result.json").stat().st_size
    return {
        "run": name,
        "generator's MB at 5, 10, 15, 20 min": ", ".join(f"{rss_mb:.0f}" for rss_mb in rss_samples_mb[4::5]),
        "series": " to ".join(map(str, sorted({min(series_counts), max(series_counts)}))),
        "result.json": f"{result_bytes / 1e6:.2f} MB",
        "exit status": str(exit_code),
    }


def run_benchmark() -> list[dict[str, str]]:
    """Run both cases concurrently, since their speed is not measured."""
    backlog_options = "--rate", 400, "--emulator", "index_buffer_units=50000"
    with start_sink() as server, ThreadPoolExecutor() as pool:
        rate_options = "-H", server.url, "--rate", 10_000
        futures = [
            pool.submit(
                monitor_run, "audit log, 10,000 writes a second", "locustfiles/audit_log.py", CLIENT_CORE, *rate_options
            ),
            pool.submit(
                monitor_run, "flash sale, a 50,000-unit backlog", "locustfiles/flash_sale.py", None, *backlog_options
            ),
        ]
        return [future.result() for future in futures]
