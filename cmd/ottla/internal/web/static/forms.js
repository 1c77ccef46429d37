// The form that creates a topic, and the menu of partitions that other forms share.

import { call } from "./api.js";
import { h } from "./dom.js";
import { field, openForm, select } from "./widgets.js";

/** @param {string} first what the choice of no partition is called @param {number} partitions */
export function partitionSelect(first, partitions) {
  /** @type {[string, string][]} */
  const numbers = Array.from({ length: partitions }, (_, i) => [String(i), String(i)]);
  return select("partition", [["", first], ...numbers]);
}

export function openCreateForm() {
  const name = h("input", { name: "name", required: true, maxlength: 249, autocomplete: "off" });
  const partitions = h("input", { name: "partitions", type: "number", required: true, min: 1, max: 10000, value: 3 });
  openForm("New topic", "Create", [h("div", { class: "row" }, field("Name", name), field("Partitions", partitions))], async () => {
    const topic = name.value.trim();
    await call("create-topic", { name: topic, partitions: partitions.valueAsNumber });
    return `Created ${topic}.`;
  });
}
