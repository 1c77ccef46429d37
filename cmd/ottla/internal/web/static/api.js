// The server's JSON, as cmd/ottla/internal/web writes it. Bytes are base64, and an offset that is not known is -1.

/** @typedef {{id: number, addr: string, running: boolean, local: boolean, controller: boolean}} ClusterNode */
/** @typedef {{id: number, leader: number, replicas: number[], inSync: number[], start: number, end: number}} Partition */
/** @typedef {{name: string, id: string, internal: boolean, partitions: Partition[]}} Topic */
/** @typedef {{id: string, name: string, addrs: string[], readOnly: boolean, hasRegistry: boolean, user: string, mayControl: boolean, nodes: ClusterNode[], topics: Topic[], warning: string}} Cluster */
/** @typedef {{member: string, client: string, host: string, partitions: number}} Member */
/** @typedef {{topic: string, partition: number, committed: number, end: number, lag: number, member: string}} GroupOffset */
/** @typedef {{group: string, state: string, type: string, lag: number, lag_partial: boolean, members: Member[], offsets: GroupOffset[]}} Group */
/** @typedef {{groups: Group[], warning: string}} Groups */
/** @typedef {{data: string, size: number, decoded?: Decoded, undecoded?: string}} Excerpt the first bytes of size */
/** @typedef {Excerpt | null} Bytes null for Kafka's null */
/** @typedef {"AVRO" | "PROTOBUF" | "JSON"} SchemaFormat */
/** @typedef {{json: Excerpt, format: SchemaFormat, name: string, id: string, schema: Excerpt}} Decoded */
/** @typedef {{name: string, subject: string, version: number}} Reference */
/** @typedef {{version: number, id: number, schemaType: SchemaFormat, schema: string, references?: Reference[]}} SchemaVersion */
/** @typedef {{versions: number[], compatibility: string, shown: SchemaVersion}} Subject */
/** @typedef {{key: Bytes, value: Bytes}} Header */
/** @typedef {{partition: number, offset: number, time: number, key: Bytes, value: Bytes, headers: Header[], headerCount: number}} Row */
/** @typedef {Record<string, number>} Cursor an offset for each partition */
/**
 * @typedef {{
 *   topicId: string, records: Row[], began: Cursor, next: Cursor, left: number,
 *   scanned: number, unavailable: number[], skipped: number, unsearched: number, warning: string,
 * }} RecordPage
 */

// The server gives up on a request after 20 seconds, so only one that is frozen or cut off takes this long.
const timeoutMs = 25_000;

/**
 * Asks the server, with POST if there is a body. A failure's message is fit to show.
 * @param {string} path
 * @param {object} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function call(path, body, signal) {
  // Without the user name and password that the address may hold, which fetch refuses.
  const url = new URL("api/" + path, location.origin + location.pathname);
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const timeout = AbortSignal.timeout(timeoutMs);
  const noAnswer = () => Promise.reject(new NoAnswer());
  const response = await fetch(url, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout, ...(body && post) }).catch(noAnswer);
  const text = await response.text().catch(noAnswer);
  if (!response.ok) throw new Error(sentence(text.trim() || response.statusText));
  return JSON.parse(text);
}

/** The request may or may not have taken effect. */
export class NoAnswer extends Error {
  message = "The broker does not answer. Is it still running?";
}

/** Go's errors begin in lower case, and have no full stop. @param {string} text */
export const sentence = (text) => text.replace(/^[a-z]/, (c) => c.toUpperCase()).replace(/([^.?!])$/, "$1.");

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
