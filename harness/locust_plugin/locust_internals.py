"""Wrap every use of Locust's private members and undocumented behaviour.

tests/locust_plugin/test_locust_internals.py checks these functions against the installed Locust release.
"""

import logging
from argparse import Action, Namespace
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, Literal

from locust.argument_parser import get_parser
from locust.runners import STATE_MISSING
from locust.user.task import filter_tasks_by_tags
from locust.util.timespan import parse_timespan

type View = Callable[[], Any]
type ViewName = Literal["index", "request_stats", "swarm", "stop"]


# Options


def ignore_config_files(parser: Any) -> None:
    """Keep `parser` from reading ~/.locust.conf, locust.conf and pyproject.toml."""
    parser._default_config_files = []


def set_web_form_visibility(action: Action, is_visible: bool) -> None:
    """Show or hide an option in the web form. An argument group does not accept the `include_in_web_ui` keyword."""
    action.include_in_web_ui = is_visible  # type: ignore[attr-defined]


def parse_explicit_options(names: Collection[str]) -> dict[str, Any]:
    """Return the options `names` from the command line and --config. An option that neither sets is None."""
    parser = get_parser(default_config_files=[])
    # A locustfile's required options may have come from the sources that this parse leaves out.
    for requirement in (*parser._actions, *parser._mutually_exclusive_groups):
        requirement.required = False
    # argparse does not replace existing attributes with defaults, which a locustfile could have changed.
    namespace, _ = parser.parse_known_args(namespace=Namespace(**dict.fromkeys(names)), env_vars={})
    return {name: getattr(namespace, name) for name in names}


def find_option_source(name: str) -> str | None:
    """Return the environment variable or file from which Locust took the option `name`, or None for a default."""
    parser = get_parser()
    parser.parse_known_args()
    for source, settings in parser.get_source_to_settings_dict().items():
        for key, (action, _) in settings.items():
            if action and action.dest == name and source != "defaults":
                return str(key if source == "environment_variables" else source.partition("|")[2])
    return None


def parse_run_time(text: str) -> int:
    """Return `text` in seconds, as -t reads it, or raise ValueError."""
    return int(parse_timespan(text))


def disable_run_time_timer(parsed_options: Namespace) -> None:
    """Keep Locust from starting its timer for -t. It reads `run_time` after the `init` event."""
    parsed_options.run_time = None


# Log messages


def suppress_run_time_message() -> None:
    """Drop Locust's message that the test has no run time limit."""
    logging.getLogger("locust.main").addFilter(lambda record: "No run time limit" not in record.getMessage())


def suppress_no_tasks_warning(user_classes: Collection[type]) -> None:
    """Drop Locust's warning that one of `user_classes` will fail because the tags leave it no task."""
    prefixes = tuple(f"{user_class.__name__} had no tasks left after filtering" for user_class in user_classes)
    logging.getLogger().addFilter(lambda record: not str(record.msg).startswith(prefixes))


# Users and runners


def filter_tasks(user_class: Any, tags: Collection[str] | None, exclude_tags: Collection[str] | None) -> None:
    """Remove the tasks of `user_class` that the tags exclude, as Locust does just before `test_start`."""
    filter_tasks_by_tags(user_class, set(tags) if tags else None, set(exclude_tags) if exclude_tags else None)


def reset_user_dispatcher(runner: Any) -> None:
    """Discard the dispatcher of a cancelled start. A master would reuse it, with its user classes, in the next test."""
    runner._users_dispatcher = None


def list_connected_workers(master_runner: Any) -> list[str]:
    """Return the IDs of the workers that send heartbeats, in the order of Locust's worker indexes."""
    worker_ids = [worker.id for worker in master_runner.clients.values() if worker.state != STATE_MISSING]
    return sorted(worker_ids, key=master_runner.get_worker_index)


def get_connection_state(master_runner: Any, worker_id: str) -> Literal["connected", "missing", "disconnected"]:
    """Return "missing" if the worker's heartbeats have stopped, and "disconnected" if Locust has removed it."""
    worker = master_runner.clients.get(worker_id)
    if worker is None:
        return "disconnected"
    return "missing" if worker.state == STATE_MISSING else "connected"


def send_worker_stats(worker_runner: Any) -> None:
    """Send the worker's statistics to the master now, in the message that Locust itself sends periodically."""
    statistics: dict[str, Any] = {}
    worker_runner.environment.events.report_to_master.fire(client_id=worker_runner.client_id, data=statistics)
    worker_runner.send_message("stats", statistics)


# Web UI


def stop_web_test(web_ui: Any) -> None:
    """Stop the test as the Stop button does. Unlike `runner.stop()`, this also ends a master's ramp-up."""
    web_ui._stop_runners()


def wrap_view(web_ui: Any, name: ViewName, wrapper: Callable[[View], Any]) -> None:
    """Serve Locust's view `name` through `wrapper`, which receives the original view.

    Flask's request hooks are no alternative: they would run before the check that --web-login adds to each view.
    """
    views = web_ui.app.view_functions
    endpoint = f"locust.{name}"
    views[endpoint] = web_ui.auth_required_if_enabled(partial(wrapper, views[endpoint]))


def add_template_listener(web_ui: Any, listener: Callable[[], None]) -> None:
    """Call `listener` each time Locust has rebuilt `web_ui.template_args`, just before it renders its page."""
    update_locust_args = web_ui.update_template_args

    def update_template_args() -> None:
        update_locust_args()
        listener()

    web_ui.update_template_args = update_template_args


def prefill_page(web_ui: Any, state: str, form_values: Mapping[str, str], show_host_warnings: bool) -> None:
    """Set the runner `state` and the `form_values`, by option name, with which Locust renders its page."""
    template_args = web_ui.template_args
    template_args["state"] = state
    for name, value in form_values.items():
        if name in ("host", "run_time"):
            template_args[name] = value
        else:
            template_args["extra_options"][name]["default_value"] = value
    # Locust prefills the current user count, which is below the target during ramp-up.
    template_args["user_count"] = template_args["num_users"]
    if not show_host_warnings:
        template_args["missing_host_warning"] = False
        template_args["override_host_warning"] = False
