// One tenant, for operators: its terms, endpoints, users and tokens.
import { call, everything } from "../../core/api.js";
import { count, rate } from "../../core/format.js";
import { replace } from "../../core/location.js";
import { may, mayGrant } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button, linkButton } from "../../ui/buttons.js";
import { card, facts, page } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { TokenTable } from "../access/tokens.js";
import { addUser, UserTable } from "../access/users.js";
import { invitesCard, mayInvite } from "../endpoints/invites.js";
import { endpointColumns } from "../endpoints/operated.js";
import { addEndpoint } from "../endpoints/settings.js";
import { askToRemove, askToRename } from "../network/impact.js";
import { editTerms } from "./terms.js";

/** @param {string} name */
const rename = (name) => askToRename("tenant", name, (renamed) => replace(`/tenants/${renamed}`));

/** @param {string} name */
const remove = (name) =>
  askToRemove({
    kind: "tenant",
    name,
    text: "Its users are signed out, and its tokens and agents stop working. This cannot be undone.",
    remove: (send, options) => send("delete", "/v1/tenants/{name}", { name, ...options }),
    byName: true,
    after: () => replace("/tenants"),
  });

/** @param {Api.Schema<"Tenant">} tenant */
function termsCard(tenant) {
  const { quota_bps, tariff, weight, max_tasks = 0, prefixes, dscps } = tenant.terms;
  return card(
    {
      title: "Terms",
      actions:
        may("admin", "network") &&
        button("Edit terms", () => editTerms(tenant.name), { icon: "pencil", kind: "small" }),
    },
    facts({
      Quota: quota_bps == null ? "None" : rate(quota_bps),
      Tariff: tariff ?? "The default",
      Weight: weight,
      "Most unfinished tasks": count(max_tasks),
      Prefixes: prefixes?.join(", "),
      DSCPs: dscps?.join(", "),
      "Number for controllers": tenant.number,
    }),
  );
}

/** @type {(tenant: string, endpoints: Api.Endpoint[]) => View} */
const endpointsCard = (tenant, endpoints) =>
  card(
    {
      title: "Endpoints",
      actions: mayInvite() && button("Add an endpoint", () => addEndpoint(tenant), { icon: "plus", kind: "small" }),
    },
    table(
      endpoints,
      endpointColumns(false),
      empty("server", "No endpoints", "Give the tenant one at each site that it may use."),
    ),
  );

/** @param {{id: string}} props */
export function TenantPage({ id }) {
  const read = () => Promise.all([call("get", "/v1/tenants/{name}", { name: id }), everything("/v1/endpoints")]);
  const found = useResource(id, read, { every: 10_000 });
  const actions = [
    may("viewer", "transfers") && linkButton("Its transfers", `/transfers?tenant=${id}`, { icon: "send" }),
    may("viewer", "usage") && linkButton("Statement", `/usage?tenant=${id}`, { icon: "receipt" }),
    found.data &&
      mayGrant() && [
        button("Rename", () => rename(id.toLowerCase()), { icon: "pencil", of: "tenant" }),
        button("Remove", () => remove(id.toLowerCase()), { icon: "trash-2", kind: "danger", of: `tenant ${id}` }),
      ],
  ];
  return page(
    { title: id, parent: ["Tenants", "/tenants"], actions },
    loaded(found, ([tenant, endpoints]) => [
      termsCard(tenant),
      endpointsCard(
        tenant.name,
        endpoints.filter((it) => it.tenant === tenant.name),
      ),
      invitesCard({ tenant: tenant.name }),
      may("admin", "access") && [
        card(
          {
            title: "Users",
            actions: mayGrant() && button("Add a user", () => addUser(id), { icon: "plus", kind: "small" }),
          },
          h(UserTable, { tenant: id }),
        ),
        card("API tokens", h(TokenTable, { tenant: id })),
      ],
    ]),
  );
}
