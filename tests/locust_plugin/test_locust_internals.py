"""Test that the installed Locust release still has the internals that locust_internals.py uses."""

import sys
from importlib.metadata import version
from pathlib import Path

from tests.support.processes import ManagedProcess
from tests.support.programs import ROOT, find_free_port


def test_locust_has_the_expected_internals(launcher):
    # Importing Locust patches the standard library, so the checks run in a process of their own.
    script = Path(__file__).with_name("locust_contract.py")
    process = ManagedProcess([sys.executable, "-P", script, find_free_port()], launcher.directory, {"PYTHONPATH": ROOT})
    launcher.processes.append(process)
    message = f"Locust {version('locust')} has changed; update harness/locust_plugin/locust_internals.py"
    assert process.popen.wait(90) == 0, f"{message}\n{process.output}"
