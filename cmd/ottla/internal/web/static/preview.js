// A form that shows what it will do, and does only what it has shown.

import { messageOf } from "./api.js";
import { h, patch } from "./dom.js";
import { visible } from "./format.js";
import { openForm } from "./widgets.js";

/** @import {Child} from "./dom.js" */

// A preview is asked for once the typing has paused for this long.
const pauseMs = 250;

/**
 * @template Plan
 * @param {string} title
 * @param {string} verb
 * @param {Child[]} fields
 * @param {{plan: () => Promise<Plan>, show: (plan: Plan) => Child[], apply: (plan: Plan) => Promise<string>}} change
 */
export function openPreviewedForm(title, verb, fields, change) {
  const preview = h("div", { class: "preview", "aria-live": "polite" });
  /** What is on show, if it goes with the fields and has not been used. @type {Plan | undefined} */
  let shown;
  let refusal = "";
  let edits = 0;

  /** @param {number} delayMs */
  function refresh(delayMs) {
    const edit = ++edits;
    shown = undefined;
    refusal = "Nothing was changed, since there is no preview to go by.";
    patch(preview, h("p", { class: "muted" }, "Working out a preview…"));
    setTimeout(() => void load(edit), delayMs);
  }

  /** @param {number} edit */
  async function load(edit) {
    if (edit !== edits) return;
    try {
      const plan = await change.plan();
      if (edit !== edits) return;
      shown = plan;
      patch(preview, change.show(plan));
    } catch (error) {
      if (edit === edits) patch(preview, h("p", { class: "bad" }, visible(messageOf(error))));
    }
  }

  const inputs = h("div", { class: "row", onkeydown: ignoreEnter }, fields);
  inputs.addEventListener("input", () => refresh(pauseMs), { capture: true });
  openForm(title, verb, [fields.length > 0 && inputs, preview], async () => {
    const plan = shown;
    if (!plan) throw new Error(refusal);
    shown = undefined;
    refusal = "This has been done already.";
    return change.apply(plan).catch((error) => {
      refresh(0);
      throw error;
    });
  });
  refresh(0);
}

/** Enter at the end of some typing would agree to a preview that nobody has read. @param {Event} event */
function ignoreEnter(event) {
  if (event instanceof KeyboardEvent && event.key === "Enter" && event.target instanceof HTMLInputElement) event.preventDefault();
}
