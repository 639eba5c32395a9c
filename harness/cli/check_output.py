"""Format the output of `check`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import RenderableType
from rich.table import Table

from harness.dynamodb.values import AttributeValue, get_item_size, get_value_size
from harness.report.scenario_text import list_scenario_settings
from harness.scenario.model.scenario import Scenario
from harness.simulation.preview import DesignPreview
from harness.text import escape_control_characters
from harness.units import format_percentage

_MAX_VALUE_CHARACTERS = 64
# Below this share of the sampled writes, a key is the hottest only by chance.
_MIN_HOT_KEY_SHARE = 0.02


def render_previews(path: Path, previews: list[DesignPreview], scenarios: list[Scenario]) -> Iterator[RenderableType]:
    """Yield tables, and lines whose control characters the caller must escape. `scenarios` are those of `previews`."""
    yield f"{path} is valid."
    yield from _format_sample_items(previews[0])
    if any(preview.result.arrivals.started for preview in previews):
        yield ""
        yield _build_cost_table(previews, scenarios)
        yield "units: write units for each arrival, over the whole table or index"
        yield "share: the hottest key's part of those units; at peak: its units a second, which go to one partition"
    if setting_lines := list(_merge_lines({scenario.design: _format_settings(scenario) for scenario in scenarios})):
        yield ""
        yield from setting_lines
    yield from _merge_lines({preview.result.design: _iter_warnings(preview) for preview in previews})


def _merge_lines(lines_by_design: dict[str, Iterator[str]]) -> Iterator[str]:
    """Yield each distinct line once, followed by the names of its designs unless all designs have it."""
    designs_by_line: dict[str, list[str]] = defaultdict(list)
    for design, lines in lines_by_design.items():
        for line in dict.fromkeys(lines):
            designs_by_line[line].append(design)
    for line, designs in designs_by_line.items():
        yield line if len(designs) == len(lines_by_design) else f"{line} ({', '.join(designs)})"


def _format_settings(scenario: Scenario) -> Iterator[str]:
    for label, phrases in list_scenario_settings(scenario).items():
        for phrase in phrases:
            yield f"{label}: {phrase}."


def _iter_warnings(preview: DesignPreview) -> Iterator[str]:
    limit = preview.partition_write_units
    for name, _, _, peak_write_units in _iter_hot_keys(preview):
        if peak_write_units > limit:
            yield f"At peak, the hottest key of {name} needs more than one partition's {limit:,.0f} units a second."
    yield from (finding.text for finding in preview.warnings)


def _truncate_text(text: str, size_bytes: int) -> str:
    return text if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:20]}... ({size_bytes:,} bytes)"


def _format_value(value: AttributeValue) -> str:
    ((type_code, content),) = value.items()
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    return f"{type_code:<4} {_truncate_text(text, get_value_size(value))}"


def _format_sample_items(preview: DesignPreview) -> Iterator[str]:
    for flow, items in preview.sample_items.items():
        for item in items:
            yield ""
            yield f"An item of flow {flow} (design {preview.result.design}), {get_item_size(item):,} bytes:"
            names = [escape_control_characters(name) for name in item]
            for name, value in zip(names, item.values(), strict=True):
                yield f"  {name:<{max(map(len, names))}}  {_format_value(value)}"


def _iter_hot_keys(preview: DesignPreview) -> Iterator[tuple[str, str, float, float]]:
    """Yield (index name, hottest key, its share of the write units, its WCU at the peak rate) for each index."""
    for name, index in preview.result.indexes.items():
        if index.hot_keys and (hottest_key := index.hot_keys[0]).share >= _MIN_HOT_KEY_SHARE:
            units_per_arrival = index.consumed.write / preview.result.arrivals.started
            yield name, hottest_key.key, hottest_key.share, units_per_arrival * hottest_key.share * preview.peak_rate


def _build_cost_table(previews: list[DesignPreview], scenarios: list[Scenario]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ("design", "index", "units", "hottest key", "share", "at peak"):
        table.add_column(
            heading, justify="right" if heading in ("units", "share", "at peak") else "left", overflow="fold"
        )

    def add_row(*cells: str) -> None:
        table.add_row(*map(escape_control_characters, cells))

    for preview, scenario in zip(previews, scenarios, strict=True):
        result = preview.result
        added_names = {index.IndexName for event in scenario.events for index in event.update_table.created_indexes}
        arrival_count = result.arrivals.started or 1
        hot_key_cells = {
            name: (key, format_percentage(share), f"{units:,.0f}")
            for name, key, share, units in _iter_hot_keys(preview)
        }
        add_row(preview.result.design, "(table)", f"{result.table.consumed.write / arrival_count:.2f}")
        for name, index in result.indexes.items():
            default_cells = ("", f"<{_MIN_HOT_KEY_SHARE:.0%}") if index.hot_keys else ()
            label = f"{name} (added)" if name in added_names else name
            add_row("", label, f"{index.consumed.write / arrival_count:.2f}", *hot_key_cells.get(name, default_cells))
    return table
