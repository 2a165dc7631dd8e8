// Finds a transfer's volume with a dry run, in which the agents compare listings and write nothing.
import { call, Problem } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { useEffect, useState } from "../../vendor/hooks.js";
import { isBounded } from "./options.js";

const POLL_MS = 250;

/** A dry run is there to find the count, so it has no limit of its own. */
export const UNLIMITED = Number.MAX_SAFE_INTEGER;

/** @typedef {Api.Transfer & {parts?: Api.Transfer[]}} Scan Of several destinations, it has the parts if any would delete. */
/** @typedef {{scan?: Scan, error?: Problem}} Measurement */

/** @param {Pick<Api.Schema<"NewTransfer">, "source" | "destination" | "destinations" | "via" | "options">} request */
export function scanOf({ source, destination, destinations, via, options }) {
  const max_delete = isBounded(options) ? UNLIMITED : undefined;
  const ends = { source, destination, destinations, via };
  return call("post", "/v1/transfers", {}, { ...ends, options: { ...options, max_delete }, dry_run: true });
}

/** @type {(scan: Api.Transfer) => Promise<Scan>} */
async function withParts(scan) {
  const { destinations = [], files_to_delete } = scan;
  if (destinations.length < 2 || !files_to_delete) return scan;
  return { ...scan, parts: await Promise.all(destinations.map(({ id }) => call("get", "/v1/transfers/{id}", { id }))) };
}

/**
 * What `max_delete` must allow, which holds for each destination by itself.
 * @param {Scan} [scan]
 */
export const mostDeletions = (scan) => Math.max(...(scan?.parts ?? [scan]).map((it) => it?.files_to_delete ?? 0));

/**
 * Follows a dry run to its end. It begins another when the key changes, and cancels one that is no longer wanted.
 * @param {(() => Promise<Api.Transfer>) | null} begin
 * @param {unknown} [id] Anything that JSON can hold.
 * @param {number} [wait] It begins after this many milliseconds, if it is still wanted.
 * @returns {Measurement | null}
 */
export function useMeasurement(begin, id, wait) {
  const key = JSON.stringify([Boolean(begin), id]);
  const [state, setState] = useState(/** @type {Measurement & {key?: string}} */ ({}));
  useEffect(() => {
    if (!begin) return;
    let wanted = true;
    const measure = async () => {
      let scan = await begin();
      while (wanted && !hasEnded(scan)) {
        setState({ key, scan });
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        scan = await call("get", "/v1/transfers/{id}", { id: scan.id });
      }
      if (!hasEnded(scan)) await call("post", "/v1/transfers/{id}/cancel", { id: scan.id });
      else if (wanted) {
        const whole = await withParts(scan);
        if (wanted) setState({ key, scan: whole, error: failureOf(scan) });
      }
    };
    const start = () => measure().catch((error) => wanted && setState({ key, error: Problem.from(error) }));
    const timer = wait ? setTimeout(start, wait) : void start();
    return () => {
      clearTimeout(timer);
      wanted = false;
      setState({});
    };
  }, [key]);
  return begin && (state.key === key ? state : {});
}

/** @param {Measurement | null} measurement */
export const finished = (measurement) =>
  measurement?.scan && !measurement.error && hasEnded(measurement.scan) ? measurement.scan : undefined;

/**
 * Why a dry run that has ended has no counts to go by.
 * @param {Api.Transfer} scan
 */
function failureOf({ error, state, size_bytes, refusal }) {
  if (error) return new Problem(error);
  if (state === "cancelled") return new Problem({ detail: "the comparison was cancelled" });
  return size_bytes == null && refusal ? new Problem({ detail: refusal.detail }) : undefined;
}
