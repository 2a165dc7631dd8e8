import { capital, duration, prose, sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { button } from "./buttons.js";
import { limitList } from "./limits.js";
import { notice } from "./status.js";

/**
 * The earliest deadline fits for only a few seconds, and people take longer to read. A length of time keeps.
 * @type {(offer: Api.Schema<"Alternative">, seconds?: number | null) => {description: string, change: object}}
 */
function lasting(offer, seconds) {
  if (!seconds || !Reflect.get(offer.change, "deadline")) return offer;
  const step = seconds < 600 ? 1 : seconds < 172_800 ? 60 : 3600;
  const within_s = Math.ceil(seconds / step) * step;
  return { description: `finish within ${duration(within_s)}`, change: { deadline: null, within_s } };
}

/**
 * Why a request does not fit, with a button for each one like it that does.
 * @param {Api.Refusal} refused
 * @param {((change: Record<string, any>) => unknown) | false} choose
 */
export function refusal(refused, choose) {
  const offers = refused.alternatives
    .map((offer) => lasting(offer, refused.earliest_within_s))
    .map(({ description, change }) => {
      const label = capital(prose(description));
      return choose ? button(label, () => choose(change)) : html`<p>${label}</p>`;
    });
  return notice(
    "warn",
    html`<strong>This does not fit</strong><p>${sentence(refused.detail)}</p>`,
    offers.length > 0 &&
      html`<p>These do:</p><div class="offers" role="group" aria-label="Alternatives">${offers}</div>`,
    limitList("What stands in the way", refused.limits),
  );
}

/**
 * A request with an alternative's fields. One that is null is left out.
 * @template {object} T
 * @param {T} request
 * @param {object} change
 */
export const amended = (request, change) =>
  /** @type {T} */ (Object.fromEntries(Object.entries({ ...request, ...change }).filter(([, value]) => value != null)));
