"""Runs as the child of EmulatorProcess: reads JSON settings from argv, prints its port, serves until stdin closes."""

import os
import sys

import msgspec

from harness.emulator.server.http import create_listener, run_server
from harness.emulator.settings import Settings
from harness.options import LOOPBACK_HOST

if __name__ == "__main__":
    settings = msgspec.json.decode(sys.argv[1], type=Settings)
    listener = create_listener(LOOPBACK_HOST, 0)
    print(listener.getsockname()[1], flush=True)
    run_server(settings, listener, shutdown_fd=sys.stdin.fileno())
    # Skip interpreter shutdown: freeing millions of items would only delay the exit of an orphaned process.
    os._exit(0)
