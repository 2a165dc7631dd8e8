// Draining a link and lifting a drain, each with a preview of what it does to admitted tasks.
import { call, change, readToEdit, readToSet } from "../../core/api.js";
import { asLocalTime, draft } from "../../core/form.js";
import { count, moment, ms, plural, sentence, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { useResource } from "../../core/resource.js";
import { edit } from "../../ui/dialog.js";
import { sideBySide, timeInput } from "../../ui/fields.js";
import { link, stats, twoLines } from "../../ui/layout.js";
import { trial } from "../../ui/states.js";
import { notice } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { toast } from "../../ui/toasts.js";

/** @typedef {Api.Schema<"Impact">} Impact */

/** @param {Impact} impact */
export const impactView = ({ moved, at_risk, recovered, risks }) => [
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
];

/** @type {(key: unknown, tryOut: () => Promise<View>) => View} */
function usePreview(key, tryOut) {
  const preview = useResource(key, tryOut, { settle: 200, every: 5000 });
  return html`<section class="stack" aria-label="Preview">
    <h3>What this would do</h3>
    ${trial(preview, (view) => view)}
  </section>`;
}

/** @type {(lead: string, impact: Impact) => void} */
export const announce = (lead, { moved, at_risk }) =>
  toast(
    moved + at_risk > 0 ? `${lead} ${plural(moved, "task")} moved, ${count(at_risk)} put at risk.` : lead,
    at_risk ? "bad" : "good",
  );

/** @param {Api.Schema<"Drain">} window */
const windowText = ({ start, end }) =>
  `from ${start && ms(start) > Date.now() ? moment(start) : "now"} until ${end ? moment(end) : "it is lifted by hand"}`;

/** @param {import("../../core/form.js").Form} form */
const windowOf = (form) => ({ start: form.time("start"), end: form.time("end") });

/** @param {Api.Link} link */
export const drain = ({ name }) =>
  edit(
    () => readToSet("/v1/links/{name}/drain", { name }),
    (old, unchanged) => ({
      title: `Drain ${name}`,
      verb: "Drain link",
      danger: true,
      initial: {
        start: old?.start && ms(old.start) > Date.now() ? asLocalTime(old.start) : "",
        end: asLocalTime(old?.end),
      },
      fields(form) {
        const window = draft(() => windowOf(form));
        async function tryOut() {
          if (!window) return notice("warn", "Fill in both the date and the time, or clear the field.");
          const impact = await call("put", "/v1/links/{name}/drain", { name, dry_run: true }, window);
          return [html`<p>The link would be drained <strong>${windowText(window)}</strong>.</p>`, impactView(impact)];
        }
        return [
          sideBySide(
            timeInput(form, "start", "From", { hint: "Leave it empty to start now." }),
            timeInput(form, "end", "Until", { hint: "Leave it empty to lift it by hand." }),
          ),
          usePreview(window, tryOut),
        ];
      },
      async run(form) {
        const impact = await change("put", "/v1/links/{name}/drain", { name }, windowOf(form), unchanged);
        announce(`The link is drained ${windowText(windowOf(form))}.`, impact);
      },
    }),
  );

/** @param {Api.Link} link */
export const undrain = ({ name }) =>
  edit(
    () => readToEdit("/v1/links/{name}/drain", { name }),
    (old, unchanged) => ({
      title: `Lift the drain of ${name}`,
      verb: "Lift drain",
      fields: () => [
        html`<p>The link is drained <strong>${windowText(old)}</strong>.</p>`,
        usePreview(name, async () =>
          impactView(await call("delete", "/v1/links/{name}/drain", { name, dry_run: true })),
        ),
      ],
      run: async () =>
        announce(
          "The drain is lifted.",
          await change("delete", "/v1/links/{name}/drain", { name }, undefined, unchanged),
        ),
    }),
  );
