// Finds a transfer's volume with a dry run, in which the agents compare listings and write nothing.
import { call, Problem } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { useEffect, useState } from "../../vendor/hooks.js";

const POLL_MS = 250;

/** @typedef {{scan?: Api.Transfer, error?: Problem}} Measurement */

/** @param {Api.Schema<"NewTransfer">} request */
export const startScan = (request) => call("post", "/v1/transfers", {}, { ...request, dry_run: true });

/**
 * Follows a dry run to its end. It begins another when the key changes, and cancels one that is no longer wanted.
 * @param {(() => Promise<Api.Transfer>) | null} begin
 * @param {unknown} [id] Anything that JSON can hold.
 * @returns {Measurement | null}
 */
export function useMeasurement(begin, id) {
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
      else if (wanted) setState({ key, scan, error: failureOf(scan) });
    };
    measure().catch((error) => wanted && setState({ key, error: Problem.from(error) }));
    return () => {
      wanted = false;
      setState({});
    };
  }, [key]);
  return begin && (state.key === key ? state : {});
}

/**
 * Why a dry run that has ended has no counts to go by.
 * @param {Api.Transfer} scan
 */
function failureOf({ error, state, size_bytes, refusal }) {
  if (error) return new Problem(error);
  if (state === "cancelled") return new Problem({ detail: "the comparison was cancelled" });
  return size_bytes == null && refusal ? new Problem({ detail: refusal.detail }) : undefined;
}
