// The forms that change something: a record to send, and a topic to create.

import { NoAnswer, call } from "./api.js";
import { h } from "./dom.js";
import { fromHex, toBase64 } from "./format.js";
import { field, openForm, select } from "./widgets.js";

/** @param {string} text */
const utf8 = (text) => toBase64(new TextEncoder().encode(text));

/** @param {string} first what the choice of no partition is called @param {number} partitions */
export function partitionSelect(first, partitions) {
  /** @type {[string, string][]} */
  const numbers = Array.from({ length: partitions }, (_, i) => [String(i), String(i)]);
  return select("partition", [["", first], ...numbers]);
}

/** @param {string} text a header a line */
function parseHeaders(text) {
  return text.split("\n").filter((line) => line.trim()).map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`Write each header as name=value; "${line}" has no "=".`);
    return { key: line.slice(0, at), value: utf8(line.slice(at + 1)) };
  });
}

/** @param {string} topic @param {number} partitions @param {() => void} onsent */
export function openSendForm(topic, partitions, onsent) {
  const key = h("input", { name: "key", placeholder: "none", autocomplete: "off" });
  const partition = partitionSelect("By key", partitions);
  const value = h("textarea", { name: "value", rows: 7, spellcheck: "false" });
  const form = select("form", [["text", "Text"], ["hex", "Hex"], ["null", "Null (a tombstone)"]]);
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "name=value, one a line" });
  form.onchange = () => (value.disabled = form.value === "null");
  const fields = [
    h("div", { class: "row" }, field("Key", key), field("Partition", partition), field("Value as", form)),
    field("Value", value), field("Headers", headers),
  ];
  openForm(`Send a record to ${topic}`, "Send", fields, async () => {
    const receipt = await call("send", {
      topic,
      partition: partition.value ? Number(partition.value) : null,
      key: key.value ? utf8(key.value) : null,
      value: form.value === "null" ? null : form.value === "hex" ? toBase64(fromHex(value.value)) : utf8(value.value),
      headers: parseHeaders(headers.value),
    }).catch((error) => {
      throw error instanceof NoAnswer ? new Error("The broker does not answer. The record may have been stored, so look before you send it again.") : error;
    });
    onsent();
    return `Stored in partition ${receipt.partition} at offset ${receipt.offset}.`;
  });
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
