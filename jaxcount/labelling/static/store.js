import { showError, showStatus } from "./dom.js";

const RETRY_DELAY_MILLISECONDS = 1000;
// A proxy's errors, and a failed write such as on a full disk.
const TRANSIENT_STATUSES = [502, 503, 504, 507];

class RequestError extends Error {
  constructor(message, isTransient) {
    super(message);
    this.isTransient = isTransient;
  }
}

export async function requestJson(method, route, query = {}, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/${route}?${new URLSearchParams(query)}`, options).catch(() => null);
  if (!response) {
    const port = location.port || 80;
    throw new RequestError(`the server does not answer; if jaxcount label has stopped, restart it with --port ${port}`, true);
  }
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new RequestError(error ?? `HTTP status ${response.status}`, TRANSIENT_STATUSES.includes(response.status));
}

const getValueKey = (tool, frameName) => (tool === "heads" ? `heads/${frameName}` : tool);
const getDraftKey = (tool, frameName) => `drafts/${getValueKey(tool, frameName)}`;

// The camera's annotations: those that the server has saved, with the pending edits applied to them.
// An edit is a function of the previous value, so that it stays valid if a request before it fails or is an undo.
export class Store {
  #editorId;
  #onChange;
  #savedValues;
  #pendingEdits = [];
  #queue = Promise.resolve();
  #hasRejectedEdit = false;

  constructor(pageState, onChange) {
    this.#editorId = pageState.editor;
    this.#onChange = onChange;
    this.#loadPageState(pageState);
  }

  get hasPendingEdits() {
    return this.#pendingEdits.length > 0;
  }

  // Returns a tool's annotations. The heads of an unlabelled frame are null.
  getValue(tool, frameName) {
    return this.#applyPendingEdits(getValueKey(tool, frameName));
  }

  // Returns the points of a tool's incomplete annotation.
  getDraft(tool, frameName) {
    return this.#applyPendingEdits(getDraftKey(tool, frameName)) ?? [];
  }

  // Resolves to whether the server accepted the edit. If it did not, the value and the draft are as before.
  editValue(tool, frameName, update, consumesDraft = false) {
    const updates = new Map([[getValueKey(tool, frameName), update]]);
    if (consumesDraft) updates.set(getDraftKey(tool, frameName), () => []);
    return this.#enqueueEdit(tool, { frame: frameName, consumes_draft: consumesDraft }, updates);
  }

  editDraft(tool, frameName, update) {
    const updates = new Map([[getDraftKey(tool, frameName), (points) => update(points ?? [])]]);
    return this.#enqueueEdit(`drafts/${tool}`, { frame: frameName }, updates);
  }

  // Posts to a route after the pending edits, and loads the page state that it returns.
  runCommand(route) {
    return this.#enqueueTask(async () => {
      const pageState = await requestJson("POST", route, { editor: this.#editorId });
      this.#loadPageState(pageState);
      return pageState;
    });
  }

  waitUntilSaved() {
    return this.#queue;
  }

  #loadPageState({ name, size, frames, can_add_frame, roi, zones, heights, drafts, status }) {
    this.cameraName = name;
    this.cameraWidth = size[0];
    this.frameNames = frames.map((frame) => frame.name);
    this.canAddFrame = can_add_frame;
    this.status = status;
    this.#savedValues = new Map([
      ...Object.entries({ roi, zones, heights }),
      ...frames.map((frame) => [getValueKey("heads", frame.name), frame.heads]),
      ...Object.entries(drafts).map(([key, points]) => [`drafts/${key}`, points]),
    ]);
  }

  #applyPendingEdits(key) {
    const updates = this.#pendingEdits.filter((edit) => edit.has(key)).map((edit) => edit.get(key));
    return updates.reduce((value, update) => update(value), this.#savedValues.get(key));
  }

  #enqueueTask(task) {
    const result = this.#queue.then(task);
    this.#queue = result.catch(() => {});
    return result;
  }

  // The first of `updates` gives the request's body. The server makes the others itself.
  #enqueueEdit(route, query, updates) {
    if (!this.hasPendingEdits) {
      this.#hasRejectedEdit = false;
      showStatus("Saving…");
    }
    this.#pendingEdits.push(updates);
    this.#onChange();
    return this.#enqueueTask(async () => {
      let isSaved = false;
      try {
        const entries = [...updates].map(([key, update]) => [key, update(this.#savedValues.get(key))]);
        this.status = await this.#saveWithRetries(route, query, entries[0][1]);
        for (const [key, value] of entries) this.#savedValues.set(key, value);
        isSaved = true;
      } catch (error) {
        this.#hasRejectedEdit = true;
        showError(`Not saved: ${error.message}`);
      }
      this.#pendingEdits.shift();
      if (!this.hasPendingEdits && !this.#hasRejectedEdit) showStatus("Saved");
      this.#onChange();
      return isSaved;
    });
  }

  async #saveWithRetries(route, query, body) {
    while (true) {
      try {
        return await requestJson("PUT", route, { ...query, editor: this.#editorId }, body);
      } catch (error) {
        if (!error.isTransient) throw error;
        showError(`Not saved yet: ${error.message}. Keep this page open, as it retries until your edits are saved.`);
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));
      }
    }
  }
}
