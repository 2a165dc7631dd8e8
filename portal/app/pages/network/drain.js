// Draining a link and lifting a drain, each with a preview of what it does to admitted tasks.
import { call, change } from "../../core/api.js";
import { asLocalTime, draft } from "../../core/form.js";
import { count, ms, plural, sentence, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { ask } from "../../ui/dialog.js";
import { sideBySide, timeInput } from "../../ui/fields.js";
import { link, stats, twoLines } from "../../ui/layout.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { toast } from "../../ui/toasts.js";
import { hasDrain } from "./links.js";

/** @typedef {Api.Schema<"Impact">} Impact */

/** @type {(key: unknown, tryOut: () => Promise<Impact>) => View} */
function usePreview(key, tryOut) {
  const preview = useResource(key, tryOut, { settle: 200, every: 5000 });
  return html`<section class="stack" aria-label="Preview">
    <h3>What this would do</h3>
    ${trial(preview, ({ moved, at_risk, recovered, risks }) => [
      stats(
        { label: "Moved", value: count(moved), note: "Promise kept" },
        { label: "Put at risk", value: count(at_risk), tone: at_risk && "bad", note: "Promise broken" },
        recovered && { label: "Recovered", value: count(recovered), note: "No longer at risk" },
      ),
      table(
        risks,
        [
          [
            "Task",
            (it) => twoLines(link(`${words(it.kind)} of ${it.tenant}`, `/${it.kind}s/${it.id}`), sentence(it.reason)),
            "wide",
          ],
        ],
        notice("good", "Every promise still holds."),
      ),
    ])}
  </section>`;
}

/** @type {(lead: string, impact: Impact) => void} */
export const announce = (lead, { moved, at_risk }) =>
  toast(
    moved + at_risk > 0 ? `${lead} ${plural(moved, "task")} moved, ${count(at_risk)} put at risk.` : lead,
    at_risk ? "bad" : "good",
  );

/** @param {Api.Link} target */
export function drain(target) {
  const { name } = target;
  const { start, end } = (hasDrain(target) && target.drain) || {};
  const windowOf = (/** @type {import("../../core/form.js").Form} */ form) => ({
    start: form.time("start"),
    end: form.time("end"),
  });
  ask({
    title: `Drain ${name}`,
    verb: "Drain link",
    danger: true,
    initial: { start: start && ms(start) > Date.now() ? asLocalTime(start) : "", end: asLocalTime(end) },
    fields(form) {
      const window = draft(() => windowOf(form)) ?? {};
      return [
        sideBySide(
          timeInput(form, "start", "From", { hint: "Leave it empty to start now." }),
          timeInput(form, "end", "Until", { hint: "Leave it empty to lift it by hand." }),
        ),
        usePreview(window, () => call("put", "/v1/links/{name}/drain", { name, dry_run: true }, window)),
      ];
    },
    run: async (form) =>
      announce("The drain is set.", await change("put", "/v1/links/{name}/drain", { name }, windowOf(form))),
  });
}

/** @param {Api.Link} link */
export const undrain = ({ name }) =>
  ask({
    title: `Lift the drain of ${name}`,
    verb: "Lift drain",
    fields: () => usePreview(name, () => call("delete", "/v1/links/{name}/drain", { name, dry_run: true })),
    run: async () => announce("The drain is lifted.", await change("delete", "/v1/links/{name}/drain", { name })),
  });
