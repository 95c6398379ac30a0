// One card for each camera: its count, the count's age, and the cause of each alert.

import { createElement, formatDuration, getElement } from "./format.js";

// The trend's viewBox. Its horizontal unit is one second.
const TREND_WIDTH = 900;
const TREND_HEIGHT = 100;
const MAX_TREND_GAP_SECONDS = 60;

const cardsByCamera = new Map();

function getCard(cameraName) {
  if (!cardsByCamera.has(cameraName)) {
    const card = getElement("card").content.firstElementChild.cloneNode(true);
    card.dataset.camera = cameraName;
    setText(card, "h2", cameraName);
    getElement("cameras").append(card);
    cardsByCamera.set(cameraName, card);
  }
  return cardsByCamera.get(cameraName);
}

function setText(card, selector, text) {
  card.querySelector(selector).textContent = text;
}

function formatZone([name, { count, density, peak }]) {
  const text = `${name}: ${Math.round(count)}`;
  return density === null ? text : `${text}, ${density.toFixed(2)} per m², ${peak.toFixed(2)} at most`;
}

function formatCrowdAlert({ kind, zone, threshold }, camera) {
  const unit = kind === "density" ? "people per m²" : "people";
  const value = (zone ? camera.zones?.[zone] : camera)?.[kind] ?? null;
  const prefix = `Crowd in ${zone ?? "the whole frame"}`;
  if (value === null) return `${prefix}: over the limit of ${threshold} ${unit} before the fault`;
  const comparison = value >= threshold ? "over" : "recently over";
  return `${prefix}: ${value.toFixed(kind === "density" ? 2 : 1)} ${unit}, ${comparison} the limit of ${threshold}`;
}

// Returns "" for a healthy camera. A fault is shown at once, before it has lasted long enough to raise an alert.
function formatFault(camera, hasCameraAlert) {
  if (camera.state === "unknown") return "";
  if (camera.state !== "live") return `Camera fault: ${camera.state}`;
  if (!hasCameraAlert) return "";
  return camera.flags.length ? "Camera fault: the count is unreliable" : "Camera fault: recovering";
}

function renderCauses(card, camera, alerts) {
  const crowdAlerts = alerts.filter((alert) => alert.kind !== "camera");
  const fault = formatFault(camera, alerts.length > crowdAlerts.length);
  const items = crowdAlerts.map((alert) => createElement("li", formatCrowdAlert(alert, camera), "crowd"));
  if (fault) items.push(createElement("li", fault, "fault"));
  card.querySelector(".causes").replaceChildren(...items);
  card.classList.toggle("alert", alerts.length > 0);
  card.classList.toggle("crowded", crowdAlerts.length > 0);
}

function formatAge(camera, now) {
  if (camera.state === "unknown") return "";
  if (camera.last_count_time === null) return "Not counted since the start";
  const age = formatDuration(now - camera.last_count_time);
  return camera.state === "live" ? `Counted ${age} ago` : `Last counted ${age} ago`;
}

// `alerts` are the camera's active alerts, and `now` is the server's Unix time.
export function renderCamera(camera, alerts, now) {
  const card = getCard(camera.name);
  const isLive = camera.state === "live";
  const flags = (camera.flags ?? []).join(", ").replaceAll("_", " ");
  const hasInterval = camera.low !== undefined;
  const count = Math.round(camera.count);
  renderCauses(card, camera, alerts);
  card.querySelector(".state").className = `state ${camera.state}`;
  setText(card, ".state", camera.state);
  setText(card, ".detail", camera.detail);
  setText(card, ".flags", flags && `Unreliable count: ${flags}`);
  setText(card, ".count", isLive ? `${count} ${count === 1 ? "person" : "people"}` : "No count");
  setText(card, ".interval", hasInterval ? `likely ${Math.round(camera.low)} to ${Math.round(camera.high)}` : "");
  setText(card, ".age", formatAge(camera, now));
  setText(card, ".zones", Object.entries(camera.zones ?? {}).map(formatZone).join("\n"));

  const image = card.querySelector("img");
  image.hidden = !isLive;
  if (isLive && image.complete) {
    image.src = `/api/overlay?${new URLSearchParams({ camera: camera.name, time: camera.time })}`;
  }
}

// `trend` is an array of [time, count]. The line has a gap where the camera had no count.
export function renderTrend(cameraName, trend, now) {
  const card = getCard(cameraName);
  const counts = trend.map(([, count]) => count).filter((count) => count !== null);
  const maxCount = Math.max(1, ...counts);
  const pathCommands = trend.map(([time, count], index) => {
    if (count === null) return "";
    const [previousTime, previousCount] = trend[index - 1] ?? [time, null];
    const isConnected = previousCount !== null && time - previousTime < MAX_TREND_GAP_SECONDS;
    const x = TREND_WIDTH + time - now;
    const y = TREND_HEIGHT * (1 - count / maxCount);
    // The zero-length segment draws an isolated point as a dot.
    return `${isConnected ? "L" : "M"}${x} ${y}h0`;
  });
  card.querySelector("path").setAttribute("d", pathCommands.join(""));
  setText(card, "small", counts.length ? `The last 15 minutes, from 0 to ${Math.round(maxCount)}` : "");
}

// Removes every count, so that a stale count cannot be mistaken for a current one.
export function clearCards() {
  for (const name of cardsByCamera.keys()) {
    renderCamera({ name, state: "unknown", detail: "" }, [], 0);
    renderTrend(name, [], 0);
  }
}
