import { createElement, formatCount, getElement, resizeChildren, showError, showStatus } from "./dom.js";
import { createResultElements, describeNextStep, findUnlabelledFrames, TOOL_HINTS } from "./guidance.js";
import { HeadTool } from "./head_tool.js";
import { Overlay } from "./overlay.js";
import { MIN_VERTEX_COUNT, ShapeTool } from "./shape_tool.js";
import { requestJson, Store } from "./store.js";
import { Viewport, ZOOM_FACTOR } from "./viewport.js";
import { ZoneForm } from "./zone_form.js";

const SHAPE_TOOL_NAMES = ["roi", "zones", "heights"];

const pageState = await requestJson("POST", "open").catch((error) => {
  getElement("next-step").textContent = `The camera cannot be opened: ${error.message}. Correct that, and reload.`;
  throw error;
});
const store = new Store(pageState, renderPage);
const canvas = getElement("canvas");
const viewport = new Viewport(canvas, { hoverPointer, clickPointer, startDrag, moveDrag, endDrag, drawOverlay });
const zoneForm = new ZoneForm(store, () => frameName);
const shapeTools = new Map(SHAPE_TOOL_NAMES.map((name) => [name, new ShapeTool(name, store, viewport, () => frameName)]));
const headTools = new Map();
const suggestionRequests = new Map();
let frameName = null;
// Also the name of the annotation that the tool edits, and of the route that saves it.
let tool = "heads";
let hoveredPointer = null;
let selectedHandle = null;
let drag = null;
let isCalibrating = false;
let calibrationError = null;
let frameError = null;

function getHeadTool(name = frameName) {
  if (!headTools.has(name)) headTools.set(name, new HeadTool(store, viewport, name));
  return headTools.get(name);
}

const getActiveTool = () => shapeTools.get(tool) ?? getHeadTool();

// Pointer input.

function findTarget(pointer) {
  // Once a new zone has a name, a click on another zone's vertex starts the new zone there.
  const startsZone = tool === "zones" && zoneForm.hasNewName && !store.getDraft(tool).length;
  const isAddOnly = tool === "heads" && getElement("add-only").checked;
  return getActiveTool().findTarget({ ...pointer, isShifted: pointer.isShifted || startsZone || isAddOnly });
}

function hoverPointer(pointer) {
  hoveredPointer = pointer;
  viewport.drawCanvas();
}

function clickPointer(pointer) {
  const target = findTarget(pointer);
  const hadSelection = selectedHandle !== null;
  selectedHandle = target?.action === "select" ? target : null;
  if (tool === "heads" && target) getHeadTool().clickTarget(target);
  else if (target?.action === "close") closePolygon();
  else if (target?.action === "add" && !hadSelection) getActiveTool().addVertex(target.point);
  renderPage();
}

function startDrag(pointer) {
  const target = findTarget(pointer);
  if (!target?.isDraggable) return false;
  selectedHandle = null;
  // The offset keeps the target from jumping to the pointer.
  const [x, y] = target.ring?.centre ?? target.point;
  drag = { target, point: [x, y], offset: [x - pointer.point[0], y - pointer.point[1]] };
  return true;
}

function moveDrag({ point: [x, y] }) {
  if (!drag) return;
  drag.point = [x + drag.offset[0], y + drag.offset[1]];
  viewport.drawCanvas();
}

function endDrag(isCommitted) {
  const endedDrag = drag;
  drag = null;
  if (endedDrag && isCommitted) getActiveTool().moveTarget(endedDrag.target, endedDrag.point);
  renderPage();
}

// Commands.

function selectTool(name) {
  tool = name;
  selectedHandle = null;
  drag = null;
  renderPage();
}

// Resolves to whether the current tool's draft was saved as a polygon. If it was not, the draft is kept.
async function closePolygon() {
  const vertices = store.getDraft(tool);
  selectedHandle = null;
  if (vertices.length < MIN_VERTEX_COUNT) {
    showError("A polygon needs at least three vertices. Click more, or press Clear to discard it.");
    return false;
  }
  return tool === "zones" ? zoneForm.addZone(vertices) : store.editValue(tool, frameName, () => vertices, true);
}

function finishStep() {
  if (tool === "heads") acceptFrame();
  else if (store.getDraft(tool).length && tool === "heights") showError("Click that person's feet first, or press Clear.");
  else if (store.getDraft(tool).length) closePolygon();
  else if (findUnlabelledFrames(store).length) openHeads(findUnlabelledFrames(store)[0]);
  else getElement("calibrate").focus();
}

function acceptFrame() {
  const headTool = getHeadTool();
  if (!headTool.isLabelled && !(headTool.suggestions && viewport.image)) {
    return showError("This frame is still loading. Check its rings once they appear, then press Done.");
  }
  headTool.acceptSuggestions();
  if (frameName === store.frameNames.at(-1)) getElement("calibrate").focus();
  else openAdjacentFrame(1);
}

