// A group's members, of whatever type the group is.

import { h } from "./dom.js";
import { count, plural, visible } from "./format.js";
import { empty, table } from "./widgets.js";

/** @param {import("./api.js").Member[]} members @param {string} hint what to say if there are none */
export function memberSection(members, hint) {
  return [
    h("h2", {}, plural(members.length, "member")),
    members.length === 0 ? empty("Nobody is reading", hint) : table(members, [
      { title: "Client", class: "name", cell: (m) => visible(m.client) },
      { title: "Member id", class: "name wide", cell: (m) => h("code", {}, visible(m.member)) },
      { title: "Host", cell: (m) => h("code", {}, visible(m.host)) },
      { title: "Partitions", class: "number", cell: (m) => count(m.partitions) },
    ]),
  ];
}
