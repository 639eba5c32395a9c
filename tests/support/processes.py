"""Run `locust` and `gsi-harness` as a user does, and check that they leave no process running."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import suppress

import psutil

from tests.support.programs import ROOT, find_free_port, find_program

SCENARIO_LOCUSTFILE = ROOT / "locustfiles/scenario.py"
OVERLOAD_CODES = {"late_arrivals", "generator_overloaded", "emulator_overloaded"}


def is_overloaded(findings):
    """Return True if `findings` has problems. Fail if any of them is not an effect of a slow machine."""
    problem_codes = {finding["code"] for finding in findings if finding["severity"] == "problem"}
    assert problem_codes <= OVERLOAD_CODES, findings
    return bool(problem_codes)


def wait_until(condition, timeout=40):
    """Return the first true value of `condition()`. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.05)
    return result


def wait_until_listening(port):
    def is_listening():
        with socket.socket() as client_socket:
            return client_socket.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)


class ManagedProcess:
    """A started command. An argument "{out}" becomes `output_directory`; None in `environment` unsets a variable."""

    def __init__(self, command, directory, environment=None):
        self._marker = secrets.token_hex(8)
        self._log_path = directory / f"{self._marker}.log"
        self.output_directory = directory / f"out-{self._marker}"
        # HOME is isolated because Locust reads ~/.locust.conf.
        isolation_variables = {"TEST_MARK": self._marker, "XDG_STATE_HOME": directory / "state", "HOME": directory}
        variables = os.environ | isolation_variables | (environment or {})
        with self._log_path.open("w") as log_file:
            self.popen = subprocess.Popen(
                [str(self.output_directory if argument == "{out}" else argument) for argument in command],
                cwd=directory,
                env={name: str(value) for name, value in variables.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    @property
    def result(self):
        return json.loads((self.output_directory / "result.json").read_text())

    @property
    def error_line(self):
        (line,) = [line for line in self.output.splitlines() if line.startswith("gsi-harness: ")]
        return line

    def find_child_processes(self):
        """Return this process and its descendants, including orphans, by the marker in their environment."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._marker:
                    processes.append(process)
        return processes

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output or self.popen.poll() is not None)
        assert text in self.output, self.output
        return self

    def assert_exit_code(self, *expected_codes):
        assert self.popen.wait(90) in expected_codes, self.output
        assert "Traceback" not in self.output, self.output
        wait_until(lambda: not self.find_child_processes(), 15)
        return self

    def assert_completed(self):
        """Require exit code 0, or 3 if the run is invalid only because the test machine was overloaded."""
        self.assert_exit_code(0, 3)
        assert (self.popen.returncode == 3) == is_overloaded(self.result["findings"]), self.output
        return self

    def kill_process_tree(self):
        for process in self.find_child_processes():
            with suppress(psutil.Error):
                process.kill()
        self.popen.wait()


class Launcher:
    def __init__(self, directory):
        self.directory = directory
        self.processes = []

    def start_process(self, *command, environment=None):
        self.processes.append(ManagedProcess([find_program(command[0]), *command[1:]], self.directory, environment))
        return self.processes[-1]

    def start_locust(self, *options, locustfile=SCENARIO_LOCUSTFILE, headless=True, environment=None):
        default_options = ["--metrics-port", 0, "--out", "{out}"]
        if headless:
            default_options.append("--headless")
        if "--processes" in options:
            port = find_free_port()
            default_options += ["--master-bind-port", port, "--master-port", port]
        return self.start_process("locust", "-f", locustfile, *default_options, *options, environment=environment)

    def run_cleanup(self, url, *options):
        return self.start_process("gsi-harness", "cleanup", "-H", url, *options).assert_exit_code(0)
