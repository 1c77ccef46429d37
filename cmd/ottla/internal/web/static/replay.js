// The form that sends one dead letter back.

import { call } from "./api.js";
import { h } from "./dom.js";
import { visible } from "./format.js";
import { openPreviewedForm } from "./preview.js";
import { field } from "./widgets.js";

/** @import {Row} from "./api.js" */
/** @typedef {{topic: string, group: string, to: string, last_error: string, progress: "passed" | "next" | "ahead"}} Letter */

const topicHeader = btoa("dead-letter-topic");

const progressNotes = {
  passed: h("p", { class: "warn" }, "An earlier replay has passed this letter, so it may be handled twice."),
  next: h("p", { class: "muted" }, "It is next in line, so a later replay will go on after it."),
  ahead: h("p", { class: "warn" }, "Earlier letters still wait, so this is not remembered: a replay of the whole topic will send it again."),
};

/** Returns false for a record that is no dead letter. @param {string} topic @param {string} topicId @param {Row} row */
export function replayButton(topic, topicId, { partition, offset, headers }) {
  return headers.some(({ key }) => key?.data === topicHeader) &&
    h("p", { class: "writes" }, h("button", { onclick: () => openReplayForm({ topic, topicId, partition, offset }) }, "Replay this dead letter"));
}

/** @param {{topic: string, topicId: string, partition: number, offset: number}} record */
function openReplayForm(record) {
  const retry = h("input", { name: "retry", placeholder: "none", autocomplete: "off" });
  openPreviewedForm(`Replay the dead letter at offset ${record.offset} of ${record.topic}-${record.partition}`, "Replay", [field("Retry topic of the group that failed", retry)], {
    async plan() {
      const request = { ...record, retryTopic: retry.value.trim() };
      /** @type {Letter} */
      const letter = await call("replay", request);
      return { request, letter };
    },
    show: ({ request, letter }) => [
      h("p", {}, `Group ${visible(letter.group)} gave up on this record of ${visible(letter.topic)}: `, h("code", {}, visible(letter.last_error))),
      h("p", {}, `It will go to ${visible(letter.to)}, where `, request.retryTopic ? "only that group gets it." : h("strong", {}, "every group gets it again.")),
      progressNotes[letter.progress].cloneNode(true),
    ],
    async apply({ request, letter }) {
      await call("replay", { ...request, previewed: letter.progress });
      return `Sent to ${visible(letter.to)}.`;
    },
  });
}
