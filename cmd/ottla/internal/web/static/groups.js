// The list of groups, and one group with its members and offsets.

import { h, patch } from "./dom.js";
import { atLeast, count, duration, visible } from "./format.js";
import { memberSection } from "./members.js";
import { openResetForm, openSkipForm } from "./reset.js";
import { shareDetails } from "./share.js";
import { WaitingRecords } from "./waiting.js";
import { badge, chart, empty, filteredView, link, recordHref, sparkline, table } from "./widgets.js";

/** @import {Group, GroupOffset} from "./api.js" */
/** @import {Store} from "./store.js" */
/** @import {View} from "./widgets.js" */

/** @param {Group} group */
function stateBadge({ state }) {
  return badge(state, state === "Stable" ? "good" : state === "Empty" ? "" : "warn");
}

/** @param {Group} group */
const nameCell = ({ group, type }) => [link("group", group), type === "share" && " ", type === "share" && badge("share")];

/** @param {Store} store @param {Group[]} groups */
export function groupTable(store, groups) {
  if (groups.length === 0) {
    return empty("No groups", "One appears when a consumer joins it: ", h("code", {}, "ottla consume TOPIC --group NAME"));
  }
  return table(groups, [
    { title: "Group", cell: nameCell },
    { title: "State", cell: stateBadge },
    { title: "Members", class: "number wide", cell: (g) => count(g.members.length) },
    { title: "Topics", class: "number wide", cell: (g) => count(new Set(g.offsets.map((o) => o.topic)).size) },
    { title: "Lag", class: "number", cell: (g) => atLeast(g.lag_partial, count(g.lag)) },
    { title: "Trend", class: "trend lag wide", cell: (g) => sparkline(store.lags.get(g.group)) },
  ]);
}

/** The groups that read a topic, with their lag in that topic alone. @param {Store} store @param {string} topic */
export function topicGroupTable(store, topic) {
  const groups = store.groups?.filter((g) => g.offsets.some((o) => o.topic === topic));
  if (groups?.length === 0) {
    return empty("No group reads this topic", "One appears when a consumer joins it: ", h("code", {}, `ottla consume ${topic} --group NAME`));
  }
  /** @param {Group} g */
  const lags = (g) => store.topicLags.get(`${topic}/${g.group}`);
  /** @param {Group} g */
  const partial = (g) => g.offsets.some((o) => o.topic === topic && o.lag < 0);
  return groups && table(groups, [
    { title: "Group", cell: nameCell },
    { title: "State", cell: stateBadge },
    { title: "Members", class: "number wide", cell: (g) => count(g.members.length) },
    { title: "Lag in this topic", class: "number", cell: (g) => atLeast(partial(g), count(lags(g)?.at(-1)?.value ?? -1)) },
    { title: "Trend", class: "trend lag wide", cell: (g) => sparkline(lags(g)) },
  ]);
}

/** @param {Store} store */
export function groupsView(store) {
  return filteredView("Groups", (matches, filtered) => {
    const groups = store.groups?.filter(({ group }) => matches(group));
    return groups && (filtered && groups.length === 0 ? empty("No group matches") : groupTable(store, groups));
  });
}

/** @param {Store} store @param {string} name @returns {View} */
export function groupView(store, name) {
  const element = h("div");
  const waiting = new WaitingRecords(update);
  function update() {
    const group = store.groups?.find((g) => g.group === name);
    const show = group?.type === "share" ? shareDetails : details;
    patch(element,
      h("div", { class: "heading" }, h("h1", {}, visible(name)), group && h("span", { class: "badges" }, stateBadge(group), group.type && badge(visible(group.type)))),
      group ? show(store, group, waiting) : store.groups && empty("No such group", "It may have been deleted, or you may lack the permission to see it."));
  }
  return { title: name, element, update };
}

/** @param {Store} store @param {Group} group @param {WaitingRecords} waiting */
function details(store, group, waiting) {
  void waiting.refresh(group);
  const ages = group.offsets.map((o) => waiting.age(o));
  const oldest = ages.reduce((a, b) => Math.max(a, b), 0);
  return [
    chart("Lag", group.lag_partial ? "records or more" : "records", store.lags.get(group.group), "lag"),
    h("p", { class: "age" }, oldest > 0 && ["The oldest unread record is ", h("strong", {}, atLeast(ages.includes(-1), duration(oldest))), " old."]),
    ...memberSection(group.members, "The group keeps its offsets until they expire."),
    h("h2", {}, "Offsets", group.offsets.length > 0 && h("button", { class: "writes", onclick: () => openResetForm(group) }, "Reset offsets")),
    group.offsets.length === 0 ? empty("Nothing is assigned or committed") : offsetTable(group, waiting),
  ];
}

/** @param {Group} group @param {WaitingRecords} waiting */
function offsetTable(group, waiting) {
  const clients = new Map(group.members.map(({ member, client }) => [member, client || member]));
  /** Until the record itself is known, the link goes to where the lag begins. @param {GroupOffset} o */
  const next = (o) => (o.lag > 0 ? waiting.record(o)?.offset ?? o.end - o.lag : -1);
  /** @param {GroupOffset} o */
  const recordLink = (o) => h("a", { href: recordHref(o.topic, o.partition, next(o)), "aria-label": `Open the next record of ${o.topic}-${o.partition}` }, count(next(o)));
  /** @param {GroupOffset} o */
  const skipButton = (o) => h("button", { onclick: () => openSkipForm(group.group, o, next(o)), "aria-label": `Skip the next record of ${o.topic}-${o.partition}` }, "Skip");
  return table(group.offsets, [
    { title: "Topic", cell: (o) => link("topic", o.topic) },
    { title: "Partition", class: "number", cell: (o) => count(o.partition) },
    { title: "Committed", class: "number wide", cell: (o) => count(o.committed) },
    { title: "End", class: "number wide", cell: (o) => count(o.end) },
    { title: "Lag", class: "number", cell: (o) => count(o.lag) },
    { title: "Behind by", class: "number", cell: (o) => duration(waiting.age(o)) },
    { title: "Next record", class: "number", cell: (o) => (next(o) < 0 ? "–" : recordLink(o)) },
    { title: "Read by", class: "name wide", cell: (o) => visible(clients.get(o.member) ?? "–") },
    { title: "Change", class: "writes", cell: (o) => (waiting.record(o)?.offset ?? -1) >= 0 && o.lag > 0 && skipButton(o) },
  ]);
}
