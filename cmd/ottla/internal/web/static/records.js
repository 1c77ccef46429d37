// The record browser. The server does a bounded piece of work for each request
// and returns a cursor, so a long search is a loop here, which the user can stop.

import { call, messageOf, sleep } from "./api.js";
import { h, patch } from "./dom.js";
import { count, plural, visible } from "./format.js";
import { partitionSelect } from "./forms.js";
import { recordLine } from "./record.js";
import { empty, field, href, select } from "./widgets.js";

/** @import {Cursor, RecordPage} from "./api.js" */

const pageSize = 50;
const tailSize = 200;
const tailMs = 500;
const mostLines = 1000;

export class RecordBrowser {
  #topic;
  #controls;
  #live = h("button", { type: "button", class: "live", "aria-pressed": "false", onclick: () => this.#toggleTail() }, "Live tail");
  #list = h("div", { class: "records", onkeydown: moveFocus });
  #status = h("span", { role: "status" });
  #more = h("button", { onclick: () => (this.#working ? this.#stop() : void this.#loadMore()) });
  #nothing = h("div");
  #work = new AbortController();
  #working = false;
  #failure = "";
  /** What the lines on show were asked with. @type {{backward: boolean, search: string}} */
  #query = { backward: true, search: "" };
  /** @type {RecordPage | undefined} */
  #last;
  #scanned = 0;

