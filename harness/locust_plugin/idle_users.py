"""Keep --tags and --exclude-tags from leaving a ScenarioUser or DynamoUser class without a task.

A user without a task raises an exception in a busy loop, which starves the event loop that times the requests.
"""

from argparse import Namespace
from collections.abc import Iterable

import gevent
from locust import User

from harness.locust_plugin import locust_internals

# Idle users send nothing, so -u must go to the other classes. Locust would remove a class of weight 0.
IDLE_USER_WEIGHT = 1e-9


def do_nothing(user: User) -> None:
    gevent.sleep(1)


def is_idle(user_class: type[User]) -> bool:
    """Return True if `do_nothing` is the only task of `user_class`."""
    return set(user_class.tasks) == {do_nothing}


def apply_tags(user_classes: Iterable[type[User]], parsed_options: Namespace) -> None:
    """Filter the tasks of `user_classes` by the tags in `parsed_options`, and make a class with no task left idle."""
    if not (parsed_options.tags or parsed_options.exclude_tags):
        return
    for user_class in user_classes:
        locust_internals.filter_tasks(user_class, parsed_options.tags, parsed_options.exclude_tags)
        if not user_class.tasks:
            user_class.tasks = [do_nothing]
            user_class.weight = IDLE_USER_WEIGHT
