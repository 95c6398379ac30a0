import { roundPoint } from "./head_tool.js";
import { clampValue, getMidpoint, measureDistance } from "./viewport.js";

const HANDLE_RADIUS_PIXELS = { mouse: 8, touch: 18 };
export const MIN_VERTEX_COUNT = 3;

// A height is [head_y, foot_y, x]. `x` follows the end that has moved.
export function createHeight([firstX, firstY], [secondX, secondY], previousX = null) {
  const x = firstX === previousX ? secondX : firstX;
  return [Math.min(firstY, secondY), Math.max(firstY, secondY), x];
}

// Converts each tool's value to a list of shapes, and applies `update(vertices)` to one of them.
const SHAPE_CODECS = {
  roi: {
    getShapes: (roi) => (roi.length ? [roi] : []),
    updateShape: (roi, _, update) => update(roi),
  },
  zones: {
    getShapes: (zones) => zones.map((zone) => zone.vertices),
    updateShape: (zones, index, update) => zones.with(index, { ...zones[index], vertices: update(zones[index].vertices) }),
  },
  heights: {
    getShapes: (heights) => heights.map(([headY, footY, x]) => [[x, headY], [x, footY]]),
    updateShape(heights, index, update) {
      const ends = update(this.getShapes(heights)[index]);
      return heights.with(index, createHeight(...ends, heights[index][2]));
    },
  },
};

// Draws and edits the region, the zones or the heights. Their vertices are stored in the camera's pixels; pointers,
// handles and `getGeometry` are in the frame's.
export class ShapeTool {
  #name;
  #codec;
  #store;
  #viewport;
  #getFrameName;

  constructor(name, store, viewport, getFrameName) {
    this.#name = name;
    this.#codec = SHAPE_CODECS[name];
    this.#store = store;
    this.#viewport = viewport;
    this.#getFrameName = getFrameName;
  }

  get isPolygon() {
    return this.#name !== "heights";
  }

  // Returns `{ shapes, draft, handles }`. While there is a draft, only its vertices have handles.
  getGeometry(drag = null) {
    let value = this.#store.getValue(this.#name);
    let draft = this.#store.getDraft(this.#name);
    if (drag?.target.isDraft) draft = this.#createMove(drag.target, drag.point)(draft);
    else if (drag) value = this.#createMove(drag.target, drag.point)(value);
    const scale = this.#getFrameScale();
    const scaleShape = (vertices) => vertices.map(([x, y]) => [x * scale, y * scale]);
    const shapes = this.#codec.getShapes(value).map(scaleShape);
    draft = scaleShape(draft);
    const handles = draft.length
      ? draft.map((point, vertexIndex) => ({ point, vertexIndex, isDraft: true }))
      : shapes.flatMap((vertices, shapeIndex) => this.#createHandles(vertices, shapeIndex));
    return { shapes, draft, handles };
  }

  // Returns a handle, or the pointer's position, with the `action` of a click: "add", "close" or "select".
  findTarget({ point, isTouch, isShifted }) {
    const { draft, handles } = this.getGeometry();
    const radius = HANDLE_RADIUS_PIXELS[isTouch ? "touch" : "mouse"] / this.#viewport.scale;
    const [handle] = handles
      .filter((candidate) => measureDistance(candidate.point, point) <= radius)
      .sort((first, second) => measureDistance(first.point, point) - measureDistance(second.point, point));
    // A distant person's feet may be within a handle's radius of their head.
    if (!handle || (handle.isDraft && !this.isPolygon)) return { action: "add", point };
    const isClosing = handle.isDraft && handle.vertexIndex === 0 && draft.length >= MIN_VERTEX_COUNT;
    let action = isClosing ? "close" : "select";
    if (handle.isMidpoint || isShifted) action = "add";
    return { ...handle, action, isDraggable: true };
  }

  addVertex(point) {
    const vertex = this.#toVertex(point);
    const [firstVertex] = this.#store.getDraft(this.#name);
    if (this.isPolygon || !firstVertex) return this.#edit(true, (draft) => [...draft, vertex]);
    const addHeight = (heights) => [...heights, createHeight(firstVertex, vertex)];
    return this.#store.editValue(this.#name, this.#getFrameName(), addHeight, true);
  }

  moveTarget(target, point) {
    return this.#edit(target.isDraft, this.#createMove(target, point));
  }

  // Removes a polygon's vertex, or a whole height.
  removeTarget({ isDraft, shapeIndex, vertexIndex }) {
    const removeVertex = (vertices) => vertices.toSpliced(vertexIndex, 1);
    if (isDraft) return this.#edit(true, removeVertex);
    if (!this.isPolygon) return this.#edit(false, (heights) => heights.toSpliced(shapeIndex, 1));
    return this.#edit(false, (value) => this.#codec.updateShape(value, shapeIndex, removeVertex));
  }

  #edit(isDraft, update) {
    if (isDraft) return this.#store.editDraft(this.#name, this.#getFrameName(), update);
    return this.#store.editValue(this.#name, this.#getFrameName(), update);
  }

  // Dragging an edge's midpoint inserts a vertex there.
  #createMove({ isDraft, isMidpoint, shapeIndex, vertexIndex }, point) {
    const vertex = this.#toVertex(point);
    const moveVertex = (vertices) => vertices.toSpliced(vertexIndex, isMidpoint ? 0 : 1, vertex);
    return isDraft ? moveVertex : (value) => this.#codec.updateShape(value, shapeIndex, moveVertex);
  }

  #createHandles(vertices, shapeIndex) {
    const handles = vertices.map((point, vertexIndex) => ({ point, shapeIndex, vertexIndex }));
    if (!this.isPolygon) return handles;
    const midpoints = handles.map((handle) => {
      const point = getMidpoint(vertices.at(handle.vertexIndex - 1), handle.point);
      return { ...handle, point, isMidpoint: true };
    });
    return [...handles, ...midpoints];
  }

  #getFrameScale() {
    return this.#viewport.image.width / this.#store.cameraWidth;
  }

  #toVertex([x, y]) {
    const { width, height } = this.#viewport.image;
    return roundPoint([clampValue(x, 0, width), clampValue(y, 0, height)].map((value) => value / this.#getFrameScale()));
  }
}
