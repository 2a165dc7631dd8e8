// One tenant, for operators: its terms, endpoints, users and tokens.
import { call, change, everything, readToEdit } from "../../core/api.js";
import { asQuantity } from "../../core/form.js";
import { count, rate } from "../../core/format.js";
import { may, mayGrant } from "../../core/permissions.js";
import { useResource } from "../../core/resource.js";
import { button, linkButton } from "../../ui/buttons.js";
import { edit } from "../../ui/dialog.js";
import { input, quantity, select, sideBySide } from "../../ui/fields.js";
import { card, facts, link, page, present, row, twoLines } from "../../ui/layout.js";
import { empty, loaded } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { h } from "../../vendor/preact.js";
import { TokenTable } from "../access/tokens.js";
import { addUser, UserTable } from "../access/users.js";
import { invite } from "../endpoints/agents.js";
import { keptStat } from "../endpoints/deadlines.js";
import { endpointBadge } from "../endpoints/detail.js";
import { addEndpoint, changeEndpoint } from "../endpoints/settings.js";
import { announce } from "../network/drain.js";

const NUMERIC = { inputmode: "numeric" };

/** @param {string} name */
async function editTerms(name) {
  const known = may("viewer", "usage") ? (await everything("/v1/tariffs")).map(({ name }) => name) : [];
  return edit(
    () => readToEdit("/v1/tenants/{name}/terms", { name }),
    (terms, unchanged) => ({
      title: `Terms of ${name}`,
      verb: "Save terms",
      initial: {
        quota_bps: asQuantity(terms.quota_bps, "rate"),
        tariff: terms.tariff ?? "default",
        weight: String(terms.weight),
        max_tasks: String(terms.max_tasks),
        prefixes: terms.prefixes?.join(", "),
        dscps: terms.dscps?.join(", "),
      },
      fields: (form) => [
        sideBySide(
          quantity(form, "quota_bps", "Quota", "Gbit/s", { optional: true, hint: "For all its tasks together." }),
          select(form, "tariff", "Tariff", [
            ["default", "The default"],
            ...new Set(present([...known, terms.tariff]).filter((name) => name !== "default")),
          ]),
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
        const edits = form.edits({
          quota_bps: form.limit("quota_bps"),
          tariff: form.text("tariff"),
          weight: form.need("number", "weight"),
          max_tasks: form.need("number", "max_tasks"),
          prefixes: form.list("prefixes"),
          dscps: form.list("dscps").map(Number),
        });
        announce("The terms are saved.", await change("patch", "/v1/tenants/{name}/terms", { name }, edits, unchanged));
      },
    }),
  );
}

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
function endpointsCard(tenant, endpoints) {
  const admin = may("admin", "endpoints");
  return card(
    {
      title: "Endpoints",
      actions:
        admin && button("Add an endpoint", () => addEndpoint(tenant, endpoints), { icon: "plus", kind: "small" }),
    },
    table(
      endpoints,
      [
        ["Endpoint", (it) => twoLines(link(it.name, `/endpoints/${it.id}`), `At site ${it.site}`)],
        ["State", endpointBadge],
        [
          "Deadlines kept",
          (it) => {
            const { value, note } = keptStat(it.deadlines);
            return twoLines(value, note);
          },
        ],
        ["Highest rate", (it) => (it.max_rate_bps ? rate(it.max_rate_bps) : "Not declared"), "number"],
        ["Files/s", (it) => (it.max_files_per_s ? count(it.max_files_per_s) : "Not declared"), "number"],
        admin && [
          "Actions",
          (it) =>
            row(
              button("Change", () => changeEndpoint(it.id), { kind: "small", of: it.name }),
              button("Invite an agent", () => invite({ tenant, endpoint: it.name }), {
                kind: "small",
                of: `to ${it.name}`,
              }),
            ),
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
