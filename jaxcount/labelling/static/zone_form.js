import { createElement, getElement, resizeChildren, showError } from "./dom.js";

// The separator in "1,200" or "1.200" may be a decimal or a thousands separator.
const AMBIGUOUS_NUMBER = /^[1-9]\d{0,2}[.,]\d{3}$/;
const DECIMAL_NUMBER = /^\d*[.,]?\d+$/;

function parseName(text) {
  const name = text.trim().replace(/\s+/g, " ");
  if (!name) throw new Error("Give the zone a name.");
  return name;
}

function parseArea(rawText) {
  const text = rawText.normalize("NFKC").trim();
  if (!text) return null;
  const area = Number(text.replace(",", "."));
  if (AMBIGUOUS_NUMBER.test(text)) {
    throw new Error(`The area "${text}" is ambiguous. Write ${text.replace(/[.,]/, "")}, or ${Number(area.toFixed(2))}.`);
  }
  if (!DECIMAL_NUMBER.test(text) || !(area > 0)) {
    throw new Error("The area must be a positive number without a unit or a thousands separator, such as 1200 or 12.5.");
  }
  return area;
}

// Returns `parse(input.value)`. If that throws, marks the input, shows the error and returns undefined.
function readInput(input, parse) {
  try {
    input.ariaInvalid = null;
    return parse(input.value);
  } catch (error) {
    input.ariaInvalid = true;
    showError(error.message);
    return undefined;
  }
}

// The form for a new zone, and the list in which each zone's name and area are edited in place.
export class ZoneForm {
  #nameInput = getElement("zone-name");
  #areaInput = getElement("zone-area");
  #list = getElement("zones");
  #store;
  #getFrameName;

  constructor(store, getFrameName) {
    this.#store = store;
    this.#getFrameName = getFrameName;
    // A new zone's text survives a reload, as its draft does.
    for (const input of [this.#nameInput, this.#areaInput]) {
      input.value = sessionStorage.getItem(input.id) ?? "";
      window.addEventListener("pagehide", () => sessionStorage.setItem(input.id, input.value));
    }
  }

  get hasNewName() {
    return this.#nameInput.value.trim() !== "";
  }

  // Returns an input of the list whose text was rejected, or null.
  findInvalidInput() {
    return this.#list.querySelector("[aria-invalid=true]");
  }

  // Resolves to whether the zone was saved. If it was not, its draft and its text are kept.
  async addZone(vertices) {
    const name = readInput(this.#nameInput, parseName);
    if (name === undefined) return this.#rejectInput(this.#nameInput);
    const area = readInput(this.#areaInput, parseArea);
    if (area === undefined) return this.#rejectInput(this.#areaInput);
    const areaText = this.#areaInput.value;
    getElement("zone").reset();
    const isSaved = await this.#editZones((zones) => [...zones, { name, area, vertices }], true);
    if (!isSaved) {
      this.#nameInput.value ||= name;
      this.#areaInput.value ||= areaText;
    }
    return isSaved;
  }

  renderList() {
    const zones = this.#store.getValue("zones");
    if (zones.length !== this.#list.children.length) this.#list.replaceChildren();
    resizeChildren(this.#list, zones.length, (index) => this.#createItem(index));
    zones.forEach((zone, index) => {
      for (const input of this.#list.children[index].querySelectorAll("input")) {
        const text = String(zone[input.name] ?? "");
        // Text that is being typed, or that was rejected, stays until the zone itself changes.
        if (text === input.defaultValue) continue;
        input.defaultValue = text;
        input.value = text;
        input.ariaInvalid = null;
      }
    });
  }

  #rejectInput(input) {
    input.focus();
    return false;
  }

  #editZones(update, consumesDraft = false) {
    return this.#store.editValue("zones", this.#getFrameName(), update, consumesDraft);
  }

  #createItem(index) {
    const createInput = (parse, properties) => {
      return createElement("input", { ...properties, onchange: (event) => this.#saveInput(index, event.target, parse) });
    };
    const removeZone = () => {
      const { name } = this.#store.getValue("zones")[index];
      this.#editZones((zones) => zones.filter((zone) => zone.name !== name));
    };
    return createElement(
      "li",
      {},
      createInput(parseName, { name: "name", ariaLabel: "Zone name", maxLength: 100 }),
      createInput(parseArea, { name: "area", ariaLabel: "Zone area", inputMode: "decimal" }),
      "m²",
      createElement("button", { onclick: removeZone }, "Remove"),
    );
  }

  async #saveInput(index, input, parse) {
    const text = input.value;
    const value = readInput(input, parse);
    if (value === undefined) return;
    if (await this.#editZones((zones) => zones.with(index, { ...zones[index], [input.name]: value }))) return;
    input.value = text;
    input.ariaInvalid = true;
  }
}
