"""Run simulations in parallel, in child processes that never outlive their parent.

`multiprocessing` is not used: it would import the calling program's `__main__` again in every child, and leave its
resource tracker running.
"""

import os
import pickle
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any, Self

from harness.errors import RunError
from harness.processes import build_module_command

_MAX_DEFAULT_PROCESS_COUNT = 8

type ProgressCallback = Callable[[str, int, int], None]
"""Called with the label of the current phase, the number of its jobs that have finished, and their total."""


def get_default_process_count() -> int:
    """Return one for each core, up to as many as a laptop has memory for."""
    return min(_MAX_DEFAULT_PROCESS_COUNT, os.process_cpu_count() or 1)


class ProcessPool:
    """With a `process_count` of 1, jobs run in the calling process."""

    def __init__(self, process_count: int = 1, on_progress: ProgressCallback | None = None) -> None:
        self.on_progress: ProgressCallback = on_progress or (lambda *_: None)
        self._process_count = process_count
        self._executor = ThreadPoolExecutor(process_count)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle_processes: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        self._executor.shutdown(cancel_futures=True)
        # Closing a pipe flushes what a killed process has not read.
        with suppress(BrokenPipeError):
            self._exit_stack.close()

    def run_jobs[Output](
        self, progress_label: str, function: Callable[..., Output], jobs: Iterable[tuple[Any, ...]]
    ) -> list[Output]:
        """Return `function(*job)` for each of `jobs`, in order."""
        jobs = list(jobs)
        self.on_progress(progress_label, 0, len(jobs))
        if self._process_count == 1:
            outputs = []
            for job in jobs:
                outputs.append(function(*job))
                self.on_progress(progress_label, len(outputs), len(jobs))
            return outputs
        while len(self._processes) < min(self._process_count, len(jobs)):
            self._start_process()
        futures = [self._executor.submit(self._call_in_process, function, job) for job in jobs]
        for completed_count, future in enumerate(as_completed(futures), 1):
            future.result()
            self.on_progress(progress_label, completed_count, len(jobs))
        return [future.result() for future in futures]

    def _start_process(self) -> None:
        # In a session of its own, the child does not receive the terminal's Ctrl-C.
        command = build_module_command("harness.comparison.pool_worker")
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._processes.append(self._exit_stack.enter_context(process))
        self._idle_processes.put(process)

    def _call_in_process(self, function: Callable[..., Any], job: tuple[Any, ...]) -> Any:
        process = self._idle_processes.get()
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, job), process.stdin)
            process.stdin.flush()
            output, error = pickle.load(process.stdout)
        except BrokenPipeError, EOFError, pickle.UnpicklingError:
            raise RunError("a worker process died, possibly out of memory; try fewer --jobs") from None
        finally:
            self._idle_processes.put(process)
        if error:
            raise error
        return output
