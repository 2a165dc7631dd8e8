import { everything } from "../../core/api.js";
import { DASH, duration, ID, inert, moment, prose, rate, sentence, shortId, size, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { replace } from "../../core/location.js";
import { isOperator } from "../../core/permissions.js";
import { useList, useResource } from "../../core/resource.js";
import { picker } from "../../ui/fields.js";
import { code, link, page, panel, present, twoLines } from "../../ui/layout.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";

/** @typedef {Api.Schema<"AuditEntry">} Entry */

/**
 * A task that does not fit is made all the same, as refused, so the status alone does not tell.
 * @param {Entry} entry
 */
function outcome({ status, refusal }) {
  if (status == null) return badge("unknown");
  if (status < 400) return refusal ? twoLines(badge("refused"), sentence(refusal)) : badge("succeeded");
  return twoLines(badge(status < 500 ? "refused" : "failed"), `${refusal ? `${words(refusal)}, ` : ""}HTTP ${status}`);
}

/**
 * What the route names, as a link if that has a page.
 * @param {Entry} entry
 */
function subjectOf({ target, subject, action }) {
  const [, kind, name] = target.match(/^\/v1\/([a-z-]+)\/([\w.-]+)/) ?? [];
  // A tenant's page goes by its name, which the entry that made it has among its settings.
  if (!name || kind === "session" || kind === "oidc" || (kind === "tenants" && ID.test(name))) return null;
  const label = code(ID.test(name) ? shortId(name) : name);
  // These have no name of their own, and go by their endpoint's.
  const isAtEndpoint = ["agents", "invites", "inboxes"].includes(kind);
  if (subject) return html`<span title=${target}>${isAtEndpoint && [label, " at "]}${code(inert(subject))}</span>`;
  const pages = ["transfers", "reservations", "schedules", ...(isOperator() ? ["links", "tenants"] : [])];
  const hasPage = pages.includes(kind) && !["rename_tenant", "remove_tenant"].includes(action);
  return html`<span title=${target}>${hasPage ? link(label, `/${kind}/${name}`) : label}</span>`;
}

/** @param {Entry} entry */
function actorOf({ actor, token_name, address }) {
  const token = token_name && actor !== `token ${token_name}` && `With the token ${inert(token_name)}`;
  return twoLines(inert(actor), present([token, address]).join(", "));
}

/** By the ending of a field's name. @type {Record<string, (value: number) => string>} */
const UNITS = { bps: rate, bytes: size, s: duration };

/** Where a name in the API does not read well. @type {Record<string, string>} */
const WORDING = {
  create_sign_in_link: "Create sign-in link",
  set_oidc_provider: "Set identity provider",
  remove_oidc_provider: "Remove identity provider",
  finish_oidc: "Sign in by identity provider",
  undrain_link: "Lift drain",
  apply_topology: "Change topology",
  per_tb: "Per TB",
  per_deadline_gbps: "Per Gbit/s of urgency",
  per_gbps_hour: "Per Gbit/s and hour",
};

/** @param {string} name */
const inWords = (name) => (Object.hasOwn(WORDING, name) ? WORDING[name] : words(name));

/**
 * The request's fields in words. A detail that is not JSON is shown as it is.
 * @param {string} detail
 */
function settings(detail) {
  try {
    const parts = Object.entries(JSON.parse(detail)).map(([field, value]) => {
      if (field === "password_reset") return "Password reset";
      const [, name, unit] = (typeof value === "number" && field.match(/^(.+)(?<!_per)_(bps|bytes|s)$/)) || [];
      const text = unit
        ? UNITS[unit](value)
        : [value]
            .flat()
            .map((part) => (typeof part === "string" ? part : JSON.stringify(part ?? "none").replaceAll('"', "")))
            .join(", ");
      return `${inWords(name ?? field)}: ${text}`;
    });
    return prose(parts.join(" · "));
  } catch {
    return prose(detail);
  }
}

/** @param {{query: Record<string, string>}} props */
export function AuditLog({ query: { tenant = "" } }) {
  const entries = useList("/v1/audit", { tenant, limit: 50 }, { every: 10_000 });
  const tenants = useResource("tenants", async () => (isOperator() ? everything("/v1/tenants") : [])).data ?? [];
  const filter = picker("Tenant", [["", "Everyone"], ...tenants.map(({ name }) => name)], tenant, (tenant) =>
    replace("/audit", { tenant }),
  );
  return page(
    {
      title: "Audit log",
      lead: "Every change and sign-in, newest first. Entries cannot be altered.",
      actions: isOperator() && filter,
    },
    panel(
      pagedTable(
        entries,
        [
          [
            "Action",
            (it) => twoLines([inWords(it.action), " ", subjectOf(it)], it.detail && settings(it.detail)),
            "wide",
          ],
          ["Who", actorOf],
          isOperator() && ["Tenant", (it) => it.tenant ?? DASH],
          ["Outcome", outcome],
          ["When", (it) => moment(it.at, true), "number"],
        ],
        empty("scroll-text", "Nothing has been recorded"),
      ),
    ),
  );
}
