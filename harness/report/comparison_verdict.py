"""Build the verdict of a comparison and the outcome of each design, with the statements that qualify them."""

from collections import defaultdict

from harness.measure.findings import get_finding_texts
from harness.report.cells import Cell
from harness.report.index_cells import NOT_MEASURED
from harness.report.statements import Statement, Verdict
from harness.results.comparison import Comparison, DesignSummary
from harness.results.verdict import VerdictCode, VerdictReason, VerdictSeverity, format_warning_count

_CODES_BY_SEVERITY = (VerdictCode.PROBLEM, VerdictCode.GOAL_NOT_MEASURED, VerdictCode.WARNING)
_MAX_DESCRIBED_DESIGNS = 3


def _is_not_measured(design: DesignSummary) -> bool:
    """Return True if `design` is valid and fails only on checks that are not measured."""
    failed_checks = [check for check in design.checks if not check.held]
    return design.valid and bool(failed_checks) and not any(check.is_measured for check in failed_checks)


def build_outcome_cell(design: DesignSummary) -> Cell:
    if design.passed:
        warning_count = len(get_finding_texts(design.findings, "warning"))
        return Cell("passed", format_warning_count(warning_count), "warn" if warning_count else "good")
    if not design.valid:
        return Cell("not valid", severity="bad")
    return Cell(NOT_MEASURED if _is_not_measured(design) else "failed", severity="bad")


def _list_design_reasons(design: DesignSummary) -> list[VerdictReason]:
    reasons = [VerdictReason(VerdictCode.PROBLEM, problem) for problem in design.problems]
    if _is_not_measured(design):
        reasons += [
            VerdictReason(VerdictCode.GOAL_NOT_MEASURED, check.text) for check in design.checks if not check.held
        ]
    reasons += [VerdictReason(VerdictCode.WARNING, text) for text in get_finding_texts(design.findings, "warning")]
    return reasons


def list_design_statements(design: DesignSummary) -> list[Statement]:
    """Return the statements that qualify the outcome of `design`. An early stop is one of its problems."""
    return [Statement.from_code(reason.code, reason.text) for reason in _list_design_reasons(design)]


def _merge_reasons(comparison: Comparison) -> list[VerdictReason]:
    """Return the reasons of `comparison` and its designs. A shared reason appears once, with the designs' names."""
    reasons = [
        *(VerdictReason(VerdictCode.PROBLEM, text) for text in get_finding_texts(comparison.findings, "problem")),
        *(VerdictReason(VerdictCode.WARNING, text) for text in get_finding_texts(comparison.findings, "warning")),
    ]
    design_names: dict[VerdictReason, list[str]] = defaultdict(list)
    for design in comparison.designs:
        for reason in _list_design_reasons(design):
            if reason not in reasons:
                design_names[reason].append(design.name)
    for reason, names in design_names.items():
        reasons.append(VerdictReason(reason.code, f"{', '.join(names)}: {reason.text}"))
    return sorted(reasons, key=lambda reason: _CODES_BY_SEVERITY.index(reason.code))


def _build_top_design_statement(design: DesignSummary) -> Statement:
    description = design.description.strip()
    if description and not description.endswith((".", "!", "?", ".)")):
        description += "."
    text = " ".join(filter(None, [f"{design.name}.", description, design.key_design]))
    return Statement(text, "Winner", "good") if design.passed else Statement(text, "Ranks first", "warn")


def list_winner_statements(comparison: Comparison) -> list[Statement]:
    """Return statements that describe the first-ranked designs and say why they are ahead of the runner-up."""
    top_designs = [design for design in comparison.designs if design.rank == 1 and design.valid]
    statements = [_build_top_design_statement(design) for design in top_designs[:_MAX_DESCRIBED_DESIGNS]]
    if len(top_designs) > 1:
        names = ", ".join(design.name for design in top_designs)
        statements.append(Statement(f"{names} tie: no figure separates them beyond chance.", "Why"))
    if comparison.advantage:
        statements.append(Statement(comparison.advantage.text, "Why"))
    return statements


def _format_label(designs: list[DesignSummary], reasons: list[VerdictReason]) -> str:
    passed_count = sum(design.passed for design in designs)
    not_measured_count = sum(map(_is_not_measured, designs))
    phrases = [
        f"{passed_count} of {len(designs)} passed" if passed_count else "None passed",
        f"{not_measured_count} {NOT_MEASURED}" if not_measured_count else "",
        format_warning_count(sum(reason.code is VerdictCode.WARNING for reason in reasons)),
    ]
    return "; ".join(filter(None, phrases))


def _get_severity(designs: list[DesignSummary], reasons: list[VerdictReason]) -> VerdictSeverity:
    if not any(design.passed for design in designs):
        return "bad"
    return "warn" if reasons else "good"


def build_comparison_verdict(comparison: Comparison) -> Verdict:
    designs = comparison.designs
    reasons = _merge_reasons(comparison)
    statements = [Statement.from_code(reason.code, reason.text) for reason in reasons]
    notes = get_finding_texts(comparison.findings, "note")
    if get_finding_texts(comparison.findings, "problem"):
        return Verdict("bad", "Not valid", statements[0].text, statements[1:], notes)
    if invalid_names := [design.name for design in designs if not design.valid]:
        headline = f"The figures of {', '.join(invalid_names)} cannot be trusted."
        return Verdict("bad", "Not valid", headline, [*statements, Statement(comparison.verdict)], notes)
    label = _format_label(designs, reasons)
    return Verdict(_get_severity(designs, reasons), label, comparison.verdict, statements, notes)


def list_advice(comparison: Comparison) -> list[str]:
    """Return the advice of `comparison`, followed by the conclusion of its shard search, if it has one."""
    if comparison.shard_search:
        return [*comparison.advice, comparison.shard_search.text]
    return comparison.advice
