"""Measures the wall time of the commands other than `compare`, on small and large inputs."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.processes import ENVIRONMENT, build_harness_command, start_process
from harness.emulator.server.process import EmulatorProcess
from harness.results.storage import save_json
from harness.scenario.loader import ScenarioFile
from harness.simulation.runner import simulate_design

HARNESS_COMMAND = [sys.executable, "-m", "harness"]


def build_table_definition(index_count: int) -> dict:
    def build_key_schema(*names: str) -> list[dict]:
        return [
            {"AttributeName": name, "KeyType": key_type}
            for name, key_type in zip(names, ("HASH", "RANGE"), strict=True)
        ]

    names = ["tenant", "id", "at", *(f"group{number}" for number in range(index_count))]
    return {
        "TableName": "Things",
        "BillingMode": "PAY_PER_REQUEST",
        "AttributeDefinitions": [{"AttributeName": name, "AttributeType": "S"} for name in names],
        "KeySchema": build_key_schema("tenant", "id"),
        "GlobalSecondaryIndexes": [
            {
                "IndexName": f"By{name}",
                "KeySchema": build_key_schema(name, "at"),
                "Projection": {"ProjectionType": "ALL"},
            }
            for name in names[3:]
        ],
    }


def measure_wall_time(command: list, directory: Path, output_option: str | None = None) -> str:
    """Return the median time of three runs of `command`. Each run passes a new path to `output_option`."""
    durations = []
    for _ in range(3):
        with TemporaryDirectory() as temp_directory:
            full_command = [*command, output_option, Path(temp_directory, "out")] if output_option else command
            start_time = time.perf_counter()
            subprocess.run(
                list(map(str, full_command)), cwd=directory, env=ENVIRONMENT, check=True, capture_output=True
            )
            durations.append(time.perf_counter() - start_time)
    return f"{median(durations):.2f} s"


def measure_collector_cpu(index_count: int, directory: Path) -> str:
    with EmulatorProcess() as emulator:
        emulator.call("CreateTable", build_table_definition(index_count))
        options = "-H", emulator.url, "--table", "Things", "--allow-writes", "--metrics-port", 0
        command = [*HARNESS_COMMAND, "collect", *options]
        with start_process(command, None, directory, XDG_STATE_HOME=str(directory)) as process:
            time.sleep(3)
            return f"{psutil.Process(process.pid).cpu_percent(interval=5):.1f}% of a core"


def _measure_commands(index_count: int, table_count: int, seconds: int) -> dict[str, str]:
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        resource = {"Type": "AWS::DynamoDB::Table", "Properties": build_table_definition(index_count)}
        template = {"Resources": {f"Table{number}": resource for number in range(table_count)}}
        (directory / "template.json").write_text(json.dumps(template, indent=1))
        import_command = [*HARNESS_COMMAND, "import", "template.json", "--table", "Table0"]
        subprocess.run([*import_command, "-o", "scenario.yaml"], cwd=directory, check=True, capture_output=True)
        scenario = ScenarioFile.read(directory / "scenario.yaml").resolve()
        save_json(directory / "result.json", simulate_design(scenario.with_load((1, seconds))))
        return {
            "`import`": measure_wall_time(import_command, directory, "-o"),
            "`check`": measure_wall_time([*HARNESS_COMMAND, "check", "scenario.yaml"], directory),
            "`report`": measure_wall_time([*HARNESS_COMMAND, "report", "result.json"], directory, "--out"),
            "`collect` with canaries": measure_collector_cpu(index_count, directory),
        }


def run_benchmark() -> list[dict[str, str]]:
    small = _measure_commands(index_count=1, table_count=1, seconds=60)
    large = _measure_commands(index_count=20, table_count=50, seconds=3600)
    short_run_command = build_harness_command("locustfiles/audit_log.py", "--rate", 100, "-t", 1, "--lag", "50ms")
    with TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        startup_times = {
            "`gsi-harness --help`": measure_wall_time([*HARNESS_COMMAND, "--help"], directory),
            "a one-second `locust` run, with its report": measure_wall_time(short_run_command, directory, "--out"),
        }
    return [
        *({"command": name, "small": small[name], "large": large[name]} for name in small),
        *({"command": name, "small": seconds, "large": ""} for name, seconds in startup_times.items()),
    ]
