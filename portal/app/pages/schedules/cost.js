// What a month of a schedule's runs would cost.
import { call } from "../../core/api.js";
import { endpointOf, money, plural } from "../../core/format.js";
import { isOperator } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";

/** @param {Api.Schema<"NewQuote"> | null} request */
export const useMonth = (request) =>
  useResource(request, async () => (request ? call("post", "/v1/quotes", {}, request) : undefined), { settle: 250 });

/**
 * If each run of a schedule that exists copied this much.
 * @type {(schedule: Api.Schedule, size_bytes?: number | null, files?: number) => Api.Schema<"Offer"> | undefined}
 */
export function useMonthOf({ source, destination, cron, time_zone, within_s, by, max_rate_bps }, size_bytes, files) {
  const terms = { source: endpointOf(source), destination: endpointOf(destination), cron, time_zone, within_s, by };
  const request = size_bytes && !isOperator() && { ...terms, max_rate_bps, size_bytes, file_count: files || undefined };
  return useMonth(request || null).data;
}

/** @param {Api.Schema<"Offer">} [offer] */
export const monthStat = (offer) =>
  offer?.monthly?.price &&
  offer.monthly.runs > 0 && {
    label: "A month",
    value: money(offer.monthly.price),
    note: `For ${plural(offer.monthly.runs, "run")} of this size`,
  };
