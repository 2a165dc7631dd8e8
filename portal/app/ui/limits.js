// What limits a promise or a rate, where each figure comes from, and what would raise it.
import { capital, prose } from "../core/format.js";
import { html } from "../core/html.js";
import { withCode } from "./wording.js";

/** @type {(label: string, limits: Api.Schema<"Constraint">[]) => View} */
const list = (label, limits) => html`<ul aria-label=${label}>
  ${limits.map(
    ({ what, source, remedy }) => html`<li>
      <p>${capital(prose(what))}</p>
      <p class="muted small">From: ${withCode(prose(source))}</p>
      <p class="muted small">To raise it: ${withCode(prose(remedy))}</p>
    </li>`,
  )}
</ul>`;

/** @type {(label: string, limits?: Api.Schema<"Constraint">[]) => View} */
export const limitList = (label, limits = []) =>
  limits.length > 0 && html`<div class="limits"><h3>${label}</h3>${list(label, limits)}</div>`;

/**
 * What a quote rests on. It is folded, so that the price and the button that accepts it stay in view.
 * @param {Api.Schema<"Quote">} quote
 */
export const quoteLimits = ({ limits = [], assumptions }, label = "What limits how soon it can finish") => [
  limits.length > 0 && html`<details class="limits small"><summary>${label}</summary>${list(label, limits)}</details>`,
  assumptions.length > 0 &&
    html`<details class="small">
      <summary>What this assumes</summary>
      ${assumptions.map((text) => html`<p class="muted">${capital(prose(text))}</p>`)}
    </details>`,
];
