// Picks the view that the address names, and redraws it when the store changes.

import { address } from "./address.js";
import { clusterView } from "./cluster.js";
import { h, patch } from "./dom.js";
import { visible } from "./format.js";
import { groupView, groupsView } from "./groups.js";
import { Store } from "./store.js";
import { subjectView, subjectsView } from "./subjects.js";
import { topicView, topicsView } from "./topics.js";
import { badge } from "./widgets.js";

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const store = new Store();
/** @type {import("./widgets.js").View | undefined} */
let view;

/** @param {string} path @param {URLSearchParams} params */
function viewFor(path, params) {
  const name = params.get("name") ?? "";
  switch (path) {
    case "topics": return topicsView(store);
    case "topic": return topicView(store, name, params);
    case "groups": return groupsView(store);
    case "group": return groupView(store, name);
    case "subjects": return subjectsView(store);
    case "subject": return subjectView(name, Number(params.get("version")) || 0);
    default: return clusterView(store);
  }
}

function navigate() {
  const { path, params } = address();
  view?.close?.();
  document.querySelector("dialog")?.close();
  view = viewFor(path, params);
  for (const a of document.querySelectorAll(".top nav a")) {
    a.ariaCurrent = a.getAttribute("data-section") === path.replace(/s$/, "") ? "page" : null;
  }
  find("main").replaceChildren(view.element);
  redraw();
}

function redraw() {
  const { cluster, stale } = store;
  const troubles = [...new Set(store.troubles.values())].filter(Boolean);
  patch(find("#trouble"), troubles.map((text) => h("p", {}, visible(text))));
  const name = cluster && visible(cluster.name || (cluster.addrs[0] ?? ""));
  document.title = [view && visible(view.title), name, "Ottla"].filter(Boolean).join(" · ");
  patch(find("#cluster"), cluster && [
    h("strong", { title: visible(cluster.addrs.join(", ")) }, name),
    h("code", { class: "muted", title: "The cluster's id" }, visible(cluster.id)),
    cluster.readOnly && badge("read-only"),
  ]);
  patch(find("#status"), cluster?.user && h("span", { class: "user" }, visible(cluster.user)),
    h("span", { class: stale ? "dot bad" : "dot good" }, stale ? "Out of date" : cluster ? "Live" : "Connecting…"));
  find("[data-section=subject]").hidden = !cluster?.hasRegistry;
  find("main").classList.toggle("stale", stale);
  find("main").classList.toggle("read-only", cluster?.readOnly ?? true);
  view?.update();
}

addEventListener("hashchange", () => {
  navigate();
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("amended", redraw);
addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
store.onchange = redraw;
navigate();
store.start();
