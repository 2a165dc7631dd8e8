// Reading from the broker, with its loading and error states.
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { call, changes, firstPages, Problem } from "./api.js";

export const RETRY_MS = 3000;

/**
 * @template T
 * @typedef {{data?: T, error?: Problem, busy?: boolean, reload: () => void}} Resource
 */
/**
 * @template T
 * @typedef {Resource<{items: T[], hasMore: boolean}> & {showMore: () => void}} List
 */
/**
 * @typedef {object} Timing
 * @property {number} [every] Reads again after this many milliseconds, while the tab is visible.
 * @property {number} [settle] Waits this long for the key to stop changing, and keeps the old answer meanwhile.
 */

/**
 * Reads again when the key changes, and after each change made from this tab.
 * @template T
 * @param {unknown} key Anything that JSON can hold.
 * @param {() => Promise<T>} read
 * @param {Timing} [timing]
 * @returns {Resource<T>}
 */
export function useResource(key, read, { every, settle } = {}) {
  const id = JSON.stringify(key);
  const [state, setState] = useState(/** @type {{id?: string, data?: T, error?: Problem}} */ ({}));
  const latest = useRef({ read, reload() {} });
  latest.current.read = read;

  useEffect(() => {
    let [turn, timer] = [0, 0];
    async function load() {
      const mine = ++turn;
      clearTimeout(timer);
      const outcome = await latest.current.read().then(
        (data) => ({ data, error: undefined }),
        (error) => ({ error: Problem.from(error) }),
      );
      if (mine !== turn) return;
      setState((old) => ({ ...(old.id === id && old), id, ...outcome }));
      if (every) timer = setTimeout(poll, outcome.error ? Math.min(every, RETRY_MS) : every);
    }
    const poll = () => (document.hidden ? (timer = setTimeout(poll, 500)) : load());
    latest.current.reload = load;
    timer = setTimeout(load, settle);
    const unfollow = changes.follow(load);
    return () => {
      turn++;
      clearTimeout(timer);
      unfollow();
    };
  }, [id, every, settle]);

  const busy = state.id !== id;
  return { ...((!busy || settle) && state), busy, reload: () => latest.current.reload() };
}

/**
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} [params]
 * @param {Timing} [timing]
 */
export function useGet(route, params, timing) {
  return useResource([route, params], () => call("get", route, params), timing);
}

/**
 * @template {Api.Route<"get">} P
 * @param {P} route
 * @param {Api.Params} [params]
 * @param {Timing} [timing]
 * @returns {List<Api.Item<P>>}
 */
export function useList(route, params = {}, timing = {}) {
  const key = JSON.stringify([route, params]);
  const shown = useRef({ key, pages: 1 });
  if (shown.current.key !== key) shown.current = { key, pages: 1 };
  const resource = useResource(key, () => firstPages(route, params, shown.current.pages), timing);
  const showMore = () => {
    shown.current.pages++;
    resource.reload();
  };
  return { ...resource, showMore };
}

/**
 * The time, drawn again at this interval.
 * @param {number} every
 */
export function useNow(every) {
  const [, redraw] = useState({});
  useEffect(() => {
    const timer = setInterval(() => redraw({}), every);
    return () => clearInterval(timer);
  }, [every]);
  return Date.now();
}
