// The parts of a page.
import { count, moment, relative, iso, DASH } from "../core/format.js";
import { html } from "../core/html.js";
import { useEffect } from "../vendor/hooks.js";
import { icon } from "./icon.js";

/** @param {{text: string}} props */
export function Title({ text }) {
  useEffect(() => void (document.title = `${text} · Spanlease`), [text]);
  return html`<h1>${text}</h1>`;
}

/**
 * @param {{title: string, lead?: View, parent?: [label: string, path: string], badges?: View, actions?: View}} head
 * @param {View[]} content
 */
export const page = ({ title, lead, parent, badges, actions }, ...content) => html`
  <header class="page-head">
    <div>
      ${parent && html`<a class="parent" href="#${parent[1]}">${parent[0]}${icon("chevron-right")}</a>`}
      <div class="row"><${Title} text=${title} />${badges}</div>
      ${lead && html`<p class="muted">${lead}</p>`}
    </div>
    <div class="row">${actions}</div>
  </header>
  ${content}
`;

/**
 * @param {string | {title: string, lead?: View, actions?: View}} head
 * @param {View[]} content
 */
export function card(head, ...content) {
  const { title, lead, actions } = typeof head === "string" ? { title: head } : head;
  return html`<section class="card" aria-label=${title}>
    <header>
      <div><h2>${title}</h2>${lead && html`<p class="muted">${lead}</p>`}</div>
      ${actions && html`<div class="row">${actions}</div>`}
    </header>
    ${content}
  </section>`;
}

/** @param {View[]} content */
export const panel = (...content) => html`<div class="card">${content}</div>`;
/** @param {View[]} content */
export const columns = (...content) => html`<div class="columns">${content}</div>`;
/** @param {View[]} content */
export const stack = (...content) => html`<div class="stack">${content}</div>`;
/**
 * A column that stays in view beside a longer one.
 * @param {View[]} content
 */
export const aside = (...content) => html`<div class="stack sticky">${content}</div>`;
/** @param {View[]} content */
export const row = (...content) => html`<div class="row">${content}</div>`;
/** @param {View} content */
export const muted = (content) => html`<span class="muted">${content}</span>`;
/** @param {View} content */
export const code = (content) => html`<code>${content}</code>`;
/** @type {(first: View, second: View) => View} */
export const twoLines = (first, second) =>
  html`<div>${first}</div>${second && html`<div class="muted small">${second}</div>`}`;
/** @type {(label: View, path: string) => View} */
export const link = (label, path) => html`<a href="#${path}">${label}</a>`;

/**
 * @template T
 * @typedef {T | false | null | undefined | "" | 0} Maybe
 */

/**
 * @template T
 * @param {Maybe<T>[]} items
 */
export const present = (items) => /** @type {T[]} */ (items.filter(Boolean));

/** @param {Maybe<{label: string, value: View, note?: View, tone?: Maybe<"bad" | "warn">}>[]} items */
export const stats = (...items) => html`<dl class="stats">
  ${present(items).map(
    ({ label, value, note, tone }) => html`<div class=${tone || ""}>
      <dt>${label}</dt>
      <dd class="value">${value}</dd>
      ${note && html`<dd class="muted small">${note}</dd>`}
    </div>`,
  )}
</dl>`;

/**
 * Those with no value are left out.
 * @param {Record<string, View>} items
 */
export const facts = (items) => html`<dl class="facts">
  ${Object.entries(items).map(([label, value]) => (value ? html`<div><dt>${label}</dt><dd>${value}</dd></div>` : null))}
</dl>`;

/**
 * The first of many names.
 * @type {(label: string, names: string[], total?: number) => View}
 */
export const nameList = (label, names, total = names.length) =>
  names.length > 0 &&
  html`<div>
    <h3>${label}</h3>
    <ul class="names" aria-label=${label} tabindex="0">
      ${names.map((name) => html`<li><bdi>${name}</bdi></li>`)}
      ${total > names.length && html`<li class="muted">And ${count(total - names.length)} more</li>`}
    </ul>
  </div>`;

/** @param {string | null | undefined} time */
export const ago = (time, otherwise = DASH) =>
  time ? html`<time datetime=${iso(time)} title=${moment(time, true)}>${relative(time)}</time>` : muted(otherwise);

/** @type {(share: number, label: string, tone?: string) => View} */
export function meter(share, label, tone = "") {
  const filled = Math.min(100, Math.max(0, share * 100 || 0));
  return html`<div class="meter ${tone}" role="progressbar" aria-label=${label} aria-valuenow=${Math.floor(filled)}>
    <div style=${{ width: `${filled}%` }}></div>
  </div>`;
}
