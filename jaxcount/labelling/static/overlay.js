// Widths, offsets and the handles' radii are in screen pixels.
const VERTEX_RADIUS = 5;
const MIDPOINT_RADIUS = 3;
const MIN_SYMBOL_RADIUS = 5;
const REMOVE_COLOUR = "#ff4d4d";
const ADD_COLOUR = "#3dff8f";
const TOOL_COLOURS = { heads: "yellow", roi: "#7ee787", zones: "cyan", heights: "#ff9bce" };

// Draws annotations whose coordinates are in the frame's pixels, in which one screen pixel measures `pixelSize`.
export class Overlay {
  #context;
  #pixelSize;

  constructor(context, pixelSize) {
    this.#context = context;
    this.#pixelSize = pixelSize;
  }

  drawRings(rings) {
    this.#strokePath(createCircles(rings.filter((ring) => ring.isSuggested)), TOOL_COLOURS.heads, true);
    this.#strokePath(createCircles(rings.filter((ring) => !ring.isSuggested)), TOOL_COLOURS.heads);
  }

  // Shows what a click would do: a red cross removes the ring, and a green plus adds one.
  drawHeadPreview({ action, ring }) {
    const [x, y] = ring.centre;
    const reach = Math.max(0.6 * ring.radius, MIN_SYMBOL_RADIUS * this.#pixelSize);
    const directions = action === "remove" ? [[1, 1], [1, -1]] : [[1, 0], [0, 1]];
    const path = createCircles([ring]);
    for (const [stepX, stepY] of directions) {
      path.moveTo(x - stepX * reach, y - stepY * reach);
      path.lineTo(x + stepX * reach, y + stepY * reach);
    }
    this.#strokePath(path, action === "remove" ? REMOVE_COLOUR : ADD_COLOUR);
  }

  drawShapes(tool, { shapes, draft }, names = []) {
    for (const vertices of shapes) this.#strokePath(createPolyline(vertices, true), TOOL_COLOURS[tool]);
    this.#strokePath(createPolyline(draft, false), "white", true);
    names.forEach((name, index) => this.#drawName(name, shapes[index][0]));
  }

  drawHandles(handles, colour = "white") {
    const circles = handles.map(({ point, isMidpoint }) => {
      return { centre: point, radius: (isMidpoint ? MIDPOINT_RADIUS : VERTEX_RADIUS) * this.#pixelSize };
    });
    const path = createCircles(circles);
    this.#context.fillStyle = colour;
    this.#context.fill(path);
    this.#context.setLineDash([]);
    this.#context.strokeStyle = "black";
    this.#context.lineWidth = this.#pixelSize;
    this.#context.stroke(path);
  }

  drawSelection(handle) {
    this.#strokePath(createCircles([{ centre: handle.point, radius: 2 * VERTEX_RADIUS * this.#pixelSize }]), REMOVE_COLOUR);
  }

  #drawName(name, [x, y]) {
    const context = this.#context;
    const position = [x + 8 * this.#pixelSize, y + 20 * this.#pixelSize];
    context.font = `bold ${15 * this.#pixelSize}px system-ui`;
    context.setLineDash([]);
    context.fillStyle = TOOL_COLOURS.zones;
    context.strokeStyle = "black";
    context.strokeText(name, ...position);
    context.fillText(name, ...position);
  }

  // The black outline keeps the path visible on any background.
  #strokePath(path, colour, isDashed = false) {
    const context = this.#context;
    context.lineJoin = "round";
    context.setLineDash([]);
    context.strokeStyle = "black";
    context.lineWidth = 3.5 * this.#pixelSize;
    context.stroke(path);
    context.setLineDash(isDashed ? [3 * this.#pixelSize, 3 * this.#pixelSize] : []);
    context.strokeStyle = colour;
    context.lineWidth = 2 * this.#pixelSize;
    context.stroke(path);
  }
}

function createCircles(circles) {
  const path = new Path2D();
  for (const { centre: [x, y], radius } of circles) {
    path.moveTo(x + radius, y);
    path.arc(x, y, radius, 0, 2 * Math.PI);
  }
  return path;
}

function createPolyline(vertices, isClosed) {
  const path = new Path2D();
  for (const vertex of vertices) path.lineTo(...vertex);
  if (isClosed) path.closePath();
  return path;
}
