// Shows a chart's values at the pointer in a tooltip. The charts do not depend on this script.
const tooltip = document.getElementById("tooltip");
const MARKER_RADIUS_PIXELS = 8;
const MAX_MARKER_ROWS = 5;

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// A figure can have a desktop and a mobile SVG. The hidden one has a width of 0.
function getVisiblePlotArea(figure) {
  const boxes = [...figure.querySelectorAll(".plot-area")].map((rect) => rect.getBoundingClientRect());
  return boxes.find((box) => box.width);
}

function hideTooltip() {
  tooltip.hidden = true;
  for (const crosshair of document.querySelectorAll(".crosshair")) crosshair.hidden = true;
}

function createMarkerRows(markers) {
  const rows = markers.slice(0, MAX_MARKER_ROWS).map(([, kind, text]) => {
    return createElement("p", "", createElement("i", `marker-swatch ${kind}`), text);
  });
  const omittedCount = markers.length - rows.length;
  return omittedCount ? [...rows, createElement("p", "", `and ${omittedCount} more`)] : rows;
}

function showTooltip(figure, { edges, headings, lines, markers }, event) {
  const plotArea = getVisiblePlotArea(figure);
  const xRatio = (event.clientX - plotArea.left) / plotArea.width;
  const stepIndex = edges.findIndex((edge) => edge > xRatio) - 1;
  if (stepIndex < 0) return hideTooltip();

  const rows = lines.map(([name, cssClasses, texts]) => {
    const swatch = createElement("i", `swatch ${cssClasses}`);
    return createElement("div", "", swatch, createElement("span", "", name), createElement("b", "", texts[stepIndex]));
  });
  const nearbyMarkers = markers.filter(([ratio]) => Math.abs(ratio - xRatio) * plotArea.width <= MARKER_RADIUS_PIXELS);
  tooltip.replaceChildren(createElement("b", "", headings[stepIndex]), ...rows, ...createMarkerRows(nearbyMarkers));
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsRight = event.clientX + tooltip.offsetWidth + 24 < clientWidth;
  tooltip.style.left = `${fitsRight ? event.clientX + 16 : Math.max(0, event.clientX - tooltip.offsetWidth - 16)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, clientHeight - tooltip.offsetHeight)}px`;

  for (const crosshair of (figure.closest(".linked") ?? figure).querySelectorAll(".crosshair")) {
    crosshair.hidden = false;
    crosshair.style.left = `${event.clientX - crosshair.parentElement.getBoundingClientRect().left}px`;
  }
}

for (const figure of document.querySelectorAll("figure[data-tooltip]")) {
  const tooltipData = JSON.parse(figure.dataset.tooltip);
  const plot = figure.querySelector(".plot");
  plot.addEventListener("pointermove", (event) => showTooltip(figure, tooltipData, event));
  plot.addEventListener("pointerleave", hideTooltip);
}
