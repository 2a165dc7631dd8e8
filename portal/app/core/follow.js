// A task's live state: its event stream and its samples.
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { call, url } from "./api.js";
import { ID } from "./format.js";
import { replace } from "./location.js";
import { RETRY_MS, useResource } from "./resource.js";

/** Beyond this many, the samples are read afresh, as the broker has thinned them meanwhile. */
const MOST_SAMPLES = 3000;

/** @param {{state: Api.Schema<"State">}} task */
export const hasEnded = (task) => !["scanning", "scheduled", "running", "paused"].includes(task.state);

/**
 * The page of the task that has this id, or is the only one whose id begins so.
 * @param {string} id
 */
export async function pageOfTask(id) {
  const task = await call("get", "/v1/tasks/{id}", { id });
  return `/${task.kind}s/${task.id}`;
}

/**
 * With only the beginning of an id, it goes to the page of the whole one.
 * @template {"transfer" | "reservation" | "schedule"} K
 * @param {K} kind
 * @param {string} id
 */
export function useTask(kind, id) {
  /** @typedef {{transfer: Api.Transfer, reservation: Api.Reservation, schedule: Api.Schedule}[K]} Task */
  const isWhole = ID.test(id);
  const found = useResource(id, async () => (isWhole ? undefined : pageOfTask(id)));
  useEffect(() => void (found.data && replace(found.data)), [found.data]);
  const read = useResource([kind, id], async () =>
    isWhole ? call("get", `/v1/${/** @type {"transfer"} */ (kind)}s/{id}`, { id }) : undefined,
  );
  const [streamed, setStreamed] = useState(/** @type {Task | undefined} */ (undefined));
  const [events, setEvents] = useState(/** @type {Api.Event[]} */ ([]));
  const [interrupted, setInterrupted] = useState(false);
  const exists = Boolean(read.data);

  useEffect(() => {
    if (!exists) return;
    /** @type {EventSource | undefined} */
    let stream;
    let [ended, timer] = [false, 0];
    function close() {
      clearTimeout(timer);
      stream?.close();
    }
    // A browser has few connections to one host, so a hidden tab gives its own up.
    function connect() {
      close();
      if (document.hidden) return;
      const source = (stream = new EventSource(url(`/v1/${kind}s/{id}/events`, { id })));
      source.addEventListener("event", ({ data }) => {
        const event = JSON.parse(data);
        setEvents((old) => (event.id > (old.at(-1)?.id ?? -1) ? [...old, event] : old));
      });
      source.addEventListener(kind, ({ data }) => {
        const task = JSON.parse(data);
        ended = hasEnded(task);
        setStreamed(task);
        setInterrupted(false);
      });
      source.addEventListener("error", () => {
        close();
        if (ended) return;
        setInterrupted(true);
        timer = setTimeout(connect, RETRY_MS);
        // A stream does not say why it failed. This finds a session that has ended.
        read.reload();
      });
    }
    connect();
    document.addEventListener("visibilitychange", connect);
    return () => {
      close();
      document.removeEventListener("visibilitychange", connect);
    };
  }, [kind, id, exists]);

  const data =
    (!interrupted && streamed) || /** @type {Task | undefined} */ (read.error ? streamed : null) || read.data;
  return {
    data: /** @type {Task | undefined} */ (data),
    error: data ? undefined : (found.error ?? read.error),
    reload: isWhole ? read.reload : found.reload,
    events,
    interrupted,
  };
}

/**
 * @param {string} id
 * @param {boolean} live
 */
export function useSamples(id, live) {
  const known = useRef(/** @type {Api.Sample[]} */ ([]));
  async function extend() {
    const kept = known.current.length < MOST_SAMPLES ? known.current : [];
    const { items } = await call("get", "/v1/tasks/{id}/samples", { id, after: kept.at(-1)?.at });
    return (known.current = [...kept, ...items]);
  }
  return useResource(id, extend, { every: live ? 1000 : undefined });
}
