// The forms that move a group's offsets: to a position, or past one record.

import { call } from "./api.js";
import { h } from "./dom.js";
import { count, plural, sum, visible, zone } from "./format.js";
import { openPreviewedForm } from "./preview.js";
import { field, select, table } from "./widgets.js";

/** @import {Group, GroupOffset} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @typedef {{topic: string, partition: number, committed: number, new_offset: number, new_lag: number}} Move */
/** @typedef {{group: string, topics: string[], partitions: number[], to?: string, shift?: number}} Reset */

/**
 * @param {string} title @param {string} verb @param {Child[]} fields @param {() => Reset} describe
 * @param {(moves: Move[]) => string} foresee says what the moves mean, or throws if they must not be offered
 */
function openMoveForm(title, verb, fields, describe, foresee) {
  openPreviewedForm(title, verb, fields, {
    async plan() {
      const reset = describe();
      /** @type {{moves: Move[], obstacle: string}} */
      const reply = await call("reset", reset);
      return { reset, ...reply, outlook: foresee(reply.moves) };
    },
    show: ({ moves, obstacle, outlook }) => [moveTable(moves), h("p", {}, outlook), obstacle && h("p", { class: "warn" }, `Not now: ${visible(obstacle)}.`)],
    async apply({ reset, moves }) {
      await call("reset", { ...reset, previewed: moves });
      return `Set the offset in ${plural(moves.length, "partition")}.`;
    },
  });
}

/** @param {Move[]} moves */
function moveTable(moves) {
  return table(moves, [
    { title: "Partition", class: "name", cell: (m) => `${m.topic}-${m.partition}` },
    { title: "Committed", class: "number", cell: (m) => count(m.committed) },
    { title: "New offset", class: "number", cell: (m) => count(m.new_offset) },
    { title: "New lag", class: "number wide", cell: (m) => count(m.new_lag) },
  ]);
}

/** @param {Move[]} moves */
function consequence(moves) {
  const steps = moves.filter((m) => m.committed >= 0).map((m) => m.new_offset - m.committed);
  const skipped = sum(steps.filter((step) => step > 0));
  const repeated = -sum(steps.filter((step) => step < 0));
  const fresh = moves.length - steps.length;
  const parts = [
    skipped > 0 && `skip ${plural(skipped, "offset")}`,
    repeated > 0 && `read ${plural(repeated, "offset")} again`,
    fresh > 0 && `read nothing before the new offset in ${plural(fresh, "partition")} where it has no commit yet`,
  ].filter(Boolean);
  return parts.length > 0 ? `The group will ${parts.join(", and ")}.` : "No commit moves.";
}

const shareConsequence = () => "The group will be delivered every record from the new offsets on, also those that it has finished, and none before them.";

/** @param {Group} group */
export function openResetForm({ group, type, offsets }) {
  const names = [...new Set(offsets.map((o) => o.topic))];
  const topic = select("topic", [["", "All"], ...names.map((name) => /** @type {[string, string]} */ ([name, name]))]);
  const partition = h("input", { name: "partition", type: "number", min: 0, placeholder: "all" });
  const to = select("to", [["start", "The oldest record"], ["end", "The end"], ["time", "A time"], ["offset", "An offset"], ["shift", "So many further"]]);
  const time = h("input", { name: "time", type: "datetime-local", step: 1, disabled: true });
  const number = h("input", { name: "number", type: "number", disabled: true });
  to.onchange = () => {
    time.disabled = to.value !== "time";
    number.disabled = to.value !== "offset" && to.value !== "shift";
  };
  function position() {
    if (!time.disabled) {
      if (!time.value) throw new Error("Give the date and the time.");
      return { to: new Date(time.value).toISOString() };
    }
    if (number.disabled) return { to: to.value };
    const n = number.valueAsNumber;
    if (!Number.isSafeInteger(n) || (n < 0 && to.value === "offset")) throw new Error(to.value === "shift" ? "Give a whole number; one below zero goes back." : "Give an offset of 0 or more.");
    return to.value === "shift" ? { shift: n } : { to: `0${n}` }; // The zero keeps a long offset from being read as a time.
  }
  const fields = [field("Topic", topic), field("Partition", partition), field("Move to", to), field(`Time, in ${zone(new Date())}`, time), field("Number", number)];
  openMoveForm(`Reset the offsets of ${visible(group)}`, "Reset", fields, () => {
    if (!partition.validity.valid) throw new Error("Give a partition's number, or none for all.");
    return { group, topics: topic.value ? [topic.value] : [], partitions: partition.value ? [partition.valueAsNumber] : [], ...position() };
  }, type === "share" ? shareConsequence : consequence);
}

/** @param {string} group @param {GroupOffset} where @param {number} offset that of the record to pass over */
export function openSkipForm(group, { topic, partition, committed }, offset) {
  const describe = () => ({ group, topics: [topic], partitions: [partition], to: `0${offset + 1}` });
  openMoveForm(`Skip the record at offset ${offset} of ${topic}-${partition}`, "Skip", [], describe, (moves) => {
    // From another commit, the same move would pass over more than this record, or go back.
    if (moves[0].committed !== committed) throw new Error("The group's commit has moved, so this may no longer be its next record. Close this and look again.");
    return consequence(moves);
  });
}
