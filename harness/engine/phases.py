"""Runs the phases before and after the load, and tracks their cost, for both live runs and simulations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.engine.driver import Driver
from harness.engine.engine import Engine, EngineConfig
from harness.engine.session import WriteGuard
from harness.engine.setup_tasks import count_duplicates, create_preload_tasks
from harness.errors import ConfigurationError, CostLimitError, EndpointError, HarnessError, LimitError, RunError
from harness.measure.aggregator import MetricsAggregator
from harness.measure.cost_tracker import CostTracker
from harness.scenario.model.base import ScenarioLineError
from harness.scheduler import Task


def run_preload(
    driver: Driver,
    config: EngineConfig,
    cost_tracker: CostTracker,
    guard: WriteGuard | None,
    *,
    send_probes: bool = True,
    on_start: Callable[[Engine], None] = lambda engine: None,
) -> None:
    """Write the scenario's preloaded items.

    Raise LimitError if that reaches a limit, EndpointError if a write fails, and ConfigurationError if an item cannot
    be generated.
    """

    def create_tasks(engine: Engine) -> list[Task[Any]]:
        on_start(engine)
        return create_preload_tasks(engine, send_probes)

    config = replace(config, limits=cost_tracker.get_limits())
    task_results = driver.run_unmeasured_tasks(config, create_tasks, guard)
    cost_tracker.add_preload(task_results.counters, task_results.budget_usage)
    if task_results.problems:
        problem = task_results.problems[0]
        message = f"{problem.text} during the preload" if problem.code == "limit_reached" else problem.text
        raise _get_error_type(task_results.abort_error)(message)


def _get_error_type(cause: Exception | None) -> type[HarnessError]:
    """Return the public error class for a phase that `cause` aborted."""
    if isinstance(cause, ScenarioLineError):
        return ConfigurationError
    error_types = (CostLimitError, LimitError, EndpointError, ConfigurationError)
    return next((error_type for error_type in error_types if isinstance(cause, error_type)), RunError)


def run_duplicate_scan(
    driver: Driver, config: EngineConfig, cost_tracker: CostTracker, aggregator: MetricsAggregator
) -> None:
    """Add the scenario's `duplicates` counters to `aggregator`, or a problem if they cannot be counted."""
    config = replace(config, limits=cost_tracker.get_limits())
    task_results = driver.run_unmeasured_tasks(config, lambda engine: [count_duplicates(engine)])
    cost_tracker.add_duplicate_scan(task_results.counters, task_results.budget_usage)
    aggregator.totals.counters.update(*task_results.return_values)
    for problem in task_results.problems:
        aggregator.add_problem("duplicates_not_counted", f"duplicates could not be counted: {problem.text}")
