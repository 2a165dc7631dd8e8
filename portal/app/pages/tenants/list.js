import { change } from "../../core/api.js";
import { count, rate } from "../../core/format.js";
import { replace } from "../../core/location.js";
import { mayGrant } from "../../core/permissions.js";
import { useList } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { input } from "../../ui/fields.js";
import { ago, link, page, panel } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { empty } from "../../ui/states.js";
import { pagedTable } from "../../ui/table.js";

/** @param {(name: string) => void} [after] */
export const createTenant = (after) =>
  ask({
    title: "New tenant",
    verb: "Create tenant",
    fields: (form) =>
      input(form, "name", "Name", { hint: "Letters, digits and hyphens. Its users type it when they sign in." }),
    async run(form) {
      const { name, token } = await change("post", "/v1/tenants", {}, { name: form.need("text", "name") });
      after?.(name);
      reveal({
        title: `The first token of ${name}`,
        secret: ["token", token],
        text: "It acts as the tenant's admin. Next, add the tenant's endpoints and its first user.",
      });
    },
  });

export function Tenants() {
  const create = () => createTenant((name) => replace(`/tenants/${name}`));
  const actions = mayGrant() && button("New tenant", create, { icon: "plus", kind: "primary" });
  return page(
    { title: "Tenants", lead: "Who uses the network, and on what terms.", actions },
    panel(
      pagedTable(
        useList("/v1/tenants"),
        [
          ["Tenant", (it) => link(it.name, `/tenants/${it.name}`), "wide"],
          ["Tariff", (it) => it.terms.tariff ?? "default"],
          ["Quota", ({ terms }) => (terms.quota_bps == null ? "None" : rate(terms.quota_bps)), "number"],
          ["Weight", (it) => count(it.terms.weight ?? 1), "number"],
          ["Created", (it) => ago(it.created_at), "number"],
        ],
        empty(
          "building",
          "No tenants",
          "A tenant is an AI data centre or an enterprise, with its own users, endpoints and statement.",
        ),
      ),
    ),
  );
}
