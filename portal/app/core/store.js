import { useLayoutEffect, useState } from "../vendor/hooks.js";

/**
 * A value outside the component tree, which components can follow.
 * @template T
 */
export class Store {
  /** @type {Set<() => void>} */
  #followers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const follower of [...this.#followers]) follower();
  }

  /** @param {() => void} follower */
  follow(follower) {
    this.#followers.add(follower);
    return () => void this.#followers.delete(follower);
  }
}

/**
 * @template T
 * @param {Store<T>} store
 */
export function useStore(store) {
  const [, redraw] = useState({});
  useLayoutEffect(() => store.follow(() => redraw({})), [store]);
  return store.value;
}
