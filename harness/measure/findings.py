"""Defines the problems, warnings and notes of a result or a comparison. Logic reads `code`, never `text`."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Severity = Literal["problem", "warning", "note"]
"""A problem makes the run invalid. A warning qualifies its verdict and is shown with it. A note does neither."""


class Finding(Struct, frozen=True):
    code: str
    severity: Severity
    text: str
    resource: str | None = None
    """The name of the index that the finding concerns, if any."""


def get_finding_texts(findings: Iterable[Finding], *severities: Severity) -> list[str]:
    return [finding.text for finding in findings if finding.severity in severities]
