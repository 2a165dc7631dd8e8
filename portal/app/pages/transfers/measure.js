// Finds a transfer's volume with a dry run, in which the agents compare listings and write nothing.
import { call, Problem } from "../../core/api.js";
import { hasEnded } from "../../core/follow.js";
import { useEffect, useState } from "../../vendor/hooks.js";

const POLL_MS = 250;

/** @typedef {{scan?: Api.Transfer, error?: Problem}} Measurement */

/**
 * Measures again whenever the request changes, and cancels a scan that is no longer wanted.
 * @param {Api.Schema<"NewTransfer"> | null} request
 * @param {number} round Another number measures again.
 * @returns {Measurement | null}
 */
export function useMeasurement(request, round) {
  const key = JSON.stringify([request, round]);
  const [state, setState] = useState(/** @type {Measurement & {key?: string}} */ ({}));
  useEffect(() => {
    if (!request) return;
    let wanted = true;
    const measure = async () => {
      let scan = await call("post", "/v1/transfers", {}, { ...request, dry_run: true });
      while (wanted && !hasEnded(scan)) {
        setState({ key, scan });
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        scan = await call("get", "/v1/transfers/{id}", { id: scan.id });
      }
      if (!hasEnded(scan)) await call("post", "/v1/transfers/{id}/cancel", { id: scan.id });
      else if (wanted) setState({ key, scan, error: scan.error ? new Problem(scan.error) : undefined });
    };
    measure().catch((error) => wanted && setState({ key, error: Problem.from(error) }));
    return () => {
      wanted = false;
      setState({});
    };
  }, [key]);
  return request && (state.key === key ? state : {});
}
