// One record: a line in the list, which opens to show all of it as JSON, text or hex.

import { call, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { asText, count, formatName, fromBase64, hex, hexDump, plural, time, visible } from "./format.js";
import { replayButton } from "./replay.js";
import { colouredJSON } from "./widgets.js";

/** @import {Bytes, Excerpt, Row} from "./api.js" */

const mostHexBytes = 64 * 1024; // More would make the browser slow.

/** Bytes that are not text are shown as hex in any case. @param {Bytes} field @param {"Text" | "Hex"} [form] */
function brief(field, form = "Text") {
  if (!field) return h("i", { class: "muted" }, "null");
  if (field.size === 0) return h("i", { class: "muted" }, "empty");
  const bytes = fromBase64(field.data);
  const cut = bytes.length < field.size;
  const text = form === "Text" ? asText(bytes, cut) : undefined;
  const more = cut ? "…" : "";
  return text === undefined ? h("span", { class: "binary" }, hex(bytes) + more) : visible(text) + more;
}

/** How the address names a record. @param {{partition: number, offset: number}} record */
export const recordName = ({ partition, offset }) => `${partition}-${offset}`;

/** @param {string} topic @param {string} topicId @param {{partition: number, offset: number}} record @returns {Promise<Row>} */
export const fetchRecord = (topic, topicId, { partition, offset }) => call("record", { topic, topicId, partition, offset });

/** @param {string} topic @param {string} topicId @param {Row} row */
export function recordLine(topic, topicId, row) {
  const body = h("div", { class: "detail" });
  async function ontoggle() {
    if (!line.open) {
      body.replaceChildren();
      return;
    }
    patch(body, h("p", { class: "muted" }, "Loading…"));
    try {
      const whole = await fetchRecord(topic, topicId, row);
      body.replaceChildren(...details(whole), replayButton(topic, topicId, whole) || "");
    } catch (error) {
      patch(body, h("p", { class: "bad", role: "alert" }, visible(messageOf(error))));
    }
  }
  const line = h("details", { class: "record", "data-record": recordName(row), ontoggle },
    h("summary", {},
      h("span", { class: "partition" }, String(row.partition)),
      h("span", { class: "offset" }, String(row.offset)),
      h("span", { class: "time" }, time(row.time)),
      h("span", { class: "key" }, brief(row.key?.decoded?.json ?? row.key)),
      h("span", { class: "value" }, brief(row.value?.decoded?.json ?? row.value))),
    body);
  return line;
}

/** @param {Row} row */
function details(row) {
  return [viewer("Value", row.value), h("div", {}, viewer("Key", row.key), headerViewer(row))];
}

/** @param {Row} row */
function headerViewer({ headers, headerCount }) {
  const section = h("section", { "aria-label": "Headers" });
  /** @param {"Text" | "Hex"} chosen */
  function show(chosen) {
    patch(section,
      h("header", {}, h("h3", {}, "Headers"), h("span", { class: "muted small" }, headerCount ? count(headerCount) : "none"),
        headerCount > 0 && segments("headers", ["Text", "Hex"], chosen, show)),
      h("dl", {}, headers.flatMap(({ key, value }) => [h("dt", {}, brief(key)), h("dd", {}, h("span", {}, brief(value, chosen)))])),
      headerCount > headers.length && h("p", { class: "muted small" }, `and ${count(headerCount - headers.length)} more`));
  }
  show("Text");
  return section;
}

/**
 * Buttons that choose how something is shown.
 * @template {string} Name
 * @param {string} what @param {Name[]} names @param {Name} chosen @param {(name: Name) => void} show @param {Name | false} [unfit]
 */
function segments(what, names, chosen, show, unfit) {
  return h("span", { class: "segments", role: "group", "aria-label": `Show the ${what} as` }, names.map((name) =>
    h("button", { "aria-pressed": String(name === chosen), disabled: name === unfit, onclick: () => show(name) }, name)));
}

/** @param {Excerpt} excerpt */
function unpack({ data, size }) {
  const bytes = fromBase64(data);
  const text = asText(bytes, bytes.length < size);
  return { bytes, size, isText: text !== undefined, text: text ?? new TextDecoder().decode(bytes) };
}

/** Where bytes were decoded, JSON shows what their schema made of them. @param {string} title @param {Bytes} field */
function viewer(title, field) {
  const section = h("section", { "aria-label": title });
  if (!field || (field.size === 0 && !field.decoded)) {
    patch(section, h("header", {}, h("h3", {}, title), brief(field)));
    return section;
  }
  const { decoded, undecoded } = field;
  const raw = unpack(field);
  const parts = { JSON: unpack(decoded?.json ?? field), Text: raw, Hex: raw, Schema: decoded ? unpack(decoded.schema) : raw };
  const hasJSON = Boolean(decoded || (raw.isText && colouredJSON(raw.text)));
  /** @param {keyof typeof parts} chosen */
  function show(chosen) {
    const { bytes, size, text } = parts[chosen];
    const shown = Math.min(bytes.length, chosen === "Hex" ? mostHexBytes : Infinity);
    const content = chosen === "Hex" ? hexDump(bytes.subarray(0, shown)) : (chosen !== "Text" && colouredJSON(text)) || visible(text);
    patch(section,
      h("header", {}, h("h3", {}, title),
        h("span", { class: "muted small" }, shown < size ? `the first ${count(shown)} of ${plural(size, "byte")}` : plural(raw.size, "byte")),
        segments(title.toLowerCase(), ["JSON", decoded ? "Schema" : "Text", "Hex"], chosen, show, !hasJSON && "JSON")),
      h("pre", { class: chosen.toLowerCase() }, content),
      decoded && h("p", { class: "muted small name" }, [formatName(decoded.format), visible(decoded.name), `schema ${decoded.id}`].filter(Boolean).join(" · ")),
      undecoded && h("p", { class: "warn small name" }, `Not decoded: ${visible(undecoded)}.`));
  }
  show(hasJSON ? "JSON" : raw.isText ? "Text" : "Hex");
  return section;
}
