import { clampValue, measureDistance } from "./viewport.js";

// In screen pixels.
const MIN_RING_RADIUS = 4;
const DEFAULT_RING_RADIUS = 6;

export const roundPoint = (point) => point.map((value) => Math.round(value * 10) / 10);
// A head's coordinates index a pixel, whose centre is half a pixel further.
const getCentre = ([x, y]) => [x + 0.5, y + 0.5];

function findNearest(points, point) {
  let nearest = null;
  let minDistance = Infinity;
  for (const candidate of points) {
    const distance = (candidate[0] - point[0]) ** 2 + (candidate[1] - point[1]) ** 2;
    if (distance >= minDistance) continue;
    nearest = candidate;
    minDistance = distance;
  }
  return nearest;
}

function replaceHead(heads, [x, y], ...replacements) {
  const index = heads.findIndex((head) => head[0] === x && head[1] === y);
  return index < 0 ? heads : heads.toSpliced(index, 1, ...replacements);
}

// Adds, removes and moves the heads of one frame. A head is [x, y], or [x, y, size] if points.csv gives its size.
// Heads that are clicked before the suggestions arrive form a draft, which is then merged with them.
export class HeadTool {
  // Rows of [x, y, size], or null until they are loaded. Their sizes fit the rings, and are not saved as labels.
  suggestions = null;
  #sizes = new Map();
  #store;
  #viewport;
  #frameName;

  constructor(store, viewport, frameName) {
    this.#store = store;
    this.#viewport = viewport;
    this.#frameName = frameName;
  }

  get isLabelled() {
    return this.#store.getValue("heads", this.#frameName) !== null;
  }

  getHeads() {
    const heads = this.#store.getValue("heads", this.#frameName);
    if (heads) return heads;
    const draft = this.#store.getDraft("heads", this.#frameName);
    const suggestions = this.suggestions ?? [];
    const duplicates = draft.flatMap((head) => {
      const nearest = findNearest(suggestions, head);
      return nearest && measureDistance(nearest, head) < nearest[2] ? [nearest] : [];
    });
    return [...suggestions.filter((head) => !duplicates.includes(head)).map(([x, y]) => [x, y]), ...draft];
  }

  // Returns each head's `{ centre, radius, isSuggested }`, in the frame's pixels.
  getRings(drag = null) {
    const heads = drag ? this.#createMove(drag.target, drag.point)(this.getHeads()) : this.getHeads();
    const draftCount = this.#store.getDraft("heads", this.#frameName).length;
    const suggestedCount = this.isLabelled ? 0 : heads.length - draftCount;
    return heads.map((head, index) => ({ ...this.#createRing(head), isSuggested: index < suggestedCount }));
  }

  // Returns what a click would do: `{ action: "remove", head, ring }`, `{ action: "add", head, ring }`, or null.
  findTarget({ point, isShifted }) {
    const clickedHead = this.#toHead(point);
    const containsPoint = (head) => measureDistance(getCentre(head), point) <= this.#createRing(head).radius;
    const head = isShifted ? null : findNearest(this.getHeads().filter(containsPoint), clickedHead);
    if (head) return { action: "remove", isDraggable: true, head, ring: this.#createRing(head) };
    const { width, height } = this.#viewport.image;
    if (point[0] < 0 || point[0] > width || point[1] < 0 || point[1] > height) return null;
    return { action: "add", head: clickedHead, ring: this.#createRing(clickedHead) };
  }

  clickTarget({ action, head }) {
    this.#editHeads((heads) => (action === "add" ? [...heads, head] : replaceHead(heads, head)));
  }

  moveTarget(target, point) {
    this.#editHeads(this.#createMove(target, point));
  }

  acceptSuggestions() {
    if (!this.isLabelled) this.#editHeads((heads) => heads);
  }

  #editHeads(update) {
    if (!this.isLabelled && !this.suggestions) return this.#store.editDraft("heads", this.#frameName, update);
    const shownHeads = this.getHeads();
    return this.#store.editValue("heads", this.#frameName, (heads) => update(heads ?? shownHeads), true);
  }

  #createMove({ head }, point) {
    const movedHead = [...this.#toHead(point), ...head.slice(2)];
    return (heads) => replaceHead(heads, head, movedHead);
  }

  #toHead([x, y]) {
    const { width, height } = this.#viewport.image;
    return roundPoint([clampValue(x - 0.5, 0, width - 1), clampValue(y - 0.5, 0, height - 1)]);
  }

  #createRing(head) {
    const size = head[2] ?? this.#estimateSize(head);
    const pixelSize = 1 / this.#viewport.scale;
    const radius = size ? Math.max(size / 2, MIN_RING_RADIUS * pixelSize) : DEFAULT_RING_RADIUS * pixelSize;
    return { centre: getCentre(head), radius };
  }

  // Returns the size of the nearest suggestion. The search is cached, as every head is drawn on each pointer move.
  #estimateSize(head) {
    if (!this.suggestions?.length) return null;
    const key = head.join();
    if (!this.#sizes.has(key)) this.#sizes.set(key, findNearest(this.suggestions, head)[2]);
    return this.#sizes.get(key);
  }
}
