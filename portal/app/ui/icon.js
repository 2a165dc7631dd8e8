import { html } from "../core/html.js";
import icons from "../vendor/icons.js";
import { h } from "../vendor/preact.js";

/** @typedef {keyof typeof icons} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">${icons[name].map(([tag, shape]) => h(tag, shape))}</svg>`;
