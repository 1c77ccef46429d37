// One record: a line in the list, which opens to show all of it as JSON, text or hex.

import { call, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { asText, count, fromBase64, hex, hexDump, jsonTokens, plural, time, visible } from "./format.js";

/** @import {Bytes, Row} from "./api.js" */

// More than these would make the browser slow.
const mostHexBytes = 64 * 1024;
const mostColouredTokens = 20_000;

/** @param {Bytes} field */
function oneLine(field) {
  if (!field) return h("i", { class: "muted" }, "null");
  if (field.size === 0) return h("i", { class: "muted" }, "empty");
  const bytes = fromBase64(field.data);
  const cut = bytes.length < field.size;
  const text = asText(bytes, cut);
  const more = cut ? "…" : "";
  return text === undefined ? h("span", { class: "binary" }, hex(bytes) + more) : visible(text) + more;
}

/** @param {string} topic @param {Row} row */
export function recordLine(topic, row) {
  const body = h("div", { class: "detail" });
  async function ontoggle() {
    if (!line.open) {
      body.replaceChildren();
      return;
    }
    patch(body, h("p", { class: "muted" }, "Loading…"));
    try {
      body.replaceChildren(...details(await call("record", { topic, partition: row.partition, offset: row.offset })));
    } catch (error) {
      patch(body, h("p", { class: "bad", role: "alert" }, visible(messageOf(error))));
    }
  }
  const line = h("details", { class: "record", ontoggle },
    h("summary", {},
      h("span", { class: "partition" }, String(row.partition)),
      h("span", { class: "offset" }, String(row.offset)),
      h("span", { class: "time" }, time(row.time)),
      h("span", { class: "key" }, oneLine(row.key)),
      h("span", { class: "value" }, oneLine(row.value))),
    body);
  return line;
}

/** @param {Row} row */
function details(row) {
  const hidden = row.headerCount - row.headers.length;
  const headers = h("section", { "aria-label": "Headers" },
    h("header", {}, h("h3", {}, "Headers"), h("span", { class: "muted small" }, row.headerCount ? count(row.headerCount) : "none")),
    h("dl", {}, row.headers.flatMap(({ key, value }) => [h("dt", {}, oneLine(key)), h("dd", {}, oneLine(value))])),
    hidden > 0 && h("p", { class: "muted small" }, `and ${count(hidden)} more`));
  return [viewer("Value", row.value), h("div", {}, viewer("Key", row.key), headers)];
}

/** @param {string} title @param {Bytes} field */
function viewer(title, field) {
  const section = h("section", { "aria-label": title });
  if (!field?.size) {
    patch(section, h("header", {}, h("h3", {}, title), oneLine(field)));
    return section;
  }
  const { size } = field;
  const bytes = fromBase64(field.data);
  const text = asText(bytes, bytes.length < size);
  const tokens = text === undefined ? undefined : jsonTokens(text);
  const views = {
    JSON: () => tokens?.map((t) => (t.kind && tokens.length < mostColouredTokens ? h("span", { class: `json-${t.kind}` }, visible(t.text)) : visible(t.text))),
    Text: () => visible(text ?? new TextDecoder().decode(bytes)),
    Hex: () => hexDump(bytes.subarray(0, mostHexBytes)),
  };
  /** @param {keyof typeof views} chosen */
  function show(chosen) {
    const shown = Math.min(bytes.length, chosen === "Hex" ? mostHexBytes : Infinity);
    const buttons = /** @type {const} */ (["JSON", "Text", "Hex"]).map((name) =>
      h("button", { "aria-pressed": String(name === chosen), disabled: name === "JSON" && !tokens, onclick: () => show(name) }, name));
    patch(section,
      h("header", {}, h("h3", {}, title),
        h("span", { class: "muted small" }, (shown < size ? `the first ${count(shown)} of ` : "") + plural(size, "byte")),
        h("span", { class: "segments", role: "group", "aria-label": `Show the ${title.toLowerCase()} as` }, buttons)),
      h("pre", { class: chosen.toLowerCase() }, views[chosen]()));
  }
  show(tokens ? "JSON" : text === undefined ? "Hex" : "Text");
  return section;
}
