// What an operator's change does to admitted tasks, shown before it is made and said after.
import { call, change, Problem } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { count, plural, sentence, shortId, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, closeDialog, dialogButtons, openDialog } from "../../ui/dialog.js";
import { checkbox, input } from "../../ui/fields.js";
import { link, muted, stats, twoLines } from "../../ui/layout.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { toast } from "../../ui/toasts.js";

/** @typedef {Api.Schema<"Impact">} Impact */

/** @param {{id: string, kind: string, tenant: string}} task */
export const taskLink = ({ id, kind, tenant }) => [
  link(`${words(kind)} of ${tenant}`, `/${kind}s/${id}`),
  " ",
  html`<code class="muted">${shortId(id)}</code>`,
];

/** @param {Impact} impact */
export function impactView({ moved, at_risk, recovered, risks, still_at_risk = 0, effects = [] }) {
  const consequences =
    effects.length > 0 &&
    html`<ul class="effects" aria-label="What follows">${effects.map((it) => html`<li>${sentence(it)}</li>`)}</ul>`;
  if (consequences && moved + at_risk + recovered + still_at_risk === 0)
    return [consequences, muted("No other task is moved or put at risk.")];
  return [
    consequences,
    stats(
      { label: "Moved", value: count(moved), note: "Promise kept" },
      { label: "Put at risk", value: count(at_risk), tone: at_risk && "bad", note: "Promise broken" },
      recovered && { label: "Recovered", value: count(recovered), note: "No longer at risk" },
      still_at_risk && { label: "Still at risk", value: count(still_at_risk), tone: "warn", note: "As before" },
    ),
    table(
      risks,
      [["Task", (it) => twoLines(taskLink(it), sentence(it.reason)), "wide"]],
      still_at_risk > 0
        ? notice("warn", `This does not help the ${plural(still_at_risk, "task")} at risk.`)
        : notice("good", "No task is put at risk."),
    ),
    at_risk > risks.length && muted(`And ${count(at_risk - risks.length)} more.`),
  ];
}

/** @param {View} content */
const previewSection = (content) =>
  html`<section class="stack" aria-label="Preview"><h3>What this would do</h3>${content}</section>`;

/**
 * A dry run that follows the form as it is filled in.
 * @type {(key: unknown, tryOut: () => Promise<View>) => View}
 */
export const usePreview = (key, tryOut) =>
  previewSection(trial(useResource(key, tryOut, { settle: 200, every: 5000 }), (view) => view));

/** @type {(lead: string, impact: Impact) => void} */
export function announce(lead, { moved, at_risk, still_at_risk = 0 }) {
  const changed = moved + at_risk > 0 ? ` ${plural(moved, "task")} moved, ${count(at_risk)} put at risk.` : "";
  const unhelped = still_at_risk > 0 ? ` ${plural(still_at_risk, "task")} still at risk.` : "";
  toast(lead + changed + unhelped, at_risk + still_at_risk > 0 ? "bad" : "good");
}

/** @type {(kind: "site" | "tenant", name: string, after?: (name: string) => void) => void} */
export function askToRename(kind, name, after) {
  const route = /** @type {const} */ (`/v1/${kind}s/{name}`);
  /** @param {import("../../core/form.js").Form} form */
  function wanted(form) {
    const renamed = form.need("text", "name").toLowerCase();
    if (renamed === name) throw invalid("name", "that is its name now");
    return { name: renamed };
  }
  ask({
    title: `Rename the ${kind} ${name}`,
    verb: `Rename ${kind}`,
    initial: { name },
    fields: (form) => input(form, "name", "New name"),
    review: async (form) => impactView(await call("patch", route, { name, dry_run: true }, wanted(form))),
    async run(form) {
      announce(`The ${kind} is renamed.`, await change("patch", route, { name }, wanted(form)));
      after?.(wanted(form).name);
    },
  });
}

/**
 * Opens with the dry run's answer, so that nothing can be removed before that has been on screen.
 * @param {object} removal
 * @param {string} removal.kind
 * @param {string} removal.name
 * @param {string} removal.text
 * @param {(send: typeof call, options: {dry_run?: true, force?: true}) => Promise<Impact>} removal.remove
 * @param {boolean} [removal.byName] Its name must be typed.
 * @param {() => void} [removal.after]
 */
export async function askToRemove({ kind, name, text, remove, byName, after }) {
  /** @param {unknown} error */
  const objection = (error) => (error instanceof Problem && error.status === 409 ? error : Promise.reject(error));
  const unforced = await remove(call, { dry_run: true }).catch(objection);
  const cancels = unforced instanceof Problem && unforced.field === "force";
  const impact = cancels ? await remove(call, { dry_run: true, force: true }).catch(objection) : unforced;
  if (impact instanceof Problem) {
    return openDialog(`The ${kind} ${name} cannot be removed yet`, [
      notice("warn", sentence(impact.message)),
      dialogButtons(button("Go back", closeDialog)),
    ]);
  }
  ask({
    title: `Remove the ${kind} ${name}?`,
    verb: `Remove ${kind}`,
    danger: true,
    fields: (form) => [
      html`<p>${text}</p>`,
      previewSection(html`<div class="stack quote">${impactView(impact)}</div>`),
      cancels && checkbox(form, "force", "Cancel its tasks that have not ended"),
      byName && input(form, "confirmation", "Its name", { hint: `Type ${name} to confirm.` }),
    ],
    async run(form) {
      if (cancels && !form.values.force) throw invalid("force", "tick this, or wait until they have ended");
      if (byName && form.text("confirmation")?.toLowerCase() !== name)
        throw invalid("confirmation", `type ${name} to confirm`);
      const done = await remove(change, { force: cancels || undefined }).catch((error) => {
        const begun = "a task has begun since this preview, so nothing was removed; go back, and look again";
        throw error.field === "force" ? new Problem({ detail: begun }) : error;
      });
      announce(`The ${kind} is removed.`, done);
      after?.();
    },
  });
}
