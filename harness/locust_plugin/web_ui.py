"""Add the harness's routes to Locust's web UI, and wrap Locust's own views."""

from pathlib import Path
from typing import Any

from flask import Response, jsonify, make_response, request, send_file, send_from_directory
from jinja2.utils import htmlsafe_json_dumps
from locust.runners import STATE_INIT, STATE_RUNNING, STATE_SPAWNING, STATE_STOPPED
from werkzeug.datastructures import ImmutableMultiDict

from harness.errors import HarnessError
from harness.locust_plugin import locust_internals
from harness.locust_plugin.coordinator import RunCoordinator
from harness.locust_plugin.locust_internals import View
from harness.locust_plugin.master_hooks import MasterHooks
from harness.locust_plugin.options import FORM_OPTIONS
from harness.locust_plugin.web_form import WebForm
from harness.locust_plugin.web_runs import RunStatus, build_run_status
from harness.locust_plugin.web_tab import add_tab, build_tab_data
from harness.results.storage import REPORT_FILENAME
from harness.text import escape_control_characters

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_PAGE_SUFFIX = """<link rel="stylesheet" href="./gsi/static/panel.css">
<script>window.gsiHarness = {}</script>
<script type="module" src="./gsi/static/panel.js"></script>
</body>"""


class _Views:
    def __init__(self, web_ui: Any, master_hooks: MasterHooks) -> None:
        self._web_ui = web_ui
        self._master_hooks = master_hooks
        self._form = WebForm(web_ui, master_hooks)
        self._edit_error: tuple[RunCoordinator | None, str] | None = None
        self._final_statuses: dict[RunCoordinator, RunStatus] = {}

    def prefill_page(self) -> None:
        """Prefill the form with the accepted values. Locust would use an implicit host, or a user class's."""
        show_host_warnings = self._master_hooks.launch_options.has_other_users
        locust_internals.prefill_page(self._web_ui, self._get_state(), self._form.values, show_host_warnings)

    def render_page(self, locust_view: View) -> Response:
        settings = {
            "hints": self._form.build_hints(),
            "fixed_fields": list(FORM_OPTIONS),
            "status": self._build_status(),
        }
        response = make_response(locust_view())
        suffix = _PAGE_SUFFIX.format(htmlsafe_json_dumps(settings))
        response.set_data(response.get_data(as_text=True).replace("</body>", suffix))
        return response

    def get_statistics(self, locust_view: View) -> Response:
        # Locust caches its response, so it must not be modified.
        statistics = locust_view().get_json() | {"state": self._get_state()}
        if run := self._master_hooks.latest_run:
            statistics["extended_stats"] = [build_tab_data(run)]
        return jsonify(statistics)

    def start_or_edit_run(self, locust_view: View) -> Any:
        # A browser's Edit form has no Host, and may be submitted after its run has ended. Scripts send no Origin.
        is_edit = self._form.is_test_running or ("Origin" in request.headers and "host" not in request.form)
        self._edit_error = None
        accept_form = self._form.accept_edit if is_edit else self._form.accept_start
        try:
            locust_form = accept_form(request.form)
        except HarnessError as error:
            message = escape_control_characters(str(error))
            if is_edit:
                # Locust closes the Edit dialog without showing the message.
                self._edit_error = self._master_hooks.latest_run, message
            return jsonify(success=False, message=message, host=self._form.values["host"])
        request.form = ImmutableMultiDict(locust_form)
        return locust_view()

    def stop_run(self, locust_view: View) -> Any:
        # During set-up Locust's state is still "ready" or "stopped", in which its runners may ignore a stop.
        self._master_hooks.request_stop()
        self._edit_error = None
        return locust_view()

    def get_status(self) -> Response:
        return jsonify(self._build_status())

    def send_report(self, run_id: str | None = None) -> Response:
        """Send the report of the run `run_id`, or the latest report."""
        for run in reversed(self._master_hooks.runs):
            if run_id in (None, run.id) and run.state.has_result:
                path = (run.output_directory / REPORT_FILENAME).resolve()
                if path.is_file():
                    return send_file(path)
                return Response(f"{path} does not exist.", 404, mimetype="text/plain")
        return Response("There is no report until the run has ended.", 404, mimetype="text/plain")

    def _get_state(self) -> str:
        """Return the state for Locust's page, which polls and offers Stop only while spawning or running."""
        run = self._master_hooks.latest_run
        if not self._form.is_test_running:
            return STATE_STOPPED if run else STATE_INIT
        is_ramping_up = self._web_ui.environment.runner.state == STATE_SPAWNING
        has_load_started = run is not None and run.state.has_load_started
        return STATE_RUNNING if has_load_started and not is_ramping_up else STATE_SPAWNING

    def _build_status(self) -> dict[str, Any]:
        statuses = []
        for run in reversed(self._master_hooks.runs):
            # The page polls in the process that times requests, so a finished run's verdict is built only once.
            status = self._final_statuses.get(run) or build_run_status(run)
            if run.state.is_final:
                self._final_statuses[run] = status
            statuses.append(status._asdict())
        edited_run, edit_error = self._edit_error or (None, None)
        return {
            "runs": statuses,
            "notices": [escape_control_characters(notice) for notice in self._master_hooks.launch_options.notices],
            "edit_error": edit_error if edited_run is self._master_hooks.latest_run else None,
        }


def _send_static_file(name: str) -> Response:
    return send_from_directory(_STATIC_DIRECTORY, name)


def extend_web_ui(web_ui: Any, master_hooks: MasterHooks) -> None:
    views = _Views(web_ui, master_hooks)
    add_tab(web_ui)
    locust_internals.add_template_listener(web_ui, views.prefill_page)
    locust_internals.wrap_view(web_ui, "index", views.render_page)
    locust_internals.wrap_view(web_ui, "request_stats", views.get_statistics)
    locust_internals.wrap_view(web_ui, "swarm", views.start_or_edit_run)
    locust_internals.wrap_view(web_ui, "stop", views.stop_run)
    routes = {
        "status": views.get_status,
        "report": views.send_report,
        "report/<run_id>": views.send_report,
        "static/<name>": _send_static_file,
    }
    base_path = web_ui.environment.parsed_options.web_base_path.rstrip("/")
    for path, view in routes.items():
        web_ui.app.add_url_rule(f"{base_path}/gsi/{path}", f"gsi/{path}", web_ui.auth_required_if_enabled(view))
