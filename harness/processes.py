"""Start this package's modules as child processes, and handle the signals that ask a process to terminate."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Imports this copy of the package, even if PYTHONPATH or another distribution has a module named "harness".
_BOOTSTRAP = f"""
import runpy, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!a})
import harness
del sys.path[0]
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def build_module_command(module_name: str, *arguments: str) -> list[str]:
    """Return the command that runs `module_name` as `__main__`."""
    # -P keeps modules in the working directory from shadowing the child's dependencies.
    return [sys.executable, "-P", "-c", _BOOTSTRAP, module_name, *arguments]


def get_termination_signals() -> list[signal.Signals]:
    """Return SIGTERM, and SIGHUP unless it is ignored, as it is under nohup."""
    return [signal.SIGTERM] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGTERM, signal.SIGHUP]


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise KeyboardInterrupt on a termination signal, so that clean-up runs as it does after Ctrl-C."""
    with ExitStack() as stack:
        for signal_number in get_termination_signals():
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, signal.default_int_handler))
        yield


def terminate_at_stdin_eof() -> None:
    """Block until standard input closes, as it does when the parent exits. Then send SIGTERM to this process."""
    with suppress(OSError):
        while os.read(0, 4096):
            pass
    os.kill(os.getpid(), signal.SIGTERM)
