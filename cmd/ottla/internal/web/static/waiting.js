// The record that a group is to read next in each partition, which gives its lag in time.
// Each costs a fetch, so they are asked for only in the group's view, and only when a commit has moved.

import { call } from "./api.js";

/** @import {Group, GroupOffset} from "./api.js" */
/** @typedef {{topic: string, partition: number, offset: number, time: number}} Waiting its offset is -1 if nothing can be read */

const mostAsked = 100;
const pauseMs = 3000;

/** @param {{topic: string, partition: number}} place */
const nameOf = ({ topic, partition }) => `${topic}/${partition}`;

export class WaitingRecords {
  /** Each answer, with the question and when it came. @type {Map<string, {record: Waiting, asked: GroupOffset, at: number}>} */
  #known = new Map();
  #notBefore = 0;
  #onchange;

  /** @param {() => void} onchange */
  constructor(onchange) {
    this.#onchange = onchange;
  }

  /** Returns undefined unless what is known still holds. @param {GroupOffset} o */
  record(o) {
    const { record, asked } = this.#known.get(nameOf(o)) ?? {};
    // More records cannot change which comes first, unless there was none. Fewer mean another topic of that name.
    return record && asked?.committed === o.committed && (record.offset < 0 ? asked.end === o.end : record.offset >= o.end - o.lag && record.offset < o.end) ? record : undefined;
  }

  /** The age of the oldest unread record, in milliseconds, or -1 if it is not known. @param {GroupOffset} o */
  age(o) {
    const known = this.#known.get(nameOf(o));
    if (o.lag === 0 || known?.record.offset === -1) return 0;
    if (o.lag < 0 || !known || known.record.time < 0) return -1;
    // A group that has moved on since is shown as it was, and not as falling behind.
    return Math.max(0, (this.record(o) ? Date.now() : known.at) - known.record.time);
  }

  /** Asks about the partitions that lag most, among those of which nothing is known or that have changed. @param {Group} group */
  async refresh({ offsets }) {
    if (performance.now() < this.#notBefore) return;
    /** @param {GroupOffset} o */
    const lastAsked = (o) => this.#known.get(nameOf(o))?.at ?? 0;
    const wanted = offsets.filter((o) => o.lag > 0 && !this.record(o)).sort((a, b) => lastAsked(a) - lastAsked(b) || b.lag - a.lag).slice(0, mostAsked);
    if (wanted.length === 0) return;
    this.#notBefore = Infinity;
    /** @type {Waiting[]} */
    const records = await call("waiting", { commits: wanted.map(({ topic, partition, committed }) => ({ topic, partition, offset: committed })) })
      .catch(() => []); // The page says elsewhere that the cluster is away.
    const questions = new Map(wanted.map((o) => [nameOf(o), o]));
    for (const record of records) {
      const asked = questions.get(nameOf(record));
      if (asked) this.#known.set(nameOf(record), { record, asked, at: Date.now() });
    }
    this.#notBefore = performance.now() + pauseMs;
    this.#onchange();
  }
}
