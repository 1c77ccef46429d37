// The lines of records on show, and the one among them that is open, which the address names.

import { amend } from "./address.js";
import { messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { visible } from "./format.js";
import { fetchRecord, recordLine, recordName } from "./record.js";

/** @import {RecordPage} from "./api.js" */

const mostLines = 1000;

export class RecordLines {
  list = h("div", { class: "records", onkeydown: moveFocus });
  /** Holds the record that the address names, if the list does not. */
  linked = h("div", { class: "linked" });
  #topic;
  #topicId = "";
  /** The record to open with the next page. @type {{partition: number, offset: number, topicId: string} | undefined} */
  #wanted;
  /** The record that had the focus when the list was cleared. */
  #focused = "";

  /** @param {string} topic @param {URLSearchParams} params */
  constructor(topic, params) {
    this.#topic = topic;
    const [, partition, offset] = /^(\d+)-(\d+)$/.exec(params.get("record") ?? "") ?? [];
    if (offset) this.#wanted = { partition: Number(partition), offset: Number(offset), topicId: params.get("id") ?? "" };
    for (const element of [this.list, this.linked]) element.addEventListener("toggle", (event) => this.#toggled(event), { capture: true });
  }

  get length() {
    return this.list.querySelectorAll("details").length;
  }

  get anyOpen() {
    return this.list.querySelector("details[open]") !== null;
  }

  clear() {
    this.#focused = this.list.querySelector("details:focus-within")?.getAttribute("data-record") ?? "";
    this.list.replaceChildren();
    this.linked.replaceChildren();
    if (!this.#wanted) amend({ record: "", id: "" });
  }

  /** @param {RecordPage} page */
  append(page) {
    this.list.append(...this.#linesOf(page));
    this.#settle("firstElementChild");
  }

  /** @param {RecordPage} page @param {string} gap what lies between it and the older lines @returns {boolean} whether old lines made way */
  prepend(page, gap) {
    this.list.prepend(...this.#linesOf(page), ...(gap ? [h("p", { class: "gap" }, gap)] : []));
    return this.#settle("lastElementChild");
  }

  /** @param {RecordPage} page */
  #linesOf({ topicId, records }) {
    this.#topicId = topicId;
    return records.map((row) => recordLine(this.#topic, topicId, row));
  }

  /** @param {"firstElementChild" | "lastElementChild"} end where lines make way */
  #settle(end) {
    const hadFocus = this.list.contains(document.activeElement);
    const full = this.list.childElementCount > mostLines;
    while (this.list.childElementCount > mostLines) this.list[end]?.remove();
    const heir = hadFocus && !this.list.contains(document.activeElement) ? this.list[end] : this.#line(this.#focused);
    if (document.activeElement === document.body) heir?.querySelector("summary")?.focus({ preventScroll: true });
    this.#focused = "";
    void this.#openWanted();
    return full;
  }

  /** @param {string} name */
  #line(name) {
    return /** @type {HTMLDetailsElement | null} */ (this.list.querySelector(`details[data-record="${name}"]`));
  }

  async #openWanted() {
    const wanted = this.#wanted;
    if (!wanted) return;
    this.#wanted = undefined;
    const topicId = wanted.topicId || this.#topicId;
    const listed = topicId === this.#topicId && this.#line(recordName(wanted));
    if (listed) {
      listed.open = true;
      listed.scrollIntoView({ block: "center" });
      return;
    }
    const card = h("div", { class: "card" }, h("p", { class: "note muted" }, "Loading…"));
    this.linked.replaceChildren(h("p", { class: "label" }, `Partition ${wanted.partition}, offset ${wanted.offset}`), card);
    try {
      const line = recordLine(this.#topic, topicId, await fetchRecord(this.#topic, topicId, wanted));
      card.replaceChildren(line);
      line.open = true;
    } catch (error) {
      patch(card, h("p", { class: "note bad", role: "alert" }, visible(messageOf(error))));
    }
  }

  /** The address names the record that was opened last, with its topic's id. @param {Event} event */
  #toggled({ target }) {
    if (!(target instanceof HTMLDetailsElement && target.isConnected)) return;
    const open = target.open ? target : (this.linked.querySelector("details[open]") ?? this.list.querySelector("details[open]"));
    amend({ record: open?.getAttribute("data-record") ?? "", id: open ? this.#topicId : "" });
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
