"""Render report.html, a single file that works offline, and summary.md, for a pull request."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.measure.findings import get_finding_texts
from harness.report import comparison_tables, formatting, heatmap, index_cells, run_charts, run_tables
from harness.report.capacity_charts import build_capacity_sections
from harness.report.comparison_verdict import build_comparison_verdict, list_advice, list_winner_statements
from harness.report.cost_text import describe_cost
from harness.report.formatting import format_duration, format_number
from harness.report.load_summary import build_design_load_statements, list_load_statements, merge_equal_designs
from harness.report.run_settings import format_comparison_settings, format_run_settings
from harness.report.run_verdict import build_run_verdict
from harness.report.tiles import build_tiles
from harness.results.comparison import Comparison
from harness.results.run import Result
from harness.results.scaling import FULL_SCALE_NOTE, to_full_scale
from harness.results.storage import REPORT_FILENAME, SUMMARY_FILENAME
from harness.text import escape_control_characters

GENERATED_MARKER = "<!-- Drawn by gsi-harness -->"
"""Near the top of both files. An existing file is overwritten only if it has this exact text."""

_MARKDOWN_SYNTAX = re.compile(
    r"""[\\`*\[\]<>|&~#$]
      | (?<![^\W_])_ | _(?![^\W_])      # an underscore inside a word is plain
      | :(?=\S) | (?<=www)\.            # links and emoji that GitHub would detect
      | ^[-+=]                          # the start of a list or of a rule""",
    re.VERBOSE | re.IGNORECASE,
)


def escape_markdown(value: object) -> str:
    """Return `value` as one line of text, with everything escaped that Markdown or GitHub would interpret."""
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(escape_control_characters(str(value)).split()))
    text = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", text)
    # A backslash does not stop an @mention from notifying the user, but an invisible word joiner does.
    return text.replace("@", "@\N{WORD JOINER}")


def _finalize_markdown(value: object) -> Markup:
    return value if isinstance(value, Markup) else Markup(escape_markdown(value))


def _finalize_html(value: object) -> str:
    """Escape the control characters in `value`: a bidirectional override would reverse the numbers after it."""
    return value if isinstance(value, Markup) else escape_control_characters(str(value))


@cache
def _get_environment(is_markdown: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("harness.report"),
        autoescape=True,
        finalize=_finalize_markdown if is_markdown else _finalize_html,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    script = files("harness.report").joinpath("templates/tooltip.js").read_text(encoding="utf-8")
    environment.globals.update(
        formatting=formatting,
        index_cells=index_cells,
        get_finding_texts=get_finding_texts,
        run_tables=run_tables,
        heatmap=heatmap,
        comparison_tables=comparison_tables,
        format_duration=format_duration,
        merge_equal_designs=merge_equal_designs,
        format_number=format_number,
        full_scale_note=FULL_SCALE_NOTE,
        generated_marker=Markup(GENERATED_MARKER),
        script=Markup(script),
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    return environment


def _render_reports(template_name: str, **context: object) -> dict[str, bytes]:
    html = _get_environment(is_markdown=False).get_template(f"{template_name}.html").render(context)
    markdown = _get_environment(is_markdown=True).get_template(f"{template_name}.md.jinja").render(context)
    return {REPORT_FILENAME: html.encode(), SUMMARY_FILENAME: markdown.encode()}


def render_run_reports(result: Result) -> dict[str, bytes]:
    """Return the content of each report by its file name."""
    verdict = build_run_verdict(result)
    load_statements = list_load_statements(result)
    result = to_full_scale(result)
    load_chart = run_charts.build_load_chart(result)
    colors = run_charts.assign_resource_colors([result])
    return _render_reports(
        "run",
        result=result,
        verdict=verdict,
        settings=format_run_settings(result),
        tiles=build_tiles(result),
        cost_text=describe_cost(result),
        load_statements=load_statements,
        load_chart=load_chart,
        capacity=build_capacity_sections([result], load_chart.edges[-1])[0],
        lag_chart=run_charts.build_lag_chart(result, colors),
        throttle_chart=run_charts.build_throttle_chart(result, colors),
        freshness_chart=run_charts.build_freshness_charts([result], colors)[0],
    )


def render_comparison_reports(comparison: Comparison) -> dict[str, bytes]:
    """Return the content of each report by its file name."""
    return _render_reports(
        "comparison",
        comparison=comparison,
        verdict=build_comparison_verdict(comparison),
        winner_statements=list_winner_statements(comparison),
        advice_with_shard_search=list_advice(comparison),
        settings=format_comparison_settings(comparison),
        has_model_lag=comparison_tables.has_model_lag(comparison),
        targets=formatting.format_target(*(design.result.target for design in comparison.designs)),
        load_statements=build_design_load_statements(comparison),
        design_views=comparison_tables.build_design_views(comparison),
    )
