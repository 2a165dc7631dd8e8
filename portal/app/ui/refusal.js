import { capital, prose, sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { button } from "./buttons.js";
import { notice } from "./status.js";

/**
 * Why a request does not fit, with a button for each one like it that does.
 * @param {Api.Refusal} refused
 * @param {((change: Record<string, any>) => unknown) | false} choose
 */
export function refusal({ detail, alternatives }, choose) {
  const offers = alternatives.map(({ description, change }) => {
    const label = capital(prose(description));
    return choose ? button(label, () => choose(change)) : html`<p>${label}</p>`;
  });
  return notice(
    "warn",
    html`<strong>This does not fit</strong><p>${sentence(detail)}</p>`,
    offers.length > 0 &&
      html`<p>These do:</p><div class="offers" role="group" aria-label="Alternatives">${offers}</div>`,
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
