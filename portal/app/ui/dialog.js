// One modal dialog at a time. The browser's own element traps the focus and gives it back.
import { session } from "../core/api.js";
import { useForm } from "../core/form.js";
import { html } from "../core/html.js";
import { address } from "../core/location.js";
import { Store, useStore } from "../core/store.js";
import { useLayoutEffect, useRef } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { button } from "./buttons.js";
import { formError, formOf, submitButton } from "./fields.js";
import { refusal } from "./refusal.js";
import { toast } from "./toasts.js";

const current = new Store(/** @type {{title: string, content: View} | null} */ (null));

/** @type {(title: string, content: View) => void} */
export const openDialog = (title, content) => current.set({ title, content });
export const closeDialog = () => current.set(null);
address.follow(closeDialog);
session.follow(() => session.value || closeDialog());

export function Dialog() {
  const shown = useStore(current);
  const element = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const dialog = /** @type {HTMLDialogElement} */ (element.current);
    if (!shown) return dialog.close();
    if (!dialog.open) dialog.showModal();
    /** @type {HTMLElement | null} */ (dialog.querySelector(".body :is(input, select, textarea, button)"))?.focus();
  }, [shown]);
  // The event comes late, when the next dialog may already be open.
  const closed = () => element.current?.open || closeDialog();
  return html`<dialog ref=${element} aria-labelledby="dialog-title" onClose=${closed}>
    ${
      shown &&
      html`
        <header><h2 id="dialog-title">${shown.title}</h2>${button("Close", closeDialog, { icon: "x", kind: "quiet bare" })}</header>
        <div class="body stack" key=${shown}>${shown.content}</div>
      `
    }
  </dialog>`;
}

/** @param {View[]} buttons */
export const dialogButtons = (...buttons) => html`<div class="row end">${buttons}</div>`;

/**
 * @typedef {import("../core/form.js").Form} Form
 * @typedef {object} Question
 * @property {string} title
 * @property {string} verb The label of the button that submits.
 * @property {boolean} [danger]
 * @property {import("../core/form.js").Values} [initial]
 * @property {(form: Form) => View} fields It may use hooks.
 * @property {(form: Form) => Promise<unknown>} run It may open the next dialog.
 * @property {string} [done] What to say when it has worked.
 * @property {(change: Record<string, any>) => import("../core/form.js").Values} [adopt] Turns a refusal's alternative into values.
 */

/** @param {Question} question */
function FormDialog({ verb, danger, initial = {}, fields, run, done, adopt }) {
  const form = useForm(initial);
  async function submit() {
    const mine = current.value;
    await run(form);
    if (done) toast(done);
    if (current.value === mine) closeDialog();
  }
  return formOf(
    form,
    submit,
    fields(form),
    adopt && form.error?.refusal ? refusal(form.error.refusal, (change) => form.set(adopt(change))) : formError(form),
    dialogButtons(
      button(danger ? "Go back" : "Cancel", closeDialog),
      submitButton(form, verb, danger ? "primary danger" : "primary"),
    ),
  );
}

/** @param {Question} question */
export const ask = (question) => openDialog(question.title, h(FormDialog, question));

/**
 * Asks before something that cannot be undone.
 * @param {Pick<Question, "title" | "verb" | "run" | "done"> & {text: string}} question
 */
export const confirm = ({ text, ...question }) =>
  ask({ ...question, danger: true, fields: () => html`<p>${text}</p>` });
