// The record browser. The server does a bounded piece of work for each request
// and returns a cursor, so a long search is a loop here, which the user can stop.

import { amend } from "./address.js";
import { call, messageOf, sleep } from "./api.js";
import { h, patch } from "./dom.js";
import { count, plural, sum, visible } from "./format.js";
import { RecordLines } from "./lines.js";
import { QueryForm } from "./query.js";
import { empty } from "./widgets.js";

/** @import {Cursor, RecordPage, Topic} from "./api.js" */
/** @import {Query} from "./query.js" */

const pageSize = 50;
const tailSize = 200;
const tailMs = 500;

export class RecordBrowser {
  #topic;
  #form;
  #lines;
  #live = h("button", { type: "button", class: "live", "aria-pressed": "false", onclick: () => this.#toggleTail() }, "Live tail");
  #status = h("span", { role: "status" });
  #more = h("button", { onclick: () => (this.#state === "idle" ? void this.#loadMore() : this.#stop()) });
  #notice = h("p", { class: "notice warn", role: "status" });
  #nothing = h("div");
  #work = new AbortController();
  /** @type {"idle" | "loading" | "tailing"} */
  #state = "idle";
  #failure = "";
  #stale = false;
  /** What the lines on show were asked with. @type {Query | undefined} */
  #query;
  /** The page from which the list goes on. @type {RecordPage | undefined} */
  #last;
  /** The partitions that the first page lacked, so that the list has no place for their records. @type {number[]} */
  #missing = [];
  #scanned = 0;
  /** The topic's id and ends when the list was last compared with them. */
  #compared = "";

