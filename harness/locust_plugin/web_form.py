"""Validate the Start and Edit forms of Locust's web UI, and build the hints for their inputs."""

from typing import Any

from locust.runners import STATE_RUNNING, STATE_SPAWNING
from werkzeug.datastructures import MultiDict

from harness.errors import ConfigurationError
from harness.locust_plugin import locust_internals
from harness.locust_plugin.launch_options import FORM_FIELDS, redact_url
from harness.locust_plugin.master_hooks import MasterHooks
from harness.scenario.model.scenario import DEFAULT_FLAT_LOAD_SECONDS


def _parse_run_time(text: str) -> int | None:
    try:
        return locust_internals.parse_run_time(text) if text else None
    except ValueError:
        raise ConfigurationError(f"Run time {text}: expected a time such as 20, 20s, 3m or 1h20m") from None


def _read_fields(form: MultiDict[str, str]) -> dict[str, str]:
    return {name: form[name].strip() for name in FORM_FIELDS if name in form}


class WebForm:
    def __init__(self, web_ui: Any, master_hooks: MasterHooks) -> None:
        self._web_ui = web_ui
        self._environment = web_ui.environment
        self._master_hooks = master_hooks
        self._launch_options = master_hooks.launch_options
        self.values = self._launch_options.get_form_values()
        """The fields of the latest accepted Start form, or their launch values."""

    @property
    def is_test_running(self) -> bool:
        """True if a run is active, or Locust's users have yet to stop."""
        runner = self._environment.runner
        has_users = runner.user_count > 0 or runner.state in (STATE_SPAWNING, STATE_RUNNING)
        return has_users or self._master_hooks.active_run is not None

    def accept_start(self, form: MultiDict[str, str]) -> MultiDict[str, str]:
        """Plan the next run from `form`, or raise ConfigurationError. Return the form for Locust's own handler."""
        if not self._environment.runner.worker_count:
            raise ConfigurationError("no worker is connected")
        # An omitted field has its launch value and an empty one its default; neither keeps the previous run's.
        values = self._launch_options.get_form_values() | _read_fields(form)
        options = self._launch_options.resolve_options(values | {"run_time": _parse_run_time(values["run_time"])})
        self._master_hooks.prepare_run(options, self._select_user_classes(form))
        self.values = values
        return self._build_locust_form(form)

    def accept_edit(self, form: MultiDict[str, str]) -> MultiDict[str, str]:
        """Raise ConfigurationError unless every change in `form` can take effect. Return the form for Locust."""
        run = self._master_hooks.active_run
        runner = self._environment.runner
        if run is None or run.is_stop_requested:
            raise ConfigurationError("Nothing was changed: the run has ended. Use New to start another.")
        changed_fields = [name for name, value in _read_fields(form).items() if value != self.values[name]]
        if changed_fields:
            names = ", ".join(name.replace("_", " ") for name in changed_fields)
            raise ConfigurationError(
                f"Nothing was changed: {names} cannot change during a run. Stop it and start a new one."
            )
        # Locust would treat this request as a new test, and fire `test_start` again.
        if runner.state not in (STATE_SPAWNING, STATE_RUNNING):
            raise ConfigurationError("Nothing was changed: the run is still being set up.")
        has_paced_users = self._launch_options.has_other_users or run.plan.users.is_open_ended
        if not has_paced_users and form.get("user_count", type=int) != runner.target_user_count:
            raise ConfigurationError(
                "Nothing was changed: the number of users has no effect on a scenario. "
                "For another load, stop the run and start a new one with a Rate."
            )
        return self._build_locust_form(form)

    def _select_user_classes(self, form: MultiDict[str, str]) -> list[Any]:
        """Return the classes that Locust will run for `form`. With --class-picker, no selection means all."""
        if not self._web_ui.userclass_picker_is_active:
            return list(self._environment.user_classes)
        available_classes = self._environment.available_user_classes
        selected_names = form.getlist("user_classes") or available_classes
        return [user_class for name, user_class in available_classes.items() if name in selected_names]

    def _build_locust_form(self, form: MultiDict[str, str]) -> MultiDict[str, str]:
        locust_form = form.copy()
        # Without a run time Locust starts no timer. Its timer would count set-up, and an edit would cancel it.
        for name, value in (self.values | {"run_time": ""}).items():
            locust_form[name] = value
        return locust_form

    def build_hints(self) -> dict[str, str]:
        """Return the text to show under each input, by the input's name."""
        launch_options = self._launch_options
        endpoint = redact_url(launch_options.endpoint_url or "the embedded emulator")
        if launch_options.is_host_the_endpoint:
            host_hint = "Empty means the embedded emulator. For another DynamoDB endpoint, type its URL, or aws."
        elif launch_options.has_other_users:
            host_hint = f"The target of the HTTP users only. DynamoDB is {endpoint}; --endpoint-url sets that."
        else:
            host_hint = f"Not used: DynamoDB is {endpoint}, from --endpoint-url."
        return {
            "host": host_hint,
            "userCount": "Does nothing for a scenario, which has its own rate. It applies to Python and HTTP users.",
            "runTime": "Counted from the end of set-up. Empty means the scenario's whole load, "
            f"{DEFAULT_FLAT_LOAD_SECONDS} s with a Rate, or until Stop for Python users.",
        }
