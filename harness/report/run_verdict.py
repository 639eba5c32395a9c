"""Turn the classification of a run into the sentences that every view shows as its verdict."""

from dataclasses import dataclass

from harness.measure.findings import get_finding_texts
from harness.report.formatting import format_share
from harness.report.index_cells import build_lag_cell, format_min_lag
from harness.report.statements import Statement, Verdict
from harness.results.run import IndexStats, Result
from harness.results.scaling import to_full_scale
from harness.results.verdict import VerdictCode, VerdictReason, classify_run, get_min_stale_read_rate


@dataclass(frozen=True)
class RunVerdict(Verdict):
    headline_statement: Statement
    passed_thresholds: list[Statement]


def _describe_anomaly(result: Result, counter_name: str, limit: float | None) -> str:
    result = to_full_scale(result)
    text = f"{result.counters[counter_name]:,} {counter_name}"
    if result.arrivals.started:
        text += f" in {result.arrivals.started:,} arrivals"
    if limit is not None:
        text += f"; the goal is at most {limit:,.0f}" if limit else "; the goal is 0"
    return f"{text}."


def _describe_p99_lag(index: IndexStats) -> str:
    cell = build_lag_cell(index, "p99")
    if index.lag_ms["p99"] is None:
        return format_min_lag(index, "p99") or cell.value
    return f"roughly {cell.value}" if cell.has_few_samples and index.lag_ms["p99"] else cell.value


def _describe_stale_reads(name: str, index: IndexStats) -> str:
    if index.stale_read_rate is None:
        rate = f"At least {format_share(get_min_stale_read_rate(index))}"
    else:
        rate = format_share(index.stale_read_rate)
    lag = _describe_p99_lag(index)
    return f"{rate} of reads of {name} straight after a write were stale; its lag at p99 is {lag}."


def _describe_reason(reason: VerdictReason, result: Result) -> str:
    match reason.code, reason.subject:
        case VerdictCode.INVALID_RUN, _:
            return "This run's figures cannot be trusted."
        case VerdictCode.ANOMALY, str(counter_name):
            return _describe_anomaly(result, counter_name, reason.limit)
        case VerdictCode.STALE_READS, str(index_name):
            return _describe_stale_reads(index_name, result.indexes[index_name])
        case VerdictCode.NO_BOTTLENECK, str(index_name):
            return f"{reason.text} {_describe_stale_reads(index_name, result.indexes[index_name])}"
    return reason.text


def build_run_verdict(result: Result) -> RunVerdict:
    """Return the verdict of `result`, which must be as it was saved, not converted to full scale."""
    classification = classify_run(result)
    headline, *statements = (
        Statement.from_code(reason.code, _describe_reason(reason, result)) for reason in classification.reasons
    )
    return RunVerdict(
        severity=classification.severity,
        label=classification.label,
        headline=headline.text,
        statements=statements,
        notes=get_finding_texts(result.findings, "note"),
        headline_statement=headline,
        passed_thresholds=[
            Statement.from_code(VerdictCode.THRESHOLD_PASSED, check.text) for check in result.thresholds if check.held
        ],
    )
