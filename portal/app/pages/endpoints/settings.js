// Adding, changing and removing an endpoint, for operators.
import { call, change, everything, Problem, readToEdit } from "../../core/api.js";
import { asQuantity, invalid } from "../../core/form.js";
import { html } from "../../core/html.js";
import { may } from "../../core/permissions.js";
import { ask, edit } from "../../ui/dialog.js";
import { input, quantity, select, sideBySide } from "../../ui/fields.js";
import { announce, askToRemove, impactView } from "../network/impact.js";
import { invite, INVITE_DEFAULTS, useInviteFields } from "./invites.js";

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

const siteNames = async () => (await call("get", "/v1/topology")).sites.map(({ name }) => name).sort();

/** @param {string} [tenant] Without it, the form asks. */
export async function addEndpoint(tenant) {
  const [sites, tenants] = await Promise.all([
    siteNames(),
    tenant ? [tenant] : everything("/v1/tenants").then((all) => all.map(({ name }) => name).sort()),
  ]);
  if (sites.length === 0) throw new Problem({ detail: "an endpoint is at a site, so add one under Topology first" });
  if (tenants.length === 0) throw new Problem({ detail: "an endpoint belongs to a tenant, so add one first" });
  ask({
    title: tenant ? `Add an endpoint to ${tenant}` : "Add an endpoint",
    verb: "Add and invite",
    initial: { tenant: tenants[0], site: sites[0], ...INVITE_DEFAULTS },
    fields: (form) => [
      !tenant && select(form, "tenant", "Tenant", tenants),
      sideBySide(input(form, "endpoint", "Name"), select(form, "site", "Site", sites)),
      useInviteFields(form),
      limitFields(form),
    ],
    async run(form) {
      const request = {
        tenant: form.need("text", "tenant"),
        endpoint: form.need("text", "endpoint").toLowerCase(),
        site: form.need("text", "site"),
        max_rate_bps: form.number("max_rate_bps"),
        max_files_per_s: form.number("max_files_per_s"),
      };
      if (
        (await everything("/v1/endpoints")).some((it) => it.tenant === request.tenant && it.name === request.endpoint)
      )
        throw invalid("endpoint", "there is an endpoint of this name; change it, or invite an agent, in its row");
      await invite(form, request);
    },
  });
}

/** @param {Form} form */
const editsOf = (form) =>
  form.edits({
    name: form.need("text", "name"),
    site: form.need("text", "site"),
    max_rate_bps: form.limit("max_rate_bps"),
    max_files_per_s: form.limit("max_files_per_s"),
  });

/** @type {(id: string, fields: (form: Form, endpoint: Api.Endpoint) => View) => Promise<void>} */
const editEndpoint = (id, fields) =>
  edit(
    () => readToEdit("/v1/endpoints/{id}", { id }),
    (old, unchanged) => ({
      title: `Change ${old.tenant}/${old.name}`,
      verb: "Change endpoint",
      initial: {
        name: old.name,
        site: old.site,
        max_rate_bps: asQuantity(old.max_rate_bps, "rate"),
        max_files_per_s: String(old.max_files_per_s ?? ""),
      },
      fields: (form) => fields(form, old),
      review: async (form) =>
        impactView(await call("patch", "/v1/endpoints/{id}", { id, dry_run: true }, editsOf(form), unchanged)),
      run: async (form) =>
        announce(
          "The endpoint is changed.",
          await change("patch", "/v1/endpoints/{id}", { id }, editsOf(form), unchanged),
        ),
    }),
  );

/** @param {string} id */
export const overrideLimits = (id) => editEndpoint(id, limitFields);

/** @param {string} id */
export async function changeEndpoint(id) {
  const sites = may("viewer", "network") ? await siteNames() : null;
  return editEndpoint(id, (form, { site }) => [
    sideBySide(input(form, "name", "Name"), select(form, "site", "Site", sites ?? [site])),
    limitFields(form),
  ]);
}

/** @type {(endpoint: Api.Endpoint, after?: () => void) => Promise<void>} */
export const removeEndpoint = ({ id, tenant, name }, after) =>
  askToRemove({
    kind: "endpoint",
    name: `${tenant}/${name}`,
    text: "Its files stay where they are, and its tasks and their usage stay on record.",
    remove: (send, options) => send("delete", "/v1/endpoints/{id}", { id, ...options }),
    after,
  });