  /** @param {Topic} topic @param {URLSearchParams} params */
  constructor(topic, params) {
    this.#topic = topic.name;
    this.#lines = new RecordLines(topic.name, params);
    this.#form = new QueryForm(topic.partitions.length, params, () => this.#takeQuery(this.#state === "tailing"), this.#live);
    this.element = h("div", {}, this.#form.element, this.#notice, this.#lines.linked,
      h("div", { class: "card" },
        h("div", { class: "columns", "aria-hidden": "true" }, ["partition", "offset", "time", "key", "value"].map((name) => h("span", { class: name }, name))),
        this.#lines.list, this.#nothing),
      h("div", { class: "footer" }, this.#status, this.#more));
    this.#takeQuery(params.has("tail"));
  }

  close() {
    this.#work.abort();
  }

  recordSent() {
    if (this.#state !== "tailing" && this.#query?.backward) this.#restart(false);
  }

  /** Keeps the list true to what the cluster now says of its topic. @param {Topic} topic @param {boolean} stale */
  update(topic, stale) {
    this.#stale = stale;
    this.#form.setPartitions(topic.partitions.length);
    const seen = [topic.id, ...topic.partitions.map((p) => p.end)].join();
    if (this.#last && this.#state !== "loading" && seen !== this.#compared) {
      this.#compared = seen;
      this.#compare(topic, this.#last);
    }
    this.#render();
  }

  /** @param {Topic} topic @param {RecordPage} last */
  #compare(topic, last) {
    const asked = topic.partitions.filter((p) => p.id === (this.#query?.partition ?? p.id));
    const added = sum(asked.map((p) => Math.max(0, p.end - Math.max(p.start, last.next[p.id] ?? 0))));
    if (topic.id !== last.topicId) {
      this.#restartForNewTopic();
    } else if (this.#state === "tailing" || this.#lines.anyOpen) {
      this.#compared = ""; // The tail sees for itself, and an open record is not to be disturbed.
    } else if (asked.some((p) => p.end >= 0 && [...this.#missing, ...last.unavailable].includes(p.id))) {
      this.#restart(false);
    } else if (added === 0 || last.left > 0) {
      return;
    } else if (this.#query?.backward) {
      if (this.#lines.length === 0 && !this.#query.search) this.#restart(false);
    } else if (this.#lines.length < pageSize) {
      void this.#loadMore(pageSize - this.#lines.length);
    } else {
      last.left = added;
    }
  }

  #toggleTail() {
    if (this.#state === "tailing") {
      this.#stop();
    } else {
      this.#form.startAtNewest();
      this.#takeQuery(true);
    }
  }

  /** @param {boolean} tail */
  #takeQuery(tail) {
    this.#query = this.#form.take();
    this.#notice.textContent = "";
    this.#restart(tail && Boolean(this.#query?.backward));
  }

  /** @param {boolean} tail */
  #restart(tail) {
    this.#last = undefined;
    this.#scanned = 0;
    this.#failure = "";
    this.#lines.clear();
    if (this.#query) void (tail ? this.#tail() : this.#loadMore());
    else this.#stop();
  }

  #restartForNewTopic() {
    this.#notice.textContent = "The topic was deleted, and another has its name now. These are the new topic's records.";
    this.#restart(this.#state === "tailing");
  }

  /** Ends the work that is going on. @param {"idle" | "loading" | "tailing"} state */
  #enter(state) {
    this.#work.abort();
    this.#work = new AbortController();
    this.#state = state;
    amend({ tail: state === "tailing" ? "on" : "" });
    this.#render();
    return this.#work.signal;
  }

  #stop() {
    this.#enter("idle");
  }

  /**
   * Asks for a page that goes with the lines on show. If the answer cannot, the list begins again.
   * @param {AbortSignal} signal
   * @param {{limit: number, cursor?: Cursor, floor?: Cursor}} more
   * @returns {Promise<RecordPage | undefined>} undefined after a failure, a stop or a new beginning
   */
  async #ask(signal, more) {
    /** @type {RecordPage} */
    let page;
    try {
      page = await call("records", { topic: this.#topic, ...this.#query, ...more }, signal);
    } catch (error) {
      if (!signal.aborted) this.#failure = messageOf(error);
      return undefined;
    }
    if (signal.aborted) return undefined;
    this.#failure = "";
    this.#scanned += page.scanned;
    if (page.warning) this.#notice.textContent = visible(page.warning);
    const shrunk = Object.entries(page.began).some(([partition, end]) => end < (more.floor?.[partition] ?? 0));
    if (!this.#last) {
      this.#missing = page.unavailable;
    } else if (page.topicId !== this.#last.topicId) {
      this.#restartForNewTopic();
    } else if (shrunk || this.#missing.some((partition) => partition in page.began)) {
      this.#restart(this.#state === "tailing");
    }
    return signal.aborted ? undefined : page;
  }

  async #loadMore(wanted = pageSize) {
    this.#failure = "";
    const signal = this.#enter("loading");
    while (wanted > 0) {
      const page = await this.#ask(signal, { limit: wanted, cursor: this.#last?.next });
      if (!page) break;
      this.#last = page;
      this.#lines.append(page);
      wanted = page.left ? wanted - page.records.length : 0;
      this.#render();
    }
    if (!signal.aborted) this.#stop();
  }

  /** Asks again and again for the newest records above those that it has, so a busy topic costs no more than a quiet one. */
  async #tail() {
    const signal = this.#enter("tailing");
    /** @type {Cursor | undefined} */
    let floor;
    while (!signal.aborted) {
      // The tail waits while a record is open, or it would push that out of the list.
      const page = document.hidden || this.#lines.anyOpen ? undefined : await this.#ask(signal, { limit: floor ? tailSize : pageSize, floor });
      if (page) {
        this.#last = { ...(this.#last ?? page), unavailable: page.unavailable };
        const dropped = this.#lines.prepend(page, gapAfter(page, Boolean(this.#query?.search)));
        if (dropped) this.#last.left = 0; // The older page no longer joins up with the list.
        floor = { ...floor, ...page.began };
      }
      this.#render();
      await sleep(tailMs);
    }
  }

  #activity() {
    if (this.#state === "idle") return "";
    if (this.#stale) return "Waiting for the broker";
    if (this.#state === "loading") return this.#query?.search ? "Searching…" : "Loading…";
    return this.#lines.anyOpen ? "Paused while a record is open" : "Waiting for new records";
  }

  #render() {
    const { backward = true, search = "" } = this.#query ?? {};
    const tailing = this.#state === "tailing";
    const loading = this.#state === "loading";
    const left = this.#last?.left ?? 0;
    const away = this.#last?.unavailable ?? [];
    const facts = [
      this.#activity(),
      this.#last && `${count(this.#lines.length)} shown`,
      this.#last && search && `${count(this.#scanned)} searched`,
      !tailing && left > 0 && `${count(left)} ${backward ? "older" : "newer"}`,
    ];
    patch(this.#status, h("span", { class: "muted" }, facts.filter(Boolean).join(" · ")),
      away.length > 0 && h("span", { class: "warn" }, ` Left out while offline: ${partitions(away)}.`));
    this.#status.ariaBusy = String(this.#state !== "idle");
    this.#live.ariaPressed = String(tailing);
    patch(this.#live, tailing && (this.#lines.anyOpen || this.#stale) ? "Tail paused" : "Live tail");
    this.#more.hidden = tailing || !(loading || left > 0 || this.#failure);
    patch(this.#more, loading ? "Stop" : this.#failure ? "Try again" : search ? "Search further" : backward ? "Show older" : "Show newer");
    patch(this.#nothing, this.#failure ? h("p", { class: "note bad", role: "alert" }, visible(this.#failure)) : this.#whyEmpty());
  }

  #whyEmpty() {
    if (!this.#query) return empty("Where to start?", "Give the offset or the time, and press Show.");
    if (!this.#last || this.#lines.length > 0 || (this.#state !== "tailing" && this.#last.left > 0)) return false;
    const { unavailable, began } = this.#last;
    if (unavailable.length > 0) {
      const others = Object.keys(began).length > 0 ? " The others have nothing to show." : "";
      return empty(`Offline: ${partitions(unavailable)}`, `Records there cannot be read until a leader is back.${others}`);
    }
    if (this.#query.search) return empty("Nothing matches", "The search looks for this text, in either case, in keys, values and headers.");
    return empty("No records here", this.#query.backward ? "Send one, and it will appear." : "Nothing lies at this position or after it yet.");
  }
}

/** @param {number[]} numbers */
const partitions = (numbers) => `${numbers.length > 1 ? "partitions" : "partition"} ${numbers.join(", ")}`;

/** Says what the tail passed over below a page, if anything. @param {RecordPage} page @param {boolean} searching */
function gapAfter({ skipped, unsearched }, searching) {
  const parts = [
    skipped > 0 && `${plural(skipped, searching ? "matching record" : "record")} skipped`,
    unsearched > 0 && `${plural(unsearched, "record")} not searched`,
  ].filter(Boolean);
  return parts.length > 0 ? `${parts.join(" and ")} to keep up` : "";
}
