export const ZOOM_FACTOR = 1.25;
const DRAG_THRESHOLD_PIXELS = { mouse: 4, other: 9 };
// The margin lets a polygon's vertex be placed outside the image.
const FIT_FRACTION = 0.96;
// The zoom's limit is the larger of a multiple of the fitted scale, and a number of screen pixels per image pixel.
const MAX_ZOOM = 8;
const MAX_SCALE = 3;
// A mouse wheel's notch is one event of about this delta, whereas a trackpad sends many small ones.
const WHEEL_NOTCH_PIXELS = 100;
const WHEEL_LINE_PIXELS = 33;
// A trackpad's pinch arrives as wheel events with `ctrlKey`, and with smaller deltas than a scroll.
const PINCH_WHEEL_GAIN = 4.5;

export const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);
export const measureDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);
export const getMidpoint = (first, second) => [(first[0] + second[0]) / 2, (first[1] + second[1]) / 2];

// A canvas that shows one image, with bounded zoom and pan by mouse, trackpad and touch.
export class Viewport {
  image = null;
  #zoom = 1;
  // The image coordinates at the canvas's centre.
  #centre = [0, 0];
  // The canvas position of each pressed pointer, by its ID.
  #pointers = new Map();
  #gesture = null;
  #canvas;
  #delegate;

  // `delegate` receives each pointer as `{ point, isTouch, isShifted }`, with `point` in image coordinates:
  // - `hoverPointer(pointer)`, with null once there is none;
  // - `clickPointer(pointer)`;
  // - `startDrag(pointer)`, which returns whether it handles the drag; otherwise the drag pans;
  // - `moveDrag(pointer)`, and `endDrag(isCommitted)`;
  // - `drawOverlay(context, pixelSize)`, in image coordinates, in which one screen pixel measures `pixelSize`.
  constructor(canvas, delegate) {
    this.#canvas = canvas;
    this.#delegate = delegate;
    new ResizeObserver(() => this.#resizeCanvas()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    canvas.onpointerdown = (event) => this.#handlePointerDown(event);
    canvas.onpointermove = (event) => this.#handlePointerMove(event);
    canvas.onpointerup = (event) => this.#handlePointerEnd(event, true);
    canvas.onpointercancel = (event) => this.#handlePointerEnd(event, false);
    canvas.onpointerleave = () => delegate.hoverPointer(null);
    canvas.oncontextmenu = (event) => event.preventDefault();
  }

  // Screen pixels per image pixel.
  get scale() {
    return this.#zoom * this.#getFittedScale();
  }

  // Shows `image`, fitted. Null shows nothing.
  setImage(image) {
    this.#cancelGesture();
    this.image = image;
    this.fitImage();
  }

  fitImage() {
    this.#zoom = 1;
    this.#panBy(0, 0);
  }

  // Zooms about a canvas position.
  applyZoom(factor, position = [this.#canvas.clientWidth / 2, this.#canvas.clientHeight / 2]) {
    if (!this.image) return;
    const before = this.#toImagePoint(position);
    this.#zoom = clampValue(this.#zoom * factor, 1, Math.max(MAX_ZOOM, MAX_SCALE / this.#getFittedScale()));
    const after = this.#toImagePoint(position);
    this.#panBy((after[0] - before[0]) * this.scale, (after[1] - before[1]) * this.scale);
  }

  drawCanvas() {
    const context = this.#canvas.getContext("2d");
    context.reset();
    this.#canvas.dataset.zoom = this.#zoom.toFixed(2);
    if (!this.image) return;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(this.#canvas.clientWidth / 2, this.#canvas.clientHeight / 2);
    context.scale(this.scale, this.scale);
    context.translate(-this.#centre[0], -this.#centre[1]);
    context.drawImage(this.image, 0, 0);
    this.#delegate.drawOverlay(context, 1 / this.scale);
  }

  #getFittedScale() {
    const { clientWidth, clientHeight } = this.#canvas;
    return FIT_FRACTION * Math.min(clientWidth / this.image.width, clientHeight / this.image.height);
  }

  #toImagePoint([x, y]) {
    const { clientWidth, clientHeight } = this.#canvas;
    return [this.#centre[0] + (x - clientWidth / 2) / this.scale, this.#centre[1] + (y - clientHeight / 2) / this.scale];
  }

  // Moves the image by screen pixels, but no further than it takes to show each of its edges.
  #panBy(deltaX, deltaY) {
    const clampCentre = (centre, imageSide, canvasSide) => {
      const halfView = Math.min((FIT_FRACTION * canvasSide) / this.scale, imageSide) / 2;
      return clampValue(centre, halfView, imageSide - halfView);
    };
    if (this.image) {
      this.#centre = [
        clampCentre(this.#centre[0] - deltaX / this.scale, this.image.width, this.#canvas.clientWidth),
        clampCentre(this.#centre[1] - deltaY / this.scale, this.image.height, this.#canvas.clientHeight),
      ];
    }
    this.drawCanvas();
  }

  #resizeCanvas() {
    this.#canvas.width = this.#canvas.clientWidth * devicePixelRatio;
    this.#canvas.height = this.#canvas.clientHeight * devicePixelRatio;
    this.#panBy(0, 0);
  }

  #getPosition({ clientX, clientY }) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #describePointer(event) {
    const point = this.#toImagePoint(this.#getPosition(event));
    return { point, isTouch: event.pointerType === "touch", isShifted: event.shiftKey };
  }

  #handleWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_PIXELS;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) return this.#panBy(-event.deltaX * unit, 0);
    const notches = (event.deltaY * unit * (event.ctrlKey ? PINCH_WHEEL_GAIN : 1)) / WHEEL_NOTCH_PIXELS;
    this.applyZoom(ZOOM_FACTOR ** -clampValue(notches, -1, 1), this.#getPosition(event));
  }

  #handlePointerDown(event) {
    if (!this.image) return;
    this.#canvas.focus({ preventScroll: true });
    this.#canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#getPosition(event));
    if (this.#pointers.size > 1 || event.button !== 0) {
      this.#cancelGesture();
      this.#gesture = { kind: "pan" };
    } else {
      this.#gesture = { kind: "click", position: this.#getPosition(event), pointer: this.#describePointer(event) };
      this.#delegate.hoverPointer(this.#gesture.pointer);
    }
  }

