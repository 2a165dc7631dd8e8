import { Problem } from "../core/api.js";
import { sentence } from "../core/format.js";
import { html } from "../core/html.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { icon } from "./icon.js";
import { toast } from "./toasts.js";

/**
 * @typedef {object} Look
 * @property {import("./icon.js").Icon} [icon]
 * @property {string} [kind] Any of `primary`, `danger`, `small`, `quiet` and `bare`, which shows only the icon.
 * @property {string} [of] What it acts on, for those who hear the button without its row.
 */

/** @param {{label: string, action: () => unknown, look: Look}} props */
function Button({ label, action, look: { icon: picture, kind = "", of } }) {
  const [busy, setBusy] = useState(false);
  async function press() {
    if (busy) return;
    try {
      const outcome = action();
      setBusy(outcome instanceof Promise);
      await outcome;
    } catch (error) {
      toast(sentence(Problem.from(error).message), "bad");
    }
    setBusy(false);
  }
  const bare = kind.includes("bare");
  const name = of ? `${label} ${of}` : bare ? label : undefined;
  return html`<button type="button" class="button ${kind}" aria-label=${name} title=${bare ? label : undefined}
    aria-busy=${busy} onClick=${press}>${picture && icon(picture)}${!bare && label}</button>`;
}

/**
 * It is busy while its action runs, and says so if that fails.
 * @type {(label: string, action: () => unknown, look?: Look) => View}
 */
export const button = (label, action, look = {}) => h(Button, { label, action, look });

/** @type {(label: string, path: string, look?: Look) => View} */
export const linkButton = (label, path, look = {}) =>
  html`<a class="button ${look.kind ?? ""}" href="#${path}" aria-label=${look.of && `${label} ${look.of}`}>${look.icon && icon(look.icon)}${label}</a>`;

/** @type {(name: string, text: string) => void} */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {{label: string, text: string}} props */
function Copyable({ label, text }) {
  // Said on the button, since a toast would be behind the dialog.
  const [outcome, setOutcome] = useState("Copy");
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => setOutcome("Copied"),
      () => setOutcome("Not allowed"),
    );
  const lines = text.includes("\n") && text.split(/(?<=\n)/).map((line) => html`<span>${line}</span>`);
  return html`<div class=${lines ? "copyable lines" : "copyable"} role="group" aria-label=${label}>
    <code>${lines || text}</code>${button(outcome, copy, { icon: outcome === "Copied" ? "check" : "copy", kind: "small", of: label })}
  </div>`;
}

/** @type {(label: string, text: string) => View} */
export const copyable = (label, text) => h(Copyable, { label, text });
