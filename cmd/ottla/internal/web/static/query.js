// The form above a topic's records. The address holds what it asks, so that a reload or a link asks it again.

import { amend } from "./address.js";
import { h } from "./dom.js";
import { time, zone } from "./format.js";
import { partitionSelect } from "./forms.js";
import { field, select } from "./widgets.js";

/** @typedef {{partition: number | null, backward: boolean, offset: number | null, time: number | null, search: string}} Query */

export class QueryForm {
  #partition = partitionSelect("All", 0);
  #from = select("from", [["", "Newest"], ["oldest", "Oldest"], ["offset", "An offset"], ["time", "A time"]]);
  #offset = h("input", { name: "offset", type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, required: true });
  #time = h("input", { name: "time", type: "datetime-local", step: 1, max: "9999-12-31T23:59:59", required: true, oninput: () => this.#takeTime(new Date(this.#time.value)) });
  #timeField = field("Time", this.#time);
  #search = h("input", { name: "search", type: "search", maxlength: 250, placeholder: "Text in a key, value or header" });
  /** The field cannot stand in for this, since one local hour comes twice in autumn. */
  #instant = new Date(NaN);

  /**
   * @param {number} partitions
   * @param {URLSearchParams} params
   * @param {() => void} onask is called when the user asks, or picks from a menu
   * @param {HTMLElement} action
   */
  constructor(partitions, params, onask, action) {
    const partition = params.get("partition") ?? "";
    this.setPartitions(partitions, /^\d+$/.test(partition) ? partition : "");
    this.#from.value = params.get("from") ?? "";
    this.#from.selectedIndex = Math.max(this.#from.selectedIndex, 0);
    this.#offset.value = params.get("offset") ?? "";
    this.#search.value = params.get("search") ?? "";
    const at = params.get("time")?.replace(" ", "+") ?? ""; // A "+" that was typed into an address reads as a space.
    this.#takeTime(new Date(/^\d+$/.test(at) ? Number(at) : at));
    this.#time.value = time(this.#instant.getTime()).replace(/\.\d+$/, ""); // The field takes "no time" as empty.

    const search = field("Search", this.#search);
    search.classList.add("grow");
    /** @param {Event} event */
    const ask = (event) => {
      event.preventDefault();
      this.#enableControls();
      onask();
    };
    this.#partition.onchange = this.#from.onchange = ask;
    this.element = h("form", { class: "row toolbar", onsubmit: ask },
      field("Partition", this.#partition), field("Start at", this.#from), field("Offset", this.#offset), this.#timeField, search,
      h("button", { type: "submit" }, "Show"), action);
    this.#enableControls();
  }

  /**
   * The chosen partition stays in the menu even if the topic lacks it, so that no other is shown in its place.
   * @param {number} partitions
   */
  setPartitions(partitions, chosen = this.#partition.value) {
    const options = [...partitionSelect("All", partitions).options];
    if (chosen && !options.some((option) => option.value === chosen)) options.push(h("option", { value: chosen }, chosen));
    if (options.length === this.#partition.length && options.at(-1)?.value === [...this.#partition.options].at(-1)?.value) return;
    this.#partition.replaceChildren(...options);
    this.#partition.value = chosen;
  }

  startAtNewest() {
    this.#from.value = "";
    this.#enableControls();
  }

  /** Returns the query and puts it in the address, unless a field is missing. @returns {Query | undefined} */
  take() {
    if (!this.element.checkValidity()) return undefined;
    const from = this.#from.value;
    const search = this.#search.value.trim();
    amend({
      partition: this.#partition.value, from, search,
      offset: from === "offset" ? this.#offset.value : "",
      time: from === "time" ? this.#instant.toISOString() : "",
    });
    return {
      search, backward: from === "",
      partition: this.#partition.value ? Number(this.#partition.value) : null,
      offset: from === "offset" ? this.#offset.valueAsNumber : null,
      time: from === "time" ? this.#instant.getTime() : null,
    };
  }

  /** @param {Date} instant */
  #takeTime(instant) {
    this.#instant = instant;
    this.#timeField.firstElementChild?.replaceChildren(`Time (${zone(Number.isNaN(instant.getTime()) ? new Date() : instant)})`);
  }

  #enableControls() {
    this.#offset.disabled = this.#from.value !== "offset";
    this.#time.disabled = this.#from.value !== "time";
  }
}
