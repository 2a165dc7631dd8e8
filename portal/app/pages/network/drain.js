// Draining a link and lifting a drain, each with a preview of what it does to admitted tasks.
import { call, change, readToEdit, readToSet } from "../../core/api.js";
import { asLocalTime, draft } from "../../core/form.js";
import { moment, ms } from "../../core/format.js";
import { html } from "../../core/html.js";
import { edit } from "../../ui/dialog.js";
import { sideBySide, timeInput } from "../../ui/fields.js";
import { notice } from "../../ui/status.js";
import { announce, impactView, usePreview } from "./impact.js";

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
