// What a task was quoted, and what its statement charges.
import { call } from "../core/api.js";
import { money, ms } from "../core/format.js";
import { useNow, useResource } from "../core/resource.js";

/** The last of its usage is metered when the bandwidth has been given back, a moment after its end. */
const METERED_WITHIN_MS = 10_000;

/** @typedef {Api.Schema<"TaskUsage"> & {isFinal: boolean}} Usage */

/**
 * @param {{id: string, state: string, finished_at?: string | null}} task
 * @param {unknown} [terms] It is read again when these change.
 * @returns {Usage | undefined}
 */
export function useUsage({ id, state, finished_at }, terms) {
  const now = useNow(1000);
  const every = !finished_at ? 10_000 : now < ms(finished_at) + METERED_WITHIN_MS ? 1000 : undefined;
  const read = async () => ({ ...(await call("get", "/v1/tasks/{id}/usage", { id })), isFinal: Boolean(finished_at) });
  return useResource([id, state, terms], read, { every, settle: 1 }).data;
}

/**
 * The quote while a task lasts, and the charge once it has ended.
 * @param {Api.Schema<"Price"> | null | undefined} quoted
 * @param {Usage | undefined} usage
 */
export function priceStat(quoted, usage) {
  const charged = usage?.charges.map(money).join(" + ");
  if (usage?.isFinal && (charged || quoted)) {
    const note = quoted && money(quoted) !== charged && `Quoted at ${money(quoted)}`;
    return { label: "Charged", value: charged || "Nothing", note };
  }
  return quoted && { label: "Quoted price", value: money(quoted), note: charged && `${charged} charged so far` };
}
