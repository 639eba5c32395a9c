"""Render step charts as inline SVG. report.css styles them, and they contain no user-supplied text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, Literal

from markupsafe import Markup, escape

from harness.report.axes import Axis

# All lengths are in the units of the SVG's viewBox.
# The margins are fixed, so that stacked charts share one time axis. The left margin fits a label of 6 characters.
_MARGIN_LEFT = 51
_MARGIN_RIGHT = 14.6
_MARGIN_TOP = 8
_MARGIN_BOTTOM = 23
_GRID_OVERHANG_RATIO = 0.02
"""How far grid lines extend beyond each end of an axis, as a ratio of its length."""
_X_LABEL_BASELINE_OFFSET = 15.5
_Y_LABEL_BASELINE_OFFSET = 3.85
_Y_LABEL_GAP = 5
_CHARACTER_WIDTH = 7
"""An upper bound on the mean width of a character in a tick label."""

type LineStyle = Literal["solid", "dashed", "thin", "thick", "area", "off-scale"]
type MarkerKind = Literal["scaling", "event", "split", "growth"]
"""A CSS class."""

_MARKER_LABELS: dict[MarkerKind, str] = {
    "scaling": "scaling step",
    "event": "event",
    "split": "split",
    "growth": "on-demand growth",
}
# Relative paths from the top of the marker's line. Kinds differ in shape, so that they are distinct without color.
_MARKER_SHAPES: dict[MarkerKind, str] = {
    "scaling": "l-4 -7h8z",
    "event": "l-4 -4l4 -4l4 4z",
    "split": "a3.5 3.5 0 1 1 .01 0z",
    "growth": "h-3v-6h6v6z",
}


@dataclass(frozen=True)
class ChartMarker:
    time: float
    kind: MarkerKind
    text: str


@dataclass(frozen=True)
class ChartLine:
    name: str
    color: str
    """A CSS class, as is `line_style`."""
    values: list[float | None]
    """None leaves a gap. Infinity is drawn along the top of the chart."""
    tooltip_texts: list[str]
    """The formatted values, or an empty list to leave the line out of the tooltip."""
    line_style: LineStyle = "solid"
    edges: list[float] | None = None
    """The x values between the steps of `values`, if not the chart's. `tooltip_texts` always follow the chart's."""

    @property
    def has_values(self) -> bool:
        return any(value is not None for value in self.values)

    @property
    def css_classes(self) -> str:
        return f"{self.color} {self.line_style}"


@dataclass(frozen=True)
class Chart:
    title: str
    x_axis: Axis
    y_axis: Axis
    edges: list[float]
    """The x values between the steps: `line.values[i]` spans from `edges[i]` to `edges[i + 1]`."""
    headings: list[str]
    """The tooltip heading of each step."""
    lines: list[ChartLine]
    caption: str = ""
    markers: list[ChartMarker] = field(default_factory=list)

    @property
    def visible_markers(self) -> list[ChartMarker]:
        """The markers within the range of the x axis, in order of time."""
        markers = (marker for marker in self.markers if 0 <= self.x_axis.scale(marker.time) <= 1)
        return sorted(markers, key=lambda marker: marker.time)

    @property
    def marker_labels(self) -> dict[MarkerKind, str]:
        return {marker.kind: _MARKER_LABELS[marker.kind] for marker in self.visible_markers}

    def get_tooltip_data(self) -> dict[str, Any]:
        """Return the JSON data that tooltip.js reads."""
        return {
            "edges": [round(self.x_axis.scale(edge), 4) for edge in self.edges],
            "headings": self.headings,
            "lines": [[line.name, line.css_classes, line.tooltip_texts] for line in self.lines if line.tooltip_texts],
            "markers": [
                [round(self.x_axis.scale(marker.time), 4), marker.kind, marker.text] for marker in self.visible_markers
            ],
        }

    def render_svg(self, width: int, height: int) -> Markup:
        return _SvgRenderer(self, width, height).render()


def _to_offset(ratio: float, grid_length: float) -> float:
    """Convert `ratio`, from 0 to 1 along an axis, to the distance from the start of a grid line."""
    return grid_length * (ratio + _GRID_OVERHANG_RATIO) / (1 + 2 * _GRID_OVERHANG_RATIO)


class _SvgRenderer:
    """Renders one chart at one size. Coordinates are relative to the top left corner of the grid."""

    def __init__(self, chart: Chart, width: int, height: int) -> None:
        self._chart = chart
        self._view_box = f"0 0 {width} {height}"
        self._grid_width = width - _MARGIN_LEFT - _MARGIN_RIGHT
        self._grid_height = height - _MARGIN_TOP - _MARGIN_BOTTOM

    def render(self) -> Markup:
        left = _to_offset(0, self._grid_width)
        right = _to_offset(1, self._grid_width)
        elements = [
            f'<rect class="plot-area" x="{left:.1f}" width="{right - left:.1f}" height="{self._grid_height}"/>',
            *self._render_y_ticks(),
            *self._render_x_ticks(),
            *self._render_markers(),
            # In reverse, so that the first line of the legend is drawn on top.
            *(self._render_line(line) for line in reversed(self._chart.lines) if line.has_values),
        ]
        group = f'<g transform="translate({_MARGIN_LEFT} {_MARGIN_TOP})">{"".join(elements)}</g>'
        return Markup(f'<svg viewBox="{self._view_box}">{group}</svg>')

    def _to_x(self, value: float) -> float:
        return _to_offset(self._chart.x_axis.scale(value), self._grid_width)

    def _to_y(self, value: float) -> float:
        return _to_offset(1 - min(1.0, self._chart.y_axis.scale(value)), self._grid_height)

    def _render_x_ticks(self) -> Iterator[str]:
        ticks = [(self._to_x(value), label) for value, label in self._chart.x_axis.labels.items()]
        has_overlap = any(
            right_x - left_x < (len(left_label) + len(right_label)) / 2 * _CHARACTER_WIDTH
            for (left_x, left_label), (right_x, right_label) in pairwise(ticks)
        )
        for x, label in ticks[::2] if has_overlap else ticks:
            grid_line = f'<path d="M{x:.1f} 0v{self._grid_height}"/>'
            text = f'<text x="{x:.1f}" y="{self._grid_height + _X_LABEL_BASELINE_OFFSET}">{escape(label)}</text>'
            yield f'<g class="x-tick">{grid_line}{text}</g>'

    def _render_y_ticks(self) -> Iterator[str]:
        for value, label in self._chart.y_axis.labels.items():
            y = self._to_y(value)
            grid_line = f'<path d="M0 {y:.1f}h{self._grid_width:.1f}"/>'
            text = f'<text x="{-_Y_LABEL_GAP}" y="{y + _Y_LABEL_BASELINE_OFFSET:.1f}">{escape(label)}</text>'
            yield f'<g class="y-tick">{grid_line}{text}</g>'

    def _render_markers(self) -> Iterator[str]:
        positions = dict.fromkeys(
            (marker.kind, f"{self._to_x(marker.time):.1f}") for marker in self._chart.visible_markers
        )
        for kind, x in positions:
            paths = f'<path d="M{x} 0v{self._grid_height}"/><path d="M{x} 1{_MARKER_SHAPES[kind]}"/>'
            yield f'<g class="marker {kind}">{paths}</g>'

    def _render_line(self, line: ChartLine) -> str:
        paths = []
        for points in self._compute_polylines(line):
            if line.line_style == "area":
                points = [(points[0][0], self._to_y(0)), *points, (points[-1][0], self._to_y(0))]
            coordinates = " ".join(f"{x:.1f} {y:.1f}" for x, y in points)
            paths.append(f'<path d="M{coordinates}"/>')
        return f'<g class="series {escape(line.css_classes)}">{"".join(paths)}</g>'

    def _compute_polylines(self, line: ChartLine) -> list[list[tuple[float, float]]]:
        """Return the points of each part of `line` between gaps. Adjacent steps with equal values are merged."""
        polylines: list[list[tuple[float, float]]] = [[]]
        steps = zip(line.values, pairwise(line.edges or self._chart.edges), strict=True)
        for value, equal_steps in groupby(steps, key=lambda step: step[0]):
            if value is None:
                polylines.append([])
                continue
            spans = [span for _, span in equal_steps]
            y = self._to_y(value)
            polylines[-1] += [(self._to_x(spans[0][0]), y), (self._to_x(spans[-1][1]), y)]
        return [points for points in polylines if points]
