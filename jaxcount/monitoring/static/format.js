// Text for people, and the elements that contain it.

const DURATION_UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, textContent, className = "") {
  return Object.assign(document.createElement(tagName), { textContent, className });
}

export function formatQuantity(value, unit) {
  return `${value.toLocaleString("en")} ${unit}${value === 1 ? "" : "s"}`;
}

export function formatDuration(seconds) {
  const [unit, unitSeconds] = DURATION_UNITS.find(([, size]) => seconds >= size) ?? DURATION_UNITS.at(-1);
  return formatQuantity(Math.max(0, Math.floor(seconds / unitSeconds)), unit);
}

export function formatTime(unixSeconds) {
  return new Date(1000 * unixSeconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}
