// The schema registry's subjects, and one subject with its versions.

import { call, messageOf, sleep } from "./api.js";
import { h, patch } from "./dom.js";
import { formatName, visible } from "./format.js";
import { badge, colouredJSON, empty, filteredView, href, link, table } from "./widgets.js";

/** @import {Subject} from "./api.js" */
/** @import {Store} from "./store.js" */
/** @import {View} from "./widgets.js" */

const pollMs = 3000;

/**
 * Asks the server again and again. Unlike the store, it does so only while a view needs the answer.
 * @template Reply
 */
class Poll {
  /** @type {Reply | undefined} */
  reply;
  #failure = "";
  #work = new AbortController();

  /** @param {string} path @param {object | undefined} body @param {() => void} onchange */
  async start(path, body, onchange) {
    const { signal } = this.#work;
    while (!signal.aborted) {
      try {
        if (!document.hidden) this.reply = await call(path, body, signal);
        this.#failure = "";
      } catch (error) {
        this.reply = undefined;
        this.#failure = messageOf(error);
      }
      onchange();
      await sleep(pollMs);
    }
  }

  stop = () => this.#work.abort();

  /** What to show while there is no reply. */
  get placeholder() {
    return this.#failure ? h("p", { class: "card note bad", role: "alert" }, visible(this.#failure)) : h("p", { class: "muted" }, "Loading…");
  }
}

/** @param {string} text */
export const schemaText = (text) => h("pre", { class: "schema" }, colouredJSON(text) ?? visible(text));

/** @param {Store} store @returns {View} */
export function subjectsView(store) {
  /** @type {Poll<string[]>} */
  const poll = new Poll();
  const view = filteredView("Schemas", (matches, filtered) => {
    const subjects = poll.reply?.filter(matches);
    if (!subjects) return poll.placeholder;
    if (subjects.length > 0) return subjectTable(store, subjects);
    return filtered ? empty("No subject matches") : empty("No schemas", "Register one: ", h("code", {}, "ottla schemas register TOPIC-value FILE"));
  });
  void poll.start("subjects", undefined, view.update);
  return { ...view, close: poll.stop };
}

/** @param {Store} store @param {string[]} subjects */
function subjectTable(store, subjects) {
  const topics = new Set(store.cluster?.topics.map((topic) => topic.name));
  /** @param {string} subject */
  function topicOf(subject) {
    const [, topic = "", part] = /^(.+)-(key|value)$/.exec(subject) ?? [];
    return topics.has(topic) ? [h("span", { class: "muted" }, `${part}s of `), link("topic", topic)] : "–";
  }
  return table(subjects, [
    { title: "Subject", cell: (subject) => link("subject", subject) },
    { title: "For", cell: topicOf },
  ]);
}

/** @param {string} name @param {number} version 0 for the newest @returns {View} */
export function subjectView(name, version) {
  const element = h("div", { class: "subject" });
  /** @type {Poll<Subject>} */
  const poll = new Poll();
  function draw() {
    const subject = poll.reply;
    patch(element,
      h("div", { class: "heading" }, h("h1", {}, visible(name)),
        subject && h("span", { class: "badges" }, badge(formatName(subject.shown.schemaType)), subject.compatibility && badge(`compatibility ${visible(subject.compatibility)}`))),
      subject ? versionDetails(name, subject) : poll.placeholder);
  }
  draw();
  void poll.start("subject", { subject: name, version }, draw);
  return { title: name, element, update: () => {}, close: poll.stop };
}

/** @param {string} name @param {Subject} subject */
function versionDetails(name, { versions, shown }) {
  /** @param {string} subject @param {number} version */
  const versionHref = (subject, version) => href("subject", subject, { version: String(version) });
  return [
    h("nav", { class: "tabs versions", "aria-label": "Versions" }, versions.toReversed().map((each) =>
      h("a", { href: versionHref(name, each), "aria-current": each === shown.version && "page", "data-key": each }, `Version ${each}`))),
    h("p", { class: "muted" }, `Records name this version as schema ${shown.id}.`),
    schemaText(shown.schema),
    ...(shown.references?.length ? [h("h2", {}, "References"), table(shown.references, [
      { title: "Name", class: "name", cell: (r) => h("code", {}, visible(r.name)) },
      { title: "Subject", cell: (r) => h("a", { class: "name", href: versionHref(r.subject, r.version) }, visible(r.subject)) },
      { title: "Version", class: "number", cell: (r) => String(r.version) },
    ])] : []),
  ];
}
