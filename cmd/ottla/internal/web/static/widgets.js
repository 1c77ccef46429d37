// Pieces that several views share.

import { address, amend } from "./address.js";
import { messageOf } from "./api.js";
import { h, patch, svg } from "./dom.js";
import { count, jsonTokens, short, visible } from "./format.js";
import { historyMs } from "./store.js";

/** @import {Child} from "./dom.js" */
/** @import {Point} from "./store.js" */
/** @typedef {{title: string, element: HTMLElement, update: () => void, close?: () => void}} View */

const mostRows = 500;
const mostColouredTokens = 20_000; // More would make the browser slow.
// For this long after a form was sent, sending it again unchanged is taken for a slip of the finger.
const repeatMs = 1000;

/** @param {"topic" | "group" | "subject"} kind @param {string} name @param {Record<string, string>} [more] */
export const href = (kind, name, more) => `#/${kind}?${new URLSearchParams({ name, ...more })}`;

/** @param {"topic" | "group" | "subject"} kind @param {string} name */
export const link = (kind, name) => h("a", { class: "name", href: href(kind, name) }, visible(name) || "(no name)");

/**
 * The address of one record, opened, with those that follow it in its partition.
 * @param {string} topic @param {number} partition @param {number} offset
 */
export const recordHref = (topic, partition, offset) =>
  href("topic", topic, { partition: String(partition), from: "offset", offset: String(offset), record: `${partition}-${offset}` });

/** @param {string} text @param {"" | "good" | "warn" | "bad"} [tone] */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {string} title @param {...Child} hint */
export const empty = (title, ...hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

/** Indents and colours a text for a pre element. @param {string} text @returns {Child[] | undefined} undefined if it is not JSON */
export function colouredJSON(text) {
  const tokens = jsonTokens(text);
  return tokens?.map((t) => (t.kind && tokens.length < mostColouredTokens ? h("span", { class: `json-${t.kind}` }, visible(t.text)) : visible(t.text)));
}

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {string} name @param {[string, string][]} options values and their labels */
export const select = (name, options) => h("select", { name }, options.map(([value, label]) => h("option", { value }, label)));

/**
 * A row is known by the text of its first cell, and keeps the focus when others come or go.
 * @template T
 * @param {T[]} items
 * @param {{title: string, class?: string, cell: (item: T) => Child | Child[]}[]} columns
 */
export function table(items, columns) {
  const rows = items.slice(0, mostRows).map((item) => {
    const cells = columns.map((c) => h("td", { class: c.class }, c.cell(item)));
    return h("tr", { "data-key": cells[0].textContent ?? "" }, cells);
  });
  return h("div", { class: "card scroll" },
    h("table", {},
      h("thead", {}, h("tr", {}, columns.map((c) => h("th", { scope: "col", class: c.class }, c.title)))),
      h("tbody", {}, rows)),
    items.length > mostRows && h("p", { class: "note" }, `The first ${mostRows} of ${count(items.length)}.`));
}

/**
 * A line from zero to the highest point. The time axis grows with the history.
 * @param {Point[]} points
 */
export function sparkline(points = []) {
  const last = points.at(-1)?.at ?? 0;
  const span = Math.min(Math.max(last - (points[0]?.at ?? 0), 10_000), historyMs);
  const top = Math.max(1, ...points.map((point) => point.value));
  const xs = points.map((point) => (100 - (100 * (last - point.at)) / span).toFixed(1));
  const line = points.map((point, i) => `${xs[i]},${(29 - (27 * point.value) / top).toFixed(1)}`).join(" ");
  return svg("svg", { class: "spark", viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: line && `${xs[0]},30 ${line} 100,30` }), svg("polyline", { points: line }));
}

/** @param {string} title @param {string} unit @param {Point[]} points @param {string} [tone] */
export function chart(title, unit, points = [], tone = "") {
  const now = points.at(-1)?.value ?? -1;
  return h("figure", { class: `card chart ${tone}` },
    h("figcaption", {},
      h("span", { class: "label" }, title),
      h("span", {}, h("strong", {}, count(now)), " ", h("span", { class: "muted" }, unit)),
      h("span", { class: "muted small" }, `peak ${short(Math.max(0, ...points.map((point) => point.value)))}`)),
    sparkline(points));
}

/**
 * A list with a heading and a box that filters it.
 * @param {string} title
 * @param {(matches: (name: string) => boolean, filtered: boolean) => Child} render
 * @param {...Child} actions
 * @returns {View}
 */
export function filteredView(title, render, ...actions) {
  const body = h("div");
  const filter = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: update, onchange: () => amend({ filter: filter.value }) });
  filter.value = address().params.get("filter") ?? "";
  function update() {
    const wanted = filter.value.trim().toLowerCase();
    patch(body, render((name) => name.toLowerCase().includes(wanted), wanted !== ""));
  }
  return { title, update, element: h("div", {}, h("div", { class: "heading" }, h("h1", {}, title), filter, actions), body) };
}

/**
 * Opens a form over the page. It stays open, and shows what submit returns or throws.
 * @param {string} title
 * @param {string} verb
 * @param {Child[]} fields
 * @param {() => Promise<string>} submit
 */
export function openForm(title, verb, fields, submit) {
  const outcome = h("p", { role: "status" });
  const button = h("button", { class: "primary", type: "submit", onclick: ignoreSecondClick }, verb);
  /** @type {"ready" | "working" | "just sent"} */
  let state = "ready";
  let timer = 0;
  /** @param {typeof state} next */
  function enter(next) {
    state = next;
    button.ariaDisabled = next === "ready" ? null : "true";
    clearTimeout(timer);
    if (next === "just sent") timer = setTimeout(() => enter("ready"), repeatMs);
  }
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (state !== "ready") return;
    enter("working");
    patch(outcome, h("span", { class: "muted" }, "Working…"));
    try {
      patch(outcome, h("span", { class: "good" }, await submit()));
      enter("just sent");
    } catch (error) {
      patch(outcome, h("span", { class: "bad" }, visible(messageOf(error))));
      enter("ready");
    }
  }
  const form = h("form", { onsubmit, onkeydown: handleEnter }, h("h2", {}, title), fields, outcome,
    h("div", { class: "actions" }, h("button", { type: "button", onclick: () => dialog.close() }, "Close"), button));
  form.addEventListener("input", () => state === "just sent" && enter("ready"), { capture: true });
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Event} event */
function ignoreSecondClick(event) {
  if (event instanceof MouseEvent && event.detail > 1) event.preventDefault();
}

/**
 * In a form with a text area, Enter in a field goes on to that area, which may
 * still be empty, and Ctrl+Enter submits. A key that is held down submits once.
 * @param {Event} event
 */
function handleEnter(event) {
  if (!(event instanceof KeyboardEvent && event.currentTarget instanceof HTMLFormElement) || event.key !== "Enter" || event.isComposing) return;
  const area = event.currentTarget.querySelector("textarea");
  if (event.ctrlKey || event.metaKey) {
    event.preventDefault();
    if (!event.repeat) event.currentTarget.requestSubmit();
  } else if (area && (event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement)) {
    event.preventDefault();
    area.focus();
  } else if (event.repeat && !(event.target instanceof HTMLTextAreaElement)) {
    event.preventDefault();
  }
}
