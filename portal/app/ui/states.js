// What stands in for content that is empty, on its way, or out of reach.
import { sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { button } from "./buttons.js";
import { icon } from "./icon.js";
import { notice } from "./status.js";
import { explanation } from "./wording.js";

/** @type {(picture: import("./icon.js").Icon, title: string, text?: View, action?: View) => View} */
export const empty = (picture, title, text, action) => html`<div class="blank">
  ${icon(picture)}<strong>${title}</strong>${text && html`<p class="muted">${text}</p>`}${action}
</div>`;

export const loading = () =>
  html`<div class="skeleton" role="status" aria-label="Loading"><div></div><div></div><div></div></div>`;

/** @type {Record<number, string>} */
const TITLES = { 403: "You may not see this", 404: "Not found" };

/** @type {(error: import("../core/api.js").Problem, retry: () => void) => View} */
export const failure = (error, retry) => html`<div class="blank failed" role="alert">
  ${icon("circle-alert")}<strong>${TITLES[error.status ?? 0] ?? "This could not be loaded"}</strong>
  <p class="muted">${sentence(error.message)}</p>
  ${button("Try again", retry, { icon: "rotate-cw" })}
</div>`;

/**
 * @template T
 * @param {import("../core/resource.js").Resource<T>} resource
 * @param {(data: Exclude<T, undefined>) => View} show
 */
export function loaded({ data, error, reload }, show) {
  if (data === undefined) return error ? failure(error, reload) : loading();
  return [
    error && notice("warn", `This may be out of date. ${sentence(error.message)}`),
    show(/** @type {Exclude<T, undefined>} */ (data)),
  ];
}

/**
 * The answer to a dry run. An objection to the request is an answer too, and trying again would not help.
 * @type {typeof loaded}
 */
export function trial(resource, show) {
  const { status = 0, message = "" } = resource.error ?? {};
  const objects = status >= 400 && status < 500 && status !== 429;
  return html`<div class="stack quote" aria-busy=${resource.busy}>
    ${objects ? explanation("bad", message) : loaded(resource, show)}
  </div>`;
}
