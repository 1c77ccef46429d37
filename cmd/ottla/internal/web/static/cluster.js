// The first view: charts, the nodes with the partitions that each leads, topics and groups.

import { call, messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { count, plural, visible } from "./format.js";
import { groupTable } from "./groups.js";
import { topicTable } from "./topics.js";
import { badge, chart, href } from "./widgets.js";

/** @import {Cluster, ClusterNode} from "./api.js" */
/** @import {Store} from "./store.js" */

const mostChips = 24;
const mostListed = 10;
const highlightMs = 6000;

/** @param {Store} store @returns {import("./widgets.js").View} */
export function clusterView(store) {
  const element = h("div");
  /** The node that was told to change, until the cluster shows it. @type {ClusterNode | undefined} */
  let changing;
  let failure = "";

  /** @param {ClusterNode} node */
  async function toggle(node) {
    changing = node;
    failure = "";
    update();
    try {
      await call(node.running ? "stop-node" : "start-node", { id: node.id });
    } catch (error) {
      failure = messageOf(error);
      changing = undefined;
    }
    update();
  }

  /** @param {Cluster} cluster @param {ClusterNode} node */
  function button(cluster, node) {
    const last = node.running && cluster.nodes.filter((other) => other.local && other.running).length === 1;
    const refusal = !cluster.mayControl ? "This needs the Alter permission on the cluster" : last && "The last running node cannot be stopped";
    const [verb, doing] = node.running ? ["Stop", "Stopping…"] : ["Start", "Starting…"];
    // Not the disabled attribute, which would take the keyboard's focus away.
    const off = Boolean(refusal || changing);
    return h("button", {
      "aria-label": `${verb} node ${node.id}`, "aria-disabled": off && "true", title: refusal,
      onclick: () => off || void toggle(node),
    }, changing?.id === node.id ? doing : verb);
  }

  function update() {
    const { cluster, groups } = store;
    if (!cluster) return;
    if (cluster.nodes.some((node) => node.id === changing?.id && node.running !== changing.running)) changing = undefined;
    const topics = cluster.topics.filter((topic) => !topic.internal);
    const controllable = cluster.nodes.filter((node) => node.local).length > 1;
    patch(element,
      h("div", { class: "heading" }, h("h1", {}, "Cluster"), h("code", { class: "muted" }, cluster.id)),
      h("div", { class: "grid" },
        chart("Throughput", "records/s", store.rates.get("")),
        chart("Lag of all groups", store.totalLagPartial ? "records or more" : "records", store.totalLag, "lag")),
      h("h2", {}, "Nodes"),
      h("p", { class: "bad", role: "alert" }, visible(failure)),
      h("div", { class: "grid" }, cluster.nodes.map((node) =>
        nodeCard(store, cluster, node, controllable && node.local && button(cluster, node)))),
      sectionHeading("Topics", topics.length), topicTable(store, topics.slice(0, mostListed)),
      groups && [sectionHeading("Groups", groups.length), groupTable(store, groups.slice(0, mostListed))]);
  }
  return { title: "Cluster", element, update };
}

/** @param {string} title @param {number} total */
function sectionHeading(title, total) {
  return h("h2", {}, title, total > mostListed && h("a", { class: "small", href: `#/${title.toLowerCase()}` }, `All ${count(total)}`));
}

/** @param {Store} store @param {Cluster} cluster @param {ClusterNode} node @param {HTMLElement | false} button */
function nodeCard(store, cluster, node, button) {
  const held = cluster.topics.filter((topic) => !topic.internal).flatMap((topic) =>
    topic.partitions.filter((p) => p.replicas.includes(node.id)).map((p) => ({ topic: topic.name, ...p })));
  const led = held.filter((p) => p.leader === node.id);
  const chips = led.slice(0, mostChips).map((p) => {
    const moved = performance.now() - (store.moved.get(`${p.topic}/${p.id}`) ?? -Infinity) < highlightMs;
    return h("a", { class: moved ? "chip moved" : "chip", href: href("topic", p.topic, { tab: "partitions" }), tabindex: -1 }, `${p.topic}-${p.id}`);
  });
  return h("section", { class: node.running ? "card node" : "card node stopped", "aria-label": `Node ${node.id}`, "data-key": node.id },
    h("header", {},
      h("h3", {}, `Node ${node.id}`),
      h("span", { class: "badges" }, node.running ? badge("running", "good") : badge("stopped", "bad"), node.controller && badge("controller")),
      button),
    h("p", { class: "muted small" }, h("code", {}, visible(node.addr)), ` · leads ${count(led.length)} of ${plural(held.length, "replica")}`),
    h("div", { class: "chips" }, chips, led.length > mostChips && h("span", { class: "muted small" }, `and ${count(led.length - mostChips)} more`)));
}
