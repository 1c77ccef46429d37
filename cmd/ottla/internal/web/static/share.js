// One share group. Its members finish records in any order, so it has no commit: a partition's
// start offset is that of its oldest unfinished record, and its lag counts only the unfinished ones.

import { h } from "./dom.js";
import { atLeast, count, duration } from "./format.js";
import { memberSection } from "./members.js";
import { openResetForm } from "./reset.js";
import { chart, empty, link, recordHref, table } from "./widgets.js";

/** @import {Group, GroupOffset} from "./api.js" */
/** @import {Store} from "./store.js" */
/** @import {WaitingRecords} from "./waiting.js" */

/** WaitingRecords takes the lag for the distance from the oldest record to the end. @param {GroupOffset} o */
const asDistance = (o) => (o.lag > 0 && o.committed >= 0 ? { ...o, lag: o.end - o.committed } : o);

/** @param {Store} store @param {Group} group @param {WaitingRecords} waiting */
export function shareDetails(store, group, waiting) {
  const distances = group.offsets.map(asDistance);
  void waiting.refresh({ ...group, offsets: distances });
  const ages = distances.map((o) => waiting.age(o));
  const oldest = ages.reduce((a, b) => Math.max(a, b), 0);
  return [
    chart("Lag", group.lag_partial ? "unfinished records or more" : "unfinished records", store.lags.get(group.group), "lag"),
    h("p", { class: "age" }, oldest > 0 && ["The oldest unfinished record is ", h("strong", {}, atLeast(ages.includes(-1), duration(oldest))), " old."]),
    ...memberSection(group.members, "A share group keeps its place until it is deleted."),
    h("h2", {}, "Partitions", group.offsets.length > 0 && h("button", { class: "writes", onclick: () => openResetForm(group) }, "Reset offsets")),
    group.offsets.length === 0 ? empty("Nothing has been read yet") : partitionTable(group.offsets, waiting),
  ];
}

/** There is no button to skip a record, since moving the start would deliver the finished ones again. @param {GroupOffset[]} offsets @param {WaitingRecords} waiting */
function partitionTable(offsets, waiting) {
  /** @param {GroupOffset} o */
  function oldestLink(o) {
    const offset = o.lag > 0 ? waiting.record(asDistance(o))?.offset ?? o.committed : -1;
    const label = `Open the oldest unfinished record of ${o.topic}-${o.partition}`;
    return offset < 0 ? "–" : h("a", { href: recordHref(o.topic, o.partition, offset), "aria-label": label }, count(offset));
  }
  return table(offsets, [
    { title: "Topic", cell: (o) => link("topic", o.topic) },
    { title: "Partition", class: "number", cell: (o) => count(o.partition) },
    { title: "Start offset", class: "number wide", cell: (o) => count(o.committed) },
    { title: "End", class: "number wide", cell: (o) => count(o.end) },
    { title: "Lag", class: "number", cell: (o) => count(o.lag) },
    { title: "Behind by", class: "number wide", cell: (o) => duration(waiting.age(asDistance(o))) },
    { title: "Oldest", class: "number", cell: oldestLink },
  ]);
}
