"""A child of ProcessPool: reads pickled jobs from standard input, and writes (output, error) to standard output."""

import gc
import os
import pickle
import sys
import traceback
from queue import SimpleQueue
from threading import Thread
from typing import Any


def _read_jobs(jobs: SimpleQueue[Any]) -> None:
    """Exit as soon as the parent does, even during a job."""
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


def main() -> None:
    # A simulation makes little cyclic garbage, and each collection would traverse every waiting flow.
    gc.set_threshold(200_000)
    jobs: SimpleQueue[Any] = SimpleQueue()
    Thread(target=_read_jobs, args=[jobs], daemon=True).start()
    while True:
        function, arguments = jobs.get()
        try:
            pickle.dump((function(*arguments), None), sys.stdout.buffer)
        except Exception as error:
            error.add_note(traceback.format_exc())
            pickle.dump((None, error), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
