"""Find the external programs that tests run, and free ports for them."""

import os
import shutil
import socket
import sys
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SEARCH_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / ".tools/node_modules/.bin"), os.environ["PATH"]]
)


def find_program(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail in CI, which installs it."""
    path = shutil.which(name, path=SEARCH_PATH)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def _iter_worker_ports():
    """Cycle through this pytest worker's 100 ports, which are below the system's ephemeral port range."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first_port = 20_000 + worker_index % 120 * 100
    return cycle(range(first_port, first_port + 100))


_PORTS = _iter_worker_ports()


def find_free_port():
    """Return a free port that neither the system nor another pytest worker will assign."""
    for port in islice(_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("every port of this pytest worker is in use")
