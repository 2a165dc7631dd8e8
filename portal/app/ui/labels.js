// The names and values that users put on tasks.
import { inert } from "../core/format.js";
import { html } from "../core/html.js";
import { href } from "../core/location.js";
import { input } from "./fields.js";

/** @typedef {Record<string, string> | undefined} Labels */

/** @param {Labels} labels */
const pairs = (labels) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);

/** @param {Labels} labels */
export const labelsText = (labels) => pairs(labels).join(", ");

/** @param {import("../core/form.js").Form} form */
export const labelsField = (form) =>
  input(form, "labels", "Labels", {
    optional: true,
    placeholder: "team=vision, run=42",
    hint: "Lists filter by them. Your operator sees them too.",
  });

/**
 * Each leads to the list of the tasks that have it.
 * @type {(labels: Labels, list: string) => View}
 */
export const labelLinks = (labels, list) =>
  pairs(labels).length > 0 &&
  html`<div class="tags">
    ${pairs(labels).map((label) => html`<a class="tag" href=${href(list, { label })}>${inert(label)}</a>`)}
  </div>`;
