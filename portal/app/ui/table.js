// Tables. At phone width each row becomes a block of labelled values.
import { html } from "../core/html.js";
import { button } from "./buttons.js";
import { present } from "./layout.js";
import { loaded } from "./states.js";

/**
 * @template T
 * @typedef {import("./layout.js").Maybe<[heading: string, cell: (row: T) => View, style?: "number" | "actions" | "wide" | "fifth"]>} Column
 */

/**
 * @template T
 * @param {T[]} rows
 * @param {Column<T>[]} columns
 * @param {View} [whenEmpty]
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return whenEmpty;
  const shown = present(columns);
  const key = (/** @type {any} */ row) => row.id ?? row.name;
  return html`<table>
    <thead>
      <tr>
        ${shown.map(([heading, , style]) => html`<th scope="col" class=${style}><span>${heading}</span></th>`)}
      </tr>
    </thead>
    <tbody>
      ${rows.map(
        (row) => html`<tr key=${key(row)}>
          ${shown.map(([heading, cell, style]) => html`<td class=${style} data-label=${heading}><div>${cell(row)}</div></td>`)}
        </tr>`,
      )}
    </tbody>
  </table>`;
}

/** @param {import("../core/resource.js").List<unknown>} list */
export const showMore = (list) =>
  list.data?.hasMore && html`<div class="more">${button("Show more", list.showMore)}</div>`;

/**
 * @template T
 * @param {import("../core/resource.js").List<T>} list
 * @param {Column<T>[]} columns
 * @param {View} whenEmpty
 */
export const pagedTable = (list, columns, whenEmpty) =>
  loaded(list, ({ items, hasMore }) => [table(items, columns, !hasMore && whenEmpty), showMore(list)]);