  /** @param {string} topic @param {number} partitions @param {URLSearchParams} params */
  constructor(topic, partitions, params) {
    this.#topic = topic;
    const c = (this.#controls = {
      partition: partitionSelect("All", partitions),
      from: select("from", [["", "Newest"], ["oldest", "Oldest"], ["offset", "An offset"], ["time", "A time"]]),
      offset: h("input", { name: "offset", type: "number", min: 0, max: Number.MAX_SAFE_INTEGER, required: true }),
      time: h("input", { name: "time", type: "datetime-local", step: 1, required: true }),
      search: h("input", { name: "search", type: "search", maxlength: 250, placeholder: "Text in a key, value or header" }),
    });
    for (const [name, control] of Object.entries(c)) control.value = params.get(name) ?? "";
    const search = field("Search", c.search);
    search.classList.add("grow");
    const form = h("form", { class: "row toolbar", onsubmit: (event) => (event.preventDefault(), this.#restart()) },
      field("Partition", c.partition), field("Start at", c.from), field("Offset", c.offset), field("Local time", c.time), search,
      h("button", { type: "submit" }, "Show"), this.#live);
    c.partition.onchange = c.from.onchange = () => {
      this.#enableControls();
      if (form.checkValidity()) this.#restart();
      else this.#stop();
    };
    this.element = h("div", {}, form,
      h("div", { class: "card" },
        h("div", { class: "columns", "aria-hidden": "true" }, ["partition", "offset", "time", "key", "value"].map((name) => h("span", { class: name }, name))),
        this.#list, this.#nothing),
      h("div", { class: "footer" }, this.#status, this.#more));
    this.#enableControls();
    this.#restart();
  }

  close() {
    this.#work.abort();
  }

  recordSent() {
    if (!this.#tailing && this.#query.backward) this.#restart();
  }

  get #tailing() {
    return this.#live.ariaPressed === "true";
  }

  /** The tail waits meanwhile, or it would push the open record out of the list. */
  get #reading() {
    return this.#list.querySelector("details[open]") !== null;
  }

  #enableControls() {
    const { from, offset, time } = this.#controls;
    offset.disabled = from.value !== "offset";
    time.disabled = from.value !== "time";
    if (from.value) this.#live.ariaPressed = "false";
  }

  #toggleTail() {
    if (this.#tailing) {
      this.#stop();
      return;
    }
    this.#controls.from.value = "";
    this.#live.ariaPressed = "true";
    this.#enableControls();
    this.#restart();
  }

  #stop() {
    this.#work.abort();
    this.#working = false;
    this.#live.ariaPressed = "false";
    this.#render();
  }

  #restart() {
    const { partition, from, offset, time, search } = this.#controls;
    const query = {
      topic: this.#topic, search: search.value, backward: from.value === "",
      partition: partition.value ? Number(partition.value) : null,
      offset: offset.disabled ? null : offset.valueAsNumber,
      time: time.disabled ? null : new Date(time.value).getTime(),
    };
    // The address holds the question, so that a reload or a link asks it again.
    const given = Object.entries(this.#controls).filter(([, control]) => control.value && !control.disabled);
    history.replaceState(null, "", href("topic", this.#topic, Object.fromEntries(given.map(([name, control]) => [name, control.value]))));
    this.#query = query;
    this.#last = undefined;
    this.#scanned = 0;
    this.#list.replaceChildren();
    void (this.#tailing ? this.#tail() : this.#loadMore());
  }

  #begin() {
    this.#work.abort();
    this.#work = new AbortController();
    this.#working = true;
    this.#failure = "";
    this.#render();
    return this.#work.signal;
  }

  /** @param {AbortSignal} signal @param {object} more @returns {Promise<RecordPage | undefined>} undefined after a failure or a stop */
  async #ask(signal, more) {
    try {
      const page = await call("records", { ...this.#query, ...more }, signal);
      if (signal.aborted) return undefined;
      this.#failure = "";
      this.#scanned += page.scanned;
      return page;
    } catch (error) {
      if (!signal.aborted) this.#failure = messageOf(error);
      return undefined;
    }
  }

  async #loadMore() {
    const signal = this.#begin();
    for (let wanted = pageSize; wanted > 0; ) {
      const page = await this.#ask(signal, { limit: wanted, cursor: this.#last?.next });
      if (!page) break;
      this.#last = page;
      this.#list.append(...page.records.map((row) => recordLine(this.#topic, row)));
      while (this.#list.childElementCount > mostLines) this.#list.firstElementChild?.remove();
      wanted = page.left ? wanted - page.records.length : 0;
      this.#render();
    }
    if (!signal.aborted) this.#stop();
  }

  /** Asks again and again for the newest records above those that it has, so a busy topic costs no more than a quiet one. */
  async #tail() {
    const signal = this.#begin();
    /** @type {Cursor | undefined} */
    let floor;
    while (!signal.aborted) {
      const page = document.hidden || this.#reading ? undefined : await this.#ask(signal, { limit: floor ? tailSize : pageSize, floor });
      if (page) {
        const gap = floor && page.left > 0 ? [h("p", { class: "gap" }, `${plural(page.left, "record")} skipped to keep up`)] : [];
        this.#list.prepend(...page.records.map((row) => recordLine(this.#topic, row)), ...gap);
        this.#last = { ...(this.#last ?? page), unavailable: page.unavailable };
        while (this.#list.childElementCount > mostLines) {
          this.#list.lastElementChild?.remove();
          this.#last.left = 0; // the older page no longer joins up with the list
        }
        floor = { ...floor, ...page.began };
      }
      this.#render();
      await sleep(tailMs);
    }
  }

  #render() {
    const { backward, search } = this.#query;
    const lines = this.#list.querySelectorAll("details").length;
    const left = this.#last?.left ?? 0;
    const away = this.#last?.unavailable ?? [];
    const facts = [
      this.#tailing ? (this.#reading ? "Paused while a record is open" : "Waiting for new records") : this.#working && (search ? "Searching…" : "Loading…"),
      this.#last && `${count(lines)} shown`,
      this.#last && search && `${count(this.#scanned)} searched`,
      !this.#tailing && left > 0 && `${count(left)} ${backward ? "older" : "newer"}`,
    ];
    patch(this.#status, h("span", { class: "muted" }, facts.filter(Boolean).join(" · ")),
      away.length > 0 && h("span", { class: "warn" }, ` Left out, as they cannot be read now: partitions ${away.join(", ")}.`));
    this.#live.textContent = this.#tailing && this.#reading ? "Tail paused" : "Live tail";
    this.#status.ariaBusy = String(this.#working);
    this.#more.hidden = this.#tailing || !(this.#working || left > 0 || this.#failure);
    this.#more.textContent = this.#working ? "Stop" : this.#failure ? "Try again" : search ? "Search further" : backward ? "Show older" : "Show newer";
    const settled = lines === 0 && this.#last && (this.#tailing || left === 0);
    patch(this.#nothing, this.#failure ? h("p", { class: "note bad", role: "alert" }, visible(this.#failure)) : settled && (search
      ? empty("Nothing matches", "The search looks for this exact text, in either case, in keys, values and headers.")
      : empty("No records here", backward ? "Send one, or turn on the live tail and wait for one." : "Nothing lies at this position or after it.")));
  }
}

/** The arrow keys step through the list. @param {Event} event */
function moveFocus(event) {
  if (!(event instanceof KeyboardEvent && event.currentTarget instanceof Element)) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const lines = [...event.currentTarget.querySelectorAll("summary")];
  const at = lines.findIndex((line) => line === event.target);
  if (step && at >= 0) {
    event.preventDefault();
    lines[at + step]?.focus();
  }
}
