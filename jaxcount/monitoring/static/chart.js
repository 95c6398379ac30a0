// The history's chart, drawn by uPlot, with limits as lines and alerts as bands.

import { formatTime, getElement } from "./format.js";

const HEIGHT = 300;
const MEAN_COLOUR = "#0b62d6";
const PEAK_COLOUR = "#7fb0f0";
const FLAGGED_COLOUR = "#bf8700";
const LIMIT_COLOUR = "#b42318";
const CROWD_BAND_COLOUR = "#b4231826";
const FAULT_BAND_COLOUR = "#57606a33";
// The golden angle separates the hues of any number of cameras.
const HUE_STEP_DEGREES = 137.5;
const MIN_BAND_WIDTH = 2;
const Y_HEADROOM = 1.12;
const DAY_SECONDS = 86400;

const container = getElement("chart");
let plot = null;
let currentView = null;
let currentLayout = "";

new ResizeObserver(() => plot?.setSize({ width: container.clientWidth, height: HEIGHT })).observe(container);

// A line through a single point is invisible, so such points are drawn as dots.
function findIsolatedIndices(chart, seriesIndex) {
  const values = chart.data[seriesIndex];
  const hasValue = (index) => (values[index] ?? null) !== null;
  return [...values.keys()].filter((index) => hasValue(index) && !hasValue(index - 1) && !hasValue(index + 1));
}

function createSeries({ label, role }, index) {
  const colours = { mean: MEAN_COLOUR, peak: PEAK_COLOUR, flagged: FLAGGED_COLOUR };
  const stroke = colours[role] ?? `hsl(${215 + index * HUE_STEP_DEGREES} 70% 42%)`;
  const series = { label, stroke, value: (_, value) => value ?? "–" };
  const points = { size: 4, fill: stroke };
  if (role === "flagged") return { ...series, paths: () => null, points: { ...points, show: true } };
  return { ...series, width: role === "mean" ? 2 : 1, points: { ...points, show: false, filter: findIsolatedIndices } };
}

function drawAlertBands(chart) {
  for (const { kind, start, end } of currentView.alerts) {
    const left = chart.valToPos(start, "x", true);
    const width = Math.max(chart.valToPos(end, "x", true) - left, MIN_BAND_WIDTH * uPlot.pxRatio);
    chart.ctx.save();
    chart.ctx.fillStyle = kind === "camera" ? FAULT_BAND_COLOUR : CROWD_BAND_COLOUR;
    chart.ctx.fillRect(left, chart.bbox.top, width, chart.bbox.height);
    chart.ctx.restore();
  }
}

function drawLimits(chart) {
  const { ctx: context, bbox } = chart;
  const ratio = uPlot.pxRatio;
  context.save();
  context.strokeStyle = LIMIT_COLOUR;
  context.fillStyle = LIMIT_COLOUR;
  context.lineWidth = ratio;
  context.font = `${12 * ratio}px system-ui, sans-serif`;
  context.textAlign = "left";
  context.textBaseline = "bottom";
  context.setLineDash([6 * ratio, 4 * ratio]);
  for (const threshold of currentView.thresholds) {
    const y = chart.valToPos(threshold, "y", true);
    context.beginPath();
    context.moveTo(bbox.left, y);
    context.lineTo(bbox.left + bbox.width, y);
    context.stroke();
    const label = `Limit ${threshold}`;
    context.clearRect(bbox.left, y - 16 * ratio, context.measureText(label).width + 8 * ratio, 14 * ratio);
    context.fillText(label, bbox.left + 4 * ratio, y - 2 * ratio);
  }
  context.restore();
}

// Formats ticks in the browser's locale: the date at midnight and at the first tick, and otherwise only the time.
function formatTimeTicks(_chart, ticks, _axisIndex, _space, stepSeconds) {
  return ticks.map((tick, index) => {
    const date = new Date(1000 * tick);
    const year = stepSeconds > 27 * DAY_SECONDS ? "numeric" : undefined;
    const dayText = date.toLocaleDateString([], { year, month: "short", day: "numeric" });
    if (stepSeconds >= DAY_SECONDS) return dayText;
    const timeText = date.toLocaleTimeString([], { timeStyle: stepSeconds < 60 ? "medium" : "short" });
    const isNewDay = index === 0 || new Date(1000 * ticks[index - 1]).getDate() !== date.getDate();
    return isNewDay ? `${timeText}\n${dayText}` : timeText;
  });
}

function createPlot(data, onZoom) {
  function zoomToSelection(chart) {
    const { left, width } = chart.select;
    if (width === 0) return;
    chart.setSelect({ left: 0, width: 0 }, false);
    onZoom(chart.posToVal(left, "x"), chart.posToVal(left + width, "x"));
  }
  // After a tap, a mouse that rests elsewhere sends `mouseleave`, which would hide the tapped values.
  let isTouchCursor = false;
  const bindMouseLeave = (_chart, _target, handler) => (event) => {
    if (!isTouchCursor) handler(event);
  };
  const options = {
    width: container.clientWidth,
    height: HEIGHT,
    series: [
      { label: "Time", value: (_, time) => (time === null ? "–" : formatTime(time)) },
      ...currentView.lines.map(createSeries),
    ],
    scales: {
      x: { range: () => [currentView.start, currentView.end] },
      y: { range: (_chart, _min, max) => [0, Y_HEADROOM * (Math.max(max ?? 0, ...currentView.thresholds) || 1)] },
    },
    axes: [{ values: formatTimeTicks, space: 80 }, { label: currentView.unit, labelSize: 18, size: 44 }],
    cursor: { drag: { setScale: false, dist: 8 }, bind: { mouseleave: bindMouseLeave } },
    hooks: { drawClear: [drawAlertBands], draw: [drawLimits], setSelect: [zoomToSelection] },
  };
  const chart = new uPlot(options, data, container);
  // uPlot handles only the mouse.
  for (const eventName of ["pointerdown", "pointermove"]) {
    chart.over.addEventListener(eventName, ({ pointerType, offsetX, offsetY }) => {
      isTouchCursor = pointerType === "touch";
      if (isTouchCursor) chart.setCursor({ left: offsetX, top: offsetY });
    });
  }
  return chart;
}

// `view` has `start`, `end`, `times`, `unit`, `thresholds`, `alerts`, and `lines` of `label`, `role` and `values`.
// `onZoom` receives the start and the end of a range that is dragged.
export function renderChart(view, onZoom) {
  currentView = view;
  const data = [view.times, ...view.lines.map((line) => line.values)];
  const layout = JSON.stringify([view.unit, view.lines.map((line) => line.label)]);
  // A refresh keeps the plot, and so the cursor and the series that were hidden.
  if (layout === currentLayout) {
    plot.setData(data);
    return;
  }
  currentLayout = layout;
  plot?.destroy();
  plot = createPlot(data, onZoom);
}
