// The topology's links, joined with their present status.
import { call, everything } from "../../core/api.js";
import { ms, rate } from "../../core/format.js";
import { useResource } from "../../core/resource.js";

async function read() {
  const [{ sites, links }, statuses] = await Promise.all([call("get", "/v1/topology"), everything("/v1/links")]);
  const byName = new Map(statuses.map((status) => [status.name, status]));
  return {
    sites: sites.map(({ name }) => name),
    links: links.flatMap((link) => {
      const status = byName.get(link.name);
      return status ? [{ granted_bps: 0, rate_bps: 0, tasks: 0, ...link, ...status }] : [];
    }),
  };
}

export const useNetwork = () => useResource("network", read, { every: 2000 });

/** @param {Api.Link} link */
export const hasDrain = ({ drain }) => Boolean(drain && (!drain.end || ms(drain.end) > Date.now()));

/**
 * Only agents that try a link show that it is up, so an idle one is unknown.
 * @param {Api.Link} link
 */
export function conditionOf(link) {
  if (link.down) return "down";
  if (hasDrain(link) && ms(link.drain?.start ?? 0) <= Date.now()) return "drained";
  return link.suspect ? "suspect" : link.answers ? "up" : "unknown";
}

/**
 * Bandwidth is granted on it, and no agent says what becomes of that.
 * @param {Api.Link} link
 */
export const isUnheard = (link) => link.tasks > 0 && conditionOf(link) === "unknown";

/** @param {Api.Link} link */
export const carried = (link) => (isUnheard(link) ? "Unknown" : rate(link.rate_bps));

/**
 * The share of its capacity that is handed out now.
 * @param {Api.Link} link
 */
export const loadOf = (link) => link.granted_bps / (link.capacity_bps || Infinity);
