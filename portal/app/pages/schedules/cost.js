// What a month of a schedule's runs would cost.
import { call } from "../../core/api.js";
import { destinationsOf, endpointOf, money, plural } from "../../core/format.js";
import { isOperator } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { oneOrSeveral } from "../transfers/copy-fields.js";

/** @param {Api.Schema<"NewQuote"> | null} request */
export const useMonth = (request) =>
  useResource(request, async () => (request ? call("post", "/v1/quotes", {}, request) : undefined), { settle: 250 });

/**
 * If each run of a schedule that exists copied this much, over all its destinations.
 * @type {(schedule: Api.Schedule, size_bytes?: number | null, files?: number) => Api.Schema<"Offer"> | undefined}
 */
export function useMonthOf(schedule, size_bytes, files) {
  const { source, via, cron, time_zone, within_s, by, max_rate_bps } = schedule;
  const destinations = destinationsOf(schedule).map(endpointOf);
  const each = (/** @type {number} */ total) => Math.ceil(total / destinations.length);
  const terms = { source: endpointOf(source), ...oneOrSeveral(destinations), via, cron, time_zone, within_s, by };
  const request = size_bytes &&
    !isOperator() && {
      ...terms,
      max_rate_bps,
      size_bytes: each(size_bytes),
      file_count: each(files ?? 0) || undefined,
    };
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
