"""Reads sample data from a CSV or JSON Lines file and converts each row to a DynamoDB item."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from harness.dynamodb.values import Item
from harness.errors import HarnessError, ScenarioError
from harness.files import read_text
from harness.scenario.encoding import to_attribute_value
from harness.scenario.yaml_parser import build_unique_key_dict

MAX_BYTES = 20_000_000
MAX_CELLS = 1_000_000
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"
_TOTAL_ROW_LABELS = ("total", "totals", "grand total", "sum")


def read_rows(path: Path) -> list[Item]:
    """Return the rows of `path` as items, or raise ScenarioError. Empty cells and null members are omitted."""
    try:
        text = read_text(path, MAX_BYTES)
    except HarnessError as error:
        raise ScenarioError(str(error)) from None
    parse_rows = _parse_json_lines if path.suffix.lower() in _JSON_LINES_SUFFIXES else _parse_csv
    rows = []
    cell_count = 0
    for row in parse_rows(path, text):
        rows.append(row)
        cell_count += max(1, len(row))
        if cell_count > MAX_CELLS:
            raise ScenarioError(f"{path}: more than {MAX_CELLS:,} cells; use a sample of the rows")
    if not rows:
        raise ScenarioError(f"{path}: the file has no data rows")
    return rows


def _parse_json_lines(path: Path, text: str) -> Iterator[Item]:
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=build_unique_key_dict)
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            attributes = decoder.decode(line)
            if not isinstance(attributes, dict):
                raise ValueError("the value is not an object")
            yield to_attribute_value({name: value for name, value in attributes.items() if value is not None})["M"]
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise ScenarioError(f"{path}:{line_number}: each line must be one JSON object: {cause}") from None


def _create_csv_reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)


def _detect_csv_layout(text: str) -> tuple[str, int]:
    """Return the (delimiter, column count) that matches the most non-blank rows among the first 100.

    The result is (",", 1) unless a layout with several columns matches more than a third of those rows.
    """
    layout_counts: Counter[tuple[str, int]] = Counter()
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            for cells in islice(_create_csv_reader(text[:200_000], delimiter), 100):
                has_content = any(cell.strip() for cell in cells)
                layout_counts[delimiter, len(cells)] += has_content
    row_count = sum(count for (delimiter, _), count in layout_counts.items() if delimiter == ",")
    candidates = [layout for layout, count in layout_counts.items() if layout[1] > 1 and 3 * count > row_count]
    return max(candidates, key=lambda layout: (layout_counts[layout], layout[1]), default=(",", 1))


def _parse_csv(path: Path, text: str) -> Iterator[Item]:
    delimiter, column_count = _detect_csv_layout(text)
    reader = _create_csv_reader(text, delimiter)
    header: list[str] | None = None
    first_cell = ""
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            non_empty_count = len(cells) - cells.count("")
            if not non_empty_count or cells == header:
                continue
            first_cell = cells[0]
            if header is None:
                # A row with one cell above a multi-column header is a title, and is skipped.
                if non_empty_count > 1 or column_count == 1:
                    header = _validate_header(cells)
            elif len(cells) < len(header) and any(header[len(cells) :]):
                raise csv.Error(f"the row has {len(cells)} cells, but the header has {len(header)}")
            elif any(cells[len(header) :]):
                raise csv.Error("the row has more cells than the header; quote cells that contain the delimiter")
            else:
                yield {name: {"S": cell} for name, cell in zip(header, cells, strict=False) if name and cell}
        if column_count > 1 and first_cell.lower().rstrip(":") in _TOTAL_ROW_LABELS:
            raise csv.Error("the last row looks like a total, which would be sampled as data; remove or move it")
    except csv.Error as error:
        raise ScenarioError(f"{path}:{reader.line_num}: {error}") from None


def _validate_header(names: list[str]) -> list[str]:
    name, count = Counter(filter(None, names)).most_common(1)[0]
    if count > 1:
        raise csv.Error(f"two columns are named {name!r}")
    return names
