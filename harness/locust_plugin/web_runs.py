"""Build the status of each run for the panel above Locust's tabs."""

from typing import NamedTuple

from harness.locust_plugin.coordinator import RunCoordinator
from harness.locust_plugin.launch_options import redact_url
from harness.locust_plugin.run_state import RunState
from harness.report.run_verdict import build_run_verdict
from harness.results.verdict import VerdictSeverity
from harness.text import escape_control_characters

_STATE_LABELS = {
    RunState.CREATED: "Setting up",
    RunState.SETTING_UP: "Setting up",
    RunState.RUNNING: "Running",
    RunState.CLEANING_UP: "Finishing",
    RunState.NOT_STARTED: "Not started",
    RunState.FAILED: "No result",
}


class RunStatus(NamedTuple):
    """One entry of the panel. static/panel.js reads these fields."""

    id: str
    description: str
    label: str
    detail: str
    severity: VerdictSeverity | None
    errors: list[str]
    has_report: bool


def _describe_state(run: RunCoordinator) -> tuple[str, str, VerdictSeverity | None]:
    """Return the label, the detail and the severity for the state of `run`."""
    if run.state is RunState.COMPLETED:
        verdict = build_run_verdict(run.result)
        return verdict.label, verdict.headline, verdict.severity
    if run.state.is_final:
        return _STATE_LABELS[run.state], "", "bad"
    label = "Stopping" if run.is_stop_requested else _STATE_LABELS[run.state]
    return label, run.status_text, None


def build_run_status(run: RunCoordinator) -> RunStatus:
    plan = run.plan
    label, detail, severity = _describe_state(run)
    target = redact_url(plan.options.host or "the embedded emulator")
    description = ", ".join([plan.scenario.name, f"design {plan.scenario.design}", *plan.overrides, f"on {target}"])
    return RunStatus(
        id=run.id,
        description=escape_control_characters(description),
        label=label,
        detail="" if detail == label else escape_control_characters(detail),
        severity="bad" if run.errors else severity,
        errors=[escape_control_characters(str(error)) for error in run.errors],
        has_report=run.state.has_result,
    )
