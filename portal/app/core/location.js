// The address after the #.
import { Store } from "./store.js";

function read() {
  const [path, query] = location.hash.slice(1).split("?");
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export const address = new Store(read());
addEventListener("hashchange", () => address.set(read()));

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export const href = (path, query) => `#${path}${`?${new URLSearchParams(query)}`.replace(/\?$/, "")}`;

/** @param {string} path */
export function go(path) {
  location.hash = path;
}

/**
 * Goes there, and leaves no trace of the present address in the tab's history.
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export function replace(path, query) {
  history.replaceState(null, "", href(path, query));
  address.set(read());
}
