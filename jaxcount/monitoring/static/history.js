// The history section: its filters, which the URL's fragment stores, its chart, its alerts and its downloads.

import { ApiError, fetchApi } from "./api.js";
import { renderChart } from "./chart.js";
import { createElement, formatDuration, formatQuantity, formatTime, getElement } from "./format.js";

const REFRESH_INTERVAL_MS = 15000;
const REQUEST_TIMEOUT_MS = 30000;
const INITIAL_EVENT_COUNT = 20;
const EVENT_COUNT_FACTOR = 5;
const TIMEZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const form = getElement("filters");
const fields = form.elements;
let limits = [];
let selectedZone = "";
let eventCount = INITIAL_EVENT_COUNT;
let latestRequestId = 0;
let refreshTimer = null;

function formatInputTime(unixSeconds) {
  const date = new Date(1000 * unixSeconds);
  return new Date(date - 60000 * date.getTimezoneOffset()).toISOString().slice(0, 16);
}

function getPeriodBounds() {
  const period = fields.period.value;
  if (period === "custom") return { since: fields.since.value, until: fields.until.value };
  if (period === "all") return {};
  return period === "yesterday" ? { since: period, until: period } : { since: period };
}

function saveFilters() {
  const { camera, measure, period } = fields;
  const filters = { camera: camera.value, zone: selectedZone, measure: measure.value, period: period.value };
  const bounds = period.value === "custom" ? getPeriodBounds() : {};
  history.replaceState(null, "", `#${new URLSearchParams({ ...filters, ...bounds })}`);
}

function restoreFilters() {
  const filters = new URLSearchParams(location.hash.slice(1));
  selectedZone = filters.get("zone") ?? "";
  for (const name of ["camera", "measure", "period", "since", "until"]) {
    if (filters.has(name)) fields[name].value = filters.get(name);
    if (fields[name].selectedIndex === -1) fields[name].selectedIndex = 0;
  }
}

function applyFilters() {
  eventCount = INITIAL_EVENT_COUNT;
  saveFilters();
  refreshHistory();
}

function zoomToRange(start, end) {
  fields.period.value = "custom";
  fields.since.value = formatInputTime(start);
  fields.until.value = formatInputTime(60 * Math.ceil(end / 60));
  applyFilters();
}

// Offers the zones and the measures that have data, and returns the selected zone's series, if any.
function selectZoneSeries(chart) {
  const zoneNames = [...new Set(["", ...chart.series.map((series) => series.zone)])];
  const optionValues = [...fields.zone.options].map((option) => option.value);
  if (JSON.stringify(zoneNames) !== JSON.stringify(optionValues)) {
    fields.zone.replaceChildren(...zoneNames.map((name) => new Option(name || "Whole frame", name)));
  }
  fields.zone.value = zoneNames.includes(selectedZone) ? selectedZone : "";
  fields.zone.parentElement.hidden = zoneNames.length === 1;
  const zoneSeries = chart.series.find((series) => series.zone === fields.zone.value);
  const hasDensity = zoneSeries?.mean_density.some((value) => value !== null);
  if (!hasDensity) fields.measure.value = "count";
  fields.measure.parentElement.hidden = !hasDensity;
  return zoneSeries;
}

function getCameraLines(series, isDensity) {
  if (!series) return [];
  const lines = [
    { label: "Peak", role: "peak", values: isDensity ? series.peak_density : series.peak },
    { label: "Mean", role: "mean", values: isDensity ? series.mean_density : series.mean },
  ];
  if (!isDensity && series.flagged_peak.some((value) => value !== null)) {
    lines.push({ label: "Unreliable count", role: "flagged", values: series.flagged_peak });
  }
  return lines;
}

function formatChartSummary(chart, lines, isDensity) {
  if (!lines.some((line) => line.values.some((value) => value !== null))) return "No counts in this period.";
  const interval = formatDuration(chart.interval);
  if (!fields.camera.value) return `Each camera's mean per ${interval}. Select a camera for its peaks and limits.`;
  const peaks = lines[0].values;
  const maxPeak = Math.max(...peaks.filter((value) => value !== null));
  if (maxPeak === -Infinity) return "Every count in this period is unreliable.";
  const peakText = isDensity ? `${maxPeak.toFixed(2)} people per m²` : `${Math.round(maxPeak)} people`;
  const peakTime = formatTime(chart.times[peaks.indexOf(maxPeak)]);
  return `Mean and peak per ${interval}. The highest is ${peakText}, in the interval from ${peakTime}.`;
}

