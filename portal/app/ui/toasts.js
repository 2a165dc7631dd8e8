// Short messages about what has just been done.
import { session } from "../core/api.js";
import { html } from "../core/html.js";
import { Store, useStore } from "../core/store.js";
import { icon } from "./icon.js";

const toasts = new Store(/** @type {{text: string, tone: string}[]} */ ([]));
session.follow(() => toasts.set([]));

/** @type {(text: string, tone?: "good" | "bad") => void} */
export function toast(text, tone = "good") {
  const added = { text, tone };
  toasts.set([...toasts.value.slice(-2), added]);
  setTimeout(() => toasts.set(toasts.value.filter((other) => other !== added)), tone === "bad" ? 12_000 : 4000);
}

export function Toasts() {
  return html`<div class="toasts" role="status">
    ${useStore(toasts).map(
      (it) =>
        html`<div key=${it} class=${it.tone}>${icon(it.tone === "bad" ? "circle-alert" : "check")}${it.text}</div>`,
    )}
  </div>`;
}
