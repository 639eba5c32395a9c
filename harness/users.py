"""Define the Locust user classes. Importing this module adds the harness's options and hooks to `locust`."""

# isort: off
# Locust must patch the standard library for gevent before anything imports ssl.
from locust import FastHttpUser, HttpUser, User, events

# isort: on
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import gevent
from locust.runners import MasterRunner, WorkerRunner

from harness.aws.sdk_logging import suppress_sdk_logs
from harness.engine.engine import Engine
from harness.locust_plugin import locust_internals
from harness.locust_plugin.boto3_adapter import Boto3Adapter
from harness.locust_plugin.idle_users import IDLE_USER_WEIGHT, apply_tags, do_nothing, is_idle
from harness.locust_plugin.master_hooks import install_master_hooks
from harness.locust_plugin.options import add_options
from harness.locust_plugin.plan import UserClassSummary
from harness.locust_plugin.user_failures import UserFailureTracker
from harness.locust_plugin.user_hosts import UserHostRestorer
from harness.locust_plugin.web_ui import extend_web_ui
from harness.locust_plugin.worker import LoadWorker
from harness.locust_plugin.worker_hooks import WorkerHooks
from harness.scenario.model.scenario import Scenario

__all__ = ["DynamoUser", "ScenarioUser"]


class _HarnessUser(User):
    abstract = True
    scenario: Scenario | str | Path | None = None
    """A scenario file, the name of a bundled one, or what `load_scenario` returned. --scenario overrides it."""


class ScenarioUser(_HarnessUser):
    """Runs the scenario's flows at the scenario's rate. The number of users and the tags have no effect."""

    abstract = True
    # The engine sends the load, so the instances only wait.
    tasks = [do_nothing]  # noqa: RUF012
    weight = IDLE_USER_WEIGHT


class DynamoUser(_HarnessUser):
    """Runs tasks written in Python against the scenario's table. Its writes are probed and counted automatically."""

    abstract = True

    @property
    def client(self) -> Any:
        """A boto3 DynamoDB client for the run's table. It does not retry."""
        return _get_adapter(self._wait_for_worker(), type(self).__name__).client

    @property
    def table(self) -> Any:
        """The same table as a boto3 Table resource, which takes plain Python values."""
        return _get_adapter(self._wait_for_worker(), type(self).__name__).table

    @property
    def table_name(self) -> str:
        return self._wait_for_worker().prepare_command.table_name

    def count(self, counter: str) -> None:
        """Increment the result's counter named `counter`."""
        _get_engine(self._wait_for_worker()).recorder.counters.counters[counter] += 1

    def _wait_for_worker(self) -> LoadWorker:
        worker_hooks: WorkerHooks = self.environment.gsi_worker_hooks
        while not (worker_hooks.worker and worker_hooks.worker.started.is_set()):
            gevent.sleep(0.01)
        return worker_hooks.worker


def _get_engine(worker: LoadWorker) -> Engine:
    assert worker.engine is not None
    return worker.engine


@lru_cache(maxsize=32)
def _get_adapter(worker: LoadWorker, label: str) -> Boto3Adapter:
    return Boto3Adapter(_get_engine(worker), label, lambda: worker.is_stopping)


def _is_other_user(user_class: type[User]) -> bool:
    """Return True if `user_class` has a target of its own, which Locust's -H sets."""
    return issubclass(user_class, HttpUser | FastHttpUser) or not issubclass(user_class, _HarnessUser)


def _summarize_user_classes(user_classes: Iterable[type[User]]) -> UserClassSummary:
    classes = [user_class for user_class in user_classes if issubclass(user_class, _HarnessUser)]
    scenarios: list[Scenario | str | Path] = []
    for user_class in classes:
        if user_class.scenario and user_class.scenario not in scenarios:
            scenarios.append(user_class.scenario)
    dynamo_classes = [user_class for user_class in classes if issubclass(user_class, DynamoUser)]
    return UserClassSummary(
        scenarios=scenarios,
        has_scenario_user=any(issubclass(user_class, ScenarioUser) for user_class in classes),
        is_open_ended=not all(map(is_idle, dynamo_classes)),
        idle_class_names=[user_class.__name__ for user_class in dynamo_classes if is_idle(user_class)],
    )


def _on_init(environment: Any, **_: Any) -> None:
    classes = environment.user_classes
    if environment.parsed_options and environment.parsed_options.class_picker:
        classes = list(environment.available_user_classes.values())
    harness_classes = [user_class for user_class in classes if issubclass(user_class, _HarnessUser)]
    if not harness_classes:
        return
    other_classes = [user_class for user_class in classes if _is_other_user(user_class)]
    suppress_sdk_logs()
    locust_internals.suppress_no_tasks_warning(harness_classes)
    # Locust filters the tasks just before `test_start`, and a worker has the master's tags only by then.
    environment.events.test_start.add_listener(lambda **_: apply_tags(harness_classes, environment.parsed_options))
    environment.gsi_user_failures = UserFailureTracker(environment, _is_other_user)
    environment.gsi_user_failures.register()
    if not isinstance(environment.runner, MasterRunner):
        environment.gsi_worker_hooks = WorkerHooks(environment)
        environment.gsi_worker_hooks.register()
        environment.events.test_start.add_listener(UserHostRestorer(other_classes).restore_hosts)
    if not isinstance(environment.runner, WorkerRunner):
        # The plan depends on which classes have tasks left.
        apply_tags(harness_classes, environment.parsed_options)
        master_hooks = install_master_hooks(environment, _summarize_user_classes, other_classes)
        if environment.web_ui:
            extend_web_ui(environment.web_ui, master_hooks)


events.init_command_line_parser.add_listener(add_options)
events.init.add_listener(_on_init)