function renderCounts(chart) {
  const camera = fields.camera.value;
  const zoneSeries = selectZoneSeries(chart);
  const zone = fields.zone.value;
  const kind = fields.measure.value;
  const isDensity = kind === "density";
  const lines = camera
    ? getCameraLines(zoneSeries, isDensity)
    : chart.series.map((series) => ({ label: series.camera, values: series.mean }));
  const thresholds = limits
    .filter((limit) => limit.camera === camera && (limit.zone ?? "") === zone && limit.kind === kind)
    .map((limit) => limit.threshold);
  // The whole frame shows the alerts of every zone. One camera's fault says nothing about the other cameras.
  const alerts = chart.alerts.filter((alert) => (alert.kind === "camera" ? camera : !zone || alert.zone === zone));
  const unit = isDensity ? "People per m²" : "People";
  renderChart({ ...chart, lines, thresholds, alerts, unit }, zoomToRange);
  getElement("chart-summary").textContent = `${formatChartSummary(chart, lines, isDensity)} Time zone: ${TIMEZONE}.`;
  getElement("chart-key").querySelector(".limit").hidden = thresholds.length === 0;
  getElement("chart-key").querySelector(".fault").hidden = !camera;
  if (fields.period.value !== "custom" && document.activeElement.type !== "datetime-local") {
    fields.since.value = formatInputTime(chart.start);
    fields.until.value = formatInputTime(60 * Math.ceil(chart.end / 60));
  }
}

function createEventItem({ time, event, kind, text }) {
  const [label, className] = kind === "camera" ? ["Camera fault", "fault"] : ["Crowd", "crowd"];
  const item = document.createElement("li");
  item.append(
    createElement("time", formatTime(Date.parse(time) / 1000)),
    event === "alert" ? createElement("b", label, className) : createElement("b", "Cleared", "cleared"),
    createElement("span", text),
  );
  return item;
}

function renderEvents({ body: events, headers }) {
  const totalCount = Number(headers.get("X-Total-Count"));
  const totalText = `${formatQuantity(totalCount, "event")} in this period`;
  const hasMore = events.length < totalCount;
  getElement("events").replaceChildren(...events.map(createEventItem));
  getElement("event-total").textContent = hasMore ? `The latest ${events.length} of ${totalText}.` : `${totalText}.`;
  getElement("more-events").hidden = !hasMore;
}

function renderDownloads(query, intervalSeconds) {
  getElement("download-summary").href = `/api/history.csv?${query}&every=${intervalSeconds}s`;
  getElement("download-counts").href = `/api/history.csv?${query}&flags=1`;
  getElement("download-events").href = `/api/events.csv?${query}`;
}

export async function refreshHistory() {
  clearTimeout(refreshTimer);
  const requestId = ++latestRequestId;
  const query = new URLSearchParams({ camera: fields.camera.value, ...getPeriodBounds(), timezone: TIMEZONE });
  const requests = [`chart?${query}`, `events?${query}&limit=${eventCount}`];
  const result = await Promise.all(requests.map((route) => fetchApi(route, REQUEST_TIMEOUT_MS))).catch((error) => error);
  if (requestId !== latestRequestId) return;
  refreshTimer = setTimeout(refreshHistory, REFRESH_INTERVAL_MS);
  const hasFailed = result instanceof Error;
  const cause = result instanceof ApiError ? result.message : "the server is not responding";
  getElement("history-error").textContent = hasFailed ? `The history cannot be shown: ${cause}.` : "";
  getElement("results").hidden = hasFailed;
  if (hasFailed) return;
  const [{ body: chart }, events] = result;
  renderCounts(chart);
  renderEvents(events);
  renderDownloads(query, chart.interval);
}

// Offers the cameras of a response from /api/status, and draws its limits.
export function configureHistory(status) {
  limits = status.limits;
  const options = status.cameras.map(({ name }) => new Option(name, name));
  fields.camera.replaceChildren(fields.camera.options[0], ...options);
  fields.camera.selectedIndex = options.length === 1 ? 1 : 0;
  restoreFilters();
}

export function showHistory(cameraName = fields.camera.value) {
  fields.camera.value = cameraName;
  applyFilters();
  getElement("history").scrollIntoView();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target }) => {
  if (target.type === "datetime-local") fields.period.value = "custom";
  if (target === fields.zone) selectedZone = target.value;
  applyFilters();
});
getElement("more-events").addEventListener("click", () => {
  eventCount *= EVENT_COUNT_FACTOR;
  refreshHistory();
});
window.addEventListener("hashchange", () => {
  restoreFilters();
  refreshHistory();
});
