// One modal dialog at a time. The browser's own element traps the focus and gives it back.
import { session } from "../core/api.js";
import { useForm } from "../core/form.js";
import { html } from "../core/html.js";
import { address } from "../core/location.js";
import { Store, useStore } from "../core/store.js";
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { button } from "./buttons.js";
import { formError, formOf, submitButton } from "./fields.js";
import { refusal } from "./refusal.js";
import { notice } from "./status.js";
import { toast } from "./toasts.js";

const current = new Store(/** @type {{title: string, content: View} | null} */ (null));

/** @type {(title: string, content: View) => void} */
export const openDialog = (title, content) => current.set({ title, content });
export const closeDialog = () => current.set(null);
address.follow(closeDialog);

let signIn = session.value?.csrf_token;
session.follow(() => {
  if (session.value?.csrf_token === signIn) return;
  signIn = session.value?.csrf_token;
  if (signIn && current.value) toast("Another tab has signed in, so the dialog was closed without saving.", "bad");
  closeDialog();
});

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
 * @property {(form: Form) => Promise<View>} [review] What it would cost or do. That is shown before it can be run.
 * @property {() => Promise<void>} [reopen] Asks again, about the thing as it is now.
 * @property {string} [done] What to say when it has worked.
 * @property {(change: Record<string, any>) => import("../core/form.js").Values} [adopt] Turns a refusal's alternative into values.
 */

/** @param {() => Promise<void>} reopen */
const outOfDate = (reopen) =>
  notice(
    "bad",
    html`<p>Somebody has changed this since you opened it. Nothing was saved.</p>`,
    html`<div class="offers">${button("Load it again", reopen, { icon: "rotate-cw" })}</div>`,
  );

/** @param {Question} question */
function FormDialog({ verb, danger, initial = {}, fields, review, run, done, adopt, reopen }) {
  const form = useForm(initial);
  const [reviewed, setReviewed] = useState(/** @type {{values: object, view: View} | null} */ (null));
  // Each edit makes new values, and so needs a new review.
  const outlook = reviewed?.values === form.values && !form.error && reviewed.view;
  async function submit() {
    if (review && !outlook) return setReviewed({ values: form.values, view: await review(form) });
    const mine = current.value;
    await run(form);
    if (done) toast(done);
    if (current.value === mine) closeDialog();
  }
  function failure() {
    if (reopen && form.error?.status === 412) return outOfDate(reopen);
    if (adopt && form.error?.refusal) return refusal(form.error.refusal, (change) => form.set(adopt(change)));
    return formError(form);
  }
  return formOf(
    form,
    submit,
    fields(form),
    outlook && html`<section class="stack quote" role="status" aria-label="What this would do">${outlook}</section>`,
    failure(),
    dialogButtons(
      button(danger ? "Go back" : "Cancel", closeDialog),
      submitButton(form, review && !outlook ? "Review" : verb, danger ? "primary danger" : "primary"),
    ),
  );
}

/** @param {Question} question */
export const ask = (question) => openDialog(question.title, h(FormDialog, question));

/**
 * Asks about something as it is now, which may be newer than the page. The write must be made on the condition given.
 * @template T
 * @param {() => Promise<[T, import("../core/api.js").Condition]>} read
 * @param {(found: T, unchanged: import("../core/api.js").Condition) => Question} question
 * @returns {Promise<void>}
 */
export async function edit(read, question) {
  ask({ ...question(...(await read())), reopen: () => edit(read, question) });
}

/**
 * Asks before something that cannot be undone.
 * @param {Pick<Question, "title" | "verb" | "run" | "done"> & {text: string}} question
 */
export const confirm = ({ text, ...question }) =>
  ask({ ...question, danger: true, fields: () => html`<p>${text}</p>` });
