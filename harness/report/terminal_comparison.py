"""Print a comparison to the terminal: a progress bar while it runs, then its ranking and verdict."""

import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table as RichTable
from rich.text import Text

from harness.report import comparison_tables
from harness.report.cells import Cell, ReportTable
from harness.report.comparison_verdict import build_comparison_verdict, list_advice, list_winner_statements
from harness.report.formatting import format_target
from harness.report.index_cells import MODEL_LAG_NOTE
from harness.report.load_summary import build_design_load_statements, merge_equal_designs
from harness.report.run_settings import format_comparison_settings
from harness.report.terminal_run import SEVERITY_STYLES
from harness.results.comparison import Comparison
from harness.text import escape_control_characters

_MIN_WIDTH_FOR_RANGES = 160
_PIPED_WIDTH = 200
_MAX_LINE_WIDTH = 120
_MAX_COLUMN_WIDTH = 36
_COLUMN_GAP = 2


@contextmanager
def open_progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Show a progress bar on stderr, and yield the function `update_progress(progress_label, completed, total)`."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Starting", total=None)

        def update_progress(progress_label: str, completed: int, total: int) -> None:
            progress_label = escape_control_characters(progress_label)
            if progress.disable and progress_label != progress.tasks[0].description:
                console.print(Text(progress_label), soft_wrap=True)
            progress.update(task, description=progress_label, completed=completed, total=total)
            # Otherwise rich stops the elapsed time permanently when the first stage completes.
            progress.tasks[0].finished_time = None

        yield update_progress


def _render_cell(cell: Cell, include_range: bool) -> Text:
    range_text = f" ({cell.detail})" if include_range and cell.detail else ""
    return Text.assemble((escape_control_characters(cell.text), SEVERITY_STYLES[cell.severity]), (range_text, "dim"))


def _render_tables(table: ReportTable, max_width: int) -> Iterator[RichTable]:
    """Yield `table` as one or more tables that fit `max_width`, each with the name column. Only text cells wrap."""
    rows = [[_render_cell(cell, max_width >= _MIN_WIDTH_FOR_RANGES) for cell in row] for row in table.rows]
    headings = [escape_control_characters(heading) for heading in table.headings]
    widths = [
        min(_MAX_COLUMN_WIDTH, max([*(len(row[column]) for row in rows), *map(len, heading.split())]))
        for column, heading in enumerate(headings)
    ]
    column_groups: list[list[int]] = [[]]
    for column in range(len(widths)):
        if sum(widths[group_column] + _COLUMN_GAP for group_column in column_groups[-1]) + widths[column] > max_width:
            column_groups.append([table.name_column])
        column_groups[-1].append(column)
    for columns in column_groups:
        rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, _COLUMN_GAP - 1, 0, 0), pad_edge=False)
        for column in columns:
            justify: JustifyMethod = "left" if column in table.text_columns else "right"
            rich_table.add_column(Text(headings[column]), justify=justify, overflow="fold", width=widths[column])
        for row in rows:
            rich_table.add_row(*(row[column] for column in columns))
        yield rich_table


def print_comparison(comparison: Comparison) -> None:
    """Print the summary of `comparison`. The verdict comes last, so that it stays on the screen."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH

    def print_line(text: str = "", style: str = "", prefix: str = "") -> None:
        width = min(console.width, _MAX_LINE_WIDTH) if console.is_terminal else sys.maxsize
        text = escape_control_characters(text)
        wrapped_text = textwrap.fill(prefix + text, width, subsequent_indent=" " * len(prefix), break_on_hyphens=False)
        console.print(Text(wrapped_text, style), soft_wrap=True)

    seed_label = "seeds" if len(comparison.seeds) > 1 else "seed"
    seeds = f"{seed_label} {', '.join(map(str, comparison.seeds))}"
    targets = format_target(*(design.result.target for design in comparison.designs))
    print_line(f"{comparison.scenario} on {targets}; {seeds}", "bold")
    print_line(format_comparison_settings(comparison))
    if winner_statements := list_winner_statements(comparison):
        print_line()
        for statement in winner_statements:
            print_line(statement.text, f"bold {SEVERITY_STYLES[statement.severity]}", f"{statement.label}: ")
        print_line()
    print_line(f"Goals{' (the defaults)' if comparison.goals_from == 'defaults' else ''}: {comparison.goals_text}")
    verdict = build_comparison_verdict(comparison)
    if comparison_tables.has_model_lag(comparison):
        print_line(MODEL_LAG_NOTE, "dim")
    for note in verdict.notes:
        print_line(note, "dim", "Note: ")
    if table := comparison_tables.build_compact_table(comparison):
        for rich_table in _render_tables(table, console.width):
            print_line()
            console.print(rich_table)
        if table.footnote:
            print_line(table.footnote, "dim")
    if statements_by_design := build_design_load_statements(comparison):
        print_line()
        print_line("Over time, in each design's middle run", "bold")
        for name, statements in merge_equal_designs(statements_by_design).items():
            print_line(name)
            for statement in statements:
                print_line(statement.format_with_label(), SEVERITY_STYLES[statement.severity], "- ")
    if advice := list_advice(comparison):
        print_line()
        print_line("Why, and what to do", "bold")
        for sentence in advice:
            print_line(sentence, prefix="- ")
    print_line()
    print_line(f"Verdict: {verdict.label.lower()}", f"bold {SEVERITY_STYLES[verdict.severity]}")
    print_line(verdict.headline, "bold")
    for statement in verdict.statements:
        print_line(statement.format_with_label(), SEVERITY_STYLES[statement.severity], "- ")
