// The texts that tell the user what to do next, and what a calibration's result means.
import { createElement, formatCount } from "./dom.js";
import { MIN_VERTEX_COUNT } from "./shape_tool.js";

const RECOMMENDED_FRAME_COUNT = 5;

export const TOOL_HINTS = {
  heads: "Click a head to add it, click inside a ring to remove it, or drag a ring. Dashed rings are suggestions: your first change saves them.",
  roi: "Optional: the region in which people are counted. Click its vertices, then Done. Drag a vertex to move it, or an edge's midpoint to add one.",
  zones: "Optional. Name a zone, click its vertices, then Done. Drag a vertex to move it, or an edge's midpoint to add one. A person is in the zone that contains their head.",
  heights: "Optional, for people per m². Click the top of a standing person's head, then their feet. Drag either end to correct it.",
};

export const findUnlabelledFrames = (store) => store.frameNames.filter((name) => !store.getValue("heads", name));

export function isCalibrationCurrent(store) {
  const hasDraft = ["roi", "zones", "heights"].some((tool) => store.getDraft(tool).length > 0);
  return Boolean(store.status.calibration?.is_current) && !store.hasPendingEdits && !hasDraft;
}

function describeShapeStep(store, tool, hasSelection) {
  const vertexCount = store.getDraft(tool).length;
  const shapeCount = store.getValue(tool).length;
  if (hasSelection) return `Press Remove to delete the selected ${tool === "heights" ? "height" : "vertex"}, or drag it.`;
  if (tool === "heights") {
    if (vertexCount > 0) return "Click that person's feet.";
    if (new Set(store.getValue(tool).map(([headY]) => headY)).size > 1) return null;
    return shapeCount > 0 ? "Mark one more person, nearer or farther: one height alone is not used." : "Click the top of a standing person's head.";
  }
  if (vertexCount >= MIN_VERTEX_COUNT) return `Click more vertices, or ${tool === "zones" ? "name the zone and " : ""}press Done to close it.`;
  if (vertexCount > 0) return "Click the next vertex, or press Clear to discard this polygon.";
  if (shapeCount > 0) return null;
  if (tool === "zones") return "Type a zone's name, and click its first vertex.";
  return store.status.has_roi_mask ? "This camera has a roi.png from elsewhere. A region that you draw replaces it." : "Click the region's first vertex.";
}

function describeFrameStep(store, frameName, headTool) {
  if (headTool.isLabelled) return null;
  const position = `Frame ${store.frameNames.indexOf(frameName) + 1} of ${store.frameNames.length}`;
  if (!headTool.suggestions) return `${position}: wait for the suggestions. Heads that you click meanwhile are kept.`;
  return `${position}: give each head one ring, and remove the wrong ones. Then press Done.`;
}

function describeCameraStep(store, frameName, tool) {
  const { zones_error: zonesError, crossing_zones: crossingZones, calibration } = store.status;
  if (zonesError) return `${zonesError}. Correct that file and reload, or draw new zones to replace it.`;
  if (crossingZones.length) return `The zone "${crossingZones[0]}" has edges that cross. Under Zones, drag its vertices or remove it.`;
  if (store.getDraft("roi").length) return "The region is not closed. Finish it under Region.";
  if (store.getDraft("zones").length) return "A zone is not closed. Finish it under Zones.";
  if (store.getDraft("heights").length) return "A height has no feet yet. Finish it under Heights.";
  if (isCalibrationCurrent(store)) return "The calibration is saved. Read its result under Calibrate.";
  if (calibration) return "The calibration is out of date. Press Calibrate when you have finished editing.";
  const unlabelledNames = findUnlabelledFrames(store);
  if (!unlabelledNames.length) return "Every frame is labelled. Press Calibrate, or first add a region, zones or heights.";
  if (tool === "heads" && frameName !== store.frameNames.at(-1)) return "When each head has one ring, press Done for the next frame.";
  const step = `Label ${unlabelledNames[0]} under Heads (${formatCount(unlabelledNames.length, "frame")} left)`;
  return unlabelledNames.length < store.frameNames.length ? `${step}, or press Calibrate.` : `${step}.`;
}

export function describeNextStep(store, { frameName, tool, headTool, hasSelection }) {
  const hasInvalidZones = store.status.zones_error || store.status.crossing_zones.length > 0;
  if (hasInvalidZones && !hasSelection && !store.getDraft(tool, frameName).length) return describeCameraStep(store, frameName, tool);
  const toolStep = tool === "heads" ? describeFrameStep(store, frameName, headTool) : describeShapeStep(store, tool, hasSelection);
  return toolStep ?? describeCameraStep(store, frameName, tool);
}

function describeSummary({ frames, error_before: errorBefore, error_after: errorAfter, odd_frames: outlierNames }) {
  const before = errorBefore.toFixed(1);
  const after = errorAfter.toFixed(1);
  const createWarning = (text) => createElement("p", { className: "warning" }, text);
  const moreFramesAdvice = `Label at least ${RECOMMENDED_FRAME_COUNT} frames with different crowds, and calibrate again.`;
  if (frames === 1) {
    return [
      createElement("p", {}, "Calibrated on one frame, where the uncalibrated count is off by ", createElement("b", {}, before), "."),
      createWarning(`With one frame, the error after calibration cannot be measured. ${moreFramesAdvice}`),
    ];
  }
  const method = `. Each of the ${frames} frames was scored by a fit that excludes it.`;
  const elements = [
    createElement("p", {}, "Mean absolute error, in people: ", createElement("b", {}, `${before} before, ${after} after`), method),
    ...outlierNames.map((name) => createWarning(`${name} was excluded as an outlier. Check its heads, and calibrate again.`)),
  ];
  if (Number(after) >= Number(before)) {
    const verdict = after === before ? "Calibration did not reduce the error." : "Calibration made the error worse.";
    const advice = "Check each frame for missed heads and wrong rings, label more frames, and calibrate again. If it is still no better, count without a calibration.";
    elements.push(createWarning(`${verdict} ${advice}`));
  } else if (frames < RECOMMENDED_FRAME_COUNT) {
    elements.push(createWarning(`${frames} frames give only a rough estimate. ${moreFramesAdvice}`));
  }
  return elements;
}

export function createResultElements(store) {
  const { calibration } = store.status;
  if (!calibration) return [];
  if (!isCalibrationCurrent(store)) {
    const text = "The calibration is out of date: it may not include your latest edits. Press Calibrate to update it.";
    return [createElement("p", { className: "warning" }, text)];
  }
  const configLines = [
    "[[cameras]]",
    `name = ${JSON.stringify(store.cameraName)}`,
    'source = "STREAM_URL"',
    `calibration = ${JSON.stringify(calibration.file)}`,
  ];
  return [
    ...describeSummary(calibration.summary),
    createElement("p", {}, "To use it, pass this file to --calibration, or add this to site.toml:"),
    createElement("pre", {}, configLines.join("\n")),
  ];
}