  #handlePointerMove(event) {
    if (!this.image) return;
    const gesture = this.#gesture;
    if (!gesture) return this.#delegate.hoverPointer(this.#describePointer(event));
    if (!this.#pointers.has(event.pointerId)) return;
    const position = this.#getPosition(event);
    if (gesture.kind === "click") {
      const threshold = DRAG_THRESHOLD_PIXELS[event.pointerType] ?? DRAG_THRESHOLD_PIXELS.other;
      if (measureDistance(position, gesture.position) <= threshold) return;
      this.#delegate.hoverPointer(null);
      gesture.kind = this.#delegate.startDrag(gesture.pointer) ? "drag" : "pan";
    }
    const previousPositions = [...this.#pointers.values()];
    this.#pointers.set(event.pointerId, position);
    if (gesture.kind === "drag") this.#delegate.moveDrag(this.#describePointer(event));
    else this.#followPointers(previousPositions, [...this.#pointers.values()]);
  }

  // Pans with one pointer, and also zooms with two.
  #followPointers(previous, current) {
    const from = getMidpoint(previous[0], previous[1] ?? previous[0]);
    const to = getMidpoint(current[0], current[1] ?? current[0]);
    if (current.length > 1) {
      this.applyZoom(Math.max(measureDistance(...current), 1) / Math.max(measureDistance(...previous), 1), from);
    }
    this.#panBy(to[0] - from[0], to[1] - from[1]);
  }

  #handlePointerEnd(event, isCommitted) {
    this.#pointers.delete(event.pointerId);
    const gesture = this.#gesture;
    if (!gesture || this.#pointers.size > 0) return;
    this.#gesture = null;
    this.#delegate.hoverPointer(null);
    if (gesture.kind === "drag") this.#delegate.endDrag(isCommitted);
    if (gesture.kind === "click" && isCommitted) this.#delegate.clickPointer(gesture.pointer);
    if (event.pointerType === "mouse") this.#delegate.hoverPointer(this.#describePointer(event));
  }

  #cancelGesture() {
    if (this.#gesture?.kind === "drag") this.#delegate.endDrag(false);
    this.#gesture = null;
    this.#delegate.hoverPointer(null);
  }
}
