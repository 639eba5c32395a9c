"""The base class of the blocking drivers, which runs an engine until it has finished."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from harness.engine.engine import Engine, EngineConfig
from harness.engine.session import WriteGuard
from harness.measure.counters import Counters, IntervalSnapshot
from harness.measure.findings import Finding
from harness.measure.limits import BudgetUsage
from harness.probes.sampling import NO_PROBES
from harness.scheduler import Scheduler, Task

_POLL_SECONDS = 0.05


class TaskResults(NamedTuple):
    return_values: list[Any]
    counters: Counters
    budget_usage: BudgetUsage
    problems: list[Finding]
    """Why the tasks did not finish."""
    abort_error: Exception | None
    """The exception behind the first of `problems`, if there is one."""


class Driver(ABC):
    @abstractmethod
    def create_scheduler(self) -> Scheduler: ...

    @abstractmethod
    def get_wall_time(self) -> float: ...

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """Let the scheduled tasks run for `seconds`."""

    def iter_snapshots(
        self, engine: Engine, expects_more_load: Callable[[], bool] = lambda: False
    ) -> Iterator[IntervalSnapshot]:
        """Yield a snapshot for each second until `engine` has finished. The last one has `is_final` set."""
        clock = engine.scheduler.clock
        while True:
            deadline = engine.start_time + engine.recorder.snapshot.second + 1
            while (remaining_seconds := deadline - clock()) > 1e-9 and (expects_more_load() or not engine.is_finished):
                self.sleep(min(remaining_seconds, _POLL_SECONDS))
            snapshot = engine.take_snapshot()
            snapshot.is_final = engine.is_finished and not expects_more_load()
            yield snapshot
            if snapshot.is_final:
                return

    def run_unmeasured_tasks(
        self, config: EngineConfig, create_tasks: Callable[[Engine], list[Task[Any]]], guard: WriteGuard | None = None
    ) -> TaskResults:
        """Run the tasks of `create_tasks` on a separate engine, which excludes them from the run's metrics."""
        config = replace(config, sampling=NO_PROBES, worker_count=1)
        engine = Engine(config, self.create_scheduler(), self.get_wall_time, guard)
        tasks = create_tasks(engine)
        return_values: list[Any] = []

        def collect_return_value(task: Task[Any]) -> Task[None]:
            return_values.append((yield from task))

        try:
            for task in tasks:
                engine.scheduler.spawn(collect_return_value(task))
            while not (engine.is_finished and (len(return_values) == len(tasks) or engine.scheduler.is_halted)):
                self.sleep(_POLL_SECONDS)
        finally:
            engine.scheduler.halt()
        return TaskResults(
            return_values=return_values,
            counters=engine.recorder.counters,
            budget_usage=engine.get_budget_usage(),
            problems=engine.recorder.snapshot.problems,
            abort_error=engine.abort_error,
        )
