// The server's JSON, as cmd/ottla/internal/web writes it. Bytes are base64, and an offset that is not known is -1.

/** @typedef {{id: number, addr: string, running: boolean, local: boolean, controller: boolean}} ClusterNode */
/** @typedef {{id: number, leader: number, replicas: number[], inSync: number[], start: number, end: number}} Partition */
/** @typedef {{name: string, internal: boolean, partitions: Partition[]}} Topic */
/** @typedef {{id: string, name: string, addrs: string[], readOnly: boolean, user: string, mayControl: boolean, nodes: ClusterNode[], topics: Topic[], warning: string}} Cluster */
/** @typedef {{member: string, client: string, host: string, partitions: number}} Member */
/** @typedef {{topic: string, partition: number, committed: number, end: number, lag: number, member: string}} GroupOffset */
/** @typedef {{group: string, state: string, type: string, lag: number, lag_partial: boolean, members: Member[], offsets: GroupOffset[]}} Group */
/** @typedef {{groups: Group[], warning: string}} Groups */
/** @typedef {{data: string, size: number} | null} Bytes the first bytes of size; null for Kafka's null */
/** @typedef {{key: Bytes, value: Bytes}} Header */
/** @typedef {{partition: number, offset: number, time: number, key: Bytes, value: Bytes, headers: Header[], headerCount: number}} Row */
/** @typedef {Record<string, number>} Cursor an offset for each partition */
/** @typedef {{records: Row[], began: Cursor, next: Cursor, left: number, scanned: number, unavailable: number[]}} RecordPage */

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
  const response = await fetch(url, { signal, ...(body && post) }).catch(() => {
    throw new Error("The broker does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error((await response.text()).trim() || response.statusText);
  return response.json();
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {number} ms */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
