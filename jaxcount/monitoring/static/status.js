// The page's entry point: polls the server, and shows its errors in the banner and in the tab's title.

import { fetchApi } from "./api.js";
import { clearCards, renderCamera, renderTrend } from "./cards.js";
import { formatQuantity, formatTime, getElement } from "./format.js";
import { configureHistory, refreshHistory, showHistory } from "./history.js";

const REFRESH_INTERVAL_MS = 1500;
const REQUEST_TIMEOUT_MS = 4000;
const TITLE = document.title;

let lastResponseTime = null;
let previousConfigKey = "";
let previousAlertsKey = "";

function renderErrors(status) {
  const messages = status.problem ? [status.problem] : [];
  for (const receiver of status.receivers) {
    if (receiver.problem) messages.push(`${receiver.name}: ${receiver.problem}; ${receiver.waiting} waiting`);
    if (receiver.dropped) messages.push(`${receiver.name}: ${receiver.dropped} dropped; the last: ${receiver.last_drop}`);
  }
  for (const { name, problem } of status.publishers) {
    if (problem) messages.push(`${name}: counts are not being published: ${problem}`);
  }
  getElement("problems").textContent = messages.join("\n");
}

function renderDisconnected() {
  clearCards();
  previousAlertsKey = "";
  document.title = `Not responding - ${TITLE}`;
  const since = lastResponseTime ? ` The last response was at ${formatTime(lastResponseTime)}.` : "";
  getElement("problems").textContent = `jaxcount watch is not responding.${since}`;
}

function updateHistory(status) {
  const configKey = JSON.stringify([status.cameras.map((camera) => camera.name), status.limits]);
  const alertsKey = JSON.stringify(status.alerts);
  if (configKey !== previousConfigKey) configureHistory(status);
  if (configKey !== previousConfigKey || alertsKey !== previousAlertsKey) refreshHistory();
  previousConfigKey = configKey;
  previousAlertsKey = alertsKey;
}

function renderStatus(status, trends) {
  lastResponseTime = Date.now() / 1000;
  const trendsByCamera = new Map(Object.entries(trends));
  for (const camera of status.cameras) {
    renderCamera(camera, status.alerts.filter((alert) => alert.camera === camera.name), status.time);
    renderTrend(camera.name, trendsByCamera.get(camera.name) ?? [], status.time);
  }
  renderErrors(status);
  document.title = status.alerts.length ? `${formatQuantity(status.alerts.length, "alert")} - ${TITLE}` : TITLE;
  getElement("sign-out").hidden = !status.has_token;
  updateHistory(status);
}

async function refreshPage() {
  // A history that cannot be read must not hide the counts, or the error that `status` reports.
  const [status, trends] = await Promise.all(
    ["status", "trends"].map((route) => fetchApi(route, REQUEST_TIMEOUT_MS).catch(() => null)),
  );
  setTimeout(refreshPage, REFRESH_INTERVAL_MS);
  if (status) renderStatus(status.body, trends?.body ?? {});
  else renderDisconnected();
}

getElement("show-history").addEventListener("click", () => showHistory());
getElement("cameras").addEventListener("click", ({ target }) => {
  if (target.matches("button")) showHistory(target.closest("article").dataset.camera);
});
refreshPage();
