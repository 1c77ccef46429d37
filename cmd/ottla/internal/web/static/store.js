// What the page knows of the cluster, kept fresh by polling, and the recent past for the charts.

import { NoAnswer, call, messageOf, sentence, sleep } from "./api.js";
import { sum } from "./format.js";

/** @import {Cluster, Group, Groups} from "./api.js" */
/** @typedef {{at: number, value: number}} Point */

const pollMs = 1000;
// A reply may wait five seconds for a node that is away. After this long, what is on show no longer counts as live.
const overdueMs = 7000;
export const historyMs = 120_000;

export class Store {
  /** @type {Cluster | undefined} */
  cluster;
  /** @type {Group[] | undefined} */
  groups;
  /** What is wrong, by the path that said so. @type {Map<string, string>} */
  troubles = new Map();
  /** Records a second by topic; "" has all but the internal ones. @type {Map<string, Point[]>} */
  rates = new Map();
  /** Lag by group. @type {Map<string, Point[]>} */
  lags = new Map();
  /** Lag by TOPIC/GROUP. @type {Map<string, Point[]>} */
  topicLags = new Map();
  /** @type {Point[]} */
  totalLag = [];
  /** Whether the latest total lacks a group or a partition. */
  totalLagPartial = false;
  /** When each partition, as TOPIC/ID, last changed its leader. @type {Map<string, number>} */
  moved = new Map();
  stale = false;
  onchange = () => {};
  #clusterAt = 0;
  /** The last end that was known of each partition. @type {Map<string, number>} */
  #ends = new Map();

  /** The two are polled apart, so that a coordinator that is away does not hold up the nodes. */
  start() {
    void this.#poll("cluster", (cluster) => this.#takeCluster(cluster));
    void this.#poll("groups", (groups) => this.#takeGroups(groups));
  }

  /** @param {string} path @param {(reply: any) => void} take */
  async #poll(path, take) {
    for (;;) {
      const began = performance.now();
      const overdue = setTimeout(() => this.#report(path, "failed", new NoAnswer().message), overdueMs);
      try {
        const reply = await call(path);
        take(reply);
        this.#report(path, "answered", sentence(reply.warning));
      } catch (error) {
        this.#report(path, "failed", messageOf(error));
      }
      clearTimeout(overdue);
      // A large cluster is asked less often, and a hidden tab asks nothing.
      await sleep(Math.min(Math.max(pollMs, 3 * (performance.now() - began)), 5 * pollMs));
      while (document.hidden) await sleep(pollMs);
    }
  }

  /** @param {string} path @param {"answered" | "failed"} outcome @param {string} trouble */
  #report(path, outcome, trouble) {
    this.troubles.set(path, trouble);
    if (path === "cluster") this.stale = outcome === "failed";
    this.onchange();
  }

  /** @param {Cluster} cluster */
  #takeCluster(cluster) {
    const now = performance.now();
    const before = new Map(this.cluster?.topics.map((topic) => [topic.name, topic.partitions]));
    const rates = new Map([["", 0]]);
    const ends = new Map();
    for (const topic of cluster.topics) {
      let added = 0;
      topic.partitions.forEach((partition, i) => {
        const old = before.get(topic.name)?.[i];
        const key = `${topic.name}/${partition.id}`;
        const lastEnd = this.#ends.get(key) ?? -1;
        if (lastEnd >= 0 && partition.end > lastEnd) added += partition.end - lastEnd;
        ends.set(key, partition.end < 0 ? lastEnd : partition.end);
        if (old && old.leader !== partition.leader) this.moved.set(key, now);
      });
      const rate = (1000 * added) / (now - this.#clusterAt);
      rates.set(topic.name, rate);
      if (!topic.internal) rates.set("", rate + (rates.get("") ?? 0));
    }
    if (this.cluster) this.rates = extendAll(this.rates, rates);
    this.cluster = cluster;
    this.#clusterAt = now;
    this.#ends = ends;
  }

  /** @param {Groups} reply */
  #takeGroups({ groups, warning }) {
    this.totalLagPartial = warning !== "" || groups.some((group) => group.lag_partial);
    this.groups = groups;
    this.lags = extendAll(this.lags, new Map(groups.map(({ group, lag }) => [group, lag])));
    this.topicLags = extendAll(this.topicLags, lagsByTopic(groups));
    this.totalLag = extend(this.totalLag, sum(groups.map((group) => group.lag)));
  }
}

/** @param {Group[]} groups */
function lagsByTopic(groups) {
  /** @type {Map<string, number>} */
  const lags = new Map();
  for (const { group, offsets } of groups) {
    for (const { topic, lag } of offsets) lags.set(`${topic}/${group}`, (lags.get(`${topic}/${group}`) ?? 0) + Math.max(lag, 0));
  }
  return lags;
}

/** @param {Point[]} points @param {number} value */
function extend(points, value) {
  const now = performance.now();
  return [...points.filter((point) => now - point.at < historyMs), { at: now, value }];
}

/** @param {Map<string, Point[]>} series @param {Map<string, number>} latest */
function extendAll(series, latest) {
  return new Map([...latest].map(([name, value]) => [name, extend(series.get(name) ?? [], value)]));
}
