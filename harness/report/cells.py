"""Define cells and tables of formatted text, which each view lays out in its own way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

from harness.results.verdict import VerdictSeverity

type Row = Sequence[tuple[str, str | Cell]]
"""The heading and the content of each column, in order."""

FEW_SAMPLES_MARK = "*"
FEW_SAMPLES_NOTE = f"{FEW_SAMPLES_MARK} fewer than 10 samples lie beyond this quantile, so it is rough"


@dataclass(frozen=True)
class Cell:
    value: str
    detail: str = ""
    """Secondary text, such as the confidence interval of `value`."""
    severity: VerdictSeverity | None = None
    bar_fraction: float | None = None
    """The filled fraction of the cell's bar, from 0 to 1, or None for no bar."""
    anchor: str = ""
    """The id of the HTML element that the cell links to."""
    true_value: str = ""
    """The emulator's exact value, if `value` is an estimate of it."""
    has_few_samples: bool = False

    @property
    def text(self) -> str:
        return self.value + (FEW_SAMPLES_MARK if self.has_few_samples else "")

    @property
    def details(self) -> list[str]:
        details = [self.detail] if self.detail else []
        if self.true_value:
            details.append(f"true {self.true_value}")
        return details

    def format_inline(self) -> str:
        return f"{self.text} ({'; '.join(self.details)})" if self.details else self.text


def get_footnote(cells: Iterable[Cell]) -> str:
    return FEW_SAMPLES_NOTE if any(cell.has_few_samples for cell in cells) else ""


@dataclass(frozen=True)
class ReportTable:
    headings: list[str]
    rows: list[list[Cell]]
    text_columns: tuple[int, ...] = (0,)
    """The columns that hold text; the others hold numbers."""
    name_column: int = 0
    """The column that identifies a row. A view that splits the table repeats it."""

    @property
    def footnote(self) -> str:
        return get_footnote(cell for row in self.rows for cell in row)

    def split_columns(self, max_column_count: int) -> list[ReportTable]:
        """Return tables of at most `max_column_count` columns, each after the first starting with the name column."""
        all_columns = list(range(len(self.headings)))
        column_groups = [all_columns[:max_column_count]]
        for batch in batched(all_columns[max_column_count:], max_column_count - 1, strict=False):
            column_groups.append([self.name_column, *batch])
        return [
            ReportTable(
                [self.headings[column] for column in columns],
                [[row[column] for column in columns] for row in self.rows],
                tuple(offset for offset, column in enumerate(columns) if column in self.text_columns),
                columns.index(self.name_column),
            )
            for columns in column_groups
        ]


def build_table(rows: Iterable[Row], text_columns: tuple[int, ...] = (0,), name_column: int = 0) -> ReportTable | None:
    """Return a table of `rows`, which must all have the same columns, or None if `rows` is empty."""
    rows = list(rows)
    if not rows:
        return None
    headings = [heading for heading, _ in rows[0]]
    cells = [[Cell(content) if isinstance(content, str) else content for _, content in row] for row in rows]
    return ReportTable(headings, cells, text_columns, name_column)
