import os
import time

import psutil
import pytest

from harness.comparison.process_pool import ProcessPool
from harness.errors import RunError


def test_outputs_keep_the_order_of_their_jobs():
    progress = []
    with ProcessPool(2, lambda *update: progress.append(update)) as pool:
        assert pool.run_jobs("Powers", pow, [(2, exponent) for exponent in range(5)]) == [1, 2, 4, 8, 16]
        assert os.getpid() not in pool.run_jobs("Process ids", os.getpid, [()])
    assert progress[:6] == [("Powers", count, 5) for count in range(6)]


def test_error_is_raised_without_waiting_for_other_jobs():
    children = psutil.Process().children()
    with pytest.raises(ValueError, match="non-negative"), ProcessPool(2) as pool:
        pool.run_jobs("Sleeping", time.sleep, [(3600,), (-1,), (3600,)])
    assert psutil.Process().children() == children


def test_death_of_a_worker_is_reported():
    with pytest.raises(RunError, match="worker process died"), ProcessPool(2) as pool:
        pool.run_jobs("Exiting", os._exit, [(1,)] * 4)
