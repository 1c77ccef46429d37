// The list of topics, and one topic with its records, partitions and groups.

import { amended } from "./address.js";
import { h, patch } from "./dom.js";
import { atLeast, count, plural, sum, visible } from "./format.js";
import { openCreateForm } from "./forms.js";
import { topicGroupTable } from "./groups.js";
import { RecordBrowser } from "./records.js";
import { openSendForm } from "./send.js";
import { badge, empty, filteredView, link, sparkline, table } from "./widgets.js";

/** @import {Partition, Topic} from "./api.js" */
/** @import {Store} from "./store.js" */
/** @import {View} from "./widgets.js" */

/** Gaps from compaction and transaction markers count too. @param {Partition} p */
const held = (p) => (p.start < 0 || p.end < 0 ? 0 : p.end - p.start);

/** @param {Topic} topic */
const partial = (topic) => topic.partitions.some((p) => p.end < 0);

/** @param {Partition[]} partitions */
function health(partitions) {
  const offline = partitions.filter((p) => p.leader < 0).length;
  const behind = partitions.filter((p) => p.inSync.length < p.replicas.length).length;
  if (offline) return badge(`${count(offline)} offline`, "bad");
  return behind ? badge(`${count(behind)} under-replicated`, "warn") : badge("in sync", "good");
}

/** @param {Store} store @param {Topic} topic */
const rate = (store, topic) => count(store.rates.get(topic.name)?.at(-1)?.value ?? -1);

/** @param {Store} store @param {Topic[]} topics */
export function topicTable(store, topics) {
  if (topics.length === 0) {
    return store.cluster?.readOnly ? empty("No topics") : empty("No topics", h("button", { onclick: openCreateForm }, "New topic"), " or send a record: ", h("code", {}, "echo hello | ottla produce TOPIC"));
  }
  return table(topics, [
    { title: "Topic", cell: (t) => [link("topic", t.name), t.internal && " ", t.internal && badge("internal")] },
    { title: "Replicas", cell: (t) => health(t.partitions) },
    { title: "Partitions", class: "number wide", cell: (t) => count(t.partitions.length) },
    { title: "Records", class: "number", cell: (t) => atLeast(partial(t), count(sum(t.partitions.map(held)))) },
    { title: "Records/s", class: "number wide", cell: (t) => rate(store, t) },
    { title: "Trend", class: "trend wide", cell: (t) => sparkline(store.rates.get(t.name)) },
  ]);
}

/** @param {Store} store */
export function topicsView(store) {
  const create = h("button", { class: "primary", onclick: openCreateForm }, "New topic");
  return filteredView("Topics", (matches, filtered) => {
    create.hidden = store.cluster?.readOnly ?? true;
    const topics = store.cluster?.topics.filter((topic) => matches(topic.name)).sort((a, b) => Number(a.internal) - Number(b.internal));
    return topics && (filtered && topics.length === 0 ? empty("No topic matches") : topicTable(store, topics));
  }, create);
}

/** @param {Partition[]} partitions */
function partitionTable(partitions) {
  /** @param {Partition} p */
  const replicas = (p) => p.replicas.map((id) => (p.inSync.includes(id) ? badge(String(id), "good") : badge(`${id} out of sync`, "warn")));
  return table(partitions, [
    { title: "Partition", cell: (p) => count(p.id) },
    { title: "Leader", cell: (p) => (p.leader < 0 ? badge("none", "bad") : `Node ${p.leader}`) },
    { title: "Replicas", cell: (p) => h("span", { class: "badges" }, replicas(p)) },
    { title: "In sync", class: "number wide", cell: (p) => `${p.inSync.length} of ${p.replicas.length}` },
    { title: "First offset", class: "number wide", cell: (p) => count(p.start) },
    { title: "Next offset", class: "number", cell: (p) => count(p.end) },
  ]);
}

/** @param {Store} store @param {string} name @param {URLSearchParams} params @returns {View} */
export function topicView(store, name, params) {
  const tab = params.get("tab") ?? "records";
  const [head, body] = [h("div"), h("div")];
  /** @type {RecordBrowser | undefined} */
  let browser;

  function update() {
    const topic = store.cluster?.topics.find((t) => t.name === name);
    body.hidden = !topic;
    if (!topic) {
      patch(head, h("div", { class: "heading" }, h("h1", {}, visible(name))),
        store.cluster && empty("No such topic", "It may have been deleted, or you may lack the permission to see it."));
      return;
    }
    const send = () => openSendForm(topic, Boolean(store.cluster?.hasRegistry), () => browser?.recordSent());
    patch(head,
      h("div", { class: "heading" }, h("h1", {}, name), health(topic.partitions),
        !topic.internal && !store.cluster?.readOnly && h("button", { class: "primary", onclick: send }, "Send a record")),
      h("p", { class: "facts muted" },
        [plural(topic.partitions.length, "partition"), atLeast(partial(topic), plural(sum(topic.partitions.map(held)), "record")), `${rate(store, topic)} records/s`].join(" · "),
        sparkline(store.rates.get(name))),
      h("nav", { class: "tabs", "aria-label": "Topic" }, ["records", "partitions", "groups"].map((each) =>
        h("a", { href: amended({ tab: each }), "aria-current": each === tab && "page" }, each))));
    if (tab === "partitions") {
      patch(body, partitionTable(topic.partitions));
    } else if (tab === "groups") {
      patch(body, topicGroupTable(store, name));
    } else if (browser) {
      browser.update(topic, store.stale);
    } else {
      browser = new RecordBrowser(topic, params);
      body.append(browser.element);
    }
  }
  return { title: name, element: h("div", {}, head, body), update, close: () => browser?.close() };
}
