// The address after the "#", which holds all that a reload or a link must bring back.

export function address() {
  const [, path = "", query = ""] = /^#\/(\w*)\??(.*)/.exec(location.hash) ?? [];
  return { path, params: new URLSearchParams(query) };
}

/**
 * Returns the address with some parameters changed. An empty one is left out.
 * @param {Record<string, string>} changes
 */
export function amended(changes) {
  const { path, params } = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) params.set(name, value);
    else params.delete(name);
  }
  return `#/${path}${params.size ? "?" : ""}${params}`;
}

/**
 * Changes the address without leaving the view. An "amended" event follows, since links may depend on it.
 * @param {Record<string, string>} changes
 */
export function amend(changes) {
  const hash = amended(changes);
  if (hash === location.hash) return;
  history.replaceState(null, "", hash);
  queueMicrotask(() => dispatchEvent(new Event("amended")));
}
