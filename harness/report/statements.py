"""A verdict and its statements as text, which each view of a run or a comparison lays out in its own way."""

from dataclasses import dataclass
from typing import Self

from harness.results.verdict import VerdictCode, VerdictSeverity

_LABELS = {
    VerdictCode.PROBLEM: "NOT VALID",
    VerdictCode.STOPPED_EARLY: "Stopped early",
    VerdictCode.THRESHOLD_FAILED: "Threshold FAILED",
    VerdictCode.THRESHOLD_NOT_MEASURED: "Threshold NOT MEASURED",
    VerdictCode.THRESHOLD_PASSED: "Threshold held",
    VerdictCode.ANOMALY: "Anomaly",
    VerdictCode.GOAL_MISSED: "Goal MISSED",
    VerdictCode.GOAL_NOT_MEASURED: "Goal NOT MEASURED",
    VerdictCode.WARNING: "Warning",
}
"""Statements with any other code have no label."""


@dataclass(frozen=True)
class Statement:
    text: str
    label: str = ""
    severity: VerdictSeverity | None = None

    @classmethod
    def from_code(cls, code: VerdictCode, text: str) -> Self:
        return cls(text, _LABELS.get(code, ""), code.severity)

    def format_with_label(self) -> str:
        return f"{self.label}: {self.text}" if self.label else self.text


@dataclass(frozen=True)
class Verdict:
    severity: VerdictSeverity
    label: str
    headline: str
    statements: list[Statement]
    """The statements that must be shown with `headline`, most severe first."""
    notes: list[str]
    """Information that does not qualify the verdict."""
