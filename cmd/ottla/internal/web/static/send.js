// The form that sends a record: as text, as hex, or as JSON that is written in a subject's schema.

import { NoAnswer, call, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { formatName, fromHex, toBase64, visible } from "./format.js";
import { partitionSelect } from "./forms.js";
import { schemaText } from "./subjects.js";
import { field, openForm, select } from "./widgets.js";

/** @import {Subject, Topic} from "./api.js" */

const subjectPrefix = "subject:";

/** @param {string} text */
const utf8 = (text) => toBase64(new TextEncoder().encode(text));

/** @param {string} text a header a line */
function parseHeaders(text) {
  return text.split("\n").filter((line) => line.trim()).map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`Write each header as name=value; "${line}" has no "=".`);
    return { key: line.slice(0, at), value: utf8(line.slice(at + 1)) };
  });
}

/** The menu that says how a key or a value is written, and the schema that it names. */
class Encoding {
  #part;
  #message;
  #messageField;
  #schema = h("details");
  #chosenByUser = false;

  /** @param {"key" | "value"} part @param {HTMLSelectElement} menu */
  constructor(part, menu) {
    this.#part = part;
    this.menu = menu;
    this.#message = h("input", { name: `${part}-message`, placeholder: "The schema's first", autocomplete: "off" });
    this.#messageField = field(`Protobuf message of the ${part}`, this.#message);
    this.element = h("div", { hidden: true }, this.#messageField, this.#schema);
    menu.addEventListener("change", () => {
      this.#chosenByUser = true;
      void this.#showSchema();
    });
  }

  /** The topic's own subject is chosen, since its readers would fail on anything else. @param {string} topic @param {string[]} subjects */
  offer(topic, subjects) {
    const own = `${topic}-${this.#part}`;
    const options = subjects.toSorted((a, b) => Number(b === own) - Number(a === own)).map((name) => h("option", { value: subjectPrefix + name }, visible(name)));
    if (options.length > 0) this.menu.append(h("optgroup", { label: "JSON, in the newest schema of" }, options));
    if (subjects.includes(own) && !this.#chosenByUser) this.menu.value = subjectPrefix + own;
    void this.#showSchema();
  }

  get schema() {
    const { value } = this.menu;
    return value.startsWith(subjectPrefix) ? { subject: value.slice(subjectPrefix.length), message: this.#message.value.trim() } : null;
  }

  /** @param {string} text @returns {string | null} as base64 */
  bytesOf(text) {
    if (this.menu.value === "null") return null;
    return this.menu.value === "hex" ? toBase64(fromHex(text)) : utf8(text);
  }

  async #showSchema() {
    const subject = this.schema?.subject;
    this.element.hidden = true;
    this.#message.value = "";
    /** A failure is told when the record is sent. @type {Subject | undefined} */
    const reply = subject === undefined ? undefined : await call("subject", { subject }).catch(() => undefined);
    if (!reply || subject !== this.schema?.subject) return;
    const { schemaType, version, schema } = reply.shown;
    this.#messageField.hidden = schemaType !== "PROTOBUF";
    patch(this.#schema, h("summary", {}, `The ${this.#part}'s schema: ${formatName(schemaType)}, version ${version}`), schemaText(schema));
    this.element.hidden = false;
  }
}

/** @param {Topic} topic @param {boolean} hasRegistry @param {() => void} onsent */
export function openSendForm(topic, hasRegistry, onsent) {
  const key = h("input", { name: "key", placeholder: "none", autocomplete: "off" });
  const keyAs = new Encoding("key", select("key-form", [["text", "Text"], ["hex", "Hex"]]));
  const value = h("textarea", { name: "value", rows: 7, spellcheck: "false" });
  const valueAs = new Encoding("value", select("form", [["text", "Text"], ["hex", "Hex"], ["null", "Null (a tombstone)"]]));
  const partition = partitionSelect("By key", topic.partitions.length);
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false", placeholder: "name=value, one a line" });
  const trouble = h("p", { class: "warn", hidden: true });
  valueAs.menu.onchange = () => (value.disabled = valueAs.menu.value === "null");

  async function offerSubjects() {
    try {
      const subjects = await call("subjects");
      for (const encoding of [keyAs, valueAs]) encoding.offer(topic.name, subjects);
    } catch (error) {
      patch(trouble, `No schema can be chosen. ${visible(messageOf(error))}`);
      trouble.hidden = false;
    }
  }
  const offered = hasRegistry && offerSubjects();

  const fields = [
    h("div", { class: "row" }, field("Key", key), field("Key as", keyAs.menu), field("Partition", partition)), keyAs.element,
    field("Value", value), h("div", { class: "row" }, field("Value as", valueAs.menu)), valueAs.element,
    field("Headers", headers), trouble,
  ];
  openForm(`Send a record to ${topic.name}`, "Send", fields, async () => {
    await offered;
    const receipt = await call("send", {
      topic: topic.name,
      partition: partition.value ? Number(partition.value) : null,
      key: key.value ? keyAs.bytesOf(key.value) : null, keySchema: keyAs.schema,
      value: valueAs.bytesOf(value.value), valueSchema: valueAs.schema,
      headers: parseHeaders(headers.value),
    }).catch((error) => {
      throw error instanceof NoAnswer ? new Error("The broker does not answer. The record may have been stored, so look before you send it again.") : error;
    });
    onsent();
    return `Stored in partition ${receipt.partition} at offset ${receipt.offset}.`;
  });
}
