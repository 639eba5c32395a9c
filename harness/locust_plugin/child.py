"""Run Locust for `run_load_test`. The arguments are the exchange directory, then options for `locust`."""

# isort: off
# Locust must patch the standard library for gevent before anything imports ssl.
import locust.main

# isort: on
import atexit
import pickle
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

import gevent
from locust.runners import WorkerRunner

from harness.bundled import LOCUSTFILES_DIRECTORY
from harness.errors import HarnessError
from harness.locust_plugin.launcher import ERRORS_FILENAME, SCENARIO_FILENAME
from harness.locust_plugin.locust_internals import ignore_config_files
from harness.locust_plugin.master_hooks import errors_reported
from harness.options import LOOPBACK_HOST
from harness.processes import terminate_at_stdin_eof


def _find_free_port() -> int:
    with socket.create_server((LOOPBACK_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def main() -> None:
    exchange_directory = Path(sys.argv.pop(1))

    def set_scenario(environment: Any, **_: Any) -> None:
        """Set the scenario before the harness's `init` listener runs, which the locustfile registers later."""
        (user_class,) = environment.user_classes
        user_class.scenario = pickle.loads((exchange_directory / SCENARIO_FILENAME).read_bytes())

    def save_errors(errors: list[HarnessError], **_: Any) -> None:
        (exchange_directory / ERRORS_FILENAME).write_bytes(pickle.dumps(errors))

    def wait_for_parent_exit() -> None:
        gevent.socket.wait_read(sys.stdin.fileno())
        # The parent can no longer remove it.
        atexit.register(shutil.rmtree, exchange_directory, ignore_errors=True)
        terminate_at_stdin_eof()

    def stop_with_parent(environment: Any, **_: Any) -> None:
        if not isinstance(environment.runner, WorkerRunner):
            gevent.spawn(wait_for_parent_exit)

    errors_reported.add_listener(save_errors)
    locust.events.init_command_line_parser.add_listener(ignore_config_files)
    locust.events.init.add_listener(set_scenario)
    locust.events.init.add_listener(stop_with_parent)
    # With --processes, concurrent runs must not share Locust's default port.
    port = _find_free_port()
    sys.argv += [f"--locustfile={LOCUSTFILES_DIRECTORY / 'scenario.py'}", "--headless", "--metrics-port=0"]
    sys.argv += [f"--master-bind-port={port}", f"--master-port={port}"]
    locust.main.main()


if __name__ == "__main__":
    main()
