"""Measures the wall time and CPU time of `gsi-harness compare`, from process start to its reports."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.scenario.loader import find_scenario

LONG_LOAD_OPTIONS = ("--rate", "40000", "--time", "30m")


def _measure_comparison(*arguments: str) -> str:
    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        start_cpu_seconds = get_cpu_seconds()
        command = [sys.executable, "-m", "harness", "compare", "--jobs", "2", "--out", output_directory, *arguments]
        subprocess.run(command, check=True, capture_output=True)
        return f"{time.perf_counter() - start_time:.1f} s ({get_cpu_seconds() - start_cpu_seconds:.0f} CPU-seconds)"


def _measure_high_capacity_comparison() -> str:
    """Measure the slowest case, in which the table and its indexes have the capacity to accept most writes."""
    scenario_text = find_scenario("flash_sale").read_text()
    with TemporaryDirectory() as directory:
        path = Path(directory, "high_capacity.yaml")
        path.write_text(f"{scenario_text}\nemulator: {{quota_units: 1000000, on_demand_partitions: 500}}\n")
        return _measure_comparison(str(path), "--design", "combined", "--shards", "200", *LONG_LOAD_OPTIONS)


def run_benchmark() -> list[dict[str, str]]:
    long_load = "40,000 arrivals a second for 30 minutes"
    timings = [
        ("the ten flash-sale designs, searches included", _measure_comparison(), 30),
        (f"{long_load}, design `status`", _measure_comparison("--design", "status", *LONG_LOAD_OPTIONS), 120),
        (f"{long_load}, on a table that accepts it", _measure_high_capacity_comparison(), 120),
    ]
    return [
        {"comparison": name, "time": elapsed, "goal": f"{goal_seconds} s"} for name, elapsed, goal_seconds in timings
    ]