function clearAnnotations() {
  const handle = selectedHandle;
  selectedHandle = null;
  if (handle) getActiveTool().removeTarget(handle);
  else if (tool !== "heads" && store.getDraft(tool).length) store.editDraft(tool, frameName, () => []);
  else store.editValue(tool, frameName, () => [], true);
}

// Runs undo, redo or add-frame, and shows what it changed.
async function runFrameCommand(route, message) {
  try {
    const result = await store.runCommand(route);
    if (result.tool === "heads" && store.frameNames.includes(result.frame)) openFrame(result.frame);
    if (!store.hasPendingEdits) showStatus(message);
    selectTool(result.tool);
  } catch (error) {
    showError(error.message);
  }
}

// Resolves to whether nothing is left incomplete. Otherwise it shows what is.
async function completeAnnotations() {
  await store.waitUntilSaved();
  if (zoneForm.findInvalidInput()) {
    selectTool("zones");
    zoneForm.findInvalidInput().focus();
    return false;
  }
  for (const name of SHAPE_TOOL_NAMES.filter((name) => store.getDraft(name).length)) {
    selectTool(name);
    if (name === "heights" || !(await closePolygon())) return false;
  }
  return true;
}

async function calibrateCamera() {
  if (isCalibrating) return;
  isCalibrating = true;
  calibrationError = null;
  renderPage();
  try {
    if (await completeAnnotations()) await store.runCommand("calibrate");
    else calibrationError = "Not calibrated: finish or clear the open annotation first.";
  } catch (error) {
    calibrationError = `Not calibrated: ${error.message}`;
  }
  isCalibrating = false;
  renderPage();
  if (document.activeElement.tagName !== "INPUT") getElement("calibrate").scrollIntoView({ block: "start" });
}

// Frames.

function openHeads(name) {
  selectTool("heads");
  openFrame(name);
}

function openAdjacentFrame(offset) {
  openFrame(store.frameNames[store.frameNames.indexOf(frameName) + offset] ?? frameName);
}

async function openFrame(name) {
  if (name === frameName && !frameError) return;
  frameName = name;
  frameError = null;
  viewport.setImage(null);
  renderPage();
  const image = new Image();
  image.src = `/api/image?${new URLSearchParams({ frame: name })}`;
  try {
    await image.decode();
    if (frameName !== name) return;
    viewport.setImage(image);
    renderPage();
    if (!suggestionRequests.has(name)) suggestionRequests.set(name, loadSuggestions(name));
  } catch {
    if (frameName !== name) return;
    frameError = `${name} cannot be loaded. Select it to try again, or go on to another frame.`;
    renderPage();
  }
}

// A labelled frame needs them too, for the sizes of its rings.
async function loadSuggestions(name) {
  const headTool = getHeadTool(name);
  try {
    headTool.suggestions = await requestJson("GET", "suggestions", { frame: name });
  } catch (error) {
    headTool.suggestions = [];
    if (!headTool.isLabelled) showError(`No suggestions for ${name}: ${error.message}. Click each head, or reload to retry.`);
  }
  renderPage();
}

// Rendering.

function drawOverlay(context, pixelSize) {
  const overlay = new Overlay(context, pixelSize);
  const target = hoveredPointer && findTarget(hoveredPointer);
  overlay.drawRings(getHeadTool().getRings(tool === "heads" ? drag : null));
  for (const [name, shapeTool] of shapeTools) {
    const geometry = shapeTool.getGeometry(name === tool ? drag : null);
    overlay.drawShapes(name, geometry, name === "zones" ? store.getValue(name).map((zone) => zone.name) : []);
    if (name === tool) overlay.drawHandles(geometry.handles);
  }
  if (selectedHandle) overlay.drawSelection(selectedHandle);
  if (tool === "heads" && target) overlay.drawHeadPreview(target);
  canvas.style.cursor = target?.isDraggable || drag ? "pointer" : "crosshair";
  canvas.dataset.action = target?.action ?? "";
}

function renderFrameList() {
  const list = getElement("frames");
  resizeChildren(list, store.frameNames.length, (index) => {
    return createElement("button", { onclick: () => openFrame(store.frameNames[index]) }, "", createElement("span"));
  });
  store.frameNames.forEach((name, index) => {
    const headTool = getHeadTool(name);
    let summary = "unlabelled";
    if (headTool.isLabelled) summary = formatCount(headTool.getHeads().length, "head");
    else if (headTool.suggestions) summary = `${headTool.getHeads().length} suggested`;
    const button = list.children[index];
    button.ariaPressed = name === frameName;
    button.firstChild.textContent = name;
    button.lastChild.textContent = summary;
  });
}

