// Adding an endpoint and changing its limits, for operators.
import { call, change, readToEdit } from "../../core/api.js";
import { asQuantity, invalid } from "../../core/form.js";
import { html } from "../../core/html.js";
import { ask, edit } from "../../ui/dialog.js";
import { input, quantity, select, sideBySide } from "../../ui/fields.js";
import { announce, impactView } from "../network/drain.js";
import { invite } from "./agents.js";

/** @typedef {import("../../core/form.js").Form} Form */

/** @param {Form} form */
const limitFields = (form) => [
  sideBySide(
    quantity(form, "max_rate_bps", "Highest rate", "Gbit/s", { optional: true, hint: "Of its gateway and storage." }),
    input(form, "max_files_per_s", "Files per second", { inputmode: "numeric", optional: true }),
  ),
  html`<p class="muted">
    A figure here overrides what is measured. Where you leave it empty, what is measured counts, and 100 Mbit/s and 100
    files/s until there is a measurement.
  </p>`,
];

/** @type {(tenant: string, existing: Api.Endpoint[]) => Promise<void>} */
export async function addEndpoint(tenant, existing) {
  const sites = (await call("get", "/v1/topology")).sites.map(({ name }) => name).sort();
  ask({
    title: `Add an endpoint to ${tenant}`,
    verb: "Add and invite",
    initial: { site: sites[0] },
    fields: (form) => [
      sideBySide(input(form, "endpoint", "Name"), select(form, "site", "Site", sites)),
      limitFields(form),
    ],
    run(form) {
      const endpoint = form.need("text", "endpoint");
      if (existing.some(({ name }) => name === endpoint.toLowerCase()))
        throw invalid("endpoint", "there is an endpoint of this name; change it, or invite an agent, in its row");
      return invite({
        tenant,
        endpoint,
        site: form.need("text", "site"),
        max_rate_bps: form.number("max_rate_bps"),
        max_files_per_s: form.number("max_files_per_s"),
      });
    },
  });
}

/** @param {Form} form */
const editsOf = (form) =>
  form.edits({ max_rate_bps: form.limit("max_rate_bps"), max_files_per_s: form.limit("max_files_per_s") });

/** @param {string} id */
export const changeEndpoint = (id) =>
  edit(
    () => readToEdit("/v1/endpoints/{id}", { id }),
    ({ tenant, name, max_rate_bps, max_files_per_s }, unchanged) => ({
      title: `Change ${tenant}/${name}`,
      verb: "Change endpoint",
      initial: { max_rate_bps: asQuantity(max_rate_bps, "rate"), max_files_per_s: String(max_files_per_s ?? "") },
      fields: limitFields,
      review: async (form) =>
        impactView(await call("patch", "/v1/endpoints/{id}", { id, dry_run: true }, editsOf(form), unchanged)),
      run: async (form) =>
        announce(
          "The endpoint is changed.",
          await change("patch", "/v1/endpoints/{id}", { id }, editsOf(form), unchanged),
        ),
    }),
  );
