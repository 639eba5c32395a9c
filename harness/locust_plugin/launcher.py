"""Run one scenario in a Locust child process. This module imports neither Locust nor gevent."""

import logging
import os
import pickle
import signal
import subprocess
from collections.abc import Mapping, Sequence
from math import ceil
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from harness import options
from harness.errors import CleanupError, ConfigurationError, HarnessError, RunError
from harness.processes import build_module_command
from harness.results.overrides import list_emulator_options
from harness.results.run import Result
from harness.results.storage import RESULT_FILENAME, load_result, reserve_output_directory
from harness.scenario.loader import coerce_scenario
from harness.scenario.model.scenario import Scenario

LOG_FILENAME = "locust.log"
SCENARIO_FILENAME = "scenario.pickle"
ERRORS_FILENAME = "errors.pickle"
_LOG_TAIL_LINE_COUNT = 3

logger = logging.getLogger(__name__)


def run_load_test(
    scenario: Scenario | str | PathLike[str],
    host: str | None = None,
    *,
    rate: float | None = None,
    duration: float | str | None = None,
    seed: int = 1,
    probe_share: float | None = None,
    lag: str | None = None,
    calibrate: str | PathLike[str] | None = None,
    emulator: Mapping[str, object] | None = None,
    client: Literal["wire", "boto3"] = "wire",
    processes: int | None = None,
    max_cost: float | None = None,
    table: str | None = None,
    allow_writes: bool = False,
    allow_streams: bool = False,
    max_throttles: int | None = None,
    output_directory: str | PathLike[str] | None = None,
) -> Result:
    """Run `scenario` in real time against `host`: a URL, "aws", or None for an embedded emulator.

    `rate` or `duration` replaces the scenario's load with a flat one. The other parameters are the options of the same
    name under `locust`. Nothing is saved without `output_directory`.
    """
    scenario = coerce_scenario(scenario)
    rate, seconds = options.RATE.parse("rate", rate), options.DURATION.parse("duration", duration)
    flat_load = scenario.with_flat_load(rate, seconds).load_profile if rate or seconds else None
    options.validate_type("emulator", emulator, Mapping | None, "a mapping of names to values")
    calibrate = calibrate and options.parse_path("calibrate", calibrate)
    flags = {"allow_writes": allow_writes, "allow_streams": allow_streams}
    for name, value in flags.items():
        # A string such as "false" must not relax a guard.
        options.validate_type(name, value, bool, "True or False")
    for name, text in {"host": host, "table": table}.items():
        options.validate_type(name, text, str | None, "None or a string")
        # Locust would take an empty value for none, and run against the embedded emulator or a disposable table.
        if text == "":
            raise ConfigurationError(f"{name}: expected None or a non-empty string")
    values = {
        "host": host,
        "rate": (flat_load and flat_load.peak_rate) or None,
        "run_time": flat_load and ceil(flat_load.seconds),
        "seed": options.parse_seed(seed),
        "probe_share": options.RATIO.parse("probe_share", probe_share),
        "client": client,
        "max_cost": options.DOLLARS.parse("max_cost", max_cost),
        "table": table,
        "max_throttles": options.COUNT.parse("max_throttles", max_throttles),
        "processes": options.PROCESS_COUNT.parse("processes", processes),
    }
    arguments = [f"{options.format_flag(name)}={value}" for name, value in values.items() if value is not None]
    arguments += [options.format_flag(name) for name, is_set in flags.items() if is_set]
    arguments += [
        f"{flag}={value}" for flag, value in list_emulator_options(emulator, lag, calibrate) if value is not None
    ]
    with TemporaryDirectory(prefix="gsi-harness-") as exchange_directory:
        directory = options.parse_path(
            "output_directory", exchange_directory if output_directory is None else output_directory
        )
        return _run_child(scenario, arguments, Path(exchange_directory), directory)


def _run_child(scenario: Scenario, arguments: Sequence[str], exchange_directory: Path, directory: Path) -> Result:
    """`exchange_directory` passes the scenario to the child and its errors back. The result goes to `directory`."""
    log_path, errors_path = directory / LOG_FILENAME, exchange_directory / ERRORS_FILENAME
    # The child reserves it for the run; this keeps the log of an earlier run from being overwritten.
    with reserve_output_directory(directory):
        log_path.touch()
    (exchange_directory / SCENARIO_FILENAME).write_bytes(pickle.dumps(scenario))
    command = build_module_command("harness.locust_plugin.child", str(exchange_directory), f"--out={directory}")
    exit_code = _wait_for_process([*command, *arguments], log_path)

    errors: list[HarnessError] = pickle.loads(errors_path.read_bytes()) if errors_path.exists() else []
    result = load_result(directory) if (directory / RESULT_FILENAME).exists() else None
    if any(isinstance(error, CleanupError) for error in errors):
        raise CleanupError("; ".join(map(str, errors)), result)
    if errors:
        raise errors[0]
    if result is None:
        log_tail = " | ".join(log_path.read_text(errors="replace").strip().splitlines()[-_LOG_TAIL_LINE_COUNT:])
        raise RunError(f"Locust exited with status {exit_code} and saved no result. Its log ends: {log_tail}")
    return result


def _wait_for_process(command: Sequence[str], log_path: Path) -> int:
    """Run `command` and return its exit code. If the wait is interrupted, let Locust clean up first."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCUST_")}
    # In a session of its own, the child does not receive the terminal's Ctrl-C, which could abort its clean-up.
    with (
        log_path.open("ab") as log_file,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            return process.wait()
        except BaseException:
            process.send_signal(signal.SIGTERM)
            logger.warning("Waiting for Locust to clean up.")
            process.wait()
            raise
