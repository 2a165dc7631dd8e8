// One tenant, for operators: its terms, endpoints, users and tokens.
import { call, change, everything } from "../../core/api.js";
import { asQuantity } from "../../core/form.js";
import { count, rate } from "../../core/format.js";
import { may, mayGrant } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button, linkButton } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { input, quantity, select, sideBySide } from "../../ui/fields.js";
import { card, facts, page, present } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { table } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { TokenTable } from "../access/tokens.js";
import { addUser, UserTable } from "../access/users.js";
import { invite } from "../endpoints/agents.js";
import { announce } from "../network/drain.js";

const NUMERIC = { inputmode: "numeric" };

/** @param {Api.Schema<"Tenant">} tenant */
async function editTerms({ name, terms }) {
  const tariffs = may("viewer", "usage")
    ? (await everything("/v1/tariffs")).map(({ name }) => name)
    : present([terms.tariff]);
  ask({
    title: `Terms of ${name}`,
    verb: "Save terms",
    initial: {
      ...terms,
      quota_bps: asQuantity(terms.quota_bps, "rate"),
      prefixes: terms.prefixes?.join(", "),
      dscps: terms.dscps?.join(", "),
    },
    fields: (form) => [
      sideBySide(
        quantity(form, "quota_bps", "Quota", "Gbit/s", { optional: true, hint: "For all its tasks together." }),
        select(form, "tariff", "Tariff", [["", "The default"], ...tariffs]),
      ),
      sideBySide(
        input(form, "weight", "Weight", { ...NUMERIC, hint: "Its part of spare capacity, from 1 to 1,000." }),
        input(form, "max_tasks", "Most unfinished tasks", NUMERIC),
      ),
      sideBySide(
        input(form, "prefixes", "Prefixes", { optional: true, hint: "That its reservations may name." }),
        input(form, "dscps", "DSCPs", { optional: true, hint: "Separated by commas." }),
      ),
    ],
    async run(form) {
      const edited = {
        quota_bps: form.number("quota_bps"),
        tariff: form.text("tariff"),
        weight: form.need("number", "weight"),
        max_tasks: form.need("number", "max_tasks"),
        prefixes: form.list("prefixes"),
        dscps: form.list("dscps").map(Number),
      };
      announce("The terms are saved.", await change("put", "/v1/tenants/{name}/terms", { name }, edited));
    },
  });
}

/** @param {string} tenant */
async function addEndpoint(tenant) {
  const sites = (await call("get", "/v1/topology")).sites.map(({ name }) => name).sort();
  ask({
    title: `Add an endpoint to ${tenant}`,
    verb: "Add and invite",
    initial: { site: sites[0] },
    fields: (form) => [
      sideBySide(input(form, "endpoint", "Name"), select(form, "site", "Site", sites)),
      sideBySide(
        quantity(form, "max_rate_bps", "Highest rate", "Gbit/s", {
          optional: true,
          hint: "Of its gateway and storage.",
        }),
        input(form, "max_files_per_s", "Files per second", { ...NUMERIC, optional: true }),
      ),
    ],
    run: (form) =>
      invite({
        tenant,
        endpoint: form.need("text", "endpoint"),
        site: form.need("text", "site"),
        max_rate_bps: form.number("max_rate_bps"),
        max_files_per_s: form.number("max_files_per_s"),
      }),
  });
}

/** @param {Api.Schema<"Tenant">} tenant */
function termsCard(tenant) {
  const { quota_bps, tariff, weight, max_tasks = 0, prefixes, dscps } = tenant.terms;
  return card(
    {
      title: "Terms",
      actions:
        may("admin", "network") && button("Edit terms", () => editTerms(tenant), { icon: "pencil", kind: "small" }),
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
function endpointsCard(tenant, endpoints) {
  const admin = may("admin", "endpoints");
  return card(
    {
      title: "Endpoints",
      actions: admin && button("Add an endpoint", () => addEndpoint(tenant), { icon: "plus", kind: "small" }),
    },
    table(
      endpoints,
      [
        ["Endpoint", (it) => it.name, "wide"],
        ["Site", (it) => it.site],
        ["State", (it) => badge(it.online ? "online" : it.agents.length > 0 ? "offline" : "no_agent")],
        ["Highest rate", (it) => (it.max_rate_bps ? rate(it.max_rate_bps) : "Not declared"), "number"],
        admin && [
          "Actions",
          (it) =>
            button("Invite an agent", () => invite({ tenant, endpoint: it.name }), {
              kind: "small",
              of: `to ${it.name}`,
            }),
          "actions",
        ],
      ],
      empty("server", "No endpoints", "Give the tenant one at each site that it may use."),
    ),
  );
}

/** @param {{id: string}} props */
export function TenantPage({ id }) {
  const read = () => Promise.all([call("get", "/v1/tenants/{name}", { name: id }), everything("/v1/endpoints")]);
  return page(
    {
      title: id,
      parent: ["Tenants", "/tenants"],
      actions: may("viewer", "usage") && linkButton("Statement", `/usage?tenant=${id}`, { icon: "receipt" }),
    },
    loaded(useResource(id, read, { every: 10_000 }), ([tenant, endpoints]) => [
      termsCard(tenant),
      endpointsCard(
        tenant.name,
        endpoints.filter((it) => it.tenant === tenant.name),
      ),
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