function renderResult() {
  if (store.hasPendingEdits && !isCalibrating) calibrationError = null;
  let elements = createResultElements(store);
  if (isCalibrating) elements = [createElement("p", {}, "Calibrating. This takes up to half a minute.")];
  else if (calibrationError) elements = [createElement("p", { className: "error" }, calibrationError)];
  const result = getElement("result");
  // Replacing equal content would make a screen reader announce it again.
  if (elements.map((element) => element.textContent).join("") !== result.textContent) result.replaceChildren(...elements);
}

function renderControls() {
  for (const button of getElement("tools").children) button.ariaPressed = button.dataset.tool === tool;
  getElement("hint").textContent = TOOL_HINTS[tool];
  getElement("add-only-label").hidden = tool !== "heads";
  getElement("zone").hidden = tool !== "zones";
  getElement("zones").hidden = tool !== "zones";
  getElement("add-frame").hidden = !store.canAddFrame;
  getElement("clear").textContent = selectedHandle ? "Remove" : "Clear";
  getElement("previous").disabled = frameName === store.frameNames[0];
  getElement("next").disabled = frameName === store.frameNames.at(-1);
  getElement("undo").disabled = !store.status.can_undo && !store.hasPendingEdits;
  getElement("redo").disabled = !store.status.can_redo;
  getElement("unlabel").disabled = tool !== "heads" || !getHeadTool().isLabelled;
  getElement("calibrate").ariaBusy = isCalibrating;
}

function renderPage() {
  const headTool = getHeadTool();
  let loadingText = "";
  if (!viewport.image && !frameError) loadingText = "Loading the frame…";
  else if (!frameError && !headTool.isLabelled && !headTool.suggestions) loadingText = "Loading suggestions…";
  getElement("loading").textContent = loadingText;
  const nextStep = frameError ?? describeNextStep(store, { frameName, tool, headTool, hasSelection: selectedHandle !== null });
  if (getElement("next-step").textContent !== nextStep) getElement("next-step").textContent = nextStep;
  renderControls();
  renderFrameList();
  renderResult();
  zoneForm.renderList();
  viewport.drawCanvas();
}

// Keyboard and buttons.

const buttonsByKey = new Map([...document.querySelectorAll("[data-key]")].map((button) => [button.dataset.key, button]));
buttonsByKey.set("=", getElement("zoom-in"));
buttonsByKey.set("Backspace", getElement("clear"));
buttonsByKey.set("Z", getElement("redo"));

function handleKeyDown(event) {
  const { key, target } = event;
  // A key that is held down must not accept frames unseen, or go on to press Calibrate.
  if (key === "Enter" && event.repeat) return event.preventDefault();
  if (key === "Enter" && target.tagName === "BUTTON") return;
  if (key === "Escape") return selectTool(tool);
  if (target.matches("input:not([type=checkbox])")) {
    if (key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    canvas.focus();
    if (target.form && store.getDraft("zones").length) closePolygon();
    return;
  }
  const isBrowserShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && !["z", "Z", "y"].includes(key));
  // Caps Lock must not turn undo into redo.
  const button = buttonsByKey.get(key.length === 1 && !event.shiftKey ? key.toLowerCase() : key);
  if (isBrowserShortcut || !button) return;
  event.preventDefault();
  canvas.focus();
  button.click();
}

// Returns the focus to the canvas after a button is clicked with a pointer, so that Enter means Done again.
function handleButtonClick({ target, detail }) {
  const button = target.closest("button");
  if (detail > 0 && button && button === document.activeElement && button.id !== "calibrate") canvas.focus();
}

const clickHandlers = {
  previous: () => openAdjacentFrame(-1),
  next: () => openAdjacentFrame(1),
  "zoom-out": () => viewport.applyZoom(1 / ZOOM_FACTOR),
  "zoom-in": () => viewport.applyZoom(ZOOM_FACTOR),
  fit: () => viewport.fitImage(),
  undo: () => runFrameCommand("undo", "Undone"),
  redo: () => runFrameCommand("redo", "Redone"),
  clear: clearAnnotations,
  unlabel: () => store.editValue("heads", frameName, () => null, true),
  finish: finishStep,
  "add-frame": () => runFrameCommand("add-frame", ""),
  calibrate: calibrateCamera,
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).onclick = handler;
for (const button of getElement("tools").children) button.onclick = () => selectTool(button.dataset.tool);
getElement("zone").onsubmit = (event) => event.preventDefault();
window.onclick = handleButtonClick;
window.onkeydown = handleKeyDown;
window.onbeforeunload = (event) => {
  if (store.hasPendingEdits) event.preventDefault();
};
getElement("camera").textContent = store.cameraName;
openFrame(store.frameNames[0]);
