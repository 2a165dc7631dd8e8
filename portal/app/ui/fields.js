// Labelled controls, each bound to one value of a form.
import { UNFINISHED, unfinished, UNITS } from "../core/form.js";
import { capital } from "../core/format.js";
import { html } from "../core/html.js";
import { useEffect, useId, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { button } from "./buttons.js";
import { explained, explanation } from "./wording.js";

/** @typedef {import("../core/form.js").Form} Form */
/** @typedef {{hint?: View, optional?: boolean, after?: View} & Record<string, unknown>} Options The rest are attributes. */
/** @typedef {string | [value: string, label: string]} Choice */
/** @typedef {{currentTarget: HTMLInputElement}} Input */

/** The attributes of a secret that is not the user's own password. */
export const SECRET = { type: "password", autocomplete: "new-password" };

/** @param {Choice} choice */
const pair = (choice) => (typeof choice === "string" ? [choice, choice] : choice);
/** @param {readonly Choice[]} choices */
const options = (choices) => choices.map(pair).map(([value, label]) => html`<option value=${value}>${label}</option>`);

/** @typedef {"labelled" | "group" | "bare"} Shape A bare control brings its own label. */

/** @param {{form: Form, name: string, label: string, shape: Shape, options: Options, control: (attributes: object) => View}} props */
function Field({ form, name, label, shape, options: { hint, optional, after, ...rest }, control }) {
  const id = useId();
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const error = form.errorAt(name);
  useEffect(() => {
    if (!error) return;
    element.current?.closest("details")?.setAttribute("open", "");
    /** @type {HTMLElement | null | undefined} */ (element.current?.querySelector("input, select, textarea"))?.focus();
    // In a long group it is far below the first field.
    element.current?.querySelector(".error")?.scrollIntoView({ block: "nearest" });
  }, [error]);
  const note = error ? explained(error.message) : hint;
  const described = { "aria-describedby": note ? `${id}-note` : undefined };
  const caption = html`${label}${optional && html` <span class="muted">(optional)</span>`}`;
  const footer =
    note && html`<p id="${id}-note" class=${error ? "error" : "muted"} role=${error && "alert"}>${note}</p>`;
  if (shape === "bare") return html`<div class="field" ref=${element}>${control(described)}${footer}</div>`;
  if (shape === "group") {
    return html`<fieldset class="field" ref=${element} ...${described}>
      <legend>${caption}</legend>${control({ name: id })}${footer}
    </fieldset>`;
  }
  return html`<div class="field" ref=${element}>
    <label for=${id}>${caption}</label>
    <div class="control">${control({ id, "aria-invalid": Boolean(error), ...described, ...rest })}${after}</div>
    ${footer}
  </div>`;
}

/** @type {(form: Form, name: string, label: string, options: Options, control: (attributes: object) => View, shape?: Shape) => View} */
function field(form, name, label, options, control, shape = "labelled") {
  form.shown.add(name);
  form.modes.set(name, options.inputmode);
  return h(Field, { key: name, form, name, label, options, control, shape });
}

/** @type {(form: Form, name: string) => object} */
const bound = (form, name) => ({
  value: form.values[name] ?? "",
  onInput: (/** @type {Input} */ event) => form.set({ [name]: event.currentTarget.value }),
});

/** @type {(form: Form, name: string, label: string, options?: Options) => View} */
export const input = (form, name, label, extra = {}) =>
  field(
    form,
    name,
    label,
    extra,
    (attributes) =>
      html`<input autocomplete="off" autocapitalize="off" spellcheck=${false} ...${attributes} ...${bound(form, name)} />`,
  );

/** @type {typeof input} */
export function timeInput(form, name, label, extra = {}) {
  const held = form.values[name] ?? "";
  // No input event comes while it goes between empty and partly filled in.
  const read = (/** @type {Input} */ { currentTarget }) => {
    const value = currentTarget.validity.badInput ? UNFINISHED : currentTarget.value;
    if (value !== held) form.set({ [name]: value });
  };
  return field(
    form,
    name,
    label,
    extra,
    (attributes) => html`<input type="datetime-local" max="9999-12-31T23:59" name=${name} ...${attributes}
      value=${held === UNFINISHED ? "" : held} onInput=${read} onKeyUp=${read} onBlur=${read} />`,
  );
}

/** @type {typeof input} */
export const textArea = (form, name, label, extra = {}) =>
  field(
    form,
    name,
    label,
    extra,
    (attributes) => html`<textarea rows="3" spellcheck=${false} ...${attributes} ...${bound(form, name)} />`,
  );

/** @type {(form: Form, name: string, label: string, choices: readonly Choice[], options?: Options) => View} */
export const select = (form, name, label, choices, extra = {}) =>
  field(
    form,
    name,
    label,
    extra,
    (attributes) => html`<select ...${attributes} ...${bound(form, name)}>${options(choices)}</select>`,
  );

/** @type {(form: Form, name: string, label: string, unit: string, options?: Options) => View} */
export function quantity(form, name, label, usualUnit, extra = {}) {
  const [amount, unit = usualUnit] = String(form.values[name] ?? "").split(" ");
  const units = Object.keys(Object.values(UNITS).find((units) => usualUnit in units) ?? {});
  /** @type {(amount: string, unit: string) => void} */
  const set = (amount, unit) => form.set({ [name]: `${amount.replaceAll(" ", "")} ${unit}` });
  return field(
    form,
    name,
    label,
    extra,
    (attributes) => html`<div class="quantity">
      <input inputmode="decimal" autocomplete="off" ...${attributes} value=${amount}
        onInput=${(/** @type {Input} */ event) => set(event.currentTarget.value, unit)} />
      <select aria-label="Unit of ${label.toLowerCase()}" value=${unit}
        onInput=${(/** @type {Input} */ event) => set(amount, event.currentTarget.value)}>${options(units)}</select>
    </div>`,
  );
}

/** @type {(form: Form, name: string, label: string, hint?: string) => View} */
export const checkbox = (form, name, label, hint) =>
  field(
    form,
    name,
    label,
    {},
    (attributes) => html`<label class="check">
      <input type="checkbox" ...${attributes} checked=${Boolean(form.values[name])}
        onChange=${() => form.set({ [name]: !form.values[name] })} />
      <span>${label}${hint && html` <span class="muted small">${hint}</span>`}</span>
    </label>`,
    "bare",
  );

/** @type {(choices: readonly Choice[], chosen: string, choose: (value: string) => void, attributes: object) => View} */
const segments = (choices, chosen, choose, attributes) => html`<div class="segments">
  ${choices.map(pair).map(
    ([value, label]) => html`<label>
      <input type="radio" ...${attributes} checked=${value === chosen} onChange=${() => choose(value)} /><span>${label}</span>
    </label>`,
  )}
</div>`;

/** One of a few. @type {typeof select} */
export const oneOf = (form, name, label, choices, extra = {}) =>
  field(
    form,
    name,
    label,
    extra,
    (attributes) => segments(choices, form.values[name], (value) => form.set({ [name]: value }), attributes),
    "group",
  );

/** Any of several, as an array. @type {typeof select} */
export function anyOf(form, name, label, choices, extra = {}) {
  /** @type {string[]} */
  const chosen = form.values[name] ?? [];
  const toggle = (/** @type {string} */ value) =>
    form.set({ [name]: chosen.includes(value) ? chosen.filter((other) => other !== value) : [...chosen, value] });
  return field(
    form,
    name,
    label,
    extra,
    () => html`<div class="chips">
      ${choices.map(pair).map(
        ([value, text]) => html`<label>
          <input type="checkbox" checked=${chosen.includes(value)} onChange=${() => toggle(value)} />${text}
        </label>`,
      )}
    </div>`,
    "group",
  );
}

/**
 * Fields that the API takes as one, and so complains of as one.
 * @type {(form: Form, name: string, label: string, options: Options, ...fields: View[]) => View}
 */
export const fieldGroup = (form, name, label, extra, ...fields) =>
  field(form, name, label, extra, () => html`<div class="stack grouped">${fields}</div>`, "group");

/**
 * The later rows move up.
 * @type {(form: Form, name: string, index: number) => void}
 */
function removeRow(form, name, index) {
  const rows = form.rows(name);
  /** @type {import("../core/form.js").Values} */
  const values = { [`${name}.length`]: rows.length - 1 };
  rows.slice(index).forEach((row, offset) => {
    for (const key of Object.keys(form.values).filter((key) => key.startsWith(row))) {
      values[key] = undefined;
      if (offset > 0) values[key.replace(row, rows[index + offset - 1])] = form.values[key];
    }
  });
  form.set(values);
}

/**
 * Rows of the same fields, which can be added and removed. `asRows` gives their first values.
 * @type {(form: Form, name: string, label: string, options: Options & {noun: string}, fields: (row: string) => View) => View}
 */
export function rowList(form, name, label, { noun, ...extra }, fields) {
  const rows = form.rows(name);
  /** @type {(row: string, index: number) => View} */
  const show = (row, index) => html`<div class="list-row" role="group" aria-label="${capital(noun)} ${index + 1}">
    ${fields(row)}
    ${rows.length > 1 && button("Remove", () => removeRow(form, name, index), { icon: "x", kind: "quiet bare", of: `${noun} ${index + 1}` })}
  </div>`;
  const add = () => form.set({ [`${name}.length`]: rows.length + 1 });
  const more = html`<div>${button(`Another ${noun}`, add, { icon: "plus", kind: "small" })}</div>`;
  return fieldGroup(form, name, label, extra, rows.map(show), more);
}

/**
 * Chooses what a page shows, outside any form.
 * @type {(label: string, choices: readonly Choice[], chosen: string, choose: (value: string) => void) => View}
 */
export const switcher = (label, choices, chosen, choose) =>
  html`<div role="radiogroup" aria-label=${label}>${segments(choices, chosen, choose, { name: label })}</div>`;

/** The same, for many choices. @type {typeof switcher} */
export const picker = (label, choices, chosen, choose) =>
  html`<select class="picker" aria-label=${label} value=${chosen}
    onInput=${(/** @type {Input} */ event) => choose(event.currentTarget.value)}>${options(choices)}</select>`;

/** @param {View[]} fields */
export const sideBySide = (...fields) => html`<div class="side-by-side">${fields}</div>`;

/** @type {(summary: string, ...fields: View[]) => View} */
export const disclosure = (summary, ...fields) =>
  html`<details><summary>${summary}</summary><div class="stack">${fields}</div></details>`;

/**
 * The error that no field shows. Call it after the fields.
 * @param {Form} form
 */
export const formError = (form) =>
  form.error && ![...form.shown].some((name) => form.errorAt(name)) && explanation("bad", form.error.message);

/** @type {(form: Form, label: string, kind?: string) => View} */
export const submitButton = (form, label, kind = "primary") =>
  html`<button class="button ${kind}" aria-busy=${form.busy}>${label}</button>`;

/** @type {(form: Form, action: () => Promise<unknown>, ...content: View[]) => View} */
export function formOf(form, action, ...content) {
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    // Enter can come before the release of the key that left a time unfinished.
    const inputs = /** @type {HTMLFormElement} */ (event.currentTarget).querySelectorAll("input");
    const bad = [...inputs].find((input) => input.name && input.validity.badInput);
    form.submit(bad ? () => Promise.reject(unfinished(bad.name)) : action);
  };
  // An Enter that is held would ask for a review, and then confirm it unread.
  const ignoreHeld = (/** @type {KeyboardEvent} */ event) => {
    if (event.repeat && event.key === "Enter" && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  };
  return html`<form class="stack" novalidate onSubmit=${submit} onKeyDown=${ignoreHeld}>${content}</form>`;
}
